package jetstream

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/nats-io/nuid"

	"github.com/hawser/hawser"
)

const defaultChunkSize = 128 << 10

func (s *objectStore) Put(ctx context.Context, obj ObjectMeta, reader io.Reader) (*ObjectInfo, error) {
	return s.put(ctx, obj, reader, 0)
}

func (s *objectStore) PutBytes(ctx context.Context, name string, data []byte) (*ObjectInfo, error) {
	return s.put(ctx, ObjectMeta{Name: name}, bytes.NewReader(data), uint64(len(data)))
}

func (s *objectStore) PutString(ctx context.Context, name string, data string) (*ObjectInfo, error) {
	return s.put(ctx, ObjectMeta{Name: name}, strings.NewReader(data), uint64(len(data)))
}

func (s *objectStore) PutFile(ctx context.Context, file string) (*ObjectInfo, error) {
	f, err := os.Open(file)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	stat, err := f.Stat()
	if err != nil {
		return nil, err
	}
	return s.put(ctx, ObjectMeta{Name: file}, f, uint64(stat.Size()))
}

// put stores the chunks under a new nuid, where no reader looks, and then the
// info that names them. total is the expected size, or 0.
func (s *objectStore) put(ctx context.Context, meta ObjectMeta, reader io.Reader, total uint64) (*ObjectInfo, error) {
	switch err := checkObjectName(meta.Name, ErrBadObjectMeta); {
	case err != nil:
		return nil, err
	case meta.link() != nil:
		return nil, ErrLinkNotAllowed
	case ctx == nil:
		return nil, hawser.ErrInvalidContext
	}
	if reader == nil {
		reader = strings.NewReader("")
	}
	opts := ObjectMetaOptions{ChunkSize: defaultChunkSize}
	if meta.Opts != nil {
		opts.ChunkSize = cmp.Or(meta.Opts.ChunkSize, defaultChunkSize)
	}
	meta.Opts = &opts
	info := &ObjectInfo{ObjectMeta: meta, Bucket: s.bucket, NUID: nuid.Next()}

	// A missing bucket, or no right to read it, shows before any data is sent.
	if _, err := s.record(ctx, meta.Name); err != nil {
		return nil, err
	}
	route, err := s.route(ctx)
	if err != nil {
		return nil, err
	}
	up := s.newUpload(ctx, route, info, total)
	if err := up.run(ctx, reader); err != nil {
		s.forgetRoute()
		_, leftover := s.js.outlive(ctx, func() error { return up.discard(ctx) })
		return nil, withLeftover(err, leftover)
	}
	if err := s.publish(ctx, up); err != nil {
		return nil, err
	}
	info.ModTime = time.Now().UTC()
	return info, nil
}

// publish stores the info of an upload, and purges whichever version is left over.
func (s *objectStore) publish(ctx context.Context, up *upload) error {
	info := *up.info
	info.ObjectMeta = info.clone()
	stored := make(chan error, 1)
	_, leftover := s.js.outlive(ctx, func() error {
		done, err := s.commit(ctx, info.Name, func(objectRecord) (objectRecord, error) { return objectRecord{info: &info}, nil })
		switch stored <- err; {
		case err != nil && !errors.Is(err, ErrObjectOutcomeUnknown):
			return up.discard(ctx)
		case err == nil && done.unused && done.old.info.Chunks > 0:
			return s.purgeUnshared(ctx, done.old)
		}
		return nil
	})
	select {
	case err := <-stored:
		if err != nil {
			return withLeftover(err, leftover)
		}
	default:
		return outcomeUnknown(cmp.Or(ctx.Err(), leftover))
	}
	if leftover != nil {
		s.js.port.Report(leftover) // the put itself has succeeded
	}
	return nil
}

func withLeftover(err, leftover error) error {
	if leftover == nil {
		return err
	}
	return fmt.Errorf("%w; %w", err, leftover)
}
