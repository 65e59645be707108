package jetstream_test

import (
	"context"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

func TestTraceAndMiddlewareSeeTheCallsOfEveryRead(t *testing.T) {
	t.Parallel()
	var sent, received, intercepted atomic.Int32
	count := func(n *atomic.Int32, subject string) {
		if strings.Contains(subject, "CONSUMER.CREATE.") {
			n.Add(1)
		}
	}
	nc := testkit.Connect(t, hawsertest.NewServer(t, hawsertest.JetStream()).URL(), hawser.Outgoing(func(next hawser.HandlerFunc) hawser.HandlerFunc {
		return func(ctx context.Context, m *hawser.Msg) error {
			count(&intercepted, m.Subject)
			return next(ctx, m)
		}
	}))
	js := must(jetstream.New(nc.Conn, jetstream.WithClientTrace(&jetstream.ClientTrace{
		RequestSent:      func(subject string, _ []byte) { count(&sent, subject) },
		ResponseReceived: func(subject string, _ []byte, _ hawser.Header) { count(&received, subject) },
	})))
	ctx := t.Context()
	kv := must(js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "B"}))
	store := must(js.CreateObjectStore(ctx, jetstream.ObjectStoreConfig{Bucket: "B"}))
	must(kv.Put(ctx, "k", nil))
	must(store.Put(ctx, inChunksOf(2, "o"), strings.NewReader("data"))) // one chunk would need no consumer

	require.NoError(t, must(kv.WatchAll(ctx)).Stop())
	must(kv.Keys(ctx))
	must(kv.History(ctx, "k"))
	must(store.List(ctx))
	must(store.GetBytes(ctx, "o"))
	require.Equal(t, []int32{5, 5, 5}, []int32{sent.Load(), received.Load(), intercepted.Load()})

	must(nc.SubscribeOrderedSync(ctx, hawser.OrderedConfig{Stream: "KV_B"}))
	require.EqualValues(t, 6, intercepted.Load())
}

func TestGoexitInTheTraceOfAWatcherEndsOnlyThatWatcher(t *testing.T) {
	t.Parallel()
	nc := testkit.Connect(t, hawsertest.NewServer(t, hawsertest.JetStream()).URL())
	var exit atomic.Bool
	js := must(jetstream.New(nc.Conn, jetstream.WithClientTrace(&jetstream.ClientTrace{RequestSent: func(string, []byte) {
		if exit.Load() {
			runtime.Goexit()
		}
	}})))
	kv := must(js.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "B"}))
	w := must(kv.WatchAll(t.Context(), jetstream.UpdatesOnly()))

	exit.Store(true)
	require.NoError(t, nc.ForceReconnect())
	_, open := <-w.Updates()
	require.False(t, open)
	require.ErrorContains(t, jetstream.WatchErr(w), "Goexit")

	exited := make(chan struct{})
	go func() {
		defer close(exited)
		_, _ = kv.Keys(t.Context())
	}()
	<-exited
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	require.NoError(t, nc.Shutdown(ctx))
}

func TestPanicInASetUpLeavesNoSubscription(t *testing.T) {
	b := newBench(t)
	b.store(0, 1, 0)
	must(b.admin.CreateKeyValue(b.ctx, jetstream.KeyValueConfig{Bucket: "B"}))
	nc := testkit.Connect(t, b.server.URL(), hawser.Outgoing(func(next hawser.HandlerFunc) hawser.HandlerFunc {
		return func(ctx context.Context, m *hawser.Msg) error {
			err := next(ctx, m)
			if strings.Contains(m.Subject, ".CREATE.") {
				panic("a bug in the middleware")
			}
			return err
		}
	}))
	js := must(nc.JetStream())
	kv := must(js.KeyValue("B"))
	before := nc.NumSubscriptions()
	require.Panics(t, func() { _, _ = js.Subscribe("orders.a", func(*hawser.Msg) {}) })
	require.Panics(t, func() { _, _ = js.PullSubscribe("orders.a", "D") })
	require.Panics(t, func() { _, _ = nc.SubscribeOrderedSync(b.ctx, hawser.OrderedConfig{Stream: "ORDERS"}) })
	require.Panics(t, func() { _, _ = kv.WatchAll() })
	require.Equal(t, before, nc.NumSubscriptions())
	require.NoError(t, nc.Shutdown(b.ctx))
}
