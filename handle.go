package hawser

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/handler"
	"github.com/hawser/hawser/internal/option"
)

// HandleOption configures [Conn.Handle].
type HandleOption func(*handleSettings) error

type handleSettings = handler.Settings[*Msg]

// InQueue joins a queue group: each message goes to one of the group's members.
func InQueue(group string) HandleOption {
	return func(s *handleSettings) error {
		s.Queue = group
		return nil
	}
}

// Concurrency lets up to n messages be handled at once, in any order. The
// default is 1. Further messages wait, within the subscription's pending limits.
func Concurrency(n int) HandleOption {
	return func(s *handleSettings) error {
		if n < 1 {
			return fmt.Errorf("%w: Concurrency is %d, and must be at least 1", ErrInvalidArg, n)
		}
		s.Concurrency = n
		return nil
	}
}

// OrderBy makes messages with the same key, the empty one included, run one at
// a time and in order, whatever the [Concurrency].
//
// A busy key takes one slot, and its backlog holds no other key back. The backlog
// does count towards the pending limits, beyond which messages of any key are
// dropped. key is called once for each message, in order, and should be quick.
func OrderBy(key func(*Msg) string) HandleOption {
	return func(s *handleSettings) error {
		if key == nil {
			return fmt.Errorf("%w: OrderBy needs a function", ErrInvalidArg)
		}
		s.Key = key
		return nil
	}
}

// MaxQueue answers a request at once with a 503 if n others are waiting for a handler,
// so that its caller can try elsewhere. Such requests are counted in [Health]. A message
// that is no request waits within the pending limits, as usual. So does a request that
// cannot be answered, as while 8 MiB wait to be sent.
func MaxQueue(n int) HandleOption {
	return func(s *handleSettings) error {
		if n < 0 {
			return fmt.Errorf("%w: MaxQueue is %d, and cannot be negative", ErrInvalidArg, n)
		}
		s.MaxQueue = &n
		return nil
	}
}

// Use wraps the handler in middleware, inside that of [Incoming]. The first is
// outermost.
func Use(mw ...Middleware) HandleOption {
	return func(s *handleSettings) error {
		for _, wrap := range mw {
			s.Middleware = append(s.Middleware, func(next handler.Func[*Msg]) handler.Func[*Msg] { return wrap(next) })
		}
		return checkMiddleware(mw)
	}
}

// Handle is [Conn.Subscribe] for a handler that has a context and can fail.
//
// The context ends when the connection closes, which includes the passing of
// [Conn.Shutdown]'s deadline; see also [PropagateDeadlines]. Neither the start of a
// drain nor Unsubscribe ends it. Drains, [Conn.Barrier] and the subscription's
// closed handler wait for all handlers that are running.
//
// An error goes to the ErrorHandler, and so does a panic, as a [PanicError]. If
// the message is a request, the caller gets an error reply: see [ServiceError]
// for what that reveals. There is none once [Msg.Respond] or [Msg.RespondMsg] has
// succeeded. Publishing to msg.Reply does not count, so that is how to send parts
// to [Conn.RequestMany] that an error may follow. A message from a stream is never
// answered, since its reply subject is for acknowledgements.
//
// A reply that cannot be sent, as one over [Conn.MaxPayload], counts as an error
// of the handler, unless that sends another in its place.
func (nc *Conn) Handle(subject string, h HandlerFunc, opts ...HandleOption) (*Subscription, error) {
	if nc == nil {
		return nil, ErrInvalidConnection
	}
	var settings handleSettings
	if err := option.Apply(&settings, opts); err != nil {
		return nil, err
	}
	ready, err := nc.readyHandler(OpHandle, h, settings)
	if err != nil {
		return nil, err
	}
	return nc.newHandling(subject, ready, settings).sub().subscribe(true)
}

