package consume

import (
	"math"
	"time"
)

// A fetcher is a Buffer and its pull, for one fetch after another. It keeps its
// inbox, and the caller takes the place of a fetch loop. That makes a fetch of a few
// messages cost half of what a Batch does.
type fetcher[M any] struct {
	Buffer
	sub  *PullSubscription[M]
	pull *pull

	// Guarded by mu.
	emit   func(M)
	wanted int // by the present fetch
	// abandonedUntil is when the last request that an earlier fetch has left open expires.
	abandonedUntil time.Time
}

func newFetcher[M any](s *PullSubscription[M]) *fetcher[M] {
	f := &fetcher[M]{sub: s}
	f.js, f.consumer, f.reader, f.quota, f.stopCtx, f.reused = s.js, &s.Named, f, math.MaxInt, s.js.Conn.Context(), new(Msg)
	f.pull = f.newPull(Plan{}, &s.pin, nil)
	return f
}

// fetch also reports whether it has left a request at the server.
func (f *fetcher[M]) fetch(plan Plan, emit func(M)) (got int, abandoned bool, err error) {
	p := f.pull
	f.mu.Lock()
	f.emit, f.wanted, f.held, f.quota, p.requested, p.needAll = emit, plan.Buffer.Msgs, Amount{}, math.MaxInt, plan, false
	pulls := !f.takeLeftoversLocked()
	f.mu.Unlock()
	if pulls {
		p.begin(f.sub.CachedInfo())
		if f.sub.leftovers.amount().Msgs > 0 {
			f.takeLeftovers() // they came before there was a pull to end
		}
		err = f.sub.awaitFetch(&f.Buffer, p)
		f.awaitHalt()
	}

	f.mu.Lock()
	defer f.mu.Unlock()
	p.over = true
	select {
	case <-p.result:
	default:
	}
	got, f.emit, f.wanted = plan.Buffer.Msgs-f.wanted, nil, 0
	abandoned = pulls && p.in != nil && !p.account.isSettled() && time.Until(plan.deadline) > 0
	if abandoned && plan.deadline.After(f.abandonedUntil) {
		f.abandonedUntil = plan.deadline
	}
	return got, abandoned, err
}

// takeLeftoversLocked reports whether they complete the present fetch.
func (f *fetcher[M]) takeLeftoversLocked() (complete bool) {
	plan, before := &f.pull.requested, f.held.Msgs
	held, full := f.sub.leftovers.take(f.held, Amount{before + f.wanted, plan.Buffer.Bytes}, f.emit)
	f.held = held
	f.wanted -= held.Msgs - before
	return full || held.Msgs > before && (f.wanted == 0 || plan.Prompt || plan.Buffer.Bytes > 0)
}

func (f *fetcher[M]) takeLeftovers() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.pull.over && f.takeLeftoversLocked() {
		f.pull.endLocked(nil)
	}
}

func (f *fetcher[M]) putLocked(m *Msg) {
	if f.wanted == 0 {
		f.sub.keep(m)
		return
	}
	f.emit(f.sub.wrap(&m.Msg))
	if f.wanted--; f.wanted == 0 {
		f.pull.endLocked(nil)
	}
}

// wakeLocked ends a prompt fetch whose messages may have answered an abandoned request.
// Its own would then go on waiting for a first.
func (f *fetcher[M]) wakeLocked() {
	if f.pull.requested.Prompt && f.held.Msgs > 0 && !f.abandonedUntil.IsZero() && time.Now().Before(f.abandonedUntil) {
		f.pull.endLocked(nil)
	}
}

func (f *fetcher[M]) windsUpLocked() bool { return false }

// halt unsubscribes. The present fetch ends after what is on its way, unless discard is set.
func (f *fetcher[M]) halt(discard bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.drain()
	f.pull.unsubscribeLocked(discard)
}

// halted returns nil, or a channel that is closed when nothing is on its way after a halt.
func (f *fetcher[M]) halted() <-chan struct{} {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.pull.drained
}

func (f *fetcher[M]) awaitHalt() {
	if halted := f.halted(); halted != nil && f.js.Conn.AwaitBacklog(f.stopCtx, fetchGrace) {
		<-halted
	}
}
