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

// commit stores the info that next derives from the present one, and returns
// the record that it replaced. The write is conditional, so each version is
// replaced by exactly one writer, which is then the one to purge its chunks.
//
// After an error nothing was stored, unless it matches ErrObjectOutcomeUnknown.
func (s *objectStore) commit(ctx context.Context, name string, next func(objectRecord) (*ObjectInfo, error)) (objectRecord, error) {
	ctx, cancel := s.js.bound(ctx)
	defer cancel()
	for {
		old, err := s.record(ctx, name)
		if err != nil {
			return old, err
		}
		info, err := next(old)
		if err != nil {
			return old, err
		}
		// To give up on a write that is under way would leave its fate unknown.
		err = s.replace(context.WithoutCancel(ctx), name, old.sequence, *info)
		if errors.Is(err, ErrObjectOutcomeUnknown) || !isConflict(err) {
			return old, err
		}
		if err := s.js.awaitRetry(ctx, rand.N(maxConflictPause)); err != nil {
			return old, err
		}
	}
}

// replace stores info if the latest message for name is still the given one.
func (s *objectStore) replace(ctx context.Context, name string, sequence uint64, info ObjectInfo) error {
	info.ModTime = time.Time{} // readers take the message's timestamp
	data, err := json.Marshal(info)
	if err != nil {
		return err
	}
	msg := &hawser.Msg{Subject: s.infoSubject(name), Header: hawser.Header{MsgRollup: {MsgRollupSubject}}, Data: data}
	send := func() error {
		_, err := s.js.PublishMsg(ctx, msg, WithExpectLastSequencePerSubject(sequence))
		return err
	}

	links := s.js.nc.Stats().Reconnects
	err = send()
	// A new link may have sent a second copy, whose refusal says nothing of the first.
	if err == nil || wasRefused(err) && links == s.js.nc.Stats().Reconnects {
		return err
	}
	// The condition lets at most one copy in, so it is safe to send another.
	again := send()
	if again == nil {
		return nil
	}
	if isConflict(again) {
		if stored, err := s.stream.getFromLeader(ctx, getMsgRequest{LastFor: msg.Subject}); err == nil && string(stored.Data) == string(data) {
			return nil
		}
	}
	return fmt.Errorf("%w: %w", ErrObjectOutcomeUnknown, err)
}

// wasRefused reports whether a publish that failed with err was certainly not stored.
func wasRefused(err error) bool {
	if _, ok := errors.AsType[*APIError](err); ok {
		return true
	}
	return errors.Is(err, ErrNoStreamResponse) || errors.Is(err, hawser.ErrPermissionViolation) ||
		errors.Is(err, hawser.ErrMaxPayload) || errors.Is(err, hawser.ErrMaxControlLine)
}

// purge cleans up after a write, even if its context has ended or the link drops.
func (s *objectStore) purge(ctx context.Context, opts ...StreamPurgeOpt) error {
	ctx, cancel := s.js.bound(context.WithoutCancel(ctx))
	defer cancel()
	for {
		if err := s.stream.Purge(ctx, opts...); !errors.Is(err, hawser.ErrDisconnected) {
			return err
		}
	}
}

// purgeChunks removes the data of a version that no info names any more.
func (s *objectStore) purgeChunks(ctx context.Context, info *ObjectInfo) error {
	subject, invalid := s.chunkSubject(info)
	if invalid != nil {
		return nil //nolint:nilerr // such a nuid has no chunks of its own
	}
	if err := s.purge(ctx, WithPurgeSubject(subject)); err != nil {
		return fmt.Errorf("nats: unused chunks may remain on %s: %w", subject, err)
	}
	return nil
}
