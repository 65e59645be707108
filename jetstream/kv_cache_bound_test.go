package jetstream_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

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
