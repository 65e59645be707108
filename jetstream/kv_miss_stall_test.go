package jetstream_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

// On a link that stalls, the check runs out of time first, since it has only half of it.
func TestKVMirrorsMissIsCheckedAgainIfTheCheckBesideItHasFailed(t *testing.T) {
	t.Parallel()
	admin, server := start(t)
	ctx := testkit.Context(t)
	direct := must(admin.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "b"}))
	must(direct.Put(ctx, "us", nil))
	must(direct.Put(ctx, "eu", nil))
	must(admin.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "m", Mirror: &jetstream.StreamSource{Name: "b", FilterSubject: "$KV.b.eu"}}))
	awaitMirrorAnswer(t, admin, 2)

	var stalled atomic.Bool
	nc := testkit.Connect(t, server.URL(), hawser.Outgoing(func(next hawser.HandlerFunc) hawser.HandlerFunc {
		return func(ctx context.Context, m *hawser.Msg) error {
			if strings.Contains(m.Subject, "MSG.GET") && stalled.Swap(false) {
				return context.DeadlineExceeded
			}
			return next(ctx, m)
		}
	}))
	kv := must(must(jetstream.New(nc.Conn)).KeyValue(ctx, "b"))
	for range 20 { // the mirror answers about half of them
		stalled.Store(false)
		for range 2 {
			require.Equal(t, jetstream.ErrKeyNotFound, errorOf(kv.Get(ctx, "none")))
		}
		stalled.Store(true)
		require.NoError(t, errorOf(kv.Get(ctx, "us")))
	}
}
