package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"log/slog"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/jetstream"
)

// emit adds an event to the outbox, in a transaction of inCustomerTx.
func emit(ctx context.Context, tx *sql.Tx, order Order, status Status) error {
	event := Event{Order: order, Status: status}
	row := tx.QueryRowContext(ctx, `UPDATE customers SET events = events + 1 WHERE name = $1 RETURNING events`, order.Customer)
	if err := row.Scan(&event.Number); err != nil {
		return err
	}
	data, err := json.Marshal(event)
	if err != nil {
		return err
	}
	_, err = tx.ExecContext(ctx, `INSERT INTO outbox (subject, msg_id, trace, data) VALUES ($1, $2, $3, $4)`,
		"orders."+order.Customer, event.msgID(), traceOf(ctx), string(data))
	return err
}

// startRelay has one instance at a time relay the outbox, until the connection shuts down.
func (s *shop) startRelay(ctx context.Context) error {
	go func() {
		s.fail(jetstream.Lead(context.WithoutCancel(ctx), s.js, "leases", "outbox", *leaseTTL, s.relay))
	}()
	return nil
}

// relay needs no fence: the stream drops what a deposed relay repeats, by its message id.
func (s *shop) relay(ctx context.Context, _ uint64) error {
	for ctx.Err() == nil {
		var pause time.Duration
		switch err := s.publishOldest(ctx); {
		case errors.Is(err, sql.ErrNoRows):
			pause = 50 * time.Millisecond
		case err != nil && ctx.Err() == nil:
			slog.Warn("the outbox is held up", "error", err) // to return it would end Lead
			pause = time.Second
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
	return ctx.Err()
}

func (s *shop) publishOldest(ctx context.Context) error {
	var (
		id           int64
		msg          hawser.Msg
		msgID, trace string
	)
	row := s.db.QueryRowContext(ctx, `SELECT id, subject, msg_id, trace, data FROM outbox ORDER BY id LIMIT 1`)
	if err := row.Scan(&id, &msg.Subject, &msgID, &trace, &msg.Data); err != nil {
		return err
	}
	if _, err := s.js.PublishMsg(withTrace(ctx, trace), &msg, jetstream.WithMsgID(msgID)); err != nil {
		return err
	}
	_, err := s.db.ExecContext(ctx, `DELETE FROM outbox WHERE id = $1`, id)
	return err
}
