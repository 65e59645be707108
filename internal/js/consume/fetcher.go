package consume

import (
	"math"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/fifo"
)

// A fetcher is a Buffer and its pull, for one fetch after another. It keeps its
// inbox, and the caller takes the place of a fetch loop. That makes a fetch of a few
// messages cost half of what a Batch does.
type fetcher[M any] struct {
	Buffer
	pull *pull
	wrap func(*core.Msg) M

	// Guarded by mu.
	emit   func(M)
	wanted int // by the present fetch
	unread fifo.Queue[M]
}

func newFetcher[M any](c *Named, wrap func(*core.Msg) M) *fetcher[M] {
	f := &fetcher[M]{wrap: wrap}
	f.js, f.consumer, f.reader, f.quota, f.stopCtx, f.reused = c.js, c, f, math.MaxInt, c.js.Conn.Context(), new(Msg)
	f.pull = f.newPull(Plan{}, &c.pin, nil)
	return f
}

func (f *fetcher[M]) fetch(c *Named, plan Plan, emit func(M)) (got int, err error) {
	p := f.pull
	f.mu.Lock()
	for ; got < plan.Buffer.Msgs && f.unread.Len() > 0; got++ {
		emit(f.unread.Pop())
	}
	if got > 0 {
		f.mu.Unlock()
		return got, nil
	}
	f.emit, f.wanted, f.held, f.quota, p.requested, p.needAll = emit, plan.Buffer.Msgs, Amount{}, math.MaxInt, plan, false
	if p.in != nil && f.drainCtx.Err() == nil {
		p.in.Resume()
	}
	f.mu.Unlock()

	p.begin(c.CachedInfo())
	err = c.awaitFetch(&f.Buffer, p)

	f.mu.Lock()
	drained := p.drained
	f.mu.Unlock()
	if drained != nil && f.js.Conn.AwaitBacklog(f.stopCtx, fetchGrace) {
		<-drained
	}

	f.mu.Lock()
	defer f.mu.Unlock()
	if p.over = true; p.in != nil && p.outstanding.Msgs > 0 && time.Until(plan.deadline) > 0 {
		p.in.Pause() // or its request would be served while nobody waits
	}
	select {
	case <-p.result:
	default:
	}
	got, f.emit, f.wanted = plan.Buffer.Msgs-f.wanted, nil, 0
	return got, err
}

func (f *fetcher[M]) putLocked(m *Msg) {
	if f.wanted == 0 {
		f.unread.Push(f.wrap(&m.Msg))
		return
	}
	f.wanted--
	f.emit(f.wrap(&m.Msg))
}

func (f *fetcher[M]) windsUpLocked() bool { return false }

func (f *fetcher[M]) countUnread() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.unread.Len()
}

// halt ends the present fetch after what is on its way, unless discard is set.
func (f *fetcher[M]) halt(discard bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.drain()
	f.pull.unsubscribeLocked(discard)
}
