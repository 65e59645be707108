package publish

import (
	"bytes"
	"context"
	"sync"
	"time"

	"github.com/hawser/hawser/internal/core"
)

// A pendingPublish carries one async publish until its future resolves. Its fields are
// guarded by Window.mu.
type pendingPublish struct {
	Message
	window *Window
	result Result                // nil once it has been abandoned
	call   core.Call             // for all attempts and reuses
	done   func(core.Msg, error) // onReply, which is bound once
	queued bool                  // the first attempt has been recorded
	memory msgCopy               // of Message

	// For a message with an id; see resends.
	order     uint64 // of its latest copy among all that the window has sent
	state     resendState
	notBefore time.Time // of the next call

	// A reply that came before the first attempt had been recorded.
	early      bool
	earlyReply []byte
	earlyErr   error

	due        time.Time
	prev, next *pendingPublish // in a dueList
}

// pendingSet is the part of a window that waits for replies and for the clock.
type pendingSet struct {
	sent   dueList // due when they time out, which resends do not put off
	paused dueList // due when they are sent again, since no stream listened
	acks   AckReader
	spare  [sizeClasses]sync.Pool // of publishes to which no reply can come any more, by their memory

	epoch  time.Time
	timer  *time.Timer // one for both lists
	alarm  time.Time   // when it fires; zero if it is stopped
	closed bool        // the connection is, so nothing may be paused
}

// Publish sends a publish. Unless it fails, f will resolve.
func (w *Window) Publish(m *Message, f Result) error {
	if err := w.js.CheckPublishable(context.Background(), m.needs); err != nil {
		return err
	}
	if err := w.takePlace(m.StallWait); err != nil {
		return err
	}
	p, ok := w.spare[sizeClass(len(m.Data))].Get().(*pendingPublish)
	if !ok {
		p = &pendingPublish{window: w}
		p.done = p.onReply
	}
	p.Message, p.result = *m, f
	p.memory.fill(&p.Message)
	p.begin()
	f.ticket().pending = p
	err := p.send(core.ByUser) // without mu, since it may wait for room

	w.mu.Lock()
	defer w.mu.Unlock()
	if err != nil {
		w.returnPlaceLocked()
		return err
	}
	p.queued = true
	w.awaitReplyLocked(p)
	if p.early {
		w.completeLocked(p, p.earlyReply, p.earlyErr)
	}
	return nil
}

// awaitReplyLocked starts the timeout of a publish that has been sent.
func (w *Window) awaitReplyLocked(p *pendingPublish) {
	w.scheduleLocked(&w.sent, p, w.opts.Timeout)
	w.noteSentLocked(p)
}

func (p *pendingPublish) send(origin core.Origin) error {
	opts := core.CallOptions{Origin: origin, Reuse: p.call, Borrows: true}
	call, err := p.window.js.Conn.Start(context.Background(), p.outgoing(), opts, p.done)
	if err == nil {
		p.call = call
	}
	return err
}

func (p *pendingPublish) onReply(reply core.Msg, err error) {
	w := p.window
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case !p.queued:
		p.early = true
		p.earlyReply, p.earlyErr = bytes.Clone(reply.Data), err
	case p.result != nil:
		w.completeLocked(p, reply.Data, err)
	}
}

// completeLocked acts on the reply to an attempt.
func (w *Window) completeLocked(p *pendingPublish, reply []byte, err error) {
	w.resends.answered = min(w.resends.answered, p.order)
	ack, next, err := p.handleReply(w.js, &w.acks, reply, err)
	switch {
	case next == finish:
	case w.closed:
		err = core.ErrConnectionClosed
	case next == retry:
		p.unlink()
		w.scheduleLocked(&w.paused, p, p.RetryWait)
		return
	default:
		w.requestResendLocked(p, failed)
		return
	}
	p.unlink()
	w.resolveLocked(p, ack, err)
	class := sizeClass(len(p.Data))
	p.reset()
	w.spare[class].Put(p)
}

// reset readies p for another publish, which sets the rest of its fields. Clearing them all is costly.
func (p *pendingPublish) reset() {
	p.Msg, p.result = core.Msg{}, nil
	p.queued, p.order = false, 0
	p.state = underWay
	if p.early {
		p.early = false
		p.earlyReply, p.earlyErr = nil, nil
	}
}

