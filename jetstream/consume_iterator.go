package jetstream

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hawser/hawser"
)

// MessagesContext iterates over the messages of a consumer. It is safe for
// concurrent use. The connection's Shutdown waits until its buffer has been read,
// and the last message has been acknowledged or Next is called again.
type MessagesContext interface {
	// Next waits for a message, by default without limit.
	//
	// After a timeout, ErrNoHeartbeat or ErrMaxBytesExceeded it may be called
	// again. If the consumer is gone, it says so once. From then on, and after
	// Stop or Drain, its error matches ErrMsgIteratorClosed.
	Next(opts ...NextOpt) (Msg, error)
	// Stop ends the iteration and discards the buffered messages, which the
	// server delivers again after their AckWait.
	Stop()
	// Drain ends the iteration after the messages that are buffered or on their way.
	Drain()
}

// NextOpt bounds one call of [MessagesContext.Next].
type NextOpt interface{ configureNext(nextOpts) nextOpts }

type nextOpts struct {
	ctx     context.Context
	timeout time.Duration

	hasContext, hasTimeout bool
}

func (o nextOpts) configureNext(all nextOpts) nextOpts {
	if o.hasContext {
		all.ctx, all.hasContext = o.ctx, true
	} else {
		all.timeout, all.hasTimeout = o.timeout, true
	}
	return all
}

func (o nextOpts) check() error {
	switch {
	case o.hasTimeout && o.timeout <= 0:
		return invalidOption("timeout value must be greater than 0")
	case !o.hasContext:
		return nil
	case o.hasTimeout:
		return invalidOption("cannot specify both NextMaxWait and NextContext")
	case o.ctx == nil:
		return hawser.ErrInvalidContext
	}
	return o.ctx.Err()
}

// NextMaxWait makes Next give up with hawser.ErrTimeout after so long.
func NextMaxWait(timeout time.Duration) NextOpt { return nextOpts{timeout: timeout, hasTimeout: true} }

// NextContext makes Next give up when ctx ends. It excludes [NextMaxWait].
func NextContext(ctx context.Context) NextOpt { return nextOpts{ctx: ctx, hasContext: true} }

var errIteratorConnClosed = fmt.Errorf("%w: %w", ErrMsgIteratorClosed, errors.Join(ErrConnectionClosed, hawser.ErrConnectionClosed))

// asIterator makes s one that Next reads. Trouble that stalls it is told there.
func (s *session) asIterator(tellSilence, awaitsAcks bool) {
	s.dormant, s.awaitsAcks = true, awaitsAcks
	s.onError = func(_ ConsumeContext, err error) {
		if err != ErrMaxBytesExceeded && (err != ErrNoHeartbeat || !tellSilence) {
			s.reportToConn(err)
			return
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.notice = err
		s.signal()
	}
}

func (s *session) Next(opts ...NextOpt) (Msg, error) {
	var o nextOpts
	for _, opt := range opts {
		if opt != nil {
			o = opt.configureNext(o)
		}
	}
	if err := o.check(); err != nil {
		return nil, err
	}
	var (
		cancelled <-chan struct{}
		expired   <-chan time.Time
	)
	if o.ctx != nil {
		cancelled = o.ctx.Done()
	}
	for {
		if m, err := s.poll(); m != nil || err != nil {
			return m, err
		}
		if o.timeout > 0 && expired == nil {
			expired = time.After(o.timeout)
		}
		select {
		case <-s.ready:
		case <-s.done:
		case <-cancelled:
			return nil, o.ctx.Err()
		case <-expired:
			return nil, hawser.ErrTimeout
		}
	}
}

// poll returns neither a message nor an error if it would have to wait.
func (s *session) poll() (Msg, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dormant = false
	m := s.take()
	if s.awaitsAcks {
		s.unacked = m
	}
	s.settle()
	if s.queue.Len() > 0 || s.stopped {
		s.signal() // for the next caller that waits
	}
	var err error
	switch over := s.stopped || s.ended; {
	case m != nil:
		s.notice = nil // the trouble has passed
		return m, nil
	case !over:
		err, s.notice = s.notice, nil
	case s.endErr == hawser.ErrConnectionClosed:
		err = errIteratorConnClosed
	case s.endErr != nil:
		err, s.endErr = s.endErr, nil
	default:
		err = ErrMsgIteratorClosed
	}
	return nil, err
}

func (s *session) acked(m *message) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.unacked == m {
		s.unacked = nil
		s.settle()
	}
}
