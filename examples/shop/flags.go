package main

import (
	"context"
	"fmt"

	"github.com/hawser/hawser/jetstream"
)

// A setting is a key of the bucket "flags". Change one with: nats kv put flags credit-cents 5000
type setting struct {
	key      string
	fallback int
}

var (
	paySeconds  = setting{"pay-seconds", 900}     // after which an unpaid order is cancelled
	creditCents = setting{"credit-cents", 10_000} // what a customer may spend in all
	reviewCents = setting{"review-cents", 5000}   // above which a payment is left to a person
)

func (s *shop) loadFlags(ctx context.Context) error {
	bucket, err := s.js.KeyValue(ctx, "flags")
	if err != nil {
		return fmt.Errorf("opening the flags, which setup creates: %w", err)
	}
	s.flags, err = jetstream.NewCache[*int](ctx, bucket, jetstream.AllKeys)
	return s.watch(s.flags, err)
}

// flag does no I/O. It goes by a stale value too, and by the fallback for a missing or malformed
// one. The ErrorHandler hears of a stale cache and of a malformed value.
func (s *shop) flag(f setting) int {
	if value, _ := s.flags.Get(f.key); value != nil {
		return *value
	}
	return f.fallback
}
