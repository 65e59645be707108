package jetstream

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/bridge"
)

// ObjectResult reads one version of an object.
//
// Data is verified only at its end: Read withholds the last chunk of a corrupt
// object and returns [ErrDigestMismatch]. It returns [ErrObjectChanged] if the
// version is removed under it, and an error that matches hawser.ErrTimeout if no
// chunk comes for the default timeout.
//
// The end of the data, an error, Close and the end of the context each free its
// resources. Read is for one goroutine at a time, and Close interrupts it.
type ObjectResult interface {
	io.ReadCloser

	// Info describes the version that is read, with the result of Error.
	Info() (*ObjectInfo, error)

	// Error returns what the transfer has failed with, or nil.
	Error() error
}

const (
	// maxQuiet is how long a read waits before it asks whether its chunks still exist.
	maxQuiet = time.Second

	minDownloadHeartbeat = 100 * time.Millisecond
)

// A download has no goroutine: Read takes chunks from an ordered subscription,
// whose flow control bounds those that wait.
type download struct {
	store   *objectStore
	name    string
	info    *ObjectInfo // the caller's to change, so the fields below repeat it
	nuid    string
	subject string
	size    uint64
	chunks  uint32
	digest  []byte

	ctx      context.Context // ends with the download
	cancel   context.CancelCauseFunc
	feed     bridge.Feed[*hawser.Msg] // nil without chunks
	progress func(done, total uint64)

	// Owned by Read.
	unread   []byte
	hash     hash.Hash
	gotBytes uint64
	got      uint32
}

func (s *objectStore) newDownload(ctx context.Context, name string, info *ObjectInfo) (_ *download, err error) {
	d := &download{store: s, name: name, info: info, nuid: info.NUID, hash: sha256.New(), progress: progressOf(ctx)}
	if !info.Deleted && (info.Size > 0 || info.Chunks > 0) {
		d.size, d.chunks = info.Size, info.Chunks
		if d.subject, err = s.chunkSubject(info); err != nil {
			return nil, err
		}
		if d.digest, err = DecodeObjectDigest(info.Digest); err != nil {
			return nil, ErrInvalidDigestFormat
		}
		if d.chunks == 0 {
			return nil, fmt.Errorf("%w: %d bytes in no chunks", ErrBadObjectMeta, d.size)
		}
		timeout := s.js.opts.DefaultTimeout
		// Short enough that a lost consumer is replaced before the read times out.
		heartbeat := max(min(timeout, time.Minute)/4, minDownloadHeartbeat)
		chunks := bridge.Watch{Stream: s.stream.name, Subjects: []string{d.subject}, Heartbeat: heartbeat}
		d.feed, err = step(ctx, s.js, func(ctx context.Context) (bridge.Feed[*hawser.Msg], error) { return s.js.openFeed(ctx, chunks) })
		if err == context.DeadlineExceeded && ctx.Err() == nil {
			err = stalled(timeout)
		}
		if err != nil {
			return nil, err
		}
	}
	d.ctx, d.cancel = context.WithCancelCause(ctx)
	if d.feed == nil {
		d.end(io.EOF)
	} else {
		context.AfterFunc(d.ctx, func() { _ = d.feed.Unsubscribe() }) // fails only if it has ended
	}
	return d, nil
}

// A downloadEnd is the cause of an end that a download has come to by itself. The
// cause that a caller gives its context must not pass for one: it may be io.EOF.
type downloadEnd struct{ error }

// end ends the download unless it has ended. io.EOF is success.
func (d *download) end(err error) { d.cancel(downloadEnd{err}) }

// outcome is nil until the download has ended.
func (d *download) outcome() error {
	if d.ctx.Err() == nil {
		return nil
	}
	if v, ok := errors.AsType[downloadEnd](context.Cause(d.ctx)); ok {
		return v.error
	}
	return d.ctx.Err()
}

func (d *download) Read(p []byte) (int, error) {
	for len(d.unread) == 0 && d.ctx.Err() == nil {
		if err := d.receive(); err != nil {
			d.end(err)
		}
	}
	if err := d.outcome(); err != nil && (err != io.EOF || len(d.unread) == 0) {
		return 0, err
	}
	n := copy(p, d.unread)
	d.unread = d.unread[n:]
	return n, nil
}

// receive makes the next chunk the unread one. With the last it returns io.EOF.
func (d *download) receive() error {
	chunk, err := d.nextChunk()
	if err != nil {
		return err
	}
	d.hash.Write(chunk)
	d.got++
	d.gotBytes += uint64(len(chunk))
	last := d.got == d.chunks
	if d.gotBytes > d.size || last && (d.gotBytes != d.size || !bytes.Equal(d.hash.Sum(nil), d.digest)) {
		return ErrDigestMismatch
	}
	d.unread = chunk
	d.progress(d.gotBytes, d.size)
	if last {
		return io.EOF
	}
	return nil
}

func (d *download) nextChunk() ([]byte, error) {
	js := d.store.js
	quiet := min(js.opts.DefaultTimeout/4, maxQuiet)
	for left := js.opts.DefaultTimeout; left > 0; left -= quiet {
		msg, err := js.nextWithin(d.ctx, d.feed, min(quiet, left))
		if err == nil {
			return msg.Data, nil
		}
		if err != hawser.ErrTimeout {
			return nil, err
		}
		asked := time.Now()
		if err := d.explainSilence(quiet); err != nil {
			return nil, err
		}
		left -= min(time.Since(asked), quiet)
	}
	return nil, stalled(js.opts.DefaultTimeout)
}

// explainSilence returns an error if the chunks are gone, of which a server
// tells its consumers nothing. No answer is no verdict.
func (d *download) explainSilence(timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(d.ctx, timeout)
	defer cancel()
	held, err := d.store.countChunks(ctx, d.subject)
	if errors.Is(err, ErrStreamNotFound) {
		return ErrObjectChanged
	}
	if err == nil && held < uint64(d.chunks) {
		switch now, err := d.store.record(ctx, d.name); {
		case err != nil:
		case !now.live() || now.info.NUID != d.nuid:
			return ErrObjectChanged
		default:
			return fmt.Errorf("%w: the bucket holds %d of its %d chunks", ErrDigestMismatch, held, d.chunks)
		}
	}
	return nil
}

func (d *download) Close() error {
	d.end(io.ErrClosedPipe)
	return nil
}

func (d *download) Info() (*ObjectInfo, error) { return d.info, d.Error() }

func (d *download) Error() error {
	if err := d.outcome(); err != io.EOF && err != io.ErrClosedPipe {
		return err
	}
	return nil
}
