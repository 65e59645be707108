package jetstream

import (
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
		p.owed = amount{}
	}
}

// advance asks for more if the plan says so.
func (p *pull) advance() {
	s, plan := p.s, &p.plan
	if s.held.msgs+p.owed.msgs > plan.low.msgs || p.over || s.dormant || p.owed.msgs > 0 && !plan.overlap {
		return
	}
	room := amount{msgs: min(plan.buffer.msgs-s.held.msgs, s.quota) - p.owed.msgs}
	if plan.buffer.bytes > 0 {
		if room.bytes = plan.buffer.bytes - s.held.bytes; room.bytes <= 0 || s.held.bytes > plan.low.bytes {
			room.msgs = 0
		}
	}
	switch {
	case room.msgs <= 0 && plan.isFetch():
		p.end(nil)
	case room.msgs > 0 && (!p.needAll || s.held.msgs == 0) && s.wanted.Err() == nil:
		p.ask(room)
	}
}

func (p *pull) ask(room amount) {
	plan := &p.plan
	r := nextRequest{
		Batch: tighter(room.msgs, plan.perPull.msgs), MaxBytes: tighter(room.bytes, plan.perPull.bytes),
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
	p.owed, p.last, p.asked, p.got = amount{p.owed.msgs + r.Batch, r.MaxBytes}, r, p.asked+1, 0
}
