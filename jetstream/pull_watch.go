package jetstream

import (
	"context"
	"time"
)

const (
	// expiryGrace is how late the server may be in saying that a request has ended.
	expiryGrace = time.Second
	// A fetch has a deadline to keep, and allows less. The server always gets
	// minFetchWait in all, so that a short fetch does not fail on a busy machine.
	fetchGrace   = 250 * time.Millisecond
	minFetchWait = 750 * time.Millisecond
)

// watch returns why the pull has stopped asking: nil if the session wants no more.
func (p *pull) watch() error {
	timer := time.NewTimer(p.untilSilent())
	defer timer.Stop()
	waiting := p.s.wanted
	if p.wish.isFetch() {
		var cancel context.CancelFunc
		waiting, cancel = p.s.js.fetchContext(waiting, &p.wish)
		defer cancel()
	}
	for {
		select {
		case err := <-p.result:
			return err
		case <-waiting.Done():
			if p.s.wanted.Err() != nil {
				return nil
			}
			return p.endOverdue()
		case <-timer.C:
		}
		// A backlog may hold up the sign of life. Only a fetch cannot wait out an outage.
		switch {
		case p.untilSilent() > 0:
		case p.wish.isFetch():
			p.giveUpIfSilent(p.s.js.backlog(waiting, expiryGrace))
		default:
			p.giveUpIfSilent(p.s.js.port.Sync(waiting) == nil)
		}
		timer.Reset(p.untilSilent())
	}
}

// fetchContext ends fetchGrace after the deadline of a fetch, or later if its
// messages are still crossing a slow link.
func (js *client) fetchContext(parent context.Context, plan *pullPlan) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(parent)
	grace := max(fetchGrace, minFetchWait-plan.expiry)
	timer := time.AfterFunc(time.Until(plan.deadline), func() {
		defer cancel()
		overdue, stop := js.withReplyTimeout(ctx, grace+2*min(js.nc.Health().RTT, expiryGrace))
		defer stop()
		<-overdue.Done()
	})
	return ctx, func() {
		timer.Stop()
		cancel()
	}
}

// endOverdue ends a fetch whose server has not. That is an error unless the
// consumer's heartbeats have shown that it lives.
func (p *pull) endOverdue() error {
	p.s.mu.Lock()
	defer p.s.mu.Unlock()
	if p.worked && p.plan.heartbeat > 0 && p.silence.Left() > 0 {
		p.end(nil)
	} else {
		p.end(ErrNoHeartbeat)
	}
	select {
	case err := <-p.result:
		return err
	default: // it was halted
		return nil
	}
}

func (p *pull) giveUpIfSilent(linkWorks bool) {
	p.s.mu.Lock()
	defer p.s.mu.Unlock()
	switch {
	case p.owed.msgs == 0 || p.silence.Left() > 0 || p.s.wanted.Err() != nil:
	case p.plan.noWait && linkWorks:
		p.end(nil) // a consumer that is paused or at MaxAckPending does not answer
	default:
		p.end(ErrNoHeartbeat)
	}
}

// untilSilent returns when to look again, which is no later than any deadline
// that is set meanwhile.
func (p *pull) untilSilent() time.Duration {
	p.s.mu.Lock()
	defer p.s.mu.Unlock()
	wait := patienceFor(p.last.Heartbeat)
	if p.owed.msgs > 0 && !p.over {
		wait = min(wait, p.silence.Left())
	}
	return wait
}

// patienceFor is two heartbeats, and a little for one that is just on time.
func patienceFor(heartbeat time.Duration) time.Duration {
	if heartbeat == 0 {
		return expiryGrace
	}
	return 2*heartbeat + min(heartbeat/2, expiryGrace/2)
}
