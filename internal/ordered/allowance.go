package ordered

import "time"

const (
	minAttempt = 2 * time.Second
	maxAttempt = 30 * time.Second
	longEvery  = 4
)

// An allowance gives each attempt of one recovery its time. A slow link or
// server needs ever more of it. But a cluster goes on placing consumers on a
// node that has died, and then only trying again soon helps.
type allowance struct {
	timeouts int
	longest  time.Duration
}

// afterTimeout returns the next attempt's time. If the consumer was made, its
// deliveries have held up the last reply, which shows a slow link. Otherwise the
// cause is unknown.
func (a *allowance) afterTimeout(consumerMade bool) time.Duration {
	a.timeouts++
	if !consumerMade && a.timeouts%longEvery != longEvery-1 {
		return minAttempt
	}
	a.longest = min(2*max(a.longest, minAttempt), maxAttempt)
	return a.longest
}
