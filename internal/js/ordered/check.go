package ordered

import (
	"context"
	"time"
)

// quickestRestart is less than a node needs to restart and make its consumers again.
const quickestRestart = 50 * time.Millisecond

// worthLooking is the time for a listing of subjects above which a cheaper proof is tried first.
const worthLooking = 10 * time.Millisecond

// mayHaveStartedOverLocked reports whether the stream could have been emptied without
// a sign. Its node makes the consumer again, which counts from 1 as if nothing had
// happened, and that shows as a gap only after a delivery.
func (e *Engine) mayHaveStartedOverLocked() bool {
	return e.cursor.received == 0 && e.stream.volatile() && time.Since(e.openedAt) > quickestRestart
}

// mayHaveNewSnapshotLocked is the same doubt for a consumer of the last message of each subject. One that is
// made again leaves out what has been superseded since. A mistake costs a reset, so this allows for more time.
func (e *Engine) mayHaveNewSnapshotLocked() bool {
	return e.cursor.received == 0 && e.cursor.inSnapshot && e.stream != nil && e.stream.Clustered &&
		time.Since(e.openedAt) > 4*quickestRestart+min(2*e.stream.Latency, maxSetUp)
}

// maxSetUp bounds what a far link adds to the time until a first delivery.
const maxSetUp = 500 * time.Millisecond

// Check makes a reset due if the stream has started over under the consumer. It
// is for a Source that does not use Run, and seldom needs a request.
func (e *Engine) Check(ctx context.Context) {
	e.mu.Lock()
	e.checkDue = e.mayHaveStartedOverLocked()
	e.mu.Unlock()
	e.check(ctx)
}

// check asks the leader what deliveries cannot show. Without an answer it makes a
// reset due, which asks again with backoff and reports.
func (e *Engine) check(ctx context.Context) {
	e.mu.Lock()
	identity, end := e.checkDue && !e.wanted, e.cursor.catchUp.checkDue && !e.wanted
	e.checkDue = false
	e.mu.Unlock()
	if identity {
		e.checkIdentity(ctx)
	}
	if end {
		e.checkEnd(ctx)
	}
	e.CheckMissed(ctx)
}

func (e *Engine) checkIdentity(ctx context.Context) {
	s, err := within(ctx, e, minAttempt, e.source.Stream)
	e.mu.Lock()
	defer e.mu.Unlock()
	if err != nil || e.identity.compare(&s, e.cursor.passed()) != same {
		e.wantResetLocked(nil, true)
	}
}

// checkEnd seeks a proof that the initial messages are over. It tries the cheap one for
// as long as the other would take, and stops once a reset is due or deliveries have decided it.
func (e *Engine) checkEnd(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	e.mu.Lock()
	up := &e.cursor.catchUp
	up.abandon = cancel
	if e.wanted || up.progress != Behind {
		cancel()
	}
	listingTime, stalls := up.listingTime(), up.stalls
	e.mu.Unlock()

	if listingTime > worthLooking {
		e.lookForEnd(ctx, listingTime)
	}
	if ctx.Err() == nil {
		e.checkSubjects(ctx, time.Duration(stalls+1)*(firstAttempt+4*listingTime))
	}
	e.cfg.OnProgress()
}

// lookForEnd asks where the stream ends, and again whenever the reader has come that far.
func (e *Engine) lookForEnd(ctx context.Context, limit time.Duration) {
	looking, cancel := context.WithTimeout(ctx, limit) // which lets a request finish, on a far link too
	defer cancel()
	defer e.signal() // for any that was not meant for this loop
	up := &e.cursor.catchUp
	for looking.Err() == nil {
		e.mu.Lock()
		due, reached := up.checkDue, up.run.Last
		e.mu.Unlock()
		if !due {
			select {
			case <-e.wake:
			case <-looking.Done():
			}
			continue
		}
		s, err := within(ctx, e, firstAttempt, e.source.Stream)
		if err != nil {
			return
		}
		e.mu.Lock()
		if e.identity.compare(&s, e.cursor.passed()) == same {
			up.looked(reached, s.Last)
		} else {
			e.wantResetLocked(nil, true)
		}
		e.mu.Unlock()
	}
}

func (e *Engine) checkSubjects(ctx context.Context, limit time.Duration) {
	endTurn, err := e.source.AwaitTurn(ctx)
	if err != nil {
		return // the check is no longer needed, or the lost link brings a reset
	}
	defer endTurn()
	var last uint64
	counts, err := within(ctx, e, limit, func(ctx context.Context) (counts map[string]uint64, err error) {
		counts, last, err = e.source.Subjects(ctx)
		return counts, err
	})
	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case err == nil:
		e.cursor.catchUp.checked(counts, last)
	case ctx.Err() == nil:
		e.cursor.catchUp.stalled()
		e.wantResetLocked(nil, false)
	}
}
