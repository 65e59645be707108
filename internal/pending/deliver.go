package pending

import (
	"cmp"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/wait"
	"github.com/hawser/hawser/internal/workers"
)

func (q *Queue) startLocked() {
	if !q.running {
		q.running = true
		q.owner.Go(q)
	}
}

// Run is the delivery loop. It calls the handler and the callbacks until none is due.
func (q *Queue) Run() {
	workers.Guard(func() {
		for {
			switch isMsg, callback := q.nextForHandler(); {
			case isMsg:
				q.store.handle()
			case callback == nil:
				return
			case q.Dispatch != nil:
				q.Dispatch(callback)
			default:
				callback()
			}
		}
	}, func() {
		q.owner.Report(workers.ErrGoexit)
		q.owner.Go(q)
	})
}

func (q *Queue) nextForHandler() (isMsg bool, callback func()) {
	q.Lock()
	isMsg, callback = q.takeLocked(true)
	switch {
	case !isMsg && callback == nil:
		q.running = false
		q.store.idle()
		q.settleLocked()
	case q.Dispatch != nil:
		q.holds++
	}
	q.Unlock()
	return isMsg, callback
}

// takeLocked ends the application's work on the message before, and pops what is due next.
// Unless it lasts, the work on a message ends at once.
func (q *Queue) takeLocked(lasts bool) (isMsg bool, callback func()) {
	q.current = Amount{}
	switch {
	case q.state < Closed && q.isQuotaReachedLocked():
	case q.callbacks != nil && q.callbacks.Items()[0].after <= q.popped:
		callback = q.callbacks.Pop().call
		if q.callbacks.Len() == 0 {
			q.callbacks = nil
		}
	case q.popped < q.pushed:
		isMsg = true
		q.popped++
		if size := q.store.pop(); q.Dispatch == nil {
			q.beginLocked(size)
			if lasts {
				q.current = size.Amount
			}
		}
	}
	q.AdvanceLocked()
	return isMsg, callback
}

func (q *Queue) beginLocked(size Size) {
	q.waiting = Size{q.waiting.Minus(size.Amount), q.waiting.Memory - size.Memory}
	q.delivered++
}

// AdvanceLocked lets the source know that there may be room.
func (q *Queue) AdvanceLocked() {
	if q.source != nil && q.state < Closed {
		q.source.AdvanceLocked()
	}
}

// Begin ends the wait of a message that was dispatched, and reports whether it is still to be handled.
func (q *Queue) Begin(size Size) bool {
	q.Lock()
	defer q.Unlock()
	if q.state >= Closed || q.isQuotaReachedLocked() {
		return false
	}
	q.beginLocked(size)
	return true
}

// FinishLocked ends the application's work on its message before it asks for the next.
func (q *Queue) FinishLocked() {
	q.current = Amount{}
	q.AdvanceLocked()
}

// Ready returns a channel that is signalled when a reader should look again.
func (q *Queue) Ready() <-chan struct{} { return q.ready }

// Signal wakes one reader.
func (q *Queue) Signal() {
	select {
	case q.ready <- struct{}{}:
	default:
	}
}

// TakeLocked returns the next message of a queue without callbacks, or nil. The application
// works on it until the next call.
func (q *QueueOf[M]) TakeLocked() *M {
	m, _ := q.readLocked(true)
	return m
}

func (q *QueueOf[M]) readLocked(lasts bool) (m *M, callback func()) {
	if q.state < Closed {
		var isMsg bool
		isMsg, callback = q.takeLocked(lasts)
		if isMsg {
			m = &q.list.current.msg
			q.list.idle()
		}
		q.settleLocked()
	}
	if q.state >= Closed || q.hasPendingLocked() {
		q.Signal() // for the next reader that waits
	}
	return m, callback
}

// Poll calls the callbacks that are due, and returns the next message. It returns
// core.ErrSlowConsumer once after drops, and neither a message nor an error if it would have to wait.
func (q *QueueOf[M]) Poll() (*M, error) {
	select {
	case m, open := <-q.ch:
		return fromChannel(m, open)
	default:
	}
	for {
		m, callback, err := q.read()
		if callback == nil {
			return m, err
		}
		callback()
	}
}

func (q *QueueOf[M]) read() (m *M, callback func(), err error) {
	q.Lock()
	defer q.Unlock()
	if q.slowUnreported && q.state < Closed {
		q.slowUnreported = false
		q.Signal()
		return nil, nil, core.ErrSlowConsumer
	}
	m, callback = q.readLocked(false)
	if m == nil && q.state >= Closed {
		err = cmp.Or(q.err, core.ErrBadSubscription)
	}
	return m, callback, err
}

// Next is Poll that waits. It returns core.ErrTimeout if limit expires.
func (q *QueueOf[M]) Next(limit wait.Limit) (*M, error) {
	for {
		if m, err := q.Poll(); m != nil || err != nil {
			return m, err
		}
		select {
		case m, open := <-q.ch:
			return fromChannel(m, open)
		case <-q.ready:
		case <-limit.Done():
			return nil, limit.Ctx.Err()
		case <-limit.Expired:
			return nil, core.ErrTimeout
		}
	}
}

// NextWithin is Next that starts one of timers only if it has to wait.
func (q *QueueOf[M]) NextWithin(timers *wait.Timers, timeout time.Duration) (*M, error) {
	if m, err := q.Poll(); m != nil || err != nil {
		return m, err
	}
	timer := timers.Start(timeout)
	defer timers.Stop(timer)
	return q.Next(wait.Limit{Expired: timer.C})
}

func fromChannel[M any](m *M, open bool) (*M, error) {
	if !open {
		return nil, core.ErrBadSubscription
	}
	return m, nil
}
