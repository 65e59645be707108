package jetstream

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/bridge"
	"github.com/hawser/hawser/internal/js/api"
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
	o, err := gatherWork(opts)
	if err != nil {
		return nil, err
	}
	plan, err := o.plan()
	if err != nil {
		return nil, err
	}
	port := consumer.pullAPI.js.port
	w := &worker{workOpts: o, consumer: consumer}
	if w.handler, err = port.Work(h, o.handling); err != nil {
		return nil, err
	}
	w.pool = workers.NewKeyed(plan.buffer.msgs, port.Go, w.run)
	s, err := consumer.begin(context.Background(), plan, func(s *session) { s.handler = w.admit })
	if err != nil {
		return nil, err
	}
	return s, nil
}

func workable(c Consumer) (*namedConsumer, error) {
	switch c := c.(type) {
	case *namedConsumer:
		if policy := c.CachedInfo().Config.AckPolicy; policy != AckExplicitPolicy {
			return nil, invalidOption(fmt.Sprintf("Work needs a consumer with AckExplicit, not %v", policy))
		}
		return c, nil
	case *orderedConsumer:
		return nil, invalidOption("Work cannot use an ordered consumer, which takes no acks")
	}
	return nil, invalidOption(fmt.Sprintf("Work needs a consumer made by this package, not %T", c))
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
	_, undecodable := errors.AsType[*bridge.Undecodable](err)
	return marked || undecodable
}

type permanentError struct{ error }

func (e *permanentError) Unwrap() error { return e.error }

// Retryable answers for hawser.Retryable.
func (e *permanentError) Retryable() bool { return false }

// A worker is the handler of a session. It borrows each message until it is
// settled, so the session's buffer bounds the pool's queue.
type worker struct {
	workOpts
	consumer *namedConsumer
	handler  bridge.Handler[*hawser.Msg]
	pool     *workers.Keyed[job]
}

type job struct {
	*message
	lease  *lease
	keyErr error
}

// lend returns the message as user code gets it, which may change its Reply.
func (j job) lend() *hawser.Msg {
	own := *j.Msg
	return &own
}

func (w *worker) admit(msg Msg) {
	m := msg.(*message)
	m.session.borrow()
	j := job{message: m, lease: newLease(m, &w.consumer.CachedInfo().Config)}
	if w.handler.Key != nil {
		var key string
		workers.Guard(func() { key, j.keyErr = w.handler.Key(j.lend()) }, func() {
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

func (w *worker) run(j job) {
	defer j.session.giveBack()
	if j.session.alive.Err() != nil {
		j.lease.release()
		return
	}
	err := j.keyErr
	if err == nil {
		workers.Guard(func() { err = w.handler.Run(w.handler.Context, j.lend()) }, func() { w.finish(j, workers.ErrGoexit) })
	}
	w.finish(j, err)
}

// finish tells the server the outcome, whatever a hook does to the goroutine.
func (w *worker) finish(j job, err error) {
	settle, last := j.Ack, false
	if err != nil {
		j.report(err)
		settle, last = w.afterFailure(j, err)
	}
	defer func() {
		j.lease.release()
		if err := settle(); err != nil {
			j.report(fmt.Errorf("cannot tell the server the outcome: %w", err))
		}
	}()
	if last {
		workers.Guard(func() { w.lastFailure(j, err) }, func() { j.report(workers.ErrGoexit) })
	}
}

// afterFailure returns how to settle the message, and whether it will not come again.
func (w *worker) afterFailure(j job, err error) (settle func() error, last bool) {
	ack, _ := api.ParseAck(j.Reply())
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
			j.report(fmt.Errorf("WorkOnLastFailure: %w", &hawser.PanicError{Value: value, Stack: debug.Stack()}))
		}
	}()
	w.onLastFailure(w.handler.Context, j.lend(), err)
}

func (j job) report(err error) {
	ack, _ := api.ParseAck(j.Reply())
	j.session.reportToConn(fmt.Errorf("message %d, delivery %d: %w", ack.StreamSeq, ack.Deliveries, err))
}
