//go:build !race

package jetstream_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

const publishBurst = 1000

// burstPublisher returns a function that publishes a burst and reads its acks.
func burstPublisher(tb testing.TB) func() {
	server := hawsertest.NewServer(tb, hawsertest.JetStream())
	js := must(jetstream.New(testkit.Connect(tb, server.URL()).Conn))
	cfg := orders()
	cfg.Storage, cfg.MaxMsgs = jetstream.MemoryStorage, 10*publishBurst
	must(js.CreateStream(tb.Context(), cfg))
	payload, futures := make([]byte, 128), make([]jetstream.PubAckFuture, publishBurst)
	return func() {
		for i := range futures {
			futures[i] = must(js.PublishAsync("orders.new", payload))
		}
		<-js.PublishAsyncComplete()
		for _, f := range futures {
			select {
			case <-f.Ok():
			case err := <-f.Err():
				tb.Fatal(err)
			}
		}
	}
}

// The future and its call take one allocation each, and the channel two.
func TestAsyncPublishAllocations(t *testing.T) {
	each := testing.AllocsPerRun(20, burstPublisher(t)) / publishBurst
	t.Logf("%.2f allocations per publish", each)
	require.LessOrEqual(t, each, 5.0)
}

func BenchmarkPublishAsyncBurst(b *testing.B) {
	burst := burstPublisher(b)
	b.ReportAllocs()
	for b.Loop() {
		burst()
	}
	b.ReportMetric(float64(b.Elapsed())/float64(b.N*publishBurst), "ns/msg")
}
