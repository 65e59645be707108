package object

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"math"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/publish"
	"github.com/hawser/hawser/internal/wait"
)

// Bounds on the chunks of one put that await their acks. One is always allowed.
const (
	uploadWindowBytes  = 4 << 20
	uploadWindowChunks = 256
	// A window starts here, grows with each prompt ack and shrinks with each late
	// one. A full one would keep a slow link from all other use for minutes.
	minUploadWindowBytes = 256 << 10
	// While acks wait for less than quickAck at the server, the window may grow to this. Reading
	// and hashing then go on through the server's pauses. Puts that together fill the server's
	// queue make their acks slower, and so fall back before it overflows.
	quickUploadWindowBytes = 16 << 20
	quickAck               = 50 * time.Millisecond
)

// An upload stores the chunks of one version, and fills in its info.
//
// It does not share the async publisher's window, whose retries reorder
// messages and whose handlers and counts belong to the application.
type upload struct {
	store     *Store
	info      *Info
	prefix    string // of the route
	subject   string // as it is stored
	links     uint64 // the connection's reconnects at the start
	chunkSize int
	window    int // in chunks
	leastRTT  time.Duration

	route    *route // nil until the bucket has been looked up
	noBucket bool
	check    *check // that the info's write can start from, or nil

	inFlight []*sentChunk // oldest first
	missed   bool         // the latest chunk acknowledged had to be sent again
	resent   bool         // any had to
	refusal  error        // of a chunk, and perhaps a namesake's
	acks     publish.AckReader
	lastAck  *publish.Ack // the latest that may be the bucket's own
	foreign  bool         // a namesake has acknowledged a chunk
	done     uint64
	total    uint64
	progress func(done, total uint64)
}

type sentChunk struct {
	data     []byte
	call     core.Call
	answered chan struct{} // closed once the fields below are set
	took     time.Duration
	reply    core.Msg
	err      error
}

func (s *Store) newUpload(ctx context.Context, prefix string, info *Info, total uint64) *upload {
	size := uint64(info.Opts.ChunkSize)
	if limit := s.js.Conn.MaxPayload(); limit > 0 {
		size = min(size, uint64(limit))
	}
	if total > 0 {
		size = min(size, total+1) // a small object needs no large buffer; the extra byte finds its end
	}
	return &upload{
		store: s, info: info, prefix: prefix, subject: chunkPrefix(s.Name) + info.NUID, links: s.js.Conn.Reconnects(),
		total: total, progress: progressOf(ctx),
		chunkSize: int(size), window: windowOf(minUploadWindowBytes, int(size)), leastRTT: s.js.Conn.Link().LeastRTT,
	}
}

func windowOf(bytes, chunkSize int) int { return min(max(bytes/chunkSize, 1), uploadWindowChunks) }

// adjustWindow moves the window by one chunk, towards the size that an ack's delay allows.
func (u *upload) adjustWindow(took time.Duration) {
	allowed := uploadWindowBytes
	switch {
	case took >= u.store.js.Timeout/2:
		allowed = minUploadWindowBytes
	case took < u.leastRTT+quickAck:
		allowed = quickUploadWindowBytes
	}
	u.window += cmp.Compare(windowOf(allowed, u.chunkSize), u.window)
}

// run returns nil if the bucket holds each chunk once and in order.
func (u *upload) run(ctx context.Context, reader io.Reader) error {
	digest := sha256.New()
	for more := true; more; {
		buffer, err := u.freeBuffer(ctx)
		if err != nil {
			return err
		}
		data, err := readChunk(ctx, reader, buffer)
		more = err == nil
		if !more && err != io.EOF {
			return err
		}
		// A progress callback may take any time, after which a check would be stale.
		if !more && u.info.Chunks == 0 && (len(data) == 0 || !reportsProgress(ctx)) {
			u.check = u.store.startCheck()
		}
		if len(data) > 0 {
			if err := u.send(ctx, data); err != nil {
				return err
			}
			digest.Write(data)
		}
	}
	u.info.Digest = EncodeDigest(digest)
	if err := u.lookUpBucket(ctx); err != nil {
		return err
	}
	for len(u.inFlight) > 0 {
		if _, err := u.confirmOldest(ctx); err != nil {
			return err
		}
	}
	if u.settleByCheck() {
		return nil
	}
	return u.checkCount(ctx)
}

