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
func (c coreConn) Workers() *workers.Pool   { return &c.nc.workers }
func (c coreConn) Leave(m core.Member)      { c.nc.routes.leave(m) }
func (c coreConn) NewInbox() string         { return c.nc.NewInbox() }
func (c coreConn) MaxPayload() int64        { return c.nc.MaxPayload() }
func (c coreConn) Shared() *sync.Map        { return &c.nc.shared }
func (c coreConn) Reconnects() uint64       { return c.nc.reconnects() }

func (c coreConn) Join(m core.Member, phase core.Phase) error { return c.nc.routes.join(m, phase) }
func (c coreConn) RoundTrip(ctx context.Context) error        { return c.nc.flushOnAnyLink(ctx) }
func (c coreConn) Publish(subject string, data []byte) error  { return c.nc.Publish(subject, data) }

func (c coreConn) Send(p wire.Pub) error {
	if !wire.IsSubject(p.Subject) {
		return ErrBadSubject
	}
	return c.nc.out.PublishOnLink(&p)
}

func (c coreConn) AwaitBacklog(ctx context.Context, silence time.Duration) bool {
	return c.nc.awaitBacklog(ctx, silence)
}

func (c coreConn) Report(err error) {
	if read, ok := err.(core.ReadError); ok { //nolint:errorlint // only an unwrapped one stands for a subscription
		c.nc.report(endedSubscription(c.nc, read.Subject, SyncSubscription), read.Err)
		return
	}
	c.nc.report(nil, err)
}

func (c coreConn) Link() core.Link {
	out := c.nc.out.Stats()
	info := c.nc.connectedInfo()
	link := core.Link{Up: c.nc.IsConnected(), ServerVersion: info.Version, Domain: info.Domain, RTT: out.RTT, Unsent: out.Unsent}
	link.Clustered = info.Cluster != ""
	if last := c.nc.lastLink.Load(); last != nil {
		link.Replaced, link.LeastRTT = last.replaced, c.nc.out.LeastRTT(last.Link)
	}
	return link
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

func (c coreConn) Request(ctx context.Context, m core.Msg, opts core.CallOptions) (core.Msg, error) {
	waiters := &c.nc.replies.forEngine
	switch {
	case ctx == nil:
		return core.Msg{}, ErrInvalidContext
	case ctx.Err() != nil:
		return core.Msg{}, ctx.Err()
	case opts.Timeout == 0 || wait.IsBounded(ctx):
	case c.nc.outgoing == nil:
		timer := c.nc.replies.timers.Start(opts.Timeout)
		defer c.nc.replies.timers.Stop(timer)
		reply, err := waiters.request(c.nc, toSend(&m), opts.Origin, opts.Repeat, wait.Limit{Ctx: ctx, Expired: timer.C})
		if err == ErrTimeout {
			err = context.DeadlineExceeded
		}
		return reply, err
	default:
		var cancel context.CancelFunc
		ctx, cancel = wait.WithReplyTimeout(ctx, opts.Timeout, c.nc.awaitBacklog)
		defer cancel()
	}
	if c.nc.outgoing == nil {
		return waiters.request(c.nc, toSend(&m), opts.Origin, opts.Repeat, wait.Limit{Ctx: ctx})
	}
	return interceptRequest(ctx, c.nc, toSend(&m), func(ctx context.Context, m *Msg) (core.Msg, error) {
		return waiters.request(c.nc, m, opts.Origin, opts.Repeat, wait.Limit{Ctx: ctx})
	}, func(reply core.Msg) error {
		if opts.Refusal == nil {
			return nil
		}
		return opts.Refusal(reply.Data)
	})
}

func (c coreConn) Start(ctx context.Context, m core.Msg, opts core.CallOptions, done func(core.Msg, error)) (core.Call, error) {
	started, reused := opts.Reuse.(*coreCall)
	if !reused {
		started = &coreCall{nc: c.nc}
	}
	started.call.origin = opts.Origin
	started.call.borrows = opts.Borrows
	started.call.everyReply = opts.EveryReply
	started.call.done = done
	var err error
	if opts.Origin == core.OnLink && c.nc.outgoing != nil {
		err = started.intercept(ctx, toSend(&m))
	} else {
		err = c.nc.send(&started.call, toSend(&m), nil, wait.Limit{Ctx: ctx})
	}
	if err != nil {
		return nil, err
	}
	return started, nil
}

type coreCall struct {
	nc   *Conn
	call call
}

// intercept sends the request once, whatever a middleware does.
func (c *coreCall) intercept(ctx context.Context, m *Msg) error {
	sent := false
	err := c.nc.intercept(ctx, OpPublish, m, func(ctx context.Context, m *Msg) (err error) {
		if !sent {
			err = c.nc.send(&c.call, m, nil, wait.Limit{Ctx: ctx})
			sent = err == nil
		}
		return err
	})
	switch {
	case err != nil && sent:
		c.Cancel()
	case err == nil && !sent:
		return errReplyWithheld
	}
	return err
}

func (c *coreCall) Cancel() bool      { return c.nc.cancelCall(&c.call) }
func (c *coreCall) Repeat(m core.Msg) { c.nc.repeat(&c.call, toSend(&m)) }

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
