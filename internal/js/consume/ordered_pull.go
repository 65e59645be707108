package consume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser/internal/backoff"
	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/ordered"
	"github.com/hawser/hawser/internal/pending"
	"github.com/hawser/hawser/internal/workers"
)

// Ordered reads a stream in order by pull, for one call at a time.
type Ordered struct {
	handle
	orderedSource
	noPin   atomic.Pointer[string]
	serving atomic.Pointer[Buffer] // the call that has the turn, or had it last
	created int                    // owned by the goroutine that is in the engine

	mu      sync.Mutex
	last    *Buffer // the latest call
	fetches bool    // what kind of call that was

	// The call that holds the turn owns the engine, and what earlier calls had
	// admitted but not handed over when they were stopped.
	turn   chan struct{}
	unread []*core.Msg
	// recovering is closed when a recovery that has outlasted its fetch is over. The turn ends only then.
	recovering <-chan struct{}

	// Guarded by idleConsumers.mu.
	idleTimer *time.Timer // nil while a call uses the consumer
}

// NewOrdered creates the first consumer.
func (js *Client) NewOrdered(ctx context.Context, cfg OrderedConfig) (*Ordered, error) {
	cfg.NamePrefix = cmp.Or(cfg.NamePrefix, api.NewConsumerName())
	c := &Ordered{handle: handle{js: js}, turn: make(chan struct{}, 1)}
	c.report = js.Conn.Report
	c.init(js.Unreported(), cfg, c, ordered.Config{OnGone: c.reportGone})
	ctx, cancel := js.Bound(ctx)
	defer cancel()
	if err := c.engine.Start(ctx); err != nil {
		c.removeAll()
		return nil, err
	}
	js.idle.add(c)
	return c, nil
}

// Resume implements ordered.Source. A pull consumer sends nothing unasked, so
// nothing was held back.
func (c *Ordered) Resume(*ordered.Reset) {}

// Prefetch implements ordered.Source. A pull has to wait for a call.
func (c *Ordered) Prefetch(*ordered.Stream, ordered.Consumer) {}

// Report implements ordered.Source.
func (c *Ordered) Report(err error) {
	if b := c.serving.Load(); b != nil {
		b.reader.report(err)
	} else {
		c.report(err)
	}
}

func (c *Ordered) reportGone() {
	if gone := c.engine.TakeGone(); gone != (ordered.Gone{}) {
		c.engine.ReportGone(gone)
	}
}

func (c *Ordered) needsAcks() bool { return false }

// Open implements ordered.Source.
func (c *Ordered) Open(ctx context.Context, at ordered.Spec) (ordered.Consumer, error) {
	cfg := c.configAt(at)
	if stream := at.Stream; stream == nil || stream.Interest {
		cfg.Inactive = cmp.Or(c.cfg.Inactive, interestInactive)
	} else {
		// Pulls are far apart on a slow link.
		cfg.Inactive, cfg.Replicas = cmp.Or(c.cfg.Inactive, max(pullInactive, 10*stream.Latency)), 1
	}
	for {
		c.created++
		cfg.Name = c.cfg.NamePrefix + "_" + strconv.Itoa(c.created)
		info, err := c.create(ctx, &cfg, cfg.FilterSubject, api.Create)
		switch {
		case c.js.Err.IsConsumerTaken(err), err == nil && info.Delivered.Consumer > 0:
			// Another process or an earlier run has the name. If the configurations
			// agree, the server returns the consumer that it has.
			c.live.Store(nil)
		case c.js.Err.HasCode(err, api.CodeInactiveTooLong) && c.cfg.Inactive == 0 && cfg.Inactive > 0:
			cfg.Inactive = 0 // our default is above the stream's limit
		case c.js.Err.IsRefusal(err) && at.Stream != nil && at.Stream.WorkQueue:
			return ordered.Consumer{}, fmt.Errorf("%w: %w", errWorkQueue, err)
		case err != nil:
			return ordered.Consumer{}, err
		default:
			c.info.Store(info)
			return c.opened(ctx, info), nil
		}
	}
}

