package jetstream_test

import (
	"context"
	"fmt"
	"slices"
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

// placeOf returns the node that leads a stream, and the others.
func placeOf(tb testing.TB, cluster *hawsertest.Cluster, js jetstream.JetStream, stream string) (leader *hawsertest.Server, others []*hawsertest.Server) {
	testkit.Eventually(tb, "the stream has a leader", func() bool {
		ctx, cancel := context.WithTimeout(tb.Context(), time.Second)
		defer cancel()
		if s, err := js.Stream(ctx, stream); err == nil {
			leader = cluster.Server(s.CachedInfo().Cluster.Leader)
		}
		return leader != nil
	})
	return leader, slices.DeleteFunc(cluster.Servers(), func(s *hawsertest.Server) bool { return s == leader })
}

// The cluster puts each consumer on a random replica, so each reader is tried many times.
func TestReadersSeeEveryWriteWhileAFollowerCatchesUp(t *testing.T) {
	t.Parallel()
	const filler = 60
	ctx, cluster := testkit.Context(t), hawsertest.NewCluster(t, 3, hawsertest.JetStream())
	admin := must(jetstream.New(testkit.Connect(t, cluster.URL()).Conn))
	old := must(admin.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "b", Replicas: 3, History: 5}))
	must(old.PutString(ctx, "config", "stale"))
	must(old.PutString(ctx, "deleted", "stale"))
	must(admin.CreateObjectStore(ctx, jetstream.ObjectStoreConfig{Bucket: "o", Replicas: 3}))
	leader, followers := placeOf(t, cluster, admin, "KV_b")
	require.NoError(t, followers[0].Stop())
	require.NoError(t, cluster.WaitReady())
	placeOf(t, cluster, admin, "OBJ_o")

	nc := testkit.Connect(t, leader.URL())
	js := must(jetstream.New(nc.Conn, jetstream.WithDefaultTimeout(testkit.Patience)))
	kv, store := must(js.KeyValue(ctx, "b")), must(js.ObjectStore(ctx, "o"))
	for i := range filler {
		must(kv.Put(ctx, fmt.Sprint("filler.", i), make([]byte, 512<<10)))
	}
	must(store.PutBytes(ctx, "filler", make([]byte, 10<<20)))
	must(store.PutString(ctx, "last", ""))
	require.NoError(t, kv.Delete(ctx, "deleted"))
	must(kv.PutString(ctx, "config", "fresh"))
	require.NoError(t, followers[0].Restart())

	firstFrom := func(start hawser.StartPosition) func() {
		return func() {
			sub := must(nc.SubscribeOrderedSync(ctx, hawser.OrderedConfig{Subjects: []string{"$KV.b.config"}, Stream: "KV_b", Start: start}))
			assert.Equal(t, "fresh", string(must(sub.NextMsgWithContext(ctx)).Data))
			assert.NoError(t, sub.Unsubscribe())
		}
	}
	var readers sync.WaitGroup
	for _, read := range []func(){
		func() { assert.Len(t, must(kv.Keys(ctx)), filler+1) },
		func() { assert.Len(t, must(kv.History(ctx, "config")), 2) },
		func() { assert.Len(t, must(store.List(ctx)), 2) },
		func() {
			w := must(kv.Watch(ctx, "config"))
			if first := <-w.Updates(); assert.NotNil(t, first, "the marker came first") {
				assert.Equal(t, "fresh", string(first.Value()))
			}
			assert.NoError(t, w.Stop())
		},
		firstFrom(hawser.FromLast()),
		firstFrom(hawser.FromLastPerSubject()),
	} {
		readers.Go(func() {
			for range 15 {
				read()
			}
		})
	}
	readers.Wait()
}

// Servers before 2.15 give the stream another creation time here.
func TestRestartUpdateAndRestartDoNotReplaceAStream(t *testing.T) {
	b := newBench(t)
	b.store(0, 3, 0)
	require.NoError(t, b.server.Stop())
	b.restart()
	must(b.admin.UpdateStream(b.ctx, orders()))
	got := consume(t, b.ordered(jetstream.OrderedConsumerConfig{}))
	sub := must(b.SubscribeOrderedSync(b.ctx, hawser.OrderedConfig{Stream: "ORDERS"}))
	got.expect(t, upTo(0, 3))

	require.NoError(t, b.server.Stop())
	b.restart()
	b.store(3, 4, 0)
	got.expect(t, upTo(0, 4))
	for _, want := range upTo(0, 4) {
		require.Equal(t, strconv.Itoa(want), string(must(sub.NextMsgWithContext(b.ctx)).Data))
	}
	require.NotContains(t, got.errs.All(), hawser.ErrStreamReplaced)
	require.Empty(t, testkit.Matching(b.Reports.All(), hawser.ErrStreamReplaced))
}

