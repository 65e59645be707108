package hawser

import (
	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/workers"
)

// background runs f on a worker.
func (nc *Conn) background(f func()) { nc.workers.Go(workers.Func(f)) }

// receive takes messages from readLoop.
func (s *Subscription) receive(list msgList) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		list.discard()
		return
	}
	s.route.dropping = s.route.dropping && s.pending.count > 0
	if s.ch == nil && s.admission == nil && s.withinLimitsLocked(list.tally) {
		s.pending.pushAll(list)
		s.setSlowLocked(false)
	} else {
		for m := list.pop(); m != nil; m = list.pop() {
			if s.admission == nil || s.admitLocked(m) {
				s.setSlowLocked(!s.acceptLocked(m))
			}
		}
	}
	s.checkQuotaLocked()
	s.arrivedLocked()
}

// ended takes the server's refusal of the subscription.
func (s *Subscription) ended(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reportFault(err)
	s.exhaustLocked(err)
	s.closeIfDoneLocked()
}

func (s *Subscription) acceptLocked(m *Msg) bool {
	switch {
	case s.ch != nil && s.stopAfter > 0 && s.delivered >= s.stopAfter:
		return true // beyond the quota, and so not wanted
	case s.ch != nil && offer(s.ch, m):
		s.delivered++
		return true
	case s.ch == nil && s.withinLimitsLocked(tallyOf(m)):
		s.pending.push(m)
		return true
	}
	s.route.dropping = true
	s.countDropLocked()
	return false
}

func (s *Subscription) countDropLocked() {
	s.dropped++
	s.nc.dropped.Add(1)
}

// pushCallbackLocked has f called in its turn, in place of a delivery.
func (s *Subscription) pushCallbackLocked(f func()) {
	s.pending.push(newCallback(f))
	if s.views != nil {
		s.views.queue.PushMark()
	}
}

// hasPendingLocked reports whether a message or a callback waits.
func (s *Subscription) hasPendingLocked() bool { return s.pending.head != nil || s.pending.count > 0 }

// setSlowLocked reports each run of drops once.
func (s *Subscription) setSlowLocked(slow bool) {
	if slow == s.slow {
		return
	}
	s.slow = slow
	if slow {
		s.slowUnreported = true
		s.reportFault(ErrSlowConsumer)
	}
	if !s.draining {
		announce(s.listeners, s.statusLocked())
	}
}

// checkQuotaLocked counts dropped messages too, as the server does.
func (s *Subscription) checkQuotaLocked() {
	if s.stopAfter == 0 || s.delivered+int64(s.pending.count+s.dropped) < s.stopAfter {
		return
	}
	switch s.source.(type) {
	case nil:
		s.nc.routes.unsubscribe(&s.route)
		s.exhaustLocked(ErrMaxMessages)
	case core.LimitedSource:
		if !s.exhausted {
			s.source.StopLocked(false)
		}
		s.exhaustLocked(ErrMaxMessages)
	}
}

func (s *Subscription) exhaustLocked(reason error) {
	if !s.exhausted && !s.closed {
		s.exhausted, s.endErr = true, reason
	}
}

// arrivedLocked follows any addition to the pending messages.
func (s *Subscription) arrivedLocked() {
	now := s.unfinishedLocked()
	s.peak = amount{max(s.peak.msgs, now.msgs), max(s.peak.bytes, now.bytes)}
	if s.hasPendingLocked() || s.slowUnreported {
		s.wakeLocked()
	}
	s.closeIfDoneLocked()
}

func (s *Subscription) wakeLocked() {
	switch {
	case !s.hasHandler():
		offer(s.ready, struct{}{})
	case !s.running:
		s.running = true
		s.nc.workers.Go((*delivery)(s))
	}
}

// nextLocked returns the next message or callback to hand over, or nil.
func (s *Subscription) nextLocked() *Msg {
	if s.quotaReachedLocked() {
		return nil
	}
	m := s.pending.pop()
	if m != nil && m.callback == nil {
		s.countDeliveryLocked()
	}
	return m
}

func (s *Subscription) countDeliveryLocked() {
	s.delivered++
	if s.source != nil {
		s.source.AdvanceLocked()
	}
}

