// Package core is all that the JetStream engine and micro know of a connection.
// The root package implements it, without adding to its public API.
package core

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/hawser/hawser/internal/wire"
	"github.com/hawser/hawser/internal/workers"
)

// ErrMoved is wrapped, with ErrDisconnected, in the end of a link-bound inbox
// whose link was left in good order for another.
var ErrMoved = errors.New("the connection has moved to another server")

// Holder is embedded in hawser.Conn. Its only method is unexported, so it does
// not show there.
type Holder struct{ conn Conn }

// Hold returns the Holder of conn.
func Hold(conn Conn) Holder { return Holder{conn} }

func (h *Holder) coreConn() Conn { return h.conn }

// Of returns the inside of a connection.
func Of(nc interface{ coreConn() Conn }) Conn { return nc.coreConn() }

// Conn is the inside of a connection. Unless they say otherwise, its methods do
// not block and may be called under the caller's locks.
type Conn interface {
	// Context ends when the connection closes.
	Context() context.Context
	// Workers runs the message handlers. User code belongs there, so that a Shutdown
	// that it calls does not wait for itself.
	Workers() *workers.Pool
	// Join makes a drain wait for m, from the given phase until Leave. It fails once
	// that phase has begun.
	Join(m Member, phase Phase) error
	// Leave does nothing if m has left already.
	Leave(m Member)
	// Shared holds the values of SharedBy.
	Shared() *sync.Map

	// Report sends an error to the ErrorHandler and LastError.
	Report(err error)
	// Lose counts a publish that failed, and keeps it for Shutdown to return. Unless
	// handed says that the program has it already, the ErrorHandler gets err.
	Lose(m Msg, err error, mayBeStored, handed bool)
	// LossError returns a *hawser.LossError that keeps the messages.
	LossError(unconfirmed, unsent []Msg, cause error) error
	// IsDeniedPublish reports whether err is the server's denial of a subject to publish to.
	IsDeniedPublish(err error) bool

	NewInbox() string
	MaxPayload() int64
	Reconnects() uint64
	// Link describes the present link.
	Link() Link
	// RoundTrip waits for a round trip to the server, through outages.
	RoundTrip(ctx context.Context) error
	// AwaitBacklog is a wait.Backlog.
	AwaitBacklog(ctx context.Context, silence time.Duration) bool

	// Subscribe subscribes, out of the application's sight. A link-bound inbox
	// ends with ErrDisconnected when its link does.
	Subscribe(subject, queue string, linkBound bool, to Receiver) (Inbox, error)

	// Publish is hawser.Conn.Publish, and may wait for room.
	Publish(subject string, data []byte) error
	// Send publishes on the present link. The message is never queued for another,
	// nor reported as lost. Its reply subject and header must be valid.
	Send(p wire.Pub) error
	// Request passes through the Outgoing middleware, and waits for the reply.
	Request(ctx context.Context, m Msg, opts CallOptions) (Msg, error)
	// Start sends a request, and waits only for room in the queue, until ctx ends.
	// Unless it fails, or the call is cancelled, done is called exactly once: with
	// the reply, or the error that Request would return. done must not block.
	Start(ctx context.Context, m Msg, opts CallOptions, done func(Msg, error)) (Call, error)
}

// Origin says on whose behalf a request is made.
type Origin uint8

const (
	// ByUser is a request that the program asked for. The ErrorHandler receives a denial too.
	ByUser Origin = iota
	// ByLibrary leaves it to the caller to report a denial.
	ByLibrary
	// InBackground is ByLibrary for a clean-up or a retry. It does not wait for room,
	// it passes while the connection drains, and no drain waits for it.
	InBackground
	// OnLink is ByLibrary that fails with its link, or without one. Start passes it
	// through the middleware as a publish.
	OnLink
	// InBackgroundOnLink is InBackground that fails with its link, or without one.
	InBackgroundOnLink
)

// CallOptions are the settings of one request.
type CallOptions struct {
	Origin Origin

	// Timeout makes Request act as if under wait.WithReplyTimeout, unless its context is
	// bounded, and allocates less.
	Timeout time.Duration
	// Refusal finds the error in a reply. If there is middleware, it sees that error, and
	// Request returns it.
	Refusal func(reply []byte) error
	// Repeat makes Request do as Call.Repeat, for each value that it receives.
	Repeat <-chan struct{}

	// Reuse is a call whose done has run. Start then allocates nothing.
	Reuse Call
	// Borrows says that Start's done keeps no part of the reply.
	Borrows bool
	// EveryReply makes Start call done for each reply, until the call fails or is cancelled.
	EveryReply bool
}

// SharedBy returns the one T of a connection, whichever face asks. It starts as the zero value.
func SharedBy[T any](conn Conn) *T {
	key := (*T)(nil)
	value, found := conn.Shared().Load(key)
	if !found {
		value, _ = conn.Shared().LoadOrStore(key, new(T))
	}
	shared, _ := value.(*T)
	return shared
}

// Link is the state of a link. In an outage, Up is false and there is no ServerVersion.
type Link struct {
	Up            bool
	ServerVersion string
	Domain        string          // of the server's JetStream
	Clustered     bool            // the server is one of a cluster
	RTT           time.Duration   // of the latest PING, with its wait behind other data
	LeastRTT      time.Duration   // of the quickest
	Unsent        int             // bytes that wait to be written
	Replaced      <-chan struct{} // closed when the latest link has been given up
}

// Call is a request in flight.
type Call interface {
	// Cancel gives the request up. It returns false if done has been or will be called.
	Cancel() bool
	// Repeat sends m on the present link, if there is one, with the call's reply subject.
	// The first reply to either message completes the call.
	Repeat(m Msg)
}

// Receiver takes the messages of an Inbox, on the goroutine that reads the
// socket. Its methods must not block or run user code.
type Receiver interface {
	// Borrows reports whether it takes the message with this reply subject without a copy; see Msg.HeaderLen.
	Borrows(reply []byte) bool
	// Receive may keep copies of the messages, but not the slice.
	Receive(msgs []Msg)
	// Ended says that the server will send no more, and why.
	Ended(err error)
}

// Inbox is a subscription made by Conn.Subscribe.
type Inbox interface {
	// Pause unsubscribes until Resume.
	Pause()
	Resume()
	// EndAfter has the server unsubscribe once it has sent so many messages in all.
	EndAfter(total int64)
	// Drain unsubscribes. The channel is closed once the messages that were on
	// their way have been received, or the link has ended.
	Drain() <-chan struct{}
	// Close unsubscribes. Messages that have been read already may still follow.
	Close()
	// SetDropping says whether the Receiver keeps only some of its messages, which
	// must then share no memory with the others. Only Receive may call it.
	SetDropping(dropping bool)
}
