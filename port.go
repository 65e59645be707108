package hawser

import (
	"context"
	"time"

	"github.com/hawser/hawser/internal/bridge"
	"github.com/hawser/hawser/internal/wait"
	"github.com/hawser/hawser/internal/wire"
)

// socket hides the name of the embedded type.
type socket = bridge.Socket[*Msg]

// port implements bridge.Port, where its methods are described.
type port struct{ nc *Conn }

func (p port) Life() context.Context          { return p.nc.life }
func (p port) Report(err error)               { p.nc.report(nil, err) }
func (p port) Go(f func())                    { p.nc.background(f) }
func (p port) Sync(ctx context.Context) error { return p.nc.flushOnAnyLink(ctx) }

func (p port) Work(h bridge.HandlerFunc[*Msg], s handleSettings) (bridge.Handler[*Msg], error) {
	return p.nc.readyHandler(OpWork, h, s)
}

func (p port) Listen(subject, queue string, linkBound bool, to bridge.Receiver[*Msg]) (bridge.Inbox, error) {
	if err := checkInterest(subject, queue); err != nil {
		return nil, err
	}
	in := &portInbox{nc: p.nc, to: to}
	r := &in.route
	r.subject, r.queue, r.linkBound, r.sub, r.to = subject, queue, linkBound, p.nc.replies.sub, in
	if err := p.nc.routes.listen(r); err != nil {
		return nil, err
	}
	return in, nil
}

func (p port) Send(subject, reply string, data []byte) error {
	if !wire.IsSubject(subject) {
		return ErrBadSubject
	}
	return p.nc.out.PublishOnLink(&wire.Pub{Subject: subject, Reply: reply, Data: data})
}

func (p port) Call(m *Msg, done func(*Msg, error)) (bridge.Call, error) {
	return p.start(m, byUser, wait.Limit{}, done)
}

func (p port) CallWithin(ctx context.Context, m *Msg, done func(*Msg, error)) (bridge.Call, error) {
	return p.start(m, byUser, wait.Limit{Ctx: ctx}, done)
}

func (p port) Chore(m *Msg, done func(*Msg, error)) (bridge.Call, error) {
	return p.start(m, asChore, wait.Limit{}, done)
}

func (p port) DeleteConsumer(apiPrefix, stream, name string, unconfirmed bool, denied func(error)) {
	p.nc.deleteConsumer(apiPrefix, stream, name, unconfirmed, denied)
}

func (p port) start(m *Msg, origin origin, limit wait.Limit, done func(*Msg, error)) (bridge.Call, error) {
	c := &portCall{p.nc, call{origin: origin, done: done}}
	if err := p.nc.send(&c.call, m, nil, limit); err != nil {
		return nil, err
	}
	return c, nil
}

func (p port) Join(m bridge.Member, phase bridge.Phase) error { return p.nc.routes.join(m, phase) }
func (p port) Leave(m bridge.Member)                          { p.nc.routes.leave(m) }
func (p port) InHandler() bool                                { return p.nc.workers.Inside() }

func (p port) AwaitBacklog(ctx context.Context, silence time.Duration) bool {
	return p.nc.awaitBacklog(ctx, silence)
}

func (p port) Lose(m *Msg, err error, mayBeStored, handed bool) {
	p.nc.lost.Add(1)
	p.nc.events.keepFailedPublish(m, err, mayBeStored)
	if !handed {
		p.nc.events.post(event{kind: eventLoss, err: err, lost: 1, size: len(m.Data) + len(m.Subject) + msgOverhead})
	}
}

type portCall struct {
	nc   *Conn
	call call
}

func (c *portCall) Cancel() bool { return c.nc.cancel(&c.call) }

type portInbox struct {
	nc    *Conn
	route route
	to    bridge.Receiver[*Msg]
}

func (in *portInbox) receive(list msgList) {
	in.to.Receive(func(yield func(*Msg, int) bool) {
		for m := list.pop(); m != nil && yield(m, int(m.status)); m = list.pop() {
		}
	})
	list.discard()
}

func (in *portInbox) ended(err error) { in.to.Ended(err) }

func (in *portInbox) Drain() <-chan struct{} {
	drained := make(chan struct{})
	in.nc.routes.mute(&in.route)
	in.nc.out.AfterInbound(func() { close(drained) })
	return drained
}

func (in *portInbox) Close() { in.nc.routes.remove(&in.route) }
