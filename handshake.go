package hawser

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"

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
	TLS          bool   `json:"tls_required"`
}

// establish brings the link to where CONNECT can be sent: greeted, and inside
// TLS if either side demands that.
func (l *link) establish(a *attempt) error {
	if a.startsWithTLS() {
		if err := l.startTLS(a.tls); err != nil {
			return err
		}
	}
	if a.webSocket != nil {
		under := l.raw
		if l.secure != nil {
			under = l.secure
		}
		ws, err := transport.StartWebSocket(under, *a.webSocket)
		if err != nil {
			return l.handshakeError(err)
		}
		l.conn = ws
	}
	if err := l.awaitInfo(); err != nil {
		return err
	}
	switch info := l.info; {
	case l.secure != nil || a.webSocket != nil:
	case info.TLSRequired || a.wantsTLS && info.TLSAvailable:
		if !a.dialerTLS {
			return l.upgradeToTLS(a.tls)
		}
	case a.wantsTLS:
		return l.handshakeError(ErrSecureConnWanted)
	}
	return nil
}

// handshakeError sees TLS in a failed read too: under TLS 1.3 that is where the
// refusal of a client's certificate shows.
func (l *link) handshakeError(err error) error {
	if transport.IsTLSRefusal(err) {
		err = fmt.Errorf("%w: %w", ErrTLS, err)
	}
	return l.transportError("handshake", err)
}

func (l *link) handshake(a *attempt) error {
	if err := l.establish(a); err != nil {
		return err
	}
	o, creds := a.opts, a.creds
	if o.NoEcho && l.info.Proto < 1 {
		return l.handshakeError(ErrNoEchoNotSupported)
	}
	if err := creds.sign(o, l.info); err != nil {
		return l.handshakeError(err)
	}
	body, err := json.Marshal(connectOp{
		credentials: creds, Name: o.Name, Lang: LangString, Version: Version, Protocol: 1,
		Verbose: o.Verbose, Pedantic: o.Pedantic, Echo: !o.NoEcho, TLS: l.secure != nil,
		Headers: l.info.Headers, NoResponders: l.info.Headers,
	})
	if err != nil {
		return l.handshakeError(err)
	}
	l.connectLen = len(body)

	// The first PONG accepts the client. The account's own max_payload follows
	// it, so only the second proves that the limits are known.
	_, writeErr := io.WriteString(l.conn, "CONNECT "+string(body)+"\r\n"+wire.Ping+wire.Ping)
	if writeErr != nil {
		l.failWrite(writeErr)
	}
	// Even after a failed write, the read has the better reason.
	if err := l.awaitPongs(2); err != nil && (writeErr == nil || !errors.Is(err, net.ErrClosed)) {
		return err
	}
	return l.failure()
}

func (l *link) awaitInfo() error {
	op, err := l.readOp()
	if _, garbled := err.(*ProtocolError); garbled || err == nil && op.Kind != wire.KindInfo { //nolint:errorlint // never wrapped here
		return l.handshakeError(ErrNoInfoReceived)
	}
	if e, ok := errors.AsType[*TransportError](err); ok && !errors.Is(err, ErrTLS) {
		e.Err = fmt.Errorf("closed before INFO, so %s, or a proxy with no server behind it: %w", probablyNotNATS, e.Err)
	}
	if err != nil {
		return err
	}
	if l.info, err = l.parseInfo(op.Body, new(ServerInfo)); err != nil {
		return l.handshakeError(err)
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
			l.info, err = l.parseInfo(op.Body, l.info)
		}
		if err != nil {
			return l.handshakeError(err)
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
			return op, l.handshakeError(err)
		}
	}
}
