package jetstream

import (
	"context"
	"fmt"
	"runtime/debug"
	"slices"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/handler"
	"github.com/hawser/hawser/internal/js/consume"
	"github.com/hawser/hawser/internal/js/work"
	"github.com/hawser/hawser/internal/option"
)

// Work calls h with each message of a consumer, and settles the message by the
// result. Nil acknowledges it. An error or a panic goes to the connection's
// ErrorHandler as a [*HandlerError], and the message comes again after a pause (see
// [WorkBackoff] and [RetryAfter]), unless the error is [Permanent]. [WorkDeadLetter] keeps
// what is given up. Without it, a payload that [hawser.Typed] cannot decode is kept, and
// tried again after the longest pause.
//
// If h calls the message's Ack, Nak or Term before it returns, that stands, and the worker
// sends nothing more. Replying to the message is an error.
//
// While the consumer has a backlog, a worker fetches ahead what its handlers (see [WorkWith]) finish
// in four round trips and 50 ms, up to 499 messages and about 16 MiB. Slow jobs it takes one at a
// time. If its handlers turn slow, it hands back what has waited for about a second once another
// worker is idle. It fetches nothing ahead in a priority group, or if the consumer has MaxDeliver,
// which crashes and deploys could otherwise use up for a job that no handler has had.
//
// A worker informs the server that its messages are in progress, so h may take longer than AckWait. A
// call that has run for ten AckWaits is reported with [ErrSlowHandler]; see [WorkTimeout]. The worker
// goes by the AckWait and MaxDeliver of [Consumer.CachedInfo]. It resumes after an outage as
// [Consumer.Consume] does, and then a message may come twice. In a pinned priority group, it keeps its
// pin for as long as it has a job.
//
// h never gets a schedule itself, only the message that it makes when it is due. On a work
// queue, leave schedules out of the consumer's filter, or each takes up one of its MaxAckPending.
//
// The context of h ends when the connection closes, as at Shutdown's deadline.
//
// The consumer must have [AckExplicitPolicy]: with [AckAllPolicy], a success would also
// acknowledge the failures before it. It must come from this package: see "Wrappers and
// mocks" in docs/jetstream.md.
func Work(c Consumer, h hawser.HandlerFunc, opts ...WorkOpt) (*Worker, error) {
	js, consumer, err := workable(c)
	if err != nil {
		return nil, err
	}
	cfg, err := js.workConfig(h, opts)
	if err != nil {
		return nil, err
	}
	engine, err := work.Start(js.api, consumer, cfg)
	if err != nil {
		return nil, err
	}
	return &Worker{engine}, nil
}

func (js *client) workConfig(h hawser.HandlerFunc, opts []WorkOpt) (_ work.Config[*hawser.Msg], err error) {
	o := workOpts{Config: work.Config[*hawser.Msg]{Backoff: work.DefaultBackoff, Describe: newHandlerError}}
	if h == nil {
		return o.Config, ErrHandlerRequired
	}
	if err := option.ApplyMethod(&o, opts, WorkOpt.configureWork); err != nil {
		return o.Config, err
	}
	o.Concurrency = o.handling.Concurrency
	o.Handler, err = handler.ForWork(js.nc)(work.NotingContext(h), o.handling)
	return o.Config, err
}

// Worker is a running [Work], or a member of [JoinGroup]. It is a [ConsumeContext], and safe for concurrent use.
type Worker struct {
	engine interface {
		ConsumeContext
		Err() error
	}
}

// Stop hands back the messages whose handler has not begun, or that wait for a retry. It does not wait.
// With [hawser.OrderBy], those behind a running handler of their key go back when that returns.
func (w *Worker) Stop() { w.engine.Stop() }

// Drain is Stop that first handles the messages which the worker holds, except those
// that wait for a retry, or for a handler for about a second, and the later ones of their keys. [hawser.Conn.Shutdown] does the same.
// For a member of a group it is Stop.
func (w *Worker) Drain() { w.engine.Drain() }

// Done returns a channel that is closed when the worker has ended, and its handlers have
// returned and their outcomes have been sent.
func (w *Worker) Done() <-chan struct{} { return w.engine.Closed() }

// Closed is [Worker.Done].
func (w *Worker) Closed() <-chan struct{} { return w.Done() }

// Err is nil until the worker has ended, and then says why: [ErrWorkerStopped] after Stop or
// Drain, [hawser.ErrConnectionDraining], an error that matches [hawser.ErrConnectionClosed], or a
// failure that the ErrorHandler has received too, such as [ErrConsumerDeleted].
func (w *Worker) Err() error { return w.engine.Err() }

