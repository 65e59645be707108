package ordered

import (
	"context"
	"time"
)

// quickestRestart is less than a node needs to restart and make its consumers again.
const quickestRestart = 50 * time.Millisecond

// mayHaveStartedOverLocked reports whether the stream could have been emptied without
// a sign. Its node makes the consumer again, which counts from 1 as if nothing had
// happened, and that shows as a gap only after a delivery.
func (e *Engine) mayHaveStartedOverLocked() bool {
	return e.cursor.received == 0 && e.stream.volatile() && time.Since(e.openedAt) > quickestRestart
}

// Check makes a reset due if the stream has started over under the consumer. It
// is for a Source that does not use Run, and seldom needs a request.
func (e *Engine) Check(ctx context.Context) {
	e.mu.Lock()
	e.checkDue = e.mayHaveStartedOverLocked()
	e.mu.Unlock()
	e.check(ctx)
}

// check asks the leader what deliveries cannot tell. Without an answer it makes a
// reset due, which asks again with backoff and reports.
func (e *Engine) check(ctx context.Context) {
	e.mu.Lock()
	identity, subjects := e.checkDue && !e.wanted, e.cursor.catchUp.checkDue && !e.wanted
	e.checkDue = false
	e.mu.Unlock()
	if identity {
		e.checkIdentity(ctx)
	}
	if subjects {
		e.checkSubjects(ctx)
	}
}

func (e *Engine) checkIdentity(ctx context.Context) {
	s, err := within(ctx, e, minAttempt, e.source.Stream)
	e.mu.Lock()
	defer e.mu.Unlock()
	if err != nil || e.identity.compare(&s, e.cursor.passed()) != same {
		e.wantResetLocked(nil, true)
	}
}

func (e *Engine) checkSubjects(ctx context.Context) {
	var last uint64
	counts, err := within(ctx, e, firstAttempt, func(ctx context.Context) (counts map[string]uint64, err error) {
		counts, last, err = e.source.Subjects(ctx)
		return counts, err
	})
	e.mu.Lock()
	if err == nil {
		e.cursor.catchUp.checked(counts, last)
	} else {
		e.cursor.catchUp.nextLap()
		e.wantResetLocked(nil, false)
	}
	e.mu.Unlock()
	e.cfg.OnProgress()
}
