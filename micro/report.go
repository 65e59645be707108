package micro

import (
	"fmt"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/workers"
)

// maxUnreported bounds the errors that wait behind a slow ErrorHandler.
const maxUnreported = 1024

// report queues an error for the service's ErrorHandler. It never blocks.
//
// The service keeps a queue apart from the connection's events, so that an
// ErrorHandler there which waits in Shutdown does not hold up the service's end.
func (s *service) report(subject string, err error) {
	if s.config.ErrorHandler == nil {
		return
	}
	e := newNATSError(subject, err)
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.finishedLocked():
	case len(s.unreported.WaitingLocked()) == maxUnreported:
		s.overflow++
		if s.overflow == 1 {
			s.holds++ // for the error that will count them
		}
	default:
		s.holds++
		s.unreported.PushLocked(e)
	}
}

func (s *service) initReports() {
	s.unreported = workers.Serial[*NATSError]{
		Mu: &s.mu, Go: s.conn.Workers().Go, Done: s.reportedLocked, Overflow: s.overflowLocked,
		Run: func(e *NATSError) { s.config.ErrorHandler(s, e) },
	}
}

func (s *service) reportedLocked(_ *NATSError, goexit bool) {
	if goexit {
		s.conn.Report(workers.ErrGoexit) // it only queues an event, so it is safe under s.mu
	}
	s.releaseLocked()
}

// overflowLocked returns the error that counts the dropped ones, once the rest are reported.
func (s *service) overflowLocked() (*NATSError, bool) {
	if s.overflow == 0 || len(s.unreported.WaitingLocked()) > 0 {
		return nil, false
	}
	err := fmt.Errorf("%w: %d errors of service %s", hawser.ErrEventsDropped, s.overflow, s.config.Name)
	s.overflow = 0
	return newNATSError("", err), true
}

func newNATSError(subject string, cause error) *NATSError {
	return &NATSError{Subject: subject, Description: cause.Error(), cause: cause}
}
