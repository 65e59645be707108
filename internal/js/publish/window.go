package publish

import (
	"cmp"
	"math"
	"sync"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/wait"
	"github.com/hawser/hawser/internal/workers"
)

const (
	defaultMaxPending   = 4000
	defaultStallWait    = 200 * time.Millisecond
	defaultAsyncTimeout = 30 * time.Second // well beyond an election, or the time to notice a dead link
)

// Result is a face's future, as its Window sees it.
type Result interface {
	Succeed(*Ack)
	Fail(err error, record func(awaited bool))
	// Keep gives the future a copy of its message, at most once, and before anyone has seen its own.
	Keep(m core.Msg)
	// Loss returns what the ErrorHandler receives for a failure that nobody waits for.
	Loss(m core.Msg, err error, mayBeStored bool) error
	// CallHandler calls the user's handler with the outcome.
	CallHandler()

	ticket() *Ticket
}

// Options configures a Window. Zero values stand for the defaults.
type Options struct {
	MaxPending                 int
	Timeout                    time.Duration // negative for none
	HandlesAcks, HandlesErrors bool          // the user has a handler for them
}

// A Window holds a client's async publishes, each from its admission until its
// future has resolved and its handler has returned. While it is empty it has no
// goroutine, no running timer and no tie to the connection.
//
// The read loop takes mu, so nothing waits or runs user code under it.
type Window struct {
	js   *api.Client
	opts Options

	mu       sync.Mutex
	held     int           // places taken
	pending  int           // those of them whose future has not resolved
	room     chan struct{} // closed when stalled publishers should look again
	empty    chan struct{} // closed when held reaches 0
	resolved chan struct{} // closed when pending reaches 0

	handlers workers.Serial[Result] // resolved, with a handler to call

	pendingSet // the publishes that are pending
	resends    resends
}

// NewWindow returns an empty Window.
func NewWindow(js *api.Client, opts Options) *Window {
	opts.MaxPending, opts.Timeout = cmp.Or(opts.MaxPending, defaultMaxPending), cmp.Or(opts.Timeout, defaultAsyncTimeout)
	if opts.Timeout < 0 {
		opts.Timeout = math.MaxInt64
	}
	w := &Window{js: js, opts: opts}
	w.handlers = workers.Serial[Result]{Mu: &w.mu, Go: js.Conn.Workers().Go, Run: Result.CallHandler, Done: w.handledLocked}
	w.epoch = time.Now()
	w.sent.init()
	w.paused.init()
	return w
}

// takePlace takes a place, which resolveLocked or returnPlaceLocked gives back.
func (w *Window) takePlace(stallWait time.Duration) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.held >= w.opts.MaxPending {
		if err := w.stallLocked(stallWait); err != nil {
			return err
		}
	}
	if w.held == 0 {
		if err := w.js.Conn.Join(w, core.PhasePublishes); err != nil {
			return err
		}
	}
	w.held++
	w.pending++
	return nil
}

// stallLocked returns nil once the caller may take a place. It releases mu while it waits.
// Without a limit, it allows for the time that an ack takes on the link.
func (w *Window) stallLocked(limit time.Duration) (err error) {
	fromHandler := w.handlers.InsideLocked()
	var expired <-chan time.Time
	for !w.hasRoomLocked(fromHandler) {
		if err != nil {
			return err
		}
		if expired == nil {
			expired = time.After(cmp.Or(limit, defaultStallWait+2*w.js.Conn.Link().RTT))
		}
		room := wait.Signal(false, &w.room)
		w.mu.Unlock()
		select {
		case <-room:
		case <-expired:
			err = w.js.Err.TooManyStalledMsgs
		case <-w.js.Conn.Context().Done():
			err = core.ErrConnectionClosed
		}
		w.mu.Lock()
	}
	return nil
}

// hasRoomLocked keeps a reserve for handlers. The places of resolved futures come
// free only when the running handler returns, so it must not wait for those.
func (w *Window) hasRoomLocked(fromHandler bool) bool {
	if fromHandler {
		return w.pending < w.opts.MaxPending && w.held-w.opts.MaxPending < w.opts.MaxPending
	}
	return w.held < w.opts.MaxPending
}

// returnPlaceLocked undoes takePlace for a publish that was never sent.
func (w *Window) returnPlaceLocked() {
	w.endPendingLocked()
	w.freePlaceLocked()
}

func (w *Window) endPendingLocked() {
	w.pending--
	if w.pending == 0 {
		w.resends.stopLocked()
		wakeAll(&w.resolved)
	}
}

// resolveLocked ends a publish with an ack or an error.
func (w *Window) resolveLocked(p *pendingPublish, ack *Ack, err error) {
	result := p.result
	if err == nil {
		result.ticket().pending = nil
		result.Succeed(ack)
	} else {
		failed := p.clone()
		keepLocked(result, failed)
		result.Fail(err, func(awaited bool) {
			mayBeStored := !w.js.Err.IsRefusal(err) && !w.js.Err.WasUnheard(err)
			w.js.Conn.Lose(failed, result.Loss(failed, err, mayBeStored), mayBeStored, awaited || w.opts.HandlesErrors)
		})
	}
	w.endPendingLocked()
	if err == nil && w.opts.HandlesAcks || err != nil && w.opts.HandlesErrors {
		w.handlers.PushLocked(result)
		wakeAll(&w.room) // a stalled handler waits for pending to fall
		return
	}
	w.freePlaceLocked()
}

// KeepMsg precedes each look at a future's message. If that is pending, it gets a copy of
// its own, since the caller may have reused its memory and the message may yet fail.
func (w *Window) KeepMsg(result Result) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if p := result.ticket().pending; p != nil {
		keepLocked(result, p.clone())
	}
}

func keepLocked(result Result, m core.Msg) {
	if t := result.ticket(); t.pending != nil {
		t.pending = nil
		result.Keep(m)
	}
}

func (w *Window) handledLocked(_ Result, goexit bool) {
	if goexit {
		w.js.Conn.Report(workers.ErrGoexit)
	}
	w.freePlaceLocked()
}

func (w *Window) freePlaceLocked() {
	wakeAll(&w.room)
	w.held--
	if w.held == 0 {
		w.stopTimerLocked()
		wakeAll(&w.empty)
		w.js.Conn.Leave(w)
	}
}

// Pending counts the futures that have not resolved.
func (w *Window) Pending() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.pending
}

// WhenEmpty returns a channel that is closed once every handler has returned too.
func (w *Window) WhenEmpty() <-chan struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	return wait.Signal(w.held == 0, &w.empty)
}

// Resolved implements core.Publisher.
func (w *Window) Resolved() <-chan struct{} {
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
