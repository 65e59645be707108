//go:build unix

package main

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/jetstream"
)

// smallShop is one server, one API and one worker.
type smallShop struct {
	*world
	server *hawsertest.Server
	api    *process
}

func newSmallShop(t *testing.T) *smallShop {
	server := hawsertest.NewServer(t, hawsertest.JetStream())
	s := &smallShop{world: newWorld(t, server.URL(), "1"), server: server}
	s.set(paySeconds, 6)
	s.api = s.start("api")
	s.start("worker")
	return s
}

func (s *smallShop) order(order Order) {
	s.await("the order is placed", func() error { return post(s.ctx, s.api.url, order) })
}

func TestTheDemonstrationPassesItsAudit(t *testing.T) {
	w := &world{t: t, ctx: t.Context(), database: startDatabase(t)}
	t.Setenv("NATS_CREDS", "a file of the user's, which it must not need")
	out := w.run()
	require.Contains(t, out, "Killing a worker.")
	require.Contains(t, out, "Nothing is lost, doubled or out of order.")
}

func TestAnOrderIsPlacedOncePaidAndTraced(t *testing.T) {
	s := newSmallShop(t)
	tea := Order{ID: "1", Customer: "ada", Item: "tea", Count: 2}
	s.order(tea)
	s.order(tea)
	for cause, order := range map[string]Order{
		"409 Conflict: another order has this id": {ID: "1", Customer: "bob", Item: "tea", Count: 2},
		"400 Bad Request: id and customer":        {ID: "2", Customer: "ada.>", Item: "tea", Count: 1},
		"400 Bad Request: the shop has no such":   {ID: "2", Customer: "ada", Item: "milk", Count: 1},
		"400 Bad Request: count":                  {ID: "2", Customer: "ada", Item: "tea"},
	} {
		require.ErrorContains(t, post(s.ctx, s.api.url, order), cause)
	}
	require.Contains(t, s.awaitAudit(), "2 events: 1 orders paid, 0 cancelled")

	response, err := http.Get(s.api.url + "/customers/ada")
	require.NoError(t, err)
	defer response.Body.Close()
	totals, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	require.Equal(t, "1 orders paid, for 500 cents\n", string(totals))

	stream, err := s.js.Stream(s.ctx, "ORDERS")
	require.NoError(t, err)
	traceID := func(sequence uint64) string {
		msg, err := stream.GetMsg(s.ctx, sequence)
		require.NoError(t, err)
		fields := strings.Split(msg.Header.Get("traceparent"), "-")
		require.Len(t, fields, 4)
		return fields[1]
	}
	require.Equal(t, traceID(1), traceID(2), "through the outbox twice, and the group")

	require.NoError(t, s.openStock(s.ctx))
	require.NoError(t, s.changeStock(s.ctx, "tea", func(stock *Stock) error {
		stock.Sold = supply - 1
		return nil
	}))
	tea.ID = "3"
	require.ErrorContains(t, post(s.ctx, s.api.url, tea), "409 Conflict: the item is sold out")

	require.NoError(t, s.server.Kill())
	require.NoError(t, s.hasStatus(s.api.url+"/ready", http.StatusServiceUnavailable))
	require.NoError(t, s.server.Restart())
	s.await("it is ready again", func() error { return s.hasStatus(s.api.url+"/ready", http.StatusOK) })
}

func TestAPaymentThatNeedsAReviewIsListedAndRedriven(t *testing.T) {
	server := hawsertest.NewServer(t, hawsertest.JetStream())
	s := &smallShop{world: newWorld(t, server.URL(), "1")}
	s.api = s.start("api")
	s.start("worker")
	s.order(Order{ID: "large", Customer: "ada", Item: "cake", Count: 20})
	s.await("it is a letter", func() error {
		if out := s.run("letters"); !strings.Contains(out, `"id":"large"`) || !strings.Contains(out, "need a review") {
			return errors.New(out)
		}
		return nil
	})
	out, err := s.try("redrive")
	require.Error(t, err)
	require.Contains(t, out, "need a review")

	s.set(reviewCents, 8000)
	s.await("the worker goes by the flag", func() (err error) {
		out, err = s.try("redrive")
		return err
	})
	require.Equal(t, "1 redriven\n", out)
	require.Empty(t, s.run("letters"))
	require.Equal(t, 1, s.count(paid))
}

func TestTheAuditFindsWhatIsLostDoubledOrOutOfOrder(t *testing.T) {
	s := newSmallShop(t)
	s.order(sampleOrder(0))
	s.order(sampleOrder(10))
	s.awaitAudit()
	require.Contains(t, s.run("audit"), "Nothing is lost")
	for _, c := range []struct{ finding, damage, repair string }{
		{"payments", `UPDATE payments SET id = -id`, `UPDATE payments SET id = -id`},
		{"payments", `INSERT INTO payments VALUES (99, 'customer-0', 'order-0', true)`, `DELETE FROM payments WHERE id = 99`},
		{"customers", `UPDATE customers SET spent = spent + 1`, `UPDATE customers SET spent = spent - 1`},
		{"totals", `UPDATE totals SET orders = orders + 1`, `UPDATE totals SET orders = orders - 1`},
		{"orders", `INSERT INTO orders VALUES ('lost', 'ada', 'tea', 1, 'paid')`, `DELETE FROM orders WHERE id = 'lost'`},
	} {
		_, err := s.db.ExecContext(s.ctx, c.damage)
		require.NoError(t, err)
		out, err := s.try("audit")
		require.Error(t, err, c.damage)
		require.Contains(t, out, c.finding+": found")
		_, err = s.db.ExecContext(s.ctx, c.repair)
		require.NoError(t, err)
	}

	require.NoError(t, s.holdStock(s.ctx, sampleOrder(1)))
	stream, err := s.js.Stream(s.ctx, "ORDERS")
	require.NoError(t, err)
	first, err := stream.GetMsg(s.ctx, 1)
	require.NoError(t, err)
	_, err = s.js.Publish(s.ctx, "orders.customer-0", first.Data, jetstream.WithMsgID("doubled"))
	require.NoError(t, err)
	_, err = s.audit(s.ctx)
	require.ErrorContains(t, err, "stock: found")
	require.ErrorContains(t, err, "has the number 1")
}
