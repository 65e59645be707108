// Package bridge gives the packages built on a connection what they need of
// its inside, without adding to the public API.
//
// It cannot import the root package, so M stands for *hawser.Msg throughout.
package bridge

import (
	"context"
	"errors"
	"iter"
	"time"
)

// ErrMoved is wrapped, with ErrDisconnected, in the end of a link-bound inbox
// whose link was left in good order for another.
var ErrMoved = errors.New("the connection has moved to another server")

// Socket is embedded in the connection. Its only method is unexported, so it
// does not show there.
type Socket[M any] struct{ port Port[M] }

func (s *Socket[M]) bridgeSocket() *Socket[M] { return s }

// Plug makes p the port of a connection.
func Plug[M any](s *Socket[M], p Port[M]) { s.port = p }

// PortOf returns the port of a connection.
func PortOf[M any](conn interface{ bridgeSocket() *Socket[M] }) Port[M] {
	return conn.bridgeSocket().port
}

// Port is the inside of a connection. Unless they say otherwise, its methods do
// not block and may be called under the caller's locks.
type Port[M any] interface {
	// Life ends when the connection closes.
	Life() context.Context
	// Report sends an error to the ErrorHandler and LastError.
	Report(err error)
	// Lose counts a publish that failed, and keeps it for Shutdown to return. Unless
	// handed says that the program has it already, the ErrorHandler gets err.
	Lose(m M, err error, mayBeStored, handed bool)
	// Go runs f on one of the goroutines that run message handlers. User code
	// belongs there, so that a Shutdown that it calls does not wait for itself.
	Go(f func())
	// Work readies h for messages from a stream, as Conn.Handle does for its
	// own. It calls the middleware, and so must not be called under a lock.
	Work(h HandlerFunc[M], s Settings[M]) (Handler[M], error)
	// Sync waits for a round trip to the server, through outages.
	Sync(ctx context.Context) error
	// AwaitBacklog is a wait.Backlog.
	AwaitBacklog(ctx context.Context, silence time.Duration) bool

	// Footprint returns the heap that a received message takes.
	Footprint(m M) int
	// Listen subscribes, out of the application's sight. A link-bound inbox
	// ends with ErrDisconnected when its link does.
	Listen(subject, queue string, linkBound bool, to Receiver[M]) (Inbox, error)
	// Watch makes an ordered subscription. It blocks for the set-up, which ctx bounds.
	Watch(ctx context.Context, w Watch) (Feed[M], error)
	// Send publishes on the present link. The message is never queued for
	// another, nor reported as lost.
	Send(subject, reply string, data []byte) error
	// Call sends a request, and waits only for room in the queue. Unless it
	// fails, or the call is cancelled, done is called exactly once: with the
	// reply, or the error that Request would return. done must not block.
	Call(m M, done func(M, error)) (Call, error)
	// CallWithin is Call that waits for room only until ctx ends.
	CallWithin(ctx context.Context, m M, done func(M, error)) (Call, error)
	// Chore is Call for a clean-up or a retry. It does not wait for room, it
	// passes while the connection drains, and no drain waits for it.
	Chore(m M, done func(M, error)) (Call, error)
	// DeleteConsumer starts a Chore that deletes an ordered consumer, and tells
	// only of a denial. unconfirmed says that its creation was never answered.
	DeleteConsumer(apiPrefix, stream, name string, unconfirmed bool, denied func(error))

	// Join makes a drain wait for m, from the given phase until Leave. It fails once
	// that phase has begun.
	Join(m Member, phase Phase) error
	// Leave does nothing if m has left already.
	Leave(m Member)
	// InHandler reports whether the caller is code that a drain waits for. It is slow.
	InHandler() bool
}

// Phase is the part of a drain in which a Member has to end.
type Phase uint8

// The phases, in order. Each begins when those before it have no members left.
const (
	// Subscriptions is for what brings work to handlers.
	Subscriptions Phase = iota
	// Reads is for what handlers may need in order to finish.
	Reads
	// Publishes is for what waits for acks. Publishing is refused by then.
	Publishes
	PhaseCount
)

// Receiver takes the messages of an Inbox, on the goroutine that reads the
// socket. Its methods must not block or run user code.
type Receiver[M any] interface {
	// Receive gets messages with the code of their status line, or 0.
	Receive(msgs iter.Seq2[M, int])
	// Ended says that the server will send no more, and why.
	Ended(err error)
}

// Inbox is a subscription made by Listen.
type Inbox interface {
	// Drain unsubscribes. The channel is closed once the messages that were on
	// their way have been received, or the link has ended.
	Drain() <-chan struct{}
	// Close unsubscribes. Messages that have been read already may still follow.
	Close()
	// SetDropping says whether the Receiver keeps only some of its messages, which
	// must then share no memory with the others. Only Receive may call it.
	SetDropping(dropping bool)
}

// Call is a request in flight.
type Call interface {
	// Cancel gives the request up. It returns false if done has been or will be called.
	Cancel() bool
}

// Member is something that ends with the connection. Its methods are called
// under the connection's lock: they may use a Port, but no method of the Conn.
type Member interface {
	// ConnDraining asks it to take no new work, finish what it has, and leave.
	ConnDraining()
	// ConnClosed asks it to stop. A Chore that it starts here is still sent.
	ConnClosed()
}

// Publisher is a Member that has publishes in flight.
type Publisher interface {
	// Resolved returns a channel that is closed once none awaits its outcome.
	Resolved() <-chan struct{}
}
