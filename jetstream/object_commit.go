package jetstream

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/hawser/hawser"
)

// maxConflictPause spreads out the writers that race for one name.
const maxConflictPause = 5 * time.Millisecond

// A committed info has a sequence, and took the place of old.
type committed struct {
	sequence uint64
	old      objectRecord
}

// commit stores the info that next derives from the present one. The write is
// conditional, so each version is replaced by exactly one writer, which is then
// the one to purge its chunks.
//
// After an error nothing was stored, unless it matches ErrObjectOutcomeUnknown.
func (s *objectStore) commit(ctx context.Context, name string, next func(objectRecord) (*ObjectInfo, error)) (committed, error) {
	ctx, cancel := s.js.bound(ctx)
	defer cancel()
	for {
		old, err := s.record(ctx, name)
		if err != nil {
			return committed{}, err
		}
		info, err := next(old)
		if err != nil {
			return committed{}, err
		}
		// To give up on a write that is under way would leave its fate unknown.
		sequence, err := s.replace(context.WithoutCancel(ctx), name, old.sequence, *info)
		if errors.Is(err, ErrObjectOutcomeUnknown) || !isConflict(err) {
			return committed{sequence, old}, err
		}
		if err := s.js.awaitRetry(ctx, rand.N(maxConflictPause)); err != nil {
			return committed{}, err
		}
	}
}

// replace stores info if the latest message for name is still the given one,
// and returns its sequence.
func (s *objectStore) replace(ctx context.Context, name string, sequence uint64, info ObjectInfo) (uint64, error) {
	info.ModTime = time.Time{} // readers take the message's timestamp
	data, err := json.Marshal(info)
	if err != nil {
		return 0, err
	}
	msg := &hawser.Msg{Subject: s.infoSubject(name), Header: hawser.Header{MsgRollup: {MsgRollupSubject}}, Data: data}
	send := func() (uint64, error) {
		ack, err := s.js.PublishMsg(ctx, msg, WithExpectLastSequencePerSubject(sequence))
		if err != nil {
			return 0, err
		}
		return ack.Sequence, nil
	}

	links := s.js.nc.Stats().Reconnects
	at, err := send()
	// A new link may have sent a second copy, whose refusal says nothing of the first.
	if err == nil || wasRefused(err) && links == s.js.nc.Stats().Reconnects {
		return at, err
	}
	// The condition lets at most one copy in, so it is safe to send another.
	at, again := send()
	if again == nil {
		return at, nil
	}
	if isConflict(again) {
		if stored, err := s.stream.getFromLeader(ctx, getMsgRequest{LastFor: msg.Subject}); err == nil && string(stored.Data) == string(data) {
			return stored.Sequence, nil
		}
	}
	return 0, fmt.Errorf("%w: %w", ErrObjectOutcomeUnknown, err)
}

// wasRefused reports whether a publish that failed with err was certainly not stored.
func wasRefused(err error) bool {
	if _, ok := errors.AsType[*APIError](err); ok {
		return true
	}
	return errors.Is(err, ErrNoStreamResponse) || errors.Is(err, hawser.ErrPermissionViolation) ||
		errors.Is(err, hawser.ErrMaxPayload) || errors.Is(err, hawser.ErrMaxControlLine)
}
