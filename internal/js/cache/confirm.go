package cache

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/hawser/hawser/internal/backoff"
	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/ordered"
	"github.com/hawser/hawser/internal/js/watch"
)

const (
	// roundsPerStaleAfter leaves most of that time for an election or a reconnect.
	roundsPerStaleAfter = 6
	// minExpiryPause bounds the rounds that expiring keys call for, whatever the server's clock says.
	minExpiryPause = time.Second
)

// A round confirms the cache for all who have joined it before it began.
type round struct {
	done chan struct{}
	err  error // set before done is closed
}

func (r *round) finish(err error) {
	r.err = err
	close(r.done)
}

type rounds struct {
	mu     sync.Mutex
	next   *round
	wanted chan struct{} // signals that next has been joined
}

func (r *rounds) init() {
	r.next, r.wanted = &round{done: make(chan struct{})}, make(chan struct{}, 1)
}

func (r *rounds) join() *round {
	r.mu.Lock()
	defer r.mu.Unlock()
	select {
	case r.wanted <- struct{}{}:
	default:
	}
	return r.next
}

func (r *rounds) begin() *round {
	r.mu.Lock()
	defer r.mu.Unlock()
	select {
	case <-r.wanted:
	default:
	}
	begun := r.next
	r.next = &round{done: make(chan struct{})}
	return begun
}

// A confirmation says that the watcher has sent all that the bucket held at asOf.
type confirmation struct {
	round   *round
	asOf    time.Time
	markers int
}

// CatchUp waits for all that the bucket holds now.
func (c *Cache[T]) CatchUp(ctx context.Context) error {
	if ctx == nil {
		return core.ErrInvalidContext
	}
	return c.await(ctx, c.rounds.join())
}

func (c *Cache[T]) await(ctx context.Context, r *round) error {
	select {
	case <-r.done:
		return r.err
	case <-c.ending.Done():
		return context.Cause(c.ending)
	case <-ctx.Done():
	}
	if s := c.status.Load(); s.cause != nil && !errors.Is(s.cause, ctx.Err()) {
		return fmt.Errorf("%w: %w", ctx.Err(), s.cause)
	}
	return ctx.Err()
}

// confirmAll runs one round after another, until the cache ends.
func (c *Cache[T]) confirmAll(confirmer *watch.Confirmer, confirmations chan<- confirmation) {
	mirror := mirrorOf(c.bucket)
	for c.ending.Err() == nil {
		r := c.rounds.begin()
		asOf, result, err := c.confirm(confirmer, mirror)
		switch {
		case c.ending.Err() != nil:
			return
		case errors.Is(err, ordered.ErrStreamHidden): // it is not asked for again
			c.end(err)
			return
		case err != nil:
			r.finish(err)
		default:
			select {
			case confirmations <- confirmation{r, asOf, result.Markers}:
			case <-c.ending.Done():
			}
		}
		select {
		case <-c.rounds.wanted:
		case <-time.After(time.Until(c.nextRound(asOf, result.Stream))):
		case <-c.ending.Done():
		}
	}
}

// confirm tries again after each failure that passes by itself. mirror may be nil.
func (c *Cache[T]) confirm(confirmer *watch.Confirmer, mirror *mirror) (asOf time.Time, result watch.Confirmation, err error) {
	for failures := 1; ; failures++ {
		asOf, err = time.Now(), nil
		if mirror != nil {
			err = mirror.awaitCopied(c.ending)
		}
		if err == nil {
			result, err = confirmer.Confirm(c.ending)
		}
		if err == nil {
			return asOf, result, nil
		}
		missing := errors.Is(err, c.js.Err.StreamNotFound)
		if missing {
			err = fmt.Errorf("%w: %w", c.js.Err.BucketNotFound, err)
		}
		c.setStatus(func(s *status) { s.cause = err })
		if missing || errors.Is(err, ordered.ErrStreamHidden) {
			return asOf, watch.Confirmation{}, err
		}
		if err := c.js.Sleep(c.ending, min(backoff.Pause(failures), c.interval())); err != nil {
			c.end(err) // the connection has closed, unless the cache has ended already
			return asOf, watch.Confirmation{}, err
		}
	}
}

func (c *Cache[T]) interval() time.Duration { return c.cfg.StaleAfter / roundsPerStaleAfter }

// nextRound is sooner if the bucket's TTL is about to remove a key, which may leave no marker.
func (c *Cache[T]) nextRound(last time.Time, s *ordered.Stream) time.Time {
	pause := c.interval()
	if s != nil && s.MaxAge > 0 {
		expiry := s.MaxAge
		if !s.FirstTime.IsZero() {
			expiry = min(expiry, s.FirstTime.Add(s.MaxAge).Sub(last))
		}
		pause = min(pause, max(expiry, minExpiryPause))
	}
	return last.Add(pause)
}
