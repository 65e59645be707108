package jetstream

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/bridge"
)

// openFeed starts the ordered subscription of a watcher, a listing or an object read.
func (js *client) openFeed(ctx context.Context, watch bridge.Watch) (bridge.Feed[*hawser.Msg], error) {
	watch.APIPrefix = js.prefix
	feed, err := js.port.Watch(ctx, watch)
	switch err = asAPIError(err); {
	case errors.Is(err, ErrStreamNotFound):
		return nil, fmt.Errorf("%w: %w", ErrBucketNotFound, err)
	case err != nil && ctx.Err() != nil:
		return nil, ctx.Err()
	}
	return feed, err
}

// nextWithin is NextMsg that allows for a message which is on its way over a slow link.
func (js *client) nextWithin(ctx context.Context, feed bridge.Feed[*hawser.Msg], timeout time.Duration) (*hawser.Msg, error) {
	quick := timeout / 10 // most messages come sooner, and need no context
	m, err := feed.NextMsg(quick)
	if err != hawser.ErrTimeout {
		return m, err
	}
	waiting, cancel := js.withReplyTimeout(ctx, timeout-quick)
	defer cancel()
	if m, err = feed.NextMsgWithContext(waiting); err == context.DeadlineExceeded && ctx.Err() == nil {
		err = hawser.ErrTimeout
	}
	return m, err
}

// stalled is the error of a transfer that stands still. It matches both errors
// that programs take for a timeout.
func stalled(d time.Duration) error {
	return fmt.Errorf("%w: the transfer made no progress for %v (%w)", hawser.ErrTimeout, d, context.DeadlineExceeded)
}