// readyHandler wraps h in its middleware and the connection's. Each layer has its own
// recovery, so that those around it see a panic as an error.
func (nc *Conn) readyHandler(op Operation, h HandlerFunc, settings handleSettings) (none handler.Handler[*Msg], _ error) {
	if h == nil {
		return none, ErrBadSubscription
	}
	layers := nc.outerLayers(settings.Observer)
	for _, wrap := range settings.Middleware {
		layers = append(layers, func(next HandlerFunc) HandlerFunc { return wrap(next) })
	}
	for _, wrap := range slices.Backward(layers) {
		h = wrap(recovering(h))
		if h == nil {
			return none, errNilMiddleware
		}
	}
	ctx := context.WithValue(nc.ctx, connKey{}, nc)
	ready := handler.Handler[*Msg]{Context: context.WithValue(ctx, operationKey{}, op), Run: recovering(h)}
	ready.NewMsg = nc.newJobMsg
	if key := settings.Key; key != nil {
		ready.Key = func(m *Msg) (_ string, err error) {
			defer recoverInto(&err)
			return key(m), nil
		}
	}
	return ready, nil
}

// newJobMsg is handler.Handler.NewMsg.
func (nc *Conn) newJobMsg(from *core.Msg, job handler.Job, ownContent bool) *Msg {
	both := &struct {
		msg    Msg
		caller caller
	}{caller: caller{job: job}}
	m := both.msg.fill(from, nc.replies.sub)
	if job != nil {
		m.caller = &both.caller
	}
	if ownContent {
		m.Header, m.Data = Header(http.Header(m.Header).Clone()), bytes.Clone(m.Data)
	}
	return m
}

// observer is how a service follows its subscriptions, without the connection's handlers.
type observer = handler.Observer[*Msg]

// outerLayers returns the middleware that goes around a handler's own. t may be nil.
func (nc *Conn) outerLayers(t *observer) []Middleware {
	var layers []Middleware
	if t != nil && t.Handled != nil {
		layers = append(layers, measuring(t))
	}
	if t == nil || !t.Bare {
		return slices.Concat(layers, nc.opts.incoming)
	}
	return layers
}

func measuring(t *observer) Middleware {
	return func(next HandlerFunc) HandlerFunc {
		return func(ctx context.Context, m *Msg) error {
			began := time.Now()
			err := next(ctx, m)
			t.Handled(time.Since(began))
			if err != nil {
				countFailure(t, err)
			}
			return err
		}
	}
}

func countFailure(t *observer, err error) {
	if _, answered := errors.AsType[*handler.Answered](err); !answered && t.Failed != nil {
		disclosed := disclose(err)
		t.Failed(disclosed.code() + ":" + disclosed.Description)
	}
}

// PanicError is a panic that was recovered from a [HandlerFunc], its middleware
// or its key function.
type PanicError struct {
	Value any    // what was passed to panic
	Stack []byte // as [debug.Stack] gives it

	site string // for logs, which show only Error
}

func (e *PanicError) Error() string {
	return fmt.Sprintf("nats: handler panicked%s: %v", e.site, e.Value)
}

func recovering(h HandlerFunc) HandlerFunc {
	return func(ctx context.Context, m *Msg) (err error) {
		defer recoverInto(&err)
		return printable(h(ctx, m))
	}
}

// printable replaces a nil pointer that was returned as an error. Its methods would
// panic later, where nothing recovers. Those of a ServiceError are safe.
func printable(err error) error {
	if v := reflect.ValueOf(err); v.Kind() == reflect.Pointer && v.IsNil() && v.Type() != reflect.TypeFor[*ServiceError]() {
		return fmt.Errorf("nats: a nil %T was returned as an error", err)
	}
	return err
}

// recoverInto must be deferred directly.
func recoverInto(err *error) {
	if value := recover(); value != nil {
		*err = &PanicError{Value: value, Stack: debug.Stack(), site: panicSite()}
	}
}

// panicSite names the first frame outside the runtime that is below recoverInto.
func panicSite() string {
	const ownFrames = 3 // Callers, panicSite and recoverInto
	var callers [16]uintptr
	frames := runtime.CallersFrames(callers[:runtime.Callers(ownFrames, callers[:])])
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		if !strings.HasPrefix(frame.Function, "runtime.") && !strings.HasPrefix(frame.Function, "internal/runtime/") {
			return fmt.Sprintf(" at %s:%d", frame.File, frame.Line)
		}
	}
	return ""
}