// readChunk fills buffer. io.ReadFull would not distinguish the end of the data from a
// source that fails with io.ErrUnexpectedEOF, as a truncated download does.
func readChunk(ctx context.Context, reader io.Reader, buffer []byte) (_ []byte, err error) {
	filled := 0
	for filled < len(buffer) && err == nil {
		if err = ctx.Err(); err == nil {
			var n int
			n, err = reader.Read(buffer[filled:])
			filled += n
		}
	}
	return buffer[:filled], err
}

// freeBuffer reuses the buffer of the oldest chunk, if that has had its answer
// or the window is full.
func (u *upload) freeBuffer(ctx context.Context) ([]byte, error) {
	if len(u.inFlight) == 0 || len(u.inFlight) < u.window && !u.inFlight[0].isAnswered() {
		return make([]byte, u.chunkSize), nil
	}
	if err := u.lookUpBucket(ctx); err != nil {
		return nil, err
	}
	buffer, err := u.confirmOldest(ctx)
	// Those after a chunk that failed likely did too, and a new one would overtake them.
	for err == nil && ((u.missed || u.refusal != nil) && len(u.inFlight) > 0 || len(u.inFlight) >= u.window) {
		buffer, err = u.confirmOldest(ctx)
	}
	if err == nil && u.refusal != nil {
		err = u.checkCount(ctx)
		u.dropCheck() // more chunks may follow
	}
	return buffer, err
}

func (c *sentChunk) isAnswered() bool { return wait.IsClosed(c.answered) }

func (u *upload) send(ctx context.Context, data []byte) (err error) {
	if u.info.Chunks == math.MaxUint32 {
		return fmt.Errorf("%w: too many chunks of %d bytes", u.store.js.Err.BadObjectMeta, u.chunkSize)
	}
	c, sent := &sentChunk{data: data, answered: make(chan struct{})}, time.Now()
	c.call, err = u.store.js.Conn.Start(ctx, core.Msg{Subject: u.prefix + u.subject, Data: data}, core.CallOptions{}, func(reply core.Msg, err error) {
		c.reply, c.err = reply, err
		c.took = time.Since(sent)
		close(c.answered)
	})
	if err != nil {
		return err
	}
	u.inFlight = append(u.inFlight, c)
	u.info.Chunks++
	u.info.Size += uint64(len(data))
	return nil
}

// await returns nil once c has had its answer.
func (u *upload) await(ctx context.Context, c *sentChunk) error {
	if c.isAnswered() {
		return nil
	}
	js := u.store.js
	_, err := step(ctx, js, func(ctx context.Context) (struct{}, error) {
		select {
		case <-c.answered:
			return struct{}{}, nil
		case <-ctx.Done():
			return struct{}{}, ctx.Err()
		}
	})
	if err != nil {
		return cmp.Or(ctx.Err(), stalled(js.Timeout))
	}
	return nil
}

// confirmOldest waits for one ack, and returns the buffer of its chunk.
func (u *upload) confirmOldest(ctx context.Context) ([]byte, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	c, js := u.inFlight[0], u.store.js
	if err := u.await(ctx, c); err != nil {
		return nil, err
	}
	u.adjustWindow(c.took)
	u.inFlight = u.inFlight[1:]

	var ack *publish.Ack
	err := c.err
	u.missed = err == core.ErrNoResponders
	if u.missed { // it was not stored, as in an election
		u.resent = true
		ack, err = step(ctx, js, func(ctx context.Context) (*publish.Ack, error) {
			return publish.Sync(ctx, js, publish.New(u.prefix+u.subject, nil, c.data))
		})
	} else if err == nil {
		ack, err = u.acks.Read(js.Err, c.reply.Data)
	}
	if js.Err.IsRefusal(err) {
		u.refusal = cmp.Or(u.refusal, err)
		return c.data[:u.chunkSize], nil
	}
	if err == nil {
		err = u.checkOrder(ack)
	}
	if err != nil {
		return nil, cmp.Or(u.refusal, err)
	}
	u.done += uint64(len(c.data))
	u.progress(u.done, u.total)
	return c.data[:u.chunkSize], nil
}
