package consume

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/view"
	"github.com/hawser/hawser/internal/workers"
)

// Handler calls a function with each message of a Buffer.
type Handler struct {
	Buffer
	handle     func(*Msg)
	handleView func(*view.Msg)       // in its place
	onError    func(*Handler, error) // nil for the ErrorHandler
}

// Consume calls handle with each message of c.
func Consume(c Puller, plan Plan, handle func(*Msg), onError func(*Handler, error)) (*Handler, error) {
	h := &Handler{handle: handle, onError: onError}
	return h, begin(context.Background(), c, &h.Buffer, h, plan)
}

// Err says why it has ended. It is nil until then, and after Stop, Drain or StopAfter.
func (h *Handler) Err() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case !h.ended:
		return nil
	case h.endErr == core.ErrConnectionClosed:
		return errors.Join(h.js.Err.ConnectionClosed, h.endErr)
	case h.endErr == nil && h.drainedByConn:
		return core.ErrConnectionDraining
	}
	return h.endErr
}

func (h *Handler) wakeLocked() {
	if !h.isEmptyLocked() && !h.running && !h.stopped {
		h.running = true
		h.js.Conn.Go(h.deliver)
	}
}

func (h *Handler) deliver() {
	workers.Guard(func() {
		if h.views != nil {
			h.deliverViews()
			return
		}
		for m := h.next(); m != nil; m = h.next() {
			h.handle(m)
		}
	}, func() {
		h.Buffer.report(workers.ErrGoexit)
		h.js.Conn.Go(h.deliver)
	})
}

func (h *Handler) next() *Msg {
	h.mu.Lock()
	m := h.nextLocked()
	if m == nil {
		h.running = false
		h.endIfDoneLocked()
	}
	h.mu.Unlock()
	return m
}

func (h *Handler) windsUpLocked() bool { return h.drainCtx.Err() != nil }

func (h *Handler) report(err error) {
	switch {
	case h.onError == nil:
		h.Buffer.report(err)
	case err == core.ErrConnectionClosed:
		h.onError(h, h.js.Err.ConnectionClosed)
	default:
		h.onError(h, err)
	}
}

// reportEnd follows a connection's drain up with the news that it has closed, on
// which programs end their own loops.
func (h *Handler) reportEnd(err error) {
	h.mu.Lock()
	drained := h.connDraining
	h.mu.Unlock()
	if err != nil {
		h.report(err)
	}
	if err != nil || !drained || h.onError == nil {
		return
	}
	context.AfterFunc(h.js.Conn.Context(), func() {
		h.mu.Lock()
		unwanted := h.dismissed
		h.mu.Unlock()
		if !unwanted {
			h.report(core.ErrConnectionClosed)
		}
	})
}

// Iterator hands the messages of a Buffer to the callers of Next.
type Iterator struct {
	Buffer
	tellsSilence bool          // Next returns a missed heartbeat
	ready        chan struct{} // tells one caller of Next to look again
	waiting      atomic.Int32  // callers of Next that have found nothing
	unreported   error         // what Next has yet to tell; guarded by mu
}

// Iterate returns an Iterator, which pulls nothing before the first call of Next.
func Iterate(c Puller, plan Plan, tellsSilence bool) (*Iterator, error) {
	it := &Iterator{tellsSilence: tellsSilence, ready: make(chan struct{}, 1)}
	it.dormant, it.awaitsAcks = true, c.needsAcks()
	return it, begin(context.Background(), c, &it.Buffer, it, plan)
}

// Next waits for a message. ctx may be nil, and timeout 0, for no limit.
func (it *Iterator) Next(ctx context.Context, timeout time.Duration) (*Msg, error) {
	var (
		cancelled <-chan struct{}
		expired   <-chan time.Time
	)
	if ctx != nil {
		cancelled = ctx.Done()
	}
	for {
		if m, err := it.poll(); m != nil || err != nil {
			return m, err
		}
		if timeout > 0 && expired == nil {
			expired = time.After(timeout)
		}
		var err error
		select {
		case <-it.ready:
		case <-it.done:
		case <-cancelled:
			err = ctx.Err()
		case <-expired:
			err = core.ErrTimeout
		}
		it.waiting.Add(-1)
		if err != nil {
			return nil, err
		}
	}
}

