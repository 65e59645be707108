package jetstream

import (
	"context"
	"sync/atomic"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/backoff"
)

// namedConsumer is a pull consumer that the application manages.
type namedConsumer struct {
	consumerHandle
	pullAPI
	pin atomic.Pointer[string] // given by a consumer that has pinned this client
}

func (js *client) newConsumer(info *ConsumerInfo) Consumer {
	c := new(namedConsumer)
	c.consumerHandle.js, c.pullAPI = js, pullAPI{js, c}
	c.info.Store(info)
	return c
}

func (c *namedConsumer) run(s *session, plan pullPlan) error {
	return s.start(func() func() error {
		p := s.startPull(c.CachedInfo(), plan, &c.pin, nil)
		if plan.isFetch() {
			return func() error { return s.fetchOutcome(c.fetchOnce(s, p)) }
		}
		return func() error { return c.keepPulling(s, p) }
	})
}

// fetchOnce waits for a link only if it has not had one, or left it on purpose.
func (c *namedConsumer) fetchOnce(s *session, p *pull) (err error) {
	defer func() { p.finish(err != nil) }()
	for {
		err = p.watch()
		s.mu.Lock()
		cutOff := p.asked > p.stale && !p.moved
		s.mu.Unlock()
		if err != hawser.ErrDisconnected || cutOff {
			return err
		}
		ctx, cancel := context.WithDeadline(s.wanted, p.wish.deadline)
		err = s.js.port.Sync(ctx)
		cancel()
		if err != nil {
			return hawser.ErrDisconnected
		}
		p.begin(c.CachedInfo())
	}
}

func (c *namedConsumer) keepPulling(s *session, p *pull) error {
	defer p.finish(false)
	for failures := 0; ; failures++ {
		err := p.watch()
		if p.hasWorked() || err == hawser.ErrDisconnected {
			failures = 0
		}
		switch {
		case s.wanted.Err() != nil:
			return nil
		case isTerminal(err):
			return err
		case err == hawser.ErrDisconnected: // the connection has told of it
		case err == ErrConsumerLeadershipChanged, err == ErrServerShutdown, err == ErrPinIDMismatch, err == ErrMaxBytesExceeded:
			s.report(err)
		case c.isGone(s.wanted):
			return ErrConsumerDeleted
		case s.wanted.Err() == nil:
			s.report(err)
		}
		if backoff.Wait(s.wanted, failures) != nil || s.js.port.Sync(s.wanted) != nil {
			return nil
		}
		p.begin(c.CachedInfo())
	}
}
