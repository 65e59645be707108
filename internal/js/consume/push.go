package consume

import (
	"bytes"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/pending"
	"github.com/hawser/hawser/internal/wire"
)

// A pushFilter checks what a push receives, under the lock of its queue.
type pushFilter interface {
	// acceptsLocked is asked first, about the messages of one read. endReadLocked follows them.
	acceptsLocked(msgs []core.Msg) bool
	endReadLocked()
	admitLocked(*core.Msg) bool
	heartbeatLocked(api.Heartbeat)
}

// A push brings what a consumer sends by itself to a queue, and answers its flow control.
type push struct {
	conn     core.Conn
	queue    *pending.Queue
	filter   pushFilter    // optional
	keepsAll bool          // the queue's limits hold the server back, and drop nothing
	onEnd    func(error)   // takes the end of the inbox
	window   *pushWindow   // optional
	stalls   *stallMonitor // optional

	// Guarded by the queue's lock.
	inbox    core.Inbox
	monitor  *pushMonitor // optional
	extender *extender    // optional
	standIn  *standIn     // optional
	// reportLoss takes the ack subjects of messages that are given up. It is nil if they have no acks.
	reportLoss func(replies []string)
	settingUp  bool // no handler may run yet
	flow       api.Flow
	givenUp    bool
	unread     []string // the ack subjects to hand back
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
	return p.queue.Copies() && bytes.HasPrefix(reply, []byte(api.AckPrefix))
}

func (p *push) Receive(msgs []core.Msg) {
	p.queue.Lock()
	defer p.queue.Unlock()
	if p.givenUp {
		p.giveUpLateLocked(msgs)
		return
	}
	if p.filter != nil && !p.filter.acceptsLocked(msgs) {
		return
	}
	p.takeLocked(msgs)
	p.inbox.SetDropping(p.queue.IsDroppingLocked())
	p.advanceLocked()
	p.wakeLocked()
}

// takeLocked queues the messages of one read, and acts on its statuses.
func (p *push) takeLocked(msgs []core.Msg) {
	if p.monitor != nil {
		p.monitor.heard()
	}
	if p.stalls != nil {
		p.stalls.readLocked(msgs)
	}
	for i := range msgs {
		switch m := &msgs[i]; {
		case m.Status == wire.StatusControl && !isStored(m):
			p.controlLocked(m)
		case m.Status != 0 && m.Reply == "": // nothing that a push consumer acts on
		case p.filter != nil && !p.filter.admitLocked(m):
		case p.keepsAll:
			p.queue.PushLocked(m)
		default:
			p.queue.OfferLocked(m)
		}
	}
	if p.filter != nil {
		p.filter.endReadLocked()
	}
}

func (p *push) controlLocked(m *core.Msg) {
	beat, ok := api.ParseHeartbeat(m.Header)
	if ok && p.filter != nil {
		p.filter.heartbeatLocked(beat)
	}
	if ok && p.stalls != nil {
		p.stalls.progress.heartbeat(beat, time.Now())
	}
	owed := p.flow.IsOwed()
	p.flow.Note(m.Reply, m.Header, p.queue.ArrivedLocked())
	if p.window != nil && !owed && p.flow.IsOwed() {
		p.window.askedLocked()
	}
}

func (p *push) wakeLocked() {
	if p.settingUp {
		return
	}
	if p.extender != nil {
		p.extender.startLocked()
	}
	p.queue.WakeLocked()
}

// isStored goes by the reply subject, since a stored message can carry any status.
func isStored(m *core.Msg) bool {
	_, ok := api.ParseAck(m.Reply)
	return ok
}

func (p *push) Ended(err error) { p.onEnd(err) }

// advanceLocked waits for the pending limits too, which is how they take effect.
func (p *push) advanceLocked() {
	if !p.flow.IsOwed() || p.queue.IsFullLocked() || p.window != nil && p.window.measuring {
		return
	}
	if reply, due := p.flow.Due(p.queue.DeliveredLocked()); due && (p.window == nil || p.window.widenLocked()) {
		_ = p.conn.Send(wire.Pub{Subject: reply}) // if it is lost, a heartbeat asks again
	}
}

func (p *push) unsubscribeLocked(discard bool) {
	if p.standIn != nil {
		p.standIn.relieve(p.inbox)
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
	p.givenUp, p.unread = true, replies
	p.reportLoss(replies)
	p.unsubscribeLocked(false)
	inbox, drained := p.inbox, p.inbox.Drain()
	go func() {
		awaitDrain(p.conn, drained)
		inbox.Close()
		p.queue.Lock()
		defer p.queue.Unlock()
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
