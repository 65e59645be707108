package follow

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hawser/hawser/internal/backoff"
	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/ordered"
	"github.com/hawser/hawser/internal/wait"
)

// Checkpoint has the fields of jetstream.Checkpoint.
type Checkpoint struct {
	Stream   string
	Sequence uint64
	Time     time.Time
	Created  time.Time
}

// stream asks the stream's leader for its state.
func (f *Follower) stream(ctx context.Context) (ordered.Stream, error) {
	ctx, cancel := f.js.Bound(ctx)
	defer cancel()
	return (&ordered.API{Client: f.js, StreamName: f.cfg.Stream}).Stream(ctx)
}

// verify returns the checkpoint to go on from, if the stream is still the one that it is of.
func (f *Follower) verify(ctx context.Context) (Checkpoint, error) {
	from := f.cfg.From
	s, err := f.stream(ctx)
	if err != nil {
		return from, err
	}
	if from.Sequence > 0 {
		if err := f.compare(ctx, &s, from); err != nil {
			return from, err
		}
	}
	f.passed = max(from.Sequence+1, s.First) - 1
	// Older servers change the time of creation in a restart or an update.
	if from.Stream, from.Created = f.cfg.Stream, s.Created.UTC(); s.CreatedDrifts {
		from.Created = time.Time{}
	}
	return from, nil
}

func (f *Follower) compare(ctx context.Context, s *ordered.Stream, from Checkpoint) error {
	replaced := isReplaced(s, from)
	if !from.Time.IsZero() && s.First <= from.Sequence && from.Sequence <= s.Last {
		// The message itself is the best proof: a stream that was restored from a backup has it too.
		switch m, err := f.js.NewStream(f.cfg.Stream, new(api.StreamInfo)).GetFromLeader(ctx, api.GetRequest{Sequence: from.Sequence}); {
		case err == nil:
			replaced = !m.Time.Equal(from.Time)
		case err != f.js.Err.MsgNotFound:
			return err
		}
	}
	switch {
	case replaced:
		return fmt.Errorf("%w: the checkpoint at sequence %d is not of this %q", ordered.ErrStreamReplaced, from.Sequence, f.cfg.Stream)
	case s.Last < from.Sequence:
		return fmt.Errorf("%w: %q ends at sequence %d, and the checkpoint is at %d", f.cfg.Behind, f.cfg.Stream, s.Last, from.Sequence)
	case s.First <= from.Sequence+1:
		return nil
	}
	gone := f.js.Err.SequencesGone(f.cfg.Stream, api.Gone{First: from.Sequence + 1, Last: s.First - 1})
	if f.endsAtGaps() {
		return gone
	}
	f.js.Conn.Report(gone)
	return nil
}

func isReplaced(s *ordered.Stream, at Checkpoint) bool {
	return !at.Created.IsZero() && !s.CreatedDrifts && !s.Created.Equal(at.Created) ||
		!at.Time.IsZero() && s.First <= at.Sequence && s.FirstTime.After(at.Time)
}

// holdsMore reports whether the stream has, behind a sequence, a next message of any
// of the filters for which counts is true.
func (f *Follower) holdsMore(ctx context.Context, after uint64, counts func(*api.StoredMsg) bool) (bool, error) {
	ctx, cancel := f.js.Bound(ctx)
	defer cancel()
	filters := slices.Clone(f.cfg.Subjects)
	if len(filters) == 0 {
		filters = []string{">"}
	}
	for _, filter := range filters {
		switch next, err := f.js.NewStream(f.cfg.Stream, new(api.StreamInfo)).GetFromLeader(ctx, api.GetRequest{Sequence: after + 1, NextFor: filter}); {
		case err == f.js.Err.MsgNotFound:
		case err != nil:
			return false, err
		case counts(next):
			return true, nil
		}
	}
	return false, nil
}

func (f *Follower) advanceLocked(through uint64) {
	if f.through = max(f.through, through); f.moved != nil {
		close(f.moved)
		f.moved = nil
	}
}

// Checkpoint returns that of the last message that is handled and saved.
func (f *Follower) Checkpoint() (c Checkpoint) {
	f.locked(func() { c = f.checkpoint })
	return c
}

// unfinished counts the messages that have arrived and are not dealt with.
func (f *Follower) unfinished() (n int64) {
	f.locked(func() { n = -f.finished }) // first, so that the count is never too low
	f.queue.Lock()
	defer f.queue.Unlock()
	backlog := f.queue.BacklogLocked()
	return n + backlog.Delivered + int64(backlog.Msgs)
}

// Lag counts those and what the server has yet to send.
func (f *Follower) Lag() uint64 { return uint64(f.unfinished()) + f.status.Pending.Load() }

// CatchUp waits for all that the stream holds now.
func (f *Follower) CatchUp(ctx context.Context) error {
	if ctx == nil {
		return core.ErrInvalidContext
	}
	for failures := 1; f.Err() == nil; failures++ {
		at := f.Checkpoint()
		s, err := f.stream(ctx)
		switch {
		case err == nil && s.Last >= at.Sequence && !isReplaced(&s, at):
			return f.await(ctx, s.Last, 0)
		case isLasting(f.js.Err, err):
			return err
		case backoff.Wait(ctx, failures) != nil: // if the stream is another, the feed will find that
			return errors.Join(ctx.Err(), err)
		}
	}
	return f.Err()
}

// WaitFor waits for all up to a sequence.
func (f *Follower) WaitFor(ctx context.Context, sequence uint64) error {
	if ctx == nil {
		return core.ErrInvalidContext
	}
	const usualDelay = 10 * time.Millisecond // a message that is followed comes sooner, and spares the question
	return f.await(ctx, sequence, usualDelay)
}

// await asks the server whenever nothing has happened for a pause, which grows.
func (f *Follower) await(ctx context.Context, sequence uint64, pause time.Duration) error {
	for {
		f.mu.Lock()
		reached, moved := f.through >= sequence, wait.Signal(false, &f.moved)
		f.mu.Unlock()
		if err := f.Err(); reached || err != nil {
			return err
		}
		select {
		case <-moved:
		case <-f.done:
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
			pause = min(2*pause+10*time.Millisecond, time.Second)
			if err := f.skipUnfollowed(ctx, sequence); isLasting(f.js.Err, err) {
				return err
			}
		}
	}
}

// skipUnfollowed advances to a sequence if no message up to it is left to come. No
// delivery shows that, where the last ones are filtered out or deleted.
func (f *Follower) skipUnfollowed(ctx context.Context, sequence uint64) error {
	if f.unfinished() > 0 || !f.status.Live.Load() {
		return nil
	}
	at := f.Checkpoint()
	s, err := f.stream(ctx)
	if err != nil || s.Last < sequence || isReplaced(&s, at) {
		return err
	}
	more, err := f.holdsMore(ctx, at.Sequence, func(next *api.StoredMsg) bool { return next.Sequence <= sequence })
	// What was delivered and then removed came ahead of that answer.
	if err != nil || more || f.unfinished() > 0 || !f.status.Live.Load() {
		return err
	}
	if gone := f.passRemoved(s.First); gone != nil {
		f.endAt(gone)
	}
	f.locked(func() {
		if f.batch == "" && f.ending.Err() == nil {
			f.passed = max(f.passed, sequence)
			f.advanceLocked(sequence)
		}
	})
	return nil
}

func isLasting(errs *api.Errors, err error) bool {
	return errors.Is(err, core.ErrPermissionViolation) || errors.Is(err, errs.StreamNotFound)
}
