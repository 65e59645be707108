//go:build !race

package jetstream_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

func TestWorkAllocations(t *testing.T) {
	const length = 500
	js, _ := start(t)
	stream := must(js.CreateStream(t.Context(), orders()))
	for range length {
		must(js.PublishAsync("orders.new", make([]byte, 128)))
	}
	testkit.Receive(t, js.PublishAsyncComplete())

	for name, c := range map[string]struct {
		opt  jetstream.WorkOpt
		most float64
	}{
		"plain":        {jetstream.WorkWith(), 6},
		"with a key":   {jetstream.WorkWith(hawser.OrderBy(func(m *hawser.Msg) string { return m.Subject })), 7},
		"with letters": {jetstream.WorkDeadLetter("dead.a", 3), 7},
	} {
		t.Run(name, func(t *testing.T) {
			each := testing.AllocsPerRun(2, func() {
				consumer := must(stream.CreateConsumer(t.Context(), jetstream.ConsumerConfig{}))
				count, done := 0, make(chan struct{})
				working := must(jetstream.Work(consumer, func(context.Context, *hawser.Msg) error {
					count++
					if count == length {
						close(done)
					}
					return nil
				}, c.opt))
				defer working.Stop()
				testkit.Receive(t, done)
			}) / length
			t.Logf("%.2f allocations per job", each)
			require.LessOrEqual(t, each, c.most)
		})
	}
}
