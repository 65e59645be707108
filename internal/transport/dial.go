// Package transport opens the byte stream to a server: TCP, TLS and WebSocket.
//
// The headers of the reply to a WebSocket upgrade may have 64 KiB, or the attempt fails.
package transport

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"

	"github.com/hawser/hawser/internal/workers"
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

// Await runs open, which calls the user's code, and gives up on it when ctx ends.
// What it opens after that goes to discard, unless that is nil. If open ends its
// goroutine, the error is workers.ErrGoexit. With a context that cannot end, it is a
// plain call.
func Await[T any](ctx context.Context, open func() (T, error), discard func(T)) (none T, _ error) {
	if ctx.Done() == nil {
		return open()
	}
	if err := ctx.Err(); err != nil {
		return none, err
	}
	type outcome struct {
		opened T
		err    error
	}
	done := make(chan outcome)
	finish := func(opened T, err error) {
		select {
		case done <- outcome{opened, err}:
		case <-ctx.Done():
			if err == nil && discard != nil {
				discard(opened)
			}
		}
	}
	go workers.Guard(func() { finish(open()) }, func() { finish(*new(T), workers.ErrGoexit) })
	select {
	case o := <-done:
		return o.opened, o.err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}

// AwaitDial is Await for a dial that knows no context.
func AwaitDial(ctx context.Context, dial func() (net.Conn, error)) (net.Conn, error) {
	return Await(ctx, func() (net.Conn, error) {
		conn, err := dial()
		if conn == nil && err == nil {
			err = errors.New("the dialer returned no connection")
		}
		return conn, err
	}, func(conn net.Conn) { _ = conn.Close() })
}
