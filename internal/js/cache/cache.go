// Package cache keeps the decoded values of a bucket in memory, and knows how current they are.
//
// A watch.Confirmer proves that the watcher has everything. It asks the leader where the bucket ends,
// waits for the watcher to come there, and then checks for removed keys. A skipped sequence means that
// its successor lies beyond that end, so it asks again until nothing is skipped or left. A filter on a
// busy bucket allows neither. There, as for a follower, the last round is the one after the consumer
// had nothing more to send.
//
// The cache is current for a fixed time after the start of its last round. Get compares that with the
// monotonic clock, since a process that wakes from a pause could read before a timer has run.
package cache

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/kv"
	"github.com/hawser/hawser/internal/js/watch"
	"github.com/hawser/hawser/internal/wait"
	"github.com/hawser/hawser/internal/workers"
)

// setUpIdle ends a set-up without a deadline in which nothing arrives, or which cannot be confirmed.
// It outlasts the heartbeats that end the initial entries if the last of them were removed.
const setUpIdle = 30 * time.Second

// Why a Cache ends, beside the end of its connection.
var (
	ErrStopped = errors.New("nats: the cache was stopped")
	ErrFull    = errors.New("nats: the cache is full")
)

// Config describes a Cache.
type Config[T any] struct {
	Filter     string
	StaleAfter time.Duration
	MaxBytes   int64
	Decode     func([]byte) (T, error) // returns a panic as an error
}

// A Cache has two goroutines. run applies what the watcher sends, and confirmAll asks the
// bucket's leader whether that is all. Each listener has another while it has changes.
type Cache[T any] struct {
	// All that Get reads.
	entries sync.Map // of *entry[T] by key; written under mu
	status  atomic.Pointer[status]
	started time.Time
	outside error // for a key that the filter leaves out

	cfg     Config[T]
	js      *api.Client
	bucket  *kv.Bucket
	ending  context.Context // ends with the reason
	cancel  context.CancelCauseFunc
	tasks   sync.WaitGroup // confirmAll and the listeners
	done    chan struct{}
	applied atomic.Uint64 // how many entries the watcher has sent
	rounds  rounds

	statusMu sync.Mutex // for those who replace status

	// Owned by run.
	bytes    int64 // of the entries
	markers  int   // as last confirmed, and the removals since
	loaded   bool  // the initial entries are over
	complete bool  // it has been confirmed once

	mu        sync.Mutex
	runner    workers.Identity
	listeners []*listener[T]
}

// Start returns a Cache that is complete. ctx bounds only that.
func Start[T any](ctx context.Context, bucket *kv.Bucket, cfg Config[T]) (_ *Cache[T], err error) {
	c := &Cache[T]{cfg: cfg, js: bucket.Stream.Client, bucket: bucket, started: time.Now(), done: make(chan struct{})}
	c.outside = fmt.Errorf("%w: the cache holds only the keys that match %q", c.js.Err.InvalidKey, cfg.Filter)
	c.ending, c.cancel = context.WithCancelCause(context.Background())
	c.rounds.init()
	c.setStatus(func(*status) {})
	if err := c.js.Conn.Join(c, core.PhaseReads); err != nil {
		return nil, err
	}
	running := false
	defer func() {
		if !running {
			c.js.Conn.Leave(c)
		}
	}()
	w, err := c.open(ctx)
	if err != nil {
		return nil, err
	}
	confirmer, err := w.Confirmer()
	if err != nil {
		_ = w.Stop() // which cannot fail
		return nil, fmt.Errorf("%w: a cache needs the stream info of bucket %q", core.ErrPermissionViolation, bucket.Name)
	}
	first := c.rounds.join()
	running = true
	c.js.Conn.Workers().GoLoop(func() {
		defer c.finish(w)
		workers.Guard(func() { c.end(c.run(w, confirmer)) }, func() { c.end(workers.ErrGoexit) })
	})
	if err := c.awaitFirst(ctx, first); err != nil {
		c.end(ErrStopped)
		return nil, err
	}
	return c, nil
}

// open starts a watcher that outlasts ctx.
func (c *Cache[T]) open(ctx context.Context) (*watch.Watcher[*kv.Entry], error) {
	lasting, cancel := context.WithCancel(context.WithoutCancel(ctx))
	detach := context.AfterFunc(ctx, cancel)
	defer detach()
	for ctx.Err() == nil {
		w, err := kv.Watch(lasting, c.bucket, []string{c.cfg.Filter}, watch.Options{}, func(e *kv.Entry) *kv.Entry { return e })
		switch {
		case err == nil && detach():
			return w, nil
		case err == nil:
			_ = w.Stop() // which cannot fail
		case ctx.Err() != nil:
		case !errors.Is(err, context.DeadlineExceeded) || !wait.IsBounded(ctx): // a deadline replaces the default timeout
			return nil, err
		}
	}
	return nil, ctx.Err()
}

