package ordered

import (
	"context"
	"time"
)

const (
	// lagTime is how long a reader must be behind, or hold its consumer back, before it
	// is worth asking what the stream has removed meanwhile.
	lagTime = 100 * time.Millisecond
	// lookInterval is the least time between two such questions.
	lookInterval = 250 * time.Millisecond
)

// Held says that the Source has let the consumer go on, which had to wait from the given time.
func (e *Engine) Held(since time.Time) {
	if time.Since(since) > lagTime {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.cursor.missed.hold(e.cursor.next, time.Now())
		e.planLookLocked()
	}
}

// HasGone reports, without a lock, whether TakeGone has something to return.
func (e *Engine) HasGone() bool { return e.hasGone.Load() }

// TakeGone returns what the reader has missed since the last call, if anything. A Source
// that calls it after Admit and Heartbeat gets each run ahead of the message that follows it.
func (e *Engine) TakeGone() (gone Gone) {
	e.mu.Lock()
	defer e.mu.Unlock()
	gone, e.gone = e.gone, Gone{}
	e.hasGone.Store(false)
	return gone
}

func (e *Engine) noteGoneLocked(gone Gone) {
	if gone != (Gone{}) && e.shouldReport(e.cursor.catchUp.progress == Behind) {
		e.gone = Join(e.gone, gone)
		e.hasGone.Store(true)
		e.signal()
	}
}

// shouldReport applies the GonePolicy. initial says that the reader had not caught up.
func (e *Engine) shouldReport(initial bool) bool {
	return e.cfg.GonePolicy != ReportNoneGone && (e.cfg.GonePolicy != ReportNewGone || !initial)
}

// planLookLocked has the stream looked at if the reader stays behind, or a jump is suspect.
func (e *Engine) planLookLocked() {
	m := &e.cursor.missed
	if m.suspect == (Gone{}) && !m.wantsCount(e.cursor.next) || e.cfg.GonePolicy == ReportNoneGone {
		e.lookAt = time.Time{}
		return
	}
	urgent := m.suspect != Gone{} && m.suspect.Last != unknownEnd // or the front may pass it afterwards
	if !e.lookAt.IsZero() && (!urgent || e.lookIsUrgent) {
		return
	}
	wait := lagTime
	if urgent {
		wait = 0
	}
	wait = max(wait, lookInterval-time.Since(e.lookedAt))
	e.lookAt, e.lookIsUrgent = time.Now().Add(wait), urgent
	if e.lookTimer == nil {
		e.lookTimer = time.AfterFunc(wait, e.signal)
	} else {
		e.lookTimer.Reset(wait)
	}
}

// CheckMissed is the part of Check that looks at the stream if that is due, and calls OnGone.
func (e *Engine) CheckMissed(ctx context.Context) {
	e.mu.Lock()
	due := !e.lookAt.IsZero() && time.Until(e.lookAt) <= 0 && !e.wanted
	if due {
		e.cursor.missed.beginLook(e.cursor.next)
	}
	e.mu.Unlock()
	if due {
		s, _ := within(ctx, e, minAttempt, e.Look) // without an answer, a later look judges
		e.mu.Lock()
		e.noteGoneLocked(e.cursor.missed.endLook(s))
		e.lookAt, e.lookedAt = time.Time{}, time.Now()
		e.mu.Unlock()
	}
	if e.hasGone.Load() {
		e.cfg.OnGone()
	}
}

// Look returns the state of the stream, if that is still the one that is being read.
// Otherwise it makes a reset due, which shows more. Any goroutine may call it.
func (e *Engine) Look(ctx context.Context) (*Stream, error) {
	e.mu.Lock()
	id, position := e.identity, e.cursor.passed()
	e.mu.Unlock()
	s, err := e.source.Stream(ctx)
	if err != nil {
		return nil, err
	}
	// A consumer does not outlive its stream, whose time of creation may have drifted.
	if id.compare(&s, position) != same && (s.volatile() || !s.CreatedDrifts || !e.source.IsAlive(ctx)) {
		e.Break(nil)
		return nil, errUnsettled
	}
	return &s, nil
}

// Settle takes the word of a reader of a stream whose messages replace each other: it had
// passed counted before it learned of the end at last, and has skipped nothing since.
func (e *Engine) Settle(counted, last uint64) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.noteGoneLocked(e.cursor.missed.settle(counted, last))
}

// StartedOver reports whether the stream has been replaced since the read began.
func (e *Engine) StartedOver() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.startedOver
}
