package consume

import "time"

const (
	// A buffer holds what the application handles in so many round trips of a pull, and
	// in prefetchMargin, which covers a busy server. More is asked for at half of that.
	prefetchRoundTrips = 4
	prefetchMargin     = 50 * time.Millisecond

	// maxPullLatency bounds a measurement, since a pull also waits for MaxAckPending or a pause.
	maxPullLatency = time.Second
)

// A prefetch sizes a buffer by the application's rate and the time that a pull takes,
// so that messages wait at the server, where their AckWait does not run and other
// instances can have them. It does no I/O. The zero value allows one message.
type prefetch struct {
	handlers   int           // as in Plan
	ahead      int           // messages beyond those that are being handled
	perMessage time.Duration // that one handler takes; 0 until it is measured
	latency    time.Duration // from a request to its first message; likewise

	busySince time.Time     // the start of the present measurement; zero while the application is idle
	finished  int           // since then
	spent     time.Duration // on those, if the application times its calls
}

// size returns how many messages to hold or have outstanding.
func (p *prefetch) size() int { return max(p.handlers, 1) + p.ahead }

// step takes the number of messages that the application has just finished, and whether it
// has any now. It reads the clock only a few times for each buffer's worth.
func (p *prefetch) step(finished int, busy bool, now func() time.Time) {
	p.finished += finished
	switch {
	case p.busySince.IsZero() && busy:
		p.busySince = now()
	case p.finished > 0 && (!busy || p.finished >= p.ahead/8):
		end := now()
		p.measure(end.Sub(p.busySince) / time.Duration(p.finished))
		p.busySince, p.finished = end, 0
	}
	if !busy {
		p.busySince = time.Time{}
	}
}

// finish is step for one of several handlers, which says how long its message has taken.
func (p *prefetch) finish(took time.Duration) {
	p.finished++
	p.spent += took
	if p.finished >= p.ahead/8 || p.spent >= prefetchMargin {
		p.measure(p.spent / time.Duration(p.finished))
		p.finished, p.spent = 0, 0
	}
}

func (p *prefetch) measure(perMessage time.Duration) {
	if p.perMessage > 0 {
		perMessage = (p.perMessage + perMessage) / 2
	}
	p.perMessage = max(perMessage, 1)
	p.resize()
}

// answered takes the time in which a request was answered by a consumer that had messages.
// The estimate rises slowly, since other instances may have taken them first.
func (p *prefetch) answered(took time.Duration) {
	if p.latency > 0 {
		took = min(took, 2*p.latency+prefetchMargin/prefetchRoundTrips)
	}
	p.latency = min(took, maxPullLatency)
	p.resize()
}

// resize rounds up, unless a message takes so long that the wait for the next hardly counts.
func (p *prefetch) resize() {
	span := prefetchRoundTrips*p.latency + prefetchMargin
	p.ahead = 0
	if p.perMessage > 0 && p.perMessage <= 10*span {
		all := span * time.Duration(max(p.handlers, 1))
		p.ahead = int(min((all+p.perMessage*9/10)/p.perMessage, defaultMaxMsgs-1))
	}
}
