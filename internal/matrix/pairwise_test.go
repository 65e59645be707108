package matrix_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
)

// A pair is the values of two dimensions.
type pair struct {
	i, j int
	a, b string
}

func pairsOf(labels []string) (pairs []pair) {
	for j, b := range labels {
		for i, a := range labels[:j] {
			pairs = append(pairs, pair{i, j, a, b})
		}
	}
	return pairs
}

// pairwise returns a few of the items, which have every pair that any item has.
// It takes those that add the most pairs first.
func pairwise[T any](items []T, labels func(T) []string, seed uint64) (sample []T) {
	items = shuffled(items, seed)
	pairs := make([][]pair, len(items))
	most := 0
	for i, item := range items {
		pairs[i] = pairsOf(labels(item))
		most = max(most, len(pairs[i]))
	}
	covered := map[pair]bool{}
	for wanted := most; wanted > 0; wanted-- {
		for i, item := range items {
			pairs[i] = slices.DeleteFunc(pairs[i], func(p pair) bool { return covered[p] })
			if len(pairs[i]) < wanted {
				continue
			}
			sample = append(sample, item)
			for _, p := range pairs[i] {
				covered[p] = true
			}
		}
	}
	return sample
}

func shuffled[T any](items []T, seed uint64) []T {
	items = slices.Clone(items)
	rand.New(rand.NewPCG(seed, 0)).Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
	return items
}

func TestPairwiseHasEveryPairInFewItems(t *testing.T) {
	values := []string{"a", "b", "c", "d", "e", "f"}
	var items [][]string
	for n := range 6 * 6 * 6 {
		items = append(items, []string{values[n%6], values[n/6%6], values[n/36]})
	}
	sample := pairwise(items, slices.Clone, 1)

	covered := map[pair]bool{}
	for _, item := range sample {
		for _, p := range pairsOf(item) {
			covered[p] = true
		}
	}
	assert.Len(t, covered, 3*6*6)
	assert.Less(t, len(sample), 2*6*6)
	assert.Equal(t, sample, pairwise(items, slices.Clone, 1))
	assert.NotEqual(t, sample, pairwise(items, slices.Clone, 2))
}
