package follow

import (
	"context"
	"errors"
	"time"

	"github.com/hawser/hawser/internal/backoff"
	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/ordered"
	"github.com/hawser/hawser/internal/wait"
)

// usualDelay is how long a wait goes without a question, since a followed message comes sooner.
const usualDelay = 10 * time.Millisecond

// Lag counts the messages that are unfinished, and what the server has yet to send.
func (f *Follower) Lag() uint64 {
	r := f.progress().read
	unsent := r.source.Pending() // first, so that a message which arrives meanwhile is not left out
	return unsent + uint64(r.unfinished())
}

// CatchUp waits for all that the stream holds now.
func (f *Follower) CatchUp(ctx context.Context) error {
	return f.awaitTarget(ctx, func(s *ordered.Stream) uint64 { return s.Last })
}

// WaitFor waits for all up to a sequence.
func (f *Follower) WaitFor(ctx context.Context, sequence uint64) error {
	return f.awaitTarget(ctx, func(*ordered.Stream) uint64 { return sequence })
}

func (f *Follower) awaitTarget(ctx context.Context, targetIn func(*ordered.Stream) uint64) error {
	if ctx == nil {
		return core.ErrInvalidContext
	}
	for {
		if err := f.awaitFrom(ctx, f.progress(), targetIn); err != errResumed {
			return err
		}
	}
}

// awaitFrom looks at the stream first, since a sequence of one that has just replaced it
// may seem to be reached.
func (f *Follower) awaitFrom(ctx context.Context, before progress, targetIn func(*ordered.Stream) uint64) error {
	s, err := f.look(ctx, before.read)
	if err != nil {
		return err
	}
	target := targetIn(s)
	if err := f.await(ctx, before.read, s, target); err != nil {
		return err
	}
	if first := f.progress().skipped.First; !s.Replaces || first == 0 || first > target {
		return nil
	}
	return f.awaitSuccessors(ctx, s, before)
}

// awaitSuccessors waits for the messages that have replaced skipped ones. Those that were
// skipped before the look s have theirs within it. So it waits for the stream's end, and looks
// again, until nothing more is skipped on the way or the consumer has had nothing left to send.
func (f *Follower) awaitSuccessors(ctx context.Context, s *ordered.Stream, before progress) error {
	r := before.read
	for isLast := false; ; {
		err := f.await(ctx, r, s, s.Last)
		if err != nil {
			return err
		}
		now := f.progress()
		if now.read != r {
			return errResumed
		}
		if now.skipped.Last == before.skipped.Last {
			r.source.Settle(before.through, s.Last)
			return f.resolveSkips(ctx, r, s.Last)
		}
		if isLast {
			return f.resolveSkips(ctx, r, s.Last)
		}
		before, isLast = now, r.source.Pending() == 0
		if s, err = f.look(ctx, r); err != nil {
			return err
		}
	}
}

// resolveSkips notes that what was skipped up to last was replaced, unless it has proved lost.
func (f *Follower) resolveSkips(ctx context.Context, r *read, last uint64) error {
	if lost := r.source.Lost(); lost != (ordered.Gone{}) && lost.First <= last && !f.cfg.PastGaps {
		select {
		case <-f.done:
			return f.Err()
		case <-r.replaced:
			return errResumed
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.read != r {
		return errResumed
	}
	if f.skipped.Last <= last {
		f.skipped.First = 0
	} else {
		f.skipped.First = max(f.skipped.First, last+1)
	}
	return nil
}

type progress struct {
	read    *read
	through uint64
	skipped ordered.Range
}

func (f *Follower) progress() progress {
	f.mu.Lock()
	defer f.mu.Unlock()
	return progress{f.read, f.through, f.skipped}
}

// look asks the stream's leader for its state, until that is of the stream that is followed.
func (f *Follower) look(ctx context.Context, r *read) (*ordered.Stream, error) {
	for failures := 1; f.Err() == nil; failures++ {
		asking, cancel := f.js.Bound(ctx)
		s, err := r.source.Engine().Look(asking)
		cancel()
		switch {
		case f.progress().read != r:
			return nil, errResumed
		case err == nil && !r.source.Engine().StartedOver():
			return s, nil
		case isLasting(f.js.Err, err):
			return nil, err
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case backoff.Wait(ctx, failures) != nil: // if the stream is another, the follower is about to end
			return nil, errors.Join(ctx.Err(), err)
		}
	}
	return nil, f.Err()
}

// await asks the server whenever nothing has happened for a pause, which grows. s is an earlier look.
func (f *Follower) await(ctx context.Context, r *read, s *ordered.Stream, sequence uint64) error {
	for pause := usualDelay; ; {
		f.mu.Lock()
		reached, moved := f.through >= sequence, wait.Signal(false, &f.moved)
		resumed := f.read != r
		f.mu.Unlock()
		if resumed {
			return errResumed
		}
		if err := f.Err(); reached || err != nil {
			return err
		}
		select {
		case <-moved:
		case <-f.done:
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(pause):
			pause = min(2*pause, time.Second)
			if err := f.passUnfollowed(ctx, r, s, sequence); isLasting(f.js.Err, err) {
				return err
			}
		}
	}
}

// passUnfollowed has the source move on to a sequence if no message up to it is left to come. No
// delivery shows that, where the last ones are filtered out or deleted, and a heartbeat takes long.
func (f *Follower) passUnfollowed(ctx context.Context, r *read, s *ordered.Stream, sequence uint64) (err error) {
	if r.unfinished() > 0 {
		return nil
	}
	passed := r.source.Engine().Passed()
	if s.Last < sequence {
		s, err = f.look(ctx, r)
	}
	if err != nil || s.Last < sequence || passed >= sequence {
		return err
	}
	more, err := f.holdsMore(ctx, passed, func(next *api.StoredMsg) bool { return next.Sequence <= sequence })
	if err == nil && !more {
		r.source.Pass(ctx, sequence)
	}
	return err
}

// holdsMore reports whether the stream has, after a sequence, a next message of any
// of the filters for which counts is true.
func (f *Follower) holdsMore(ctx context.Context, after uint64, counts func(*api.StoredMsg) bool) (bool, error) {
	for _, filter := range f.filters() {
		switch next, err := f.get(ctx, api.GetRequest{Sequence: after + 1, NextFor: filter}); {
		case err == f.js.Err.MsgNotFound:
		case err != nil:
			return false, err
		case counts(&next):
			return true, nil
		}
	}
	return false, nil
}

func (f *Follower) get(ctx context.Context, request api.GetRequest) (api.StoredMsg, error) {
	ctx, cancel := f.js.Bound(ctx)
	defer cancel()
	return f.js.NewStream(f.cfg.Stream, new(api.StreamInfo)).GetFromLeader(ctx, request)
}

func isLasting(errs *api.Errors, err error) bool {
	return errors.Is(err, core.ErrPermissionViolation) || errors.Is(err, errs.StreamNotFound)
}
