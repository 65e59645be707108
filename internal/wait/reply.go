// Package wait has the ways of waiting that several packages share.
package wait

import (
	"context"
	"errors"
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
// arrived. It returns false if ctx ends, or the link is silent for so long.
type Backlog func(ctx context.Context, silence time.Duration) bool

// WithReplyTimeout returns a context that ends with context.DeadlineExceeded once
// a server has had timeout to answer. On a link that is silent or quick, that is
// when timeout has passed. On a slow one, each tenth of the time lasts until the
// data that was queued at its start has arrived, since a reply may be behind that.
func WithReplyTimeout(parent context.Context, timeout time.Duration, backlog Backlog) (context.Context, context.CancelFunc) {
	inner, cancel := context.WithCancelCause(parent)
	part := timeout / parts
	timer := time.AfterFunc(quietParts*part, func() {
		defer cancel(errOverdue)
		for left := parts - quietParts; left > 0; left-- {
			passed := time.After(part)
			if !backlog(inner, time.Duration(left)*part) {
				return
			}
			select {
			case <-passed:
			case <-inner.Done():
				return
			}
		}
	})
	return &replyContext{parent, inner}, func() {
		timer.Stop()
		cancel(nil)
	}
}

// HasReplyTimeout reports whether ctx is the very one that WithReplyTimeout returned.
func HasReplyTimeout(ctx context.Context) bool {
	_, ok := ctx.(*replyContext)
	return ok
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
