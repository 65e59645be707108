package hawser

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/outbound"
	"github.com/hawser/hawser/internal/wire"
)

// A receiver takes the messages of a route. Its methods are called without
// locks, mostly by readLoop, so they must not block or run user code.
type receiver interface {
	receive(msgList)
	// ended says that the server will send no more, and why.
	ended(error)
}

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
	to             receiver
	engine         core.Receiver // if set, it takes the place of to
	borrower       core.Borrower // engine, if it is one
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

// end says that the server will send no more, and why.
func (r *route) end(err error) {
	if r.engine != nil {
		r.engine.Ended(err)
	} else {
		r.to.ended(err)
	}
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
			if r.base = r.received.Load(); r.limit > 0 {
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
	left, reason, inOrder := &dropped{nc: t.nc}, ErrDisconnected, l.isLeftInOrderLocked()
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
