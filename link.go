package hawser

import (
	"io"
	"net"
	"os"
	"sync"
	"time"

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
	// What the kernel still holds for a failed link must not surface behind its successor.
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
