package jetstream

import (
	"cmp"
	"context"
	"math"
	"time"

	"github.com/hawser/hawser"
)

// MessageBatch is the outcome of a fetch.
type MessageBatch interface {
	// Messages returns a channel that is closed when the fetch is over. It has
	// room for the whole batch, so nothing leaks if it is not read.
	Messages() <-chan Msg
	// Error says, once the channel is closed, what cut the fetch short. Running
	// out of time or of messages is no error; a dead link or consumer is.
	Error() error
}

func (s *session) Messages() <-chan Msg { return s.batch }

func (s *session) Error() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.endErr
}

// fetchOutcome explains a fetch that was ended from outside.
func (s *session) fetchOutcome(err error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.held.msgs == cap(s.batch):
		return nil
	case s.alive.Err() != nil:
		return s.alive.Err()
	case s.wanted.Err() != nil:
		return hawser.ErrConnectionDraining
	}
	return err
}

// FetchOpt configures one fetch.
type FetchOpt func(*pullRequest) error

// pullRequest is what one fetch asks for.
type pullRequest struct {
	pullPlan
	ctx context.Context
}

// FetchMaxWait bounds the wait for the batch to fill; 30 seconds by default.
func FetchMaxWait(timeout time.Duration) FetchOpt {
	return func(r *pullRequest) error { return positive(&r.expiry, timeout, "timeout value") }
}

// FetchContext ends the fetch with ctx. Its deadline takes the place of
// [FetchMaxWait]: the fetch then ends a little earlier, without an error.
func FetchContext(ctx context.Context) FetchOpt {
	return func(r *pullRequest) error {
		if r.ctx = ctx; ctx == nil {
			return hawser.ErrInvalidContext
		}
		return nil
	}
}

// FetchHeartbeat is how often an idle consumer must show that it lives. After
// two missed ones the fetch ends with [ErrNoHeartbeat]. It is at most half of
// the wait; by default five seconds, for a wait of ten or more.
func FetchHeartbeat(hb time.Duration) FetchOpt {
	return func(r *pullRequest) error { return positive(&r.heartbeat, hb, "heartbeat value") }
}

// FetchMaxBytes also bounds a Fetch by the bytes of its messages, subjects and
// headers included. FetchBytes and Next refuse it.
func FetchMaxBytes(maxBytes int) FetchOpt {
	return func(r *pullRequest) error { return positive(&r.buffer.bytes, maxBytes, "max bytes") }
}

// FetchPriorityGroup is [PullPriorityGroup] for a fetch.
func FetchPriorityGroup(group string) FetchOpt {
	return func(r *pullRequest) error {
		r.priority.Group = group
		return nil
	}
}

// FetchMinPending is [PullMinPending] for a fetch.
func FetchMinPending(min int64) FetchOpt {
	return func(r *pullRequest) error { return positive(&r.priority.MinPending, min, "min pending") }
}

// FetchMinAckPending is [PullMinAckPending] for a fetch.
func FetchMinAckPending(min int64) FetchOpt {
	return func(r *pullRequest) error { return positive(&r.priority.MinAckPending, min, "min ack pending") }
}

// FetchPrioritized is [PullPrioritized] for a fetch.
func FetchPrioritized(priority uint8) FetchOpt {
	return func(r *pullRequest) error {
		r.priority.Priority = priority
		return nil
	}
}

// minDelivery is below the size of any delivery, with its ack subject.
const minDelivery = 32

// newFetch plans a fetch of so many messages or, if bytes is set, bytes.
func newFetch(size amount, allowMaxBytes bool, opts []FetchOpt) (*pullRequest, error) {
	r := new(pullRequest)
	if err := apply(r, opts); err != nil {
		return nil, err
	}
	switch {
	case size.msgs <= 0 || size.bytes < 0:
		return nil, invalidOption("the size of a fetch must be greater than 0")
	case r.buffer.bytes > 0 && !allowMaxBytes:
		return nil, invalidOption("FetchMaxBytes is only supported by Fetch")
	case r.ctx == nil:
		r.ctx = context.Background()
	case r.expiry > 0:
		return nil, invalidOption("cannot specify both FetchContext and FetchMaxWait")
	case r.ctx.Err() != nil:
		return nil, r.ctx.Err()
	}
	if deadline, ok := r.ctx.Deadline(); ok {
		// The server's word that the time is up should arrive before ctx ends.
		left := time.Until(deadline)
		r.expiry = max(left-min(left/10, time.Second), 1)
	}
	r.expiry = cmp.Or(r.expiry, DefaultExpires)
	r.deadline = time.Now().Add(r.expiry)
	r.buffer = amount{min(size.msgs, maxBatch), max(size.bytes, r.buffer.bytes)}
	if r.buffer.bytes > 0 {
		r.buffer.msgs = min(r.buffer.msgs, r.buffer.bytes/minDelivery+1)
	}
	r.low = amount{math.MaxInt, math.MaxInt}
	if r.expiry < 2*defaultHeartbeat {
		return r, r.completeHeartbeat(0)
	}
	return r, r.completeHeartbeat(defaultHeartbeat)
}
