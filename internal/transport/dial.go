// Package transport opens the byte stream to a server.
package transport

import (
	"context"
	"errors"
	"net"
)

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
