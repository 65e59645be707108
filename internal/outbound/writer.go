// Package outbound is a connection's buffered writer. It bounds what is queued,
// sends PINGs and matches their PONGs, judges whether a link is alive, and sorts
// what a link leaves unconfirmed.
//
// It does no I/O: the connection's flusher fetches batches, and its reader reports
// what has arrived. Only this package takes the Writer's lock. What it calls under
// that lock must neither block nor call the Writer.
package outbound

import (
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/outq"
	"github.com/hawser/hawser/internal/wait"
	"github.com/hawser/hawser/internal/wire"
)

// Config is what a Writer needs of its connection. The settings are the options
// of the same names. The functions run under the Writer's lock.
type Config struct {
	MaxControlLine, ReconnectBufSize, MaxPingsOut int
	FlusherTimeout, PingInterval, LinkTimeout     time.Duration
	ResendUnconfirmed                             bool

	// Msgs and Bytes count what is published, under the Writer's lock.
	Msgs, Bytes *uint64

	// Go runs a function on another goroutine, without blocking.
	Go func(func())
	// FindRequest returns the request that still waits on a reply subject, or nil.
	FindRequest func(reply string) *Request
}

// Writer belongs to a connection and outlives its links. Init must come first.
type Writer struct {
	config  Config
	timers  wait.Timers
	wakeUps sync.Pool // of chan struct{}, for waiting

	mu      sync.Mutex
	queue   outq.Queue
	link    *Link // nil in an outage
	limits  frameLimits
	line    wire.PubLine    // of the latest TryPublish; bounded by limits.line
	refusal error           // why publishes are no longer accepted
	sealed  bool            // nor are background requests
	waiting []chan struct{} // publishers that wait for room
	parked  *RoundTrip      // flushes that wait for the next link
	replay  replayState

	// While these are positive, requests or all publishes wait as if the queue were full.
	requestHolds, publishHolds int

	rtt time.Duration
}

// Init readies w, which has no link yet.
func (w *Writer) Init(config Config) {
	w.config = config
	// Until a server sends its limits, the first replay does the checking.
	w.limits = frameLimits{payload: math.MaxInt32, line: config.MaxControlLine, headers: true}
}

// Stats is a snapshot of a Writer.
type Stats struct {
	Msgs, Bytes         uint64        // published so far
	Unsent, Unconfirmed int           // bytes before and after their write
	RTT                 time.Duration // of the latest PING
}

// Stats returns a snapshot.
func (w *Writer) Stats() Stats {
	w.mu.Lock()
	defer w.mu.Unlock()
	unsent := w.queue.Unsent()
	return Stats{Msgs: *w.config.Msgs, Bytes: *w.config.Bytes, Unsent: unsent, Unconfirmed: w.queue.Retained() - unsent, RTT: w.rtt}
}

// ServerLimits is what a server's INFO says that it accepts.
type ServerLimits struct {
	MaxPayload int64 // 0 for any
	Headers    bool
}

// SetLimits holds later publishes to the limits of a new INFO.
func (w *Writer) SetLimits(server ServerLimits) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.limits.set(server)
}

// frameLimits says what a server accepts. It answers anything else by hanging up.
type frameLimits struct {
	payload, line int
	headers       bool
}

func (lim *frameLimits) set(server ServerLimits) {
	lim.headers, lim.payload = server.Headers, math.MaxInt32
	if server.MaxPayload > 0 {
		lim.payload = int(min(server.MaxPayload, math.MaxInt32))
	}
}

func (lim frameLimits) check(argsLen, payloadLen int, hasHeader bool) error {
	switch {
	case payloadLen > lim.payload:
		return core.ErrMaxPayload
	case argsLen > lim.line:
		return core.ErrMaxControlLine
	case hasHeader && !lim.headers:
		return core.ErrHeadersNotSupported
	}
	return nil
}

