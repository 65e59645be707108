package hawser

import (
	"context"
	"errors"
	"iter"
	"sync"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/handler"
	"github.com/hawser/hawser/internal/slab"
	"github.com/hawser/hawser/internal/wait"
	"github.com/hawser/hawser/internal/wire"
	"github.com/hawser/hawser/internal/workers"
)

// These hide the names of the types that Conn embeds.
type (
	coreHolder  = core.Holder
	handlerHost = handler.Host[*Msg]
)

// coreConn implements core.Conn, where its methods are described.
type coreConn struct{ nc *Conn }

func (c coreConn) Context() context.Context { return c.nc.ctx }
func (c coreConn) Go(f func())              { c.nc.background(f) }
func (c coreConn) GoLoop(f func())          { c.nc.workers.Go(workers.Loop(f)) }
func (c coreConn) Leave(m core.Member)      { c.nc.routes.leave(m) }
func (c coreConn) Report(err error)         { c.nc.report(nil, err) }
func (c coreConn) NewInbox() string         { return c.nc.NewInbox() }
func (c coreConn) MaxPayload() int64        { return c.nc.MaxPayload() }
func (c coreConn) Shared() *sync.Map        { return &c.nc.shared }
func (c coreConn) Reconnects() uint64       { return c.nc.reconnects() }

func (c coreConn) Join(m core.Member, phase core.Phase) error { return c.nc.routes.join(m, phase) }
func (c coreConn) RoundTrip(ctx context.Context) error        { return c.nc.flushOnAnyLink(ctx) }
func (c coreConn) Publish(subject string, data []byte) error  { return c.nc.Publish(subject, data) }
func (c coreConn) Respond(reply, data []byte) error           { return c.nc.respond(reply, data) }

func (c coreConn) AwaitBacklog(ctx context.Context, silence time.Duration) bool {
	return c.nc.awaitBacklog(ctx, silence)
}

func (c coreConn) Link() core.Link {
	health := c.nc.Health()
	return core.Link{Up: c.nc.IsConnected(), ServerVersion: c.nc.ConnectedServerVersion(), RTT: health.RTT, Unsent: health.QueuedBytes}
}

func (c coreConn) LinkReplaced() <-chan struct{} {
	c.nc.mu.Lock()
	defer c.nc.mu.Unlock()
	if c.nc.lastLink == nil {
		return nil
	}
	return c.nc.lastLink.replaced
}

func (c coreConn) Lose(m core.Msg, err error, mayBeStored, handed bool) {
	c.nc.lost.Add(1)
	c.nc.events.keepFailedPublish(toSend(&m), err, mayBeStored)
	if !handed {
		c.nc.events.post(event{kind: eventLoss, err: err, lost: 1, size: len(m.Data) + len(m.Subject) + msgOverhead})
	}
}

func (coreConn) IsDeniedPublish(err error) bool {
	denial, ok := errors.AsType[*ServerError](err)
	return ok && denial.kind.denies == deniesPublish
}

func (c coreConn) Send(subject, reply string, data []byte) error {
	if !wire.IsSubject(subject) {
		return ErrBadSubject
	}
	return c.nc.out.PublishOnLink(&wire.Pub{Subject: subject, Reply: reply, Data: data})
}

func (c coreConn) Request(ctx context.Context, m core.Msg, timeout time.Duration, quiet bool) (core.Msg, error) {
	if quiet {
		return c.request(ctx, &m, timeout, byLibrary, nil)
	}
	return c.request(ctx, &m, timeout, byUser, nil)
}

func (c coreConn) Store(ctx context.Context, m core.Msg, timeout time.Duration, refusal func([]byte) error) (core.Msg, error) {
	return c.request(ctx, &m, timeout, byUser, refusal)
}

func (c coreConn) StoreOnLink(ctx context.Context, m core.Msg, refusal func([]byte) error) (core.Msg, error) {
	return c.request(ctx, &m, 0, onLink, refusal)
}

