// Package handler has the settings and observers that Conn.Handle, micro and
// jetstream.Work share. It cannot import the root package, so M stands for
// *hawser.Msg throughout.
package handler

import (
	"context"
	"time"

	"github.com/hawser/hawser/internal/core"
)

// Host is embedded in hawser.Conn, as core.Holder is.
type Host[M any] struct{ prepare Preparer[M] }

// Preparer readies h for messages from a stream, as Conn.Handle does for its own.
// It calls the middleware, and so must not be called under a lock.
type Preparer[M any] func(h Func[M], s Settings[M]) (Handler[M], error)

// NewHost returns the Host of a connection.
func NewHost[M any](prepare Preparer[M]) Host[M] { return Host[M]{prepare} }

func (h *Host[M]) preparer() Preparer[M] { return h.prepare }

// ForWork returns the Preparer of a connection.
func ForWork[M any](nc interface{ preparer() Preparer[M] }) Preparer[M] { return nc.preparer() }

// Func is hawser.HandlerFunc.
type Func[M any] = func(context.Context, M) error

// Settings holds what HandleOptions say. A HandleOption is a function of a
// pointer to it, so any package of this module can apply one.
type Settings[M any] struct {
	Queue       string
	Concurrency int            // 0 if not given
	Key         func(M) string // nil if not given
	MaxQueue    *int           // nil if not given
	Follows     bool           // the messages are those of jetstream.Follow
	Middleware  []func(Func[M]) Func[M]
	Observer    *Observer[M] // nil unless a service listens
}

// Handler is a Func made ready to run. Its functions return a panic as a
// *hawser.PanicError. They run user code, and so belong on core.Conn.Workers.
type Handler[M any] struct {
	// Context names the operation, and ends when the connection closes, as it
	// does at Shutdown's deadline. Run is given it or a child of it.
	Context context.Context
	// Run calls the handler inside the connection's middleware and its own.
	Run Func[M]
	// Key is nil unless messages are ordered by key.
	Key func(M) (string, error)
	// NewMsg makes the message that Run and Key are given. job may be nil. With
	// ownContent, a change to its header or data leaves those of m alone.
	NewMsg func(m *core.Msg, job Job, ownContent bool) M
}

// A Job takes the acks of a message that jetstream.Work has given to a handler.
type Job interface {
	// Answer takes one of the bodies of package api, and calls send if the server is to get it.
	// open is false if the job has been settled, or its handler has returned.
	Answer(body []byte, send func() error) (open bool, _ error)
}

// Answered is the error of a handler whose request has had its reply.
// Middleware sees Err through it, and Conn.Handle sends no second reply.
type Answered struct {
	Err   error
	Quiet bool // the ErrorHandler is not called either
}

func (a *Answered) Error() string { return a.Err.Error() }

// Unwrap returns Err.
func (a *Answered) Unwrap() error { return a.Err }

// Undecodable is the error of hawser.Typed for a payload that it cannot decode,
// and so of no use to try again. The mark does not travel in a reply: a caller
// that passes the refusal on has not failed in this way itself.
type Undecodable struct{ Err error }

func (u *Undecodable) Error() string { return u.Err.Error() }

// Unwrap returns Err.
func (u *Undecodable) Unwrap() error { return u.Err }

// Observer lets a package follow a subscription that it makes with Conn.Handle, from
// before its first message. It goes in Settings. Its functions may be called
// under the connection's locks, so they must not block or run user code.
type Observer[M any] struct {
	// MsgLimit and BytesLimit replace the default pending limits, unless 0.
	MsgLimit, BytesLimit int
	// Bare leaves out the connection's middleware.
	Bare bool

	// Handled, if set, receives how long each message took, middleware included.
	Handled func(took time.Duration)
	// Failed, if set, receives each run of drops, of the server's refusal, and
	// of each handler error that is not Answered. text is fit for callers to see.
	Failed func(text string)
	// Reported receives each error that the ErrorHandler is sent for the subscription.
	Reported func(err error)
	// Ended is called when the subscription has ended and its handlers have returned.
	Ended func()

	// Fail is set by the connection. It treats err as if the handler had
	// returned it for m. It may block, and be called at any time.
	Fail func(m M, err error)
	// Unsent is set likewise. It treats err as that of a reply to m.
	Unsent func(m M, err error)
}
