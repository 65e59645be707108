package jetstream

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/hawser/hawser"
)

const (
	// maxConflictPause spreads out the writers that race for one name.
	maxConflictPause = 5 * time.Millisecond
	// minConflictRounds is for a link so slow that one round takes a default timeout.
	minConflictRounds = 16
)

// errOvertaken says that another writer was first, and that nothing was stored.
var errOvertaken = errors.New("nats: another write to the object came first")

// A committed record took the place of old.
type committed struct {
	objectRecord
	old objectRecord
	// unused says that old's chunks are left over, unless a rename is under way.
	unused bool
}

// commit stores the record that next derives from the present one. The write is
// conditional, so each version is replaced by exactly one writer, which is then
// the one to purge its chunks.
//
// After an error nothing was stored, unless it matches ErrObjectOutcomeUnknown.
func (s *objectStore) commit(ctx context.Context, name string, next func(old objectRecord) (objectRecord, error)) (committed, error) {
	for pause := s.conflictPauses(); ; {
		old, err := s.record(ctx, name)
		if err != nil {
			return committed{}, err
		}
		done := committed{old: old}
		if done.objectRecord, err = next(old); err != nil {
			return committed{}, err
		}
		// A rename of any name that shares these chunks rewrites old first, so what
		// is found here still holds if the write succeeds.
		if old.live() && !done.uses(old.info.NUID) {
			users, err := s.usersOf(ctx, old.info.NUID, old.sharedWith)
			if err != nil {
				return committed{}, err
			}
			done.unused = len(users) == 0
		}
		if done.objectRecord, err = s.replace(ctx, name, old, done.objectRecord); err != errOvertaken {
			return done, err
		}
		if err := pause(ctx); err != nil {
			return committed{}, err
		}
	}
}

// conflictPauses returns what a loop calls between the rounds that it loses to
// other writers. That fails once they have gone on for the default timeout.
func (s *objectStore) conflictPauses() func(context.Context) error {
	began, rounds := time.Now(), 0
	return func(ctx context.Context) error {
		if rounds++; rounds > minConflictRounds && time.Since(began) > s.js.opts.DefaultTimeout {
			return stalled(s.js.opts.DefaultTimeout)
		}
		return s.js.awaitRetry(ctx, rand.N(maxConflictPause))
	}
}

// wasUnheard reports whether a publish that failed with err reached no stream.
func wasUnheard(err error) bool {
	return errors.Is(err, ErrNoStreamResponse) || errors.Is(err, hawser.ErrPermissionViolation) ||
		errors.Is(err, hawser.ErrMaxPayload) || errors.Is(err, hawser.ErrMaxControlLine)
}

// isRefusal reports whether err is a server's answer.
func isRefusal(err error) bool {
	_, ok := errors.AsType[*APIError](err)
	return ok
}