// Info reports on the present consumer. It makes one if no call is using it, and
// otherwise waits for a reset to end.
func (c *Ordered) Info(ctx context.Context) (*api.ConsumerInfo, error) {
	if ctx == nil {
		return nil, core.ErrInvalidContext
	}
	if c.js.Conn.Context().Err() != nil {
		return nil, core.ErrConnectionClosed
	}
	ctx, cancel := c.js.Bound(ctx)
	defer cancel()
	for failures := 1; ; failures++ {
		info, err := c.infoOnce(ctx)
		missing := err == c.js.Err.OrderedConsumerNotCreated || errors.Is(err, c.js.Err.ConsumerNotFound)
		if b := c.serving.Load(); !missing || b == nil || b.drainCtx.Err() != nil || backoff.Wait(ctx, min(failures, 3)) != nil {
			return info, err
		}
	}
}

func (c *Ordered) infoOnce(ctx context.Context) (*api.ConsumerInfo, error) {
	if c.tryTurn() {
		defer c.endTurn()
		c.js.idle.remove(c)
		if c.live.Load() == nil {
			if err := c.engine.Start(ctx); err != nil {
				c.release()
				return nil, err
			}
		}
	}
	if live := c.live.Load(); live == nil || live.unconfirmed {
		return nil, c.js.Err.OrderedConsumerNotCreated
	}
	return c.handle.Info(ctx)
}

func (c *Ordered) tryTurn() bool {
	select {
	case c.turn <- struct{}{}:
		return true
	default:
		return false
	}
}

// awaitTurn takes a free turn even for a call that has been stopped, which then
// deletes the consumer.
func (c *Ordered) awaitTurn(ctx context.Context) error {
	if c.tryTurn() {
		return nil
	}
	select {
	case c.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *Ordered) endTurn() {
	if c.live.Load() != nil || c.retired.Load() != nil {
		c.js.idle.add(c)
	}
	<-c.turn
}

func (c *Ordered) run(b *Buffer, plan Plan) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	previous := c.last
	switch {
	case previous == nil:
	case c.fetches && !plan.isFetch():
		return c.js.Err.OrderConsumerUsedAsFetch
	case !c.fetches && plan.isFetch():
		return c.js.Err.OrderConsumerUsedAsConsume
	case !previous.windsUp():
		return c.js.Err.OrderedConsumerConcurrentRequests
	}

	fetchLoop := func() error { return b.fetchOutcome(c.fetch(b, plan)) }
	if !plan.isFetch() {
		fetchLoop = func() error { return c.consume(b, plan) }
	}
	err := b.start(func() func() error { return fetchLoop })
	if err == nil {
		c.last, c.fetches = b, plan.isFetch()
	}
	return err
}

// pullOnce replaces the consumer if that is due, and pulls until an error interrupts that.
// It returns that error, which the next call mends, or the failure to replace.
func (c *Ordered) pullOnce(ctx context.Context, b *Buffer, plan Plan) (pullErr, failure error) {
	c.engine.Check(ctx)
	if c.engine.Due() {
		if err := c.replaceConsumer(ctx, plan.isFetch()); err != nil {
			return nil, err
		}
	}
	if plan.defaultBeat && c.engine.Stream().Replicated() {
		plan.Heartbeat = min(plan.Heartbeat, ordered.ReplicatedHeartbeat)
	}
	plan.scan = c.engine.ScanInterval(c.engine.Stream())
	p := b.startOrderedPull(c.CachedInfo(), plan, &c.noPin, c.engine)
	pullErr = p.watch()
	p.finish(pullErr != nil)
	c.engine.CheckMissed(ctx)
	switch {
	case pullErr == nil:
	case pullErr == core.ErrDisconnected:
		c.engine.Break(core.ErrDisconnected)
	case pullErr == c.js.Err.MaxBytesExceeded && plan.isFetch(), c.js.isTerminal(pullErr) && pullErr != c.js.Err.ConsumerDeleted:
		return nil, pullErr // no other consumer would do better
	default:
		c.engine.Break(pullErr)
		// One reset that mends it is routine. An error from the start is not.
		if !plan.isFetch() && pullErr != c.js.Err.ConsumerDeleted && (!p.hasWorked() || pullErr == c.js.Err.MaxBytesExceeded) {
			b.reader.report(pullErr)
		}
	}
	return pullErr, nil
}

