package fifo

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestQueueKeepsOrderInBoundedMemory(t *testing.T) {
	var q Queue[int]
	for i := range 100_000 {
		q.Push(i)
		if i >= 1000 {
			require.Equal(t, i-1000, q.Pop())
		}
	}
	require.Equal(t, 99_000, q.Items()[0])
	require.Less(t, cap(q.items), 4000)
	for q.Len() > 0 {
		q.Pop()
	}
	require.Zero(t, cap(q.items))
}
