package hawser

import (
	"context"
	"sync"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/wait"
	"github.com/hawser/hawser/internal/wire"
)

// RequestChanLen is a capacity that suits a channel for the replies to one request.
const RequestChanLen = 8

// Request publishes data to subj and waits for the first reply.
//
// It fails at once with [ErrNoResponders] if nobody listens, with an error that
// matches [ErrPermissionViolation] if the server forbids it, and with
// [ErrDisconnected] if the link that carried it ends; it may then have been
// handled. A request made in an outage waits for the next link, and is never
// sent once it has timed out.
func (nc *Conn) Request(subj string, data []byte, timeout time.Duration) (*Msg, error) {
	return nc.RequestMsg(&Msg{Subject: subj, Data: data}, timeout)
}

// RequestMsg is [Conn.Request] for the subject, header and data of msg.
func (nc *Conn) RequestMsg(msg *Msg, timeout time.Duration) (*Msg, error) {
	if nc == nil {
		return nil, ErrInvalidConnection
	}
	timer := nc.timers.Start(timeout)
	defer nc.timers.Stop(timer)
	return nc.replies.forUser.request(nc, nc.withTimeLeft(msg, timeout), core.ByUser, nil, wait.Limit{Expired: timer.C})
}

// RequestWithContext is [Conn.Request] that waits until ctx ends.
func (nc *Conn) RequestWithContext(ctx context.Context, subj string, data []byte) (*Msg, error) {
	return nc.RequestMsgWithContext(ctx, &Msg{Subject: subj, Data: data})
}

// RequestMsgWithContext is [Conn.RequestMsg] that waits until ctx ends.
func (nc *Conn) RequestMsgWithContext(ctx context.Context, msg *Msg) (*Msg, error) {
	if err := nc.checkSend(ctx, msg); err != nil {
		return nil, err
	}
	if nc.outgoing == nil { // interceptRequest would move msg to the heap
		return nc.requestWithin(ctx, msg)
	}
	return interceptRequest(ctx, nc, msg, nc.requestWithin, nil)
}

func (nc *Conn) requestWithin(ctx context.Context, msg *Msg) (*Msg, error) {
	return nc.replies.forUser.request(nc, nc.withDeadlineOf(ctx, msg), core.ByUser, nil, wait.Limit{Ctx: ctx})
}

// waiters makes the calls that a goroutine waits for, whose replies are of type R.
type waiters[R any] struct {
	pool    sync.Pool
	convert func(core.Msg) R // runs in readLoop
}

type waiter[R any] struct {
	call
	finished chan struct{}
	reply    R
	err      error
}

func (ws *waiters[R]) get() *waiter[R] {
	if w, ok := ws.pool.Get().(*waiter[R]); ok {
		return w
	}
	w := &waiter[R]{finished: make(chan struct{}, 1)}
	w.done = func(reply core.Msg, err error) {
		if err == nil {
			w.reply = ws.convert(reply)
		}
		w.err = err
		w.finished <- struct{}{}
	}
	return w
}

func (ws *waiters[R]) request(nc *Conn, m *Msg, origin core.Origin, repeat <-chan struct{}, limit wait.Limit) (reply R, err error) {
	w := ws.get()
	defer ws.pool.Put(w)
	w.origin = origin
	var own replyInbox
	if nc.opts.UseOldRequestStyle && origin == core.ByUser {
		in := new(inbox)
		defer nc.routes.remove(&in.route)
		own = in
	}
	if err := nc.send(&w.call, m, own, limit); err != nil {
		return reply, err
	}
	for finished := false; !finished && err == nil; {
		select {
		case <-w.finished:
			finished = true
		case <-repeat:
			nc.repeat(&w.call, m)
		case <-limit.Done():
			err = limit.Ctx.Err()
		case <-limit.Expired:
			err = ErrTimeout
		}
	}
	if err != nil {
		if nc.cancelCall(&w.call) {
			return reply, err
		}
		<-w.finished // it won the race
	}
	reply, w.reply = w.reply, reply
	return reply, w.err
}

// send starts a call. Unless it fails, c.done is called exactly once, or
// cancel succeeds. The reply comes by the shared inbox, or else by own.
func (nc *Conn) send(c *call, m *Msg, own replyInbox, limit wait.Limit) error {
	if m == nil {
		return ErrInvalidMsg
	}
	header, ok := wire.AppendHeader(make([]byte, 0, headerScratch), m.Header)
	if !ok {
		return ErrBadHeaderMsg
	}
	if !nc.canPublishTo(m.Subject) {
		return ErrBadSubject
	}
	t := &nc.replies
	c.id, c.subject = t.lastID.Add(1), m.Subject
	if nc.opts.PropagateDeadlines {
		c.request.Deadline = deadlineIn(m.Header)
	}
	token := encodeToken(c.id)
	c.prefix = t.sharedPrefix
	var err error
	in := own
	if own != nil {
		c.prefix, err = t.prefix, own.open(t, t.prefix+string(token[:]), c.id)
	} else {
		in, err = t.sharedInbox()
	}
	if err == nil {
		c.inbox = in
		p := wire.Pub{Subject: m.Subject, Reply: c.prefix, Token: token[:], Header: header, Data: m.Data}
		c.request.Background, c.request.OnLink = c.isBackground(), c.isOnLink()
		err = nc.out.PublishRequest(&p, &c.request, limit, func() { t.add(c) })
	}
	// The inbox may have been refused before there was a call to fail.
	if err == nil && in.refused() != nil && nc.cancelCall(c) {
		err = in.refused()
	}
	return err
}

// repeat sends the message of a call again. That fails only without a link, or on a new
// one, and then the call has failed too or its first message is still to be sent.
func (nc *Conn) repeat(c *call, m *Msg) {
	header, _ := wire.AppendHeader(nil, m.Header) // send has checked it
	token := encodeToken(c.id)
	_ = nc.out.PublishOnLink(&wire.Pub{Subject: m.Subject, Reply: c.prefix, Token: token[:], Header: header, Data: m.Data})
}

// cancelCall gives a call up, so that its request is not sent if it still waits in
// the queue. It returns false if the call has been completed already.
func (nc *Conn) cancelCall(c *call) bool {
	return nc.out.Withdraw(&c.request, func() bool { return nc.replies.remove(c) })
}
