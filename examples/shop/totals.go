package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/jetstream"
)

// startTotals keeps the read model: how many of each customer's orders have reached each status.
// Every worker begins at the stream's start, and apply sends it on to the stored checkpoint.
func (s *shop) startTotals(ctx context.Context) error {
	return s.watch(jetstream.Project(ctx, s.js, "ORDERS", s.apply))
}

func (s *shop) apply(ctx context.Context, msgs []*hawser.Msg, from, to jetstream.Checkpoint) error {
	return s.inTx(ctx, func(tx *sql.Tx) error {
		stored, err := lockCheckpoint(ctx, tx)
		if err != nil {
			return err
		}
		if stored.Sequence != from.Sequence {
			return jetstream.ResumeAt(stored) // another worker has been here
		}
		for _, msg := range msgs {
			if err := addToTotals(ctx, tx, msg); err != nil {
				return err
			}
		}
		return saveCheckpoint(ctx, tx, to)
	})
}

func addToTotals(ctx context.Context, tx *sql.Tx, msg *hawser.Msg) error {
	var event Event
	if err := json.Unmarshal(msg.Data, &event); err != nil {
		return err
	}
	_, err := tx.ExecContext(ctx, `
		INSERT INTO totals VALUES ($1, $2, 1, $3)
		ON CONFLICT (customer, status) DO UPDATE SET orders = totals.orders + 1, cents = totals.cents + $3`,
		event.Customer, event.Status, event.cents())
	return err
}

func lockCheckpoint(ctx context.Context, tx *sql.Tx) (c jetstream.Checkpoint, _ error) {
	var data []byte
	row := tx.QueryRowContext(ctx, `INSERT INTO checkpoints VALUES ('totals', '{}') ON CONFLICT (name) DO UPDATE SET name = 'totals' RETURNING data`)
	if err := row.Scan(&data); err != nil {
		return c, err
	}
	err := json.Unmarshal(data, &c)
	return c, err
}

func saveCheckpoint(ctx context.Context, tx *sql.Tx, c jetstream.Checkpoint) error {
	data, err := json.Marshal(c)
	if err != nil {
		return err
	}
	_, err = tx.ExecContext(ctx, `UPDATE checkpoints SET data = $1 WHERE name = 'totals'`, string(data))
	return err
}

func (s *shop) getTotals(w http.ResponseWriter, r *http.Request) {
	var orders, cents int
	row := s.db.QueryRowContext(r.Context(), `SELECT orders, cents FROM totals WHERE customer = $1 AND status = $2`, r.PathValue("name"), paid)
	if err := row.Scan(&orders, &cents); err != nil && !errors.Is(err, sql.ErrNoRows) {
		refuse(w, err)
		return
	}
	fmt.Fprintf(w, "%d orders paid, for %d cents\n", orders, cents)
}
