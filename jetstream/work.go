package jetstream

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"runtime/debug"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/handler"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/consume"
	"github.com/hawser/hawser/internal/option"
	"github.com/hawser/hawser/internal/workers"
)

// Work calls h with each message of a consumer, and settles the message by the
// result. Nil acknowledges it. An error or a panic goes to the connection's
// ErrorHandler as a [*HandlerError], and the message comes again after a pause (see
// [WorkBackoff]), unless the error [IsPermanent]. [WorkDeadLetter] keeps what is given
// up. The handler must not reply to the message.
//
// A worker takes no more messages than its concurrency (see [WorkWith]), and tells
// the server that they are in progress, so h may take longer than AckWait. It
// goes by the AckWait and MaxDeliver of [Consumer.CachedInfo]. It resumes after
// an outage as [Consumer.Consume] does, and then a message may come twice.
//
// Closed and [hawser.Conn.Shutdown] wait for the handlers and their acks. Stop
// hands back the messages whose handler has not begun.
// The context of h ends when the connection closes, as at Shutdown's deadline.
//
// The consumer must have [AckExplicitPolicy]: with [AckAllPolicy], a success would also
// acknowledge the failures before it. It must come from this package: see "Wrappers and
// mocks" in docs/jetstream.md.
func Work(c Consumer, h hawser.HandlerFunc, opts ...WorkOpt) (ConsumeContext, error) {
	if h == nil {
		return nil, ErrHandlerRequired
	}
	consumer, err := workable(c)
	if err != nil {
		return nil, err
	}
	o := workOpts{backoff: defaultWorkBackoff}
	if err := option.ApplyMethod(&o, opts, WorkOpt.configureWork); err != nil {
		return nil, err
	}
	plan, err := o.plan()
	if err != nil {
		return nil, err
	}
	w := &worker{workOpts: o, consumer: consumer}
	if o.letters != nil {
		if err := o.letters.attach(consumer); err != nil {
			return nil, err
		}
	}
	if w.needsContext() {
		h = notingContext(h)
	}
	if w.handler, err = handler.ForWork(consumer.js.nc)(h, o.handling); err != nil {
		return nil, err
	}
	w.pool = workers.NewKeyed(plan.Buffer.Msgs, consumer.js.api.Conn.Go, w.run)
	working, err := consume.Consume(consumer.puller, plan, w.enqueue, nil)
	if err == nil && o.letters != nil {
		consumer.js.api.Conn.GoLoop(func() { o.letters.watchLimit(working.Closed()) })
	}
	return orNil[ConsumeContext](working, err)
}

// HandlerError goes to the ErrorHandler when [Work] or [Follow] fails with a message.
type HandlerError struct {
	Stream     string
	Consumer   string // empty for a follower
	Sequence   uint64 // in the stream
	Deliveries uint64 // how often the message has come, this time included
	Err        error
}

func (e *HandlerError) Error() string {
	reader := "follower"
	if e.Consumer != "" {
		reader = fmt.Sprintf("consumer %q", e.Consumer)
	}
	return fmt.Sprintf("nats: %s of stream %q: message %d, delivery %d: %v", reader, e.Stream, e.Sequence, e.Deliveries, e.Err)
}

// Unwrap returns the cause.
func (e *HandlerError) Unwrap() error { return e.Err }

func (c *pullConsumer) report(j job, err error) {
	at, _ := api.ParseAck(j.Reply)
	c.js.api.Conn.Report(&HandlerError{Stream: at.Stream, Consumer: at.Consumer, Sequence: at.StreamSeq, Deliveries: at.Deliveries, Err: err})
}

// Permanent marks err as one that no further attempt can fix. Returned to [Work],
// wrapped or not, it terminates the message. Permanent(nil) is nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return &permanentError{err}
}

// IsPermanent reports whether [Work] would give a message up for err: it is or wraps a
// [Permanent] error, or that of [hawser.Typed] for a payload that does not decode.
func IsPermanent(err error) bool {
	_, marked := errors.AsType[*permanentError](err)
	_, undecodable := errors.AsType[*handler.Undecodable](err)
	return marked || undecodable
}

type permanentError struct{ error }

func (e *permanentError) Unwrap() error { return e.error }

// Retryable answers for hawser.Retryable.
func (e *permanentError) Retryable() bool { return false }

// A worker is the handler of a Consume. It retains each message until it is
// settled, so the consumer's buffer bounds the pool's queue.
type worker struct {
	workOpts
	consumer *pullConsumer
	handler  handler.Handler[*hawser.Msg]
	pool     *workers.Keyed[job]
}

func (w *worker) needsContext() bool { return w.letters != nil || w.onLastFailure != nil }

// A handlerContext is the connection's, with the values of the one that a handler was given.
type handlerContext struct {
	context.Context
	given context.Context // nil if middleware has not called the handler
}

func (c *handlerContext) Value(key any) any {
	if c.given != nil {
		return context.WithoutCancel(c.given).Value(key)
	}
	return c.Context.Value(key)
}

type handlerContextKey struct{}

