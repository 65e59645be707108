package consume

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/pending"
	"github.com/hawser/hawser/internal/slab"
)

// Handler calls a function with each message of a Buffer.
type Handler struct {
	Buffer
	onError func(*Handler, error) // nil for the ErrorHandler
}

// Consume calls handle with each message of c.
func Consume(c Puller, plan Plan, handle func(*Msg), onError func(*Handler, error)) (*Handler, error) {
	h := &Handler{onError: onError}
	return h, h.Start(c, plan, handle)
}

// Start is Consume for a Handler that is part of its caller.
func (h *Handler) Start(c Puller, plan Plan, handle func(*Msg)) error {
	h.queue.SetHandler(handle)
	return begin(context.Background(), c, &h.Buffer, h, plan)
}

// Err says why it has ended. It is nil until then, and after Stop, Drain or StopAfter.
func (h *Handler) Err() error {
	h.queue.Lock()
	defer h.queue.Unlock()
	err := h.errLocked()
	switch {
	case h.queue.StateLocked() != pending.Finished:
		return nil
	case err == core.ErrConnectionClosed:
		return errors.Join(h.js.Err.ConnectionClosed, err)
	case err == nil && h.drainedByConn:
		return core.ErrConnectionDraining
	}
	return err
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
	h.queue.Lock()
	drained := h.connDraining
	h.queue.Unlock()
	if err != nil {
		h.report(err)
	}
	if err != nil || !drained || h.onError == nil {
		return
	}
	context.AfterFunc(h.js.Conn.Context(), func() {
		h.queue.Lock()
		unwanted := h.dismissed
		h.queue.Unlock()
		if !unwanted {
			h.report(core.ErrConnectionClosed)
		}
	})
}

// Iterator hands the messages of a Buffer to the callers of Next.
type Iterator struct {
	Buffer
	returnsSilence bool         // Next returns a missed heartbeat
	waiting        atomic.Int32 // callers of Next that have found nothing

	// Guarded by the lock.
	unreported  error // what Next has yet to return
	endReported bool  // it has returned why the iterator has ended
}

// Iterate returns an Iterator, which pulls nothing before the first call of Next.
func Iterate(c Puller, plan Plan, returnsSilence bool) (*Iterator, error) {
	it := &Iterator{returnsSilence: returnsSilence}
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
		case <-it.queue.Ready():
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
	it.queue.Lock()
	defer it.queue.Unlock()
	it.dormant = false
	it.queue.HoldLocked() // so that it finishes only once unacked is known
	m = it.queue.TakeLocked()
	if it.awaitsAcks {
		it.unacked = m
	}
	if m != nil && it.prefetch != nil && it.waiting.Load() > 0 {
		it.queue.FinishLocked() // or the other callers would have no message until this one returns
	}
	it.queue.ReleaseLocked()
	it.leaveIfDoneLocked()
	switch endErr := it.errLocked(); {
	case m != nil:
		it.unreported = nil // it has passed
	case it.queue.StateLocked() < pending.Closed:
		err, it.unreported = it.unreported, nil
	case endErr == core.ErrConnectionClosed:
		err = fmt.Errorf("%w: %w", it.js.Err.MsgIteratorClosed, errors.Join(it.js.Err.ConnectionClosed, core.ErrConnectionClosed))
	case endErr != nil && !it.endReported:
		err, it.endReported = endErr, true
	default:
		err = it.js.Err.MsgIteratorClosed
	}
	if m == nil && err == nil {
		it.waiting.Add(1)
	}
	return m, err
}

// A draining iterator ends only if somebody reads it.
func (it *Iterator) windsUpLocked() bool {
	return it.drainCtx.Err() != nil && it.queue.WaitingLocked().Msgs == 0
}

// report leaves what stalls the iterator for Next to return.
func (it *Iterator) report(err error) {
	if err != it.js.Err.MaxBytesExceeded && (err != it.js.Err.NoHeartbeat || !it.returnsSilence) {
		it.Buffer.report(err)
		return
	}
	it.queue.Lock()
	defer it.queue.Unlock()
	it.unreported = err
	it.queue.Signal()
}

// Batch puts the messages of one fetch on a channel, as a face's type M.
type Batch[M any] struct {
	Buffer
	msgs chan M // has room for all that is pulled
	wrap func(*Msg) M
	slab slab.Slab[Msg]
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
func (b *Batch[M]) Error() error { return b.err() }

func (b *Batch[M]) putLocked(raw *core.Msg) {
	m := pending.New(&b.slab, raw)
	m.Msg, m.buffer = *raw, &b.Buffer
	b.fetched = b.fetched.Plus(amountOf(raw))
	b.msgs <- b.wrap(m)
}

func (b *Batch[M]) closeLocked() { close(b.msgs) }
func (b *Batch[M]) windsUpLocked() bool {
	return b.drainCtx.Err() != nil || b.fetched.Msgs == b.capacity
}

// fetchOutcome explains a fetch that was ended from outside.
func (b *Buffer) fetchOutcome(err error) error {
	b.queue.Lock()
	defer b.queue.Unlock()
	switch {
	case b.fetched.Msgs == b.capacity:
		return nil
	case b.stopCtx.Err() != nil:
		return b.stopCtx.Err()
	case b.drainCtx.Err() != nil:
		return core.ErrConnectionDraining
	}
	return err
}
