package hawser

import (
	"context"
	"fmt"
	"iter"
	"math"
	"sync"
	"time"

	"github.com/hawser/hawser/internal/option"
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
	nc    *Conn
	call  call
	ready chan struct{} // tells next to look again

	mu      sync.Mutex
	link    uint64 // the number of the link that carries the request
	replies msgList
	err     error // why no more are taken
}

func newMultiReply(nc *Conn) *multiReply {
	g := &multiReply{nc: nc, ready: make(chan struct{}, 1), link: math.MaxUint64}
	g.call.done = func(stray *Msg, err error) {
		if stray != nil {
			err = errStrayReply // the shared inbox has given our call another's reply
		}
		g.stop(err)
	}
	return g
}

func (g *multiReply) open(t *replyTable, subject string, id uint64) error {
	g.table, g.id = t, id
	g.route.subject, g.route.sub, g.route.to = subject, t.sub, g
	return t.nc.routes.add(&g.route)
}

// begin sends the request and waits for the first reply.
func (g *multiReply) begin(ctx context.Context, m *Msg) (*Msg, error) {
	if err := g.nc.send(&g.call, m, g, wait.Limit{Ctx: ctx}); err != nil {
		return nil, err
	}
	link := g.nc.linkNumber()
	g.mu.Lock()
	g.link = link
	g.mu.Unlock()
	return g.next(ctx, 0)
}

// linkNumber counts the links before the present one, or in an outage the next.
func (nc *Conn) linkNumber() uint64 {
	nc.mu.Lock()
	defer nc.mu.Unlock()
	if nc.link == nil {
		return nc.reconnects() + 1
	}
	return nc.reconnects()
}

func (g *multiReply) ended(err error) { g.Ended(err) }

// receive takes replies from readLoop.
func (g *multiReply) receive(list msgList) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for m := list.pop(); m != nil; m = list.pop() {
		switch {
		case g.err != nil:
		case g.nc.reconnects() > g.link:
			g.err = ErrDisconnected // a call outlives a move, but replies may not
		case m.isNoResponders():
			g.err = ErrNoResponders
		case g.replies.count >= g.nc.opts.SubChanLen, g.replies.bytes+int(m.size) > DefaultSubPendingBytesLimit,
			!g.replies.fits(tallyOf(m), memoryLimit(DefaultSubPendingBytesLimit)):
			g.err = ErrSlowConsumer
		default:
			g.replies.push(m)
			continue
		}
		if g.err == ErrSlowConsumer {
			g.nc.dropped.Add(1)
		}
	}
	offer(g.ready, struct{}{})
}

// stop takes no more replies. The first reason counts.
func (g *multiReply) stop(reason error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.err == nil {
		g.err = reason
	}
	offer(g.ready, struct{}{})
}

// expire stops for lack of time, unless a change of link explains the silence.
func (g *multiReply) expire(reason error) {
	link := g.nc.linkNumber()
	g.mu.Lock()
	moved := link > g.link
	g.mu.Unlock()
	if moved {
		reason = ErrDisconnected
	}
	g.stop(reason)
}

// next returns the next reply, or why there are no more. A gap of 0 has no end.
func (g *multiReply) next(ctx context.Context, gap time.Duration) (*Msg, error) {
	var idle <-chan time.Time
	for {
		if err := ctx.Err(); err == context.DeadlineExceeded {
			g.expire(err)
		} else if err != nil {
			return nil, err
		}
		g.mu.Lock()
		m, err := g.replies.pop(), g.err
		g.mu.Unlock()
		switch {
		case m != nil:
			return m, nil
		case err != nil:
			return nil, err
		case gap > 0 && idle == nil:
			idle = time.After(gap)
		}
		select {
		case <-g.ready:
		case <-ctx.Done():
		case <-idle:
			g.expire(errIdle)
		}
	}
}

// close does nothing on nil.
func (g *multiReply) close() {
	if g != nil {
		g.nc.cancelCall(&g.call)
		g.nc.routes.remove(&g.route)
	}
}
