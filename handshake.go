package hawser

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"

	"github.com/hawser/hawser/internal/serverpool"
	"github.com/hawser/hawser/internal/transport"
	"github.com/hawser/hawser/internal/wire"
)

// connectOp is the body of CONNECT. Its booleans are always written, since
// some default to true.
type connectOp struct {
	credentials
	Name         string `json:"name,omitempty"`
	Lang         string `json:"lang"`
	Version      string `json:"version"`
	Protocol     int    `json:"protocol"`
	Verbose      bool   `json:"verbose"`
	Pedantic     bool   `json:"pedantic"`
	Echo         bool   `json:"echo"`
	Headers      bool   `json:"headers"`
	NoResponders bool   `json:"no_responders"`
}

// openLink dials a server and shakes hands. Its errors name the server.
func (nc *Conn) openLink(ctx context.Context, server *serverpool.Server) (*link, error) {
	o := nc.opts
	creds, err := o.credentialsFor(server.URL)
	if err != nil {
		return nil, err
	}
	raw, err := o.dial(ctx, server)
	if err != nil {
		return nil, &TransportError{Server: server.String(), Op: "dial", Err: err}
	}
	l := newLink(server, raw)

	ctx, cancel := context.WithTimeout(ctx, o.Timeout)
	defer cancel()
	keep := context.AfterFunc(ctx, func() { _ = raw.Close() })
	err = l.handshake(o, creds)
	if !keep() {
		err = l.transportError("handshake", fmt.Errorf("no answer in time: %w", ctx.Err()))
	}
	if err != nil {
		l.fail(err)
		return nil, err
	}
	return l, nil
}

func (o *Options) dial(ctx context.Context, server *serverpool.Server) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, o.Timeout)
	defer cancel()
	if o.CustomDialer != nil {
		return transport.Await(ctx, func() (net.Conn, error) { return o.CustomDialer.Dial("tcp", server.URL.Host) })
	}
	dialer := o.Dialer
	if dialer == nil {
		dialer = new(net.Dialer)
	}
	return dialer.DialContext(ctx, "tcp", server.URL.Host)
}

func (l *link) handshake(o *Options, creds credentials) error {
	if err := l.awaitGreeting(); err != nil {
		return err
	}
	switch {
	case o.NoEcho && l.greeting.Proto < 1:
		return l.transportError("handshake", ErrNoEchoNotSupported)
	case l.greeting.TLSRequired || l.server.URL.Scheme == "tls":
		return l.transportError("handshake", ErrSecureConnRequired)
	}
	body, err := json.Marshal(connectOp{
		credentials: creds, Name: o.Name, Lang: LangString, Version: Version, Protocol: 1,
		Verbose: o.Verbose, Pedantic: o.Pedantic, Echo: !o.NoEcho,
		Headers: l.greeting.Headers, NoResponders: l.greeting.Headers,
	})
	if err != nil {
		return l.transportError("handshake", err)
	}
	l.connectLen = len(body)

	// The first PONG accepts the client. The account's own max_payload follows
	// it, so only the second proves that the limits are known.
	_, writeErr := io.WriteString(l.conn, "CONNECT "+string(body)+"\r\n"+wire.Ping+wire.Ping)
	if writeErr != nil {
		l.failWrite(writeErr)
	}
	if err := l.awaitPongs(2); err != nil {
		l.blame(err)
	}
	return l.failure()
}

func (l *link) awaitGreeting() error {
	op, err := l.readOp()
	if _, garbled := err.(*ProtocolError); garbled || err == nil && op.Kind != wire.KindInfo { //nolint:errorlint // never wrapped here
		return l.transportError("handshake", ErrNoInfoReceived)
	}
	if err != nil {
		return err
	}
	if l.greeting, err = l.parseInfo(op.Body, new(ServerInfo)); err != nil {
		return l.transportError("handshake", err)
	}
	return nil
}

func (l *link) awaitPongs(n int) error {
	for n > 0 {
		op, err := l.readOp()
		if err != nil {
			return err
		}
		switch op.Kind {
		case wire.KindPong:
			n--
		case wire.KindPing:
			_, err = io.WriteString(l.conn, wire.Pong)
		case wire.KindInfo:
			l.greeting, err = l.parseInfo(op.Body, l.greeting)
		}
		if err != nil {
			return l.transportError("handshake", err)
		}
	}
	return nil
}

// readOp reads one operation of the handshake, where every -ERR is a refusal.
func (l *link) readOp() (wire.Op, error) {
	var op wire.Op
	for {
		ok, err := l.parser.Next(&op)
		switch {
		case err != nil:
			return op, &ProtocolError{Server: l.server.String(), Err: err}
		case ok && op.Kind == wire.KindErr:
			return op, newServerError(l.server.String(), op.Body)
		case ok:
			return op, nil
		}
		if _, err := l.fill(); err != nil {
			return op, l.transportError("handshake", err)
		}
	}
}
