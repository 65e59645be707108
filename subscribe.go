package hawser

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser/internal/wait"
	"github.com/hawser/hawser/internal/wire"
	"github.com/hawser/hawser/internal/workers"
)

// Subscribe calls cb for each message on subj, one at a time and in order. In
// subj, "*" stands for one token and a final ">" for one or more.
//
// The subscription outlives reconnects, but core NATS keeps nothing for an
// absent subscriber; see [Conn.SubscribeOrdered]. If the server forbids it, it
// ends and the ErrorHandler receives the error.
func (nc *Conn) Subscribe(subj string, cb MsgHandler) (*Subscription, error) {
	return nc.QueueSubscribe(subj, "", cb)
}

// QueueSubscribe is [Conn.Subscribe] in a queue group: each message goes to one
// of the group's members.
func (nc *Conn) QueueSubscribe(subj, queue string, cb MsgHandler) (*Subscription, error) {
	return nc.subscribe(&Subscription{Subject: subj, Queue: queue, kind: AsyncSubscription, handler: cb})
}

// SubscribeSync subscribes to subj for reading with [Subscription.NextMsg] or
// [Subscription.Msgs].
func (nc *Conn) SubscribeSync(subj string) (*Subscription, error) {
	return nc.QueueSubscribeSync(subj, "")
}

// QueueSubscribeSync is [Conn.SubscribeSync] in a queue group.
func (nc *Conn) QueueSubscribeSync(subj, queue string) (*Subscription, error) {
	return nc.subscribe(&Subscription{Subject: subj, Queue: queue, kind: SyncSubscription})
}

// ChanSubscribe sends each message on subj to ch. One that finds ch full is
// dropped and reported as [ErrSlowConsumer]. The library never closes ch; the
// program may, once the subscription has ended.
func (nc *Conn) ChanSubscribe(subj string, ch chan *Msg) (*Subscription, error) {
	return nc.ChanQueueSubscribe(subj, "", ch)
}

// ChanQueueSubscribe is [Conn.ChanSubscribe] in a queue group.
func (nc *Conn) ChanQueueSubscribe(subj, group string, ch chan *Msg) (*Subscription, error) {
	return nc.subscribe(&Subscription{Subject: subj, Queue: group, kind: ChanSubscription, ch: ch})
}

// QueueSubscribeSyncWithChan is another name for [Conn.ChanQueueSubscribe].
func (nc *Conn) QueueSubscribeSyncWithChan(subj, queue string, ch chan *Msg) (*Subscription, error) {
	return nc.ChanQueueSubscribe(subj, queue, ch)
}

func (nc *Conn) subscribe(s *Subscription) (*Subscription, error) {
	if nc == nil {
		return nil, ErrInvalidConnection
	}
	if err := checkInterest(s.Subject, s.Queue); err != nil {
		return nil, err
	}
	if s.kind != SyncSubscription && !s.hasHandler() && s.ch == nil {
		return nil, ErrBadSubscription
	}
	s.init(nc)
	s.connectObserver()
	if err := nc.routes.addSubscription(s); err != nil {
		return nil, err
	}
	return s, nil
}

func checkInterest(subject, queue string) error {
	switch {
	case !wire.IsFilter(subject):
		return ErrBadSubject
	case queue != "" && !wire.IsWord(queue):
		return ErrBadQueueName
	}
	return nil
}

// NumSubscriptions returns the number of live subscriptions. The inbox that
// requests share counts as one from its first use.
func (nc *Conn) NumSubscriptions() int {
	t := &nc.routes
	t.mu.Lock()
	defer t.mu.Unlock()
	if nc.replies.shared.Load().isOpen() && !nc.IsClosed() {
		return len(t.subs.open) + 1
	}
	return len(t.subs.open)
}

// Barrier calls f once every handler subscription has handled the messages
// that are pending now. Without such a subscription it calls f at once.
func (nc *Conn) Barrier(f func()) error {
	if err := nc.usable(); err != nil {
		return err
	}
	if f == nil {
		return ErrInvalidArg
	}
	subs := slices.DeleteFunc(nc.routes.subscriptions(), func(s *Subscription) bool { return s.kind != AsyncSubscription })
	var waiting atomic.Int64
	waiting.Store(int64(len(subs))) // first, so that f runs in the turn of the last to arrive
	arrive := func() {
		if waiting.Add(-1) == 0 {
			f()
		}
	}
	placed, isLast := false, len(subs) == 0
	for _, s := range subs {
		s.mu.Lock()
		if s.closed {
			isLast = waiting.Add(-1) == 0
		} else {
			s.pushCallbackLocked(arrive)
			s.wakeLocked()
			placed = true
		}
		s.mu.Unlock()
	}
	switch {
	case isLast && placed:
		nc.background(func() { workers.Guard(f, func() { nc.report(nil, workers.ErrGoexit) }) })
	case isLast:
		f()
	}
	return nil
}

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
		case m.callback == nil:
			return asResult(m)
		}
		m.callback()
	}
}

func (s *Subscription) takeNext() (m *Msg, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.closed:
	case s.kind == PullSubscription:
		return nil, ErrTypeSubscription
	case s.hasHandler():
		return nil, ErrSyncSubRequired
	case s.slowUnreported:
		s.slowUnreported, err = false, ErrSlowConsumer
	default:
		m = s.nextLocked()
		s.closeIfDoneLocked()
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
