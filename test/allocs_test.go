//go:build !race

package test

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
)

var twoHeaders = hawser.Header{"Content-Type": {"application/json"}, "Trace-Id": {"4bf92f3577b34da6"}}

// requireAllocs fails if burst, which handles n messages, allocates more than
// limit times for each. It counts the whole process, the connection's own
// goroutines included, and to two decimals, as the benchmark does.
func requireAllocs(t *testing.T, limit float64, n int, burst func()) {
	t.Helper()
	each := testing.AllocsPerRun(5, burst) / float64(n)
	t.Logf("%.4f allocations per message", each)
	require.Less(t, each, limit+0.005)
}

// shareBurst calls step n times in all, from so many goroutines.
func shareBurst(t *testing.T, n, goroutines int, step func() error) {
	var wg sync.WaitGroup
	for range goroutines {
		wg.Go(func() {
			for range n / goroutines {
				if err := step(); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	wg.Wait()
}

// burstCounter returns a handler, and a channel that signals each n messages.
func burstCounter(n int) (hawser.MsgHandler, <-chan struct{}) {
	count, whole := 0, make(chan struct{}, 1)
	return func(*hawser.Msg) {
		count++
		if count%n == 0 {
			whole <- struct{}{}
		}
	}, whole
}

func TestPublishAllocations(t *testing.T) {
	const n = 1 << 15 // so that starting and flushing a burst round to nothing
	small := make([]byte, 128)
	withHeaders := &hawser.Msg{Subject: "data", Header: twoHeaders, Data: small}
	for _, c := range []struct {
		name       string
		goroutines int
		publish    func(*hawser.Conn) error
	}{
		{"1 goroutine", 1, func(nc *hawser.Conn) error { return nc.Publish("data", small) }},
		{"8 goroutines", 8, func(nc *hawser.Conn) error { return nc.Publish("data", small) }},
		{"2 headers", 1, func(nc *hawser.Conn) error { return nc.PublishMsg(withHeaders) }},
	} {
		t.Run(c.name, func(t *testing.T) {
			nc := direct(t)
			requireAllocs(t, 0, n, func() {
				shareBurst(t, n, c.goroutines, func() error { return c.publish(nc.Conn) })
				require.NoError(t, nc.Flush())
			})
		})
	}
}

func TestReceiveAllocations(t *testing.T) {
	const n = 4096
	for _, c := range []struct {
		name   string
		header hawser.Header
		limit  float64
	}{
		{"plain", nil, 0.2},
		{"2 headers", twoHeaders, 2.3},
	} {
		t.Run(c.name, func(t *testing.T) {
			nc, msg := direct(t), &hawser.Msg{Subject: "data", Header: c.header, Data: make([]byte, 128)}
			handler, whole := burstCounter(n)
			must(nc.Subscribe(msg.Subject, handler))
			requireAllocs(t, c.limit, n, func() {
				shareBurst(t, n, 1, func() error { return nc.PublishMsg(msg) })
				testkit.Receive(t, whole)
			})
		})
	}
}

func TestViewAllocations(t *testing.T) {
	const n = 1 << 14
	nc, msg := direct(t), &hawser.Msg{Subject: "data", Reply: "nobody", Header: twoHeaders, Data: make([]byte, 128)}
	count, whole := burstCounter(n)
	must(nc.SubscribeView(msg.Subject, func(v *hawser.MsgView) {
		if v.Respond(v.Header("Trace-Id")) == nil {
			count(nil)
		}
	}))
	requireAllocs(t, 0, n, func() {
		shareBurst(t, n, 1, func() error { return nc.PublishMsg(msg) })
		testkit.Receive(t, whole)
	})
}

// The count includes the responder's share.
func TestRequestAllocations(t *testing.T) {
	const n = 512
	for name, callers := range map[string]int{"serial": 1, "64 callers": 64} {
		t.Run(name, func(t *testing.T) {
			server := hawsertest.NewServer(t)
			nc, responder, data := connect(t, server.URL()), connect(t, server.URL()), make([]byte, 128)
			must(responder.Subscribe("echo", func(m *hawser.Msg) { _ = m.Respond(m.Data) })) // a failure shows as a timeout
			require.NoError(t, responder.Flush())
			requireAllocs(t, 1, n, func() {
				shareBurst(t, n, callers, func() error { return errOf(nc.Request("echo", data, patience)) })
			})
		})
	}
}

// The count includes creating and deleting the consumer.
func TestOrderedReplayAllocations(t *testing.T) {
	const n = 4096
	nc, data := connect(t, hawsertest.NewServer(t, hawsertest.JetStream()).URL()), make([]byte, 128)
	created := must(nc.Request("$JS.API.STREAM.CREATE.S", []byte(`{"name":"S","subjects":["s"],"storage":"memory"}`), patience))
	require.NotContains(t, string(created.Data), `"error"`)
	shareBurst(t, n, 64, func() error { return errOf(nc.Request("s", data, patience)) })
	handler, whole := burstCounter(n)
	requireAllocs(t, 1.5, n, func() {
		sub := must(nc.SubscribeOrdered(t.Context(), hawser.OrderedConfig{Stream: "S"}, handler))
		testkit.Receive(t, whole)
		require.NoError(t, sub.Unsubscribe())
	})
}

func TestLargePublishAllocations(t *testing.T) {
	const n = 1 << 15 // the pool of chunks grows to a bound first, and that is not per message
	nc, data := direct(t), make([]byte, 16<<10)
	requireAllocs(t, 0, n, func() {
		shareBurst(t, n, 1, func() error { return nc.Publish("data", data) })
		require.NoError(t, nc.Flush())
	})
}
