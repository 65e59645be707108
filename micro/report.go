package micro

import (
	"fmt"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/workers"
)

// maxUntold bounds the errors that wait behind a slow ErrorHandler.
const maxUntold = 1024

// report queues an error for the service's ErrorHandler. It never blocks.
//
// The service keeps a queue apart from the connection's events, so that an
// ErrorHandler there which waits in Shutdown does not hold up the service's end.
func (s *service) report(subject string, err error) {
	if s.config.ErrorHandler == nil {
		return
	}
	trouble := newNATSError(subject, err)
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.finished():
		return
	case s.untold.Len() == maxUntold:
		s.overflow++
		return
	}
	s.untold.Push(trouble)
	if !s.telling {
		s.telling = true
		s.holds++
		s.port.Go(s.tell)
	}
}

func (s *service) tell() {
	workers.Guard(func() {
		for trouble := s.nextUntold(); trouble != nil; trouble = s.nextUntold() {
			s.config.ErrorHandler(s, trouble)
		}
	}, func() {
		s.port.Report(workers.ErrGoexit)
		s.port.Go(s.tell)
	})
	s.release()
}

func (s *service) nextUntold() *NATSError {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.untold.Len() > 0:
		return s.untold.Pop()
	case s.overflow > 0:
		err := fmt.Errorf("%w: %d errors of service %s", hawser.ErrEventsDropped, s.overflow, s.config.Name)
		s.overflow = 0
		return newNATSError("", err)
	}
	s.telling = false
	return nil
}

func newNATSError(subject string, cause error) *NATSError {
	return &NATSError{Subject: subject, Description: cause.Error(), cause: cause}
}
