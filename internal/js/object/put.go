package object

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/nats-io/nuid"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/publish"
)

const defaultChunkSize = 128 << 10

// PutFile is Put for a file, whose path becomes the object's name.
func (s *Store) PutFile(ctx context.Context, file string) (*Info, error) {
	f, err := os.Open(file)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	stat, err := f.Stat()
	if err != nil {
		return nil, err
	}
	return s.Put(ctx, Meta{Name: file}, f, uint64(stat.Size()))
}

// Put stores the chunks under a new nuid, where no reader looks, and then the
// info that names them. total is the expected size, or 0.
func (s *Store) Put(ctx context.Context, meta Meta, reader io.Reader, total uint64) (*Info, error) {
	switch err := s.checkName(meta.Name, s.js.Err.BadObjectMeta); {
	case err != nil:
		return nil, err
	case meta.link() != nil:
		return nil, s.js.Err.LinkNotAllowed
	case ctx == nil:
		return nil, core.ErrInvalidContext
	}
	if reader == nil {
		reader = strings.NewReader("")
	}
	opts := Options{ChunkSize: defaultChunkSize}
	if meta.Opts != nil {
		opts.ChunkSize = cmp.Or(meta.Opts.ChunkSize, defaultChunkSize)
	}
	meta.Opts = &opts
	info := &Info{Meta: meta, Bucket: s.Name, NUID: nuid.Next()}

	prefix, known := s.knownPrefix()
	if !known {
		route, err := s.route(ctx)
		if err != nil {
			return nil, err
		}
		prefix = route.prefix
	}
	up := s.newUpload(ctx, prefix, info, total)
	defer func() { up.check.stop() }()
	if err := up.run(ctx, reader); err != nil {
		s.forgetRoute()
		_, cleanupErr := s.outlive(ctx, func() error { return up.discard(ctx) })
		return nil, withCleanupError(err, cleanupErr)
	}
	if err := s.storeInfo(ctx, up); err != nil {
		return nil, err
	}
	info.ModTime = time.Now().UTC()
	return info, nil
}

// storeInfo stores the info of an upload, and purges whichever version is left over.
func (s *Store) storeInfo(ctx context.Context, up *upload) error {
	info := *up.info
	info.Meta = info.clone()
	stored := make(chan error, 1)
	_, cleanupErr := s.outlive(ctx, func() error {
		done, err := s.commitAfter(ctx, info.Name, up.check, func(record) (record, error) { return record{info: &info}, nil })
		stored <- err
		switch {
		case err != nil && !errors.Is(err, s.js.Err.ObjectOutcomeUnknown):
			return up.discard(ctx)
		case err == nil && done.unused && done.old.info.Chunks > 0:
			return s.purgeUnshared(ctx, done.old)
		}
		return nil
	})
	select {
	case err := <-stored:
		if err != nil {
			return withCleanupError(err, cleanupErr)
		}
	default:
		return s.outcomeUnknown(cmp.Or(ctx.Err(), cleanupErr))
	}
	if cleanupErr != nil {
		s.js.Conn.Report(cleanupErr) // the put itself has succeeded
	}
	return nil
}

func withCleanupError(err, cleanupErr error) error {
	if cleanupErr == nil {
		return err
	}
	return fmt.Errorf("%w; %w", err, cleanupErr)
}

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
func (s *Store) purge(ctx context.Context, request api.PurgeRequest) (removed uint64, exact bool, err error) {
	ctx = context.WithoutCancel(ctx)
	giveUp := time.Now().Add(purgeTimeouts * min(s.js.Timeout, time.Hour))
	links := s.js.Conn.Reconnects()
	for first := true; ; first = false {
		removed, err := step(ctx, s.js, func(ctx context.Context) (uint64, error) { return s.Stream.Purge(ctx, request) })
		switch {
		case err == nil:
			return removed, first && links == s.js.Conn.Reconnects(), nil
		case errors.Is(err, context.DeadlineExceeded) && !s.js.Conn.Link().Up, // no election, but an outage
			!core.Retryable(err), time.Now().After(giveUp), s.js.Sleep(ctx, purgePause) != nil:
			return 0, false, err
		}
	}
}

// purgeChunks removes the data of a version that no info names any more.
func (s *Store) purgeChunks(ctx context.Context, info *Info) (removed uint64, err error) {
	subject, invalid := s.chunkSubject(info)
	if invalid != nil {
		return 0, nil //nolint:nilerr // such a nuid has no chunks of its own
	}
	if removed, _, err = s.purge(ctx, api.PurgeRequest{Subject: subject}); err != nil {
		return 0, s.chunksRemain(info, err)
	}
	return removed, nil
}

// purgeUnshared removes the data of a record that is gone, unless a rename has
// given it to another name.
func (s *Store) purgeUnshared(ctx context.Context, gone record) error {
	users, err := s.usersOf(context.WithoutCancel(ctx), gone.info.NUID, gone.sharedWith)
	if err != nil {
		return s.chunksRemain(gone.info, err)
	}
	if len(users) == 0 {
		_, err = s.purgeChunks(ctx, gone.info)
	}
	return err
}

// ErrChunksRemain is wrapped in the error of a clean-up that has failed.
var ErrChunksRemain = errors.New("nats: unused chunks may remain")

func (s *Store) chunksRemain(info *Info, cause error) error {
	return fmt.Errorf("%w on %s%s: %w", ErrChunksRemain, chunkPrefix(s.Name), info.NUID, cause)
}

// purgeInfo removes the info of name at sequence, and spares any later one.
func (s *Store) purgeInfo(ctx context.Context, name string, sequence uint64) (removed uint64, exact bool, err error) {
	return s.purge(ctx, api.PurgeRequest{Subject: s.infoSubject(name), Sequence: sequence + 1})
}

// discard removes the chunks of a put that has failed.
func (u *upload) discard(ctx context.Context) error {
	ctx = context.WithoutCancel(ctx)
	if unheard := u.awaitInFlight(ctx); unheard == u.info.Chunks || u.noBucket {
		return nil
	}
	_, err := u.store.purgeChunks(ctx, u.info)
	// A chunk whose ack went down with its link may still be on its way into the stream.
	for sweep, removed := 0, uint64(1); err == nil && removed > 0 && sweep < maxSweeps; sweep++ {
		// The stream refuses this, but only after the chunks in its queue.
		_, _ = step(ctx, u.store.js, func(ctx context.Context) (*publish.Ack, error) {
			return publish.Sync(ctx, u.store.js, publish.Message{Msg: probe(u.prefix + u.subject)})
		})
		removed, err = u.store.purgeChunks(ctx, u.info)
	}
	return err
}

// awaitInFlight waits for the chunks that a failure left in flight, which a purge
// would overtake. It gives up on them when the answers stop. It returns how many
// have reached no stream.
func (u *upload) awaitInFlight(ctx context.Context) (unheard uint32) {
	for i, c := range u.inFlight {
		if u.noBucket || u.await(ctx, c) != nil {
			for _, c := range u.inFlight[i:] {
				c.call.Cancel()
			}
			break
		}
		if c.err == core.ErrNoResponders && u.links == u.store.js.Conn.Reconnects() {
			unheard++
		}
	}
	return unheard
}
