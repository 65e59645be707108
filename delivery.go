package hawser

import "github.com/hawser/hawser/internal/workers"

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
	if s.ch == nil && s.within(list.tally) {
		s.pending.pushAll(list)
		s.setSlow(false)
	} else {
		for m := list.pop(); m != nil; m = list.pop() {
			s.setSlow(!s.accept(m))
		}
	}
	s.checkQuota()
	s.arrived()
}

// ended takes the server's refusal of the subscription.
func (s *Subscription) ended(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reportFault(err)
	s.exhaust(err)
	s.settle()
}

// The methods below need s.mu.

func (s *Subscription) accept(m *Msg) bool {
	switch {
	case s.ch != nil && s.stopAfter > 0 && s.delivered >= s.stopAfter:
		return true // beyond the quota, and so not wanted
	case s.ch != nil && offer(s.ch, m):
		s.delivered++
		return true
	case s.ch == nil && s.within(tallyOf(m)):
		s.pending.push(m)
		return true
	}
	s.dropped++
	s.route.dropping = true
	s.nc.dropped.Add(1)
	return false
}

// setSlow reports each run of drops once.
func (s *Subscription) setSlow(slow bool) {
	if slow == s.slow {
		return
	}
	s.slow = slow
	if slow {
		s.slowUntold = true
		s.reportFault(ErrSlowConsumer)
	}
	if !s.draining {
		announce(s.listeners, s.status())
	}
}

// checkQuota counts dropped messages too, as the server does.
func (s *Subscription) checkQuota() {
	if s.stopAfter > 0 && s.delivered+int64(s.pending.count+s.dropped) >= s.stopAfter && s.source == nil {
		s.nc.routes.mute(&s.route)
		s.exhaust(ErrMaxMessages)
	}
}

func (s *Subscription) exhaust(reason error) {
	if !s.exhausted && !s.closed {
		s.exhausted, s.endErr = true, reason
	}
}

// arrived follows any addition to the pending messages.
func (s *Subscription) arrived() {
	s.peak = amount{max(s.peak.msgs, s.pending.count), max(s.peak.bytes, s.pending.bytes)}
	if s.pending.head != nil || s.slowUntold {
		s.wake()
	}
	s.settle()
}

func (s *Subscription) wake() {
	switch {
	case s.kind != AsyncSubscription:
		offer(s.ready, struct{}{})
	case !s.running:
		s.running = true
		s.nc.workers.Go((*delivery)(s))
	}
}

// next returns the next message or note to hand over, or nil.
func (s *Subscription) next() *Msg {
	if s.quotaReached() {
		return nil
	}
	m := s.pending.pop()
	if m != nil && m.note == nil {
		s.delivered++
		if s.source != nil {
			s.source.AdvanceLocked()
		}
	}
	return m
}

func (s *Subscription) quotaReached() bool { return s.stopAfter > 0 && s.delivered >= s.stopAfter }

// settle closes a subscription that has nothing left to do.
func (s *Subscription) settle() {
	switch {
	case s.closed || s.busy():
	case s.quotaReached():
		s.close(ErrMaxMessages)
	case s.exhausted && s.pending.head == nil:
		s.close(s.endErr)
	}
}

func (s *Subscription) close(reason error) {
	s.closed, s.endErr = true, reason
	if s.source != nil {
		s.source.StopLocked()
	}
	s.nc.routes.withdraw(s)
	s.pending.discard()
	announce(s.listeners, SubscriptionClosed)
	for ch := range s.listeners {
		close(ch)
	}
	s.listeners = nil
	offer(s.ready, struct{}{})
	s.rest()
}

// busy reports whether a handler runs, or is about to.
func (s *Subscription) busy() bool { return s.running || s.crew != nil && s.crew.held > 0 }

// rest follows whatever may have left s with nothing to do.
func (s *Subscription) rest() {
	switch {
	case s.busy():
	case s.closed:
		s.retire()
	default:
		s.settle()
	}
}

// retire runs once, when s is closed and its last handler has returned. Notes
// are still due: a Barrier must not wait for ever.
func (s *Subscription) retire() {
	notes, onClosed := s.pending.take(), s.onClosed
	if notes.head == nil && onClosed == nil && s.tap == nil {
		s.nc.routes.release(s)
		return
	}
	if onClosed != nil {
		notes.push(newNote(func() { onClosed(s.route.subject) }))
	}
	var finish func()
	finish = func() {
		s.guard(func() {
			for m := notes.pop(); m != nil; m = notes.pop() {
				m.note()
			}
		}, func() { s.nc.background(finish) })
		if s.tap != nil {
			s.tap.Ended()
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
	for m := s.nextForHandler(); m != nil; m = s.nextForHandler() {
		switch {
		case s.crew != nil:
			s.crew.take(m)
		case m.note != nil:
			m.note()
		default:
			s.handler(m)
		}
	}
}

func (s *Subscription) nextForHandler() (m *Msg) {
	s.mu.Lock()
	switch {
	case s.closed:
	case s.crew != nil:
		m = s.crew.claim()
	default:
		m = s.next()
	}
	if m == nil {
		s.running = false
		s.rest()
	}
	s.mu.Unlock()
	return m
}
