package hawser

import (
	"context"
	"fmt"
	"slices"
)

// HandlerFunc handles a message. See [Conn.Handle] for what becomes of its error.
type HandlerFunc func(ctx context.Context, msg *Msg) error

// Middleware wraps the handling or the sending of messages; see [Use],
// [Incoming] and [Outgoing]. It is called once for each function that it wraps,
// and the function that it returns must be safe for concurrent use.
//
// That function passes next its context, or one derived from it, and does not
// return before next has. It may call next several times, one after another, or
// not at all.
type Middleware func(next HandlerFunc) HandlerFunc

// Incoming wraps every [HandlerFunc] of the connection: those of [Conn.Handle],
// of service endpoints and of JetStream workers, outside their own middleware.
// The first is outermost. A [MsgHandler] has no context, and is not wrapped.
func Incoming(mw ...Middleware) Option {
	return func(o *Options) error {
		o.incoming = slices.Concat(o.incoming, mw)
		return checkMiddleware(mw)
	}
}

// Outgoing wraps every send that has a context: [Conn.PublishContext],
// [Conn.RequestWithContext], [Conn.RequestMsgWithContext], [Call] and
// [Conn.RequestMany], and so also JetStream's Publish and its API calls. The
// first is outermost.
//
// Middleware gets a copy of the message, with a Header of its own that is never
// nil. It may change the copy, but not the bytes of its Data. Calling next sends
// it and, for a request, waits for the first reply.
func Outgoing(mw ...Middleware) Option {
	return func(o *Options) error {
		o.outgoing = slices.Concat(o.outgoing, mw)
		return checkMiddleware(mw)
	}
}

var errNilMiddleware = fmt.Errorf("%w: a middleware is nil or returned nil", ErrInvalidArg)

func checkMiddleware(mw []Middleware) error {
	if slices.ContainsFunc(mw, func(m Middleware) bool { return m == nil }) {
		return errNilMiddleware
	}
	return nil
}

// Operation tells a [Middleware] what it wraps.
type Operation uint8

// The operations. The zero value is none of them.
const (
	OpPublish Operation = iota + 1 // PublishContext
	OpRequest                      // a request and the wait for its reply
	OpHandle                       // a message of the subscription msg.Sub
	OpWork                         // a message from a stream; see Msg.Metadata
)

func (op Operation) String() string {
	return statusName(int(op), "none", "publish", "request", "handle", "work")
}

type operationKey struct{}

// OperationOf returns the innermost operation that ctx belongs to, or 0.
func OperationOf(ctx context.Context) Operation {
	op, _ := ctx.Value(operationKey{}).(Operation)
	return op
}
