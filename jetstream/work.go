package jetstream

import (
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/handler"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/consume"
	"github.com/hawser/hawser/internal/option"
	"github.com/hawser/hawser/internal/workers"
)

// Work calls h with each message of a consumer, and settles the message by the
// result. Nil acknowledges it. An error or a panic goes to the connection's
// ErrorHandler, and the message comes again after a pause (see [WorkBackoff]),
// unless the error is [Permanent], as that of [hawser.Typed] for a payload that
// does not decode is. The handler must not reply to the message.
//
// A worker takes no more messages than its concurrency (see [WorkWith]), and tells
// the server that they are in progress, so h may take longer than AckWait. It
// goes by the AckWait and MaxDeliver of [Consumer.CachedInfo]. It rides out
// trouble as [Consumer.Consume] does, and after that a message may come twice.
//
// Closed and [hawser.Conn.Shutdown] wait for the handlers and their acks. Stop
// leaves the messages whose handler has not begun to come again after AckWait.
// The context of h ends when the connection closes, as at Shutdown's deadline.
//
// The consumer must come from this package and have [AckExplicitPolicy]: with
// [AckAllPolicy], a success would also acknowledge the failures before it.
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
	if w.handler, err = handler.ForWork(consumer.js.nc)(h, o.handling); err != nil {
		return nil, err
	}
	w.pool = workers.NewKeyed(plan.Buffer.Msgs, consumer.js.api.Conn.Go, w.run)
	return orNil[ConsumeContext](consume.Consume(consumer.puller, plan, w.enqueue, nil))
}

// Permanent marks err as one that no further attempt can mend. Returned to [Work],
// wrapped or not, it terminates the message. Permanent(nil) is nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return &permanentError{err}
}

func isPermanent(err error) bool {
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

func (w *worker) run(j job) {
	defer j.Release()
	if j.IsStopped() {
		return
	}
	err := j.keyErr
	if err == nil {
		workers.Guard(func() { err = w.handler.Run(w.handler.Context, w.msgOf(j)) }, func() { w.finish(j, workers.ErrGoexit) })
	}
	w.finish(j, err)
}

// finish tells the server the outcome, whatever a hook does to the goroutine.
func (w *worker) finish(j job, err error) {
	tellServer, last := j.Ack, false
	if err != nil {
		j.Report(err)
		tellServer, last = w.afterFailure(j, err)
	}
	defer func() {
		j.StopExtending()
		if err := tellServer(); err != nil {
			j.Report(fmt.Errorf("cannot tell the server the outcome: %w", err))
		}
	}()
	if last {
		workers.Guard(func() { w.lastFailure(j, err) }, func() { j.Report(workers.ErrGoexit) })
	}
}

// afterFailure returns how to settle the message, and whether it will not come again.
func (w *worker) afterFailure(j job, err error) (tellServer func() error, last bool) {
	ack, _ := api.ParseAck(j.Reply)
	delivery, limit := max(ack.Deliveries, 1), w.consumer.CachedInfo().Config.MaxDeliver
	if isPermanent(err) {
		return j.Term, true
	}
	if limit > 0 && delivery >= uint64(limit) {
		return j.Nak, true // Term would delete it from a work queue, and withhold the server's advisory
	}
	pause := w.backoff[min(delivery, uint64(len(w.backoff)))-1]
	return func() error { return j.NakWithDelay(pause) }, false
}

func (w *worker) lastFailure(j job, err error) {
	if w.onLastFailure == nil {
		return
	}
	defer func() {
		if value := recover(); value != nil {
			j.Report(fmt.Errorf("WorkOnLastFailure: %w", &hawser.PanicError{Value: value, Stack: debug.Stack()}))
		}
	}()
	w.onLastFailure(w.handler.Context, w.msgOf(j), err)
}

func workable(c Consumer) (*pullConsumer, error) {
	consumer, ours := c.(*pullConsumer)
	if !ours {
		return nil, errs.Option(fmt.Sprintf("Work needs a consumer made by this package, not %T", c))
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

// msgOf returns a copy of the message for user code, which may change its Reply.
func (w *worker) msgOf(j job) *hawser.Msg { return w.handler.NewMsg(&j.Msg.Msg) }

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