var (
	// ErrWorkerStopped is why a [Worker] has ended after its Stop or Drain.
	ErrWorkerStopped = work.ErrStopped
	// ErrSlowHandler is reported, in a [*HandlerError], for a call that seems to hang.
	ErrSlowHandler = work.ErrSlowHandler
	// ErrConsumerShared is reported once if a worker with [hawser.OrderBy] finds that another
	// instance takes messages from its consumer.
	ErrConsumerShared = work.ErrConsumerShared
)

// WorkOpt configures [Work]. [PullPriorityGroup] is one too.
type WorkOpt interface{ configureWork(*workOpts) error }

type workOpts struct {
	work.Config[*hawser.Msg]
	handling handler.Settings[*hawser.Msg]
}

type workOptFunc func(*workOpts) error

func (f workOptFunc) configureWork(o *workOpts) error { return f(o) }

func (g PullPriorityGroup) configureWork(o *workOpts) error {
	o.Group = string(g)
	return nil
}

// WorkWith applies [hawser.Concurrency], [hawser.OrderBy] and [hawser.Use].
// [hawser.InQueue] is refused: workers share by using the same consumer.
//
// OrderBy orders the deliveries to one worker, and a message that waits for an earlier one with its key
// counts toward what that fetches. One that fails is tried again in place, and each attempt counts as a
// delivery, so its key goes on without it once it is a dead letter. Its key waits meanwhile, and other
// keys go on until 1,000 messages or 64 MiB wait for failing keys. A second instance breaks the order:
// see [ErrConsumerShared].
func WorkWith(opts ...hawser.HandleOption) WorkOpt {
	return workOptFunc(func(o *workOpts) error {
		if err := option.Apply(&o.handling, opts); err != nil {
			return err
		}
		if o.handling.MaxQueue != nil {
			return errs.Option("MaxQueue does not apply to Work: messages wait in their stream")
		}
		if o.handling.Queue != "" {
			return errs.Option("InQueue does not apply to Work: workers share by using the same consumer")
		}
		return nil
	})
}

// WorkBackoff sets the pause after the first failed delivery of a message, after
// the second, and so on; the last one repeats. The default is 1, 2, 5, 15 and 60 seconds.
// The consumer's own BackOff applies only to a delivery that no worker answers.
func WorkBackoff(pauses ...time.Duration) WorkOpt {
	return workOptFunc(func(o *workOpts) error {
		if len(pauses) == 0 || slices.Min(pauses) < 0 {
			return errs.Option("WorkBackoff needs at least one pause, and none that is negative")
		}
		o.Backoff = slices.Clone(pauses)
		return nil
	})
}

// WorkTimeout ends the context of each call of the handler after d. The error that the handler
// then returns is a failure like any other. [ErrSlowHandler] is not reported before that time.
func WorkTimeout(d time.Duration) WorkOpt {
	return workOptFunc(func(o *workOpts) error {
		if d <= 0 {
			return errs.Option("WorkTimeout needs a positive duration")
		}
		o.Timeout = d
		return nil
	})
}

// WorkOnLastFailure calls hook with a message that has failed and will not come again,
// since the error is [Permanent] or the last delivery is reached. It runs after any dead
// letter is stored, and before the message is settled. Its context has the values that
// the handler's had, such as the trace, and ends when the connection closes.
//
// It is for logs and alerts, and cannot promise to be called once: not at all if the
// process dies in the last delivery, and twice if the server does not receive the outcome.
// The message is given up whatever the hook does. To keep it, use [WorkDeadLetter].
func WorkOnLastFailure(hook func(ctx context.Context, msg *hawser.Msg, err error)) WorkOpt {
	return workOptFunc(func(o *workOpts) error {
		if hook == nil {
			return errs.Option("WorkOnLastFailure needs a function")
		}
		o.OnLastFailure = func(ctx context.Context, m *hawser.Msg, cause error) error {
			return recovering(func() error {
				hook(ctx, m, cause)
				return nil
			})
		}
		return nil
	})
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

func workable(c Consumer) (*client, *consume.Named, error) {
	consumer, ours := c.(*pullConsumer)
	if !ours {
		return nil, nil, fmt.Errorf("%w: Work cannot use %T: %w", ErrInvalidOption, c, wrapperLacks("the connection of a consumer made by this package"))
	}
	named, isNamed := consumer.puller.(*consume.Named)
	if !isNamed {
		return nil, nil, errs.Option("Work cannot use an ordered consumer, which takes no acks")
	}
	if policy := c.CachedInfo().Config.AckPolicy; policy != AckExplicitPolicy {
		return nil, nil, errs.Option(fmt.Sprintf("Work needs a consumer with AckExplicit, not %v", policy))
	}
	return consumer.js, named, nil
}
