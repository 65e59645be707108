// Package transport opens the byte stream to a server: TCP, TLS and WebSocket.
package transport

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"
)

// Resolve returns every address of a host and port. If the name cannot be looked
// up it returns hostPort itself, since a custom dialer may know better, and any
// other will give the reason.
func Resolve(ctx context.Context, resolver *net.Resolver, hostPort string, shuffle bool) []string {
	host, port, err := net.SplitHostPort(hostPort)
	if _, notIP := netip.ParseAddr(host); err != nil || notIP == nil {
		return []string{hostPort}
	}
	addresses, err := resolver.LookupHost(ctx, host)
	if err != nil || len(addresses) == 0 {
		return []string{hostPort}
	}
	for i, ip := range addresses {
		addresses[i] = net.JoinHostPort(ip, port)
	}
	if shuffle {
		rand.Shuffle(len(addresses), func(i, j int) { addresses[i], addresses[j] = addresses[j], addresses[i] })
	}
	return addresses
}

// Await runs a dial that knows no context, and gives up on it when ctx ends. A
// connection that arrives after that is closed.
func Await(ctx context.Context, dial func() (net.Conn, error)) (net.Conn, error) {
	type outcome struct {
		conn net.Conn
		err  error
	}
	done := make(chan outcome)
	go func() {
		conn, err := dial()
		if conn == nil && err == nil {
			err = errors.New("the dialer returned no connection")
		}
		select {
		case done <- outcome{conn, err}:
		case <-ctx.Done():
			if err == nil {
				_ = conn.Close()
			}
		}
	}()
	select {
	case o := <-done:
		return o.conn, o.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
