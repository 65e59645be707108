package ordered

import (
	"context"
	"fmt"
	"time"

	"github.com/hawser/hawser/internal/wait"
)

const (
	firstAttempt = 5 * time.Second
	minAttempt   = 2 * time.Second
	maxAttempt   = 30 * time.Second
	longEvery    = 4
)

var errUnanswered = fmt.Errorf("the JetStream API did not answer: %w", context.DeadlineExceeded)

// An attemptTimeout gives the requests of one recovery their time. A slow server needs
// ever more of it. But a request that a dying leader took with it is never
// answered, and then only trying again soon helps.
type attemptTimeout struct {
	timeouts int
	longest  time.Duration
}

// afterTimeout returns the next attempt's time.
func (a *attemptTimeout) afterTimeout() time.Duration {
	a.timeouts++
	if a.timeouts%longEvery != longEvery-1 {
		return minAttempt
	}
	a.longest = min(2*max(a.longest, minAttempt), maxAttempt)
	return a.longest
}

// within makes a request, and gives the server limit to answer it.
func within[T any](ctx context.Context, e *Engine, limit time.Duration, request func(context.Context) (T, error)) (T, error) {
	limited, cancel := wait.WithReplyTimeout(ctx, limit, e.source.AwaitBacklog)
	defer cancel()
	reply, err := request(limited)
	if err != nil && ctx.Err() == nil && limited.Err() != nil {
		err = errUnanswered
	}
	return reply, err
}
