package jetstream

import "time"

// schedule makes fl due after d. It needs mu.
func (w *window) schedule(list *flightList, fl *flight, d time.Duration) {
	fl.due = time.Now().Add(d)
	list.insert(fl)
	w.wakeFor(fl)
}

// wakeFor only ever brings the timer forward, so a steady flow of acks leaves
// it alone. It needs mu.
func (w *window) wakeFor(fl *flight) {
	if fl == nil || !w.alarm.IsZero() && !fl.due.Before(w.alarm) {
		return
	}
	w.alarm = fl.due
	if w.timer == nil {
		w.timer = time.AfterFunc(time.Until(fl.due), w.onAlarm)
	} else {
		w.timer.Reset(time.Until(fl.due))
	}
}

func (w *window) onAlarm() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.alarm = time.Time{}
	now := time.Now()
	for fl := w.sent.firstDue(now); fl != nil; fl = w.sent.firstDue(now) {
		w.abandon(fl, ErrAsyncPublishTimeout)
	}
	for fl := w.paused.firstDue(now); fl != nil; fl = w.paused.firstDue(now) {
		w.resend(fl)
	}
	w.wakeFor(w.sent.first())
	w.wakeFor(w.paused.first())
}

// flightList is a ring of flights in the order in which they are due.
type flightList struct{ root flight }

func (l *flightList) init() { l.root.prev, l.root.next = &l.root, &l.root }

func (l *flightList) first() *flight {
	if l.root.next == &l.root {
		return nil
	}
	return l.root.next
}

func (l *flightList) firstDue(now time.Time) *flight {
	if fl := l.first(); fl != nil && !fl.due.After(now) {
		return fl
	}
	return nil
}

// insert searches from the back, where fl belongs unless retry waits differ.
func (l *flightList) insert(fl *flight) {
	prev := l.root.prev
	for prev != &l.root && prev.due.After(fl.due) {
		prev = prev.prev
	}
	fl.prev, fl.next = prev, prev.next
	fl.prev.next, fl.next.prev = fl, fl
}

func (fl *flight) unlink() {
	fl.prev.next, fl.next.prev = fl.next, fl.prev
	fl.prev, fl.next = nil, nil
}
