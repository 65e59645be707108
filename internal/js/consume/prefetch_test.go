package consume

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// work has a busy application finish n messages, and returns how often the clock was read.
func work(p *prefetch, clock *time.Time, n int, each time.Duration) (reads int) {
	now := func() time.Time {
		reads++
		return *clock
	}
	p.step(0, true, now)
	for i := range n {
		*clock = clock.Add(each)
		p.step(1, i < n-1, now)
	}
	return reads
}

func TestPrefetchHoldsWhatIsHandledInAFewRoundTrips(t *testing.T) {
	for _, c := range []struct {
		handler, latency time.Duration
		size             int
	}{
		{time.Microsecond, 0, 500},
		{time.Millisecond, 0, 51},
		{time.Millisecond, 100 * time.Millisecond, 451},
		{100 * time.Millisecond, 0, 2},
		{100 * time.Millisecond, 100 * time.Millisecond, 6},
		{time.Second, time.Millisecond, 1},
		{time.Second, time.Hour, 5},
	} {
		var p prefetch
		clock := time.Now()
		require.Equal(t, 1, p.size())
		p.answered(c.latency)
		work(&p, &clock, 1, c.handler)
		require.Equal(t, c.size, p.size(), c)
	}
}

func TestPrefetchFollowsAChangeOfRateAndIgnoresIdleTime(t *testing.T) {
	var p prefetch
	clock := time.Now()
	require.Less(t, work(&p, &clock, 10_000, time.Microsecond), 200)
	clock = clock.Add(time.Hour)
	work(&p, &clock, 1, time.Microsecond)
	require.Equal(t, 500, p.size())
	work(&p, &clock, 100, time.Second)
	require.Equal(t, 1, p.size(), "before the next request, which is made at 250")
	work(&p, &clock, 1000, time.Microsecond)
	require.Equal(t, 500, p.size())
}

func TestPrefetchAllowsForEachHandlerUnlessJobsAreSlow(t *testing.T) {
	for _, c := range []struct {
		handlers int
		job      time.Duration
		size     int
	}{
		{1, 100 * time.Microsecond, 500},
		{1, 10 * time.Millisecond, 8},
		{8, 10 * time.Millisecond, 61},
		{1, time.Second, 1},
		{100, time.Second, 100},
	} {
		p := prefetch{handlers: c.handlers}
		require.Equal(t, c.handlers, p.size())
		p.answered(4 * time.Millisecond)
		for range 200 { // as when they all finish at one moment
			p.finish(c.job)
		}
		require.Equal(t, c.size, p.size(), c)
	}
}

func TestPrefetchNoticesASlowJobAtOnce(t *testing.T) {
	p := prefetch{handlers: 1}
	p.finish(time.Microsecond)
	require.Equal(t, 500, p.size())
	p.finish(2 * time.Second)
	require.Equal(t, 1, p.size())
}

func TestPrefetchDoesNotTakeOneLongWaitForTheLatency(t *testing.T) {
	var p prefetch
	p.answered(time.Millisecond)
	p.answered(time.Minute)
	require.Less(t, p.latency, 20*time.Millisecond)
	p.answered(time.Millisecond)
	require.Equal(t, time.Millisecond, p.latency)
}
