package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"
)

const maxRequestTime = 4 * time.Second

func (s *shop) runAPI(ctx context.Context) error {
	mux := http.NewServeMux()
	mux.Handle("POST /orders", traced(s.postOrder))
	mux.Handle("GET /customers/{name}", traced(s.getTotals))
	return s.serve(ctx, mux, s.startRelay)
}

// postOrder answers with the order's status. After a 503 the client repeats its request.
func (s *shop) postOrder(w http.ResponseWriter, r *http.Request) {
	var order Order
	err := json.NewDecoder(http.MaxBytesReader(w, r.Body, 1024)).Decode(&order)
	if err == nil {
		err = order.check()
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	status, err := s.place(r.Context(), order)
	switch {
	case errors.Is(err, errSoldOut), errors.Is(err, errTaken):
		http.Error(w, err.Error(), http.StatusConflict)
	case err != nil:
		refuse(w, err)
	default:
		fmt.Fprintln(w, status)
	}
}

// place sets the timer first, since that also returns the stock of an order that is never committed.
func (s *shop) place(ctx context.Context, order Order) (Status, error) {
	payWithin := time.Duration(s.flag(paySeconds)) * time.Second
	ctx, cancel := context.WithTimeout(ctx, min(maxRequestTime, payWithin/2)) // so it is over before its timer fires
	defer cancel()
	if status, err := s.statusOf(ctx, order); !errors.Is(err, sql.ErrNoRows) {
		return status, err // it is a repeat
	}
	if err := s.setTimer(ctx, order, payWithin); err != nil {
		return "", err
	}
	if err := s.holdStock(ctx, order); err != nil {
		return "", err
	}
	err := s.inCustomerTx(ctx, order.Customer, func(tx *sql.Tx) error {
		isNew, err := changes(ctx, tx, `INSERT INTO orders VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING`,
			order.ID, order.Customer, order.Item, order.Count, placed)
		if !isNew {
			return err
		}
		return emit(ctx, tx, order, placed)
	})
	if err != nil {
		return "", err
	}
	return s.statusOf(ctx, order)
}

var errTaken = errors.New("another order has this id")

func (s *shop) statusOf(ctx context.Context, order Order) (status Status, _ error) {
	stored := Order{ID: order.ID}
	row := s.db.QueryRowContext(ctx, `SELECT customer, item, count, status FROM orders WHERE id = $1`, order.ID)
	err := row.Scan(&stored.Customer, &stored.Item, &stored.Count, &status)
	if err == nil && stored != order {
		return "", errTaken
	}
	return status, err
}
