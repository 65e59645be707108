package consume

import (
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/pending"
	"github.com/hawser/hawser/internal/slab"
)

// A fetcher is a Buffer and its pull, for one fetch after another. It keeps its
// inbox, and the caller takes the place of a fetch loop. That makes a fetch of a few
// messages cost half of what a Batch does.
type fetcher[M any] struct {
	Buffer
	sub  *PullSubscription[M]
	pull *pull

	// Guarded by the lock.
	emit   func(*M)
	slab   slab.Slab[M]
	wanted int // by the present fetch
	// abandonedUntil is when the last request that an earlier fetch has left open expires.
	abandonedUntil time.Time
}

func newFetcher[M any](s *PullSubscription[M]) *fetcher[M] {
	f := &fetcher[M]{sub: s}
	f.Buffer = Buffer{js: s.js, consumer: &s.Named, reader: f, stopCtx: s.js.Conn.Context()}
	f.pull = f.newPull(Plan{}, &s.pin, nil)
	return f
}

// fetch also reports whether it has left a request at the server.
func (f *fetcher[M]) fetch(plan Plan, emit func(*M)) (got int, abandoned bool, err error) {
	p := f.pull
	f.queue.Lock()
	f.emit = emit
	f.wanted, f.fetched = plan.Buffer.Msgs, Amount{}
	p.requested, p.needAll = plan, false
	pulls := !f.takeLateMsgsLocked()
	f.queue.Unlock()
	if pulls {
		p.begin(f.sub.CachedInfo())
		if f.sub.late.amount().Msgs > 0 {
			f.takeLateMsgs() // they came before there was a pull to end
		}
		err = f.sub.awaitFetch(&f.Buffer, p)
		f.awaitHalt()
	}

	f.queue.Lock()
	defer f.queue.Unlock()
	p.over = true
	select {
	case <-p.result:
	default:
	}
	got = plan.Buffer.Msgs - f.wanted
	f.emit, f.wanted = nil, 0
	abandoned = pulls && p.in != nil && !p.account.isSettled() && time.Until(plan.deadline) > 0
	if abandoned && plan.deadline.After(f.abandonedUntil) {
		f.abandonedUntil = plan.deadline
	}
	return got, abandoned, err
}

// takeLateMsgsLocked reports whether they complete the present fetch.
func (f *fetcher[M]) takeLateMsgsLocked() (complete bool) {
	plan, before := &f.pull.requested, f.fetched.Msgs
	full := f.sub.late.take(f.fetched, Amount{Msgs: before + f.wanted, Bytes: plan.Buffer.Bytes}, f.emitLocked)
	return full || f.fetched.Msgs > before && (f.wanted == 0 || plan.Prompt || plan.Buffer.Bytes > 0)
}

func (f *fetcher[M]) emitLocked(raw *core.Msg) {
	m := pending.New(&f.slab, raw)
	f.sub.builder.Build(m, raw)
	f.emit(m)
	f.fetched = f.fetched.Plus(amountOf(raw))
	f.wanted--
}

func (f *fetcher[M]) takeLateMsgs() {
	f.queue.Lock()
	defer f.queue.Unlock()
	if !f.pull.over && f.takeLateMsgsLocked() {
		f.pull.endLocked(nil)
	}
}

func (f *fetcher[M]) putLocked(m *core.Msg) {
	if f.wanted == 0 {
		f.sub.keep(m)
		return
	}
	f.emitLocked(m)
	if f.wanted == 0 {
		f.pull.endLocked(nil)
	}
}

// wakeLocked ends a prompt fetch whose messages may have answered an abandoned request.
// Its own would then go on waiting for a first.
func (f *fetcher[M]) wakeLocked() {
	if f.pull.requested.Prompt && f.fetched.Msgs > 0 && !f.abandonedUntil.IsZero() && time.Now().Before(f.abandonedUntil) {
		f.pull.endLocked(nil)
	}
}

func (f *fetcher[M]) windsUpLocked() bool { return false }

// halt unsubscribes. The present fetch ends after what is on its way, unless discard is set.
func (f *fetcher[M]) halt(discard bool) {
	f.queue.Lock()
	defer f.queue.Unlock()
	f.drain()
	f.pull.unsubscribeLocked(discard)
}

// halted returns nil, or a channel that is closed when nothing is on its way after a halt.
func (f *fetcher[M]) halted() <-chan struct{} {
	f.queue.Lock()
	defer f.queue.Unlock()
	return f.pull.drained
}

func (f *fetcher[M]) awaitHalt() {
	if halted := f.halted(); halted != nil && f.js.Conn.AwaitBacklog(f.stopCtx, fetchGrace) {
		<-halted
	}
}
