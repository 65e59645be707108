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
	// maxSweeps bounds the purges that look for the stragglers of a failed put.
	maxSweeps = 4
)

// purge cleans up after a write, even if its context has ended, the link drops
// or the stream changes its leader. exact says that the request went out once,
// and so that removed counts all that it has removed.
func (s *objectStore) purge(ctx context.Context, request StreamPurgeRequest) (removed uint64, exact bool, err error) {
	type purged struct {
		Success bool   `json:"success"`
		Purged  uint64 `json:"purged"`
	}
	ctx = context.WithoutCancel(ctx)
	giveUp := time.Now().Add(purgeTimeouts * min(s.js.opts.DefaultTimeout, time.Hour))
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
			!hawser.Retryable(err), time.Now().After(giveUp), s.js.awaitRetry(ctx, purgePause) != nil:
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

// discard removes the chunks of a put that has failed.
func (u *upload) discard(ctx context.Context) error {
	if u.info.Chunks == 0 {
		return nil
	}
	ctx = context.WithoutCancel(ctx)
	u.settle(ctx)
	_, err := u.store.purgeChunks(ctx, u.info)
	// A chunk whose ack went down with its link may still be on its way into the stream.
	for sweep, removed := 0, uint64(1); err == nil && removed > 0 && sweep < maxSweeps; sweep++ {
		// The stream refuses this, but only behind the chunks in its queue.
		_, _ = step(ctx, u.store.js, func(ctx context.Context) (*PubAck, error) {
			return u.store.js.PublishMsg(ctx, probe(u.route.prefix+u.subject), WithRetryAttempts(0))
		})
		removed, err = u.store.purgeChunks(ctx, u.info)
	}
	return err
}

// settle waits for the chunks that a failure left in flight, which a purge
// would overtake. It gives up on them when the answers stop.
func (u *upload) settle(ctx context.Context) {
	for i, c := range u.inFlight {
		if u.await(ctx, c) != nil {
			for _, c := range u.inFlight[i:] {
				c.call.Cancel()
			}
			return
		}
	}
}
