package bridge

import (
	"context"
	"time"

	"github.com/hawser/hawser/internal/js/ordered"
)

// Watch describes an ordered subscription to a bucket.
type Watch struct {
	APIPrefix, Stream string
	Subjects          []string
	Start             ordered.Position
	HeadersOnly       bool
	Heartbeat         time.Duration // 0 for the default

	// ReportGone has the ErrorHandler told of messages that were stored after
	// the watch began, and removed before it could resume at them. Older ones
	// are never reported: a bucket replaces them as a matter of course.
	ReportGone bool

	// The callbacks are optional. They run inside the Feed's NextMsg, in order
	// with the messages, and not once it has ended.

	// CaughtUp is called once, behind the initial messages.
	CaughtUp func(ordered.Progress)
	// Replaced is called ahead of the messages of a new stream of the same name.
	Replaced func()
}

// Feed is a sync *hawser.Subscription. A drain of the connection ends it with
// ErrConnectionDraining once the handlers have finished.
type Feed[M any] interface {
	NextMsg(timeout time.Duration) (M, error)
	NextMsgWithContext(ctx context.Context) (M, error)
	Unsubscribe() error
}
