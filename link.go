package hawser

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/nats-io/nkeys"

	"github.com/hawser/hawser/internal/outbound"
	"github.com/hawser/hawser/internal/serverpool"
	"github.com/hawser/hawser/internal/transport"
	"github.com/hawser/hawser/internal/wire"
)

// lastWordsWait is how long the reader may go on after a write has failed.
const lastWordsWait = 100 * time.Millisecond

// A link is one socket to one server. It is never reused, so a late word about
// an old link cannot harm its successor.
type link struct {
	*outbound.Link // its clock, and what the writer knows of it

	server *serverpool.Server
	raw    net.Conn       // closing it wakes both loops and never blocks
	conn   io.ReadWriter  // what the protocol runs on
	secure *transport.TLS // nil without TLS

	// Set by the handshake.
	info       *ServerInfo
	connectLen int          // a control line that the server is known to accept
	rounds     int          // failed rounds of the outage that it ended
	owesPong   bool         // the next PONG answers awaitLimits
	filling    <-chan error // if set, a read that awaitLimits began has the parser

	parser   wire.Parser // owned by the handshake, then by readLoop
	reported error       // the last -ERR that readLoop reported itself

	// Guarded by Conn.mu.
	lame      bool  // the server has said that it will shut down
	successor *link // open already, to take over when this one ends

	flushed  chan struct{} // closed when the flusher has ended
	done     chan struct{} // closed when both loops have ended
	replaced chan struct{} // closed when the connection has moved on

	mu     sync.Mutex
	failed bool
	cause  error // nil if the program ended the link
}

func newLink(server *serverpool.Server, raw net.Conn) *link {
	return &link{
		Link: outbound.NewLink(), server: server, raw: raw, conn: raw,
		flushed: make(chan struct{}), done: make(chan struct{}), replaced: make(chan struct{}),
	}
}

func (l *link) transportError(op string, err error) error {
	return &TransportError{Server: l.server.String(), Op: op, Err: err}
}

// fail ends the link. Closing the socket wakes readLoop, which does the rest.
func (l *link) fail(cause error) {
	l.setCause(cause)
	// What the kernel still holds for a failed link must not surface after its successor.
	if tcp, ok := l.raw.(*net.TCPConn); ok && l.failure() != nil {
		_ = tcp.SetLinger(0)
	}
	_ = l.raw.Close() // the cause is what matters
}

// failOverdue ends a link that the writer has given up.
func (l *link) failOverdue(cause error) {
	if cause == os.ErrDeadlineExceeded {
		cause = l.transportError("write", cause)
	}
	l.fail(cause)
}

// failWrite ends the link after a pause. A server that hangs up breaks our
// write first, while its reason and its last PONGs may still be unread.
func (l *link) failWrite(err error) {
	l.setCause(l.transportError("write", err))
	time.AfterFunc(lastWordsWait, func() { l.fail(nil) })
}

// setCause keeps the first cause, except that the server's own explanation
// replaces a mere transport error.
func (l *link) setCause(cause error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, explains := cause.(*ServerError)     //nolint:errorlint // neither is ever wrapped here
	_, symptom := l.cause.(*TransportError) //nolint:errorlint // as above
	if !l.failed || explains && symptom {
		l.failed, l.cause = true, cause
	}
}

func (l *link) failure() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.cause
}

func (l *link) hasEnded() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.failed
}

func (l *link) isLeftInOrderLocked() bool { return l.successor != nil && l.failure() == nil }

// fill reads once into the parser. An error that comes with bytes is left for
// the next read to repeat, so that they are parsed first.
func (l *link) fill() (int, error) {
	n, err := l.conn.Read(l.parser.Space())
	if n == 0 {
		return 0, err
	}
	l.parser.Filled(n)
	l.Received(n)
	return n, nil
}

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
		if err := l.startWebSocket(a); err != nil {
			return l.handshakeError(err)
		}
	}
	if err := l.awaitInfo(a); err != nil {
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
// refusal of a client's certificate shows, as an alert or as a mere hang-up.
func (l *link) handshakeError(err error) error {
	if transport.IsTLSRefusal(err) || l.secure != nil && transport.IsHangUp(err) {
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

	_, writeErr := io.WriteString(l.conn, "CONNECT "+string(body)+"\r\n"+wire.Ping)
	if writeErr != nil {
		l.failWrite(writeErr)
	}
	// Even after a failed write, the read has the better reason.
	if err := l.awaitOp(wire.KindPong, l.fillOnce); err != nil && (writeErr == nil || !errors.Is(err, net.ErrClosed)) {
		return err
	}
	return l.failure()
}

// limitsWait, and the time that the handshake took, is how long awaitLimits waits.
const limitsWait = 250 * time.Millisecond

var errNoLimits = errors.New("the account's limits have not come")

// awaitLimits waits for the INFO with the account's own max_payload, which follows the
// first PONG. Before 2.12 there may be none, and only a second PONG shows that.
//
// The mock servers in users' tests send neither. Most have no real server's id, and
// are spared the wait. The others are given up on, and a late INFO still counts.
func (l *link) awaitLimits() error {
	if !nkeys.IsValidPublicServerKey(l.info.ID) {
		return nil
	}
	awaited, prompt := wire.KindInfo, ""
	if wire.IsBefore(l.info.Version, 2, 12) {
		awaited, prompt = wire.KindPong, wire.Ping
		l.owesPong = true
	}
	expired := time.After(limitsWait + l.Now())
	err := l.awaitOp(awaited, func() error {
		filled, toSend := make(chan error, 1), prompt
		prompt = ""
		go func() {
			if toSend != "" {
				_, _ = io.WriteString(l.conn, toSend) // the read has the better reason
			}
			filled <- l.fillOnce()
		}()
		select {
		case err := <-filled:
			return err
		case <-expired:
			l.filling = filled
			return errNoLimits
		}
	})
	if errors.Is(err, errNoLimits) {
		return nil
	}
	l.owesPong = false
	return err
}

func (l *link) awaitInfo(a *attempt) error {
	op, err := l.readOp(l.fillOnce)
	if _, garbled := err.(*ProtocolError); garbled || err == nil && op.Kind != wire.KindInfo { //nolint:errorlint // never wrapped here
		return l.handshakeError(ErrNoInfoReceived)
	}
	if e, ok := errors.AsType[*TransportError](err); ok && !transport.IsTLSRefusal(err) {
		e.Err = fmt.Errorf("closed before INFO%s: %w", a.hangUpHint(), e.Err)
	}
	if err != nil {
		return err
	}
	if l.info, err = l.parseInfo(op.Body, new(ServerInfo)); err != nil {
		return l.handshakeError(err)
	}
	return nil
}

func (l *link) awaitOp(kind wire.Kind, fill func() error) error {
	for {
		op, err := l.readOp(fill)
		if err != nil {
			return err
		}
		switch op.Kind {
		case wire.KindPing:
			_, err = io.WriteString(l.conn, wire.Pong)
		case wire.KindInfo:
			l.info, err = l.parseInfo(op.Body, l.info)
		}
		if err != nil {
			return l.handshakeError(err)
		}
		if op.Kind == kind {
			return nil
		}
	}
}

func (l *link) fillOnce() error {
	_, err := l.fill()
	return err
}

// readOp reads one operation of the handshake, where every -ERR is a refusal.
func (l *link) readOp(fill func() error) (wire.Op, error) {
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
		if err := fill(); err != nil {
			return op, l.handshakeError(err)
		}
	}
}
