package consume

import "time"

// backlogTime is for how long a read may fill the link. The replies to all other calls wait behind it.
const backlogTime = time.Second

// A pushWindow keeps the flow control window of an ordered read to about backlogTime.
//
// A server starts with 2 MiB, asks for an answer at half of that, and doubles the window
// at each answer. Nothing makes it smaller, so the read goes on with a new consumer
// where an answer would let too much through.
type pushWindow struct {
	source *OrderedPush

	// Guarded by the queue's lock.
	askedAt   time.Time // of the latest request, or the start
	measuring bool      // the answer has to wait
	full      bool      // the link cannot take a larger window
}

// askedLocked follows each flow control request. A PING then waits behind the second half
// of the window, and so measures it. A slow server or a quiet stream does not delay that.
func (w *pushWindow) askedLocked() {
	o, now := w.source, time.Now()
	quick := fitsLink(now.Sub(w.askedAt), 0)
	w.askedAt = now
	if quick || w.measuring || !o.inOrder || o.engine.InSnapshot() { // a new consumer would repeat a snapshot
		return
	}
	w.measuring = true
	go func() {
		conn := o.Client.Conn
		full := conn.RoundTrip(o.ctx) == nil && !fitsLink(time.Since(now), conn.Link().LeastRTT)
		o.queue.Lock()
		defer o.queue.Unlock()
		w.measuring, w.full = false, full
		o.AdvanceLocked()
	}()
}

// fitsLink takes the time for half a window. An answer lets three times as much through. On
// a far link it may take longer, since a new consumer leaves it idle for some round trips.
func fitsLink(half, rtt time.Duration) bool { return 3*(half-rtt) <= backlogTime+4*rtt }

// widenLocked reports whether the request that is due is to be answered. Otherwise it has the consumer replaced.
func (w *pushWindow) widenLocked() bool {
	w.source.engine.Held(w.askedAt)
	if w.full {
		w.source.engine.Break(nil)
	}
	return !w.full
}
