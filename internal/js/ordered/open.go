package ordered

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hawser/hawser/internal/backoff"
	"github.com/hawser/hawser/internal/core"
)

// maxShorter is how long a new leader may lack messages that were read, before
// they count as lost.
const maxShorter = 10 * time.Second

// errUnsettled does not match ErrStreamReplaced, which the next attempt reports.
var errUnsettled = errors.New("the stream is changing")

// Start creates the first consumer. Until ctx ends, it tries again after a lost
// link, a request without an answer, and a change of the stream or its leader.
func (e *Engine) Start(ctx context.Context) error {
	var allowed attemptTimeout
	for limit, unsettled := firstAttempt, 0; ; {
		switch err := e.attempt(ctx, limit); {
		case errors.Is(err, core.ErrDisconnected):
		case err == errUnanswered:
			limit = max(firstAttempt, allowed.afterTimeout())
		case errors.Is(err, errUnsettled):
			unsettled++
			_ = backoff.Wait(ctx, unsettled-1) // the next attempt returns its error
		default:
			return err
		}
	}
}

// attempt replaces the consumer, or creates the first. The server has limit to
// answer each request.
func (e *Engine) attempt(ctx context.Context, limit time.Duration) error {
	var latest *Stream
	for again := true; again; {
		e.source.Retire()
		err := ctx.Err()
		if err != nil {
			return err
		}
		e.mu.Lock()
		e.wanted, e.broken = false, false
		e.progressed, e.checkDue = false, false
		e.mu.Unlock()
		if again, err = e.open(ctx, limit, latest); err != nil {
			e.source.Retire()
			return err
		}
		latest = e.Stream()
	}
	var reset *Reset
	if e.unreported.Reason != nil {
		reset, e.unreported = &Reset{e.unreported.Reason, e.unreported.Gone, e.cursor.next}, Reset{}
	}
	e.Heard()
	e.source.Resume(reset)
	return nil
}

// open makes a consumer between two looks at the stream, of which latest is the first unless
// it is nil. Nothing is admitted meanwhile, so nothing else changes the cursor.
func (e *Engine) open(ctx context.Context, limit time.Duration, latest *Stream) (again bool, err error) {
	before, consumer, err := e.create(ctx, limit, latest)
	if err != nil {
		return false, err
	}
	e.beat.Store(int64(e.heartbeatFor(before)))
	// Only a second look proves which stream the consumer was made on.
	after := before
	if before != nil && !e.cfg.Verified {
		e.source.Prefetch(before, consumer)
		if after, err = e.look(ctx, limit); err != nil {
			return false, err
		}
	}
	switch {
	case after == nil:
		before = nil
	case e.identity.compare(after, before.Last) != same:
		return false, fmt.Errorf("%w: it was replaced while its consumer was being made", errUnsettled)
	case after.Leader != before.Leader && e.cursor.needsLeader():
		return false, fmt.Errorf("%w: it had an election while its consumer was being made", errUnsettled)
	}

	e.mu.Lock()
	relative, initial := e.cursor.position().isRelative(), e.cursor.catchUp.progress == Behind
	consumer.AfterBreak, e.afterBreak = e.afterBreak, false
	gone := e.cursor.opened(consumer, before, after)
	e.stream, e.openedAt = after, time.Now()
	finished := e.cfg.Finite && e.cursor.catchUp.progress != Behind
	e.mu.Unlock()
	if gone != (Gone{}) && e.shouldReport(initial) {
		e.unreported = e.ReportGone(gone)
	}
	// A node that restarts makes its consumers again, and works out their start
	// anew. One with nothing to deliver would show no sign of that.
	mayMove := relative && consumer.Pending == 0 && after != nil && after.Clustered && !after.Interest && !e.cursor.inSnapshot
	return mayMove && !finished, nil
}

