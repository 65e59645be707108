package main

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/jetstream"
)

var tea = Order{ID: "1", Customer: "ada", Item: "tea", Count: 2}

// A world is a real server of the test's own, and a connection on which the
// test plays the customers and the other services.
type world struct {
	t   *testing.T
	ctx context.Context
	url string
	nc  *hawser.Conn
}

func newWorld(t *testing.T) *world {
	t.Parallel()
	w := &world{t: t, url: hawsertest.NewServer(t, hawsertest.JetStream()).URL()}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	w.ctx, w.nc = ctx, w.connect()
	return w
}

func (w *world) connect() *hawser.Conn {
	nc, err := hawser.Connect(w.url, hawser.Timeout(time.Minute), hawser.ErrorHandler(func(*hawser.Conn, *hawser.Subscription, error) {
		// These tests cause errors on purpose, and look at their effects.
	}))
	require.NoError(w.t, err)
	w.t.Cleanup(nc.Close)
	return nc
}

// play stands in for another service.
func (w *world) play(subject string, h hawser.HandlerFunc) {
	_, err := w.nc.Handle(subject, h, hawser.Concurrency(100))
	require.NoError(w.t, err)
	require.NoError(w.t, w.nc.Flush())
}

// watch returns a function that waits for the next message on subject.
func (w *world) watch(subject string) func() *hawser.Msg {
	sub, err := w.nc.SubscribeSync(subject)
	require.NoError(w.t, err)
	return func() *hawser.Msg {
		msg, err := sub.NextMsgWithContext(w.ctx)
		require.NoError(w.t, err)
		return msg
	}
}

func (w *world) place(order Order) (Receipt, error) {
	return hawser.Call[Receipt](w.ctx, w.nc, "orders.place", order)
}

func (w *world) stream() jetstream.Stream {
	js, err := jetstream.New(w.nc)
	require.NoError(w.t, err)
	stream, err := js.Stream(w.ctx, "ORDERS")
	require.NoError(w.t, err)
	return stream
}

// openShop runs the service inside the test, with a catalog that has only tea.
func openShop(t *testing.T) *world {
	w := newWorld(t)
	w.play("catalog.price", hawser.Typed(func(_ context.Context, item string) (int, error) {
		if item != "tea" {
			return 0, &hawser.ServiceError{Code: 404, Description: "no such item"}
		}
		return 250, nil
	}))
	require.NoError(t, serve(w.ctx, w.connect()))
	return w
}

func TestAnOrderIsStoredOnceAndShippedThoughTheWarehouseFailsAtFirst(t *testing.T) {
	w := openShop(t)
	var attempts atomic.Int32
	w.play("warehouse.ship", hawser.Typed(func(context.Context, Order) (string, error) {
		if attempts.Add(1) == 1 {
			return "", &hawser.ServiceError{Code: 503, Description: "stocktaking"}
		}
		return "parcel-1", nil
	}))
	shipped := w.watch("orders.shipped")

	for range 2 {
		receipt, err := w.place(tea)
		require.NoError(t, err)
		require.Equal(t, Receipt{Number: 1, Cents: 500}, receipt)
	}
	require.Equal(t, "1 parcel-1", string(shipped().Data))
	require.EqualValues(t, 2, attempts.Load())
}

func TestABadOrderIsRefused(t *testing.T) {
	w := openShop(t)
	for code, order := range map[int]Order{400: {ID: "1", Item: "tea"}, 404: {ID: "2", Item: "coal", Count: 1}} {
		_, err := w.place(order)
		var refusal *hawser.ServiceError
		require.ErrorAs(t, err, &refusal)
		require.Equal(t, code, refusal.Code)
	}
	require.Zero(t, w.stream().CachedInfo().State.Msgs)
}

func TestAnOrderThatCannotBeShippedIsKept(t *testing.T) {
	w := openShop(t)
	w.play("warehouse.ship", hawser.Typed(func(context.Context, Order) (string, error) {
		return "", &hawser.ServiceError{Code: 422, Description: "no address"}
	}))
	failed := w.watch("orders.failed")

	_, err := w.place(tea)
	require.NoError(t, err)
	msg := failed()
	require.Contains(t, msg.Header.Get("Reason"), "no address")
	require.JSONEq(t, `{"id":"1","customer":"ada","item":"tea","count":2}`, string(msg.Data))
}
