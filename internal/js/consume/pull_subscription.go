package consume

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/workers"
)

// A PullSubscription fetches from one consumer, as messages of a face's type M.
// What arrives after a caller has stopped waiting is kept for the next.
type PullSubscription[M any] struct {
	attachment
	queue   core.Queue // stays empty
	wrap    func(*Msg) M
	stopped context.Context
	stop    context.CancelFunc

	abandoned []*Batch[M] // at most one for each caller at a time; guarded by the queue's lock
}

// SubscribePull makes a PullSubscription the source of queue. ctx bounds only the
// set-up, and wrap runs on the goroutine that reads the socket.
func SubscribePull[M any](ctx context.Context, js *Client, target Target, wrap func(*Msg) M, queue core.Queue) error {
	s := &PullSubscription[M]{queue: queue, wrap: wrap}
	found, err := s.find(ctx, js, target, true)
	if err != nil {
		return err
	}
	s.stopped, s.stop = context.WithCancel(context.Background())
	if err := queue.Open(js.Conn.NewInbox()+".*", s); err != nil || found {
		return err
	}
	workers.Guard(func() { err = s.create(ctx) }, func() { queue.Close(workers.ErrGoexit) })
	if err != nil {
		queue.Close(nil)
	}
	return err
}

// Request describes one fetch of a PullSubscription.
type Request struct {
	Size      Amount // Bytes is optional
	Expiry    time.Duration
	Heartbeat time.Duration // optional
	Prompt    bool          // as in Plan
}

// Fetch calls emit with each message, and returns how many there were. It returns
// core.ErrConnectionDraining if the subscription is stopped meanwhile.
func (s *PullSubscription[M]) Fetch(ctx context.Context, r Request, emit func(M)) (int, error) {
	plan := Plan{Expiry: r.Expiry, Prompt: r.Prompt && r.Size.Msgs > 1, Buffer: Amount{Bytes: r.Size.Bytes}, explains: true}
	if err := plan.CompleteFetch(context.Background(), s.js.Err, r.Size); err != nil {
		return 0, err
	}
	if r.Heartbeat > 0 {
		plan.Heartbeat, plan.defaultBeat = max(r.Heartbeat, MinHeartbeat), false
	}
	for b := s.adopt(); b != nil; b = s.adopt() {
		// Of how an earlier fetch has ended, only what lasts concerns this one.
		switch got, err := s.read(ctx, b, r.Size.Msgs, emit); {
		case got > 0:
			return got, nil
		case s.js.isTerminal(err):
			return 0, err
		case ctx.Err() != nil:
			return 0, ctx.Err()
		}
	}
	if s.stopped.Err() != nil {
		return 0, core.ErrConnectionDraining
	}
	b, err := Fetch(context.Background(), &s.Named, plan, s.wrap)
	if err != nil {
		return 0, err
	}
	return s.read(ctx, b, b.capacity, emit)
}

// read takes up to limit messages from b, and leaves the rest to be adopted.
func (s *PullSubscription[M]) read(ctx context.Context, b *Batch[M], limit int, emit func(M)) (got int, _ error) {
	for stopped := s.stopped.Done(); got < limit; {
		var m M
		var open bool
		select {
		case m, open = <-b.msgs:
		default: // the slower select is needed only if the channel is empty
			select {
			case m, open = <-b.msgs:
			case <-stopped:
				stopped = nil
				b.Drain()
				continue
			case <-ctx.Done():
				if ctx.Err() == context.Canceled { // else its request is expiring too
					b.Drain()
				}
				s.abandon(b)
				return got, ctx.Err()
			}
		}
		if !open {
			return got, s.outcome(b)
		}
		emit(m)
		got++
	}
	if got < b.capacity {
		s.abandon(b)
	}
	return got, nil
}

// outcome hides the deletion of a consumer that the subscription's own end has led to.
func (s *PullSubscription[M]) outcome(b *Batch[M]) error {
	if err := b.Error(); s.stopped.Err() == nil || err == core.ErrConnectionClosed {
		return err
	}
	return core.ErrConnectionDraining
}

func (s *PullSubscription[M]) abandon(b *Batch[M]) {
	s.queue.Lock()
	defer s.queue.Unlock()
	s.abandoned = slices.Insert(s.abandoned, 0, b)
}

func (s *PullSubscription[M]) adopt() (b *Batch[M]) {
	s.queue.Lock()
	defer s.queue.Unlock()
	if len(s.abandoned) > 0 {
		b, s.abandoned = s.abandoned[0], slices.Delete(s.abandoned, 0, 1)
	}
	return b
}

// AdvanceLocked implements core.Source.
func (s *PullSubscription[M]) AdvanceLocked() {}

// StopLocked gives up the messages that were kept, which come again if they need acks.
func (s *PullSubscription[M]) StopLocked(discard bool) {
	if s.stop(); !discard {
		return
	}
	unread := 0
	for _, b := range s.abandoned {
		unread += len(b.msgs)
	}
	if s.abandoned = nil; unread > 0 && s.CachedInfo().Config.AckPolicy == "none" {
		s.queue.Report(fmt.Errorf("%w: %d came after their fetch had returned, and will not come again", core.ErrSlowConsumer, unread))
	}
}
