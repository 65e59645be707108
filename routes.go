package hawser

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/outbound"
	"github.com/hawser/hawser/internal/pending"
	"github.com/hawser/hawser/internal/wait"
	"github.com/hawser/hawser/internal/wire"
)

// deliveryMode says when a route's messages are handed over.
type deliveryMode uint8

const (
	perRead     deliveryMode = iota // together, after each read
	perReadLast                     // likewise, but after those of perRead routes
	perMessage                      // at once, which keeps the order across routes
)

// A route is one SUB on the wire.
type route struct {
	subject, queue string
	sub            *Subscription // what its messages name as their Sub
	to             core.Receiver
	mode           deliveryMode
	linkBound      bool // it ends with its link, instead of being sent again

	// Guarded by routeTable.mu.
	listening bool // the server should have it
	sid       uint64
	limit     int64 // the total after which the server ends it; 0 for none
	base      int64 // received on earlier links

	received atomic.Int64
	// Its receiver has dropped a message, and still holds others. Owned by readLoop.
	dropping bool
}

// routeTable knows what the server should send, and who takes it.
type routeTable struct {
	nc *Conn

	mu      sync.Mutex
	bySID   map[uint64]*route
	lastSID uint64
	subs    subscriptionSet
}

func (t *routeTable) init(nc *Conn) {
	t.nc, t.bySID = nc, make(map[uint64]*route)
	t.subs.init()
}

func (t *routeTable) find(sid uint64) *route {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.bySID[sid]
}

func (t *routeTable) isEmpty() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.bySID) == 0
}

// add gives r a sid and subscribes.
func (t *routeTable) add(r *route) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.addLocked(r)
}

func (t *routeTable) addLocked(r *route) error {
	if t.subs.closed {
		return ErrConnectionClosed
	}
	if wire.SubArgsLen(r.subject, r.queue, t.lastSID+1) > t.nc.opts.MaxControlLine {
		return ErrMaxControlLine
	}
	t.lastSID++
	r.sid, r.listening = t.lastSID, true
	t.bySID[r.sid] = r
	t.nc.out.Subscribe(r.onWire())
	return nil
}

// endAfter has the server end r once it has sent so many messages in all.
func (t *routeTable) endAfter(r *route, total int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if r.listening {
		r.limit = total
		t.nc.out.Unsubscribe(r.sid, total-r.base)
	}
}

// unsubscribe unsubscribes r, but still routes the messages that are on their way.
func (t *routeTable) unsubscribe(r *route) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.unsubscribeLocked(r)
}

func (t *routeTable) unsubscribeLocked(r *route) {
	if r.listening && !r.limitReached() && !t.subs.closed {
		t.nc.out.Unsubscribe(r.sid, 0)
	}
	r.listening = false
}

// resubscribe subscribes r again, unless it has ended.
func (t *routeTable) resubscribe(r *route) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.bySID[r.sid] == r && !r.listening {
		r.listening = true
		t.nc.out.Subscribe(r.onWire())
	}
}

func (r *route) onWire() outbound.Sub {
	return outbound.Sub{Subject: r.subject, Queue: r.queue, SID: r.sid}
}

func (r *route) limitReached() bool { return r.limit > 0 && r.received.Load() >= r.limit }

// remove unsubscribes r and forgets it. Messages that readLoop has already
// parsed may still reach its receiver.
func (t *routeTable) remove(r *route) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.unsubscribeLocked(r)
	delete(t.bySID, r.sid)
}

func (t *routeTable) forgetLocked(r *route) {
	r.listening = false
	delete(t.bySID, r.sid)
}

// attach starts l with every live route, ahead of the queued publishes.
func (t *routeTable) attach(l *link) *dropped {
	t.mu.Lock()
	defer t.mu.Unlock()
	a := outbound.Attachment{Limits: l.info.limits(), ConnectLen: l.connectLen, Fail: l.failOverdue}
	for _, sid := range slices.Sorted(maps.Keys(t.bySID)) {
		if r := t.bySID[sid]; r.listening && !r.limitReached() {
			sub := r.onWire()
			r.base = r.received.Load()
			if r.limit > 0 {
				sub.Max = r.limit - r.base
			}
			a.Subs = append(a.Subs, sub)
		}
	}
	left := &dropped{nc: t.nc}
	t.nc.out.Attach(l.Link, a, left)
	return left
}

// stopWork stops what comes by l and could go elsewhere or wait: queue work and
// the deliveries of consumers. The next link takes it up again.
func (t *routeTable) stopWork(l *link) {
	t.mu.Lock()
	defer t.mu.Unlock()
	var sids []uint64
	for sid, r := range t.bySID {
		if r.listening && (r.queue != "" || r.linkBound) {
			sids = append(sids, sid)
		}
	}
	t.nc.out.UnsubscribeOn(l.Link, sids)
}

