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

// Wait pauses as befits so many failures in a row: not at all after none. It
// returns ctx's error if that ends first.
func Wait(ctx context.Context, failures int) error {
	if failures > 0 {
		d := min(shortest<<min(failures-1, 10), longest)
		select {
		case <-time.After(d/2 + rand.N(d/2)):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}
