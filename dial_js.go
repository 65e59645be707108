package hawser

import (
	"context"
	"errors"
	"fmt"
	"net"
	"reflect"

	"github.com/hawser/hawser/internal/transport"
)

// prepareWebSocket leaves the lookup, TLS and the upgrade to the browser.
func (a *attempt) prepareWebSocket() (err error) {
	if option := a.opts.beyondBrowser(); option != "" {
		return fmt.Errorf("%w: %s cannot work with a ws:// or wss:// URL in a browser, which makes the connection itself", ErrInvalidArg, option)
	}
	a.dialsName, a.dialerTLS = true, true
	a.webSocket, err = a.opts.webSocketUpgrade(*a.server.URL)
	return err
}

// beyondBrowser names an option that a browser's WebSocket has no setting for, or is empty.
// Compression is not among them, since a browser always asks for it.
func (o *Options) beyondBrowser() string {
	switch {
	case len(o.WebSocketConnectionHeaders) > 0:
		return "WebSocketConnectionHeaders"
	case o.WebSocketConnectionHeadersHandler != nil:
		return "WebSocketConnectionHeadersHandler"
	case o.TLSConfig != nil:
		return "Secure with a tls.Config"
	case o.RootCAsCB != nil:
		return "RootCAs"
	case o.TLSCertCB != nil:
		return "ClientCert"
	case o.CustomDialer != nil:
		return "SetCustomDialer"
	case o.InProcessServer != nil:
		return "InProcessServer"
	case o.AllowMultipathTCP != nil:
		return "MultipathTCP"
	case !reflect.DeepEqual(o.Dialer, &net.Dialer{Timeout: o.Dialer.Timeout}):
		return "a Dialer with more than a Timeout"
	}
	return ""
}

func (a *attempt) dialNetwork(ctx context.Context, address string) (net.Conn, error) {
	if a.webSocket != nil {
		ws, err := transport.DialWebSocket(ctx, a.webSocket.Target, a.wantsTLS)
		if err != nil {
			return nil, err
		}
		return ws, nil
	}
	// Package net still reaches the listeners of this program.
	conn, err := a.opts.netDialer().DialContext(ctx, "tcp", address)
	if err != nil { // not wrapped, since Connect turns a refusal into a bare ErrNoServers
		return nil, fmt.Errorf("a browser has no TCP, so use a ws:// or wss:// URL: %s", err.Error())
	}
	return conn, nil
}

// startWebSocket has nothing to do, since the browser's dial includes the upgrade.
func (l *link) startWebSocket(*attempt) error { return nil }

func (l *link) noTLSState() error {
	if ws, ok := l.raw.(*transport.WebSocket); ok && ws.IsSecure() {
		return fmt.Errorf("nats: a browser does not reveal the state of TLS: %w", errors.ErrUnsupported)
	}
	return ErrConnectionNotTLS
}
