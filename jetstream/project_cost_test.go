package jetstream_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

// backlogOfOrders returns a client of a server whose ORDERS holds so many messages of 128 bytes.
func backlogOfOrders(b *testing.B, count int) jetstream.JetStream {
	ctx := b.Context()
	js := must(jetstream.New(testkit.Connect(b, hawsertest.NewServer(b, hawsertest.JetStream()).URL()).Conn))
	must(js.CreateStream(ctx, orders()))
	bulk := must(jetstream.NewBulkPublisher(ctx, js, "ORDERS"))
	for range count {
		require.NoError(b, bulk.Publish(ctx, "orders.a", make([]byte, 128)))
	}
	require.NoError(b, bulk.Close(ctx))
	return js
}

// catchUpRate times followers from their start until they have caught up on count messages.
func catchUpRate(b *testing.B, count int, start func() (*jetstream.Follower, error)) {
	b.ReportAllocs()
	for b.Loop() {
		f := must(start())
		require.NoError(b, f.CatchUp(b.Context()))
		f.Stop()
		require.EqualValues(b, count, f.Checkpoint().Sequence)
	}
	b.ReportMetric(float64(b.N*count)/b.Elapsed().Seconds(), "msgs/s")
}

// BenchmarkCatchUp has commits of 1 ms. Follow gets fewer messages, since those alone set its rate.
func BenchmarkCatchUp(b *testing.B) {
	commit := func(context.Context, jetstream.Checkpoint) error {
		time.Sleep(time.Millisecond)
		return nil
	}
	b.Run("Follow", func(b *testing.B) {
		const count = 5000
		js := backlogOfOrders(b, count)
		catchUpRate(b, count, func() (*jetstream.Follower, error) {
			return jetstream.Follow(b.Context(), js, "ORDERS", failWith(nil), jetstream.FollowOnCheckpoint(commit))
		})
	})
	b.Run("Project", func(b *testing.B) {
		const count = 200_000
		js := backlogOfOrders(b, count)
		catchUpRate(b, count, func() (*jetstream.Follower, error) {
			return jetstream.Project(b.Context(), js, "ORDERS", func(ctx context.Context, _ []*hawser.Msg, _, to jetstream.Checkpoint) error {
				return commit(ctx, to)
			})
		})
	})
}

// BenchmarkFollow measures the follower itself, with a handler that does nothing.
func BenchmarkFollow(b *testing.B) {
	const count = 200_000
	js := backlogOfOrders(b, count)
	catchUpRate(b, count, func() (*jetstream.Follower, error) {
		return jetstream.Follow(b.Context(), js, "ORDERS", failWith(nil))
	})
}
