package consume

import (
	"bytes"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser/internal/backoff"
	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/wire"
)

// A destination is where the messages of a push consumer wait: a Buffer, or the
// queue of a Subscription.
type destination interface {
	sync.Locker
	// acceptsLocked is asked first, about the messages of one read.
	acceptsLocked(msgs []core.Msg) bool
	deliverLocked(*core.Msg)
	heartbeatLocked(api.Heartbeat)
	wakeLocked()
	backlogLocked() core.Backlog
	ended(error)
}

// A push receives what a consumer sends by itself, and answers its flow control.
type push struct {
	conn   core.Conn
	to     destination
	copies bool // the destination keeps views
	// reportLoss takes the ack subjects of messages that are given up. It is nil if they have no acks.
	reportLoss func(replies []string)
	// held, if set, follows an answer to flow control, with the time of the request.
	held func(since time.Time)

	// Guarded by the destination's lock.
	inbox   core.Inbox
	flow    api.Flow
	askedAt time.Time // of the flow control request that is owed
	standIn *standIn  // optional
	givenUp bool
	unread  []string // the ack subjects to hand back
}

func (p *push) subscribeLocked(subject, group string, linkBound bool) error {
	inbox, err := p.conn.Subscribe(subject, group, linkBound, p)
	if err == nil {
		p.inbox = inbox
	}
	return err
}

// Borrows leaves flow control, which has a reply subject too, to be decoded.
func (p *push) Borrows(reply []byte) bool {
	return p.copies && bytes.HasPrefix(reply, []byte(api.AckPrefix))
}

func (p *push) Receive(msgs []core.Msg) {
	p.to.Lock()
	defer p.to.Unlock()
	if p.givenUp {
		p.giveUpLateLocked(msgs)
		return
	}
	if !p.to.acceptsLocked(msgs) {
		return
	}
	for i := range msgs {
		m := &msgs[i]
		if m.Status != wire.StatusControl || isStored(m) {
			p.to.deliverLocked(m)
			continue
		}
		if beat, ok := api.ParseHeartbeat(m.Header); ok {
			p.to.heartbeatLocked(beat)
		}
		backlog := p.to.backlogLocked()
		if !p.flow.IsOwed() {
			p.askedAt = time.Now()
		}
		p.flow.Note(m.Reply, m.Header, backlog.Delivered+int64(backlog.Msgs))
	}
	p.advanceLocked()
	p.to.wakeLocked()
}

// isStored goes by the reply subject, since a stored message can carry any status.
func isStored(m *core.Msg) bool {
	_, ok := api.ParseAck(m.Reply)
	return ok
}

func (p *push) Ended(err error) { p.to.ended(err) }

// advanceLocked waits for the pending limits too, which is how they take effect.
func (p *push) advanceLocked() {
	if !p.flow.IsOwed() {
		return
	}
	if backlog := p.to.backlogLocked(); !backlog.Full {
		if reply, due := p.flow.Due(backlog.Delivered); due {
			_ = p.conn.Send(reply, "", nil) // if it is lost, a heartbeat asks again
			if p.held != nil {
				p.held(p.askedAt)
			}
		}
	}
}

func (p *push) unsubscribeLocked(discard bool) {
	if p.standIn != nil {
		p.standIn.relieve(p.conn, p.inbox)
	}
	if discard {
		p.inbox.Close()
	} else {
		p.inbox.Drain()
	}
}

// giveUpLocked hands the messages back once the server has seen the UNSUB, or it would send them
// here again. A server that needs a stand-in might drop them, and is left to their AckWait.
func (p *push) giveUpLocked(replies []string) {
	if p.reportLoss == nil {
		p.unsubscribeLocked(true)
		return
	}
	if p.givenUp {
		return
	}
	p.givenUp, p.unread = true, replies
	p.reportLoss(replies)
	p.unsubscribeLocked(false)
	inbox, drained := p.inbox, p.inbox.Drain()
	go func() {
		awaitDrain(p.conn, drained)
		inbox.Close()
		p.to.Lock()
		defer p.to.Unlock()
		if p.standIn == nil {
			handBack(p.conn, p.unread)
		}
		p.unread = nil
	}()
}

// giveUpLateLocked takes what was on its way at giveUpLocked.
func (p *push) giveUpLateLocked(msgs []core.Msg) {
	before := len(p.unread)
	for i := range msgs {
		if isStored(&msgs[i]) {
			p.unread = append(p.unread, msgs[i].Reply)
		}
	}
	p.reportLoss(p.unread[before:])
}

// Push is a push consumer that the application manages.
type Push struct {
	handle
	active atomic.Pointer[Handler]
}

