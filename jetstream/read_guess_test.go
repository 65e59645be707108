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
	require.NoError(t, admin.DeleteStream(ctx, "KV_b"))
	cfg.MaxConsumers = 1
	must(admin.CreateStream(ctx, cfg))
	must(admin.Publish(ctx, "$KV.b.k", nil))
	r := newSetUpRig(t, proxy.URL())
	kv := must(r.js.KeyValue(ctx, "b"))

	var deletes testkit.Log[string]
	var once sync.Once
	proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) (keep bool) {
		keep = true
		if name, ok := strings.CutPrefix(f.Subject, "$JS.API.CONSUMER.DELETE.KV_b."); ok {
			once.Do(func() {
				keep = false
				deletes.Add(name)
			})
		}
		return keep
	})
	must(kv.Keys(ctx))
	deletes.Await(t, 1)
	r.afterNextCreate(t, func() { _ = admin.DeleteConsumer(ctx, "KV_b", deletes.All()[0]) }) // it may have expired
	keys, err := kv.Keys(ctx)
	require.NoError(t, err)
	require.Equal(t, []string{"k"}, keys)
}
