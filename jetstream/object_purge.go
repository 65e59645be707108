package jetstream

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hawser/hawser"
)

const (
	// purgeTimeouts counts the default timeouts that a clean-up may take. By
	// default they outlast the election that a leader's death leads to.
	purgeTimeouts = 3
	purgePause    = 100 * time.Millisecond
)

// purge cleans up after a write, even if its context has ended, the link drops
// or the stream changes its leader. exact says that the request went out once,
// and so that removed counts all that it has removed.
func (s *objectStore) purge(ctx context.Context, request StreamPurgeRequest) (removed uint64, exact bool, err error) {
	type purged struct {
		Success bool   `json:"success"`
		Purged  uint64 `json:"purged"`
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), purgeTimeouts*min(s.js.opts.DefaultTimeout, time.Hour))
	defer cancel()
	links := s.js.nc.Stats().Reconnects
	for first := true; ; first = false {
		reply, err := step(ctx, s.js, func(ctx context.Context) (*purged, error) {
			return call[purged](ctx, s.js, "STREAM.PURGE."+s.stream.name, request)
		})
		switch {
		case err == nil && reply.Success:
			return reply.Purged, first && links == s.js.nc.Stats().Reconnects, nil
		case err == nil:
			return 0, false, ErrInvalidJetStreamResponse
		case errors.Is(err, context.DeadlineExceeded) && !s.js.nc.IsConnected(), // no election, but an outage
			!hawser.Retryable(err), s.js.awaitRetry(ctx, purgePause) != nil:
			return 0, false, err
		}
	}
}

// purgeChunks removes the data of a version that no info names any more.
func (s *objectStore) purgeChunks(ctx context.Context, info *ObjectInfo) (removed uint64, err error) {
	subject, invalid := s.chunkSubject(info)
	if invalid != nil {
		return 0, nil //nolint:nilerr // such a nuid has no chunks of its own
	}
	if removed, _, err = s.purge(ctx, StreamPurgeRequest{Subject: subject}); err != nil {
		return 0, s.chunksRemain(info, err)
	}
	return removed, nil
}

// purgeUnshared removes the data of a record that is gone, unless a rename has
// given it to another name.
func (s *objectStore) purgeUnshared(ctx context.Context, gone objectRecord) error {
	users, err := s.usersOf(context.WithoutCancel(ctx), gone.info.NUID, gone.sharedWith)
	if err != nil {
		return s.chunksRemain(gone.info, err)
	}
	if len(users) == 0 {
		_, err = s.purgeChunks(ctx, gone.info)
	}
	return err
}

func (s *objectStore) chunksRemain(info *ObjectInfo, cause error) error {
	return fmt.Errorf("nats: unused chunks may remain on %s%s: %w", chunkPrefix(s.bucket), info.NUID, cause)
}

// purgeInfo removes the info of name at sequence, and spares any later one.
func (s *objectStore) purgeInfo(ctx context.Context, name string, sequence uint64) (removed uint64, exact bool, err error) {
	return s.purge(ctx, StreamPurgeRequest{Subject: s.infoSubject(name), Sequence: sequence + 1})
}
