package jetstream

import (
	"cmp"
	"context"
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

	timer   *time.Timer // one for both lists
	alarm   time.Time   // when it fires; zero if it is stopped
	unwatch func()      // ends watchClose; nil outside it
	leave   func()      // ends just its membership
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
		if err = w.watchClose(); err == nil {
			w.schedule(&w.paused, fl, fl.retryWait)
			return
		}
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

// watchClose lets Close end the paused flights, which have no call for it to
// fail. A member hears of it while the ErrorHandler can still be told. It has to
// leave when a drain begins, though, and from then on Life takes over. It needs mu.
func (w *window) watchClose() error {
	if w.unwatch != nil {
		return nil
	}
	leave, err := w.js.port.Join(w)
	if err == hawser.ErrConnectionDraining {
		leave = func() {}
	} else if err != nil {
		return err
	}
	stop := context.AfterFunc(w.js.port.Life(), w.ConnClosed)
	w.leave, w.unwatch = leave, func() { stop(); leave() }
	return nil
}

// ConnDraining leaves, so that the drain goes on to refuse new publishes. It
// waits for the old ones after that.
func (w *window) ConnDraining() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.unwatch != nil {
		w.leave()
	}
}

// ConnClosed fails the paused flights.
func (w *window) ConnClosed() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.abandonList(&w.paused, hawser.ErrConnectionClosed)
	w.stopWatching()
}

func (f *flights) stopWatching() {
	if f.unwatch != nil {
		f.unwatch()
		f.unwatch, f.leave = nil, nil
	}
}

// rest lets go of the timer and the connection, once no flight is left.
func (f *flights) rest() {
	if !f.alarm.IsZero() {
		f.timer.Stop()
		f.alarm = time.Time{}
	}
	f.stopWatching()
}
