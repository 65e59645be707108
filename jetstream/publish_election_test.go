package jetstream_test

import (
	"context"
	"flag"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

var leaderKills = flag.Int("leader-kills", 1, "how often to kill the leader, with 1,000 publishes for each")

// Half of the subjects have a core subscriber, which hides "no responders".
func TestPublishesOutlastLeaderKills(t *testing.T) {
	t.Parallel()
	const perKill, publishers = 1000, 20
	cluster := hawsertest.NewCluster(t, 3, hawsertest.JetStream())
	nc := testkit.Connect(t, cluster.URL())
	js, cfg := must(jetstream.New(nc.Conn)), orders()
	cfg.Replicas = 3
	var stream jetstream.Stream
	testkit.Eventually(t, "the stream is created", func() bool {
		var err error
		stream, err = js.CreateStream(t.Context(), cfg)
		return err == nil
	})
	must(nc.Subscribe("orders.1", func(*hawser.Msg) {}))
	forms := publishForms(t, nc.Conn, time.Minute)

	sequences, slowest := make([]uint64, *leaderKills*perKill), make([]time.Duration, publishers)
	var done atomic.Int64
	for kill := range *leaderKills {
		leader := cluster.Server(awaitCurrentReplicas(t, stream))
		var all sync.WaitGroup
		for p := range publishers {
			all.Go(func() {
				for i := kill*perKill + p; i < (kill+1)*perKill; i += publishers {
					m := &hawser.Msg{Subject: "orders." + strconv.Itoa(p/len(forms)%2), Data: []byte(strconv.Itoa(i))}
					began := time.Now()
					sequence, err := forms[p%len(forms)].publish(m, -1)
					assert.NoError(t, err, forms[p%len(forms)].name)
					sequences[i], slowest[p] = sequence, max(slowest[p], time.Since(began))
					if done.Add(1)%perKill == perKill/2 {
						assert.NoError(t, leader.Kill())
					}
				}
			})
		}
		all.Wait()
		if kill < *leaderKills-1 {
			require.NoError(t, leader.Restart())
		}
	}

	require.EqualValues(t, len(sequences), must(stream.Info(testkit.Context(t))).State.Msgs)
	for i, sequence := range sequences {
		require.Equal(t, strconv.Itoa(i), string(must(stream.GetMsg(t.Context(), sequence)).Data))
	}
	t.Logf("%d publishes, %d kills, %d reconnects; the slowest of each publisher: %v", len(sequences), *leaderKills, nc.Stats().Reconnects, slowest)
}

// awaitCurrentReplicas returns the leader, once the stream can do without it.
func awaitCurrentReplicas(t *testing.T, stream jetstream.Stream) (leader string) {
	testkit.Eventually(t, "the replicas are current", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		info, err := stream.Info(ctx)
		if err != nil {
			return false
		}
		leader = info.Cluster.Leader
		return leader != "" && len(info.Cluster.Replicas) == 2 && info.Cluster.Replicas[0].Current && info.Cluster.Replicas[1].Current
	})
	return leader
}
