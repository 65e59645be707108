package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/bridge"
)

// maxOpening ends a wait for a consumer that other traffic keeps alive.
const maxOpening = time.Minute

// openFeed starts the ordered subscription of a watcher, a listing or an object
// read. It fails if the connection receives nothing for the time of patience.
func (js *client) openFeed(ctx context.Context, watch bridge.Watch, patience time.Duration) (bridge.Feed[*hawser.Msg], error) {
	opening, cancel := js.boundWhileReceiving(ctx, patience)
	defer cancel()
	watch.APIPrefix = js.prefix
	feed, err := js.port.Watch(opening, watch)
	switch err = asAPIError(err); {
	case errors.Is(err, ErrStreamNotFound):
		return nil, fmt.Errorf("%w: %w", ErrBucketNotFound, err)
	case err != nil && opening.Err() != nil:
		return nil, cmp.Or(ctx.Err(), stalled(patience))
	}
	return feed, err
}

// boundWhileReceiving renews a timeout while data arrives. The replies may
// be queued behind it.
func (js *client) boundWhileReceiving(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(ctx, max(timeout, maxOpening))
	go func() {
		defer cancel()
		for {
			seen := js.nc.Stats().InBytes
			select {
			case <-ctx.Done():
				return
			case <-time.After(timeout):
			}
			if js.nc.Stats().InBytes == seen {
				return
			}
		}
	}()
	return ctx, cancel
}

// stalled is the error of a transfer that stands still. It matches both errors
// that programs take for a timeout.
func stalled(d time.Duration) error {
	return fmt.Errorf("%w: the transfer made no progress for %v (%w)", hawser.ErrTimeout, d, context.DeadlineExceeded)
}
