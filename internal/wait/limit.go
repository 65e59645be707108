package wait

import (
	"context"
	"math"
	"sync"
	"time"
)

// Never is a time that does not come.
const Never = time.Duration(math.MaxInt64)

// Later adds without overflow, since users pass huge durations to mean never.
func Later(t, d time.Duration) time.Duration { return t + min(d, Never-t) }

// Limit bounds a wait. Either part may be absent.
type Limit struct {
	Ctx     context.Context
	Expired <-chan time.Time
}

// Done returns the channel of Ctx, or nil without one.
func (l Limit) Done() <-chan struct{} {
	if l.Ctx == nil {
		return nil
	}
	return l.Ctx.Done()
}

// Timers reuses timers. The zero value is ready for use. There is no global one,
// since a timer must not leave its testing/synctest bubble.
type Timers struct{ pool sync.Pool }

// Start returns a timer that fires after d.
func (ts *Timers) Start(d time.Duration) *time.Timer {
	if t, ok := ts.pool.Get().(*time.Timer); ok {
		t.Reset(d)
		return t
	}
	return time.NewTimer(d)
}

// Stop takes back a timer, which the caller must no longer use.
func (ts *Timers) Stop(t *time.Timer) {
	t.Stop()
	ts.pool.Put(t)
}