func (c *Cache[T]) awaitFirst(ctx context.Context, first *round) error {
	if wait.IsBounded(ctx) {
		return c.await(ctx, first)
	}
	for {
		before, hadFailed := c.applied.Load(), c.status.Load().cause != nil
		idle, cancel := c.js.WithReplyTimeout(ctx, max(setUpIdle, c.js.Timeout))
		err := c.await(idle, first)
		timedOut := idle.Err() != nil && ctx.Err() == nil
		cancel()
		if err == nil || !timedOut || hadFailed || c.applied.Load() == before {
			return err
		}
	}
}

// run returns why the cache has to end.
func (c *Cache[T]) run(w *watch.Watcher[*kv.Entry], confirmer *watch.Confirmer) error {
	self := workers.Current()
	c.mu.Lock()
	c.runner = self
	c.mu.Unlock()

	updates, confirmations := w.Updates(), make(chan confirmation)
	take := func(e *kv.Entry, open bool) error {
		switch {
		case !open:
			return w.Err()
		case e != nil:
			return c.apply(e)
		}
		c.loaded = true
		c.tasks.Go(func() {
			workers.Guard(func() { c.confirmAll(confirmer, confirmations) }, func() { c.end(workers.ErrGoexit) })
		})
		return nil
	}
	overdue := time.NewTimer(wait.Never)
	defer overdue.Stop()
	for c.ending.Err() == nil {
		select {
		case e, open := <-updates:
			if err := take(e, open); err != nil {
				return err
			}
		case confirmed := <-confirmations:
			for range len(updates) { // it covers these too
				if err := take(<-updates, true); err != nil {
					return err
				}
			}
			c.markers = confirmed.markers
			if err := c.checkRoom(0, c.markers); err != nil {
				return err
			}
			until := wait.Later(confirmed.asOf.Sub(c.started), c.cfg.StaleAfter)
			c.setStatus(func(s *status) { s.until, s.cause = until, nil })
			if left := until - time.Since(c.started); left > 0 || !c.complete { // otherwise it has been reported, or is about to be
				overdue.Reset(left)
			}
			c.complete = true
			confirmed.round.finish(nil)
		case <-overdue.C:
			c.js.Conn.Report(c.status.Load().stale)
		case <-c.ending.Done():
		}
	}
	return context.Cause(c.ending)
}

// end keeps the first reason. It does not wait, and takes no lock that is held for long.
func (c *Cache[T]) end(reason error) {
	c.setStatus(func(s *status) {
		c.cancel(reason)
		s.until, s.ended = 0, true
		s.cause = context.Cause(c.ending)
	})
}

func (c *Cache[T]) finish(w *watch.Watcher[*kv.Entry]) {
	_ = w.Stop() // which cannot fail
	reason := context.Cause(c.ending)
	asked := reason == ErrStopped || reason == core.ErrConnectionDraining || reason == core.ErrConnectionClosed
	if !asked && c.complete { // otherwise Start returns it
		c.js.Conn.Report(fmt.Errorf("nats: the cache of bucket %q has ended: %w", c.bucket.Name, reason))
	}
	c.mu.Lock()
	c.runner = "" // and from here on, OnChange starts no task
	c.mu.Unlock()
	c.tasks.Wait()
	close(c.done)
	c.js.Conn.Leave(c)
}

// Stop waits for the end, unless a listener or the codec calls it.
func (c *Cache[T]) Stop() {
	c.end(ErrStopped)
	if !c.isInside() {
		<-c.done
	}
}

func (c *Cache[T]) isInside() bool {
	self := workers.Current()
	c.mu.Lock()
	defer c.mu.Unlock()
	inside := c.runner == self
	for _, l := range c.listeners {
		inside = inside || l.calls.InsideLocked()
	}
	return inside
}

// ConnDraining implements core.Member.
func (c *Cache[T]) ConnDraining() { c.end(core.ErrConnectionDraining) }

// ConnClosed implements core.Member.
func (c *Cache[T]) ConnClosed() { c.end(core.ErrConnectionClosed) }

// Done returns a channel that is closed when it has ended and its listeners have returned.
func (c *Cache[T]) Done() <-chan struct{} { return c.done }

// Err says why it has ended, and is nil until then.
func (c *Cache[T]) Err() error {
	select {
	case <-c.done:
		return context.Cause(c.ending)
	default:
		return nil
	}
}
