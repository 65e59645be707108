package test

import (
	"fmt"
	"runtime"
	"runtime/metrics"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
)

// serverWithStream returns a server that has the stream S on the subject s.
func serverWithStream(b *testing.B) *hawsertest.Server {
	server := hawsertest.NewServer(b, hawsertest.JetStream())
	nc := connect(b, server.URL())
	defer nc.Close()
	reply := must(nc.Request("$JS.API.STREAM.CREATE.S", []byte(`{"name":"S","subjects":["s"]}`), patience))
	require.NotContains(b, string(reply.Data), `"error"`)
	return server
}

// storeMany uses a new connection, which has no reconnect to wait for.
func storeMany(b *testing.B, server *hawsertest.Server, n, size int) {
	nc, data := connect(b, server.URL()), make([]byte, size)
	defer nc.Close()
	for left := n - 1; left >= 0; left-- {
		if left%1000 == 0 {
			require.NotContains(b, string(must(nc.Request("s", data, patience)).Data), `"error"`)
		} else {
			require.NoError(b, nc.Publish("s", data))
		}
	}
}

// BenchmarkOrderedRestart measures from the moment that a killed server is ready
// again to the delivery of a message stored then. The reader has default options.
func BenchmarkOrderedRestart(b *testing.B) {
	for _, restarts := range []int{1, 3} {
		b.Run(fmt.Sprint("restarts=", restarts), func(b *testing.B) {
			server := serverWithStream(b)
			nc := must(hawser.Connect(server.URL(), hawser.ErrorHandler(func(*hawser.Conn, *hawser.Subscription, error) {})))
			defer nc.Close()
			sub := must(nc.SubscribeOrderedSync(b.Context(), hawser.OrderedConfig{Stream: "S"}))

			var millis []float64
			for b.Loop() {
				for range restarts {
					require.NoError(b, server.Restart())
				}
				ready := time.Now()
				storeMany(b, server, 1, 0)
				m := must(sub.NextMsg(patience))
				millis = append(millis, time.Since(ready).Seconds()*1000)
				require.EqualValues(b, len(millis), must(m.Metadata()).Sequence.Stream)
			}
			slices.Sort(millis)
			b.ReportMetric(0, "ns/op") // which would count the restarts
			b.ReportMetric(millis[len(millis)/2], "median-ms")
			b.ReportMetric(slices.Max(millis), "max-ms")
		})
	}
}

// BenchmarkOrderedSlowReplay replays 1 GiB to a handler that sleeps for a
// millisecond after each 64 KiB, and samples the heap after each sleep.
func BenchmarkOrderedSlowReplay(b *testing.B) {
	const size, n, burst = 1 << 10, 1 << 20, 64
	server := serverWithStream(b)
	storeMany(b, server, n, size)
	nc := connect(b, server.URL())
	samples := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/gc/heap/live:bytes"}}
	var heap, live uint64
	var pending int
	b.SetBytes(n * size)
	runtime.GC()

	for b.Loop() {
		handled, done := 0, make(chan struct{})
		cfg := hawser.OrderedConfig{Stream: "S", OnReset: func(r hawser.OrderedReset) { b.Error("reset:", r.Reason) }}
		sub := must(nc.SubscribeOrdered(b.Context(), cfg, func(*hawser.Msg) {
			handled++
			if handled%burst == 0 {
				time.Sleep(time.Millisecond)
				metrics.Read(samples)
				heap, live = max(heap, samples[0].Value.Uint64()), max(live, samples[1].Value.Uint64())
			}
			if handled == n {
				close(done)
			}
		}))
		testkit.Receive(b, done)
		_, bytes, err := sub.MaxPending()
		require.NoError(b, err)
		pending = max(pending, bytes)
		require.NoError(b, sub.Unsubscribe())
	}
	b.ReportMetric(float64(heap)/(1<<20), "peak-heap-MiB")
	b.ReportMetric(float64(live)/(1<<20), "peak-live-MiB")
	b.ReportMetric(float64(pending)/(1<<20), "peak-pending-MiB")
}
