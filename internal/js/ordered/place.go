package ordered

import (
	"context"
	"fmt"
	"slices"
	"time"
)

// A cluster puts each consumer on a random replica, even one that is behind or
// has died. The only way to choose is to make another.
const (
	maxPlacements = 40
	// placementTimeout is the least that a create is given before its node is taken for dead.
	placementTimeout = 250 * time.Millisecond

	minHeartbeat = 100 * time.Millisecond // that a server accepts
)

var errMisplaced = fmt.Errorf("%w: no consumer was placed on a replica that is up to date", errUnsettled)

// place creates the next consumer, on a replica that can serve it.
func (e *Engine) place(ctx context.Context, limit time.Duration, s *Stream) (Consumer, error) {
	spec := e.specFor(s)
	create := func(ctx context.Context) (Consumer, error) {
		consumer, err := e.source.Open(ctx, spec)
		e.afterBreak = e.afterBreak || consumer.AfterBreak
		return consumer, err
	}
	if !s.Replicated() {
		return within(ctx, e, limit, create)
	}

	// An interest stream's consumer has replicas of its own, which need an election.
	timeout, waited := placementLimit(s, limit), time.Duration(0)
	if s.Interest {
		timeout = limit
	}
	for range maxPlacements {
		consumer, err := within(ctx, e, min(timeout, limit), create)
		switch {
		case err == nil && e.suits(s, consumer):
			return consumer, nil
		case err == nil:
		case err != errUnanswered || waited+timeout >= limit:
			return Consumer{}, err
		default:
			waited += timeout
			if !slices.ContainsFunc(s.Followers, func(f Follower) bool { return f.Silent }) {
				timeout *= 2 // the cluster may just be busy
			}
		}
		e.source.Retire()
	}
	return Consumer{}, errMisplaced
}

// placementLimit returns how long a create on s, which may be nil, has at first.
func placementLimit(s *Stream, limit time.Duration) time.Duration {
	var latency time.Duration
	if s != nil {
		latency = s.Latency
	}
	return min(max(placementTimeout, 8*latency, limit/8), limit)
}

// specFor describes the next consumer of s, which may be nil.
func (e *Engine) specFor(s *Stream) Spec {
	spec := Spec{Position: e.cursor.position(), Stream: s, Heartbeat: e.heartbeatFor(s)}
	if scan := e.ScanInterval(s); scan > 0 && spec.Heartbeat > 0 {
		spec.Heartbeat = min(spec.Heartbeat, scan)
	}
	return spec
}

// heartbeatFor returns the heartbeat by which the silence of a consumer of s is measured.
func (e *Engine) heartbeatFor(s *Stream) time.Duration {
	if s.Replicated() && e.cfg.ReplicatedHeartbeat > 0 {
		return e.cfg.ReplicatedHeartbeat
	}
	return e.cfg.Heartbeat
}

// ScanInterval returns how often a consumer of s should send a heartbeat, whatever its silence
// may last, or 0 for no need. Only heartbeats keep the cursor of a filtered reader ahead
// of a tight limit, and a new consumer would take what that has passed for missed.
func (e *Engine) ScanInterval(s *Stream) time.Duration {
	if s == nil || s.retention() == 0 || e.cfg.Unfiltered || e.cfg.GonePolicy == ReportNoneGone {
		return 0
	}
	return max(s.retention()/8, minHeartbeat)
}

// suits reports whether c runs where it may be read. A follower of an interest stream
// has dropped for good what was published before it learned of the read's consumer.
func (e *Engine) suits(s *Stream, c Consumer) bool {
	i := slices.IndexFunc(s.Followers, func(f Follower) bool { return f.Name == c.Server })
	needsLeader := s.Interest || e.cursor.needsLeader() || e.cfg.GonePolicy != ReportNoneGone && e.cursor.missed.needsLeader(s, c)
	return i < 0 || !s.Followers[i].Behind && !needsLeader
}
