package object

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/consume"
	"github.com/hawser/hawser/internal/js/ordered"
	"github.com/hawser/hawser/internal/js/watch"
	"github.com/hawser/hawser/internal/pending"
)

const (
	// maxQuiet is how long a read waits before it asks whether its chunks still exist.
	maxQuiet = time.Second
	// maxFetched is the size up to which a request costs less than a consumer, though its answer is base64.
	maxFetched = 16 << 10
)

// A Download has no goroutine: Read takes chunks from an ordered subscription,
// whose flow control bounds those that wait.
type Download struct {
	store   *Store
	name    string
	Info    *Info
	subject string
	size    uint64
	chunks  uint32
	digest  []byte

	ctx      context.Context // ends with the download
	cancel   context.CancelCauseFunc
	whole    []byte          // the only chunk, if a request has fetched it
	queue    *pending.Reader // nil then, and without chunks
	progress func(done, total uint64)

	// Owned by Read.
	unread   []byte
	hash     hash.Hash
	gotBytes uint64
	got      uint32
}

func (s *Store) newDownload(ctx context.Context, name string, info *Info) (_ *Download, err error) {
	d := &Download{store: s, name: name, Info: info, hash: sha256.New(), progress: progressOf(ctx)}
	if !info.Deleted && (info.Size > 0 || info.Chunks > 0) {
		d.size, d.chunks = info.Size, info.Chunks
		if d.subject, err = s.chunkSubject(info); err != nil {
			return nil, err
		}
		if d.digest, err = DecodeDigest(s.js.Err, info.Digest); err != nil {
			return nil, s.js.Err.InvalidDigestFormat
		}
		if d.chunks == 0 {
			return nil, fmt.Errorf("%w: %d bytes in no chunks", s.js.Err.BadObjectMeta, d.size)
		}
		if d.whole, err = d.fetchWhole(ctx); err == nil && d.whole == nil {
			d.queue, err = d.subscribe(ctx)
		}
		if err == context.DeadlineExceeded && ctx.Err() == nil {
			err = stalled(s.js.Timeout)
		}
		if err != nil {
			return nil, err
		}
	}
	d.ctx, d.cancel = context.WithCancelCause(ctx)
	if d.chunks == 0 {
		d.end(io.EOF)
	} else if d.queue != nil {
		context.AfterFunc(d.ctx, func() { d.queue.Close(nil) })
	}
	return d, nil
}

// fetchWhole gets a small object with one request, and so without a consumer. It returns
// nil if the object is not small or the answer is not the object: a consumer finds out why.
func (d *Download) fetchWhole(ctx context.Context) ([]byte, error) {
	// The answer is larger than the chunk, and must fit what passes between servers.
	if d.chunks > 1 || d.size > min(maxFetched, uint64(d.store.js.Conn.MaxPayload())/2) {
		return nil, nil
	}
	// A user may be allowed direct gets of infos alone, so this has no fallback to those.
	msg, err := step(ctx, d.store.js, func(ctx context.Context) (api.StoredMsg, error) {
		return d.store.Stream.GetFromLeader(ctx, api.GetRequest{LastFor: d.subject})
	})
	if err == context.DeadlineExceeded {
		return nil, err
	}
	if sum := sha256.Sum256(msg.Data); !bytes.Equal(sum[:], d.digest) {
		return nil, nil
	}
	return msg.Data, nil
}

func (d *Download) subscribe(ctx context.Context) (*pending.Reader, error) {
	js := d.store.js
	// Short enough that a lost consumer is replaced before the read times out.
	heartbeat := max(min(js.Timeout, time.Minute)/4, consume.MinHeartbeat)
	chunks := consume.OrderedPushConfig{Heartbeat: heartbeat, Gone: ordered.ReportNoneGone, VerifiedSize: d.size}
	chunks.Stream, chunks.Subjects = d.store.Stream.Name, []string{d.subject}
	return step(ctx, js, func(ctx context.Context) (*pending.Reader, error) {
		queue, _, err := watch.OpenQueue(ctx, js, chunks)
		return queue, err
	})
}

// errReadTimeout matches both errors that programs take for a timeout.
var errReadTimeout = fmt.Errorf("%w: %w", core.ErrTimeout, context.DeadlineExceeded)

// A downloadEnd is the cause of an end that a download has come to by itself. The
// cause that a caller gives its context must not pass for one: it may be io.EOF.
type downloadEnd struct{ error }

// end ends the download unless it has ended. io.EOF is success.
func (d *Download) end(err error) { d.cancel(downloadEnd{err}) }

// outcome is nil until the download has ended.
func (d *Download) outcome() error {
	if d.ctx.Err() == nil {
		return nil
	}
	if v, ok := errors.AsType[downloadEnd](context.Cause(d.ctx)); ok {
		return v.error
	}
	if d.ctx.Err() == context.DeadlineExceeded {
		return errReadTimeout
	}
	return d.ctx.Err()
}

func (d *Download) Read(p []byte) (int, error) {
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
func (d *Download) receive() error {
	chunk, err := d.nextChunk()
	if err != nil {
		return err
	}
	d.hash.Write(chunk)
	d.got++
	d.gotBytes += uint64(len(chunk))
	last := d.got == d.chunks
	if d.gotBytes > d.size || last && (d.gotBytes != d.size || !bytes.Equal(d.hash.Sum(nil), d.digest)) {
		return d.store.js.Err.DigestMismatch
	}
	d.unread = chunk
	d.progress(d.gotBytes, d.size)
	if last {
		return io.EOF
	}
	return nil
}

func (d *Download) nextChunk() ([]byte, error) {
	if d.whole != nil {
		return d.whole, nil
	}
	js := d.store.js
	quiet := min(js.Timeout/4, maxQuiet)
	for left := js.Timeout; left > 0; left -= quiet {
		msg, err := watch.NextWithin(d.ctx, js, d.queue, min(quiet, left))
		if err == nil {
			return msg.Data, nil
		}
		if err != core.ErrTimeout {
			return nil, err
		}
		asked := time.Now()
		if err := d.explainSilence(quiet); err != nil {
			return nil, err
		}
		left -= min(time.Since(asked), quiet)
	}
	return nil, stalled(js.Timeout)
}

// explainSilence returns an error if the chunks are gone, of which a server
// tells its consumers nothing. No answer is no verdict.
func (d *Download) explainSilence(timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(d.ctx, timeout)
	defer cancel()
	held, err := d.store.countChunks(ctx, d.subject)
	if errors.Is(err, d.store.js.Err.StreamNotFound) {
		return d.store.js.Err.ObjectChanged
	}
	if err == nil && held < uint64(d.chunks) {
		switch now, err := d.store.record(ctx, d.name); {
		case err != nil:
		case !now.live() || now.info.NUID != d.Info.NUID:
			return d.store.js.Err.ObjectChanged
		default:
			return fmt.Errorf("%w: the bucket holds %d of its %d chunks", d.store.js.Err.DigestMismatch, held, d.chunks)
		}
	}
	return nil
}

// Close gives the download up.
func (d *Download) Close() error {
	d.end(io.ErrClosedPipe)
	return nil
}

// Error returns what the download has failed with, or nil.
func (d *Download) Error() error {
	if err := d.outcome(); err != io.EOF && err != io.ErrClosedPipe {
		return err
	}
	return nil
}
