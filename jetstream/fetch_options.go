package jetstream

import (
	"context"
	"fmt"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/js/consume"
	"github.com/hawser/hawser/internal/option"
)

// FetchOpt configures one fetch.
type FetchOpt func(*pullRequest) error

// pullRequest is what one fetch asks for.
type pullRequest struct {
	consume.Plan
	ctx context.Context
}

// FetchMaxWait bounds the wait for the batch to fill; 30 seconds by default. If the server is frozen,
// the fetch ends 250 ms later, and takes at least 750 ms. [FetchContext] is exact.
func FetchMaxWait(timeout time.Duration) FetchOpt {
	return func(r *pullRequest) error { return positive(&r.Expiry, timeout, "timeout value") }
}

// FetchContext ends the fetch with ctx. Its deadline takes the place of
// [FetchMaxWait]: the fetch then ends a little earlier, without an error.
func FetchContext(ctx context.Context) FetchOpt {
	return func(r *pullRequest) error {
		if ctx == nil {
			return hawser.ErrInvalidContext
		}
		r.ctx = ctx
		return nil
	}
}

// FetchHeartbeat is how often an idle consumer must show that it lives. After
// two missed ones the fetch ends with [ErrNoHeartbeat]. It is at most half of
// the wait; by default five seconds, for a wait of ten or more.
func FetchHeartbeat(hb time.Duration) FetchOpt {
	return func(r *pullRequest) error { return positive(&r.Heartbeat, hb, "heartbeat value") }
}

// FetchMaxBytes also bounds a Fetch by the bytes of its messages, subjects and
// headers included. FetchBytes and Next refuse it.
func FetchMaxBytes(maxBytes int) FetchOpt {
	return func(r *pullRequest) error { return positive(&r.Buffer.Bytes, maxBytes, "max bytes") }
}

// FetchPriorityGroup is [PullPriorityGroup] for a fetch.
func FetchPriorityGroup(group string) FetchOpt {
	return func(r *pullRequest) error {
		r.Priority.Group = group
		return nil
	}
}

// FetchMinPending is [PullMinPending] for a fetch.
func FetchMinPending(min int64) FetchOpt {
	return func(r *pullRequest) error { return positive(&r.Priority.MinPending, min, "min pending") }
}

// FetchMinAckPending is [PullMinAckPending] for a fetch.
func FetchMinAckPending(min int64) FetchOpt {
	return func(r *pullRequest) error { return positive(&r.Priority.MinAckPending, min, "min ack pending") }
}

// FetchPrioritized is [PullPrioritized] for a fetch.
func FetchPrioritized(priority uint8) FetchOpt {
	return func(r *pullRequest) error {
		r.Priority.Priority = priority
		return nil
	}
}

// newFetch plans a fetch of so many messages or, if Bytes is set, bytes.
func newFetch(size consume.Amount, allowMaxBytes bool, opts []FetchOpt) (*pullRequest, error) {
	r := new(pullRequest)
	switch err := option.Apply(r, opts); {
	case err != nil:
		return nil, err
	case size.Msgs <= 0 || size.Bytes < 0:
		return nil, errs.Option("the size of a fetch must be greater than 0")
	case r.Buffer.Bytes > 0 && !allowMaxBytes:
		return nil, errs.Option("FetchMaxBytes is only supported by Fetch")
	case r.ctx == nil:
		r.ctx = context.Background()
	case r.Expiry > 0:
		return nil, errs.Option("cannot specify both FetchContext and FetchMaxWait")
	case r.ctx.Err() == context.DeadlineExceeded:
		return nil, fmt.Errorf("%w: %w", ErrInvalidOption, context.DeadlineExceeded)
	case r.ctx.Err() != nil:
		return nil, r.ctx.Err()
	}
	return r, r.CompleteFetch(r.ctx, errs, size)
}
