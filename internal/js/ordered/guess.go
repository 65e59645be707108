package ordered

import (
	"context"
	"errors"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
)

// maxGuessAge is how long a consumer on a near link may have waited for the look beside it. A server
// removes one that nobody reads.
const maxGuessAge = 2 * time.Second

// A guess is a first consumer that is made beside the first look at its stream, for the stream that
// the Source expects. It is kept only if it is as good as one made after that look. Otherwise it
// has delivered nothing and has cost no round trip.
type guess struct {
	spec   Spec
	began  time.Time
	answer *api.Answer[Consumer]
	cancel context.CancelFunc
}

// makeGuess returns nil if the consumer has to follow the look.
func (e *Engine) makeGuess(ctx context.Context) *guess {
	if e.begun {
		return nil
	}
	e.begun = true
	expected := e.source.Expected()
	// How often a full stream needs a heartbeat changes with each look.
	if !e.allowsGuess(expected) || expected.Full && e.ScanInterval(expected) > 0 {
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	g := &guess{spec: e.specFor(expected), began: time.Now(), cancel: cancel}
	g.spec.Guessed = true
	g.answer = api.Beside(func() (Consumer, error) { return e.source.Open(ctx, g.spec) })
	return g
}

// abandon may be called on nil.
func (g *guess) abandon() {
	if g != nil {
		g.cancel()
		g.answer.Abandon()
	}
}

// allowsGuess reports whether a consumer of s can do without an earlier look.
func (e *Engine) allowsGuess(s *Stream) bool {
	switch {
	case s == nil, s.Interest, s.WorkQueue:
		return false
	case s.volatile(): // it can start over between the two, and nothing would show that
		return false
	case s.Clustered && e.cursor.start.Policy == FromNew: // fixEnd says why
		return false
	}
	return !s.Replicated() || !e.cursor.needsLeader()
}

// judgeGuess waits for the consumer, and returns it if it is kept. s is what the look has found,
// or nil if that has failed.
func (e *Engine) judgeGuess(ctx context.Context, limit time.Duration, g *guess, s *Stream) (*Consumer, error) {
	elapsed := time.Since(g.began)
	allowed := e.allowsGuess(s)
	// A create hangs on a node that is dead, and in an outage for which the look had to be repeated.
	mayHang := !allowed || s.Replicated() || elapsed-s.Latency >= resendEvery
	if mayHang {
		limit = placementLimit(s, limit)
	}
	consumer, err := within(ctx, e, limit, func(ctx context.Context) (Consumer, error) {
		defer context.AfterFunc(ctx, g.cancel)()
		return g.answer.Wait()
	})
	if err == nil && allowed && e.fits(g, s, consumer, elapsed) {
		if e.cursor.start.Policy == FromNew {
			e.cursor.fixEnd(consumer.StreamSeq)
		} else if e.cursor.needsEnd() {
			e.cursor.fixEnd(s.Last)
		}
		return &consumer, nil
	}
	e.source.Withdraw()
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case !allowed:
	case err == errUnanswered && !mayHang, errors.Is(err, core.ErrDisconnected), errors.Is(err, core.ErrPermissionViolation):
		return nil, err
	}
	// No refusal is final: the guess may not suit s, or have overtaken the deletion that makes room for it.
	return nil, nil
}

// fits reports whether c is what s needs, and s can stand for the stream just before c was made.
// The look that found s may have come after that, at most elapsed after the guess began.
func (e *Engine) fits(g *guess, s *Stream, c Consumer, elapsed time.Duration) bool {
	switch {
	case g.spec.Heartbeat > e.specFor(s).Heartbeat, !e.suits(s, c), elapsed > max(maxGuessAge, 2*g.spec.Stream.Latency):
		return false
	case c.Created.Before(s.Created): // it is of a stream that s has replaced
		return false
	case c.countsTrimmed(s):
		return false
	case !e.cursor.needsLeader(): // then nothing depends on where the stream ended
		return true
	}
	return s.endsAsBefore(g.spec.Stream) || s.endedBefore(c, elapsed)
}

// endsAsBefore reports whether s has had no message since an earlier look.
func (s *Stream) endsAsBefore(earlier *Stream) bool {
	return s.Created.Equal(earlier.Created) && endOf(s) == endOf(earlier)
}

// endedBefore reports whether the messages of s, which has one replica, are all older than c. It
// compares only times from the clock of the stream's server.
func (s *Stream) endedBefore(c Consumer, elapsed time.Duration) bool {
	switch {
	case s.Messages == 0:
		return true
	case s.Mirror: // its messages have the times of their origin
		return false
	case s.Clustered: // any node may have stamped the consumer
		return s.LastTime.Before(s.Time.Add(-elapsed))
	}
	return s.LastTime.Before(c.Created)
}