// replaceConsumer goes on for a while after a fetch has run out of time. Otherwise
// short fetches would never sit out a pause between attempts, or a slow link.
func (c *Ordered) replaceConsumer(ctx context.Context, isFetch bool) error {
	if !isFetch {
		return c.engine.Recover(ctx)
	}
	longer, cancel := context.WithCancel(c.js.Conn.Context())
	done, err := make(chan struct{}), workers.ErrGoexit // in a ClientTrace or a middleware
	c.js.Conn.Workers().GoLoop(func() {
		defer close(done)
		defer cancel()
		err = c.engine.Recover(longer)
	})
	select {
	case <-done:
		return err
	case <-ctx.Done():
	}
	grace, stop := c.js.WithReplyTimeout(longer, max(c.js.Timeout, api.DefaultTimeout))
	context.AfterFunc(grace, func() {
		stop()
		cancel()
	})
	c.recovering = done
	return ctx.Err()
}

func (c *Ordered) consume(b *Buffer, plan Plan) error {
	if err := c.takeOver(b.stopCtx, b); err != nil {
		return err
	}
	defer c.engine.Break(nil)
	for b.drainCtx.Err() == nil {
		if _, failure := c.pullOnce(b.drainCtx, b, plan); failure != nil && b.drainCtx.Err() == nil {
			return failure
		}
	}
	return nil
}

// takeOver gives b the turn until it ends, and what the call before left unread.
func (c *Ordered) takeOver(ctx context.Context, b *Buffer) error {
	if err := c.awaitTurn(ctx); err != nil {
		return err
	}
	c.js.idle.remove(c)
	c.serving.Store(b)
	b.queue.Lock()
	defer b.queue.Unlock()
	for len(c.unread) > 0 && b.queue.WantedLocked() > 0 && b.queue.StateLocked() < pending.Closed {
		b.adoptLocked(c.unread[0])
		c.unread = c.unread[1:]
	}
	b.onStop = func(reason error) {
		var unread []*core.Msg
		for m := range b.queue.MsgsLocked {
			unread = append(unread, &m.Msg)
		}
		c.unread = append(unread, c.unread...)
		if reason == core.ErrConnectionClosed {
			c.removeAll()
		}
		c.Retire() // at once, in case the connection closes next
	}
	b.onEnd = func() {
		if b.capacity == 0 && b.queue.WantedLocked() > 0 { // after a fetch or StopAfter, programs ask Info how far they have come
			c.Retire()
		}
		recovering := c.recovering
		c.recovering = nil
		if recovering == nil {
			c.endTurn()
			return
		}
		go func() {
			<-recovering
			c.endTurn()
		}()
	}
	b.reader.wakeLocked()
	return nil
}

func (c *Ordered) fetch(b *Buffer, plan Plan) error {
	ctx, cancel := c.js.fetchContext(b.drainCtx, &plan)
	defer cancel()
	failed := func(err error) error {
		if err == context.Canceled && b.drainCtx.Err() == nil {
			err = context.DeadlineExceeded
		}
		return fmt.Errorf("%w: %w", c.js.Err.OrderedConsumerReset, err)
	}
	if err := c.takeOver(ctx, b); err != nil {
		return failed(err)
	}
	for {
		pullErr, failure := c.pullOnce(ctx, b, plan)
		if failure != nil {
			return failed(failure)
		}
		if pullErr == nil && !b.windsUp() {
			// A lost last delivery shows in no gap, and a fetch may have no heartbeats.
			if info, err := c.refresh(ctx, c.js.Unreported()); err == nil {
				c.engine.Heartbeat(info.Delivered.Consumer, info.Delivered.Stream, stateOf(info.Config.ReplayPolicy == "instant", false))
				c.engine.CheckMissed(ctx)
			}
		}
		if b.windsUp() || !c.engine.Due() {
			return nil
		}
		if time.Now().After(plan.deadline) {
			return cmp.Or(pullErr, c.js.Err.OrderedConsumerReset)
		}
	}
}
