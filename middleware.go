package hawser

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/wait"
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
// of service endpoints and of JetStream workers and followers, outside their own middleware.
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
// it and, for a request, waits for the first reply. A stream's refusal of a publish
// comes back as an error.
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
	OpFollow                       // the same, for jetstream.Follow and Project
	OpLease                        // a request with which jetstream.Lead watches or keeps its lease
)

func (op Operation) String() string {
	return statusName(int(op), "none", "publish", "request", "handle", "work", "follow", "lease")
}

type operationKey struct{}

// OperationOf returns the innermost operation that ctx belongs to, or 0.
func OperationOf(ctx context.Context) Operation {
	op, _ := ctx.Value(operationKey{}).(Operation)
	return op
}

type connKey struct{}

// ConnOf returns the connection of the innermost operation that ctx belongs to, or nil. It is
// for middleware, which is made before there is one.
func ConnOf(ctx context.Context) *Conn {
	nc, _ := ctx.Value(connKey{}).(*Conn)
	return nc
}

var (
	errForeignContext = errors.New("nats: an outgoing middleware passed on a context that is not derived from its own")
	errReplyWithheld  = errors.New("nats: an outgoing middleware returned no error for a request without a reply")
)

// PublishContext is [Conn.PublishMsg] through the [Outgoing] middleware. It
// sends nothing once ctx has ended, and waits for room in the queue no longer.
func (nc *Conn) PublishContext(ctx context.Context, m *Msg) error {
	if err := nc.checkSend(ctx, m); err != nil {
		return err
	}
	if nc.outgoing == nil {
		return nc.publishWithin(ctx, m)
	}
	return nc.intercept(ctx, OpPublish, m, nc.publishWithin)
}

func (nc *Conn) publishWithin(ctx context.Context, m *Msg) error {
	return nc.publishMsg(m, wait.Limit{Ctx: ctx})
}

func (nc *Conn) checkSend(ctx context.Context, m *Msg) error {
	switch {
	case ctx == nil:
		return ErrInvalidContext
	case nc == nil:
		return ErrInvalidConnection
	case ctx.Err() != nil:
		return ctx.Err()
	case m == nil:
		return ErrInvalidMsg
	}
	return nil
}

// sending is the context of a send. The middleware is put together once for the
// connection, so what lies at its end has to travel this way.
type sending struct {
	context.Context
	nc   *Conn
	op   Operation
	send HandlerFunc
}

type sendingKey struct{}

func (s *sending) Value(key any) any {
	switch key {
	case operationKey{}:
		return s.op
	case connKey{}:
		return s.nc
	case sendingKey{}:
		return s
	}
	return s.Context.Value(key)
}

// chainOutgoing returns nil if there is no middleware.
func chainOutgoing(mw []Middleware) (HandlerFunc, error) {
	if len(mw) == 0 {
		return nil, nil
	}
	h := HandlerFunc(finishSending)
	for _, wrap := range slices.Backward(mw) {
		h = wrap(h)
		if h == nil {
			return nil, errNilMiddleware
		}
	}
	return h, nil
}

func finishSending(ctx context.Context, m *Msg) error {
	s, ok := ctx.Value(sendingKey{}).(*sending)
	switch {
	case !ok:
		return errForeignContext
	case ctx.Err() != nil:
		return ctx.Err()
	case m == nil:
		return ErrInvalidMsg
	}
	return s.send(ctx, m)
}

// intercept calls send through the connection's middleware, which it must have.
func (nc *Conn) intercept(ctx context.Context, op Operation, m *Msg, send HandlerFunc) error {
	own := &Msg{Subject: m.Subject, Reply: m.Reply, Header: make(Header, len(m.Header)), Data: m.Data}
	for key, values := range m.Header {
		own.Header[key] = slices.Clone(values)
	}
	if core.IsForLease(ctx) {
		op = OpLease
	}
	return nc.outgoing(&sending{ctx, nc, op, send}, own)
}

// ask runs do, which sends a request and waits for its first reply, through the connection's middleware, if there is any.
func (nc *Conn) ask(ctx context.Context, m *Msg, do func(context.Context, *Msg) (*Msg, error)) (*Msg, error) {
	if nc.outgoing == nil {
		return do(ctx, m)
	}
	return interceptRequest(ctx, nc, m, do, nil)
}

// interceptRequest shows the middleware the error that refusal, which may be nil, finds in a reply.
func interceptRequest[R any](ctx context.Context, nc *Conn, m *Msg, do func(context.Context, *Msg) (R, error), refusal func(R) error) (none R, _ error) {
	var reply R
	answered := false
	err := nc.intercept(ctx, OpRequest, m, func(ctx context.Context, m *Msg) (err error) {
		reply, err = do(ctx, m)
		answered = err == nil
		if answered && refusal != nil {
			return refusal(reply)
		}
		return err
	})
	switch {
	case err != nil:
		return none, err
	case !answered:
		return none, errReplyWithheld
	}
	return reply, nil
}
