package jetstream

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/handler"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/follow"
)

const (
	defaultProjectMsgs  = 1000
	defaultProjectBytes = 4 << 20
)

// ProjectMaxMessages bounds the messages of one call by [Project]. The default is 1,000.
// Only an atomic batch that is larger by itself goes beyond it.
func ProjectMaxMessages(n int) FollowOpt {
	return func(o *followOpts) error {
		if n < 1 {
			return errs.Option(fmt.Sprintf("ProjectMaxMessages is %d, and must be at least 1", n))
		}
		o.MaxMsgs = n
		return nil
	}
}

// ProjectMaxBytes bounds the headers and data of one call by [Project]. The default is 4 MiB.
// Only a message or an atomic batch that is larger by itself goes beyond it.
func ProjectMaxBytes(n int) FollowOpt {
	return func(o *followOpts) error {
		if n < 1 {
			return errs.Option(fmt.Sprintf("ProjectMaxBytes is %d, and must be at least 1", n))
		}
		o.MaxBytes = n
		return nil
	}
}

// ResumeAt is for the function of [Project] to return, wrapped or not, when its store has
// another checkpoint than from. The follower drops the messages of that call and goes on
// after found, whether that is ahead or behind. The next call has found as its from.
//
// This is no failure, and is not reported. found is checked as by [FollowFrom], and the
// follower ends if it is refused. That takes two requests. Unless the follower has already
// received the messages up to found, it then reads on as after a restart, with a new consumer.
func ResumeAt(found Checkpoint) error { return &follow.Resume{At: follow.Checkpoint(found)} }

// Project is [Follow] for a projection that commits many messages in one transaction. apply
// gets all that have arrived, in order and never none, up to [ProjectMaxMessages] and
// [ProjectMaxBytes]. Project does not wait for more, except for the rest of an atomic batch,
// which it never splits. The messages and their slice belong to apply.
//
// apply stores to in the same transaction as its changes. from is the checkpoint that the store
// should have until then: that of [FollowFrom] or [ResumeAt] as it was given, or the last to
// that was applied. If the store has another Sequence, a second writer has been there, or a
// commit has succeeded although it returned an error. apply then changes nothing, and
// returns ResumeAt.
//
// After an error or a panic, apply gets the same messages and checkpoints again. [RetryAfter]
// and [Permanent] work as for Follow. The [*HandlerError] names the first message.
//
// Middleware gets each message in turn, and may change it or leave it out. For all but the last, next
// only adds the message to the batch. For the last, next calls apply, which so has that context, and is
// repeated with it; the others are not. A middleware cannot skip a batch by hiding apply's error. If it
// leaves the last message out, apply runs outside it. With tracing, each message has a span in its
// publisher's trace, and that of the last holds the transaction, its duration and its error.
func Project(ctx context.Context, js JetStream, stream string,
	apply func(ctx context.Context, msgs []*hawser.Msg, from, to Checkpoint) error, opts ...FollowOpt,
) (*Follower, error) {
	if apply == nil {
		return nil, ErrHandlerRequired
	}
	c, o, err := followSettings(ctx, js, stream, opts)
	if err != nil {
		return nil, err
	}
	if o.Save != nil {
		return nil, errs.Option("FollowOnCheckpoint is for Follow: the function of Project saves its checkpoint itself")
	}
	p := &projector{stream: stream, apply: apply, from: Checkpoint(o.From)}
	if p.ready, err = handler.ForWork(c.nc)(p.add, o.handling); err != nil {
		return nil, err
	}
	bare := handler.Settings[*hawser.Msg]{Observer: &handler.Observer[*hawser.Msg]{Bare: true}}
	if p.guarded, err = handler.ForWork(c.nc)(p.call, bare); err != nil {
		return nil, err
	}
	o.MaxMsgs, o.MaxBytes = cmp.Or(o.MaxMsgs, defaultProjectMsgs), cmp.Or(o.MaxBytes, defaultProjectBytes)
	o.Context = p.ready.Context
	o.Handle, o.Failed = p.handle, p.failed
	return startFollower(ctx, c, o.Config)
}

var errAlreadyApplied = Permanent(errors.New("nats: a middleware has called next again after its batch was applied"))

