package micro

import (
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/handler"
	"github.com/hawser/hawser/internal/workers"
)

const discoveryRetryWait = time.Second

var errStopped = errors.New("the service has stopped")

// listen makes a subscription whose errors and end the service receives through t.
// If the server has no room for a discovery subscription, it is made again.
func (s *service) listen(subject string, h hawser.HandlerFunc, t *observer, opts ...hawser.HandleOption) error {
	if !s.hold() {
		return errStopped
	}
	var (
		sub     *hawser.Subscription
		refused atomic.Bool
	)
	listed := make(chan struct{})
	defer close(listed)
	t.Reported = func(err error) {
		refused.Store(err == hawser.ErrMaxSubscriptionsExceeded)
		s.report(subject, err)
	}
	t.Ended = func() {
		s.release()
		if t.Bare && refused.Load() {
			<-listed
			s.listenAgain(sub, h)
		}
	}
	sub, err := s.nc.Handle(subject, h, append(opts, func(settings *handler.Settings[*hawser.Msg]) error {
		settings.Observer = t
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

func (s *service) listenAgain(refused *hawser.Subscription, h hawser.HandlerFunc) {
	s.locked(func() {
		s.subs = slices.DeleteFunc(s.subs, func(sub *hawser.Subscription) bool { return sub == refused })
	})
	time.AfterFunc(discoveryRetryWait, func() {
		_ = s.listen(refused.Subject, h, &observer{Bare: true}) // it fails only once the service or its connection has ended
	})
}

func (s *service) Stop() error {
	var subs []*hawser.Subscription
	s.locked(func() {
		subs, s.subs = s.subs, nil
		s.markStoppedLocked()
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
	s.locked(s.markStoppedLocked)
}

// hold puts the DoneHandler off until release, unless the service has stopped.
func (s *service) hold() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.stopped {
		s.holds++
	}
	return !s.stopped
}

func (s *service) release() { s.locked(s.releaseLocked) }

func (s *service) releaseLocked() {
	s.holds--
	s.finishIfDoneLocked()
}

func (s *service) markStoppedLocked() {
	if !s.stopped {
		s.stopped = true
		s.finishIfDoneLocked()
	}
}

func (s *service) finishedLocked() bool { return s.stopped && s.holds == 0 }

// finishIfDoneLocked finds the service finished only once, since no hold is taken after that.
func (s *service) finishIfDoneLocked() {
	if !s.finishedLocked() {
		return
	}
	onDone := s.onDone
	s.conn.Workers().Go(func() {
		defer s.conn.Leave((*member)(s))
		if onDone != nil {
			workers.Guard(func() { onDone(s) }, func() { s.conn.Report(workers.ErrGoexit) })
		}
	})
}
