package hawser

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser/internal/js/consume"
)

// subscribedConsumer is what a Subscription has in addition if a JetStreamContext has made it.
type subscribedConsumer struct {
	timeout    time.Duration // the context's default
	acksNone   bool
	durable    bool
	channelCap int
	release    func(acked bool) error // see consume.Subscription

	// Guarded by Subscription.mu.
	stopWatching func() bool // its context; nil without one
	drainAsked   bool        // the program has called Subscription.Drain

	// Only for waitForChannel.
	closed  chan struct{}
	sending sync.Mutex
}

// attachConsumer prepares s for the engine to fill it.
func (s *Subscription) attachConsumer(o *subOpts, timeout time.Duration) {
	s.consumer = &subscribedConsumer{
		timeout: timeout, acksNone: o.ordered || o.ackSet && o.cfg.AckPolicy == AckNonePolicy, channelCap: cap(s.ch),
		durable: o.cfg.Durable != "",
		release: func(acked bool) error { return s.source.(consume.Subscription).Release(acked) },
	}
	if handle := s.handler; handle != nil && !o.manualAck && !s.consumer.acksNone {
		s.handler = func(m *Msg) {
			if handle(m); atomic.LoadUint32(&m.state)&stateRejected != 0 {
				return
			}
			if err := m.Ack(); err != nil && err != ErrMsgAlreadyAckd && err != ErrMsgNoReply && err != ErrConnectionClosed {
				s.nc.report(s, fmt.Errorf("nats: acknowledging a message: %w", err))
			}
		}
	}
	if o.ordered || o.cfg.FlowControl {
		s.waitForChannel()
	}
}

// waitForChannel makes a channel subscription hold its messages while the channel
// is full, so that flow control can slow the server down.
func (s *Subscription) waitForChannel() {
	ch, c := s.ch, s.consumer
	if ch == nil {
		return
	}
	s.ch, c.closed = nil, make(chan struct{})
	s.handler = func(m *Msg) {
		c.sending.Lock()
		defer c.sending.Unlock()
		select {
		case <-c.closed:
			return
		default:
		}
		if !offer(ch, m) {
			select {
			case ch <- m:
			case <-c.closed:
			}
		}
	}
}

// closedLocked lets the program close its channel as soon as the subscription has ended.
func (c *subscribedConsumer) closedLocked() {
	if c.stopWatching != nil {
		c.stopWatching()
	}
	if c.closed != nil {
		close(c.closed)
		c.sending.Lock()
		defer c.sending.Unlock()
	}
}

// subscribed follows the set-up. The end of ctx, which may be nil, unsubscribes.
func (s *Subscription) subscribed(ctx context.Context) {
	s.mu.Lock()
	endedEarly := s.closed && s.endErr != ErrMaxMessages && !s.keepsConsumerLocked() // before there was a consumer to delete
	if ctx != nil && !s.closed {
		s.consumer.stopWatching = context.AfterFunc(ctx, func() {
			if err := s.Unsubscribe(); err != ErrBadSubscription && err != ErrConnectionDraining {
				s.reportRelease(err)
			}
		})
	}
	s.mu.Unlock()
	if endedEarly {
		s.reportRelease(s.consumer.release(false))
	}
}

// keepsConsumerLocked reports whether s ends only because its connection drains, as
// in a deploy. A durable then keeps its position for the program's next start.
func (s *Subscription) keepsConsumerLocked() bool {
	return s.consumer.durable && s.draining && !s.consumer.drainAsked
}

// reportRelease tells of a consumer that is left, where no call can return that.
func (s *Subscription) reportRelease(err error) {
	if err != nil && err != ErrConnectionClosed && !jsErrors.IsConsumerGone(err) {
		s.nc.report(s, fmt.Errorf("nats: deleting the subscription's consumer: %w", err))
	}
}

// ConsumerInfo asks for a report on the consumer of a [JetStream] subscription or an
// ordered one. For any other it returns [ErrTypeSubscription].
func (s *Subscription) ConsumerInfo() (*ConsumerInfo, error) {
	if s == nil {
		return nil, ErrBadSubscription
	}
	source, ok := s.source.(consume.Subscription)
	if !ok {
		return nil, ErrTypeSubscription
	}
	return consumerInfoOf(source.Info(context.Background()))
}

// InitialConsumerPending returns how many messages were waiting when a [JetStream]
// subscription created its consumer, or 0 if it found one.
func (s *Subscription) InitialConsumerPending() (uint64, error) {
	if s == nil {
		return 0, ErrBadSubscription
	}
	source, ok := s.source.(consume.Subscription)
	if !ok {
		return 0, fmt.Errorf("%w: not a JetStream subscription", ErrTypeSubscription)
	}
	return source.InitialPending(), nil
}