// The node makes the stream and its consumers again. One watcher loses its link,
// one sees its consumer count from 1, and one has had no delivery to count from.
func TestWatchersNoticeAMemoryBucketThatStartedOver(t *testing.T) {
	t.Parallel()
	ctx, cluster := testkit.Context(t), hawsertest.NewCluster(t, 3, hawsertest.JetStream())
	admin := must(jetstream.New(testkit.Connect(t, cluster.URL()).Conn))
	made := must(admin.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "b", Storage: jetstream.MemoryStorage}))
	for _, key := range kvKeys(20) {
		must(made.Put(ctx, key, nil))
	}
	node, others := placeOf(t, cluster, admin, "KV_b")
	watchers := map[*testkit.Client]jetstream.KeyWatcher{}
	for _, w := range []struct {
		on  *hawsertest.Server
		opt jetstream.WatchOpt
	}{{node, nil}, {others[0], nil}, {others[0], jetstream.UpdatesOnly()}} {
		nc := testkit.Connect(t, w.on.URL())
		watchers[nc] = must(must(must(jetstream.New(nc.Conn)).KeyValue(ctx, "b")).WatchAll(ctx, w.opt))
		for w.opt == nil && testkit.Receive(t, watchers[nc].Updates()) != nil {
			continue
		}
	}

	require.NoError(t, node.Stop())
	require.NoError(t, node.Restart())
	require.NoError(t, cluster.WaitReady())
	retried(t, func(ctx context.Context) (uint64, error) { return made.Put(ctx, "fresh", nil) })
	for nc, w := range watchers {
		e := testkit.Receive(t, w.Updates())
		for e.Operation() == jetstream.KeyValuePurge && e.Key() != "fresh" { // the old keys
			e = testkit.Receive(t, w.Updates())
		}
		require.Equal(t, []any{"fresh", jetstream.KeyValuePut}, []any{e.Key(), e.Operation()})
		nc.AwaitError(t, hawser.ErrStreamReplaced)
	}
}

func TestOrderedReadsAReplicatedInterestStream(t *testing.T) {
	t.Parallel()
	ctx, nc := testkit.Context(t), testkit.Connect(t, hawsertest.NewCluster(t, 3, hawsertest.JetStream()).URL())
	js, cfg := must(jetstream.New(nc.Conn)), orders()
	cfg.Replicas, cfg.Retention = 3, jetstream.InterestPolicy
	must(js.CreateStream(ctx, cfg))
	sub := must(nc.SubscribeOrderedSync(ctx, hawser.OrderedConfig{Stream: "ORDERS"}))
	got := consume(t, must(js.OrderedConsumer(ctx, "ORDERS", jetstream.OrderedConsumerConfig{})))
	for i := range 5 {
		must(js.Publish(ctx, "orders.a", []byte(strconv.Itoa(i))))
		require.Equal(t, strconv.Itoa(i), string(must(sub.NextMsgWithContext(ctx)).Data))
	}
	got.expect(t, upTo(0, 5))
}

// BenchmarkOrderedNodeLoss measures from the kill of the node that has an ordered
// reader's consumer to the delivery of the next message. The reader has default
// options, and is connected to another node. "store" is when that message was
// acknowledged, before which no reader could have had it.
func BenchmarkOrderedNodeLoss(b *testing.B) {
	ctx, cluster := b.Context(), hawsertest.NewCluster(b, 3, hawsertest.JetStream())
	admin, cfg := must(jetstream.New(testkit.Connect(b, cluster.URL()).Conn, jetstream.WithDefaultTimeout(200*time.Millisecond))), orders()
	cfg.Replicas = 3
	must(admin.CreateStream(testkit.Context(b), cfg))
	store := func() {
		testkit.Eventually(b, "a message is stored", func() bool { return failure(admin.Publish(ctx, "orders.a", nil)) == nil })
	}
	seconds := map[string][]float64{}
	for b.Loop() {
		leader, _ := placeOf(b, cluster, admin, "ORDERS")
		var (
			nc   *testkit.Client
			sub  *hawser.Subscription
			host *hawsertest.Server
		)
		for i := 0; host == nil || host.Name() == nc.ConnectedServerName(); i++ {
			if nc != nil {
				nc.Close()
			}
			nc = testkit.Connect(b, cluster.Servers()[i%3].URL())
			sub = must(nc.SubscribeOrderedSync(testkit.Context(b), hawser.OrderedConfig{Stream: "ORDERS", Start: hawser.FromNew()}))
			store()
			name := must(must(sub.NextMsg(testkit.Patience)).Metadata()).Consumer
			host = cluster.Server(must(admin.PushConsumer(testkit.Context(b), "ORDERS", name)).CachedInfo().Cluster.Leader)
		}
		role := map[bool]string{true: "leader", false: "follower"}[host == leader]
		require.NoError(b, host.Kill())
		killed := time.Now()
		store()
		stored := time.Since(killed)
		must(sub.NextMsg(testkit.Patience))
		b.Logf("%s: stored after %.1f s, delivered after %.1f s", role, stored.Seconds(), time.Since(killed).Seconds())
		seconds[role] = append(seconds[role], time.Since(killed).Seconds())
		nc.Close()
		require.NoError(b, host.Restart())
		require.NoError(b, cluster.WaitReady())
	}
	b.ReportMetric(0, "ns/op") // which would count the restarts
	for role, all := range seconds {
		slices.Sort(all)
		b.ReportMetric(all[len(all)/2], role+"-median-s")
		b.ReportMetric(slices.Max(all), role+"-max-s")
	}
}
