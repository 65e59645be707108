package hawser

import (
	"slices"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/pending"
)

// SubscriptionType says how a subscription hands its messages over.
type SubscriptionType int

// The types of subscription. NilSubscription is that of a nil pointer.
const (
	AsyncSubscription = SubscriptionType(iota)
	SyncSubscription
	ChanSubscription
	NilSubscription
	PullSubscription // see JetStream.PullSubscribe
)

// SubStatus is the state of a subscription.
type SubStatus int

// The states of a subscription.
const (
	SubscriptionActive = SubStatus(iota)
	SubscriptionDraining
	SubscriptionClosed
	SubscriptionSlowConsumer
)

func (s SubStatus) String() string {
	return statusName(int(s), "Active", "Draining", "Closed", "SlowConsumer")
}

// Subscription is an interest in a subject. It is safe for concurrent use.
type Subscription struct {
	Subject string // as subscribed, wildcards included
	Queue   string // the queue group, if any

	// Fixed once subscribed.
	nc       *Conn
	kind     SubscriptionType
	route    route               // on the wire only if it is the queue's source
	consumer *subscribedConsumer // if set, a JetStreamContext has made the subscription

	queue pending.QueueOf[Msg]

	// Guarded by the queue's lock.
	status    SubStatus
	onClosed  func(subject string)
	listeners map[chan SubStatus][]SubStatus
}

// newSubscription returns a subscription that has yet to be opened. nc may be nil until then.
func (nc *Conn) newSubscription(subject, group string, kind SubscriptionType) *Subscription {
	s := &Subscription{Subject: subject, Queue: group, nc: nc, kind: kind}
	s.route.sub, s.route.to = s, (*subscriber)(s)
	s.queue.Init((*subscriber)(s), (*subscriber)(s))
	return s
}

// endedSubscription stands in where the API needs a Subscription, and there is no live one.
func endedSubscription(nc *Conn, subject string, kind SubscriptionType) *Subscription {
	s := &Subscription{Subject: subject, nc: nc, kind: kind, status: SubscriptionClosed}
	s.queue.Init(pending.BaseOwner{}, nil)
	s.queue.Close(nil)
	return s
}

// phase returns when a drain ends s. A handler may need a pull subscription in order to finish.
func (s *Subscription) phase() core.Phase {
	if s.kind == PullSubscription {
		return core.PhaseReads
	}
	return core.PhaseSubscriptions
}

// lockOpen locks s, unless it returns ErrBadSubscription.
func (s *Subscription) lockOpen() error {
	if s == nil || s.nc == nil {
		return ErrBadSubscription
	}
	s.queue.Lock()
	if s.status == SubscriptionClosed {
		s.queue.Unlock()
		return ErrBadSubscription
	}
	return nil
}

// Type returns how the subscription hands its messages over.
func (s *Subscription) Type() SubscriptionType {
	if s == nil {
		return NilSubscription
	}
	return s.kind
}

// IsValid reports whether the subscription may still deliver messages.
func (s *Subscription) IsValid() bool {
	if s.lockOpen() != nil {
		return false
	}
	s.queue.Unlock()
	return true
}

// IsDraining reports whether a drain has begun and not yet ended.
func (s *Subscription) IsDraining() bool {
	if s.lockOpen() != nil {
		return false
	}
	defer s.queue.Unlock()
	return s.status == SubscriptionDraining
}

// Unsubscribe ends the subscription and discards its pending messages. It does
// not wait for a handler that is running.
//
// While the connection drains, it fails with [ErrConnectionDraining], and the
// pending messages are still delivered. A handler may end a sync subscription even then.
//
// If a [JetStream] subscription has created its consumer, Unsubscribe deletes it,
// even a durable one, and returns the error of that.
func (s *Subscription) Unsubscribe() error {
	if s != nil && s.nc != nil && s.nc.IsClosed() {
		return ErrConnectionClosed
	}
	if err := s.lockOpen(); err != nil {
		return err
	}
	if s.consumer != nil {
		release, _ := s.nc.routes.hold(core.PhaseReads) // if that has begun, the next line fails
		defer release()
	}
	err := s.unsubscribeLocked()
	s.queue.Unlock()
	if err == nil && s.consumer != nil {
		return s.releaseConsumer(false)
	}
	return err
}

