package hawser

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/handler"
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
		reply, err := c.nc.replies.forEngine.request(c.nc, toSend(m), origin, wait.Limit{Ctx: ctx, Expired: timer.C})
		if err == ErrTimeout {
			err = context.DeadlineExceeded
		}
		return reply, err
	default:
		var cancel context.CancelFunc
		ctx, cancel = wait.WithReplyTimeout(ctx, timeout, c.nc.awaitBacklog)
		defer cancel()
	}
	if c.nc.outgoing == nil {
		return c.nc.replies.forEngine.request(c.nc, toSend(m), origin, wait.Limit{Ctx: ctx})
	}
	return interceptRequest(ctx, c.nc, toSend(m), func(ctx context.Context, m *Msg) (core.Msg, error) {
		return c.nc.replies.forEngine.request(c.nc, m, origin, wait.Limit{Ctx: ctx})
	}, func(reply core.Msg) error {
		if refusal == nil {
			return nil
		}
		return refusal(reply.Data)
	})
}

func (c coreConn) Call(ctx context.Context, m core.Msg, done func(core.Msg, error)) (core.Call, error) {
	return c.start(&m, byUser, wait.Limit{Ctx: ctx}, done)
}

func (c coreConn) CallInBackground(m core.Msg, done func(core.Msg, error)) (core.Call, error) {
	return c.start(&m, inBackground, wait.Limit{}, done)
}

func (c coreConn) start(m *core.Msg, origin origin, limit wait.Limit, done func(core.Msg, error)) (core.Call, error) {
	started := &coreCall{c.nc, call{origin: origin, done: done}}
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
	return &coreCall{c.nc, call{done: done, borrows: true}}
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

func (c coreConn) Subscribe(subject, queue string, linkBound bool, to core.Receiver) (core.Inbox, error) {
	in := &coreInbox{c.nc, route{subject: subject, queue: queue, linkBound: linkBound, sub: c.nc.replies.sub, to: to}}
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
