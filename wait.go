package hawser

import "time"

// awaitUpTo returns when either channel is closed or the limit has passed.
func (nc *Conn) awaitUpTo(limit time.Duration, one, other <-chan struct{}) {
	timer := nc.timers.Start(limit)
	defer nc.timers.Stop(timer)
	select {
	case <-one:
	case <-other:
	case <-timer.C:
	}
}

// closesBefore waits for either channel, and prefers the first.
func closesBefore(wanted, other <-chan struct{}) bool {
	select {
	case <-wanted:
		return true
	case <-other:
		return isClosed(wanted)
	}
}

func isClosed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

// offer sends v if that does not block.
func offer[T any](ch chan<- T, v T) bool {
	select {
	case ch <- v:
		return true
	default:
		return false
	}
}