func notingContext(h hawser.HandlerFunc) hawser.HandlerFunc {
	return func(ctx context.Context, m *hawser.Msg) error {
		if after, ok := ctx.Value(handlerContextKey{}).(*handlerContext); ok {
			after.given = ctx
		}
		return h(ctx, m)
	}
}

func (w *worker) run(j job) {
	defer j.Release()
	if j.Stopped().Err() != nil {
		j.HandBack()
		return
	}
	ctx, after := w.handler.Context, w.handler.Context
	if w.needsContext() {
		after = &handlerContext{Context: ctx}
		ctx = context.WithValue(ctx, handlerContextKey{}, after)
	}
	err := j.keyErr
	if w.letters != nil && j.delivery() > w.letters.lastDelivery() {
		err = ErrTooManyDeliveries
	}
	if err == nil {
		workers.Guard(func() { err = w.handler.Run(ctx, w.msgOf(j)) }, func() { w.finish(after, j, workers.ErrGoexit) })
	}
	w.finish(after, j, err)
}

// finish tells the server the outcome, whatever a hook does to the goroutine.
func (w *worker) finish(ctx context.Context, j job, err error) {
	tellServer, last := j.Ack, false
	if err != nil {
		w.consumer.report(j, err)
		tellServer, last = w.afterFailure(ctx, j, err)
	}
	defer func() {
		j.StopExtending()
		if err := tellServer(); err != nil {
			w.consumer.report(j, fmt.Errorf("cannot tell the server the outcome: %w", err))
		}
	}()
	if last && w.onLastFailure != nil {
		workers.Guard(func() {
			if err := recovering(func() error { w.onLastFailure(ctx, w.msgOf(j), err); return nil }); err != nil {
				w.consumer.report(j, fmt.Errorf("WorkOnLastFailure: %w", err))
			}
		}, func() { w.consumer.report(j, workers.ErrGoexit) })
	}
}

// afterFailure returns how to settle the message, and whether it will not come again.
func (w *worker) afterFailure(ctx context.Context, j job, err error) (tellServer func() error, last bool) {
	delivery, permanent := j.delivery(), IsPermanent(err)
	pause := w.backoff[min(delivery, uint64(len(w.backoff)))-1]
	switch limit := w.consumer.CachedInfo().Config.MaxDeliver; {
	case w.letters != nil:
		if !permanent && delivery < w.letters.lastDelivery() {
			w.letters.refreshLimit()
		}
		if !permanent && delivery < w.letters.lastDelivery() {
			break
		}
		if w.letters.store(ctx, j, err) {
			return func() error { return w.letters.terminate(j) }, true
		}
		pause = max(pause, time.Second)
	case permanent:
		return j.Term, true
	case limit > 0 && delivery >= uint64(limit):
		return j.Nak, true // Term would delete it from a work queue, and withhold the server's advisory
	}
	return func() error { return j.NakWithDelay(pause) }, false
}

// recovering returns a panic of user code as an error.
func recovering(f func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = &hawser.PanicError{Value: value, Stack: debug.Stack()}
		}
	}()
	return f()
}

func workable(c Consumer) (*pullConsumer, error) {
	consumer, ours := c.(*pullConsumer)
	if !ours {
		return nil, fmt.Errorf("%w: Work cannot use %T: %w", ErrInvalidOption, c, wrapperLacks("the connection of a consumer made by this package"))
	}
	if _, isOrdered := consumer.puller.(*consume.Ordered); isOrdered {
		return nil, errs.Option("Work cannot use an ordered consumer, which takes no acks")
	}
	if policy := c.CachedInfo().Config.AckPolicy; policy != AckExplicitPolicy {
		return nil, errs.Option(fmt.Sprintf("Work needs a consumer with AckExplicit, not %v", policy))
	}
	return consumer, nil
}

type job struct {
	*consume.Retained
	keyErr error
}

func (j job) delivery() uint64 {
	at, _ := api.ParseAck(j.Reply)
	return max(at.Deliveries, 1)
}

// msgOf returns a copy of the message for user code, which may change its Reply. If a
// dead letter may need them, it copies the header and data too.
func (w *worker) msgOf(j job) *hawser.Msg {
	m := w.handler.NewMsg(&j.Msg.Msg)
	if w.letters != nil {
		return withOwnContent(m)
	}
	return m
}

// withOwnContent keeps what a handler does to the header and data of m from the original.
func withOwnContent(m *hawser.Msg) *hawser.Msg {
	m.Header, m.Data = hawser.Header(http.Header(m.Header).Clone()), bytes.Clone(m.Data)
	return m
}

func (w *worker) enqueue(m *consume.Msg) {
	j := job{Retained: m.Retain()}
	if w.handler.Key != nil {
		var key string
		workers.Guard(func() { key, j.keyErr = w.handler.Key(w.msgOf(j)) }, func() {
			j.keyErr = workers.ErrGoexit
			w.pool.Add(j)
		})
		if j.keyErr == nil {
			w.pool.AddKeyed(key, j)
			return
		}
	}
	w.pool.Add(j)
}
