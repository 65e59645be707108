package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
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
	t    *testing.T
	ctx  context.Context
	url  string
	nc   *hawser.Conn
	shop *shop
}

func newWorld(t *testing.T) *world {
	t.Parallel()
	return worldAt(t, hawsertest.NewServer(t, hawsertest.JetStream()).URL())
}

func worldAt(t *testing.T, url string) *world {
	w := &world{t: t, url: url}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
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
	w.playCatalog()
	w.shop = w.open(1)
	return w
}

func (w *world) open(replicas int) *shop {
	s, err := serve(w.ctx, w.connect(), replicas)
	require.NoError(w.t, err)
	return s
}

func isReady(s *shop) bool {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	answer := httptest.NewRecorder()
	s.ServeHTTP(answer, httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil))
	return answer.Code == http.StatusOK
}

func (w *world) eventually(what string, reached func() bool) {
	require.Eventually(w.t, reached, time.Minute, 10*time.Millisecond, what)
}

func (w *world) playCatalog() {
	w.play("catalog.price", hawser.Typed(func(_ context.Context, item string) (int, error) {
		if item != "tea" {
			return 0, &hawser.ServiceError{Code: 404, Description: "no such item"}
		}
		return 250, nil
	}))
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

func TestAnOrderThatCannotBeShippedIsKeptAndCanBeSentBack(t *testing.T) {
	w := openShop(t)
	var mended atomic.Bool
	w.play("warehouse.ship", hawser.Typed(func(context.Context, Order) (string, error) {
		if mended.Load() {
			return "parcel-1", nil
		}
		return "", &hawser.ServiceError{Code: 422, Description: "no address"}
	}))
	failed, shipped := w.watch("orders.failed"), w.watch("orders.shipped")

	_, err := w.place(tea)
	require.NoError(t, err)
	require.Contains(t, failed().Header.Get(jetstream.LetterErrorHeader), "no address")
	mended.Store(true)
	w.eventually("it is sent back", func() bool {
		sent, err := hawser.Call[int](w.ctx, w.nc, "orders.redrive", struct{}{})
		return err == nil && sent == 1
	})
	require.Equal(t, "1 parcel-1", string(shipped().Data))
	total, err := hawser.Call[int](w.ctx, w.nc, "orders.total", Question{Customer: "ada", After: 1})
	require.NoError(t, err)
	require.Equal(t, 2, total)
}

func TestTheProbeGoesRedWhenTheWorkerEnds(t *testing.T) {
	w := openShop(t)
	w.eventually("it is ready", func() bool { return isReady(w.shop) })
	require.NoError(t, w.stream().DeleteConsumer(w.ctx, "shipping"))
	w.eventually("it is not ready", func() bool { return !isReady(w.shop) })
}

func TestTheProbeIsRedWhileTheProjectionLags(t *testing.T) {
	w := openShop(t)
	w.shop.totals.mu.Lock()
	_, err := w.place(tea)
	require.NoError(t, err)
	require.False(t, isReady(w.shop))
	w.shop.totals.mu.Unlock()
	w.eventually("it is ready", func() bool { return isReady(w.shop) })
}

func TestEachOrderIsShippedOrKeptThoughTheClustersLeaderDies(t *testing.T) {
	const count = 90
	t.Parallel()
	cluster := hawsertest.NewCluster(t, 3, hawsertest.JetStream())
	w := worldAt(t, cluster.URL())
	w.playCatalog()
	var shipped sync.Map
	w.play("warehouse.ship", hawser.Typed(func(_ context.Context, order Order) (string, error) {
		if order.Count == 3 {
			return "", &hawser.ServiceError{Code: 422, Description: "too heavy"}
		}
		shipped.Store(order.ID, true)
		return "parcel", nil
	}))
	shops := []*shop{w.open(3), w.open(3)}

	var last Receipt
	for i := range count {
		if i == count/2 {
			require.NoError(t, cluster.Server(w.stream().CachedInfo().Cluster.Leader).Kill())
		}
		w.eventually("the order is taken", func() bool {
			ctx, cancel := context.WithTimeout(w.ctx, 2*time.Second)
			defer cancel()
			var err error
			last, err = hawser.Call[Receipt](ctx, w.nc, "orders.place", Order{ID: strconv.Itoa(i), Customer: "ada", Item: "tea", Count: 1 + i%3})
			return err == nil
		})
	}
	for _, s := range shops {
		total, err := s.totals.ask(w.ctx, Question{Customer: "ada", After: last.Number})
		require.NoError(t, err)
		require.Equal(t, 2*count, total)
		w.eventually("it is ready again", func() bool { return isReady(s) })
	}
	w.eventually("all are shipped or kept", func() bool {
		sent := 0
		for range shipped.Range {
			sent++
		}
		ctx, cancel := context.WithTimeout(w.ctx, time.Second)
		defer cancel()
		letters, err := shops[0].js.Stream(ctx, "FAILED")
		return err == nil && sent == 2*count/3 && letters.CachedInfo().State.Msgs == count/3
	})

	reports := w.watch("orders.report")
	for !strings.HasSuffix(string(reports().Data), fmt.Sprint(" ", count)) {
		t.Log("a report from before the last order")
	}
}
