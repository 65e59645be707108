package hawser

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"time"

	"github.com/hawser/hawser/internal/wait"
)

// NextMsg returns the next message of a sync subscription, or [ErrTimeout].
//
// After messages were dropped it returns [ErrSlowConsumer] once, and then goes
// on. Once the subscription has ended it says why: [ErrMaxMessages],
// [ErrConnectionClosed], the server's refusal, or else [ErrBadSubscription].
func (s *Subscription) NextMsg(timeout time.Duration) (*Msg, error) {
	if m, err := s.poll(); m != nil || err != nil {
		return m, err
	}
	timer := s.nc.timers.Start(timeout)
	defer s.nc.timers.Stop(timer)
	return s.await(wait.Limit{Expired: timer.C})
}

// NextMsgWithContext is [Subscription.NextMsg] that waits until ctx ends.
func (s *Subscription) NextMsgWithContext(ctx context.Context) (*Msg, error) {
	if ctx == nil {
		return nil, ErrInvalidContext
	}
	if err := ctx.Err(); err != nil && s != nil {
		return nil, err
	}
	if m, err := s.poll(); m != nil || err != nil {
		return m, err
	}
	return s.await(wait.Limit{Ctx: ctx})
}

// Msgs iterates over the messages of a sync subscription. It yields the errors
// of [Subscription.NextMsg], and stops after one that ends the subscription.
// Leaving the loop does not unsubscribe.
func (s *Subscription) Msgs() iter.Seq2[*Msg, error] {
	return messages(func() (*Msg, error) { return s.NextMsgWithContext(context.Background()) })
}

// MsgsTimeout is [Subscription.Msgs] that also yields [ErrTimeout], and goes
// on, whenever no message comes for so long.
func (s *Subscription) MsgsTimeout(timeout time.Duration) iter.Seq2[*Msg, error] {
	return messages(func() (*Msg, error) { return s.NextMsg(timeout) })
}

func messages(next func() (*Msg, error)) iter.Seq2[*Msg, error] {
	return func(yield func(*Msg, error) bool) {
		for {
			m, err := next()
			passing := err == nil || errors.Is(err, ErrTimeout) || errors.Is(err, ErrSlowConsumer) || errors.Is(err, ErrNoResponders)
			if !yield(m, err) || !passing {
				return
			}
		}
	}
}

func (s *Subscription) await(limit wait.Limit) (*Msg, error) {
	for {
		select {
		case m, open := <-s.ch:
			return fromChannel(m, open)
		case <-s.ready:
			if m, err := s.poll(); m != nil || err != nil {
				return m, err
			}
		case <-limit.Done():
			return nil, limit.Ctx.Err()
		case <-limit.Expired:
			return nil, ErrTimeout
		}
	}
}

// poll returns neither a message nor an error if it would have to wait.
func (s *Subscription) poll() (*Msg, error) {
	if s == nil || s.nc == nil {
		return nil, ErrBadSubscription
	}
	select {
	case m, open := <-s.ch:
		return fromChannel(m, open)
	default:
	}
	for {
		m, err := s.takeNext()
		switch {
		case m == nil:
			return nil, err
		case m.note == nil:
			return asResult(m)
		}
		m.note()
	}
}

func (s *Subscription) takeNext() (m *Msg, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.closed:
	case s.kind == AsyncSubscription:
		return nil, ErrSyncSubRequired
	case s.slowUntold:
		s.slowUntold, err = false, ErrSlowConsumer
	default:
		m = s.next()
		s.settle()
	}
	if s.closed && m == nil {
		err = cmp.Or(s.endErr, ErrBadSubscription)
	}
	if s.closed || s.pending.head != nil {
		offer(s.ready, struct{}{}) // for the next caller that waits
	}
	return m, err
}

func fromChannel(m *Msg, open bool) (*Msg, error) {
	if !open {
		return nil, ErrBadSubscription
	}
	return asResult(m)
}

func asResult(m *Msg) (*Msg, error) {
	if m.isNoResponders() {
		return nil, ErrNoResponders
	}
	return m, nil
}
