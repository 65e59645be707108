package ordered

import (
	"context"
	"errors"
)

// errUnsettled does not match ErrStreamReplaced, which the next attempt reports.
var errUnsettled = errors.New("the stream was replaced while its consumer was being made")

// Start creates the first consumer. It tries again only after a lost link.
func (e *Engine) Start(ctx context.Context) error {
	for {
		if err := e.Open(ctx); !errors.Is(err, ErrLinkLost) {
			return err
		}
	}
}

// Open makes one attempt to replace the consumer, or to create the first.
func (e *Engine) Open(ctx context.Context) error {
	e.source.Retire()
	if err := ctx.Err(); err != nil {
		return err
	}
	e.mu.Lock()
	e.wanted, e.broken, e.progressed = false, false, false
	e.mu.Unlock()

	reset, err := e.open(ctx)
	if err != nil {
		e.source.Retire()
		return err
	}
	e.mu.Lock()
	e.recheckEnd()
	e.mu.Unlock()
	e.Heard()
	e.source.Resume(reset)
	return nil
}

func (e *Engine) open(ctx context.Context) (*Reset, error) {
	e.made = false
	before, err := e.stream(ctx)
	if err != nil {
		return nil, err
	}
	// No consumer is live, so nothing else touches the cursor.
	if before != nil {
		if !e.created.IsZero() && !before.Created.Equal(e.created) {
			e.cursor, e.untold = newCursor(Position{}), ErrStreamReplaced
			e.source.Report(ErrStreamReplaced)
		}
		if !before.Created.Equal(e.created) {
			e.created, e.firstEnd = before.Created, before.Last
		}
	}
	if err := e.findEnd(ctx, before); err != nil {
		return nil, err
	}
	consumer, err := e.source.Open(ctx, e.cursor.position())
	if err != nil {
		return nil, err
	}
	e.made = true
	// Only a second look proves which stream the consumer was made on.
	var after *Stream
	if before != nil {
		if after, err = e.stream(ctx); err != nil {
			return nil, err
		}
	}
	if after == nil {
		before = nil
	} else if !after.Created.Equal(before.Created) {
		return nil, errUnsettled
	}

	initial := e.cfg.TrackProgress && e.cursor.catchUp.progress == Behind
	if gone := e.worthTelling(e.cursor.opened(consumer, before, after), initial); gone != (Range{}) {
		e.untold = e.cfg.Gone(gone)
		e.source.Report(e.untold)
	}
	if e.untold == nil {
		return nil, nil
	}
	reset := &Reset{Reason: e.untold, Next: e.cursor.next}
	e.untold = nil
	return reset, nil
}

// worthTelling applies the GonePolicy. initial says that the reader had not caught up.
func (e *Engine) worthTelling(gone Range, initial bool) Range {
	switch policy := e.cfg.GonePolicy; {
	case policy == ReportAllGone:
		return gone
	case policy == ReportNewGone && !initial && gone.Last > e.firstEnd:
		return Range{max(gone.First, e.firstEnd+1), gone.Last}
	}
	return Range{}
}

// findEnd tells the cursor where the stream ends, if its start depends on that.
// Without stream info, a consumer of new messages tells.
func (e *Engine) findEnd(ctx context.Context, s *Stream) error {
	switch {
	case !e.cursor.needsEnd():
	case s != nil:
		e.cursor.fixEnd(s.Last)
	default:
		probe, err := e.source.Open(ctx, Position{Policy: FromNew})
		e.source.Retire()
		if err != nil {
			return err
		}
		e.cursor.fixEnd(probe.StreamSeq)
	}
	return nil
}

// stream returns nil if stream info is denied.
func (e *Engine) stream(ctx context.Context) (*Stream, error) {
	s, err := e.source.Stream(ctx)
	if !errors.Is(err, ErrStreamHidden) {
		return &s, err
	}
	if !e.warned {
		e.warned = true
		e.source.Report(err)
	}
	return nil, nil
}
