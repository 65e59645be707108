package bridge

import "context"

// HandlerFunc is hawser.HandlerFunc.
type HandlerFunc[M any] = func(context.Context, M) error

// Settings holds what HandleOptions say. A HandleOption is a function of a
// pointer to it, so any package of this module can apply one.
type Settings[M any] struct {
	Queue       string
	Concurrency int            // 0 if not given
	Key         func(M) string // nil if not given
	Middleware  []func(HandlerFunc[M]) HandlerFunc[M]
	Tap         *Tap[M] // nil unless a service listens
}

// Handler is a HandlerFunc made ready to run. Its functions return a panic as a
// *hawser.PanicError. They run user code, and so belong on Port.Go.
type Handler[M any] struct {
	// Context names the operation, and ends when the connection closes, as it
	// does at Shutdown's deadline. Run is given it or a child of it.
	Context context.Context
	// Run calls the handler inside the connection's middleware and its own.
	Run HandlerFunc[M]
	// Key is nil unless messages are ordered by key.
	Key func(M) (string, error)
}

// Answered is the error of a handler whose request has had its reply.
// Middleware sees Err through it, and Conn.Handle sends no second reply.
type Answered struct {
	Err   error
	Quiet bool // the ErrorHandler is not told either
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
