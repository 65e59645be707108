package hawser

import (
	"context"
	"math"
	"time"
)

const never = time.Duration(math.MaxInt64)

// after adds without overflow, since users pass huge durations to mean never.
func after(t, d time.Duration) time.Duration { return t + min(d, never-t) }

// patience bounds a wait. Either part may be absent.
type patience struct {
	ctx     context.Context
	expired <-chan time.Time
}

func (p patience) done() <-chan struct{} {
	if p.ctx == nil {
		return nil
	}
	return p.ctx.Done()
}

func (nc *Conn) startTimer(d time.Duration) *time.Timer {
	if t, ok := nc.timers.Get().(*time.Timer); ok {
		t.Reset(d)
		return t
	}
	return time.NewTimer(d)
}

func (nc *Conn) stopTimer(t *time.Timer) {
	t.Stop()
	nc.timers.Put(t)
}

// awaitUpTo returns when either channel is closed or the limit has passed.
func (nc *Conn) awaitUpTo(limit time.Duration, one, other <-chan struct{}) {
	timer := nc.startTimer(limit)
	defer nc.stopTimer(timer)
	select {
	case <-one:
	case <-other:
	case <-timer.C:
	}
}

// closesBefore waits for either channel, and prefers the first.
func closesBefore(wanted, other <-chan struct{}) bool {
	select {
	case <-wanted:
		return true
	case <-other:
		return isClosed(wanted)
	}
}

func isClosed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

// offer sends v if that does not block.
func offer[T any](ch chan<- T, v T) bool {
	select {
	case ch <- v:
		return true
	default:
		return false
	}
}
