package micro

import (
	"errors"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/bridge"
	"github.com/hawser/hawser/internal/workers"
)

var errStopped = errors.New("the service has stopped")

// listen makes a subscription whose errors and end the service hears through t.
func (s *service) listen(subject string, h hawser.HandlerFunc, t *tap, opts ...hawser.HandleOption) error {
	if !s.hold() {
		return errStopped
	}
	t.Reported = func(err error) { s.report(subject, err) }
	t.Ended = s.release
	sub, err := s.nc.Handle(subject, h, append(opts, func(settings *bridge.Settings[*hawser.Msg]) error {
		settings.Tap = t
		return nil
	})...)
	if err != nil {
		s.release()
		return err
	}
	var missedStop bool
	s.locked(func() { s.subs, missedStop = append(s.subs, sub), s.stopped })
	if missedStop {
		drain(sub)
	}
	return nil
}

func (s *service) Stop() error {
	var subs []*hawser.Subscription
	s.locked(func() {
		subs, s.subs = s.subs, nil
		s.markStopped()
	})
	for _, sub := range subs {
		drain(sub)
	}
	return nil
}

func drain(sub *hawser.Subscription) {
	_ = sub.Drain() // it fails only if the connection has closed, which ends sub too
}

func (s *service) Stopped() (stopped bool) {
	s.locked(func() { stopped = s.stopped })
	return stopped
}

// member is a service as its connection sees it. The connection ends the
// subscriptions itself.
type member service

func (m *member) ConnDraining() { m.ConnClosed() }

func (m *member) ConnClosed() {
	s := (*service)(m)
	s.locked(s.markStopped)
}

// hold puts the DoneHandler off until release, unless the service has stopped.
func (s *service) hold() (held bool) {
	s.locked(func() {
		if held = !s.stopped; held {
			s.holds++
		}
	})
	return held
}

func (s *service) release() {
	s.locked(func() {
		s.holds--
		s.settle()
	})
}

// The methods below need s.mu.

func (s *service) markStopped() {
	if !s.stopped {
		s.stopped = true
		s.settle()
	}
}

func (s *service) finished() bool { return s.stopped && s.holds == 0 }

// settle finds the service finished only once, since no hold is taken after that.
func (s *service) settle() {
	if !s.finished() {
		return
	}
	onDone := s.onDone
	s.port.Go(func() {
		defer s.port.Leave((*member)(s))
		if onDone != nil {
			workers.Guard(func() { onDone(s) }, func() { s.port.Report(workers.ErrGoexit) })
		}
	})
}
