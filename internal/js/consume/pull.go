package consume

import (
	"errors"
	"math"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/ordered"
	"github.com/hawser/hawser/internal/wait"
	"github.com/hawser/hawser/internal/wire"
)

// A pull keeps a buffer filled from one consumer. Fetch, Next, Messages and
// Consume all use it.
//
// When anything goes wrong, its account of what is outstanding is worthless,
// and it begins anew. The inbox stays for as long as the link does, since the
// server may have chosen it for a message that is still to come.
type pull struct {
	b         *Buffer
	requested Plan // before the consumer's limits
	pin       *atomic.Pointer[string]
	engine    *ordered.Engine // nil unless the consumer is ordered
	result    chan error      // takes the first reason to end
	late      *lateMsgs       // for what comes too late; if nil, that is handed back

	// Guarded by the lock of b.
	effective Plan
	subject   string
	inbox     string          // a reply subject is this and the number of the request
	in        core.Inbox      // nil without a link
	drained   <-chan struct{} // set if it has been unsubscribed without discarding
	stale     int             // requests up to this one are off the account
	moved     bool            // the link was left on purpose
	inOrder   bool            // heartbeats show where the consumer is; not so while it times a replay
	over      bool            // it asks for no more
	closed    bool            // its buffer takes no more
	account   account
	last      nextRequest
	needAll   bool // the next message is too large for a partly full buffer
	oversized bool // the next message is too large for a window, and is asked for alone
	// Only for an ordered consumer.
	stream    *ordered.Stream // may be nil
	acks      *orderedAcks    // nil unless that is an interest stream
	settledAt time.Time       // when the consumer was last left without a request
	// Only for a buffer with a prefetch.
	backlog   int       // what the consumer had left at its latest delivery; 0 again after a request
	timedFrom time.Time // set while a request to such a consumer awaits its first message
	ackPrefix string    // of the consumer's ack subjects
	// A consumer that is sending the last message of each subject loses one that does
	// not fit a request's max_bytes. Until it sends a later message than its own
	// creation, bytes are asked for as a number of the largest message so far.
	snapshotUntil time.Time
	largest       int
	worked        bool        // the consumer has shown that it lives
	silence       api.Silence // counts only while something is outstanding
}

// startOrderedPull makes the first request. Its errors come from watch.
func (b *Buffer) startOrderedPull(info *api.ConsumerInfo, plan Plan, pin *atomic.Pointer[string], engine *ordered.Engine) *pull {
	p := b.newPull(plan, pin, engine)
	p.stream = engine.Stream()
	if info.Config.AckPolicy != "none" {
		p.acks = new(orderedAcks)
	}
	p.begin(info)
	return p
}

func (b *Buffer) newPull(plan Plan, pin *atomic.Pointer[string], engine *ordered.Engine) *pull {
	return &pull{b: b, over: true, requested: plan, pin: pin, engine: engine, result: make(chan error, 1), silence: api.NewSilence()}
}

func (p *pull) begin(info *api.ConsumerInfo) {
	b := p.b
	b.queue.Lock()
	defer b.queue.Unlock()
	if b.drainCtx.Err() != nil {
		return
	}
	p.effective, p.subject = p.requested.within(&info.Config), b.js.Prefix+api.EndpointMsgNext+info.Stream+"."+info.Name
	p.over = false
	p.worked, p.moved = false, false
	p.backlog, p.timedFrom = 0, time.Time{}
	p.stale = p.account.asked
	p.account.reset()
	p.closeBacklogRequestLocked()
	switch {
	case isAssumed(info) && p.effective.windowed:
		p.snapshotUntil = time.Unix(0, math.MaxInt64) // it may be such a consumer
	case info.Config.DeliverPolicy == "last_per_subject":
		p.snapshotUntil = info.Created
	default:
		p.snapshotUntil = time.Time{}
	}
	p.inOrder = info.Config.ReplayPolicy == "instant"
	if p.in == nil {
		var err error
		p.inbox = b.js.Conn.NewInbox() + "."
		if p.in, err = b.js.Conn.Subscribe(p.inbox+"*", "", true, p); err != nil {
			p.endLocked(err)
			return
		}
	}
	if b.stalls != nil {
		b.stalls.subscribeLocked()
	}
	b.source = p
	p.advanceLocked()
}

// finish closes the inbox. It first lets what is on its way reach the buffer, unless
// the link is in doubt.
func (p *pull) finish(linkInDoubt bool) {
	b := p.b
	b.AwaitBacklogRequest()
	b.queue.Lock()
	p.over = true
	b.backlogRequest = nil // if it is overdue
	var drained <-chan struct{}
	if p.mayGetMoreLocked() && !linkInDoubt {
		p.unsubscribeLocked(false)
		drained = p.drained
	}
	b.queue.Unlock()
	if drained != nil && (!p.requested.isFetch() || b.js.Conn.AwaitBacklog(b.stopCtx, fetchGrace)) {
		select {
		case <-drained:
		case <-b.stopCtx.Done():
		}
	}
	b.queue.Lock()
	defer b.queue.Unlock()
	if p.engine != nil && !p.account.isSettled() {
		p.engine.Unfilled()
	}
	p.unsubscribeLocked(true)
}

// mayGetMoreLocked reports whether a message may be on its way.
func (p *pull) mayGetMoreLocked() bool {
	return p.in != nil && (!p.account.isSettled() || p.stale > 0) && (p.drained == nil || !wait.IsClosed(p.drained))
}

func (p *pull) hasWorked() bool {
	p.b.queue.Lock()
	defer p.b.queue.Unlock()
	return p.worked
}