func (s *Subscription) quotaReachedLocked() bool {
	return s.stopAfter > 0 && s.delivered >= s.stopAfter
}

// closeIfDoneLocked closes a subscription that has nothing left to do.
func (s *Subscription) closeIfDoneLocked() {
	switch {
	case s.closed || s.busyLocked():
	case s.quotaReachedLocked():
		s.completeLocked(ErrMaxMessages)
	case s.exhausted && !s.hasPendingLocked() && (s.leftovers().msgs == 0 || s.nc.IsDraining()):
		s.completeLocked(s.endErr)
	}
}

// completeLocked closes a subscription that has delivered all that it should.
func (s *Subscription) completeLocked(reason error) {
	if s.draining && s.consumer != nil && !s.keepsConsumerLocked() {
		acked := s.delivered > 0 && !s.consumer.acksNone
		s.pending.push(newCallback(func() { s.reportRelease(s.consumer.release(acked)) }))
	}
	s.closeLocked(reason)
}

func (s *Subscription) closeLocked(reason error) {
	s.closed, s.endErr = true, reason
	if s.source != nil {
		s.source.StopLocked(true)
	}
	if s.consumer != nil {
		s.consumer.closedLocked()
	}
	s.nc.routes.removeSubscription(s)
	s.pending.discard()
	if s.views != nil {
		s.views.queue.Clear()
	}
	announce(s.listeners, SubscriptionClosed)
	for ch := range s.listeners {
		close(ch)
	}
	s.listeners = nil
	offer(s.ready, struct{}{})
	s.idleLocked()
}

// busyLocked reports whether a handler runs, or is about to.
func (s *Subscription) busyLocked() bool {
	return s.running || s.concurrent != nil && s.concurrent.held > 0
}

// idleLocked follows whatever may have left s with nothing to do.
func (s *Subscription) idleLocked() {
	switch {
	case s.busyLocked():
	case s.closed:
		s.finishCloseLocked()
	default:
		if s.source != nil {
			s.source.AdvanceLocked()
		}
		s.closeIfDoneLocked()
	}
}

// finishCloseLocked runs once, when s is closed and its last handler has returned. Callbacks
// are still due: a Barrier must not wait for ever.
func (s *Subscription) finishCloseLocked() {
	callbacks, onClosed := s.pending.take(), s.onClosed
	if callbacks.head == nil && onClosed == nil && s.observer == nil {
		s.nc.routes.release(s)
		return
	}
	if onClosed != nil {
		callbacks.push(newCallback(func() { onClosed(s.route.subject) }))
	}
	var finish func()
	finish = func() {
		s.guard(func() {
			for m := callbacks.pop(); m != nil; m = callbacks.pop() {
				m.callback()
			}
		}, func() { s.nc.background(finish) })
		if s.observer != nil {
			s.observer.Ended()
		}
		s.nc.routes.release(s)
	}
	s.nc.background(finish)
}

// guard is workers.Guard that also tells the ErrorHandler.
func (s *Subscription) guard(f, exited func()) {
	workers.Guard(f, func() {
		s.nc.report(s, workers.ErrGoexit)
		exited()
	})
}

// delivery is a Subscription seen as the task of calling its handler.
type delivery Subscription

// Run delivers until nothing is pending.
func (d *delivery) Run() {
	s := (*Subscription)(d)
	s.guard(s.deliverPending, func() { s.nc.workers.Go(d) })
}

func (s *Subscription) deliverPending() {
	if s.views != nil {
		s.deliverViews()
		return
	}
	for m := s.nextForHandler(); m != nil; m = s.nextForHandler() {
		switch {
		case s.concurrent != nil:
			s.concurrent.dispatch(m)
		case m.callback != nil:
			m.callback()
		default:
			s.handler(m)
		}
	}
}

func (s *Subscription) nextForHandler() (m *Msg) {
	s.mu.Lock()
	switch s.handling = (amount{}); {
	case s.closed:
	case s.concurrent != nil:
		m = s.concurrent.nextLocked()
	default:
		if m = s.nextLocked(); m != nil && m.callback == nil && !s.byHandle {
			s.handling = amount{1, int(m.size)}
		}
	}
	if m == nil {
		s.running = false
		s.idleLocked()
	}
	s.mu.Unlock()
	return m
}
