package api

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

var listErrors = &Errors{IncompleteList: errors.New("incomplete"), InvalidJetStreamResponse: errors.New("invalid")}

func TestPagingUnderChurnListsEachLastingEntryOnce(t *testing.T) {
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		var stored, lasting, down, visited []string
		toggle := func() {
			name := fmt.Sprintf("%02d", random.IntN(100))
			if i, found := slices.BinarySearch(stored, name); found {
				stored = slices.Delete(stored, i, i+1)
				lasting = slices.DeleteFunc(lasting, func(other string) bool { return other == name })
			} else {
				stored = slices.Insert(stored, i, name)
			}
		}
		for range random.IntN(200) {
			toggle()
		}
		lasting = slices.Clone(stored)
		if len(stored) > 0 && seed%2 == 0 {
			down = []string{stored[random.IntN(len(stored))]}
		}

		limit := 3 + random.IntN(20)
		fetch := func(offset int) (*listPage[string], error) {
			for range random.IntN(4) {
				toggle()
			}
			page := &listPage[string]{Total: len(stored)}
			for _, name := range stored[min(offset, len(stored)):min(offset+limit, len(stored))] {
				if slices.Contains(down, name) {
					page.Missing = append(page.Missing, name)
				} else {
					page.Streams = append(page.Streams, name)
				}
			}
			return page, nil
		}
		err := walkPages(listErrors, fetch, ownName, func(name string) bool {
			visited = append(visited, name)
			return true
		})

		require.IsIncreasing(t, visited, "seed %d", seed)
		if down == nil {
			require.NoError(t, err, "seed %d", seed)
		}
		for _, name := range lasting {
			if slices.Contains(down, name) {
				require.ErrorContains(t, err, fmt.Sprintf("1 of its entries, such as [%q]", name), "seed %d", seed)
			} else {
				require.Contains(t, visited, name, "seed %d", seed)
			}
		}
	}
}

func TestPagingGivesUpOnPagesThatNeverOverlap(t *testing.T) {
	fetch := func(offset int) (*listPage[string], error) {
		if offset == 0 {
			return &listPage[string]{Total: 9, Streams: []string{"a", "b"}}, nil
		}
		return &listPage[string]{Total: 9, Streams: []string{"y", "z"}}, nil
	}
	require.ErrorIs(t, walkPages(listErrors, fetch, ownName, func(string) bool { return true }), listErrors.IncompleteList)
}
