package workers

import (
	"fmt"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSerialKeepsOrderThroughGoexitAndOverflow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			mu       sync.Mutex
			done     []string
			overflow bool
		)
		s := &Serial[string]{Mu: &mu, Go: spawn}
		s.Run = func(item string) {
			if item == "exit" {
				runtime.Goexit()
			}
		}
		s.Done = func(item string, goexit bool) {
			assert.False(t, mu.TryLock(), "Done runs under the lock")
			done, overflow = append(done, fmt.Sprint(item, " ", goexit)), goexit
		}
		s.Overflow = func() (string, bool) { return "overflow", overflow }
		for range 2 { // the second round finds it idle
			mu.Lock()
			done = nil
			for _, item := range []string{"a", "exit", "b", "exit"} {
				s.PushLocked(item)
			}
			mu.Unlock()
			synctest.Wait()
			require.Equal(t, []string{"a false", "exit true", "overflow false", "b false", "exit true", "overflow false"}, done)
		}
	})
}

func TestSerialKnowsItsOwnGoroutine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		s := &Serial[int]{Mu: &mu, Go: spawn, Done: func(int, bool) {}}
		inside := func() bool {
			mu.Lock()
			defer mu.Unlock()
			return s.InsideLocked()
		}
		answers := make(chan bool)
		s.Run = func(int) { answers <- inside() }
		require.False(t, inside())
		mu.Lock()
		s.PushLocked(1)
		s.PushLocked(2)
		mu.Unlock()
		synctest.Wait()
		require.Equal(t, []int{2}, s.WaitingLocked())
		require.False(t, inside(), "a callback is running, but elsewhere")
		require.True(t, <-answers)
		require.True(t, <-answers)
	})
}
