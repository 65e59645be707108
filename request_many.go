package hawser

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"math"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/option"
	"github.com/hawser/hawser/internal/pending"
	"github.com/hawser/hawser/internal/wait"
)

// RequestManyOption says when [Conn.RequestMany] has had all its replies.
type RequestManyOption func(*ending) error

type ending struct {
	count    int           // 0 for any number
	gap      time.Duration // 0 for any silence
	isMarker func(*Msg) bool
}

// MaxReplies ends the replies after n of them, error replies included.
func MaxReplies(n int) RequestManyOption {
	return func(e *ending) error {
		if n < 1 {
			return fmt.Errorf("%w: MaxReplies is %d, and must be at least 1", ErrInvalidArg, n)
		}
		e.count = n
		return nil
	}
}

// IdleGap ends the replies once the loop has waited d for another. The first
// may take as long as the context allows.
func IdleGap(d time.Duration) RequestManyOption {
	return func(e *ending) error {
		if d <= 0 {
			return fmt.Errorf("%w: IdleGap is %v, and must be positive", ErrInvalidArg, d)
		}
		e.gap = d
		return nil
	}
}

// EndMarker ends the replies at the first for which isMarker is true, without
// yielding it. By custom that is an empty one. An error reply ends them too, and
// if a deadline or an [IdleGap] passes first, that is an error.
func EndMarker(isMarker func(*Msg) bool) RequestManyOption {
	return func(e *ending) error {
		if isMarker == nil {
			return fmt.Errorf("%w: EndMarker needs a function", ErrInvalidArg)
		}
		e.isMarker = isMarker
		return nil
	}
}

var errIdle = fmt.Errorf("%w: the replies stopped before their end marker", ErrTimeout)

// RequestMany sends msg each time it is ranged over, and yields the replies until
// an option or the deadline of ctx ends them. Replies that came in time are
// yielded however slow the loop is. Leaving the loop unsubscribes.
//
// An error reply is yielded together with its [*ServiceError], and others may
// follow. Any other error comes with a nil message, is the last, and says that
// replies may be missing:
//
//   - those of [Conn.Request]: nobody listens, it is forbidden, or the link has
//     ended, be it for a move to another server
//   - [ErrSlowConsumer]: more than [SyncQueueLen] replies or 64 MiB waited for the loop
//   - that of ctx, if it is cancelled or its deadline passes without a reply
func (nc *Conn) RequestMany(ctx context.Context, msg *Msg, opts ...RequestManyOption) iter.Seq2[*Msg, error] {
	return func(yield func(*Msg, error) bool) {
		if err := nc.requestMany(ctx, msg, opts, yield); err != nil {
			yield(nil, err)
		}
	}
}

// requestMany returns the error that cut the replies short.
func (nc *Conn) requestMany(ctx context.Context, msg *Msg, opts []RequestManyOption, yield func(*Msg, error) bool) error {
	var end ending
	if err := option.Apply(&end, opts); err != nil {
		return err
	}
	if err := nc.checkSend(ctx, msg); err != nil {
		return err
	}

	var g *multiReply
	defer func() { g.close() }()
	reply, err := nc.ask(ctx, msg, func(ctx context.Context, m *Msg) (*Msg, error) {
		g.close() // middleware may try again
		g = newMultiReply(nc)
		return g.begin(ctx, nc.withDeadlineOf(ctx, m))
	})
	if err != nil {
		return err
	}
	defer nc.workers.Enter()() // a drain waits for the loop, so a Shutdown in it must not wait for the drain
	// The deadline closes the door even while the loop is busy with a reply.
	defer context.AfterFunc(ctx, func() { g.expire(ctx.Err()) })()
	for n := 1; err == nil; n++ {
		failure := serviceErrorIn(reply)
		if failure == nil && end.isMarker != nil && end.isMarker(reply) {
			return nil
		}
		if !yield(reply, failure) || n == end.count || failure != nil && end.isMarker != nil {
			return nil
		}
		reply, err = g.next(ctx, end.gap)
	}
	if end.isMarker == nil && (err == errIdle || err == context.DeadlineExceeded) {
		return nil
	}
	return err
}

