package kv

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/nats-io/nuid"

	"github.com/hawser/hawser/internal/backoff"
	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/publish"
)

const (
	// maxContentionFactor is the longest pause after a conflict, as a multiple of the
	// attempt's time. About so many writers take turns without much waste.
	maxContentionFactor = 32
	maxContentionPause  = time.Second
)

// A Change makes a key's next value from its present one.
type Change func(current []byte, exists bool) ([]byte, error)

// UntilSwapped repeats a compare-and-set while other writers are first. The pauses follow
// the time of an attempt, since that is how long it is open to a conflict.
// A pause ends early when closed does, which may be nil.
func UntilSwapped(ctx context.Context, closed <-chan struct{}, attempt func() (swapped bool, _ error)) error {
	for factor := 2; ; factor = min(2*factor, maxContentionFactor) {
		began := time.Now()
		swapped, err := attempt()
		if swapped || err != nil {
			return err
		}
		longest := min(time.Duration(factor)*max(time.Since(began), 100*time.Microsecond), maxContentionPause)
		select {
		case <-time.After(rand.N(longest)):
		case <-closed:
			return core.ErrConnectionClosed
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Modify is jetstream.Modify.
func (b *Bucket) Modify(ctx context.Context, key string, change Change) error {
	if !IsKey(key) {
		return b.js.Err.InvalidKey
	}
	return UntilSwapped(ctx, b.js.Conn.Context().Done(), func() (bool, error) {
		base, err := b.awaitLatest(ctx, key)
		if err != nil {
			return false, err
		}
		value, err := change(base.Data, base.Sequence != 0 && operationOf(base.Header) == OpPut)
		if err != nil {
			return false, err
		}
		s := swap{Bucket: b, key: key, base: base, value: value, id: nuid.Next()}
		return s.run(ctx)
	})
}

// latest prefers the leader to a replica, since a Change may refuse a value that is stale.
func (b *Bucket) latest(ctx context.Context, key string) (api.StoredMsg, error) {
	m, err := b.askOrigin(ctx, key, 0)
	if isBarred(err) && b.Stream.CachedInfo().Config.AllowDirect {
		ctx, cancel := b.js.BoundToHalf(ctx)
		defer cancel()
		return b.read(ctx, key, 0)
	}
	return m, err
}

// awaitLatest is latest through outages and elections.
func (b *Bucket) awaitLatest(ctx context.Context, key string) (api.StoredMsg, error) {
	return b.awaitRead(ctx, func(ctx context.Context) (api.StoredMsg, error) { return b.latest(ctx, key) })
}

// awaitRead repeats read while an outage or an election explains its failure.
func (b *Bucket) awaitRead(ctx context.Context, read func(context.Context) (api.StoredMsg, error)) (api.StoredMsg, error) {
	ctx, cancel := b.js.Bound(ctx)
	defer cancel()
	for failures := 1; ; failures++ {
		m, err := read(ctx)
		if !core.Retryable(err) {
			return m, err
		}
		if ended := b.pauseAfter(ctx, failures); ended != nil {
			return m, withLastFailure(ended, err)
		}
	}
}

// pauseAfter is backoff.Wait that also ends with the connection.
func (b *Bucket) pauseAfter(ctx context.Context, failures int) error {
	if failures == 0 {
		return ctx.Err()
	}
	return cmp.Or(b.js.Sleep(ctx, backoff.Pause(failures)), ctx.Err())
}

// withLastFailure adds to a context's error why the attempts before it have failed.
func withLastFailure(ended, last error) error {
	if last == nil || errors.Is(last, ended) {
		return ended
	}
	return fmt.Errorf("%w: %w", ended, last)
}

// ProvesUnstored reports whether a write that was sent once and failed with err is not stored.
func ProvesUnstored(errs *api.Errors, err error) bool {
	return errs.IsRefusal(err) || errs.WasUnheard(err) || errors.Is(err, errs.InvalidKey) ||
		errors.Is(err, core.ErrConnectionDraining) || errors.Is(err, core.ErrReconnectBufExceeded)
}

// A swap is one write over the revision that a Change has seen. However often it is sent, and
// however late a copy arrives, at most one is stored: each expects that revision.
type swap struct {
	*Bucket
	key   string
	base  api.StoredMsg // with no sequence if the key had no entry
	value []byte
	id    string

	firstSent time.Time
}

// run reports whether the value is stored. False with no error means that it never will be,
// since the key has changed. It does not leave the resending to package publish, which knows
// only the duplicate window, and not the key's history.
func (s *swap) run(ctx context.Context) (swapped bool, _ error) {
	ctx, cancel := s.js.Bound(ctx)
	defer cancel()
	m := expecting(s.base.Sequence, s.value, 0)
	m.Set(api.HeaderMsgID, s.id)
	s.firstSent = time.Now()
	var last, unanswered error
	var doubtful bool // a refusal may not have been the leader's
	for failures := 0; ; failures++ {
		if ended := s.pauseAfter(ctx, failures); ended != nil {
			if unanswered != nil || doubtful {
				return false, s.unknown(withLastFailure(ended, cmp.Or(unanswered, last)))
			}
			return false, withLastFailure(ended, last)
		}
		if unanswered != nil && s.mayHaveExpired(ctx) {
			return false, s.unknown(unanswered)
		}
		_, last = s.send(ctx, m)
		if last == nil {
			return true, nil
		}
		if !ProvesUnstored(s.js.Err, last) {
			unanswered = cmp.Or(unanswered, last)
		}
		conflict := s.js.Err.IsConflict(last)
		doubtful = doubtful || conflict && s.mayBeFromOldLeader(last)
		if unanswered == nil && (!conflict || !doubtful) {
			if conflict {
				return false, nil
			}
			if !s.mayPass(last) {
				return false, last
			}
			// No stream listens in an election, but also when the bucket has been deleted.
			if _, err := s.latest(ctx, s.key); errors.Is(err, s.js.Err.StreamNotFound) {
				return false, err
			}
			continue
		}
		outcome, err := s.findOutcome(ctx, conflict && !s.js.Err.HasCode(last, api.CodeWriteInFlight) && (unanswered != nil || failures > 0))
		switch {
		case outcome == stored, outcome == overtaken:
			return outcome == stored, nil
		case unanswered == nil && (outcome == forgotten || err != nil && !s.mayPass(err) && ctx.Err() == nil):
			return false, nil // nothing speaks against the refusal
		case outcome == forgotten:
			return false, s.unknown(fmt.Errorf("the key's history no longer shows it, after %w", unanswered))
		case ctx.Err() != nil: // the next round says so
		case err != nil && !s.mayPass(err):
			return false, s.unknown(err)
		case !conflict && !s.mayPass(last):
			return false, s.unknown(last)
		}
	}
}

// mayBeFromOldLeader reports whether a conflict names no revision after the base. A leader that has been
// replaced, and does not know yet, refuses so, and sooner than its successor stores the same write.
func (s *swap) mayBeFromOldLeader(conflict error) bool {
	var latest uint64
	_, _ = fmt.Sscanf(s.js.Err.ToAPI(conflict).Description, "wrong last sequence: %d", &latest) // none while a write is in flight
	return s.isClustered() && latest <= s.base.Sequence
}

// send writes m once.
func (s *swap) send(ctx context.Context, m publish.Message) (uint64, error) {
	ctx, cancel := s.js.BoundToHalf(ctx)
	defer cancel()
	m.LimitRetries(0)
	return s.write(ctx, s.key, m)
}

// mayPass reports whether an outage or an election explains err. A full bucket is the caller's to handle.
func (s *swap) mayPass(err error) bool {
	if s.js.Err.HasCode(err, api.CodeStoreFailed) {
		return s.js.Err.IsStoreClosed(err)
	}
	return core.Retryable(err) || errors.Is(err, s.js.Err.NoStreamResponse)
}

func (s *swap) unknown(cause error) error {
	return fmt.Errorf("%w: key %q: %w", s.js.Err.ModifyOutcomeUnknown, s.key, cause)
}
