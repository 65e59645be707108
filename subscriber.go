package hawser

import (
	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/pending"
	"github.com/hawser/hawser/internal/workers"
)

// subscriber is a Subscription as its route and its queue see it. It keeps
// their methods out of the public API.
type subscriber Subscription

// Receive implements core.Receiver.
func (s *subscriber) Receive(msgs []core.Msg) {
	s.queue.Lock()
	defer s.queue.Unlock()
	for i := range msgs {
		s.queue.OfferLocked(&msgs[i])
	}
	s.endReadLocked()
}

func (s *subscriber) endReadLocked() {
	s.route.dropping = s.queue.IsDroppingLocked()
	s.queue.WakeLocked()
}

// Borrows implements core.Receiver.
func (s *subscriber) Borrows([]byte) bool { return s.queue.Copies() }

// Ended takes the server's refusal of the subscription.
func (s *subscriber) Ended(err error) { s.queue.Refuse(err) }

// These make its route the queue's pending.LimitedSource.

func (s *subscriber) AdvanceLocked()             {}
func (s *subscriber) StopLocked(bool)            { s.nc.routes.unsubscribe(&s.route) }
func (s *subscriber) EndAfterLocked(total int64) { s.nc.routes.endAfter(&s.route, total) }

// These implement pending.Builder and view.Origin.

func (s *subscriber) Build(m *Msg, from *core.Msg) { m.fill(from, (*Subscription)(s)) }
func (s *subscriber) Reply(m *Msg) string          { return m.Reply }
func (s *subscriber) Lends()                       {}

// The rest implements pending.Owner.

func (s *subscriber) Register(subject string) error {
	s.Subject = subject
	s.route.subject, s.route.queue = subject, s.Queue
	switch s.kind {
	case SyncSubscription, PullSubscription:
		s.queue.Limit.Msgs = s.nc.opts.SubChanLen
	case ChanSubscription:
		s.route.mode = perMessage // subscriptions may share the channel, and expect the wire's order in it
	}
	return s.nc.routes.addSubscription((*Subscription)(s), s.queue.Source() == s)
}

func (s *subscriber) Go(q *pending.Queue) { s.nc.workers.Start(q) }
func (s *subscriber) Report(err error)    { s.nc.report((*Subscription)(s), err) }

func (s *subscriber) DroppedLocked(first bool) {
	s.nc.dropped.Add(1)
	if first {
		s.Report(ErrSlowConsumer)
	}
	if s.status == SubscriptionActive {
		(*Subscription)(s).setStatusLocked(SubscriptionSlowConsumer)
	}
}

func (s *subscriber) ResumedLocked() {
	if s.status == SubscriptionSlowConsumer {
		(*Subscription)(s).setStatusLocked(SubscriptionActive)
	}
}

func (s *subscriber) ClosedLocked(complete bool) {
	sub := (*Subscription)(s)
	if s.consumer != nil {
		sub.consumerClosedLocked(complete)
	}
	s.nc.routes.removeSubscription(sub)
	sub.setStatusLocked(SubscriptionClosed)
	for ch := range s.listeners {
		close(ch)
	}
	s.listeners = nil
}

func (s *subscriber) FinishedLocked() { s.finishLocked(nil) }

// finishLocked calls the closed handler and then last, which may be nil. A drain waits for both.
func (s *subscriber) finishLocked(last func()) {
	onClosed := s.onClosed
	if onClosed == nil && last == nil {
		s.nc.routes.release((*Subscription)(s))
		return
	}
	s.nc.workers.Go(func() {
		defer s.nc.routes.release((*Subscription)(s))
		if last != nil {
			defer last()
		}
		if onClosed != nil {
			s.guard(func() { onClosed(s.route.subject) })
		}
	})
}

// guard calls user code, and reports it if that ends the goroutine.
func (s *subscriber) guard(f func()) {
	workers.Guard(f, func() { s.Report(workers.ErrGoexit) })
}
