package hawser

import (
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
	s := nc.newSubscription(subj, queue, AsyncSubscription)
	s.queue.SetHandler(cb)
	return s.subscribe(cb != nil)
}

// SubscribeSync subscribes to subj for reading with [Subscription.NextMsg] or
// [Subscription.Msgs].
func (nc *Conn) SubscribeSync(subj string) (*Subscription, error) {
	return nc.QueueSubscribeSync(subj, "")
}

// QueueSubscribeSync is [Conn.SubscribeSync] in a queue group.
func (nc *Conn) QueueSubscribeSync(subj, queue string) (*Subscription, error) {
	return nc.newSubscription(subj, queue, SyncSubscription).subscribe(true)
}

// ChanSubscribe sends each message on subj to ch. One that finds ch full is
// dropped and reported as [ErrSlowConsumer]. The library never closes ch; the
// program may, once the subscription has ended.
func (nc *Conn) ChanSubscribe(subj string, ch chan *Msg) (*Subscription, error) {
	return nc.ChanQueueSubscribe(subj, "", ch)
}

// ChanQueueSubscribe is [Conn.ChanSubscribe] in a queue group.
func (nc *Conn) ChanQueueSubscribe(subj, group string, ch chan *Msg) (*Subscription, error) {
	s := nc.newSubscription(subj, group, ChanSubscription)
	s.queue.SetChannel(ch)
	return s.subscribe(ch != nil)
}

// QueueSubscribeSyncWithChan is another name for [Conn.ChanQueueSubscribe].
func (nc *Conn) QueueSubscribeSyncWithChan(subj, queue string, ch chan *Msg) (*Subscription, error) {
	return nc.ChanQueueSubscribe(subj, queue, ch)
}

// subscribe puts s on the wire. hasReader is false for a nil handler or channel.
func (s *Subscription) subscribe(hasReader bool) (*Subscription, error) {
	if s.nc == nil {
		return nil, ErrInvalidConnection
	}
	if err := checkInterest(s.Subject, s.Queue); err != nil {
		return nil, err
	}
	if !hasReader {
		return nil, ErrBadSubscription
	}
	if err := s.queue.Open(s.Subject, (*subscriber)(s)); err != nil {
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
	count := nc.routes.countSubscriptions()
	if nc.replies.shared.Load().isOpen() && !nc.IsClosed() {
		count++
	}
	return count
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
		s.queue.Lock()
		if s.status == SubscriptionClosed {
			isLast = waiting.Add(-1) == 0
		} else {
			s.queue.PushMandatoryLocked(arrive)
			s.queue.WakeLocked()
			placed = true
		}
		s.queue.Unlock()
	}
	switch {
	case isLast && placed:
		nc.workers.Go(func() { workers.Guard(f, func() { nc.report(nil, workers.ErrGoexit) }) })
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
	if err := s.checkSync(); err != nil {
		return nil, err
	}
	return asResult(s.queue.NextWithin(&s.nc.timers, timeout))
}

// NextMsgWithContext is [Subscription.NextMsg] that waits until ctx ends.
func (s *Subscription) NextMsgWithContext(ctx context.Context) (*Msg, error) {
	if ctx == nil {
		return nil, ErrInvalidContext
	}
	if err := ctx.Err(); err != nil && s != nil {
		return nil, err
	}
	if err := s.checkSync(); err != nil {
		return nil, err
	}
	return asResult(s.queue.Next(wait.Limit{Ctx: ctx}))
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

// checkSync leaves it to the queue to say why a subscription has ended.
func (s *Subscription) checkSync() error {
	switch {
	case s == nil || s.nc == nil:
		return ErrBadSubscription
	case s.kind == PullSubscription && s.IsValid():
		return ErrTypeSubscription
	case s.queue.HasHandler() && s.IsValid():
		return ErrSyncSubRequired
	}
	return nil
}

// asResult is core.Msg.IsNoResponders for the result of a read.
func asResult(m *Msg, err error) (*Msg, error) {
	if m != nil && m.state&stateStatus == wire.StatusNoResponders && len(m.Data) == 0 && m.Reply == "" {
		return nil, ErrNoResponders
	}
	return m, err
}
