//go:build !race

package jetstream_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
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

// The future takes one allocation, and its channel two.
func TestAsyncPublishAllocations(t *testing.T) {
	each := testing.AllocsPerRun(20, burstPublisher(t)) / publishBurst
	t.Logf("%.2f allocations per publish", each)
	require.LessOrEqual(t, each, 3.3)
}

// What is left of a get: its subject, the entry, and two for the header's map.
func TestSingleCallAllocations(t *testing.T) {
	js, _ := start(t)
	ctx, payload := t.Context(), make([]byte, 128)
	kv := must(js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "B"}))
	must(kv.Put(ctx, "key", payload))
	must(js.CreateStream(ctx, orders()))
	require.Zero(t, testing.AllocsPerRun(500, func() { must(js.Publish(ctx, "orders.new", payload)) }))
	require.LessOrEqual(t, testing.AllocsPerRun(500, func() { must(kv.Get(ctx, "key")) }), 4.0)
}

// Being ready to send a message again costs nothing until that is needed.
func TestAnIDInTheHeaderCostsNoAllocation(t *testing.T) {
	js, _ := start(t)
	must(js.CreateStream(t.Context(), orders()))
	ctx, plain, withID := t.Context(), events(0, 1)[0], events(0, 1)[0]
	withID.Header.Set(jetstream.MsgIDHeader, "a")
	require.Zero(t, testing.AllocsPerRun(500, func() { must(js.PublishMsg(ctx, withID)) }))
	async := func(m *hawser.Msg) float64 {
		return testing.AllocsPerRun(500, func() { <-must(js.PublishMsgAsync(m)).Ok() })
	}
	require.LessOrEqual(t, async(withID), async(plain))
}

func BenchmarkPublishAsyncBurst(b *testing.B) {
	burst := burstPublisher(b)
	b.ReportAllocs()
	for b.Loop() {
		burst()
	}
	b.ReportMetric(float64(b.Elapsed())/float64(b.N*publishBurst), "ns/msg")
}
