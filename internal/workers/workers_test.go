package workers

import (
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func (p *Pool) size() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.members)
}

func TestNoTaskWaitsForABlockedOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p Pool
		defer p.Release() // the bubble fails if a worker is left
		var all sync.WaitGroup
		all.Add(1000)
		for range 1000 {
			p.Go(func() { all.Done(); all.Wait() })
		}
		all.Wait()
		synctest.Wait()
		require.Equal(t, maxIdle, p.size())
	})
}

func TestInsideTellsOnePoolFromAnother(t *testing.T) {
	var p, other Pool
	p.Release()
	done := make(chan struct{})
	p.Go(func() {
		defer close(done)
		assert.True(t, p.Inside())
		assert.False(t, other.Inside())
	})
	require.False(t, p.Inside())
	<-done
}

func TestIdleWorkersEndAndABusyOneStays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p Pool // never released, and the bubble fails if a worker is left
		var burst sync.WaitGroup
		burst.Add(maxIdle)
		for range maxIdle {
			p.Go(func() { burst.Done(); burst.Wait() })
		}
		synctest.Wait()

		used := map[Identity]bool{}
		for range 100 {
			p.Go(func() { used[Current()] = true })
			time.Sleep(sweepInterval - 1)
			synctest.Wait()
		}
		require.Len(t, used, 1)
		require.Equal(t, 1, p.size())

		time.Sleep(2 * sweepInterval)
		synctest.Wait()
		require.Zero(t, p.size())
		require.False(t, p.sweepDue)
	})
}

func TestWhenOthersDoneWaitsForNeitherLoopsNorWaiters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p Pool
		defer p.Release()
		start := time.Now()
		var waiters sync.WaitGroup
		p.Go(func() {
			time.Sleep(time.Second)
			p.Go(func() {
				time.Sleep(time.Second)
				runtime.Goexit()
			})
		})
		for range 2 {
			waiters.Add(1)
			p.Go(func() {
				defer waiters.Done()
				done, resume := p.WhenOthersDone()
				defer resume()
				<-done
				assert.Equal(t, 2*time.Second, time.Since(start))
			})
		}
		p.GoLoop(waiters.Wait)
		waiters.Wait()
		synctest.Wait()
		require.Zero(t, p.awaited)
	})
}