func (s *Subscription) unsubscribeLocked() error {
	// The drain would wait in vain for a handler to read the rest.
	if s.nc.IsDraining() && (s.kind != SyncSubscription || !s.nc.workers.Inside()) {
		return ErrConnectionDraining
	}
	s.queue.CloseLocked(nil)
	return nil
}

// AutoUnsubscribe ends the subscription after max messages in all, counted
// across reconnects. If max is not positive, it ends it now.
//
// What a push consumer has sent beyond max is discarded, as by Unsubscribe. It comes again only if it
// needs an ack.
func (s *Subscription) AutoUnsubscribe(max int) error {
	if err := s.lockOpen(); err != nil {
		return err
	}
	defer s.queue.Unlock()
	if max <= 0 {
		return s.unsubscribeLocked()
	}
	s.queue.SetQuotaLocked(int64(max))
	return nil
}

// Drain ends the subscription after the messages that are pending or on their
// way. It returns at once; use [Subscription.SetClosedHandler] to learn of the end.
// A consumer that [Subscription.Unsubscribe] would delete is deleted then. To keep
// a durable, drain only the connection.
func (s *Subscription) Drain() error {
	if s == nil || s.nc == nil {
		return ErrBadSubscription
	}
	if s.nc.IsClosed() {
		return ErrConnectionClosed
	}
	if s.beginDrain(drainedByProgram) {
		s.nc.out.AfterInbound(s.endDrain)
	}
	return nil
}

// beginDrain reports whether endDrain must follow, once the server has seen the UNSUB.
func (s *Subscription) beginDrain(by drainCause) bool {
	s.queue.Lock()
	defer s.queue.Unlock()
	if s.consumer != nil {
		s.consumer.drained = max(s.consumer.drained, by)
	}
	if s.status == SubscriptionClosed || s.status == SubscriptionDraining {
		return false
	}
	s.setStatusLocked(SubscriptionDraining)
	s.queue.DrainLocked()
	return true
}

func (s *Subscription) endDrain() {
	s.queue.Lock()
	defer s.queue.Unlock()
	if s.lateMsgs().Msgs > 0 && !s.nc.IsDraining() {
		s.consumer.onlyLateMsgs = true
		return
	}
	s.queue.ExhaustLocked(nil)
}

func (s *Subscription) setStatusLocked(status SubStatus) {
	s.status = status
	announce(s.listeners, status)
}

// SetClosedHandler sets a function to call when the subscription has ended and
// its last handler has returned.
func (s *Subscription) SetClosedHandler(handler func(subject string)) {
	s.queue.Lock()
	defer s.queue.Unlock()
	s.onClosed = handler
}

// StatusChanged returns a channel that is sent the present state and each later
// one, if it is among those given or none are. It holds ten, misses those that
// find it full, and is closed when the subscription ends.
func (s *Subscription) StatusChanged(statuses ...SubStatus) <-chan SubStatus {
	if len(statuses) == 0 {
		statuses = []SubStatus{SubscriptionActive, SubscriptionDraining, SubscriptionClosed, SubscriptionSlowConsumer}
	}
	ch := make(chan SubStatus, statusBuffer)
	s.queue.Lock()
	defer s.queue.Unlock()
	if slices.Contains(statuses, s.status) {
		ch <- s.status
	}
	if s.status == SubscriptionClosed {
		close(ch)
		return ch
	}
	if s.listeners == nil {
		s.listeners = make(map[chan SubStatus][]SubStatus)
	}
	s.listeners[ch] = slices.Clone(statuses)
	return ch
}
