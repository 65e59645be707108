//go:build !race

package jetstream_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

// Each pass reads the whole stream with a new consumer, whose cost counts too.
func TestConsumeAllocations(t *testing.T) {
	const length = 4000
	js, _ := start(t)
	cfg, payload := orders(), make([]byte, 128)
	cfg.Storage = jetstream.MemoryStorage
	stream := must(js.CreateStream(t.Context(), cfg))
	for range length {
		must(js.PublishAsync("orders.new", payload))
	}
	testkit.Receive(t, js.PublishAsyncComplete())

	for _, c := range []struct {
		name   string
		create func() (jetstream.Consumer, error)
		settle func(jetstream.Msg) error
	}{
		{"ordered", func() (jetstream.Consumer, error) {
			return stream.OrderedConsumer(t.Context(), jetstream.OrderedConsumerConfig{})
		}, func(jetstream.Msg) error { return nil }},
		{"with acks", func() (jetstream.Consumer, error) {
			return stream.CreateConsumer(t.Context(), jetstream.ConsumerConfig{AckPolicy: jetstream.AckExplicitPolicy})
		}, jetstream.Msg.Ack},
	} {
		t.Run(c.name, func(t *testing.T) {
			each := testing.AllocsPerRun(5, func() {
				count, done := 0, make(chan struct{})
				consuming := must(must(c.create()).Consume(func(m jetstream.Msg) {
					if err := c.settle(m); err != nil {
						t.Error(err)
					}
					count++
					if count == length {
						close(done)
					}
				}))
				defer consuming.Stop()
				testkit.Receive(t, done)
			}) / length
			t.Logf("%.2f allocations per message", each)
			require.LessOrEqual(t, each, 1.5)
		})
	}
}
