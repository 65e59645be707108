package jetstream

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/handler"
	"github.com/hawser/hawser/internal/js/follow"
	"github.com/hawser/hawser/internal/option"
)

var (
	// ErrStreamBehind says that a stream ends before a [Checkpoint], as after a restore
	// from an older backup.
	ErrStreamBehind = lasting("the stream ends before the checkpoint")
	// ErrFollowerStopped is why a [Follower] has ended after Stop.
	ErrFollowerStopped = follow.ErrStopped
)

// Checkpoint is a place in a stream. Store it as JSON, together with the state that the
// messages up to it have made. The zero value is the start of any stream.
type Checkpoint struct {
	Stream   string    `json:"stream"`
	Sequence uint64    `json:"seq"`                     // of the last message handled
	Time     time.Time `json:"time,omitzero"`           // when that was stored
	Created  time.Time `json:"stream_created,omitzero"` // zero before server 2.15, where it is not steady
	Filters  string    `json:"filters,omitzero"`        // separated by spaces; ">" for none

	// These keep the next follower from taking for lost what this one did not need.

	Passed     uint64 `json:"passed,omitzero"`      // if set, no message up to here is left to handle
	HolesUntil uint64 `json:"holes_until,omitzero"` // if set, the stream lacked messages up to here when the first follower began
	Unread     uint64 `json:"unread,omitzero"`      // but it held so many up to there that are left to handle
}

// FollowOpt configures [Follow] or [Project]. Each refuses one that is only for the other.
type FollowOpt func(*followOpts) error

type followOpts struct {
	follow.Config
	handling handler.Settings[*hawser.Msg]
}

// FollowFrom resumes after a checkpoint. Follow fails if the stream is another one
// ([hawser.ErrStreamReplaced]), ends before it ([ErrStreamBehind]), or has removed what came next
// ([*hawser.SequencesGoneError]; see [FollowPastGaps]). It refuses a checkpoint that is damaged, or
// whose filters do not cover the new ones. With a filter, a message that is deleted from the middle of
// the stream while the program is down goes unnoticed.
func FollowFrom(c Checkpoint) FollowOpt {
	return func(o *followOpts) error {
		o.From = follow.Checkpoint(c)
		return nil
	}
}

// FollowSubjects follows only the messages that match one of the filters.
func FollowSubjects(filters ...string) FollowOpt {
	return func(o *followOpts) (err error) {
		for _, filter := range filters {
			err = cmp.Or(err, errs.CheckFilter(filter))
		}
		o.Subjects = slices.Concat(o.Subjects, filters)
		return err
	}
}

// FollowWith wraps the handler in middleware, inside that of [hawser.Incoming].
func FollowWith(mw ...hawser.Middleware) FollowOpt {
	return func(o *followOpts) error { return hawser.Use(mw...)(&o.handling) }
}

// FollowOnCheckpoint calls save after each message, or after the last of an atomic batch,
// and before the next is handled. It is the place to commit a transaction.
//
// An error or a panic of save ends the follower, since the handler's writes may have been
// rolled back. Load the state again, and resume from the checkpoint that is stored with it.
//
// It is not for [Project], whose function saves the checkpoint itself.
func FollowOnCheckpoint(save func(context.Context, Checkpoint) error) FollowOpt {
	return func(o *followOpts) error {
		if save == nil {
			return errs.Option("FollowOnCheckpoint needs a function")
		}
		o.Save = func(ctx context.Context, c follow.Checkpoint) error {
			return recovering(func() error { return save(ctx, Checkpoint(c)) })
		}
		return nil
	}
}

// FollowPastGaps goes on when the stream has removed messages before they were read, and
// only reports to the ErrorHandler. Any follower does that for a loss that is uncertain.
func FollowPastGaps() FollowOpt {
	return func(o *followOpts) error {
		o.PastGaps = true
		return nil
	}
}

