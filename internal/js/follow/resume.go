package follow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hawser/hawser/internal/backoff"
	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/ordered"
)

// errResumed ends whatever was under way on a read that has been replaced.
var errResumed = errors.New("nats: the follower has resumed at another checkpoint")

// Resume is the error of a handler that has found its state at another checkpoint.
type Resume struct{ At Checkpoint }

func (r *Resume) Error() string {
	return fmt.Sprintf("nats: resume after sequence %d", r.At.Sequence)
}

// ResumeOf returns the Resume in err, or nil.
func ResumeOf(err error) *Resume {
	resume, _ := errors.AsType[*Resume](err)
	return resume
}

// resume goes on after c. It keeps the read if it can, since the stream may have lost messages
// that have arrived. Otherwise it returns errResumed.
func (f *Follower) resume(c Checkpoint) error {
	if err := c.check(f.js.Err, f.cfg.Stream, f.filters()); err != nil {
		f.fail(err)
		return err
	}
	if f.canSkipTo(c.position()) {
		return f.persist(c, f.skipTo)
	}
	old := f.read
	old.queue.Close(nil)
	f.locked(func() { f.through = min(f.through, c.position()) })
	old.halt, old.atLoss = nil, true // what it has missed up to c is no loss
	// The next read may have no way to prove a later one.
	if lost := old.source.Lost(); lost.Last > c.position() && !f.cfg.PastGaps {
		old.halt = f.js.Err.SequencesGone(f.cfg.Stream, lost)
		return old.halt
	}
	return cmp.Or(f.persist(c, f.open), errResumed)
}

// persist repeats an attempt to move to c through an outage.
func (f *Follower) persist(c Checkpoint, move func(context.Context, Checkpoint) (permanent bool, _ error)) error {
	for failures := 1; ; failures++ {
		permanent, err := move(f.ending, c)
		switch {
		case err == nil, err == core.ErrConnectionClosed, err == core.ErrConnectionDraining:
			return err
		case permanent:
			f.fail(err)
			return err
		case f.ending.Err() == nil:
			f.js.Conn.Report(fmt.Errorf("nats: following stream %q: resuming after sequence %d: %w", f.cfg.Stream, c.Sequence, err))
		}
		if backoff.Wait(f.ending, failures) != nil {
			return context.Cause(f.ending)
		}
	}
}

// canSkipTo reports whether the read has come as far as a sequence, and still has all after it.
func (f *Follower) canSkipTo(sequence uint64) bool {
	source := f.read.source
	began, _ := source.Began()
	if sequence < max(began, f.checkpoint.position()) || sequence > source.Engine().Passed() {
		return false
	}
	lost := source.Lost()
	haltsBefore := lost != ordered.Gone{} && lost.First <= sequence && !f.cfg.PastGaps
	return !haltsBefore && !source.Engine().StartedOver()
}

// skipTo drops the messages up to c, once that has proved to be of this stream.
func (f *Follower) skipTo(ctx context.Context, c Checkpoint) (permanent bool, _ error) {
	ctx, cancel := f.js.Bound(ctx)
	defer cancel()
	r := f.read
	s, err := r.source.Engine().Look(ctx)
	if r.source.Engine().StartedOver() {
		err = ordered.ErrStreamReplaced
	}
	if err == nil {
		err = f.checkStream(ctx, s, c, nil)
	}
	if err != nil {
		return f.refuses(err), err
	}

	r.stored = c.position()
	f.passed = max(f.passed, r.stored)
	count, _ := slices.BinarySearchFunc(f.held.msgs, r.stored+1, func(m *core.Msg, sequence uint64) int {
		at, _ := api.ParseAck(m.Reply)
		return cmp.Compare(at.StreamSeq, sequence)
	})
	f.held.drop(count)
	r.finished.Add(int64(count))
	through := r.stored
	if len(f.held.msgs) == 0 {
		f.atomic, through = "", f.passed
	}
	c.Stream, c.Filters = f.cfg.Stream, strings.Join(f.filters(), " ")

	f.mu.Lock()
	defer f.mu.Unlock()
	f.checkpoint = c
	f.skipped = ordered.Range{First: 1, Last: max(f.skipped.Last, r.stored)} // any of those may have been replaced
	f.advanceLocked(max(f.through, through))
	return false, nil
}
