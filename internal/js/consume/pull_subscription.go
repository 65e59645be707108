package consume

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/fifo"
	"github.com/hawser/hawser/internal/pending"
	"github.com/hawser/hawser/internal/wait"
)

// A PullSubscription fetches from one consumer, as messages of a face's type M.
// What arrives after a caller has stopped waiting is kept for the next.
type PullSubscription[M any] struct {
	attachment
	queue   *pending.Queue // stays empty
	builder pending.Builder[M]

	// Guarded by the queue's lock.
	all, idle []*fetcher[M]           // as many as there have been callers at one time
	retired   fifo.Queue[*fetcher[M]] // unsubscribed, but messages may be on their way
	stopped   bool
	probedAt  time.Time
	gone      bool // a probe has found no consumer, and no fetch has said so
}

// SubscribePull makes a PullSubscription the source of queue. ctx bounds only the set-up.
func SubscribePull[M any](ctx context.Context, js *Client, target Target, queue *pending.Queue, builder pending.Builder[M]) error {
	s := &PullSubscription[M]{queue: queue, builder: builder}
	found, err := s.find(ctx, js, target, true)
	if err != nil {
		return err
	}
	if err := queue.Open(js.Conn.NewInbox()+".*", s); err != nil || found {
		return err
	}
	return queue.SetUp(func() error { return s.create(ctx) })
}

// Request describes one fetch of a PullSubscription.
type Request struct {
	Size      Amount // Bytes is optional
	Wait      time.Duration
	Heartbeat time.Duration // optional
	Prompt    bool          // as in Plan
}

// Fetch has emit called with each message, under a lock, and returns how many there
// were. It returns core.ErrConnectionDraining if the subscription is stopped meanwhile.
func (s *PullSubscription[M]) Fetch(ctx context.Context, r Request, emit func(*M)) (int, error) {
	plan := Plan{Expiry: r.Wait, Prompt: r.Prompt && r.Size.Msgs > 1, Buffer: Amount{Bytes: r.Size.Bytes}}
	if err := cmp.Or(plan.CompleteFetch(context.Background(), s.js.Err, r.Size), plan.checkPriority(s.js.Err, &s.CachedInfo().Config)); err != nil {
		return 0, err
	}
	if r.Heartbeat > 0 {
		plan.Heartbeat, plan.defaultBeat = max(r.Heartbeat, MinHeartbeat), false
	}
	if deadline, ok := ctx.Deadline(); ok && !plan.deadline.Before(deadline) {
		plan.Expiry = ExpiryWithin(r.Wait) // so that a consumer that lives can show it
	}
	f, err := s.acquire(ctx)
	if err != nil {
		return 0, err
	}
	got, abandoned, err := f.fetch(plan, emit)
	defer s.release(f, abandoned)
	switch {
	case got >= plan.Buffer.Msgs:
		return got, nil
	case ctx.Err() == context.DeadlineExceeded && !f.pull.hasWorked():
		s.probe()
		return got, ctx.Err()
	case ctx.Err() != nil:
		return got, ctx.Err()
	case f.drainCtx.Err() != nil:
		return got, core.ErrConnectionDraining
	case err != s.js.Err.NoHeartbeat:
		return got, err
	// Server 2.10 does not refuse a pull from a missing consumer.
	case s.js.Conn.AwaitBacklog(f.drainCtx, fetchGrace) && s.isGone(f.drainCtx):
		return got, s.js.Err.ConsumerDeleted
	case plan.defaultBeat:
		f.report(err)
		return got, core.ErrTimeout
	}
	return got, err
}

// probe asks about a silent consumer for the next fetch, since this one has no time left.
func (s *PullSubscription[M]) probe() {
	s.queue.Lock()
	defer s.queue.Unlock()
	if time.Since(s.probedAt) < defaultHeartbeat || s.target.SkipLookup {
		return
	}
	s.probedAt = time.Now()
	s.js.Conn.Workers().Go(func() {
		gone := s.isGone(s.js.Conn.Context())
		s.queue.Lock()
		defer s.queue.Unlock()
		s.gone = gone
	})
}

// acquire returns a fetcher that lasts until ctx or the subscription ends.
func (s *PullSubscription[M]) acquire(ctx context.Context) (f *fetcher[M], _ error) {
	s.queue.Lock()
	defer s.queue.Unlock()
	switch last := len(s.idle) - 1; {
	case s.stopped && s.LateMsgs().Msgs == 0:
		return nil, core.ErrConnectionDraining
	case s.gone:
		s.gone = false
		return nil, s.js.Err.ConsumerDeleted
	case last < 0:
		f = newFetcher(s)
		s.all = append(s.all, f)
	default:
		f, s.idle = s.idle[last], s.idle[:last]
	}
	f.queue.Lock()
	defer f.queue.Unlock()
	f.drainCtx, f.drain = context.WithCancel(ctx)
	if s.stopped {
		f.drain()
	}
	return f, nil
}

// release gives up the inbox of an abandoned request, which would be served while
// nobody waits. A delivery that crosses the UNSUB is lost, so it has to need an ack.
func (s *PullSubscription[M]) release(f *fetcher[M], abandoned bool) {
	f.drain()
	s.queue.Lock()
	defer s.queue.Unlock()
	for s.retired.Len() > 0 && wait.IsClosed(s.retired.Items()[0].halted()) {
		s.retired.Pop().halt(true)
	}
	if !abandoned || !s.redelivers() || s.stopped {
		s.idle = append(s.idle, f)
		return
	}
	s.all = slices.DeleteFunc(s.all, func(other *fetcher[M]) bool { return other == f })
	f.halt(false)
	if f.halted() != nil {
		s.retired.Push(f)
	}
}

func (s *PullSubscription[M]) redelivers() bool {
	info := s.CachedInfo()
	return info.Config.AckPolicy == "explicit" && info.Config.MaxDeliver != 1 && !isAssumed(info)
}

// keep saves a message for a fetch that waits, or for the next.
func (s *PullSubscription[M]) keep(m *core.Msg) {
	if !s.late.add(m, &s.CachedInfo().Config) {
		return
	}
	s.js.Conn.Workers().Go(func() {
		s.queue.Lock()
		defer s.queue.Unlock()
		for _, f := range s.all {
			f.takeLateMsgs()
		}
	})
}

// LateMsgs counts the messages that are kept for the next fetch.
func (s *PullSubscription[M]) LateMsgs() Amount { return s.late.amount() }

// AdvanceLocked implements pending.Source.
func (s *PullSubscription[M]) AdvanceLocked() {}

// StopLocked hands the late messages back if discard is set.
func (s *PullSubscription[M]) StopLocked(discard bool) {
	s.stopped = true
	for _, f := range s.all {
		f.halt(discard)
	}
	if !discard {
		return
	}
	for s.retired.Len() > 0 {
		s.retired.Pop().halt(true)
	}
	if err := s.late.giveUp(s.js.Conn, s.CachedInfo()); err != nil {
		s.queue.Report(err)
	}
}
