package jetstream_test

import (
	"context"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

// retried repeats a call through elections.
func retried[T any](t *testing.T, call func(context.Context) (T, error)) (v T) {
	testkit.Eventually(t, "the cluster answers", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		var err error
		v, err = call(ctx)
		return err == nil
	})
	return v
}

func TestChaosEveryAcknowledgedPublishIsConsumedWhileLeadersDie(t *testing.T) {
	t.Parallel()
	cluster := hawsertest.NewCluster(t, 3, hawsertest.JetStream())
	js := must(jetstream.New(testkit.Connect(t, cluster.URL()).Conn, jetstream.WithDefaultTimeout(time.Second)))
	cfg := orders()
	cfg.Replicas = 3
	stream := retried(t, func(ctx context.Context) (jetstream.Stream, error) { return js.CreateStream(ctx, cfg) })
	consumer := retried(t, func(ctx context.Context) (jetstream.Consumer, error) {
		return stream.CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: "C", AckWait: time.Second})
	})
	got := consume(t, consumer, jetstream.PullHeartbeat(500*time.Millisecond))

	var acked testkit.Log[int]
	ctx, stop := context.WithCancel(t.Context())
	var publisher sync.WaitGroup
	defer publisher.Wait()
	defer stop()
	publisher.Go(func() {
		for n := 0; ctx.Err() == nil; time.Sleep(2 * time.Millisecond) {
			id := strconv.Itoa(n)
			if _, err := js.Publish(t.Context(), "orders.a", []byte(id), jetstream.WithMsgID(id)); err == nil {
				acked.Add(n)
				n++
			} else {
				assert.True(t, hawser.Retryable(err), err)
			}
		}
	})
	allConsumed := func() {
		want := len(acked.Await(t, len(acked.All())+100))
		got.got.Until(t, func(all []int) bool {
			seen := map[int]bool{}
			for _, n := range all {
				if n < want {
					seen[n] = true
				}
			}
			return len(seen) == want
		})
	}
	for _, leader := range []func(context.Context) (*jetstream.ClusterInfo, error){
		func(ctx context.Context) (*jetstream.ClusterInfo, error) {
			_, err := consumer.Info(ctx)
			return consumer.CachedInfo().Cluster, err
		},
		func(ctx context.Context) (*jetstream.ClusterInfo, error) {
			_, err := stream.Info(ctx)
			return stream.CachedInfo().Cluster, err
		},
	} {
		allConsumed()
		var victim *hawsertest.Server
		testkit.Eventually(t, "there is a leader", func() bool {
			victim = cluster.Server(retried(t, leader).Leader)
			return victim != nil
		})
		require.NoError(t, victim.Kill())
		allConsumed()
		require.NoError(t, victim.Restart())
		require.NoError(t, cluster.WaitReady())
	}
	allConsumed()
	t.Logf("%d acknowledged, %d deliveries, %d interruptions reported", len(acked.All()), len(got.got.All()), len(got.errs.All()))
}
