package jetstream_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

func TestCacheOnChangeGetsThePresentKeysAndThenEachChange(t *testing.T) {
	r := newCacheRig(t, jetstream.KeyValueConfig{History: 10})
	r.set("b", 1)
	r.set("a", 2)
	c := r.cache(">")
	var first, second testkit.Log[jetstream.CacheEntry[int]]
	require.NoError(t, c.OnChange(first.Add))
	require.NoError(t, c.OnChange(second.Add))
	r.set("a", 3)
	require.NoError(t, r.direct.Delete(r.ctx, "never"))
	require.NoError(t, r.direct.Delete(r.ctx, "a"))
	must(r.direct.PutString(r.ctx, "b", "{"))
	for _, log := range []*testkit.Log[jetstream.CacheEntry[int]]{&first, &second} {
		got := log.Await(t, 5)
		require.Equal(t, []jetstream.CacheEntry[int]{
			{Key: "b", Value: 1, Revision: 1}, {Key: "a", Value: 2, Revision: 2}, {Key: "a", Value: 3, Revision: 3},
			{Key: "a", Revision: 5, Err: jetstream.ErrKeyNotFound}, {Key: "b", Revision: 6, Err: errorOf(c.Get("b"))},
		}, got)
	}
}

func TestCacheOnChangeMayCallAnyMethod(t *testing.T) {
	for want, end := range map[error]func(*cacheRig, *jetstream.Cache[int]){
		jetstream.ErrCacheStopped:    func(_ *cacheRig, c *jetstream.Cache[int]) { c.Stop() },
		hawser.ErrConnectionClosed:   func(r *cacheRig, _ *jetstream.Cache[int]) { r.Close() },
		hawser.ErrConnectionDraining: func(r *cacheRig, _ *jetstream.Cache[int]) { assert.NoError(r.t, r.Shutdown(r.ctx)) },
	} {
		t.Run(strings.TrimPrefix(want.Error(), "nats: "), func(t *testing.T) {
			r := newCacheRig(t, jetstream.KeyValueConfig{})
			r.set("a", 1)
			c, returned := r.cache(">"), false
			require.NoError(t, c.OnChange(func(e jetstream.CacheEntry[int]) {
				if e.Key != "a" {
					assert.Equal(t, hawser.ErrConnectionDraining, want, "no call begins after the end, which only a drain delays")
					return
				}
				must(r.kv.PutString(r.ctx, "b", "2"))
				assert.NoError(t, c.CatchUp(r.ctx))
				assert.Equal(t, 2, must(c.Get("b")))
				assert.Len(t, must(c.Entries()), 2)
				assert.NoError(t, c.OnChange(func(jetstream.CacheEntry[int]) {}))
				end(r, c)
				assert.NoError(t, c.Err(), "it has not ended while this runs")
				returned = true
			}))
			testkit.Receive(t, c.Done())
			require.True(t, returned)
			require.Equal(t, want, c.Err())
		})
	}
}

func TestCacheOnChangeGoesOnAfterAPanicOrGoexit(t *testing.T) {
	r := newCacheRig(t, jetstream.KeyValueConfig{})
	c, last := r.cache(">"), make(chan struct{})
	require.NoError(t, c.OnChange(func(e jetstream.CacheEntry[int]) {
		switch e.Key {
		case "panics":
			panic("boom")
		case "exits":
			runtime.Goexit()
		}
		close(last)
	}))
	for _, key := range []string{"panics", "exits", "last"} {
		r.set(key, 1)
	}
	testkit.Receive(t, last)
	reports := r.shutDown()
	require.Len(t, reports, 2)
	require.ErrorAs(t, reports[0].Err, new(*hawser.PanicError))
	require.ErrorContains(t, reports[0].Err, `key "panics"`)
	require.ErrorContains(t, reports[1].Err, "Goexit")
}

func TestCacheMergesTheChangesThatASlowFunctionCannotTake(t *testing.T) {
	r := newCacheRig(t, jetstream.KeyValueConfig{History: 64})
	r.set("removed", 1)
	c, release := r.cache(">"), make(chan struct{})
	var calls testkit.Log[string]
	require.NoError(t, c.OnChange(func(e jetstream.CacheEntry[int]) {
		<-release
		calls.Add(fmt.Sprint(e.Key, " ", e.Value, " ", e.Err != nil))
	}))
	want := []string{"removed 1 false"}
	for i := range 12 {
		must(r.direct.PutString(r.ctx, "large", fmt.Sprintf("%-*d", 512<<10, i)))
		if i < 8 { // which fill 4 MiB
			want = append(want, fmt.Sprint("large ", i, " false"))
		}
	}
	r.set("brief", 1)
	r.set("removed", 2)
	require.NoError(t, r.direct.Delete(r.ctx, "brief"))
	require.NoError(t, r.direct.Delete(r.ctx, "removed"))
	r.set("added", 1)
	requireHolds(t, c, map[string]int{"large": 11, "added": 1})

	close(release)
	want = append(want, "large 11 false", "removed 0 true", "added 1 false")
	require.Equal(t, want, calls.Await(t, len(want)))
	r.set("added", 2)
	require.Equal(t, "added 2 false", calls.Await(t, len(want)+1)[len(want)])
}