// abandonLocked fails a publish without waiting for its reply, which may be on its way
// to onReply already.
func (w *Window) abandonLocked(p *pendingPublish, err error) {
	p.unlink()
	p.call.Cancel()
	w.resolveLocked(p, nil, err)
	p.result = nil
}

func (w *Window) abandonListLocked(list *dueList, err error) {
	for p := list.first(); p != nil; p = list.first() {
		w.abandonLocked(p, err)
	}
}

// AbandonAll fails the pending futures.
func (w *Window) AbandonAll() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.abandonListLocked(&w.sent, w.js.Err.JetStreamPublisherClosed)
	w.abandonListLocked(&w.paused, w.js.Err.JetStreamPublisherClosed)
}

// resendLocked makes a background call, which a drain lets pass.
func (w *Window) resendLocked(p *pendingPublish) {
	p.begin()
	if err := p.send(core.InBackground); err != nil {
		w.abandonLocked(p, err)
		return
	}
	p.unlink()
	w.awaitReplyLocked(p)
}

// ConnDraining does nothing: the drain waits for the publishes that are under way.
func (w *Window) ConnDraining() {}

// ConnClosed fails the publishes that wait to be sent again, which have no call for Close to fail.
func (w *Window) ConnClosed() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.closed = true
	w.abandonListLocked(&w.paused, core.ErrConnectionClosed)
	for p := range w.sent.all {
		if p.state == failed {
			w.abandonLocked(p, core.ErrConnectionClosed)
		}
	}
}

// stopTimerLocked stops the timer, once no publish is left.
func (f *pendingSet) stopTimerLocked() {
	if !f.alarm.IsZero() {
		f.timer.Stop()
		f.alarm = time.Time{}
	}
}

// scheduleLocked makes p due after d.
func (w *Window) scheduleLocked(list *dueList, p *pendingPublish, d time.Duration) {
	p.due = w.epoch.Add(time.Since(w.epoch)).Add(d) // time.Now would read the wall clock too
	list.insert(p)
	w.wakeForLocked(p)
}

// wakeForLocked only ever brings the timer forward, so a steady flow of acks leaves
// it alone.
func (w *Window) wakeForLocked(p *pendingPublish) {
	if p == nil || !w.alarm.IsZero() && !p.due.Before(w.alarm) {
		return
	}
	w.alarm = p.due
	if w.timer == nil {
		w.timer = time.AfterFunc(time.Until(p.due), w.onAlarm)
	} else {
		w.timer.Reset(time.Until(p.due))
	}
}

func (w *Window) onAlarm() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.alarm = time.Time{}
	now := time.Now()
	for p := w.sent.firstDue(now); p != nil; p = w.sent.firstDue(now) {
		w.abandonLocked(p, w.js.Err.AsyncPublishTimeout)
	}
	for p := w.paused.firstDue(now); p != nil; p = w.paused.firstDue(now) {
		w.resendLocked(p)
	}
	w.wakeForLocked(w.sent.first())
	w.wakeForLocked(w.paused.first())
}

// dueList is a ring of publishes in the order in which they are due.
type dueList struct{ root pendingPublish }

func (l *dueList) init() { l.root.prev, l.root.next = &l.root, &l.root }

func (l *dueList) first() *pendingPublish {
	if l.root.next == &l.root {
		return nil
	}
	return l.root.next
}

// all lets its caller unlink the publish that it has been given.
func (l *dueList) all(yield func(*pendingPublish) bool) {
	for p := l.root.next; p != &l.root; {
		next := p.next
		if !yield(p) {
			return
		}
		p = next
	}
}

func (l *dueList) firstDue(now time.Time) *pendingPublish {
	if p := l.first(); p != nil && !p.due.After(now) {
		return p
	}
	return nil
}

// insert searches from the back, where p belongs unless retry waits differ.
func (l *dueList) insert(p *pendingPublish) {
	prev := l.root.prev
	for prev != &l.root && prev.due.After(p.due) {
		prev = prev.prev
	}
	p.prev, p.next = prev, prev.next
	p.prev.next, p.next.prev = p, p
}

func (p *pendingPublish) unlink() {
	p.prev.next, p.next.prev = p.next, p.prev
	p.prev, p.next = nil, nil
}
