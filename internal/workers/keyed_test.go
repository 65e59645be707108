package workers

import (
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func spawn(f func()) { go f() }

func TestLimitOrderAndAfterHoldUnderRandomLoad(t *testing.T) {
	type job struct {
		id   int
		key  string // empty for none
		time time.Duration
	}
	for seed := range uint64(20) {
		synctest.Test(t, func(t *testing.T) {
			const jobs = 300
			random := rand.New(rand.NewPCG(seed, 0))
			limit := 1 + random.IntN(8)
			var (
				mu      sync.Mutex
				running int
				done    [jobs]bool
				latest  = map[string]int{}
				busy    = map[string]bool{}
				wg      sync.WaitGroup
			)
			p := NewKeyed(limit, spawn, func(j job) {
				mu.Lock()
				running++
				assert.LessOrEqual(t, running, limit, "seed %d", seed)
				if j.key != "" {
					assert.False(t, busy[j.key] || latest[j.key] > j.id, "seed %d: job %d is out of turn", seed, j.id)
					busy[j.key], latest[j.key] = true, j.id
				}
				mu.Unlock()
				time.Sleep(j.time)
				mu.Lock()
				running--
				busy[j.key], done[j.id] = false, true
				mu.Unlock()
			})
			for id := range jobs {
				j := job{id: id, time: time.Duration(random.IntN(50))}
				if key := random.IntN(6); key == 0 {
					p.Add(j)
				} else {
					j.key = strconv.Itoa(key)
					p.AddKeyed(j.key, j)
				}
				if random.IntN(20) == 0 || id == jobs-1 {
					wg.Add(1)
					p.After(func() {
						defer wg.Done()
						mu.Lock()
						defer mu.Unlock()
						assert.NotContains(t, done[:id+1], false, "seed %d", seed)
					})
				}
				time.Sleep(time.Duration(random.IntN(10)))
			}
			wg.Wait()
			synctest.Wait()
			require.Empty(t, p.keys)
			require.Zero(t, p.running)
		})
	}
}

func TestKeysTakeTurns(t *testing.T) {
	var workers []func()
	var order []string
	p := NewKeyed(1, func(f func()) { workers = append(workers, f) }, func(item string) { order = append(order, item) })
	for _, item := range []string{"a1", "a2", "a3", "b1", "b2"} {
		p.AddKeyed(item[:1], item)
	}
	require.Len(t, workers, 1)
	workers[0]()
	require.Equal(t, []string{"a1", "b1", "a2", "b2", "a3"}, order)
}

func TestAfterNeitherWaitsForLaterItemsNorHoldsThemBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, after := time.Now(), make(chan time.Duration)
		p := NewKeyed(2, spawn, time.Sleep)
		p.Add(time.Second)
		p.After(func() { after <- time.Since(start) })
		p.Add(time.Minute)
		p.After(func() { after <- time.Since(start) })
		require.Equal(t, time.Second, <-after)
		require.Equal(t, time.Minute, <-after)
	})
}

func TestRunNowNeedsNoSlotAndKeepsEachKeysOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var ran []string
		hold := make(chan struct{})
		p := NewKeyed(1, spawn, func(item string) {
			ran = append(ran, item)
			if item == "a1" {
				<-hold
			}
		})
		for _, item := range []string{"a1", "a2", "b1", "c1", "b2", "b3"} {
			p.AddKeyed(item[:1], item)
		}
		synctest.Wait()
		p.RunNow(func(item string) bool { return item != "c1" && item != "b3" })
		synctest.Wait()
		require.Equal(t, []string{"a1", "b1", "b2"}, ran)
		close(hold)
		synctest.Wait()
		require.Equal(t, []string{"c1", "b3", "a2"}, ran[3:])
	})
}

func TestPausedItemKeepsItsKeyAndLendsItsSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var order []string
		var k *Keyed[string]
		k = NewKeyed(1, func(f func()) { go f() }, func(item string) {
			switch item {
			case "a1":
				k.Pause(func() { time.Sleep(time.Second) })
			case "b":
				time.Sleep(time.Minute)
			}
			order = append(order, item)
		})
		k.AddKeyed("a", "a1")
		k.AddKeyed("a", "a2")
		k.AddKeyed("b", "b")
		synctest.Wait()
		require.Equal(t, 1, k.Waiting("a"))
		done := make(chan struct{})
		k.After(func() { close(done) })
		<-done
		require.Equal(t, []string{"b", "a1", "a2"}, order)
	})
}
