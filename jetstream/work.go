package jetstream

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"runtime/debug"
	"slices"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/handler"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/consume"
	"github.com/hawser/hawser/internal/js/work"
	"github.com/hawser/hawser/internal/option"
)

// Work calls h with each message of a consumer, and settles the message by the
// result. Nil acknowledges it. An error or a panic goes to the connection's
// ErrorHandler as a [*HandlerError], and the message comes again after a pause (see
// [WorkBackoff]), unless the error [IsPermanent]. [WorkDeadLetter] keeps what is given
// up. The handler must not reply to the message.
//
// A worker takes no more messages than its concurrency (see [WorkWith]), and informs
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
	o := workOpts{Config: work.Config[*hawser.Msg]{Backoff: work.DefaultBackoff, IsPermanent: IsPermanent, Describe: newHandlerError}}
	if err := option.ApplyMethod(&o, opts, WorkOpt.configureWork); err != nil {
		return nil, err
	}
	ready, err := handler.ForWork(consumer.js.nc)(work.NotingContext(h), o.handling)
	if err != nil {
		return nil, err
	}
	o.Handler, o.Concurrency = ready, o.handling.Concurrency
	if o.LetterSubject != "" { // a letter needs the message as it came
		o.Handler.NewMsg = func(m *core.Msg) *hawser.Msg { return withOwnContent(ready.NewMsg(m)) }
	}
	return orNil[ConsumeContext](work.Start(consumer.js.api, consumer.puller, o.Config))
}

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
		o.Backoff = slices.Clone(pauses)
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

func newHandlerError(at api.Ack, err error) error {
	return &HandlerError{Stream: at.Stream, Consumer: at.Consumer, Sequence: at.StreamSeq, Deliveries: at.Deliveries, Err: err}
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

// withOwnContent keeps what a handler does to the header and data of m from the original.
func withOwnContent(m *hawser.Msg) *hawser.Msg {
	m.Header, m.Data = hawser.Header(http.Header(m.Header).Clone()), bytes.Clone(m.Data)
	return m
}