// NewPush returns a handle on the consumer that info reports on.
func (js *Client) NewPush(info *api.ConsumerInfo) *Push {
	c := &Push{handle: handle{js: js}}
	c.info.Store(info)
	return c
}

// Consume calls handle with each message. Only one call may be active.
func (c *Push) Consume(handle func(*Msg), onError func(*Handler, error)) (*Handler, error) {
	h := &Handler{handle: handle, onError: onError}
	h.init(context.Background(), c.js, c, h)
	if old := c.active.Load(); old != nil && old.drainCtx.Err() == nil || !c.active.CompareAndSwap(old, h) {
		h.cancel()
		return nil, c.js.Err.ConsumerAlreadyConsuming
	}
	cfg := &c.CachedInfo().Config
	d := &bufferDestination{Locker: &h.mu, b: &h.Buffer, consumer: c, events: make(chan error, 2), heapPerByte: 2}
	d.push = push{conn: c.js.Conn, to: d, standIn: newStandIn(c.js.Conn, cfg)}
	if c.needsAcks() {
		d.push.reportLoss = h.reportLoss
	}
	d.monitor.init(&c.handle)
	if cfg.FlowControl {
		d.heapPerByte = 4 // a whole window of small messages with headers must fit
	}
	return h, h.start(func() func() error {
		if err := d.subscribe(); err != nil {
			return func() error { return err }
		}
		return d.fetchLoop
	})
}

// bufferDestination fills a Buffer from a Push. Its inbox outlives links.
type bufferDestination struct {
	sync.Locker
	push     push
	b        *Buffer
	consumer *Push
	monitor  pushMonitor
	events   chan error // has room for one ErrSlowConsumer, and the end of the inbox

	heapPerByte int32 // the memory allowed for each byte of the buffer's limit
	dropping    bool  // guarded by the lock
}

func (d *bufferDestination) subscribe() error {
	cfg := &d.consumer.CachedInfo().Config
	d.Lock()
	defer d.Unlock()
	if d.b.source != nil && d.b.drainCtx.Err() != nil {
		return nil //nolint:nilerr // the fetch loop ends by itself
	}
	d.monitor.heard()
	err := d.push.subscribeLocked(cfg.DeliverSubject, cfg.DeliverGroup, false)
	if err == nil {
		d.b.source = &d.push
	}
	return err
}

func (d *bufferDestination) fetchLoop() error {
	err := d.watch()
	for failures := 1; err == core.ErrMaxSubscriptionsExceeded; failures++ {
		d.b.reader.report(err)
		_ = backoff.Wait(d.b.drainCtx, failures) // subscribe checks that under the lock
		if err = d.subscribe(); err == nil {
			err = d.watch()
		}
	}
	select {
	case <-d.push.inbox.Drain():
	case <-d.b.stopCtx.Done():
	}
	d.Lock()
	defer d.Unlock()
	if !d.push.givenUp {
		d.push.inbox.Close()
	}
	return err
}

// watch returns nil when the buffer wants no more.
func (d *bufferDestination) watch() error {
	for errs := d.b.js.Err; ; {
		err := d.monitor.await(d.b.drainCtx, d.events)
		switch {
		case err == core.ErrSlowConsumer, err == errs.NoHeartbeat:
			d.b.reader.report(err)
		case err != errs.ConsumerDeleted || !d.consumer.returns(d.b.drainCtx, d.b.reader.report):
			return err
		}
	}
}

func (d *bufferDestination) acceptsLocked([]core.Msg) bool {
	d.monitor.heard()
	if d.b.queue.Len() == 0 {
		d.push.inbox.SetDropping(false)
	}
	return !d.b.stopped && !d.b.loopEnded
}

func (d *bufferDestination) deliverLocked(raw *core.Msg) {
	switch b := d.b; {
	case raw.Status != 0 && raw.Reply == "": // nothing that a push consumer acts on
	case b.held.Msgs < core.PendingMsgsLimit && b.held.Bytes < core.PendingBytesLimit:
		m := b.newMsgLocked(raw)
		m.size, d.dropping = max(m.size, raw.Memory/d.heapPerByte), false
		b.addLocked(m)
	default:
		d.push.inbox.SetDropping(true)
		if !d.dropping && len(d.events) == 0 {
			d.dropping = true
			d.events <- core.ErrSlowConsumer
		}
	}
}

func (d *bufferDestination) heartbeatLocked(api.Heartbeat) {}
func (d *bufferDestination) wakeLocked()                   { d.b.arrivedLocked() }
func (d *bufferDestination) ended(err error)               { d.events <- err }

func (d *bufferDestination) backlogLocked() core.Backlog {
	return (*bufferBacklog)(d.b).BacklogLocked()
}