func (c coreConn) CallOnLink(ctx context.Context, m core.Msg, done func(core.Msg, error)) (started core.Call, err error) {
	send := func(ctx context.Context, m *Msg) (err error) {
		if started == nil { // once, whatever a middleware does
			started, err = c.start(&core.Msg{Subject: m.Subject, Header: core.Header(m.Header), Data: m.Data}, onLink, wait.Limit{Ctx: ctx}, done)
		}
		return err
	}
	if c.nc.outgoing == nil {
		err = send(ctx, toSend(&m))
	} else if err = c.nc.intercept(ctx, OpPublish, toSend(&m), send); err == nil && started == nil {
		err = errReplyWithheld
	}
	if err != nil && started != nil {
		started.Cancel()
	}
	return started, err
}

func (c coreConn) SendFrame(p *wire.Pub) error { return c.nc.out.PublishOnLink(p) }

func (coreConn) LossError(unconfirmed, unsent []core.Msg, cause error) error {
	loss := &LossError{Err: cause}
	for i := range unconfirmed {
		loss.Unconfirmed = append(loss.Unconfirmed, toSend(&unconfirmed[i]))
	}
	for i := range unsent {
		loss.Unsent = append(loss.Unsent, toSend(&unsent[i]))
	}
	return loss
}

func (c coreConn) request(ctx context.Context, m *core.Msg, timeout time.Duration, origin origin, refusal func([]byte) error) (core.Msg, error) {
	switch {
	case ctx == nil:
		return core.Msg{}, ErrInvalidContext
	case ctx.Err() != nil:
		return core.Msg{}, ctx.Err()
	case timeout == 0 || wait.IsBounded(ctx):
	case c.nc.outgoing == nil:
		timer := c.nc.replies.timers.Start(timeout)
		defer c.nc.replies.timers.Stop(timer)
		reply, err := c.nc.request(toSend(m), origin, wait.Limit{Ctx: ctx, Expired: timer.C})
		if err == ErrTimeout {
			err = context.DeadlineExceeded
		}
		return forEngine(reply, err)
	default:
		var cancel context.CancelFunc
		ctx, cancel = wait.WithReplyTimeout(ctx, timeout, c.nc.awaitBacklog)
		defer cancel()
	}
	if c.nc.outgoing == nil {
		return forEngine(c.nc.request(toSend(m), origin, wait.Limit{Ctx: ctx}))
	}
	return forEngine(c.nc.interceptRequest(ctx, toSend(m), func(ctx context.Context, m *Msg) (*Msg, error) {
		reply, err := c.nc.request(m, origin, wait.Limit{Ctx: ctx})
		if err == nil && refusal != nil {
			err = refusal(reply.Data)
		}
		return reply, err
	}))
}

func (c coreConn) Call(ctx context.Context, m core.Msg, done func(core.Msg, error)) (core.Call, error) {
	return c.start(&m, byUser, wait.Limit{Ctx: ctx}, done)
}

func (c coreConn) CallInBackground(m core.Msg, done func(core.Msg, error)) (core.Call, error) {
	return c.start(&m, inBackground, wait.Limit{}, done)
}

func (c coreConn) start(m *core.Msg, origin origin, limit wait.Limit, done func(core.Msg, error)) (core.Call, error) {
	started := &coreCall{c.nc, call{origin: origin, engineDone: done}}
	if err := c.nc.send(&started.call, toSend(m), nil, limit); err != nil {
		return nil, err
	}
	return started, nil
}

type coreCall struct {
	nc   *Conn
	call call
}

func (c coreConn) NewCaller(done func(core.Msg, error)) core.Caller {
	return &coreCall{c.nc, call{engineDone: done, borrows: true}}
}

func (c *coreCall) Start(m *core.Msg, background bool) error {
	if c.call.origin = byUser; background {
		c.call.origin = inBackground
	}
	return c.nc.send(&c.call, toSend(m), nil, wait.Limit{})
}

func (c *coreCall) Cancel() bool { return c.nc.cancelCall(&c.call) }

func toSend(m *core.Msg) *Msg {
	return &Msg{Subject: m.Subject, Reply: m.Reply, Header: Header(m.Header), Data: m.Data}
}

func forEngine(m *Msg, err error) (core.Msg, error) {
	if m == nil {
		return core.Msg{}, err
	}
	return core.Msg{Subject: m.Subject, Reply: m.Reply, Header: core.Header(m.Header), Data: m.Data, BodyLen: m.size, Status: m.status()}, err
}