// poll returns neither a message nor an error if it would have to wait, and then counts the caller as waiting.
func (it *Iterator) poll() (m *Msg, err error) {
	it.mu.Lock()
	defer it.mu.Unlock()
	it.dormant = false
	if m = it.nextLocked(); it.awaitsAcks {
		it.unacked = m
	}
	if m != nil && it.prefetch != nil && it.waiting.Load() > 0 {
		it.handOverLocked(Amount{}) // or the other callers would have no message until this one returns
	}
	it.endIfDoneLocked()
	it.wakeLocked() // for the next caller that waits
	switch over := it.stopped || it.ended; {
	case m != nil:
		it.unreported = nil // the trouble has passed
	case !over:
		err, it.unreported = it.unreported, nil
	case it.endErr == core.ErrConnectionClosed:
		err = fmt.Errorf("%w: %w", it.js.Err.MsgIteratorClosed, errors.Join(it.js.Err.ConnectionClosed, core.ErrConnectionClosed))
	case it.endErr != nil:
		err, it.endErr = it.endErr, nil
	default:
		err = it.js.Err.MsgIteratorClosed
	}
	if m == nil && err == nil {
		it.waiting.Add(1)
	}
	return m, err
}

func (it *Iterator) wakeLocked() {
	if it.queue.Len() > 0 || it.stopped || it.unreported != nil {
		select {
		case it.ready <- struct{}{}:
		default:
		}
	}
}

// A draining iterator ends only if somebody reads it.
func (it *Iterator) windsUpLocked() bool {
	return it.stopped || it.drainCtx.Err() != nil && it.queue.Len() == 0
}

// report leaves what stalls the iterator for Next to tell.
func (it *Iterator) report(err error) {
	if err != it.js.Err.MaxBytesExceeded && (err != it.js.Err.NoHeartbeat || !it.tellsSilence) {
		it.Buffer.report(err)
		return
	}
	it.mu.Lock()
	defer it.mu.Unlock()
	it.unreported = err
	it.wakeLocked()
}

// Batch puts the messages of one fetch on a channel, as a face's type M.
type Batch[M any] struct {
	Buffer
	msgs chan M // has room for all that is pulled
	wrap func(*Msg) M
}

// Fetch starts a fetch that Plan.CompleteFetch has planned.
func Fetch[M any](ctx context.Context, c Puller, plan Plan, wrap func(*Msg) M) (*Batch[M], error) {
	b := &Batch[M]{msgs: make(chan M, plan.Buffer.Msgs), wrap: wrap}
	b.capacity = cap(b.msgs)
	return b, begin(ctx, c, &b.Buffer, b, plan)
}

// Messages returns a channel that is closed when the fetch is over.
func (b *Batch[M]) Messages() <-chan M { return b.msgs }

// Error says what cut the fetch short.
func (b *Batch[M]) Error() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.endErr
}

func (b *Batch[M]) putLocked(m *Msg)    { b.msgs <- b.wrap(m) }
func (b *Batch[M]) closeLocked()        { close(b.msgs) }
func (b *Batch[M]) windsUpLocked() bool { return b.drainCtx.Err() != nil || b.held.Msgs == b.capacity }

// fetchOutcome explains a fetch that was ended from outside.
func (b *Buffer) fetchOutcome(err error) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.held.Msgs == b.capacity:
		return nil
	case b.stopCtx.Err() != nil:
		return b.stopCtx.Err()
	case b.drainCtx.Err() != nil:
		return core.ErrConnectionDraining
	}
	return err
}
