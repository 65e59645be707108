package hawser

import (
	"context"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/view"
)

// SubscribeView is [Conn.Subscribe] without an allocation per message. In return, h
// must not keep its [MsgView], nor any slice from it, once it has returned.
//
// Pending limits, drops, [Subscription.Drain] and [Conn.Shutdown] work as for any
// subscription.
func (nc *Conn) SubscribeView(subj string, h func(*MsgView)) (*Subscription, error) {
	return nc.QueueSubscribeView(subj, "", h)
}

// QueueSubscribeView is [Conn.SubscribeView] in a queue group.
func (nc *Conn) QueueSubscribeView(subj, queue string, h func(*MsgView)) (*Subscription, error) {
	return nc.subscribe(&Subscription{Subject: subj, Queue: queue, kind: AsyncSubscription, views: newViewDelivery(h)})
}

// SubscribeOrderedView is [Conn.SubscribeOrdered] for a handler like that of
// [Conn.SubscribeView].
func (nc *Conn) SubscribeOrderedView(ctx context.Context, cfg OrderedConfig, h func(*MsgView)) (*Subscription, error) {
	if h == nil {
		return nil, ErrBadSubscription
	}
	return nc.subscribeOrdered(ctx, cfg, &Subscription{kind: AsyncSubscription, views: newViewDelivery(h)})
}

// viewDelivery has the pending messages of a subscription, whose own list then
// has only their tally and the callbacks. The queue has a mark for each of those.
type viewDelivery struct {
	queue  view.Queue // guarded by Subscription.mu
	handle func(*view.Msg)
}

func newViewDelivery(h func(*MsgView)) *viewDelivery {
	if h == nil {
		return nil
	}
	return &viewDelivery{handle: func(m *view.Msg) { h((*MsgView)(m)) }}
}

// viewSubscription is a Subscription seen as a core.Receiver, a core.Borrower and a view.Origin.
type viewSubscription Subscription

func (*viewSubscription) Borrows([]byte) bool { return true }
func (v *viewSubscription) Ended(err error)   { (*Subscription)(v).ended(err) }
func (*viewSubscription) Lends()              {}

func (v *viewSubscription) Receive(msgs []core.Msg) {
	s := (*Subscription)(v)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return
	}
	for i := range msgs {
		fits := s.withinLimitsLocked(viewTally(&msgs[i]))
		if fits {
			s.pushViewLocked(&msgs[i])
		} else {
			s.countDropLocked()
		}
		s.setSlowLocked(!fits)
	}
	s.checkQuotaLocked()
	s.arrivedLocked()
}

func viewTally(m *core.Msg) tally { return tally{1, int(m.BodyLen), view.Footprint(m)} }

func (s *Subscription) pushViewLocked(m *core.Msg) {
	if !s.closed {
		s.views.queue.Push(m)
		s.pending.add(viewTally(m))
	}
}

func (s *Subscription) deliverViews() {
	for {
		switch m, callback := s.nextView(); {
		case m != nil:
			m.Lend((*viewSubscription)(s), s.views.handle)
		case callback != nil:
			callback()
		default:
			return
		}
	}
}

// nextView is nextForHandler for views.
func (s *Subscription) nextView() (m *view.Msg, callback func()) {
	s.mu.Lock()
	found := false
	if s.handling = (amount{}); !s.closed && !s.quotaReachedLocked() {
		m, found = s.views.queue.Pop()
	}
	switch {
	case m != nil:
		body, footprint := m.Sizes()
		s.pending.subtract(tally{1, body, footprint})
		s.handling = amount{1, body}
		s.countDeliveryLocked()
	case found:
		callback = s.pending.pop().callback
	default:
		s.running = false
		s.idleLocked()
	}
	s.mu.Unlock()
	return m, callback
}
