package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/jetstream"
)

// setTimer has expire called with the order after a time. For a repeated request it only moves the timer.
func (s *shop) setTimer(ctx context.Context, order Order, after time.Duration) error {
	data, err := json.Marshal(order)
	if err != nil {
		return err
	}
	err = jetstream.Schedule(ctx, s.js, "timers."+order.ID, time.Now().Add(after), &hawser.Msg{Subject: "due", Data: data})
	if errors.Is(err, jetstream.ErrTimerSet) {
		return errTaken
	}
	return err
}

func (s *shop) startExpiry(ctx context.Context) error {
	consumer, err := s.js.Consumer(ctx, "TIMERS", "expiry")
	if err != nil {
		return err
	}
	return s.watch(jetstream.Work(consumer, handler(s.expire), jetstream.WorkTimeout(10*time.Second)))
}

// expire cancels an order that is unpaid, and ends its hold on the stock. It does no harm to repeat it.
func (s *shop) expire(ctx context.Context, order Order) error {
	err := s.inCustomerTx(ctx, order.Customer, func(tx *sql.Tx) error {
		// An order whose request has failed is entered too, so that a late commit cannot place it.
		unpaid, err := changes(ctx, tx, `
			INSERT INTO orders VALUES ($1, $2, $3, $4, $5)
			ON CONFLICT (id) DO UPDATE SET status = $5
			WHERE (orders.customer, orders.item, orders.count, orders.status) = ($2, $3, $4, $6)`,
			order.ID, order.Customer, order.Item, order.Count, cancelled, placed)
		if !unpaid {
			return err
		}
		return emit(ctx, tx, order, cancelled)
	})
	if err != nil {
		return err
	}
	status, err := s.statusOf(ctx, order)
	if err != nil && !errors.Is(err, errTaken) {
		return err
	}
	return s.releaseStock(ctx, order, status == paid)
}
