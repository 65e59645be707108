package jetstream_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

func TestReadersComeBackInTurnsBesideAStreamThatCannotMakeConsumers(t *testing.T) {
	t.Parallel()
	const pairs = 80 // of readers of one stream: more than the connection has turns
	admin, server := start(t)
	ctx, proxy := testkit.Context(t), hawsertest.NewProxy(t, server.URL())
	nc := testkit.Connect(t, proxy.URL())
	js := must(jetstream.New(nc.Conn))
	var handled testkit.Log[string]
	for _, name := range []string{"DEAD", "LIVE"} {
		must(admin.CreateStream(ctx, jetstream.StreamConfig{Name: name, Storage: jetstream.MemoryStorage}))
		for range pairs {
			must(nc.SubscribeOrdered(ctx, hawser.OrderedConfig{Stream: name}, func(m *hawser.Msg) { handled.Add(m.Subject) }))
			must(jetstream.Follow(ctx, js, name, func(_ context.Context, m *hawser.Msg) error {
				handled.Add(m.Subject)
				return nil
			}))
		}
	}
	var questions atomic.Int32
	proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool {
		if strings.HasSuffix(f.Subject, "STREAM.INFO.LIVE") {
			questions.Add(1)
		}
		return !strings.Contains(f.Subject, "CONSUMER.CREATE.DEAD")
	})
	proxy.Cut()
	must(admin.Publish(ctx, "LIVE", nil))
	handled.Await(t, 2*pairs)
	require.Less(t, int(questions.Load()), 2*pairs, "alone, each reader asks twice")
}
