package jetstream_test

import (
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

// A server may work on a create ahead of the delete that was sent just before it.
func TestAListingIsNotRefusedForTheConsumerOfTheOneBefore(t *testing.T) {
	t.Parallel()
	admin, server := start(t)
	ctx, proxy := testkit.Context(t), hawsertest.NewProxy(t, server.URL())
	must(admin.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "b"}))
	cfg := must(admin.Stream(ctx, "KV_b")).CachedInfo().Config
	allowRecreating(t, admin)
	require.NoError(t, admin.DeleteStream(ctx, "KV_b"))
	cfg.MaxConsumers = 1
	must(admin.CreateStream(ctx, cfg))
	must(admin.Publish(ctx, "$KV.b.k", nil))
	r := newSetUpRig(t, proxy.URL())
	kv := must(r.js.KeyValue(ctx, "b"))

	// The first delete takes effect only after the next create has been refused.
	var deletes testkit.Log[hawsertest.Frame]
	var once sync.Once
	proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) (keep bool) {
		keep = true
		if strings.Contains(f.Subject, "CONSUMER.DELETE") {
			once.Do(func() {
				keep = false
				deletes.Add(f)
			})
		}
		return keep
	})
	must(kv.Keys(ctx))
	deletes.Await(t, 1)
	made, listed := len(r.creates.All()), make(chan error, 1)
	go func() { listed <- errorOf(kv.Keys(ctx)) }()
	r.creates.Await(t, made+1)
	held := deletes.All()[0]
	require.NoError(t, admin.Conn().PublishRequest(held.Subject, held.Reply, nil))
	require.NoError(t, testkit.Receive(t, listed))
}
