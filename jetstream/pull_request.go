package jetstream

import (
	"cmp"
	"encoding/json"
	"strconv"
	"time"
)

// nextRequest is the body of a pull.
type nextRequest struct {
	Batch     int           `json:"batch"`
	MaxBytes  int           `json:"max_bytes,omitempty"`
	Expires   time.Duration `json:"expires,omitempty"`
	Heartbeat time.Duration `json:"idle_heartbeat,omitempty"`
	NoWait    bool          `json:"no_wait,omitempty"`
	PinID     string        `json:"id,omitempty"`
	pullPriority
}

// The methods below need s.mu.

// repaid lowers the debt. A request ends as soon as either of its parts is used up.
func (p *pull) repaid(a amount) {
	p.owed = amount{p.owed.msgs - a.msgs, p.owed.bytes - a.bytes}
	if p.owed.msgs <= 0 || p.last.MaxBytes > 0 && p.owed.bytes <= 0 {
		p.owed, p.cleared = amount{}, p.asked
	}
}

// mayOverlap reports whether a request may be made while another waits.
func (p *pull) mayOverlap() bool {
	return p.plan.overlap && p.last.MaxBytes > 0 && !p.oversized && p.owed.bytes <= p.window()
}

func (p *pull) window() int { return tighter(p.s.js.pullWindow.size(), p.plan.perPull.bytes) }

// limit returns the counts of a request for room.
func (p *pull) limit(room amount) amount {
	limit := amount{tighter(room.msgs, p.plan.perPull.msgs), tighter(room.bytes, p.plan.perPull.bytes)}
	if p.plan.windowed {
		limit.bytes = p.window()
	}
	switch {
	case p.oversized, p.plan.windowed && limit.msgs == 1 && p.owed.msgs == 0:
		p.oversized = false
		return amount{msgs: 1}
	case !p.snapshotUntil.IsZero():
		size := cmp.Or(p.largest, int(p.s.js.nc.MaxPayload()), 1)
		return amount{msgs: min(limit.msgs, max(limit.bytes/size, 1))}
	}
	return limit
}

// advance asks for more if the plan says so.
func (p *pull) advance() {
	s, plan := p.s, &p.plan
	if s.held.msgs+p.owed.msgs > plan.low.msgs || p.over || s.dormant || p.owed.msgs > 0 && !p.mayOverlap() {
		return
	}
	room := amount{msgs: min(plan.buffer.msgs-s.held.msgs, s.quota) - p.owed.msgs}
	if plan.buffer.bytes > 0 {
		if room.bytes = plan.buffer.bytes - s.held.bytes; room.bytes <= 0 || s.held.bytes > plan.low.bytes {
			room.msgs = 0
		}
	}
	switch {
	case plan.windowed && !plan.isFetch() && s.held.bytes-s.inHand.bytes >= maxBufferedBytes:
	case plan.isFetch() && (room.msgs <= 0 || p.asked > p.stale && time.Until(plan.deadline) <= 0):
		p.end(nil)
	case room.msgs > 0 && (!p.needAll || s.held.msgs == 0) && s.wanted.Err() == nil:
		p.ask(room)
	}
}

func (p *pull) ask(room amount) {
	plan, limit := &p.plan, p.limit(room)
	r := nextRequest{
		Batch: limit.msgs, MaxBytes: limit.bytes,
		Expires: plan.expiry, NoWait: plan.noWait, pullPriority: plan.priority,
	}
	if id := p.pin.Load(); id != nil {
		r.PinID = *id
	}
	if plan.isFetch() {
		r.Expires = min(r.Expires, max(time.Until(plan.deadline), time.Millisecond))
	}
	wait := r.Expires + expiryGrace
	if r.Heartbeat = min(plan.heartbeat, r.Expires/2); r.Heartbeat < minHeartbeat || r.NoWait {
		r.Heartbeat = 0
	} else {
		wait = patienceFor(r.Heartbeat)
	}
	if r.NoWait {
		r.Expires, wait = 0, expiryGrace
	}

	body, err := json.Marshal(r)
	if err == nil {
		err = p.s.js.port.Send(p.subject, p.inbox+strconv.Itoa(p.asked+1), body)
	}
	if err != nil {
		p.end(err)
		return
	}
	if p.owed.msgs == 0 || r.Heartbeat == 0 {
		p.silence.Allow(wait)
	}
	p.owed, p.last, p.asked, p.got = amount{p.owed.msgs + r.Batch, p.owed.bytes + r.MaxBytes}, r, p.asked+1, 0
	p.askedAt = time.Now()
}