// detach ends what depended on l.
func (t *routeTable) detach(l *link, cause error) *dropped {
	t.mu.Lock()
	defer t.mu.Unlock()
	left := &dropped{nc: t.nc}
	reason, inOrder := ErrDisconnected, l.isLeftInOrderLocked()
	if inOrder {
		reason = fmt.Errorf("%w: %w", ErrDisconnected, core.ErrMoved)
	}
	for _, r := range t.bySID {
		if r.linkBound {
			left.EndSub(r.sid, reason)
		}
	}
	t.nc.out.Detach(l.Link, cause, inOrder, left)
	return left
}

// removeRefused forgets and returns the route that e is about, or nil if there is
// none or it has ended already.
func (t *routeTable) removeRefused(l *link, e *ServerError) *route {
	t.mu.Lock()
	defer t.mu.Unlock()
	r := t.bySID[e.sid]
	if e.sid == 0 {
		r = t.bySID[t.nc.out.NextUnconfirmedSub(l.Link)]
	}
	switch {
	case r == nil:
		return nil
	case e.kind.denies == deniesNothing:
		// The server may have it all the same: a lowered limit gives this -ERR unasked.
		t.unsubscribeLocked(r)
	case e.Subject != r.subject:
		return nil
	}
	t.forgetLocked(r)
	return r
}

// subscriptionSet tracks what a drain waits for, under routeTable.mu.
type subscriptionSet struct {
	open    map[*Subscription]struct{}
	members map[core.Member]core.Phase
	phases  [core.PhaseCount]drainPhase
	closed  bool
}

// A drainPhase counts the subscriptions and members that end in one phase of a drain.
type drainPhase struct {
	busy  int           // members, and subscriptions that are open or whose handler still runs
	idle  chan struct{} // closed when busy reaches 0
	begun bool          // no more are accepted
}

func (set *subscriptionSet) init() {
	set.open, set.members = make(map[*Subscription]struct{}), make(map[core.Member]core.Phase)
}

func (set *subscriptionSet) refusal(phase core.Phase) error {
	switch {
	case set.closed:
		return ErrConnectionClosed
	case set.phases[phase].begun:
		return ErrConnectionDraining
	}
	return nil
}

func (p *drainPhase) release() {
	p.busy--
	if p.busy == 0 && p.idle != nil {
		close(p.idle)
		p.idle = nil
	}
}

// addSubscription adds s, and with onWire its route too.
func (t *routeTable) addSubscription(s *Subscription, onWire bool) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.subs.refusal(s.phase()); err != nil {
		return err
	}
	if onWire {
		if err := t.addLocked(&s.route); err != nil {
			return err
		}
	}
	t.subs.open[s] = struct{}{}
	t.subs.phases[s.phase()].busy++
	return nil
}

// removeSubscription removes s, which stays busy until release.
func (t *routeTable) removeSubscription(s *Subscription) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.forgetLocked(&s.route)
	delete(t.subs.open, s)
}

func (t *routeTable) release(s *Subscription) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.subs.phases[s.phase()].release()
}

// join counts m as busy until leave.
func (t *routeTable) join(m core.Member, phase core.Phase) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	err := t.subs.refusal(phase)
	if err == nil {
		t.subs.members[m] = phase
		t.subs.phases[phase].busy++
	}
	return err
}

func (t *routeTable) leave(m core.Member) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if phase, ok := t.subs.members[m]; ok {
		delete(t.subs.members, m)
		t.subs.phases[phase].release()
	}
}

// hold makes a drain wait in the given phase until release is called, which is never nil.
func (t *routeTable) hold(phase core.Phase) (release func(), _ error) {
	h := new(heldPhase)
	return func() { t.leave(h) }, t.join(h, phase)
}

type heldPhase struct{ _ byte } // so that each has an address of its own

func (*heldPhase) ConnDraining() {}
func (*heldPhase) ConnClosed()   {}

// beginPhase refuses newcomers to a phase, and returns those that it has.
func (t *routeTable) beginPhase(phase core.Phase) (subs []*Subscription, members []core.Member) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.subs.phases[phase].begun = true
	for s := range t.subs.open {
		if s.phase() == phase {
			subs = append(subs, s)
		}
	}
	for m, p := range t.subs.members {
		if p == phase {
			members = append(members, m)
		}
	}
	return subs, members
}

// whenIdle returns a channel that is closed once nothing of a phase is busy.
func (t *routeTable) whenIdle(phase core.Phase) <-chan struct{} {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := &t.subs.phases[phase]
	return wait.Signal(p.busy == 0, &p.idle)
}

// refuseAll makes subscribing and joining fail from now on.
func (t *routeTable) refuseAll() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.subs.closed = true
}

func (t *routeTable) subscriptions() []*Subscription {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Keys(t.subs.open))
}

func (t *routeTable) members() []core.Member {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Keys(t.subs.members))
}

// countSubscriptions includes the engine's reads, which are subscriptions in nats.go.
func (t *routeTable) countSubscriptions() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	count := len(t.subs.open)
	for m := range t.subs.members {
		if _, ok := m.(*pending.Reader); ok {
			count++
		}
	}
	return count
}