// A projector takes the messages of a batch through the middleware, and then to apply. It does not
// nest their calls, in which a middleware that holds a lock would wait for itself.
type projector struct {
	stream  string
	apply   func(ctx context.Context, msgs []*hawser.Msg, from, to Checkpoint) error
	ready   handler.Handler[*hawser.Msg] // add, inside the middleware
	guarded handler.Handler[*hawser.Msg] // call, with a panic as its error
	from    Checkpoint
	resumed bool // from is that of a ResumeAt

	// Of the batch in hand.
	batch   *follow.Batch
	current int           // the index of the message that is due for the middleware
	added   []*hawser.Msg // what that has passed on for those before it
	applied bool
	err     error // of apply, in this attempt
}

func (p *projector) handle(ctx context.Context, b *follow.Batch) error {
	if b.Attempt == 1 {
		p.batch, p.current = b, 0
		p.added, p.applied = nil, false
	}
	p.err = nil
	err := p.run(ctx)
	// Middleware may have replaced the error of apply.
	if err == nil || follow.ResumeOf(p.err) != nil {
		err = p.err
	}
	if err == nil {
		p.added = nil
	}
	if resume := follow.ResumeOf(err); resume != nil {
		if p.resumed && resume.At.Sequence == p.from.Sequence {
			return fmt.Errorf("nats: ResumeAt has twice in a row been given sequence %d, where the follower is", p.from.Sequence)
		}
		p.from, p.resumed = Checkpoint(resume.At), true
	}
	return err
}

// run goes on where the attempt before has failed, since a middleware may take a message for
// which next has succeeded as done.
func (p *projector) run(ctx context.Context) error {
	if p.applied {
		return nil
	}
	for {
		before := len(p.added)
		if err := p.ready.Run(ctx, p.ready.NewMsg(p.batch.Msgs[p.current], nil, true)); err != nil {
			p.added = p.added[:before]
			return err
		}
		if p.isAtLast() {
			break
		}
		p.current++
	}
	if p.applied || p.err != nil || len(p.added) == 0 {
		return nil
	}
	return p.commit(ctx, nil)
}

func (p *projector) isAtLast() bool { return p.current == len(p.batch.Msgs)-1 }

// add is the handler inside the middleware.
func (p *projector) add(ctx context.Context, m *hawser.Msg) error {
	switch {
	case m == nil:
		return hawser.ErrInvalidMsg
	case p.applied:
		return errAlreadyApplied
	case p.isAtLast():
		return p.commit(ctx, m)
	}
	p.added = append(p.added, cloneMsg(m)) // the middleware may use its buffer again
	return nil
}

// commit applies the batch. last is nil if the middleware has left it out.
func (p *projector) commit(ctx context.Context, last *hawser.Msg) error {
	p.err = p.guarded.Run(ctx, last)
	if p.err == nil {
		p.applied = true
		p.from, p.resumed = Checkpoint(p.batch.To), false
	}
	return p.err
}

// call gives apply copies of the messages that it would get again after a failure.
func (p *projector) call(ctx context.Context, last *hawser.Msg) error {
	msgs := make([]*hawser.Msg, 0, len(p.added)+1)
	for _, m := range p.added {
		msgs = append(msgs, cloneMsg(m))
	}
	if last != nil {
		msgs = append(msgs, last)
	}
	return p.apply(ctx, msgs, p.from, Checkpoint(p.batch.To))
}

func cloneMsg(m *hawser.Msg) *hawser.Msg {
	own := *m
	own.Header, own.Data = hawser.Header(http.Header(m.Header).Clone()), bytes.Clone(m.Data)
	return &own
}

// failed names the first message for an error of apply, and otherwise the one that the middleware had.
func (p *projector) failed(b *follow.Batch, err error) (bool, error) {
	m := b.Msgs[p.current]
	if p.err != nil {
		m = b.Msgs[0]
		err = fmt.Errorf("applying the messages up to %d: %w", b.To.Sequence, err)
	}
	at, _ := api.ParseAck(m.Reply)
	return IsPermanent(err), &HandlerError{
		Stream: p.stream, Sequence: at.StreamSeq, Deliveries: uint64(b.Attempt), Msg: p.ready.NewMsg(m, nil, true), Err: err,
	}
}
