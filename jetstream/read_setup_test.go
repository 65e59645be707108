package jetstream_test

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/roundtrip"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

// A setUpRig is a connection whose requests a test can put in the order that a busy server might.
type setUpRig struct {
	*testkit.Client
	js      jetstream.JetStream
	creates testkit.Log[string] // once they are answered
	looks   atomic.Int32
	onLook  atomic.Pointer[func(n int32)] // runs before the n-th request for stream info
}

func newSetUpRig(t *testing.T, url string) *setUpRig {
	r := new(setUpRig)
	r.Client = testkit.Connect(t, url, hawser.Outgoing(func(next hawser.HandlerFunc) hawser.HandlerFunc {
		return func(ctx context.Context, m *hawser.Msg) error {
			if onLook := r.onLook.Load(); onLook != nil && strings.Contains(m.Subject, "STREAM.INFO") {
				(*onLook)(r.looks.Add(1))
			}
			err := next(ctx, m)
			if strings.Contains(m.Subject, "CONSUMER.CREATE") {
				r.creates.Add(m.Subject)
			}
			return err
		}
	}))
	r.js = must(jetstream.New(r.Conn))
	return r
}

// beforeLook runs f ahead of the n-th request for stream info from now, and of any repeat of it.
func (r *setUpRig) beforeLook(n int32, f func()) {
	var once sync.Once
	r.looks.Store(0)
	r.onLook.Store(new(func(look int32) {
		if look >= n {
			once.Do(f)
		}
	}))
}

// afterNextCreate runs f once the next read has its first consumer, and before its first look.
func (r *setUpRig) afterNextCreate(t *testing.T, f func()) {
	made := len(r.creates.All())
	r.beforeLook(1, func() {
		r.creates.Await(t, made+1)
		f()
	})
}

func TestAWriteBetweenAConsumerAndTheLookBesideItIsNotSkipped(t *testing.T) {
	t.Parallel()
	for name, url := range map[string]func(*testing.T) string{
		"server":  func(t *testing.T) string { return hawsertest.NewServer(t, hawsertest.JetStream()).URL() },
		"cluster": func(t *testing.T) string { return hawsertest.NewCluster(t, 2, hawsertest.JetStream()).URL() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url, ctx := url(t), testkit.Context(t)
			admin := must(jetstream.New(connect(t, url)))
			direct := must(admin.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "b"}))
			must(direct.Put(ctx, "other", nil))
			r := newSetUpRig(t, url)
			kv := must(r.js.KeyValue(ctx, "b"))
			must(kv.Keys(ctx)) // which shows that the bucket has no replicas

			r.afterNextCreate(t, func() { must(direct.Put(ctx, "a", nil)) })
			w := must(kv.Watch(ctx, "a"))
			require.Equal(t, "a", testkit.Receive(t, w.Updates()).Key())
			require.Nil(t, testkit.Receive(t, w.Updates()))

			// The new key would take the place of the rewritten one in the count.
			r.afterNextCreate(t, func() {
				must(direct.Put(ctx, "new", nil))
				must(direct.Put(ctx, "a", nil))
			})
			require.Subset(t, must(kv.Keys(ctx)), []string{"a", "other"})
			require.Empty(t, r.Reports.All())
		})
	}
}

func TestAConsumerOfAStreamThatIsReplacedBeforeTheLookBesideItIsNotRead(t *testing.T) {
	t.Parallel()
	admin, server := start(t)
	ctx := testkit.Context(t)
	allowRecreating(t, admin)
	filledOrders(t, admin, orders(), "old", "old", "old")
	r := newSetUpRig(t, server.URL())
	r.afterNextCreate(t, func() {
		require.NoError(t, admin.DeleteStream(ctx, "ORDERS"))
		filledOrders(t, admin, orders(), "new")
	})
	sub := must(r.SubscribeOrderedSync(ctx, hawser.OrderedConfig{Stream: "ORDERS", Start: hawser.FromNew()}))
	must(admin.Publish(ctx, "orders.later", nil))
	require.Equal(t, "orders.later", must(sub.NextMsgWithContext(ctx)).Subject)
	require.Empty(t, r.Reports.All())
}

