// Package work runs a handler on the messages of a consumer, and settles each by the
// result. It also stores dead letters, and sends them back.
package work

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/hawser/hawser/internal/handler"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/consume"
	"github.com/hawser/hawser/internal/workers"
)

// DefaultBackoff is the default of Config.Backoff.
var DefaultBackoff = []time.Duration{time.Second, 2 * time.Second, 5 * time.Second, 15 * time.Second, time.Minute}

// Config describes a worker. M is *hawser.Msg, as in package handler.
type Config[M any] struct {
	Handler       handler.Handler[M]
	Concurrency   int
	Group         string
	Backoff       []time.Duration
	LetterSubject string                                // empty for no dead letters
	LetterAfter   int                                   // deliveries
	OnLastFailure func(context.Context, M, error) error // may be nil; returns the hook's panic
	IsPermanent   func(error) bool
	Describe      func(api.Ack, error) error // for the ErrorHandler
}

// A worker is the handler of a Consume. It retains each message until it is
// settled, so the consumer's buffer bounds the pool's queue.
type worker[M any] struct {
	Config[M]
	js       *api.Client
	consumer consume.Puller
	pool     *workers.Keyed[job]

	checking  sync.Mutex // held during refreshLimit's request, which those who wait then share
	checkedAt time.Time
	reported  int // the MaxDeliver that the ErrorHandler has heard of
}

type job struct {
	*consume.Retained
	keyErr error
}

func (j job) delivery() uint64 {
	at, _ := api.ParseAck(j.Reply)
	return max(at.Deliveries, 1)
}

// Start is jetstream.Work.
func Start[M any](js *api.Client, consumer consume.Puller, cfg Config[M]) (*consume.Handler, error) {
	n := max(cfg.Concurrency, 1)
	if n > consume.MaxBatch {
		return nil, js.Err.Option("the Concurrency of Work is at most a million")
	}
	// It pulls a message whenever there is a handler free for it. One request at a
	// time keeps many workers with many handlers within the consumer's MaxWaiting.
	plan := consume.Plan{Buffer: consume.Amount{Msgs: n}, Low: consume.Amount{Msgs: n - 1}, Single: true}
	plan.Priority.Group = cfg.Group
	if err := plan.Complete(js.Err); err != nil {
		return nil, err
	}
	w := &worker[M]{Config: cfg, js: js, consumer: consumer}
	if w.hasLetters() {
		if err := w.checkLetters(); err != nil {
			return nil, err
		}
	}
	w.pool = workers.NewKeyed(plan.Buffer.Msgs, js.Conn.Workers().Go, w.run)
	working, err := consume.Consume(consumer, plan, w.enqueue, nil)
	if err == nil && w.hasLetters() {
		js.Conn.Workers().GoLoop(func() { w.watchLimit(working.Closed()) })
	}
	return working, err
}

func (w *worker[M]) enqueue(m *consume.Msg) {
	j := job{Retained: m.Retain()}
	if w.Handler.Key != nil {
		var key string
		workers.Guard(func() { key, j.keyErr = w.Handler.Key(w.msgOf(j)) }, func() {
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

func (w *worker[M]) run(j job) {
	defer j.Release()
	if j.Stopped().Err() != nil {
		j.HandBack()
		return
	}
	ctx, after := w.Handler.Context, w.Handler.Context
	if w.hasLetters() || w.OnLastFailure != nil {
		after = &handlerContext{Context: ctx}
		ctx = context.WithValue(ctx, handlerContextKey{}, after)
	}
	err := j.keyErr
	if w.hasLetters() && j.delivery() > w.lastDelivery() {
		err = w.js.Err.TooManyDeliveries
	}
	if err == nil {
		workers.Guard(func() { err = w.Handler.Run(ctx, w.msgOf(j)) }, func() { w.finish(after, j, workers.ErrGoexit) })
	}
	w.finish(after, j, err)
}

// finish sends the server the outcome, whatever a hook does to the goroutine.
func (w *worker[M]) finish(ctx context.Context, j job, err error) {
	settle, last := j.Ack, false
	if err != nil {
		w.report(j, err)
		settle, last = w.afterFailure(ctx, j, err)
	}
	defer func() {
		j.StopExtending()
		if err := settle(); err != nil {
			w.report(j, fmt.Errorf("cannot tell the server the outcome: %w", err))
		}
	}()
	if last && w.OnLastFailure != nil {
		workers.Guard(func() {
			if err := w.OnLastFailure(ctx, w.msgOf(j), err); err != nil {
				w.report(j, fmt.Errorf("WorkOnLastFailure: %w", err))
			}
		}, func() { w.report(j, workers.ErrGoexit) })
	}
}

// afterFailure returns how to settle the message, and whether it will not come again.
func (w *worker[M]) afterFailure(ctx context.Context, j job, err error) (settle func() error, last bool) {
	delivery, permanent := j.delivery(), w.IsPermanent(err)
	pause := w.Backoff[min(delivery, uint64(len(w.Backoff)))-1]
	switch limit := w.maxDeliver(); {
	case w.hasLetters():
		if !permanent && w.hasDeliveriesLeft(delivery) {
			break
		}
		if w.storeLetter(ctx, j, err) {
			return j.terminate, true
		}
		pause = max(pause, time.Second)
	case permanent:
		return j.Term, true
	case limit > 0 && delivery >= uint64(limit):
		return j.Nak, true // Term would delete it from a work queue, and withhold the server's advisory
	}
	return func() error { return j.NakWithDelay(pause) }, false
}

// msgOf returns a copy of the message for user code, which may change its Reply.
func (w *worker[M]) msgOf(j job) M { return w.Handler.NewMsg(&j.Msg.Msg) }

func (w *worker[M]) maxDeliver() int { return w.consumer.CachedInfo().Config.MaxDeliver }

func (w *worker[M]) report(j job, err error) {
	at, _ := api.ParseAck(j.Reply)
	w.js.Conn.Report(w.Describe(at, err))
}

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

// NotingContext goes inside all middleware, whose values then reach the letter and OnLastFailure.
func NotingContext[M any](h handler.Func[M]) handler.Func[M] {
	return func(ctx context.Context, m M) error {
		if after, ok := ctx.Value(handlerContextKey{}).(*handlerContext); ok {
			after.given = ctx
		}
		return h(ctx, m)
	}
}
