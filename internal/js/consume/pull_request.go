package consume

import (
	"cmp"
	"encoding/json"
	"strconv"
	"time"

	"github.com/hawser/hawser/internal/wire"
)

// maxListBatch is what a server sends of a snapshot in a few milliseconds.
const maxListBatch = 1024

// nextRequest is the body of a pull.
type nextRequest struct {
	Batch     int           `json:"batch"`
	MaxBytes  int           `json:"max_bytes,omitempty"`
	Expires   time.Duration `json:"expires,omitempty"`
	Heartbeat time.Duration `json:"idle_heartbeat,omitempty"`
	NoWait    bool          `json:"no_wait,omitempty"`
	PinID     string        `json:"id,omitempty"`
	Priority
}

// mayOverlapLocked reports whether a request may be made while another waits.
func (p *pull) mayOverlapLocked() bool {
	return p.effective.overlap && p.last.MaxBytes > 0 && !p.oversized && p.account.expected.Bytes <= p.windowLocked()
}

func (p *pull) windowLocked() int {
	return tighter(p.b.js.pullWindow.size(), p.effective.PerPull.Bytes)
}

// limitLocked returns the counts of a request for room.
func (p *pull) limitLocked(room Amount) Amount {
	limit := Amount{Msgs: tighter(room.Msgs, p.effective.PerPull.Msgs), Bytes: tighter(room.Bytes, p.effective.PerPull.Bytes)}
	if p.effective.windowed {
		limit.Bytes = p.windowLocked()
	}
	switch {
	case p.oversized, p.effective.windowed && limit.Msgs == 1 && p.account.isSettled():
		p.oversized = false
		return Amount{Msgs: 1}
	case !p.snapshotUntil.IsZero():
		size := cmp.Or(p.largest, int(p.b.js.Conn.MaxPayload()), 1)
		return Amount{Msgs: min(limit.Msgs, max(limit.Bytes/size, 1))}
	}
	return limit
}

// sizeLocked returns how many messages to hold or have outstanding, and at how many to ask for more.
func (p *pull) sizeLocked(held int) (size, low int) {
	b, plan := p.b, &p.effective
	switch {
	case b.prefetch != nil && plan.Handlers == 0:
		return b.prefetch.size(), b.prefetch.size() / 2
	// With MaxDeliver, crashes and deploys could use up the deliveries of a job that no handler has had.
	case b.prefetch == nil, b.consumer.CachedInfo().Config.MaxDeliver > 0,
		b.retained.Bytes+b.queue.WaitingLocked().Bytes >= maxBufferedBytes:
		return plan.Buffer.Msgs, plan.Low.Msgs
	}
	// It asks ahead only for jobs that are there. A request cannot be taken back, and later jobs may be slow.
	size = min(b.prefetch.size(), max(plan.Handlers, held+p.backlog))
	return size, plan.Low.Msgs + (b.prefetch.ahead+1)/2
}

// advanceLocked asks for more if the plan says so.
func (p *pull) advanceLocked() {
	b, plan := p.b, &p.effective
	if p.acks != nil {
		p.acks.send(b.js.Conn, b.handledLocked())
	}
	held, expected := b.heldLocked(), p.account.expected.Msgs
	size, low := p.sizeLocked(held.Msgs)
	if held.Msgs+expected > low || p.over || b.dormant || expected > 0 && !p.mayOverlapLocked() {
		return
	}
	room := Amount{Msgs: min(size-held.Msgs, b.queue.WantedLocked()) - expected}
	if plan.Buffer.Bytes > 0 {
		room.Bytes = plan.Buffer.Bytes - held.Bytes
		if room.Bytes <= 0 || held.Bytes > plan.Low.Bytes {
			room.Msgs = 0
		}
	}
	switch {
	case plan.windowed && !plan.isFetch() && b.queue.WaitingLocked().Bytes >= maxBufferedBytes:
	case plan.isFetch() && (room.Msgs <= 0 || p.account.asked > p.stale && time.Until(plan.deadline) <= 0):
		p.endLocked(nil)
	case room.Msgs > 0 && (!p.needAll || held.Msgs == 0) && b.drainCtx.Err() == nil:
		p.askLocked(room)
	}
}

func (p *pull) askLocked(room Amount) {
	plan, limit := &p.effective, p.limitLocked(room)
	if plan.Prompt && p.b.fetched.Msgs > 0 {
		plan.Prompt, plan.NoWait = false, true
	}
	r := nextRequest{
		Batch: limit.Msgs, MaxBytes: limit.Bytes,
		Expires: plan.Expiry, NoWait: plan.NoWait, Priority: plan.Priority,
	}
	if id := p.pin.Load(); id != nil {
		r.PinID = *id
	}
	if plan.isFetch() {
		r.Expires = min(r.Expires, max(time.Until(plan.deadline), time.Millisecond))
	}
	if plan.isFetch() && p.engine != nil && p.engine.OnList() { // so that it is filled; see ordered.Engine.Unfilled
		limit.Msgs = min(limit.Msgs, maxListBatch)
		r.Batch, r.Expires = limit.Msgs, max(r.Expires, fetchGrace/2)
	}
	wait := r.Expires + expiryGrace
	r.Heartbeat = min(plan.Heartbeat, r.Expires/2)
	if r.Heartbeat < MinHeartbeat || r.NoWait {
		r.Heartbeat = 0
	} else {
		wait = silenceTimeout(r.Heartbeat)
	}
	if r.NoWait {
		r.Expires, wait = 0, expiryGrace
	}
	r.NoWait = r.NoWait || plan.Prompt // with an expiry, a server waits for the first message

	sent := r
	if plan.scan > 0 && plan.scan <= r.Expires/2 {
		sent.Heartbeat = tighter(r.Heartbeat, plan.scan)
	}
	forBacklog := plan.Handlers > 0 && p.backlog > 0
	if forBacklog {
		sent.Expires, sent.Heartbeat = min(r.Expires, backlogExpiry), 0
	}
	body, err := json.Marshal(sent)
	if err == nil {
		err = p.b.js.Conn.Send(wire.Pub{Subject: p.subject, Reply: p.inbox + strconv.Itoa(p.account.asked+1), Data: body})
	}
	if err != nil {
		p.endLocked(err)
		return
	}
	now := time.Now()
	if p.account.isSettled() || r.Heartbeat == 0 {
		p.silence.Allow(wait)
	}
	if p.account.isSettled() && p.engine != nil {
		p.engine.Held(p.settledAt)
	}
	if p.account.isSettled() && p.backlog > 0 {
		p.timedFrom = now
	}
	if forBacklog {
		p.openBacklogRequestLocked(now)
	}
	p.last, p.backlog = r, 0
	p.account.ask(limit, now)
}