// Publish queues a message. It waits for room, within the limit.
func (w *Writer) Publish(p *wire.Pub, limit wait.Limit) error {
	return w.PublishRequest(p, nil, limit, nil)
}

// TryPublish is the cheap form of Publish, for a message without a reply subject
// or a header. It returns false, with nothing queued, if the subject is not well
// formed, or if Publish would fail, wait or find no link.
func (w *Writer) TryPublish(subject string, data []byte) bool {
	w.mu.Lock()
	ok := w.link != nil && w.refusal == nil && !w.mustWaitLocked(nil) &&
		len(subject) < w.limits.line && w.line.Set(subject, len(data)) &&
		w.limits.check(w.line.ArgsLen(), len(data), false) == nil
	if ok {
		w.line.Append(w.extendLocked(w.line.FrameLen()), data)
		w.countLocked(len(data))
	}
	w.mu.Unlock()
	return ok
}

// PublishRequest is Publish for the message of r. It calls register in the same
// step, under the lock, so that a link that ends always finds both or neither.
func (w *Writer) PublishRequest(p *wire.Pub, r *Request, limit wait.Limit, register func()) error {
	argsLen := p.ArgsLen()
	size := p.FrameLen(argsLen)

	w.mu.Lock()
	err := w.checkLocked(p, argsLen, r)
	if err == nil && (w.link == nil || w.mustWaitLocked(r)) {
		err = w.makeRoomLocked(p, argsLen, r, limit)
		r.updateTimeLeft(p.Header)
	}
	if err == nil {
		w.appendPubLocked(p, size)
		if r != nil {
			r.span = w.queue.MarkNewest(size, outq.Request)
			register()
		}
	}
	w.mu.Unlock()
	return err
}

// Withdraw keeps the message of r from being sent, if it still waits in the
// queue. It does so only if unregister, which runs under the lock, returns true,
// and reports whether that did.
func (w *Writer) Withdraw(r *Request, unregister func() bool) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !unregister() {
		return false
	}
	if w.link == nil {
		w.replay.withdrawn += int(r.span.End - r.span.Start) // requeueLocked will skip it
	} else {
		w.queue.Withdraw(r.span)
	}
	return true
}

// PublishOnLink queues a message for the present link; the caller bounds how many.
// It never waits, and if the link ends the message is forgotten.
func (w *Writer) PublishOnLink(p *wire.Pub) error {
	argsLen := p.ArgsLen()
	size := p.FrameLen(argsLen)
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.link == nil {
		return core.ErrDisconnected
	}
	if err := w.limits.check(argsLen, p.PayloadLen(), len(p.Header) > 0); err != nil {
		return err
	}
	w.appendPubLocked(p, size)
	w.queue.MarkNewest(size, outq.LinkBound)
	return nil
}

// Refuse makes publishing fail from now on, except for background requests.
func (w *Writer) Refuse(reason error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.refusal = reason
	w.wakePublishersLocked()
}

// Seal extends Refuse to background requests.
func (w *Writer) Seal() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.sealed = true
}

func (w *Writer) checkLocked(p *wire.Pub, argsLen int, r *Request) error {
	if w.refusal != nil && (w.sealed || !r.isBackground()) {
		return w.refusal
	}
	return w.limits.check(argsLen, p.PayloadLen(), len(p.Header) > 0)
}

func (w *Writer) appendPubLocked(p *wire.Pub, size int) {
	p.Append(w.extendLocked(size))
	w.countLocked(p.PayloadLen())
}

func (w *Writer) countLocked(payloadLen int) {
	*w.config.Msgs++
	*w.config.Bytes += uint64(payloadLen)
}

// extendLocked makes room for one frame, which the caller must append before it
// releases w.mu.
func (w *Writer) extendLocked(size int) []byte {
	if l := w.link; l != nil {
		if end := w.queue.End() + int64(size); end > l.pingBy {
			w.pingAheadLocked(l, end)
		}
		l.wakeFlusherLocked()
	}
	return w.queue.Extend(size)
}

