package ordered

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hawser/hawser/internal/backoff"
	"github.com/hawser/hawser/internal/core"
)

// Run replaces the consumer whenever that is needed, until ctx ends.
func (e *Engine) Run(ctx context.Context) {
	for e.awaitReset(ctx) && e.Recover(ctx) == nil {
	}
}

// Recover replaces the consumer. If it fails, that stays due.
func (e *Engine) Recover(ctx context.Context) error {
	e.mu.Lock()
	if e.progressed || errors.Is(e.reason, core.ErrDisconnected) {
		e.failures = 0
	}
	if e.unreported.Reason == nil {
		e.unreported.Reason = e.reason
	}
	broken := e.broken
	e.mu.Unlock()
	if broken {
		// All that it sent during the waits below would be thrown away, and
		// an interest stream would not have it again.
		e.source.Retire()
	}
	err := e.retry(ctx)
	if err != nil {
		e.Break(nil)
	}
	return err
}

func (e *Engine) retry(ctx context.Context) error {
	var allowed attemptTimeout
	limit, pause := minAttempt, e.failures
	for failures := 0; ; {
		if err := backoff.Wait(ctx, pause); err != nil {
			return err
		}
		if err := e.source.Sync(ctx); err != nil {
			return err
		}
		err := e.attemptInTurn(ctx, limit)
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case errors.Is(err, core.ErrDisconnected):
			e.failures, pause = 0, 0 // the connection has a backoff of its own
			continue
		}
		e.failures++
		if err == nil {
			return nil
		}
		failures++
		if failures == e.cfg.MaxAttempts {
			return fmt.Errorf("nats: recreating the ordered consumer failed %d times: %w", failures, err)
		}
		e.source.Report(core.RecoveringError{Err: fmt.Errorf("nats: recreating the ordered consumer failed and will be retried: %w", err)})
		pause = e.failures
		if errors.Is(err, context.DeadlineExceeded) {
			limit, pause = allowed.afterTimeout(), 0 // it has waited already
		}
	}
}

// attemptInTurn holds one turn for a whole attempt, so that no timeout runs while it
// waits, and no new consumer is left unused until the server removes it.
func (e *Engine) attemptInTurn(ctx context.Context, limit time.Duration) error {
	end, err := e.source.AwaitTurn(ctx)
	if err != nil {
		return err
	}
	defer end()
	return e.attempt(ctx, limit)
}

// awaitReset returns true when a reset is due, and false when ctx ends.
func (e *Engine) awaitReset(ctx context.Context) bool {
	for ctx.Err() == nil {
		e.check(ctx)
		if e.Due() {
			return true
		}
		var overdue <-chan time.Time
		if e.cfg.Heartbeat > 0 {
			overdue = time.After(e.silence.Left())
		}
		select {
		case <-ctx.Done():
		case <-e.wake:
		case <-overdue:
			if e.silence.Outlasts(ctx, e.source.Sync) {
				e.Break(core.ErrMissedHeartbeats)
			}
		}
	}
	return false
}
