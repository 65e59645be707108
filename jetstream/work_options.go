package jetstream

import (
	"context"
	"slices"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/handler"
	"github.com/hawser/hawser/internal/js/consume"
	"github.com/hawser/hawser/internal/option"
)

// WorkOpt configures [Work]. [PullPriorityGroup] is one too.
type WorkOpt interface{ configureWork(*workOpts) error }

type workOpts struct {
	handling      handler.Settings[*hawser.Msg]
	backoff       []time.Duration
	onLastFailure func(context.Context, *hawser.Msg, error)
	letters       *deadLetters // nil without WorkDeadLetter
	group         PullPriorityGroup
}

var defaultWorkBackoff = []time.Duration{time.Second, 2 * time.Second, 5 * time.Second, 15 * time.Second, time.Minute}

type workOptFunc func(*workOpts) error

func (f workOptFunc) configureWork(o *workOpts) error { return f(o) }

func (g PullPriorityGroup) configureWork(o *workOpts) error {
	o.group = g
	return nil
}

// WorkWith applies [hawser.Concurrency], [hawser.OrderBy] and [hawser.Use].
// [hawser.InQueue] is refused: workers share by using the same consumer.
//
// OrderBy orders the deliveries to one worker, and a message that waits for an earlier
// one with its key counts toward the concurrency. One that fails comes again after later ones.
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
		o.backoff = slices.Clone(pauses)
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
		o.onLastFailure = hook
		return nil
	})
}

// plan pulls a message whenever there is a handler free for it. One request at a
// time keeps many workers with many handlers within the consumer's MaxWaiting.
func (o *workOpts) plan() (plan consume.Plan, err error) {
	n := max(o.handling.Concurrency, 1)
	if n > consume.MaxBatch {
		return plan, errs.Option("the Concurrency of Work is at most a million")
	}
	plan.Buffer.Msgs, plan.Low.Msgs, plan.Single, plan.Priority.Group = n, n-1, true, string(o.group)
	err = plan.Complete(errs)
	return plan, err
}
