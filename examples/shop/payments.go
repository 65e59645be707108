package main

import (
	"context"
	"database/sql"
	"fmt"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/jetstream"
)

// startPayments handles each customer's events in order, however many workers there are.
func (s *shop) startPayments(ctx context.Context) error {
	group := jetstream.GroupConfig{
		Stream: "ORDERS", Name: "payments", Bucket: "leases", TTL: *leaseTTL,
		Partitions: []string{"orders.0.*", "orders.1.*", "orders.2.*", "orders.3.*"},
	}
	return s.watch(jetstream.JoinGroup(ctx, s.js, group, handler(s.charge),
		jetstream.WorkWith(hawser.Concurrency(4)), jetstream.WorkTimeout(10*time.Second), jetstream.WorkDeadLetter("failed.payments", 5)))
}

// charge may get an event twice. The inbox lets it take effect once.
func (s *shop) charge(ctx context.Context, event Event) error {
	if event.Status != placed {
		return nil
	}
	return s.inCustomerTx(ctx, event.Customer, func(tx *sql.Tx) error {
		isNew, err := changes(ctx, tx, `INSERT INTO inbox VALUES ($1) ON CONFLICT DO NOTHING`, event.msgID())
		if !isNew {
			return err
		}
		if limit := s.flag(reviewCents); event.cents() > limit {
			return jetstream.Permanent(fmt.Errorf("%d cents are above the limit of %d, and need a review", event.cents(), limit))
		}
		accepted, err := changes(ctx, tx, `
			UPDATE orders SET status = $1 WHERE id = $2 AND status = $3
			AND (SELECT spent FROM customers WHERE name = orders.customer) + $4 <= $5`,
			paid, event.ID, placed, event.cents(), s.flag(creditCents))
		if err != nil {
			return err
		}
		_, err = tx.ExecContext(ctx, `INSERT INTO payments (customer, order_id, accepted) VALUES ($1, $2, $3)`, event.Customer, event.ID, accepted)
		if err != nil || !accepted {
			return err
		}
		_, err = tx.ExecContext(ctx, `UPDATE customers SET spent = spent + $1 WHERE name = $2`, event.cents(), event.Customer)
		if err != nil {
			return err
		}
		return emit(ctx, tx, event.Order, paid)
	})
}