func (c coreConn) Subscribe(subject, queue string, linkBound bool, to core.Receiver) (core.Inbox, error) {
	in := &coreInbox{c.nc, route{subject: subject, queue: queue, linkBound: linkBound, sub: c.nc.replies.sub, engine: to}}
	in.route.borrower, _ = to.(core.Borrower)
	if err := checkInterest(subject, queue); err != nil {
		return nil, err
	}
	return in, c.nc.routes.add(&in.route)
}

type coreInbox struct {
	nc    *Conn
	route route
}

func (in *coreInbox) Pause()                    { in.nc.routes.unsubscribe(&in.route) }
func (in *coreInbox) Resume()                   { in.nc.routes.resubscribe(&in.route) }
func (in *coreInbox) EndAfter(total int64)      { in.nc.routes.endAfter(&in.route, total) }
func (in *coreInbox) Close()                    { in.nc.routes.remove(&in.route) }
func (in *coreInbox) SetDropping(dropping bool) { in.route.dropping = dropping }

func (in *coreInbox) Drain() <-chan struct{} {
	drained := make(chan struct{})
	in.nc.routes.unsubscribe(&in.route)
	in.nc.out.AfterInbound(func() { close(drained) })
	return drained
}

func (c coreConn) NewQueue() core.Queue {
	return newCoreQueue(c.nc, &Subscription{kind: SyncSubscription, phase: core.PhaseReads})
}

// coreQueue is a Subscription as the engine that fills it sees it.
type coreQueue struct {
	*sync.Mutex
	s    *Subscription
	slab slab.Slab[Msg]
}

func newCoreQueue(nc *Conn, s *Subscription) *coreQueue {
	s.nc = nc
	return &coreQueue{Mutex: &s.mu, s: s}
}

func (q *coreQueue) Open(subject string, src core.Source) error {
	q.s.Subject, q.s.source = subject, src
	q.s.init(q.s.nc)
	return q.s.nc.routes.addSubscription(q.s)
}

func (q *coreQueue) Rename(subject string) {
	q.Lock()
	defer q.Unlock()
	q.s.Subject, q.s.route.subject = subject, subject
}

func (q *coreQueue) Refuse(reason error) { q.s.ended(reason) }
func (q *coreQueue) Close(reason error)  { q.s.abort(reason) }
func (q *coreQueue) Report(err error)    { q.s.nc.report(q.s, err) }
func (q *coreQueue) WakeLocked()         { q.s.arrivedLocked() }

func (q *coreQueue) Next(ctx context.Context) (core.Msg, error) {
	return forEngine(q.s.NextMsgWithContext(ctx))
}

func (q *coreQueue) NextWithin(timeout time.Duration) (core.Msg, error) {
	return forEngine(q.s.NextMsg(timeout))
}

func (q *coreQueue) Copies() bool { return q.s.views != nil }

func (q *coreQueue) PushLocked(m *core.Msg) {
	if q.s.views != nil {
		q.s.pushViewLocked(m)
	} else {
		q.s.pending.push(newReceived(&q.slab, m, q.s))
	}
}

func (q *coreQueue) OfferLocked(m *core.Msg) bool {
	s, from := q.s, &q.slab
	if s.closed {
		return true
	}
	if s.route.dropping = s.route.dropping && s.pending.count > 0; s.route.dropping {
		from = nil
	}
	s.setSlowLocked(!s.acceptLocked(newReceived(from, m, s)))
	s.checkQuotaLocked()
	return !s.slow
}

func (q *coreQueue) PushCallbackLocked(f func()) {
	q.s.pushCallbackLocked(func() {
		if q.s.IsValid() {
			f()
		}
	})
}

func (q *coreQueue) RepliesLocked() iter.Seq[string] {
	return func(yield func(string) bool) {
		for m := q.s.pending.head; m != nil; m = m.next {
			if m.callback == nil && !yield(m.Reply) {
				return
			}
		}
	}
}

func (q *coreQueue) BacklogLocked() core.Backlog {
	s := q.s
	backlog := core.Backlog{Delivered: s.delivered, Msgs: s.pending.count, Memory: s.pending.footprint, BytesLimit: s.limit.bytes, Full: !s.withinLimitsLocked(tally{})}
	if s.running {
		backlog.Handling = 1
	}
	return backlog
}
