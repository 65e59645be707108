package jetstream

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/hawser/hawser"
)

// How long the first try waits for an answer that
// a cluster may never give.
const (
	firstLookWait = 250 * time.Millisecond
	firstPutWait  = time.Second
)

// An update that reaches a cluster while it sets the stream up gets no answer, and
// takes the creator's with it. So only a stream that has a leader is updated.
func (js *client) CreateOrUpdateStream(ctx context.Context, cfg StreamConfig) (Stream, error) {
	if err := js.prepareStream(ctx, &cfg); err != nil {
		return nil, err
	}
	if ctx == nil {
		return nil, hawser.ErrInvalidContext
	}
	led, lookErr := js.hasLeader(ctx, cfg.Name, firstLookWait)
	if led {
		if s, err := js.putUntilAnswered(ctx, "UPDATE", &cfg); err != ErrStreamNotFound {
			return s, err
		}
	}
	s, createErr := js.putUntilAnswered(ctx, "CREATE", &cfg)
	switch refused := isRefusal(createErr) || errors.Is(createErr, hawser.ErrPermissionViolation); {
	case createErr == ErrStreamNameAlreadyInUse:
		js.awaitLeader(ctx, cfg.Name)
	case !refused, led, lookErr == ErrStreamNotFound:
		return s, createErr
	}
	// It exists, or the look did not say, and a create can be refused where an update is not.
	s, err := js.putUntilAnswered(ctx, "UPDATE", &cfg)
	if err == ErrStreamNotFound && createErr != ErrStreamNameAlreadyInUse {
		return nil, createErr
	}
	return s, err
}

// putUntilAnswered repeats a request, since an older cluster answers only one of
// those that cross with different configs. The last try gets all the time left.
func (js *client) putUntilAnswered(ctx context.Context, operation string, cfg *StreamConfig) (Stream, error) {
	ctx, cancel := js.bound(ctx)
	defer cancel()
	deadline, ok := ctx.Deadline()
	if !ok {
		deadline = time.Now().Add(js.opts.DefaultTimeout)
	}
	for wait := firstPutWait; 2*wait < time.Until(deadline); wait += wait / 2 {
		try, cancel := js.withReplyTimeout(ctx, wait-rand.N(wait/4))
		s, err := js.putStream(try, operation, cfg)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) {
			return s, err
		}
	}
	return js.putStream(ctx, operation, cfg)
}

func (js *client) hasLeader(ctx context.Context, name string, wait time.Duration) (bool, error) {
	ctx, cancel := js.boundToHalf(ctx)
	defer cancel()
	ctx, cancel = js.withReplyTimeout(ctx, wait)
	defer cancel()
	info, err := js.streamInfo(ctx, name, streamInfoRequest{})
	return err == nil && (info.Cluster == nil || info.Cluster.Leader != ""), err
}

// awaitLeader gives up in time for the request that follows, or if it may not ask.
func (js *client) awaitLeader(ctx context.Context, name string) {
	ctx, cancel := js.boundToHalf(ctx)
	defer cancel()
	for wait := firstLookWait; ; {
		led, err := js.hasLeader(ctx, name, wait)
		if errors.Is(err, context.DeadlineExceeded) {
			wait *= 2
		} else if err != nil && err != ErrStreamNotFound && !hawser.Retryable(err) {
			return
		}
		if led || js.awaitRetry(ctx, firstLookWait/10) != nil {
			return
		}
	}
}
