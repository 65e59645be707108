package publish

import (
	"context"
	"math"
	"time"

	"github.com/hawser/hawser/internal/core"
)

const (
	// minPassInterval keeps the cost of the passes from growing with the square of the window.
	minPassInterval = 25 * time.Millisecond
	// maxFactsAge bounds what is remembered of streams while publishes keep failing.
	maxFactsAge = 30 * time.Second
)

// A resendState says why an async publish has to be sent again.
type resendState uint8

const (
	underWay resendState = iota
	silent               // its call has had no reply, and goes on waiting
	failed               // its call is over
	spent                // it is silent, and may not be sent again
)

// resends is the part of a window that sends messages with ids again. They stay in the
// list of sent ones, which keeps their order and their deadline. A timer looks for silence
// while any is pending, and one goroutine does the sending while any needs it.
type resends struct {
	sends    uint64 // counts the copies that were sent
	answered uint64 // the lowest order that has had a reply, since checkSilence began to wait

	timer    *time.Timer
	watching bool   // the timer runs, or checkSilence
	mark     uint64 // sends, when the timer was started
	silences int    // in a row

	tasks *resendTasks // nil until a goroutine needs it
}

// resendTasks is shared by the goroutines, which end when no publish is pending any more.
type resendTasks struct {
	ctx               context.Context
	cancel            context.CancelFunc
	checking, sending bool
}

func (r *resends) tasksLocked() *resendTasks {
	if r.tasks == nil {
		r.tasks = new(resendTasks)
		r.tasks.ctx, r.tasks.cancel = context.WithCancel(context.Background())
	}
	return r.tasks
}

func (r *resends) stopLocked() {
	if r.watching {
		r.timer.Stop()
		r.watching, r.silences = false, 0
	}
	if r.tasks != nil {
		r.tasks.cancel()
		r.tasks = nil
	}
}

func (w *Window) noteSentLocked(p *pendingPublish) {
	w.resends.sends++
	p.order, p.state = w.resends.sends, underWay
	if !w.resends.watching && p.canResend() {
		w.watchLocked()
	}
}

func (w *Window) watchLocked() {
	r := &w.resends
	r.watching, r.mark = true, r.sends
	if r.timer == nil {
		r.timer = time.AfterFunc(quietTime, w.checkSilence)
	} else {
		r.timer.Reset(quietTime)
	}
}

// awaitsReplyLocked reports whether a publish up to that order may yet need to be repeated.
func (w *Window) awaitsReplyLocked(order uint64) bool {
	for p := range w.sent.all {
		if p.state == underWay && p.order <= order && p.canResend() {
			return true
		}
	}
	return false
}

// checkSilence runs when the publishes up to the mark have had their quietTime.
func (w *Window) checkSilence() {
	w.mu.Lock()
	defer w.mu.Unlock()
	r := &w.resends
	if !r.watching || r.tasks != nil && r.tasks.checking { // the timer was stopped too late
		return
	}
	if !w.awaitsReplyLocked(r.mark) {
		r.silences = 0
	} else if !w.markSilentLocked() {
		return
	}
	r.watching = false
	if w.awaitsReplyLocked(r.sends) {
		w.watchLocked()
	}
}

// markSilentLocked releases mu while it waits, and returns false if the window has emptied
// or the connection has closed.
func (w *Window) markSilentLocked() bool {
	r := &w.resends
	tasks, silences := r.tasksLocked(), r.silences
	tasks.checking, r.answered = true, math.MaxUint64
	r.mark = r.sends // so that a burst is sent again as one
	w.mu.Unlock()
	err := awaitSilence(tasks.ctx, w.js, silences)
	w.mu.Lock()
	tasks.checking = false
	if err != nil || tasks.ctx.Err() != nil {
		return false
	}
	r.silences++
	for p := range w.sent.all {
		// While earlier messages are answered, a stream is working through its queue.
		if p.state == underWay && p.order <= min(r.mark, r.answered) && p.canResend() {
			w.requestResendLocked(p, silent)
		}
	}
	return true
}

func (w *Window) requestResendLocked(p *pendingPublish, why resendState) {
	p.state, p.notBefore = why, time.Now().Add(p.pauseBefore(resend))
	if tasks := w.resends.tasksLocked(); !tasks.sending {
		tasks.sending = true
		go w.sendAgain(tasks)
	}
}

// sendAgain makes passes over the publishes, until none has to be sent again.
func (w *Window) sendAgain(tasks *resendTasks) {
	known, learned := &streams{js: w.js}, time.Now()
	// Without a link this waits. If the connection closes, ConnClosed fails what is left.
	for w.js.Conn.RoundTrip(tasks.ctx) == nil {
		if time.Since(learned) > maxFactsAge {
			known, learned = &streams{js: w.js}, time.Now()
		}
		known.findAll(tasks.ctx, w.subjectsToResend())
		pause, more := w.resendDue(tasks, known)
		if !more || w.js.Sleep(tasks.ctx, pause) != nil {
			return
		}
	}
}

func (w *Window) subjectsToResend() (subjects []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	seen := map[string]bool{}
	for p := range w.sent.all {
		if (p.state == silent || p.state == failed) && !seen[p.Subject] {
			seen[p.Subject] = true
			subjects = append(subjects, p.Subject)
		}
	}
	return subjects
}

// resendDue sends what is due and whose stream is known. It says when to look again.
func (w *Window) resendDue(tasks *resendTasks, known *streams) (pause time.Duration, more bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if tasks.ctx.Err() != nil {
		return 0, false
	}
	now, pause := time.Now(), defaultRetryWait
	for p := range w.sent.all {
		if p.state != silent && p.state != failed {
			continue
		}
		stream, found := known.known(p.Subject)
		switch {
		case !found:
			more = true
		case p.state == silent:
			w.repeatLocked(p, stream)
		case p.notBefore.After(now):
			pause, more = min(pause, max(p.notBefore.Sub(now), minPassInterval)), true
		default:
			more = w.restartLocked(p, stream) || more
		}
	}
	tasks.sending = more
	return pause, more
}

func (w *Window) repeatLocked(p *pendingPublish, stream streamFacts) {
	if !p.allowRepeat(stream) {
		p.state = spent
		return
	}
	p.call.Repeat(p.outgoing())
	w.noteSentLocked(p)
}

// restartLocked makes a new call, and reports whether that has to wait for the next link.
func (w *Window) restartLocked(p *pendingPublish, stream streamFacts) (later bool) {
	if err := p.checkResend(w.js, stream); err != nil {
		w.abandonLocked(p, err)
		return false
	}
	p.begin()
	err := p.send(core.InBackgroundOnLink) // in a later link's queue it could outlast the window
	if err == nil {
		w.noteSentLocked(p)
		return false
	}
	next, err := p.handleFailure(w.js, err)
	if next == finish {
		w.abandonLocked(p, err)
	}
	return next != finish
}
