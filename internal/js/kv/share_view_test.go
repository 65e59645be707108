package kv

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	_ "github.com/hawser/hawser/internal/testseed"
)

func TestAssignmentIsEvenAndMovesOnlyWhatItMust(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		members := []string{"a", "b", "c", "d", "e"}[:rapid.IntRange(1, 5).Draw(t, "members")]
		owners := rapid.SliceOfN(rapid.SampledFrom([]string{"", "a", "b", "c", "d", "e"}), 1, 20).Draw(t, "owners")
		due := assign(owners, members)

		had, has := map[string]int{}, map[string]int{}
		moves := 0
		for part, owner := range owners {
			had[owner]++
			has[due[part]]++
			if slices.Contains(members, owner) && due[part] != owner {
				moves++
			}
		}
		share, surplus, above := len(owners)/len(members), 0, 0
		for _, member := range members {
			require.Contains(t, []int{share, share + 1}, has[member])
			surplus += max(had[member]-share, 0)
			above += min(max(had[member]-share, 0), 1)
		}
		require.Equal(t, surplus-min(above, len(owners)%len(members)), moves)
		require.Equal(t, due, assign(due, members), "it is not at rest")

		// As long as nobody joins or leaves, no part is moved twice.
		for _, part := range rapid.Permutation(slices.Collect(func(yield func(int) bool) {
			for part := 0; part < len(owners) && yield(part); part++ {
			}
		})).Draw(t, "order") {
			next := assign(owners, members)
			owners[part] = next[part]
			require.Equal(t, owners[part], assign(owners, members)[part])
		}
	})
}
