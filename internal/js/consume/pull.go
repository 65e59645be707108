package consume

import (
	"errors"
	"math"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/ordered"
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

	// Guarded by b.mu.
	effective   Plan
	subject     string
	inbox       string          // a reply subject is this and the number of the request
	in          core.Inbox      // nil without a link
	drained     <-chan struct{} // set if it has been unsubscribed without discarding
	stale       int             // requests up to this one are off the account
	moved       bool            // the link was left on purpose
	inOrder     bool            // heartbeats tell where the consumer is; not so while it times a replay
	over        bool            // it asks for no more
	closed      bool            // it takes no more
	outstanding Amount
	last        nextRequest
	asked       int       // requests so far
	got         int       // deliveries since the last request
	needAll     bool      // the next message is too large for a partly full buffer
	askedAt     time.Time // of the last request
	cleared     int       // requests up to this one are used up, whatever their status says
	oversized   bool      // the next message is too large for a window, and is asked for alone
	// A consumer that is sending the last message of each subject loses one that does
	// not fit a request's max_bytes. Until it sends a later message than its own
	// creation, bytes are asked for as a number of the largest message so far.
	snapshotUntil time.Time
	largest       int
	worked        bool        // the consumer has shown that it lives
	silence       api.Silence // counts only while something is outstanding
}

// startPull makes the first request. Its errors come from watch.
func (b *Buffer) startPull(info *api.ConsumerInfo, plan Plan, pin *atomic.Pointer[string], engine *ordered.Engine) *pull {
	p := b.newPull(plan, pin, engine)
	p.begin(info)
	return p
}

func (b *Buffer) newPull(plan Plan, pin *atomic.Pointer[string], engine *ordered.Engine) *pull {
	return &pull{b: b, requested: plan, pin: pin, engine: engine, result: make(chan error, 1), silence: api.NewSilence()}
}

func (p *pull) begin(info *api.ConsumerInfo) {
	b := p.b
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.drainCtx.Err() != nil {
		return
	}
	p.effective, p.subject = p.requested.within(&info.Config), b.js.Prefix+api.EndpointMsgNext+info.Stream+"."+info.Name
	p.over, p.worked, p.moved, p.outstanding, p.stale = false, false, false, Amount{}, p.asked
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
	b.source = p
	p.advanceLocked()
}

// finish closes the inbox. It first lets what is on its way arrive, which would
// otherwise come again only after its AckWait, unless the link is in doubt.
func (p *pull) finish(linkInDoubt bool) {
	b := p.b
	b.mu.Lock()
	p.over = true
	var drained <-chan struct{}
	if p.in != nil && (p.outstanding.Msgs > 0 || p.stale > 0) && !linkInDoubt {
		drained = p.in.Drain()
	}
	b.mu.Unlock()
	if drained != nil && (!p.requested.isFetch() || b.js.Conn.AwaitBacklog(b.stopCtx, fetchGrace)) {
		select {
		case <-drained:
		case <-b.stopCtx.Done():
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	p.unsubscribeLocked(true)
}

func (p *pull) hasWorked() bool {
	p.b.mu.Lock()
	defer p.b.mu.Unlock()
	return p.worked
}

func (p *pull) Ended(err error) {
	p.b.mu.Lock()
	defer p.b.mu.Unlock()
	p.in, p.outstanding, p.moved = nil, Amount{}, errors.Is(err, core.ErrMoved)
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
	p.over, p.closed = true, p.closed || discard
	switch {
	case p.in == nil:
	case p.closed:
		p.in.Close()
	default:
		p.drained = p.in.Drain()
	}
}

func (p *pull) deliveredLocked(raw *core.Msg) {
	b := p.b
	m := b.newMsgLocked(raw)
	p.got, p.worked, p.needAll = p.got+1, true, false
	if !p.snapshotUntil.IsZero() {
		p.largest = max(p.largest, int(m.size))
		if ack, _ := api.ParseAck(raw.Reply); int64(ack.UnixNano) > p.snapshotUntil.UnixNano() {
			p.snapshotUntil = time.Time{}
		}
	}
	p.receivedLocked(Amount{1, int(m.size)})
	if raw.Header != nil || raw.HeaderLen > 0 {
		p.notePinLocked(raw)
	}
	switch {
	case b.quota == 0 || b.capacity > 0 && b.held.Msgs == b.capacity || b.held.Msgs > 2*MaxBatch:
		// More than was asked for. Unacknowledged, it will come again.
	case p.engine == nil || p.admitLocked(raw):
		b.addLocked(m)
	}
}

func (p *pull) notePinLocked(m *core.Msg) {
	const key = "Nats-Pin-Id"
	id := m.Header.Get(key)
	if borrowed := wire.FindHeader(m.RawHeader(), key); borrowed != nil && string(borrowed) != p.last.PinID {
		id = string(borrowed)
	}
	if id != "" && id != p.last.PinID {
		p.pin.Store(new(id))
	}
}

func (p *pull) admitLocked(m *core.Msg) bool {
	ack, _ := api.ParseAck(m.Reply) // the zero value shows as a gap
	if p.engine.Admit(ordered.DeliveryOf(m.Subject, ack)) {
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

func (p *pull) Borrows(reply []byte) bool { return p.b.views != nil && len(reply) > 0 }

func (p *pull) Receive(msgs []core.Msg) {
	b := p.b
	b.mu.Lock()
	defer b.mu.Unlock()
	for i := range msgs {
		switch m := &msgs[i]; {
		case p.closed:
			return
		case m.Reply != "": // a stored message can carry any status
			p.deliveredLocked(m)
		case !p.over:
			p.statusLocked(int(m.Status), m)
		}
	}
	p.silence.Extend(silenceTimeout(p.last.Heartbeat))
	p.advanceLocked()
	b.reader.wakeLocked()
}