// create returns a new consumer, and the stream as it was before that, which is nil if stream info is denied.
func (e *Engine) create(ctx context.Context, limit time.Duration, s *Stream) (_ *Stream, _ Consumer, err error) {
	g := e.makeGuess(ctx)
	defer g.abandon()
	if s == nil {
		s, err = e.look(ctx, limit)
	}
	if s != nil {
		err = e.identify(ctx, limit, s)
	}
	if g != nil {
		kept, failure := e.judgeGuess(ctx, limit, g, s)
		if kept != nil {
			return s, *kept, err
		}
		err = cmp.Or(err, failure)
	}
	if err == nil {
		err = e.findEnd(ctx, limit, s)
	}
	if err != nil {
		return nil, Consumer{}, err
	}
	consumer, err := e.place(ctx, limit, s)
	return s, consumer, err
}

// identify starts over if s is not the stream that was read so far.
func (e *Engine) identify(ctx context.Context, limit time.Duration, s *Stream) error {
	id := e.identity
	verdict := id.compare(s, e.cursor.passed())
	if verdict == same && id.mayHaveLostTail(s) {
		stored, err := within(ctx, e, limit, func(ctx context.Context) (time.Time, error) {
			return e.source.StoredAt(ctx, id.handed.sequence)
		})
		if err != nil {
			return err
		}
		if !stored.IsZero() && stored.UnixNano() != id.handed.unixNano {
			// It may have been replaced only now, so s is no longer the one to go by.
			if *s, err = within(ctx, e, limit, e.source.Stream); err != nil {
				return err
			}
			verdict = other
		}
	}
	if verdict == shorter && s.Replicated() {
		if e.shorterSince.IsZero() {
			e.shorterSince = time.Now()
		}
		if time.Since(e.shorterSince) < maxShorter {
			return fmt.Errorf("%w: its leader ends at sequence %d, before what was read", errUnsettled, s.Last)
		}
	}
	e.shorterSince = time.Time{}
	if verdict != same || id.created.IsZero() {
		id.handed = mark{}
	}
	id.created, id.end = s.Created, endOf(s)

	e.mu.Lock()
	e.identity = id
	if verdict != same {
		e.cursor = newCursor(Position{}, e.cursor.catchUp.progress == Behind)
		e.cursor.missed.unfiltered, e.startedOver = e.cfg.Unfiltered, true
	}
	e.mu.Unlock()
	if verdict != same {
		e.unreported = Reset{Reason: ErrStreamReplaced}
		e.source.Report(ErrStreamReplaced)
	}
	return nil
}

// ReportGone reports gone as the GonePolicy says, and returns the Reset that describes it.
func (e *Engine) ReportGone(gone Gone) Reset {
	reset := Reset{Reason: e.cfg.Gone(gone), Gone: gone}
	if gone.Uncertain || e.cfg.GonePolicy != EndAtGone {
		e.source.Report(reset.Reason)
	}
	return reset
}

// findEnd gives the cursor the stream's end, if its start depends on that.
// Without stream info, a consumer of new messages shows it.
func (e *Engine) findEnd(ctx context.Context, limit time.Duration, s *Stream) error {
	switch {
	case !e.cursor.needsEnd():
	case s != nil:
		e.cursor.fixEnd(s.Last)
	default:
		probe, err := within(ctx, e, limit, func(ctx context.Context) (Consumer, error) {
			return e.source.Open(ctx, Spec{Position: Position{Policy: FromNew}, Heartbeat: e.cfg.Heartbeat})
		})
		e.source.Retire()
		if err != nil {
			return err
		}
		e.cursor.fixEnd(probe.StreamSeq)
	}
	return nil
}

// look returns nil if it fails, and with no error if stream info is denied.
func (e *Engine) look(ctx context.Context, limit time.Duration) (*Stream, error) {
	s, err := within(ctx, e, limit, e.source.Stream)
	if err == nil {
		return &s, nil
	}
	if !errors.Is(err, ErrStreamHidden) {
		return nil, err
	}
	if !e.warned {
		e.warned = true
		e.source.Report(core.RecoveringError{Err: err})
	}
	return nil, nil
}
