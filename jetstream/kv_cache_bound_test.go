package jetstream_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

var tenMarkers = jetstream.CacheMaxBytes(10 * 256)

func (r *cacheRig) deleteEach(n int) {
	for i := range n {
		require.NoError(r.t, r.direct.Delete(r.ctx, fmt.Sprint("gone", i)))
	}
}

func TestNewCacheStopsLoadingDeletedKeysAtItsBound(t *testing.T) {
	r := newCacheRig(t, jetstream.KeyValueConfig{})
	r.deleteEach(50)
	err := errorOf(jetstream.NewCache[int](r.ctx, r.kv, ">", tenMarkers))
	require.ErrorIs(t, err, jetstream.ErrCacheFull)
	require.ErrorContains(t, err, "counting 11 deleted")
}

func TestCacheBoundsDeletedKeysBetweenItsConfirmations(t *testing.T) {
	r := newCacheRig(t, jetstream.KeyValueConfig{History: 64})
	c := r.cache(">", tenMarkers)
	for range 3 {
		r.deleteEach(10) // a key that is deleted again counts once
	}
	require.NoError(t, c.CatchUp(r.ctx))
	r.deleteEach(11)
	testkit.Receive(t, c.Done())
	require.ErrorIs(t, c.Err(), jetstream.ErrCacheFull)
}

func TestCacheCountsNoKeysThatLeftWithoutAMarker(t *testing.T) {
	t.Parallel()
	for name, empty := range map[string]func(*cacheRig){
		"purged": func(r *cacheRig) { require.NoError(r.t, must(r.admin.Stream(r.ctx, "KV_B")).Purge(r.ctx)) },
		"recreated": func(r *cacheRig) {
			require.NoError(r.t, r.admin.DeleteKeyValue(r.ctx, "B"))
			must(r.admin.CreateKeyValue(r.ctx, jetstream.KeyValueConfig{Bucket: "B", Storage: jetstream.MemoryStorage}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newCacheRig(t, jetstream.KeyValueConfig{Storage: jetstream.MemoryStorage})
			r.set("a", 1)
			r.set("b", 2)
			c := r.cache(">", jetstream.CacheMaxBytes(2*(256+2)))
			empty(r)
			r.set("c", 3)
			r.set("d", 4)
			requireHolds(t, c, map[string]int{"c": 3, "d": 4})
		})
	}
}

func TestCacheEndsAtTwiceItsBoundWithoutAskingTheServer(t *testing.T) {
	r := newCacheRig(t, jetstream.KeyValueConfig{})
	c := r.cache(">", jetstream.CacheMaxBytes(2*(256+2)))
	r.proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool { return !strings.Contains(f.Subject, ".STREAM.") })
	for _, key := range []string{"a", "b", "c", "d", "e"} {
		r.set(key, 1)
	}
	testkit.Receive(t, c.Done())
	require.ErrorIs(t, c.Err(), jetstream.ErrCacheFull)
	entries, _ := c.Entries()
	require.Len(t, entries, 4)
}
