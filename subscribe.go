package hawser

import (
	"sync/atomic"

	"github.com/hawser/hawser/internal/wire"
	"github.com/hawser/hawser/internal/workers"
)

// Subscribe calls cb for each message on subj, one at a time and in order. In
// subj, "*" stands for one token and a final ">" for one or more.
//
// The subscription outlives reconnects, but core NATS keeps nothing for an
// absent subscriber; see [Conn.SubscribeOrdered]. If the server forbids it, it
// ends and the ErrorHandler is told.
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
	if s.kind != SyncSubscription && s.handler == nil && s.ch == nil {
		return nil, ErrBadSubscription
	}
	s.init(nc)
	s.connectTap()
	if err := nc.routes.enrol(s); err != nil {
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
	var waiting atomic.Int64
	arrive := func() {
		if waiting.Add(-1) == 0 {
			f()
		}
	}
	// Counting the caller keeps f from running before all notes are placed.
	waiting.Add(1)
	placed := false
	for _, s := range nc.routes.subscriptions() {
		s.mu.Lock()
		if s.kind == AsyncSubscription && !s.closed {
			waiting.Add(1)
			s.pending.push(newNote(arrive))
			s.wake()
			placed = true
		}
		s.mu.Unlock()
	}
	if placed {
		nc.background(func() { workers.Guard(arrive, func() { nc.report(nil, workers.ErrGoexit) }) })
	} else {
		arrive()
	}
	return nil
}
