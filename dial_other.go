//go:build !js

package hawser

import (
	"context"
	"net"

	"github.com/hawser/hawser/internal/transport"
)

func (a *attempt) prepareWebSocket() (err error) {
	a.webSocket, err = a.opts.webSocketUpgrade(*a.server.URL)
	return err
}

func (a *attempt) dialNetwork(ctx context.Context, address string) (net.Conn, error) {
	return a.opts.netDialer().DialContext(ctx, "tcp", address)
}

func (l *link) startWebSocket(a *attempt) error {
	under := l.raw
	if l.secure != nil {
		under = l.secure
	}
	ws, err := transport.StartWebSocket(under, *a.webSocket)
	if err != nil {
		return err
	}
	l.conn = ws
	return nil
}

func (l *link) noTLSState() error { return ErrConnectionNotTLS }
