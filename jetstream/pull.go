package jetstream

import (
	"errors"
	"iter"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/bridge"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/ordered"
)

// A pull keeps a session supplied from one consumer. Fetch, Next, Messages and
// Consume all use it.
//
// When anything goes wrong, its account of what the server owes is worthless,
// and it begins anew. The inbox stays for as long as the link does, since the
// server may have chosen it for a message that is still to come.
type pull struct {
	s      *session
	wish   pullPlan // before the consumer's limits
	pin    *atomic.Pointer[string]
	engine *ordered.Engine // nil unless the consumer is ordered
	result chan error      // takes the first reason to end

	// Guarded by s.mu.
	plan      pullPlan
	subject   string
	inbox     string       // a reply subject is this and the number of the request
	in        bridge.Inbox // nil without a link
	stale     int          // requests up to this one are off the account
	moved     bool         // the link was left on purpose
	inOrder   bool         // heartbeats tell where the consumer is; not so while it times a replay
	over      bool         // it asks for no more
	closed    bool         // it takes no more
	owed      amount
	last      nextRequest
	asked     int       // requests so far
	got       int       // deliveries since the last request
	needAll   bool      // the next message is too large for a partly full buffer
	askedAt   time.Time // of the last request
	cleared   int       // requests up to this one are used up, whatever their status says
	oversized bool      // the next message is too large for a window, and is asked for alone
	// A consumer that is sending the last message of each subject loses one that does
	// not fit a request's max_bytes. Until it sends a later message than its own
	// creation, bytes are asked for as a number of the largest message so far.
	snapshotUntil time.Time
	largest       int
	worked        bool        // the consumer has shown that it lives
	silence       api.Silence // counts only while something is owed
}

// startPull makes the first request. Its errors come from watch.
func (s *session) startPull(info *ConsumerInfo, plan pullPlan, pin *atomic.Pointer[string], engine *ordered.Engine) *pull {
	p := &pull{s: s, wish: plan, pin: pin, engine: engine, result: make(chan error, 1), silence: api.NewSilence()}
	p.begin(info)
	return p
}

func (p *pull) begin(info *ConsumerInfo) {
	s := p.s
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.wanted.Err() != nil {
		return
	}
	p.plan, p.subject = p.wish.within(&info.Config), s.js.prefix+"CONSUMER.MSG.NEXT."+info.Stream+"."+info.Name
	p.over, p.worked, p.moved, p.owed, p.stale = false, false, false, amount{}, p.asked
	p.snapshotUntil = time.Time{}
	if info.Config.DeliverPolicy == DeliverLastPerSubjectPolicy {
		p.snapshotUntil = info.Created
	}
	p.inOrder = info.Config.ReplayPolicy == ReplayInstantPolicy
	if p.in == nil {
		var err error
		p.inbox = s.js.nc.NewInbox() + "."
		if p.in, err = s.js.port.Listen(p.inbox+"*", "", true, p); err != nil {
			p.end(err)
			return
		}
	}
	s.feed = p
	p.advance()
}

// finish closes the inbox. It first lets what is on its way arrive, which would
// otherwise come again only after its AckWait, unless the link is in doubt.
func (p *pull) finish(linkInDoubt bool) {
	s := p.s
	s.mu.Lock()
	p.over = true
	var drained <-chan struct{}
	if p.in != nil && (p.owed.msgs > 0 || p.stale > 0) && !linkInDoubt {
		drained = p.in.Drain()
	}
	s.mu.Unlock()
	if drained != nil && (!p.wish.isFetch() || s.js.backlog(s.alive, fetchGrace)) {
		select {
		case <-drained:
		case <-s.alive.Done():
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	p.halt(true)
}

func (p *pull) hasWorked() bool {
	p.s.mu.Lock()
	defer p.s.mu.Unlock()
	return p.worked
}

func (p *pull) Ended(err error) {
	p.s.mu.Lock()
	defer p.s.mu.Unlock()
	p.in, p.owed, p.moved = nil, amount{}, errors.Is(err, bridge.ErrMoved)
	if p.moved {
		err = hawser.ErrDisconnected
	}
	p.end(err)
}

func (p *pull) Receive(msgs iter.Seq2[*hawser.Msg, int]) {
	s := p.s
	s.mu.Lock()
	defer s.mu.Unlock()
	for m, status := range msgs {
		switch {
		case p.closed:
			return
		case m.Reply != "": // a stored message can carry any status
			p.take(m)
		case !p.over:
			p.status(status, m)
		}
	}
	p.silence.Extend(patienceFor(p.last.Heartbeat))
	p.advance()
	s.wake()
}

// The methods below need s.mu.

func (p *pull) end(err error) {
	if !p.over {
		p.over = true
		p.result <- err
	}
}

func (p *pull) halt(discard bool) {
	p.over, p.closed = true, p.closed || discard
	switch {
	case p.in == nil:
	case p.closed:
		p.in.Close()
	default:
		p.in.Drain()
	}
}

func (p *pull) take(raw *hawser.Msg) {
	s := p.s
	m := s.slab.wrap(s, raw)
	p.got, p.worked, p.needAll = p.got+1, true, false
	if !p.snapshotUntil.IsZero() {
		p.largest = max(p.largest, int(m.size))
		if ack, _ := api.ParseAck(raw.Reply); int64(ack.UnixNano) > p.snapshotUntil.UnixNano() {
			p.snapshotUntil = time.Time{}
		}
	}
	p.repaid(amount{1, int(m.size)})
	if raw.Header != nil {
		if id := raw.Header.Get("Nats-Pin-Id"); id != "" && id != p.last.PinID {
			p.pin.Store(&id)
		}
	}
	switch {
	case s.quota == 0 || s.batch != nil && s.held.msgs == cap(s.batch) || s.held.msgs > 2*maxBatch:
		// More than was asked for. Unacknowledged, it will come again.
	case p.engine == nil || p.admit(raw):
		s.accept(m)
	}
}

func (p *pull) admit(m *hawser.Msg) bool {
	ack, _ := api.ParseAck(m.Reply) // the zero value shows as a gap
	if p.engine.Admit(ordered.DeliveryOf(m.Subject, ack)) {
		return true
	}
	p.endIfResetIsDue()
	return false
}

func (p *pull) endIfResetIsDue() {
	if p.engine.Due() {
		p.end(ErrOrderedConsumerReset)
	}
}
