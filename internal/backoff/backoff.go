// Package backoff sets the pauses between the retries of JetStream consumers.
package backoff

import (
	"context"
	"math/rand/v2"
	"time"
)

const (
	shortest = 50 * time.Millisecond
	longest  = 2 * time.Second
)

// Pause returns what befits so many failures in a row: nothing after none.
func Pause(failures int) time.Duration {
	if failures == 0 {
		return 0
	}
	d := min(shortest<<min(failures-1, 10), longest)
	return d/2 + rand.N(d/2)
}

// Wait waits out the Pause. It returns ctx's error if that ends first.
func Wait(ctx context.Context, failures int) error {
	if failures > 0 {
		select {
		case <-time.After(Pause(failures)):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}
