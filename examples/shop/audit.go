package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/jetstream"
)

func (s *shop) printAudit(ctx context.Context) error {
	summary, err := s.audit(ctx)
	fmt.Print(summary)
	return err
}

// audit fails unless the tables and the stock are what the stream's events make of them. An order
// whose timer has yet to fire fails it too, and so does a payment that was redriven after later ones.
func (s *shop) audit(ctx context.Context) (summary string, _ error) {
	events, err := s.readEvents(ctx)
	if err != nil {
		return "", err
	}
	letters, err := s.readLetters(ctx)
	if err != nil {
		return "", err
	}
	stock, err := s.readStock(ctx)
	if err != nil {
		return "", err
	}
	want := replay(events, letters)
	faults := []error{want.misnumbered, compare("stock", stock, want.stock)}
	for _, table := range []struct {
		name, query string
		want        []string
	}{
		{"outbox", `SELECT msg_id FROM outbox`, nil},
		{"open orders", `SELECT id FROM orders WHERE status = 'placed'`, nil},
		{"orders", `SELECT id || ' ' || status FROM orders`, want.orders},
		{"customers", `SELECT name || ' ' || events || ' ' || spent FROM customers WHERE events > 0`, want.customers},
		{"payments", `SELECT customer || ' ' || ROW_NUMBER() OVER (PARTITION BY customer ORDER BY id) || ' ' || order_id FROM payments`, want.payments},
		{"totals", `SELECT customer || ' ' || status || ' ' || orders || ' ' || cents FROM totals`, want.totals},
	} {
		rows, err := s.readRows(ctx, table.query)
		faults = append(faults, cmp.Or(err, compare(table.name, rows, table.want)))
	}
	if err := errors.Join(faults...); err != nil {
		return "", err
	}
	return fmt.Sprintf("%d events: %d orders paid, %d cancelled, and %d dead letters.\nNothing is lost, doubled or out of order.\n",
		len(events), want.reached[paid], want.reached[cancelled], len(letters)), nil
}

func compare(name string, got, want []string) error {
	slices.Sort(got)
	slices.Sort(want)
	if slices.Equal(got, want) {
		return nil
	}
	same := 0
	for same < min(len(got), len(want)) && got[same] == want[same] {
		same++
	}
	first := func(rows []string) string { return strings.Join(rows[same:min(same+3, len(rows))], ", ") }
	return fmt.Errorf("%s: found [%s] where the stream says [%s]", name, first(got), first(want))
}

func (s *shop) readEvents(ctx context.Context) (events []Event, _ error) {
	follower, err := jetstream.Follow(ctx, s.js, "ORDERS", hawser.Typed(func(_ context.Context, event Event) (struct{}, error) {
		events = append(events, event)
		return struct{}{}, nil
	}))
	if err != nil {
		return nil, err
	}
	err = follower.CatchUp(ctx)
	follower.Stop()
	<-follower.Done()
	return events, err
}

// readLetters returns the message ids of the events that were given up.
func (s *shop) readLetters(ctx context.Context) (ids []string, _ error) {
	for letter, err := range jetstream.Letters(ctx, s.js, "FAILED", "") {
		if err != nil {
			return nil, err
		}
		ids = append(ids, letter.Msg.Header.Get(jetstream.MsgIDHeader))
	}
	return ids, nil
}

func (s *shop) readStock(ctx context.Context) (rows []string, _ error) {
	if err := s.openStock(ctx); err != nil {
		return nil, err
	}
	for item := range prices {
		var stock Stock
		entry, err := s.stock.Get(ctx, item)
		if err == nil {
			err = json.Unmarshal(entry.Value(), &stock)
		}
		if err != nil && !errors.Is(err, jetstream.ErrKeyNotFound) {
			return nil, err
		}
		rows = append(rows, stockRow(item, stock))
	}
	return rows, nil
}

func (s *shop) readRows(ctx context.Context, query string) (all []string, _ error) {
	rows, err := s.db.QueryContext(ctx, query)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var row string
		if err := rows.Scan(&row); err != nil {
			return nil, err
		}
		all = append(all, row)
	}
	return all, rows.Err()
}
