package workers

import (
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestNoTaskWaitsForABlockedOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p Pool
		defer p.Release() // the bubble fails if a worker is left
		var all sync.WaitGroup
		all.Add(1000)
		for range 1000 {
			p.Go(Func(func() { all.Done(); all.Wait() }))
		}
		all.Wait()
		synctest.Wait()
		require.Len(t, p.members, maxIdle)
	})
}

func TestInsideTellsOnePoolFromAnother(t *testing.T) {
	var p, other Pool
	p.Release()
	done := make(chan struct{})
	p.Go(Func(func() {
		defer close(done)
		assert.True(t, p.Inside())
		assert.False(t, other.Inside())
	}))
	require.False(t, p.Inside())
	<-done
}
