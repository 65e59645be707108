package jetstream

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nuid"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/js/ordered"
)

type orderedConsumer struct {
	pullAPI
	source *orderedSource
	engine *ordered.Engine
	noPin  atomic.Pointer[string]

	mu      sync.Mutex
	last    *session // the latest call
	fetches bool     // what kind of call that was

	// The call that holds the turn owns the engine, and what earlier calls had
	// admitted but not handed over when they were stopped.
	turn   chan struct{}
	unread []*message

	// Guarded by idleConsumers.mu.
	idleTimer *time.Timer // nil while a call uses the consumer
	released  bool        // it was deleted for lack of use
}

func (js *client) OrderedConsumer(ctx context.Context, stream string, cfg OrderedConsumerConfig) (Consumer, error) {
	if ctx == nil {
		return nil, hawser.ErrInvalidContext
	}
	start, err := cfg.start()
	if err = cmp.Or(checkStreamName(stream), err); err != nil {
		return nil, err
	}
	cfg.FilterSubjects, cfg.Metadata = slices.Clone(cfg.FilterSubjects), maps.Clone(cfg.Metadata)
	cfg.NamePrefix = cmp.Or(cfg.NamePrefix, nuid.Next())

	c := &orderedConsumer{source: js.newOrderedSource(stream, cfg), turn: make(chan struct{}, 1)}
	c.pullAPI = pullAPI{js, c}
	c.engine = ordered.New(c.source, ordered.Config{
		Start: start, MaxAttempts: cfg.MaxResetAttempts,
		Gone: func(r ordered.Range) error {
			return &hawser.SequencesGoneError{Stream: stream, First: r.First, Last: r.Last}
		},
	})
	ctx, cancel := js.bound(ctx)
	defer cancel()
	if err := c.engine.Start(ctx); err != nil {
		return nil, err
	}
	js.idle.add(c)
	return c, nil
}

func (c *orderedConsumer) CachedInfo() *ConsumerInfo { return c.source.CachedInfo() }

func (c *orderedConsumer) Info(ctx context.Context) (*ConsumerInfo, error) {
	if ctx == nil {
		return nil, hawser.ErrInvalidContext
	}
	if c.tryTurn() {
		defer c.endTurn()
		if c.js.idle.remove(c) {
			ctx, cancel := c.js.bound(ctx)
			defer cancel()
			if err := c.engine.Start(ctx); err != nil {
				c.js.idle.release(c)
				return nil, err
			}
		}
	}
	if c.source.live.Load() == nil {
		return nil, ErrOrderedConsumerNotCreated
	}
	return c.source.Info(ctx)
}

func (c *orderedConsumer) tryTurn() bool {
	select {
	case c.turn <- struct{}{}:
		return true
	default:
		return false
	}
}

// awaitTurn takes a free turn even for a call that has been stopped, which then
// deletes the consumer.
func (c *orderedConsumer) awaitTurn(ctx context.Context) error {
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

func (c *orderedConsumer) endTurn() {
	if c.source.live.Load() != nil {
		c.js.idle.add(c)
	}
	<-c.turn
}

func (c *orderedConsumer) run(s *session, plan pullPlan) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	previous := c.last
	switch {
	case previous == nil:
	case c.fetches && !plan.isFetch():
		return ErrOrderConsumerUsedAsFetch
	case !c.fetches && plan.isFetch():
		return ErrOrderConsumerUsedAsConsume
	case !previous.isWindingUp():
		return ErrOrderedConsumerConcurrentRequests
	}

	supply := func() error { return s.fetchOutcome(c.fetch(s, plan)) }
	if !plan.isFetch() {
		supply = func() error { return c.consume(s, plan) }
	}
	err := s.start(func() func() error {
		return func() error {
			if err := c.awaitTurn(s.alive); err != nil {
				return err
			}
			c.takeOver(s)
			return supply()
		}
	})
	if err == nil {
		c.last, c.fetches = s, plan.isFetch()
	}
	return err
}

// isWindingUp reports whether s will end by itself, and take no more messages.
func (s *session) isWindingUp() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.batch != nil {
		return s.wanted.Err() != nil || s.held.msgs == cap(s.batch)
	}
	// A draining iterator ends only if somebody reads it.
	return s.stopped || s.wanted.Err() != nil && (s.handler != nil || s.queue.Len() == 0)
}

// pullOnce replaces the consumer if that is due, and pulls until trouble comes.
// It returns the trouble, which the next call mends, or the failure to replace.
func (c *orderedConsumer) pullOnce(ctx context.Context, s *session, plan pullPlan) (trouble, failure error) {
	if c.engine.Check(ctx); c.engine.Due() {
		if err := c.engine.Recover(ctx); err != nil {
			return nil, err
		}
	}
	if plan.defaultBeat && c.engine.Stream().Replicated() {
		plan.heartbeat = min(plan.heartbeat, ordered.ReplicatedHeartbeat)
	}
	p := s.startPull(c.CachedInfo(), plan, &c.noPin, c.engine)
	trouble = p.watch()
	p.finish(trouble != nil)
	switch {
	case trouble == nil:
	case trouble == hawser.ErrDisconnected:
		c.engine.Break(ordered.ErrLinkLost)
	case trouble == ErrMaxBytesExceeded && plan.isFetch(), isTerminal(trouble) && trouble != ErrConsumerDeleted:
		return nil, trouble // no other consumer would do better
	default:
		c.engine.Break(trouble)
		// One reset that mends it is routine. Trouble from the start is not.
		if !plan.isFetch() && trouble != ErrConsumerDeleted && (!p.hasWorked() || trouble == ErrMaxBytesExceeded) {
			s.report(trouble)
		}
	}
	return trouble, nil
}

func (c *orderedConsumer) consume(s *session, plan pullPlan) error {
	defer c.engine.Break(nil)
	defer c.source.Retire()
	for s.wanted.Err() == nil {
		if _, failure := c.pullOnce(s.wanted, s, plan); failure != nil && s.wanted.Err() == nil {
			return failure
		}
	}
	return nil
}

// takeOver gives s the turn until it ends, and what the call before left unread.
func (c *orderedConsumer) takeOver(s *session) {
	c.js.idle.remove(c)
	c.source.session.Store(s)
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(c.unread) > 0 && s.quota > 0 {
		s.accept(c.unread[0])
		c.unread = c.unread[1:]
	}
	s.onStop = c.source.Retire // at once, in case the connection closes next
	s.onEnd = func(unread []*message) {
		c.unread = slices.Concat(unread, c.unread)
		c.endTurn()
	}
	s.wake()
}

func (c *orderedConsumer) fetch(s *session, plan pullPlan) error {
	ctx, cancel := c.js.fetchContext(s.wanted, &plan)
	defer cancel()
	for {
		trouble, failure := c.pullOnce(ctx, s, plan)
		if failure == context.Canceled && s.wanted.Err() == nil {
			failure = context.DeadlineExceeded
		}
		if failure != nil {
			return fmt.Errorf("%w: %w", ErrOrderedConsumerReset, failure)
		}
		if trouble == nil && !s.isWindingUp() {
			// A lost last delivery shows in no gap, and a fetch may have no heartbeats.
			if info, err := c.source.Info(ctx); err == nil {
				c.engine.Heartbeat(info.Delivered.Consumer, info.Delivered.Stream, false)
			}
		}
		if s.isWindingUp() || !c.engine.Due() {
			return nil
		}
		if time.Now().After(plan.deadline) {
			return cmp.Or(trouble, error(ErrOrderedConsumerReset))
		}
	}
}
