package idmap

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	_ "github.com/hawser/hawser/internal/testseed"
)

func TestMapAgreesWithABuiltInOne(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var m Map[uint64]
		model, last := map[uint64]bool{}, uint64(0)
		t.Repeat(map[string]func(*rapid.T){
			"put": func(t *rapid.T) {
				last += rapid.Uint64Range(1, 16).Draw(t, "step")
				m.Put(last, new(last))
				model[last] = true
			},
			"take": func(t *rapid.T) {
				id := rapid.Uint64Range(0, last+1).Draw(t, "id")
				if v := m.Get(id); model[id] {
					require.Equal(t, id, *v)
					m.Delete(id)
					delete(model, id)
				}
				require.Nil(t, m.Get(id))
			},
			"": func(t *rapid.T) {
				var values []uint64
				for v := range m.Values {
					require.Same(t, v, m.Get(*v))
					values = append(values, *v)
				}
				require.ElementsMatch(t, slices.Collect(maps.Keys(model)), values)
				require.Len(t, model, m.Len())
			},
		})
	})
}

func TestRingIsBounded(t *testing.T) {
	var m Map[uint64]
	for id := range uint64(3 * maxRing) {
		m.Put(id, new(id))
	}
	require.Len(t, m.ring, maxRing)
	for v := range m.Values {
		m.Delete(*v)
	}
	require.Zero(t, m.Len())
}
