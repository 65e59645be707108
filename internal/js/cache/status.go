package cache

import (
	"errors"
	"fmt"
	"time"
)

// ErrStale is matched by the errors of a cache that is not known to be current.
var ErrStale = errors.New("nats: the cache may be out of date")

// A status says until when the entries count as current. It never changes once it is stored.
type status struct {
	until time.Duration // since the cache was started
	cause error         // of the latest failure to confirm, or of the end; may be nil
	ended bool

	stale, staleAbsent error // what Get returns after until, for a key that is present or not
}

// isCurrent reads the monotonic clock. A timer would be cheaper, but a process that
// wakes from a pause could read old values before the timer has run.
func (c *Cache[T]) isCurrent(s *status) bool { return time.Since(c.started) < s.until }

// setStatus does nothing once the cache has ended.
func (c *Cache[T]) setStatus(change func(*status)) {
	c.statusMu.Lock()
	defer c.statusMu.Unlock()
	var s status
	if old := c.status.Load(); old != nil {
		s = *old
	}
	if s.ended {
		return
	}
	change(&s)
	var err error
	switch {
	case s.ended:
		err = fmt.Errorf("%w: it no longer follows bucket %q: %w", ErrStale, c.bucket.Name, s.cause)
	case s.cause != nil:
		err = fmt.Errorf("%w: it has not been confirmed against bucket %q for %v: %w", ErrStale, c.bucket.Name, c.cfg.StaleAfter, s.cause)
	default:
		err = fmt.Errorf("%w: it has not been confirmed against bucket %q for %v", ErrStale, c.bucket.Name, c.cfg.StaleAfter)
	}
	s.stale = &staleError{err, s.ended}
	s.staleAbsent = &staleError{fmt.Errorf("%w: %w", c.js.Err.KeyNotFound, err), s.ended}
	c.status.Store(&s)
}

type staleError struct {
	error
	ended bool
}

func (e *staleError) Unwrap() error { return e.error }

// Retryable is for core.Retryable.
func (e *staleError) Retryable() bool { return !e.ended }
