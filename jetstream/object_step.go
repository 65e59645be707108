package jetstream

import (
	"context"
	"errors"
	"time"
)

const (
	// slowestUplink is the rate, in bytes a second, at which a link counts as live.
	slowestUplink = 32 << 10
	// maxStep lets a full outbound queue cross such a link.
	maxStep = 10 * time.Minute
)

var errStepOverdue = errors.New("overdue")

// step bounds one request of a transfer by the default timeout, not counting the
// time that it or its answer spends behind other data. The deadline of ctx suits
// the whole, and is no time to wait for a request that a dying leader has taken with it.
func step[T any](ctx context.Context, js *client, request func(context.Context) (T, error)) (T, error) {
	if ctx == nil {
		return request(ctx) // which refuses it
	}
	timeout := js.opts.DefaultTimeout
	ctx, cancel := context.WithTimeout(ctx, max(timeout, maxStep))
	defer cancel()
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)

	quiet := timeout / 5 // most answers come sooner, and cost no PING
	defer time.AfterFunc(quiet, func() {
		left, began := timeout-quiet, time.Now()
		if !js.awaitBacklog(ctx, left) {
			left -= time.Since(began)
		}
		select {
		case <-time.After(left):
			end(errStepOverdue)
		case <-ctx.Done():
		}
	}).Stop()

	result, err := request(ctx)
	if errors.Is(err, context.Canceled) && context.Cause(ctx) == errStepOverdue {
		err = context.DeadlineExceeded
	}
	return result, err
}

// awaitBacklog reports whether all that was queued, in either direction, has arrived.
// It gives up on a link that is silent for longer than patience and the upload explain.
func (js *client) awaitBacklog(ctx context.Context, patience time.Duration) bool {
	if !js.nc.IsConnected() {
		return false
	}
	health := js.nc.Health()
	patience += time.Duration(health.QueuedBytes+health.UnconfirmedBytes) * (time.Second / slowestUplink)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	flushed := make(chan error, 1)
	go func() { flushed <- js.nc.FlushWithContext(ctx) }()
	for left := patience; left > 0; left = patience - js.nc.Health().SinceHeard {
		select {
		case err := <-flushed:
			return err == nil
		case <-time.After(left):
		}
	}
	return false
}
