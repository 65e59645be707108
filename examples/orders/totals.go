package main

import (
	"context"
	"encoding/json"
	"log/slog"
	"sync"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/jetstream"
)

// totals is a projection of the orders. It lives in memory, and so is built anew at each
// start. One in a database would commit with FollowOnCheckpoint, and resume with FollowFrom.
type totals struct {
	follower *jetstream.Follower

	mu    sync.Mutex
	seen  map[string]bool // an order that is repeated after the duplicate window is stored again
	items map[string]int  // by customer
}

func followTotals(ctx context.Context, js jetstream.JetStream) (_ *totals, err error) {
	t := &totals{seen: map[string]bool{}, items: map[string]int{}}
	t.follower, err = jetstream.Follow(ctx, js, "ORDERS", t.apply)
	return t, err
}

func (t *totals) apply(_ context.Context, msg *hawser.Msg) error {
	var order Order
	if err := json.Unmarshal(msg.Data, &order); err != nil {
		slog.Warn("a message is no order", "error", err)
		return nil // an error would stop the projection here
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.seen[order.ID] {
		t.seen[order.ID] = true
		t.items[order.Customer] += order.Count
	}
	return nil
}

// A Question is a request to orders.total.
type Question struct {
	Customer string `json:"customer"`
	After    uint64 `json:"after"` // the Number of a Receipt, whose order the answer must include
}

func (t *totals) ask(ctx context.Context, q Question) (int, error) {
	if err := t.follower.WaitFor(ctx, q.After); err != nil {
		return 0, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.items[q.Customer], nil
}

func (t *totals) orders() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.seen)
}
