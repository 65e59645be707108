package hawser

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/hawser/hawser/internal/wait"
)

// A gathering collects the replies to one request, on an inbox of its own. Its
// call stays in the reply table until it closes, so that a denial, the end of
// the link and a drain treat it as any request in flight.
type gathering struct {
	inbox
	nc    *Conn
	call  call
	ready chan struct{} // tells next to look again

	mu      sync.Mutex
	link    uint64 // the number of the link that carries the request
	replies msgList
	err     error // why no more are taken
}

func newGathering(nc *Conn) *gathering {
	g := &gathering{nc: nc, ready: make(chan struct{}, 1), link: math.MaxUint64}
	g.call.done = func(stray *Msg, err error) {
		if stray != nil {
			err = errStrayReply // the shared inbox has given our call another's reply
		}
		g.stop(err)
	}
	return g
}

func (g *gathering) open(t *replyTable, subject string, id uint64) error {
	g.table, g.id = t, id
	g.route.subject, g.route.sub, g.route.to = subject, t.sub, g
	return t.nc.routes.listen(&g.route)
}

// begin sends the request and waits for the first reply.
func (g *gathering) begin(ctx context.Context, m *Msg) (*Msg, error) {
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
		return nc.reconnects.Load() + 1
	}
	return nc.reconnects.Load()
}

// receive takes replies from readLoop.
func (g *gathering) receive(list msgList) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for m := list.pop(); m != nil; m = list.pop() {
		switch {
		case g.err != nil:
		case g.nc.reconnects.Load() > g.link:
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
func (g *gathering) stop(reason error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.err == nil {
		g.err = reason
	}
	offer(g.ready, struct{}{})
}

// expire stops for lack of time, unless a change of link explains the silence.
func (g *gathering) expire(reason error) {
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
func (g *gathering) next(ctx context.Context, gap time.Duration) (*Msg, error) {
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
func (g *gathering) close() {
	if g != nil {
		g.nc.cancel(&g.call)
		g.nc.routes.remove(&g.route)
	}
}
