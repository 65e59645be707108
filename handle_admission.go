package hawser

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser/internal/wire"
)

// MaxQueue answers a request at once with a 503 if n others are waiting for a handler,
// so that its caller can try elsewhere. Such requests are counted in [Health]. A message
// that is no request waits within the pending limits, as usual. So does a request that
// cannot be answered, as while 8 MiB wait to be sent.
func MaxQueue(n int) HandleOption {
	return func(s *handleSettings) error {
		if n < 0 {
			return fmt.Errorf("%w: MaxQueue is %d, and cannot be negative", ErrInvalidArg, n)
		}
		s.MaxQueue = &n
		return nil
	}
}

var (
	errOverloaded = &ServiceError{Code: http.StatusServiceUnavailable, Description: "overloaded"}
	errExpired    = &ServiceError{Code: http.StatusGatewayTimeout, Description: "expired in the queue"}
)

// An admission decides which requests of Conn.Handle are worth handling.
type admission struct {
	bounded       bool
	queue, places int // that may wait, and be handled at once
	running       atomic.Int64
}

// admitLocked looks at a message as it arrives, and reports whether it is to wait.
func (s *Subscription) admitLocked(m *Msg) bool {
	a := s.admission
	if a.bounded && s.pending.count+int(a.running.Load())-a.places >= a.queue && s.nc.answerOverloaded(m.Reply) {
		s.delivered++
		s.skip(&s.nc.rejected, errOverloaded)
		return false
	}
	if s.nc.opts.PropagateDeadlines {
		s.takeDeadline(m)
	}
	return true
}

// maxRefusalBacklog bounds the unsent bytes behind which a refusal is queued, since it cannot wait for room.
const maxRefusalBacklog = 8 << 20

// answerOverloaded reports whether it has queued the answer.
func (nc *Conn) answerOverloaded(reply string) bool {
	if !isRequest(reply) || !wire.IsSubject(reply) || nc.out.Stats().Unsent >= maxRefusalBacklog {
		return false
	}
	header, _ := wire.AppendHeader(nil, errOverloaded.replyTo(reply).Header) // our own, and valid
	return nc.out.PublishOnLink(&wire.Pub{Subject: reply, Header: header}) == nil
}

func (s *Subscription) skip(count *atomic.Uint64, reason error) {
	if count.Add(1); s.observer != nil {
		countFailure(s.observer, reason)
	}
}

// runAdmitted calls h within the caller's deadline, unless that has passed.
func (s *Subscription) runAdmitted(ctx context.Context, h HandlerFunc, m *Msg) error {
	if s.admission == nil {
		return h(ctx, m)
	}
	s.admission.running.Add(1)
	defer s.admission.running.Add(-1)
	if m.caller == nil || m.caller.deadline.IsZero() {
		return h(ctx, m)
	}
	if time.Until(m.caller.deadline) <= 0 {
		s.skip(&s.nc.expired, errExpired)
		return nil
	}
	ctx, cancel := context.WithDeadline(ctx, m.caller.deadline)
	defer cancel()
	return h(ctx, m)
}