// Follow calls h with each message of a stream, once and in order, to build a projection.
// It resumes after outages as [hawser.Conn.SubscribeOrdered] does. ctx bounds only the set-up,
// and h may be called before Follow has returned.
//
// No message is skipped. An error or a panic of h goes to the ErrorHandler as a
// [*HandlerError], and h gets the same message again after a pause of up to two seconds, or that of [RetryAfter].
// A [Permanent] error ends the follower, and so does a stream that is replaced or has
// removed unread messages. h must not acknowledge the message.
//
// The stream must have [LimitsPolicy] as its retention. Others do not keep messages for a
// follower that is down.
//
// At Shutdown a follower runs until the other handlers have finished, so their [Follower.WaitFor] still
// works, and then finishes its call. As at [Follower.Stop], an atomic batch gets five seconds to be
// finished.
//
// It needs the permissions of an ordered subscription, of which STREAM.INFO and STREAM.MSG.GET are not
// optional here.
func Follow(ctx context.Context, js JetStream, stream string, h hawser.HandlerFunc, opts ...FollowOpt) (*Follower, error) {
	if h == nil {
		return nil, ErrHandlerRequired
	}
	c, o, err := followSettings(ctx, js, stream, opts)
	if err != nil {
		return nil, err
	}
	if o.MaxMsgs != 0 || o.MaxBytes != 0 {
		return nil, errs.Option("ProjectMaxMessages and ProjectMaxBytes are for Project: Follow handles one message at a time")
	}
	ready, err := handler.ForWork(c.nc)(h, o.handling)
	if err != nil {
		return nil, err
	}
	o.MaxMsgs, o.SplitsAtomic = 1, true
	o.Context = ready.Context
	o.Handle = func(ctx context.Context, b *follow.Batch) error {
		return ready.Run(ctx, ready.NewMsg(b.Msgs[0], nil, true))
	}
	o.Failed = func(b *follow.Batch, err error) (bool, error) {
		if follow.ResumeOf(err) != nil {
			err = Permanent(errs.Option("ResumeAt is for Project: call Follow again with FollowFrom"))
		}
		failure := &HandlerError{Stream: stream, Sequence: b.To.Sequence, Deliveries: uint64(b.Attempt), Err: err}
		if len(b.Msgs) > 0 {
			failure.Msg = ready.NewMsg(b.Msgs[0], nil, true)
		}
		return IsPermanent(err), failure
	}
	return startFollower(ctx, c, o.Config)
}

func followSettings(ctx context.Context, js JetStream, stream string, opts []FollowOpt) (*client, *followOpts, error) {
	o := new(followOpts)
	o.Stream, o.Behind = stream, ErrStreamBehind
	o.handling.Follows = true
	c, err := clientOf(ctx, js)
	return c, o, cmp.Or(err, errs.CheckStreamName(stream), option.Apply(o, opts))
}

func startFollower(ctx context.Context, c *client, cfg follow.Config) (*Follower, error) {
	f, err := follow.Start(ctx, c.api, cfg)
	if err != nil {
		return nil, err
	}
	return &Follower{f}, nil
}

// Follower is a running [Follow] or [Project]. It is safe for concurrent use.
type Follower struct{ engine *follow.Follower }

// CatchUp waits until all that the stream held at the call is handled. It asks the
// stream's leader, and so also waits for a cluster to have one. Once the follower has
// ended, it returns why. For a message that a later one of its subject has replaced, it
// waits for that one. The handler must not call it.
func (f *Follower) CatchUp(ctx context.Context) error { return f.engine.CatchUp(ctx) }

// WaitFor is CatchUp for the messages up to a sequence, such as that of a [PubAck]. After
// it, a program reads its own write. The sequence need not match the filters. It too asks
// the leader, which shows that the stream is still the same.
func (f *Follower) WaitFor(ctx context.Context, sequence uint64) error {
	return f.engine.WaitFor(ctx, sequence)
}

// Checkpoint returns the place of the last message handled. While an atomic batch is
// partly handled, that is the place before the batch. To store it together with the
// projection, use [FollowOnCheckpoint], or call it after Stop if Err is [ErrFollowerStopped]
// itself.
func (f *Follower) Checkpoint() Checkpoint { return Checkpoint(f.engine.Checkpoint()) }

// Lag returns how many messages are left to handle, as the server last reported. It does no
// I/O, and so does not grow in an outage; CatchUp proves more.
func (f *Follower) Lag() uint64 { return f.engine.Lag() }

// Stop ends the handler's context, and waits until it has returned. With [Follow], an atomic
// batch that is under way, and the saving of a checkpoint, get five seconds to be finished.
// The handler may call Stop too.
func (f *Follower) Stop() { f.engine.Stop() }

// Done returns a channel that is closed when the follower has ended.
func (f *Follower) Done() <-chan struct{} { return f.engine.Done() }

// Err is nil until the follower has ended, and then says why: [ErrFollowerStopped],
// [hawser.ErrConnectionDraining], [hawser.ErrConnectionClosed], or a failure that the
// ErrorHandler has received too. If an atomic batch is left partly handled, the error says
// so and the ErrorHandler receives it: the projection is then ahead of its checkpoint.
func (f *Follower) Err() error { return f.engine.Err() }
