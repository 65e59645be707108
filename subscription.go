package hawser

import (
	"slices"
	"sync"

	"github.com/hawser/hawser/internal/core"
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
	nc         *Conn
	kind       SubscriptionType
	phase      core.Phase // of a drain: Reads for pull subscriptions and the library's own
	handler    MsgHandler
	byHandle   bool                // Conn.Handle has made it
	concurrent *concurrentDelivery // if set, it calls handler in place of delivery
	views      *viewDelivery       // if set, it has the messages and the handler
	admission  *admission          // if set, it looks at each message as it arrives
	observer   *observer           // if set, a service follows the subscription
	ch         chan *Msg
	ready      chan struct{} // tells one caller of NextMsg to look again
	route      route
	source     core.Source         // if set, it feeds the subscription in place of route
	consumer   *subscribedConsumer // if set, a JetStreamContext has made the subscription

	mu        sync.Mutex
	pending   msgList
	handling  amount // the message that handler has, unless byHandle is set
	limit     amount // negative for none
	peak      amount
	delivered int64
	stopAfter int64 // 0 for never
	dropped   int

	slow           bool  // the last message was dropped
	slowUnreported bool  // NextMsg has yet to say so
	running        bool  // a worker is delivering
	draining       bool  // Drain was called
	exhausted      bool  // nothing more will arrive
	closed         bool  // nothing more will be delivered
	endErr         error // what NextMsg returns once closed; nil for ErrBadSubscription

	onClosed  func(subject string)
	listeners map[chan SubStatus][]SubStatus
}

func (s *Subscription) init(nc *Conn) {
	s.nc = nc
	s.route.subject, s.route.queue, s.route.sub, s.route.to = s.Subject, s.Queue, s, s
	s.limit = amount{DefaultSubPendingMsgsLimit, DefaultSubPendingBytesLimit}
	if s.views != nil {
		s.route.engine, s.route.borrower = (*viewSubscription)(s), (*viewSubscription)(s)
	}
	switch s.kind {
	case SyncSubscription, PullSubscription:
		s.limit.msgs, s.ready = nc.opts.SubChanLen, make(chan struct{}, 1)
	case ChanSubscription:
		// Several subscriptions may share the channel, and expect the wire's order in it.
		s.route.mode, s.ready = perMessage, make(chan struct{}, 1)
	}
}

func (s *Subscription) hasHandler() bool { return s.handler != nil || s.views != nil }

// lockOpen locks s, unless it returns ErrBadSubscription.
func (s *Subscription) lockOpen() error {
	if s == nil || s.nc == nil {
		return ErrBadSubscription
	}
	s.mu.Lock()
	if s.closed {
		s.mu.Unlock()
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
	s.mu.Unlock()
	return true
}

// IsDraining reports whether a drain has begun and not yet ended.
func (s *Subscription) IsDraining() bool {
	if s.lockOpen() != nil {
		return false
	}
	defer s.mu.Unlock()
	return s.draining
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
	s.mu.Unlock()
	if err == nil && s.consumer != nil {
		return s.consumer.release(false)
	}
	return err
}

func (s *Subscription) unsubscribeLocked() error {
	// The drain would wait in vain for a handler to read the rest.
	if s.nc.IsDraining() && (s.phase == core.PhaseSubscriptions || s.consumer != nil) && (s.kind != SyncSubscription || !s.nc.workers.Inside()) {
		return ErrConnectionDraining
	}
	s.closeLocked(nil)
	return nil
}

// abort closes s for a reason, unless it is closed.
func (s *Subscription) abort(reason error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed {
		s.closeLocked(reason)
	}
}

// AutoUnsubscribe ends the subscription after max messages in all, counted
// across reconnects. If max is not positive, it ends it now.
func (s *Subscription) AutoUnsubscribe(max int) error {
	if err := s.lockOpen(); err != nil {
		return err
	}
	defer s.mu.Unlock()
	if max <= 0 {
		return s.unsubscribeLocked()
	}
	if s.stopAfter = int64(max); s.quotaReachedLocked() && !s.byHandle {
		s.completeLocked(ErrMaxMessages) // without waiting for a handler that runs
		return nil
	}
	s.checkQuotaLocked()
	if source, ok := s.source.(core.LimitedSource); ok && !s.exhausted {
		source.EndAfterLocked(s.stopAfter)
	} else if s.source == nil && !s.exhausted {
		s.nc.routes.endAfter(&s.route, s.stopAfter)
	}
	s.closeIfDoneLocked()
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
	if s.consumer != nil {
		s.mu.Lock()
		s.consumer.drainAsked = true
		s.mu.Unlock()
	}
	if s.beginDrain() {
		s.nc.out.AfterInbound(s.endDrain)
	}
	return nil
}

// beginDrain reports whether endDrain must follow, once the server has seen the UNSUB.
func (s *Subscription) beginDrain() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed || s.draining {
		return false
	}
	s.draining = true
	announce(s.listeners, SubscriptionDraining)
	s.nc.routes.unsubscribe(&s.route)
	if s.source != nil {
		s.source.StopLocked(false)
	}
	return true
}

func (s *Subscription) endDrain() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.exhausted = true
	s.closeIfDoneLocked()
}

// SetClosedHandler sets a function to call when the subscription has ended and
// its last handler has returned.
func (s *Subscription) SetClosedHandler(handler func(subject string)) {
	s.mu.Lock()
	defer s.mu.Unlock()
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
	s.mu.Lock()
	defer s.mu.Unlock()
	if status := s.statusLocked(); slices.Contains(statuses, status) {
		ch <- status
	}
	if s.closed {
		close(ch)
		return ch
	}
	if s.listeners == nil {
		s.listeners = make(map[chan SubStatus][]SubStatus)
	}
	s.listeners[ch] = slices.Clone(statuses)
	return ch
}

func (s *Subscription) statusLocked() SubStatus {
	switch {
	case s.closed:
		return SubscriptionClosed
	case s.draining:
		return SubscriptionDraining
	case s.slow:
		return SubscriptionSlowConsumer
	}
	return SubscriptionActive
}
