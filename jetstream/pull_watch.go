package jetstream

import (
	"context"
	"time"
)

// expiryGrace is how late the server may be in saying that a request has ended.
const expiryGrace = time.Second

// watch returns why the pull has stopped asking: nil if the session wants no more.
func (p *pull) watch() error {
	timer := time.NewTimer(p.untilSilent())
	defer timer.Stop()
	for {
		select {
		case err := <-p.result:
			return err
		case <-p.s.wanted.Done():
			return nil
		case <-timer.C:
		}
		if p.untilSilent() <= 0 {
			// As Silence.Outlasts, except that a fetch cannot wait out an outage.
			ctx, cancel := p.s.wanted, context.CancelFunc(func() {})
			if p.plan.isFetch() {
				ctx, cancel = context.WithTimeout(ctx, expiryGrace)
			}
			linkErr := p.s.js.port.Sync(ctx)
			cancel()
			p.giveUpIfSilent(linkErr == nil)
		}
		timer.Reset(p.untilSilent())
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
