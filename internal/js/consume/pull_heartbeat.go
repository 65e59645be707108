package consume

import (
	"cmp"
	"context"
	"time"

	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/wire"
)

const (
	// expiryGrace is how late the server may be in saying that a request has ended.
	expiryGrace = time.Second
	// A fetch has a deadline to keep, and allows less. The server always gets
	// minFetchWait in all, so that a short fetch does not fail on a busy machine.
	fetchGrace   = 250 * time.Millisecond
	minFetchWait = 750 * time.Millisecond
)

// await waits for done, for as long as the call may.
func (p *pull) await(done <-chan struct{}) {
	var deadline <-chan time.Time
	if p.requested.isFetch() {
		deadline = time.After(time.Until(p.requested.deadline))
	}
	select {
	case <-done:
	case <-deadline:
	case <-p.b.drainCtx.Done():
	}
}

// watch returns why the pull has stopped asking: nil if the buffer wants no more.
func (p *pull) watch() error {
	timer := time.NewTimer(p.untilSilent())
	defer timer.Stop()
	waiting := p.b.drainCtx
	if p.requested.isFetch() {
		var cancel context.CancelFunc
		waiting, cancel = p.b.js.fetchContext(waiting, &p.requested)
		defer cancel()
	}
	var checkDue <-chan struct{}
	if p.engine != nil {
		checkDue = p.engine.Wake()
	}
	for {
		select {
		case err := <-p.result:
			return err
		case <-checkDue:
			p.engine.Check(waiting)
			p.b.queue.Lock()
			p.endIfResetIsDueLocked()
			p.b.queue.Unlock()
			continue
		case <-waiting.Done():
			if p.b.drainCtx.Err() != nil {
				return nil
			}
			return p.endOverdue()
		case <-timer.C:
		}
		p.keepConsumerActive()
		// A backlog may hold up the sign of life. Only a fetch cannot wait out an outage.
		switch {
		case p.untilSilent() > 0:
		case p.requested.isFetch():
			p.giveUpIfSilent(p.b.js.Conn.AwaitBacklog(waiting, expiryGrace))
		default:
			p.giveUpIfSilent(p.b.js.Conn.RoundTrip(waiting) == nil)
		}
		timer.Reset(p.untilSilent())
	}
}

// fetchContext ends fetchGrace after the deadline of a fetch, or later if its
// messages are still crossing a slow link.
func (js *Client) fetchContext(parent context.Context, plan *Plan) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(parent)
	grace := max(fetchGrace, minFetchWait-plan.Expiry)
	timer := time.AfterFunc(time.Until(plan.deadline), func() {
		defer cancel()
		overdue, stop := js.WithReplyTimeout(ctx, grace)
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
	p.b.queue.Lock()
	defer p.b.queue.Unlock()
	if p.worked && p.effective.Heartbeat > 0 && p.silence.Left() > 0 && !p.account.isOwed() {
		p.endLocked(nil)
	} else {
		p.endLocked(p.b.js.Err.NoHeartbeat)
	}
	select {
	case err := <-p.result:
		return err
	default: // it was halted
		return nil
	}
}

func (p *pull) giveUpIfSilent(linkWorks bool) {
	p.b.queue.Lock()
	defer p.b.queue.Unlock()
	switch {
	case p.account.isSettled() || p.silence.Left() > 0 || p.b.drainCtx.Err() != nil:
	case p.account.isOwed() && p.effective.isFetch() && p.last.Heartbeat == 0:
		p.silence.Allow(expiryGrace) // messages wait for a quorum, and the deadline bounds that
	case p.effective.NoWait && linkWorks:
		p.endLocked(nil) // a consumer that is paused or at MaxAckPending does not answer
	default:
		p.endLocked(p.b.js.Err.NoHeartbeat)
	}
}

// untilSilent returns when to look again, which is no later than any deadline
// that is set meanwhile.
func (p *pull) untilSilent() time.Duration {
	p.b.queue.Lock()
	defer p.b.queue.Unlock()
	wait := silenceTimeout(p.last.Heartbeat)
	if !p.account.isSettled() && !p.over {
		wait = min(wait, p.silence.Left())
	}
	if threshold := p.inactiveThreshold(); threshold > 0 {
		wait = min(wait, threshold/3)
	}
	return wait
}

// inactiveThreshold returns after how long the server deletes a consumer from which a
// prefetch holds requests back, or 0.
func (p *pull) inactiveThreshold() time.Duration {
	if p.b.prefetch == nil {
		return 0
	}
	return p.b.consumer.CachedInfo().Config.InactiveThreshold
}

// keepConsumerActive stands in for the request that a larger buffer would have open while
// a slow handler runs. Any ack counts as activity, and this one names no message.
func (p *pull) keepConsumerActive() {
	p.b.queue.Lock()
	defer p.b.queue.Unlock()
	if p.inactiveThreshold() > 0 && p.account.isSettled() && p.ackPrefix != "" {
		_ = p.b.js.Conn.Send(wire.Pub{Subject: p.ackPrefix + "1.0.0.0.0", Data: api.ProgressBody}) // the connection reports a lost link
	}
}

func silenceTimeout(heartbeat time.Duration) time.Duration {
	return cmp.Or(api.HeartbeatTimeout(heartbeat), expiryGrace)
}
