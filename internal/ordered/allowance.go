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
	timeouts  int
	doublings int
	long      bool // the next attempt gets the doubled time
}

func (a *allowance) next() time.Duration {
	if !a.long {
		return minAttempt
	}
	return min(minAttempt<<a.doublings, maxAttempt)
}

// ranOut notes a timeout. If the consumer was made, its deliveries have held up
// the last reply, which shows a slow link. Otherwise the cause is unknown.
func (a *allowance) ranOut(consumerMade bool) {
	a.timeouts++
	a.long = consumerMade || a.timeouts%longEvery == longEvery-1
	if a.long && a.next() < maxAttempt {
		a.doublings++
	}
}