// A multiReply collects the replies to one request, on an inbox of its own. Its
// call stays in the reply table until it closes, so that a denial, the end of
// the link and a drain treat it as any request in flight.
type multiReply struct {
	inbox
	pending.BaseOwner
	nc      *Conn
	call    call
	replies pending.QueueOf[Msg]
	link    atomic.Uint64 // the number of the link that carries the request
}

func newMultiReply(nc *Conn) *multiReply {
	g := &multiReply{nc: nc}
	g.link.Store(math.MaxUint64)
	g.replies.Init(g, (*subscriber)(nc.replies.sub))
	g.replies.Limit.Msgs = nc.opts.SubChanLen
	_ = g.replies.Open("", nil) // BaseOwner refuses nothing
	g.call.done = func(_ core.Msg, err error) {
		g.replies.Exhaust(cmp.Or(err, errStrayReply)) // the shared inbox may have given our call another's reply
	}
	return g
}

func (g *multiReply) open(t *replyTable, subject string, id uint64) error {
	g.table, g.id = t, id
	g.route = route{subject: subject, sub: t.sub, to: g}
	return t.nc.routes.add(&g.route)
}

// begin sends the request and waits for the first reply.
func (g *multiReply) begin(ctx context.Context, m *Msg) (*Msg, error) {
	if err := g.nc.send(&g.call, m, g, wait.Limit{Ctx: ctx}); err != nil {
		return nil, err
	}
	g.link.Store(g.nc.linkNumber())
	return g.next(ctx, 0)
}

// linkNumber counts the links before the present one, or in an outage the next.
func (nc *Conn) linkNumber() uint64 {
	nc.mu.Lock()
	defer nc.mu.Unlock()
	if nc.link.Load() == nil {
		return nc.reconnects() + 1
	}
	return nc.reconnects()
}

func (*multiReply) Borrows([]byte) bool { return false }

func (g *multiReply) Receive(msgs []core.Msg) {
	q := &g.replies
	q.Lock()
	defer q.Unlock()
	for i := range msgs {
		switch m := &msgs[i]; {
		case q.StateLocked() != pending.Open:
		case g.nc.reconnects() > g.link.Load():
			q.ExhaustLocked(ErrDisconnected) // a call outlives a move, but replies may not
		case m.IsNoResponders():
			q.ExhaustLocked(ErrNoResponders)
		case !q.FitsLocked(m):
			q.ExhaustLocked(ErrSlowConsumer)
		default:
			q.PushLocked(m)
		}
		if q.ErrLocked() == ErrSlowConsumer {
			g.nc.dropped.Add(1)
		}
	}
	q.WakeLocked()
}

// expire takes no more replies for lack of time, unless a change of link explains the silence.
func (g *multiReply) expire(reason error) {
	if g.nc.linkNumber() > g.link.Load() {
		reason = ErrDisconnected
	}
	g.replies.Exhaust(reason)
}

// next returns the next reply, or why there are no more. A gap of 0 has no end.
func (g *multiReply) next(ctx context.Context, gap time.Duration) (*Msg, error) {
	if err := ctx.Err(); err == context.DeadlineExceeded {
		g.expire(err)
	} else if err != nil {
		return nil, err
	}
	limit := wait.Limit{Ctx: ctx}
	if gap > 0 {
		timer := g.nc.timers.Start(gap)
		defer g.nc.timers.Stop(timer)
		limit.Expired = timer.C
	}
	m, err := g.replies.Next(limit)
	switch err {
	case ErrTimeout:
		g.expire(errIdle)
	case context.DeadlineExceeded:
		g.expire(err)
	default:
		return m, err
	}
	return g.replies.Poll()
}

// close does nothing on nil.
func (g *multiReply) close() {
	if g != nil {
		g.nc.cancelCall(&g.call)
		g.nc.routes.remove(&g.route)
	}
}
