package api

import (
	"context"
	"sync/atomic"
	"time"
)

// Silence is the deadline for a consumer's next sign of life. It takes no lock,
// and any goroutine may read it while one moves it.
type Silence struct {
	epoch time.Time
	due   atomic.Int64 // since epoch, which keeps it on the monotonic clock
}

// NewSilence returns a deadline that has passed.
func NewSilence() Silence { return Silence{epoch: time.Now()} }

// Allow puts the deadline d from now.
func (s *Silence) Allow(d time.Duration) { s.due.Store(int64(time.Since(s.epoch) + d)) }

// Extend is Allow that never brings the deadline forward.
func (s *Silence) Extend(d time.Duration) {
	s.due.Store(max(s.due.Load(), int64(time.Since(s.epoch)+d)))
}

// Left is the time until the deadline.
func (s *Silence) Left() time.Duration { return time.Duration(s.due.Load()) - time.Since(s.epoch) }

// Outlasts reports whether the deadline has passed, and still has after a round
// trip to the server. That waits out an outage, and lets a backlog arrive first.
func (s *Silence) Outlasts(ctx context.Context, roundTrip func(context.Context) error) bool {
	return s.Left() <= 0 && roundTrip(ctx) == nil && s.Left() <= 0
}
