package jetstream

import (
	"cmp"
	"sync"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/bridge"
	"github.com/hawser/hawser/internal/fifo"
	"github.com/hawser/hawser/internal/wait"
	"github.com/hawser/hawser/internal/workers"
)

// A window holds a client's async publishes, each from its admission until its
// future has resolved and its handler has returned. While it is empty it has no
// goroutine, no running timer and no tie to the connection.
//
// The read loop takes mu, so nothing waits or runs user code under it.
type window struct {
	js *client
	asyncOpts

	mu       sync.Mutex
	held     int           // places taken
	pending  int           // those of them whose future has not resolved
	room     chan struct{} // closed when stalled publishers should look again
	empty    chan struct{} // closed when held reaches 0
	resolved chan struct{} // closed when pending reaches 0

	unhandled fifo.Queue[*future] // resolved, with a handler to call
	handling  bool                // a worker has been given runHandlers
	handler   workers.Identity    // of that worker, once it has begun

	flights // the publishes that are pending
}

func (w *window) init(js *client) {
	w.js, w.asyncOpts = js, js.opts.async
	w.maxPending = cmp.Or(w.maxPending, defaultMaxPending)
	w.timeout = cmp.Or(w.timeout, defaultAsyncTimeout)
	w.sent.init()
	w.paused.init()
}

// admit takes a place, which resolve or withdraw gives back.
func (w *window) admit(stallWait time.Duration) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.held >= w.maxPending {
		if err := w.stall(stallWait); err != nil {
			return err
		}
	}
	if w.held == 0 {
		if err := w.js.port.Join(w, bridge.Publishes); err != nil {
			return err
		}
	}
	w.held++
	w.pending++
	return nil
}

// stall returns nil once the caller may take a place. It releases mu while it waits.
func (w *window) stall(limit time.Duration) (err error) {
	fromHandler := w.calledByHandler()
	var expired <-chan time.Time
	for !w.hasRoom(fromHandler) {
		if err != nil {
			return err
		}
		if expired == nil {
			expired = time.After(limit)
		}
		if w.room == nil {
			w.room = make(chan struct{})
		}
		room := w.room
		w.mu.Unlock()
		select {
		case <-room:
		case <-expired:
			err = ErrTooManyStalledMsgs
		case <-w.js.port.Life().Done():
			err = hawser.ErrConnectionClosed
		}
		w.mu.Lock()
	}
	return nil
}

// calledByHandler releases mu while it finds out, which is slow.
func (w *window) calledByHandler() bool {
	handler := w.handler
	if handler == "" {
		return false
	}
	w.mu.Unlock()
	defer w.mu.Lock()
	return handler == workers.Current()
}

// hasRoom keeps a reserve for handlers. The places of resolved futures come
// free only when the running handler returns, so it must not wait for those.
func (w *window) hasRoom(fromHandler bool) bool {
	if fromHandler {
		return w.pending < w.maxPending && w.held-w.maxPending < w.maxPending
	}
	return w.held < w.maxPending
}

// withdraw undoes admit for a publish that was never sent. It needs mu.
func (w *window) withdraw() {
	w.endPending()
	w.vacate()
}

// endPending needs mu.
func (w *window) endPending() {
	if w.pending--; w.pending == 0 {
		wakeAll(&w.resolved)
	}
}

// resolve ends a publish with an ack or an error. It needs mu.
func (w *window) resolve(f *future, ack *PubAck, err error) {
	if err == nil {
		f.succeed(ack)
	} else {
		f.fail(err, func(awaited bool) {
			loss := &AsyncPublishError{Subject: f.msg.Subject, Msg: f.msg, Err: err}
			w.js.port.Lose(f.msg, loss, !isRefusal(err) && !wasUnheard(err), awaited || w.onError != nil)
		})
	}
	w.endPending()
	if err == nil && w.onAck != nil || err != nil && w.onError != nil {
		w.unhandled.Push(f)
		if !w.handling {
			w.handling = true
			w.js.port.Go(w.runHandlers)
		}
		wakeAll(&w.room) // a stalled handler waits for pending to fall
		return
	}
	w.vacate()
}

func (w *window) runHandlers() {
	self := workers.Current()
	w.mu.Lock()
	w.handler = self
	for w.unhandled.Len() > 0 {
		f := w.unhandled.Pop()
		w.mu.Unlock()
		workers.Guard(func() { w.callHandler(f) }, w.resumeHandlers)
		w.mu.Lock()
		w.vacate()
	}
	w.handling, w.handler = false, ""
	w.mu.Unlock()
}

func (w *window) callHandler(f *future) {
	if f.err != nil {
		w.onError(w.js, f.msg, f.err)
	} else {
		w.onAck(w.js, f.msg, f.ack)
	}
}

func (w *window) resumeHandlers() {
	w.js.port.Report(workers.ErrGoexit)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.vacate()
	w.js.port.Go(w.runHandlers)
}

// vacate frees a place. It needs mu.
func (w *window) vacate() {
	wakeAll(&w.room)
	if w.held--; w.held == 0 {
		w.rest()
		wakeAll(&w.empty)
		w.js.port.Leave(w)
	}
}

func (w *window) countPending() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.pending
}

func (w *window) whenEmpty() <-chan struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	return wait.Signal(w.held == 0, &w.empty)
}

// Resolved implements bridge.Publisher.
func (w *window) Resolved() <-chan struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	return wait.Signal(w.pending == 0, &w.resolved)
}

// wakeAll closes and forgets the channel in slot, if anyone has put one there.
func wakeAll(slot *chan struct{}) {
	if *slot != nil {
		close(*slot)
		*slot = nil
	}
}
