package jetstream

import (
	"cmp"
	"sync"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/bridge"
)

// A flight carries one async publish until its future resolves. Its fields are
// guarded by window.mu.
type flight struct {
	publication
	window *window
	future *future                  // nil once it has been abandoned
	done   func(*hawser.Msg, error) // onReply, bound once for all reuses
	call   bridge.Call              // the latest attempt; nil until the first has been queued

	// A reply that came before the first attempt had been recorded.
	earlyReply *hawser.Msg
	earlyErr   error

	due        time.Time
	prev, next *flight // in a flightList
}

// spareFlights holds only flights to which no reply can come any more.
var spareFlights sync.Pool

// flights is the part of a window that waits for replies and for the clock.
type flights struct {
	sent   flightList // due when they time out
	paused flightList // due when they are sent again
	acks   ackReader

	timer  *time.Timer // one for both lists
	alarm  time.Time   // when it fires; zero if it is stopped
	closed bool        // the connection is, so nothing may be paused
}

// launch sends a publish. Unless it fails, f will resolve.
func (w *window) launch(p publication, f *future) error {
	if err := w.admit(cmp.Or(p.stallWait, defaultStallWait)); err != nil {
		return err
	}
	fl, ok := spareFlights.Get().(*flight)
	if !ok {
		fl = new(flight)
		fl.done = fl.onReply
	}
	fl.publication, fl.window, fl.future = p, w, f
	call, err := w.js.port.Call(p.msg, fl.done) // without mu, since it may wait for room

	w.mu.Lock()
	defer w.mu.Unlock()
	if err != nil {
		w.withdraw()
		return err
	}
	fl.call = call
	if fl.earlyReply != nil || fl.earlyErr != nil {
		w.land(fl, fl.earlyReply, fl.earlyErr)
	} else {
		w.schedule(&w.sent, fl, w.timeout)
	}
	return nil
}

func (fl *flight) onReply(reply *hawser.Msg, err error) {
	w := fl.window
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case fl.call == nil:
		fl.earlyReply, fl.earlyErr = reply, err
	case fl.future != nil:
		fl.unlink()
		w.land(fl, reply, err)
	}
}

// land acts on the reply to an attempt. It needs mu.
func (w *window) land(fl *flight, reply *hawser.Msg, err error) {
	ack, retry, err := fl.judge(&w.acks, reply, err)
	if retry {
		if !w.closed {
			w.schedule(&w.paused, fl, fl.retryWait)
			return
		}
		err = hawser.ErrConnectionClosed
	}
	w.resolve(fl.future, ack, err)
	*fl = flight{done: fl.done}
	spareFlights.Put(fl)
}

// abandon fails a flight without waiting for its reply, which may be on its way
// to onReply already. It needs mu.
func (w *window) abandon(fl *flight, err error) {
	fl.unlink()
	fl.call.Cancel()
	w.resolve(fl.future, nil, err)
	fl.future = nil
}

// abandonList needs mu.
func (w *window) abandonList(list *flightList, err error) {
	for fl := list.first(); fl != nil; fl = list.first() {
		w.abandon(fl, err)
	}
}

func (w *window) abandonAll() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.abandonList(&w.sent, ErrJetStreamPublisherClosed)
	w.abandonList(&w.paused, ErrJetStreamPublisherClosed)
}

// resend uses a chore, which a drain lets pass. It needs mu.
func (w *window) resend(fl *flight) {
	call, err := w.js.port.Chore(fl.msg, fl.done)
	if err != nil {
		w.abandon(fl, err)
		return
	}
	fl.call = call
	fl.unlink()
	w.schedule(&w.sent, fl, w.timeout)
}

// ConnDraining does nothing: the drain waits for the publishes that are under way.
func (w *window) ConnDraining() {}

// ConnClosed fails the paused flights, which have no call for Close to fail.
func (w *window) ConnClosed() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.closed = true
	w.abandonList(&w.paused, hawser.ErrConnectionClosed)
}

// rest stops the timer, once no flight is left.
func (f *flights) rest() {
	if !f.alarm.IsZero() {
		f.timer.Stop()
		f.alarm = time.Time{}
	}
}
