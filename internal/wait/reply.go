// Package wait has the ways of waiting that several packages share.
//
// No wait for a reply is a fixed time. [WithReplyTimeout] counts only the server's time: once a reply
// is late, each part of the timeout lasts until a PING has come back, and the link may be silent for
// its quickest round trip on top. A missed heartbeat counts only after such a PING too. The fixed times
// that remain are for work inside a server, or for user code.
package wait

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

// The time for a reply has ten parts. Most replies come in the first two, and
// cost no round trip.
const (
	parts      = 10
	quietParts = 2
)

var errOverdue = errors.New("overdue")

// Backlog waits until all that is queued on a link, in either direction, has
// arrived. It returns false if ctx ends, or the link is silent for so long beyond its round trip.
type Backlog func(ctx context.Context, silence time.Duration) bool

// WithReplyTimeout returns a context that ends with context.DeadlineExceeded once
// a server has had timeout to answer. On a link that is silent or quick, that is
// when timeout has passed. On a slow one, each tenth of the time lasts until the
// data that was queued at its start has arrived, since a reply may come after that.
func WithReplyTimeout(parent context.Context, timeout time.Duration, backlog Backlog) (context.Context, context.CancelFunc) {
	inner, cancel := context.WithCancelCause(parent)
	timer := time.AfterFunc(quietParts*(timeout/parts), func() {
		awaitOverdue(inner, timeout, backlog)
		cancel(errOverdue)
	})
	return &replyContext{parent, inner}, func() {
		timer.Stop()
		cancel(nil)
	}
}

// awaitOverdue waits out the parts that follow the quiet ones, or until ctx ends.
func awaitOverdue(ctx context.Context, timeout time.Duration, backlog Backlog) {
	part := timeout / parts
	for left := parts - quietParts; left > 0; left-- {
		passed := time.After(part)
		if !backlog(ctx, time.Duration(left)*part) {
			return
		}
		select {
		case <-passed:
		case <-ctx.Done():
			return
		}
	}
}

// IsBounded reports whether ctx has a deadline, or is the very one that WithReplyTimeout returned.
func IsBounded(ctx context.Context) bool {
	_, hasDeadline := ctx.Deadline()
	_, hasTimeout := ctx.(*replyContext)
	return hasDeadline || hasTimeout
}

// ReplyTimers is Timers for the time that WithReplyTimeout gives.
type ReplyTimers struct {
	Backlog Backlog
	pool    sync.Pool
}

// A ReplyTimer sends on C when a reply is overdue.
type ReplyTimer struct {
	C       chan time.Time
	quiet   *time.Timer
	timeout atomic.Int64
	cancel  context.CancelFunc
}

// Start returns a running timer.
func (ts *ReplyTimers) Start(timeout time.Duration) *ReplyTimer {
	t, ok := ts.pool.Get().(*ReplyTimer)
	if !ok {
		t = ts.newTimer()
	}
	t.timeout.Store(int64(timeout))
	t.quiet.Reset(quietParts * (timeout / parts))
	return t
}

func (ts *ReplyTimers) newTimer() *ReplyTimer {
	ctx, cancel := context.WithCancel(context.Background())
	t := &ReplyTimer{C: make(chan time.Time, 1), cancel: cancel}
	t.quiet = time.AfterFunc(Never, func() {
		awaitOverdue(ctx, time.Duration(t.timeout.Load()), ts.Backlog)
		t.C <- time.Now()
	})
	return t
}

// Stop takes back a timer. Only one that was still in its quiet parts is used again.
func (ts *ReplyTimers) Stop(t *ReplyTimer) {
	if t.quiet.Stop() {
		ts.pool.Put(t)
	} else {
		t.cancel()
	}
}

// replyContext takes its values from the parent, which hides inner from package
// context. So those derived from it get its Err, and not that of inner.
type replyContext struct {
	context.Context
	inner context.Context
}

func (c *replyContext) Done() <-chan struct{} { return c.inner.Done() }

func (c *replyContext) Err() error {
	err := c.inner.Err()
	if err != nil && context.Cause(c.inner) == errOverdue {
		return context.DeadlineExceeded
	}
	return err
}

// AfterFunc spares each derived context a goroutine.
func (c *replyContext) AfterFunc(f func()) (stop func() bool) { return context.AfterFunc(c.inner, f) }