func TestAKeyThatLeavesBeforeTheLookBesideItsDeliveryGetsAMarker(t *testing.T) {
	t.Parallel()
	admin, server := start(t)
	ctx, proxy := testkit.Context(t), hawsertest.NewProxy(t, server.URL())
	must(must(admin.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "b"})).Put(ctx, "k", nil))
	r := newSetUpRig(t, proxy.URL())
	kv := must(r.js.KeyValue(ctx, "b"))
	var sent testkit.Log[string]
	proxy.Filter(hawsertest.ToClient, func(f hawsertest.Frame) bool {
		if f.Subject == "$KV.b.k" {
			sent.Add(f.Subject)
		}
		return true
	})
	var once sync.Once
	r.onLook.Store(new(func(int32) {
		if len(r.creates.All()) > 0 && r.looks.Load() > 1 {
			once.Do(func() {
				sent.Await(t, 1)
				require.NoError(t, must(admin.Stream(ctx, "KV_b")).Purge(ctx))
			})
		}
	}))
	w := must(kv.WatchAll(ctx))
	require.Equal(t, jetstream.KeyValuePut, testkit.Receive(t, w.Updates()).Operation())
	require.Nil(t, testkit.Receive(t, w.Updates()))
	proxy.Cut() // which calls for a check
	require.Equal(t, jetstream.KeyValuePurge, testkit.Receive(t, w.Updates()).Operation())
}

// An older server keeps the messages of a stream that becomes an interest stream, and purges them
// when its only consumer is deleted.
func TestAWrongGuessTakesNothingFromAnInterestStream(t *testing.T) {
	t.Parallel()
	admin, server := start(t)
	ctx, cfg := testkit.Context(t), orders()
	stream := filledOrders(t, admin, cfg, "a", "b")
	r := newSetUpRig(t, server.URL())
	follow := func() error {
		f, err := jetstream.Follow(ctx, r.js, "ORDERS", func(context.Context, *hawser.Msg) error { return nil })
		if err == nil {
			f.Stop()
		}
		return err
	}
	require.NoError(t, follow())
	testkit.Eventually(t, "its consumer is gone", func() bool { return must(stream.Info(ctx)).State.Consumers == 0 })
	cfg.Retention = jetstream.InterestPolicy
	kept := must(admin.UpdateStream(ctx, cfg)).CachedInfo().State.Msgs

	require.ErrorContains(t, follow(), "an interest stream cannot be followed")
	require.Len(t, r.creates.All(), 1, "a refused follower makes no consumer")

	r = newSetUpRig(t, server.URL())
	sub := must(r.SubscribeOrderedSync(ctx, hawser.OrderedConfig{Stream: "ORDERS"}))
	must(admin.Publish(ctx, "orders.c", nil))
	for _, want := range []string{"orders.a", "orders.b", "orders.c"}[2-kept:] {
		require.Equal(t, want, must(sub.NextMsgWithContext(ctx)).Subject)
	}
	testkit.Eventually(t, "the guess is gone", func() bool { return must(stream.Info(ctx)).State.Consumers == 1 })

	made := len(r.creates.All())
	must(r.js.OrderedConsumer(ctx, "ORDERS", jetstream.OrderedConsumerConfig{}))
	require.Len(t, r.creates.All(), made+1, "the connection guesses wrong only once")
	require.Empty(t, r.Reports.All())
}