// appendRawLocked returns the queue's copy of frame.
func (w *Writer) appendRawLocked(frame []byte) []byte {
	return append(w.extendLocked(len(frame)), frame...)
}

// With a link, publishers wait while either bound is reached. One frame may
// overshoot them. SUB, UNSUB and PING never wait.
const (
	maxUnsent   = 1 << 20
	maxRetained = 16 << 20 // unsent and unconfirmed together
)

func (w *Writer) fullLocked() bool {
	return w.queue.Unsent() >= maxUnsent || w.queue.Retained() >= maxRetained
}

func (w *Writer) mustWaitLocked(r *Request) bool {
	return (w.link != nil && w.fullLocked() || w.publishHolds > 0 || r != nil && w.requestHolds > 0) && !r.isBackground()
}

// HoldRequests makes requests wait as if the queue were full, until release is called.
func (w *Writer) HoldRequests() (release func()) { return w.hold(&w.requestHolds) }

// HoldPublishes is HoldRequests for all publishes.
func (w *Writer) HoldPublishes() (release func()) { return w.hold(&w.publishHolds) }

func (w *Writer) hold(holds *int) (release func()) {
	change := func(by int) {
		w.mu.Lock()
		defer w.mu.Unlock()
		*holds += by
		w.wakePublishersLocked()
	}
	change(1)
	return func() { change(-1) }
}

// makeRoomLocked returns nil once p may be appended. It releases w.mu while it waits.
func (w *Writer) makeRoomLocked(p *wire.Pub, argsLen int, r *Request, limit wait.Limit) error {
	if w.mustWaitLocked(r) {
		if err := w.awaitRoomLocked(p, argsLen, r, limit); err != nil {
			return err
		}
	}
	if w.link == nil && r != nil && r.OnLink {
		return core.ErrDisconnected
	}
	if w.link == nil && !w.hasOutageRoomLocked() {
		return core.ErrReconnectBufExceeded
	}
	return nil
}

func (w *Writer) awaitRoomLocked(p *wire.Pub, argsLen int, r *Request, limit wait.Limit) (err error) {
	wakeUp, ok := w.wakeUps.Get().(chan struct{})
	if !ok {
		wakeUp = make(chan struct{}, 1)
	}
	defer w.wakeUps.Put(wakeUp)
	timeout := w.config.FlusherTimeout
	if timeout <= 0 {
		timeout = wait.Never
	}
	stuck := w.timers.Start(timeout)
	defer w.timers.Stop(stuck)

	for err == nil && w.mustWaitLocked(r) {
		w.waiting = append(w.waiting, wakeUp)
		w.mu.Unlock()
		select {
		case <-wakeUp:
		case <-limit.Done():
			err = limit.Ctx.Err()
		case <-limit.Expired:
			err = core.ErrTimeout
		case <-stuck.C:
			err = fmt.Errorf("%w: the outbound queue stayed full for %v", core.ErrTimeout, timeout)
		}
		w.mu.Lock()
		if err == nil {
			err = w.checkLocked(p, argsLen, r)
		} else if i := slices.Index(w.waiting, wakeUp); i >= 0 {
			w.waiting = slices.Delete(w.waiting, i, i+1)
		} else {
			<-wakeUp // it came too late, and must not wake the channel's next user
		}
	}
	return err
}

// hasOutageRoomLocked lets one frame overshoot the limit, so that no message is
// too large for an empty queue.
func (w *Writer) hasOutageRoomLocked() bool {
	limit := w.config.ReconnectBufSize
	if w.queue.Unsent() >= limit && w.replay.withdrawn > max(limit/8, 0) {
		w.compactLocked()
	}
	return w.queue.Unsent() < limit
}

func (w *Writer) wakePublishersLocked() {
	for _, wakeUp := range w.waiting {
		wakeUp <- struct{}{}
	}
	w.waiting = w.waiting[:0]
}