func (p *pull) Ended(err error) {
	p.b.queue.Lock()
	defer p.b.queue.Unlock()
	p.in, p.moved = nil, errors.Is(err, core.ErrMoved)
	p.account.reset()
	p.closeBacklogRequestLocked()
	if p.moved {
		err = core.ErrDisconnected
	}
	p.endLocked(err)
}

func (p *pull) endLocked(err error) {
	if !p.over {
		p.over = true
		p.result <- err
	}
}

func (p *pull) unsubscribeLocked(discard bool) {
	if p.closed {
		return
	}
	p.over, p.closed = true, discard
	if p.in == nil || !discard && p.b.backlogRequest != nil { // finish comes back to it
		return
	}
	// What an ordered consumer loses here shows as a gap.
	if discard && (p.engine != nil || !p.mayGetMoreLocked()) {
		p.in.Close()
		return
	}
	if p.drained == nil {
		p.drained = p.in.Drain()
	}
	if !discard {
		return
	}
	if p.late != nil {
		watchLateFetch(p.b, p.late, p.drained)
	}
	go func(in core.Inbox, drained <-chan struct{}) {
		awaitDrain(p.b.js.Conn, drained)
		in.Close()
	}(p.in, p.drained)
}

func (p *pull) giveUpLocked(replies []string) {
	p.unsubscribeLocked(true)
	p.b.handBack(replies)
}

// deliveredLocked reports whether the message has to be handed back.
func (p *pull) deliveredLocked(raw *core.Msg) (unwanted bool) {
	b := p.b
	charged := raw.Size()
	p.worked, p.needAll = true, false
	if !p.snapshotUntil.IsZero() {
		p.largest = max(p.largest, charged)
		if ack, _ := api.ParseAck(raw.Reply); int64(ack.UnixNano) > p.snapshotUntil.UnixNano() {
			p.snapshotUntil = time.Time{}
		}
	}
	if raw.Header != nil || raw.HeaderLen > 0 {
		charged -= p.notePinLocked(raw)
	}
	p.account.deliver(charged)
	switch {
	case !p.closed && b.hasRoomLocked():
		if p.engine == nil || p.admitLocked(raw) {
			b.reader.putLocked(raw)
		}
	case p.late != nil:
		p.late.add(raw, &b.consumer.CachedInfo().Config)
	default:
		return true
	}
	return false
}

// measureLocked takes the last delivery of a read. It times a request from a consumer that has
// messages ready. Unlike a PING, that includes the way to a distant server, and the wait for a quorum.
func (p *pull) measureLocked(reply string) {
	if !p.timedFrom.IsZero() {
		p.b.prefetch.answered(time.Since(p.timedFrom))
		p.timedFrom = time.Time{}
	}
	ack, ok := api.ParseAck(reply)
	p.backlog = int(min(ack.Pending, MaxBatch))
	if ok && p.ackPrefix == "" {
		p.ackPrefix = ack.Prefix(reply)
	}
}

// notePinLocked returns the bytes that a pin has added to m, which the server does not charge.
func (p *pull) notePinLocked(m *core.Msg) int {
	const (
		key        = "Nats-Pin-Id"
		emptyBlock = len("NATS/1.0\r\n\r\n")
	)
	id := m.Header.Get(key)
	if borrowed := wire.FindHeader(m.RawHeader(), key); string(borrowed) == p.last.PinID && borrowed != nil {
		id = p.last.PinID
	} else if borrowed != nil {
		id = string(borrowed)
	}
	if id == "" {
		return 0
	}
	if id != p.last.PinID {
		p.pin.Store(new(id))
	}
	line := len(key+": \r\n") + len(id)
	if block := int(m.BodyLen) - len(m.Data) + int(m.HeaderLen); block == emptyBlock+line {
		return block
	}
	return line
}

func (p *pull) admitLocked(m *core.Msg) bool {
	ack, _ := api.ParseAck(m.Reply) // the zero value shows as a gap
	if p.engine.Admit(ordered.DeliveryOf(m, &ack, p.stream)) {
		if p.acks != nil {
			p.acks.last = m.Reply
		}
		return true
	}
	p.endIfResetIsDueLocked()
	return false
}

func (p *pull) endIfResetIsDueLocked() {
	if p.engine.Due() {
		p.endLocked(p.b.js.Err.OrderedConsumerReset)
	}
}

func (p *pull) Borrows(reply []byte) bool { return p.b.queue.Copies() && len(reply) > 0 }

func (p *pull) Receive(msgs []core.Msg) {
	b := p.b
	b.queue.Lock()
	defer b.queue.Unlock()
	if b.stalls != nil {
		b.stalls.readLocked(msgs)
	}
	var (
		unwanted []string
		latest   string
	)
	for i := range msgs {
		m := &msgs[i]
		if m.Reply == "" { // a stored message can carry any status
			p.statusLocked(m)
			continue
		}
		latest = m.Reply
		if p.deliveredLocked(m) {
			unwanted = append(unwanted, m.Reply)
		}
	}
	if b.prefetch != nil && latest != "" {
		p.measureLocked(latest)
	}
	p.closeBacklogRequestLocked()
	b.handBack(unwanted)
	if p.closed {
		return
	}
	for r, ok := p.account.next(); ok && !p.over; r, ok = p.account.next() {
		p.completeLocked(r)
	}
	if p.acks != nil {
		p.acks.endRead(b.arrivedLocked())
	}
	if p.engine != nil && p.account.isSettled() {
		p.settledAt = time.Now()
	}
	p.silence.Extend(silenceTimeout(p.last.Heartbeat))
	p.advanceLocked()
	b.reader.wakeLocked()
}