func TestAWrongGuessLeavesItsPlaceToTheRightConsumer(t *testing.T) {
	t.Parallel()
	admin, server := start(t)
	ctx, cfg := testkit.Context(t), orders()
	cfg.Retention, cfg.MaxConsumers = jetstream.InterestPolicy, 1
	must(admin.CreateStream(ctx, cfg))
	r := newSetUpRig(t, server.URL())
	sub := must(r.SubscribeOrderedSync(ctx, hawser.OrderedConfig{Stream: "ORDERS", Subjects: []string{"orders.a"}, Start: hawser.FromSequence(1)}))
	must(admin.Publish(ctx, "orders.a", nil))
	must(sub.NextMsgWithContext(ctx))
	require.Empty(t, r.Reports.All())
}

func TestRoundTripsUntilAReadHasItsFirstMessage(t *testing.T) {
	t.Parallel()
	admin, server := start(t)
	ctx, link := testkit.Context(t), roundtrip.NewLink(t, server.Addr())
	filledOrders(t, admin, orders(), "a", "b")
	nc := testkit.Connect(t, link.URL())
	js := must(jetstream.New(nc.Conn))
	got := make(chan string, 100)
	expect := func(want int, open func() (stop func())) {
		t.Helper()
		link.Expect(t, want, func() func() {
			return func() {
				defer open()()
				require.Equal(t, "orders.b", testkit.Receive(t, got))
			}
		})
	}
	subscribe := func(cfg hawser.OrderedConfig) func() func() {
		return func() func() {
			sub := must(nc.SubscribeOrderedView(ctx, cfg, func(v *hawser.MsgView) { got <- string(v.Subject()) }))
			return func() { require.NoError(t, sub.Unsubscribe()) }
		}
	}
	expect(2, subscribe(hawser.OrderedConfig{Stream: "ORDERS", Start: hawser.FromLast()}))
	expect(3, subscribe(hawser.OrderedConfig{Subjects: []string{"orders.b", "orders.c", "orders.d"}}))

	first := must(jetstream.Follow(ctx, admin, "ORDERS", func(context.Context, *hawser.Msg) error { return nil }))
	require.NoError(t, first.CatchUp(ctx))
	first.Stop()
	at := first.Checkpoint()
	must(admin.Publish(ctx, "orders.b", nil))
	expect(3, func() func() {
		return must(jetstream.Follow(ctx, js, "ORDERS", func(_ context.Context, m *hawser.Msg) error {
			got <- m.Subject
			return nil
		}, jetstream.FollowFrom(at))).Stop
	})
}

func TestRoundTripsOfAListingThatFollowsAWrite(t *testing.T) {
	t.Parallel()
	_, server := start(t)
	ctx, link := testkit.Context(t), roundtrip.NewLink(t, server.Addr())
	js := must(jetstream.New(connect(t, link.URL())))
	kv := must(js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "b"}))
	link.Expect(t, 2, func() func() {
		must(kv.Put(ctx, "k", nil))
		return func() { must(kv.Keys(ctx)) }
	})
	mirror := must(js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "m", Mirror: &jetstream.StreamSource{Name: "b"}}))
	testkit.Eventually(t, "the mirror has the key", func() bool { return errorOf(mirror.Keys(ctx)) == nil })
	link.Expect(t, 2, func() func() { return func() { must(mirror.Keys(ctx)) } })
}

func TestRoundTripsOfABucketOnOneNodeOfACluster(t *testing.T) {
	t.Parallel()
	cluster, ctx := hawsertest.NewCluster(t, 2, hawsertest.JetStream()), testkit.Context(t)
	link := roundtrip.NewLink(t, cluster.Servers()[0].Addr())
	js := must(jetstream.New(connect(t, link.URL())))
	kv := must(js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "b"}))
	must(kv.Put(ctx, "k", nil))
	must(kv.Keys(ctx))
	link.Expect(t, 2, func() func() { return func() { must(kv.Keys(ctx)) } })
	link.Expect(t, 2, func() func() {
		return func() { require.Equal(t, jetstream.ErrKeyNotFound, errorOf(kv.History(ctx, "none"))) }
	})
}
