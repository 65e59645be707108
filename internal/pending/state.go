package pending

import "github.com/hawser/hawser/internal/core"

// DrainLocked asks the source to stop. Whoever knows that it has calls ExhaustLocked.
func (q *Queue) DrainLocked() {
	if q.state < Closed {
		q.state = max(q.state, Draining)
		q.source.StopLocked(false)
	}
}

// ExhaustLocked closes the queue after the messages that wait. The first reason counts.
func (q *Queue) ExhaustLocked(reason error) {
	if q.state < Exhausted {
		q.state, q.err = Exhausted, reason
	}
	q.settleLocked()
}

// Exhaust is ExhaustLocked.
func (q *Queue) Exhaust(reason error) {
	q.Lock()
	defer q.Unlock()
	q.ExhaustLocked(reason)
}

// Refuse reports err and exhausts the queue in one step, so that an ErrorHandler finds it ended.
func (q *Queue) Refuse(err error) {
	q.Lock()
	defer q.Unlock()
	q.Report(err)
	q.ExhaustLocked(err)
}

// CloseLocked discards the messages that wait, unless the queue is closed. It does not
// wait for a handler.
func (q *Queue) CloseLocked(reason error) {
	if q.state < Closed {
		q.closeLocked(reason, false)
	}
}

// Close is CloseLocked.
func (q *Queue) Close(reason error) {
	q.Lock()
	defer q.Unlock()
	q.CloseLocked(reason)
}

func (q *Queue) closeLocked(reason error, complete bool) {
	q.state, q.err = Closed, reason
	if q.source != nil {
		q.source.StopLocked(true)
	}
	q.owner.ClosedLocked(complete)
	q.store.clear()
	q.popped, q.waiting = q.pushed, Size{}
	if all := q.callbacks; all != nil {
		q.callbacks = nil
		for _, c := range all.Items() {
			if c.mandatory {
				q.pushCallbackLocked(c)
			}
		}
	}
	q.Signal()
	q.settleLocked()
}

// SetQuotaLocked closes the queue with core.ErrMaxMessages after so many messages in all.
func (q *Queue) SetQuotaLocked(total int64) {
	q.quota = total
	if q.isQuotaReachedLocked() && q.holds == 0 {
		q.closeLocked(core.ErrMaxMessages, true) // without waiting for the handler
		return
	}
	q.checkQuotaLocked()
	if source, ok := q.source.(LimitedSource); ok && q.state < Exhausted {
		source.EndAfterLocked(total)
	}
}

func (q *Queue) isQuotaReachedLocked() bool { return q.quota > 0 && q.delivered >= q.quota }

func (q *Queue) checkQuotaLocked() {
	if q.WantedLocked() > 0 || q.state >= Exhausted {
		return
	}
	if _, ok := q.source.(LimitedSource); ok {
		q.source.StopLocked(false)
		q.ExhaustLocked(core.ErrMaxMessages)
	}
}

// CountDeliveredLocked counts messages that have been dealt with outside the queue.
// WakeLocked must follow.
func (q *Queue) CountDeliveredLocked(n int) { q.delivered += int64(n) }

// HoldLocked keeps the queue from closing by itself, and from finishing, until ReleaseLocked.
func (q *Queue) HoldLocked() { q.holds++ }

// ReleaseLocked ends a hold.
func (q *Queue) ReleaseLocked() {
	q.holds--
	q.settleLocked()
}

// Release is ReleaseLocked.
func (q *Queue) Release() {
	q.Lock()
	defer q.Unlock()
	q.ReleaseLocked()
}

// settleLocked follows whatever may have left the queue with nothing to do.
func (q *Queue) settleLocked() {
	switch {
	case q.running || q.holds > 0 || q.state == Finished:
	case q.state == Closed && q.callbacks != nil:
		q.startLocked()
	case q.state == Closed:
		q.state = Finished
		q.owner.FinishedLocked()
	case q.isQuotaReachedLocked():
		q.closeLocked(core.ErrMaxMessages, true)
	case q.state == Exhausted && !q.hasPendingLocked():
		q.closeLocked(q.err, true)
	}
}
