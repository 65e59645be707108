package kv

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/wait"
)

// ErrLeaseLost is why a term ends when its lease cannot be renewed in time.
var ErrLeaseLost = errors.New("nats: the lease was lost")

// released is the data of the delete marker with which a holder gives its key up.
const released = "released"

// fenceHeader carries the fence from term to term, which keeps it rising where the
// servers' clocks do not. It is no part of the value, since a release has none.
const fenceHeader = "Hawser-Fence"

// leaseValue is what the key holds.
type leaseValue struct {
	ID     string `json:"id"`
	Millis int64  `json:"ttl_ms"`
}

// A lease is one candidate's claim on a key. It needs no expiry in the server and no common
// clock: the holder counts the TTL from before its write, and a rival from after it has
// seen that write. Each write expects the revision before it, so a stale read can only fail.
//
// One goroutine uses it at a time.
type lease struct {
	*Bucket
	key   string
	ttl   time.Duration
	id    string
	value []byte

	watched observation               // optional; a rival's TTL then counts from there
	expires atomic.Pointer[time.Time] // while it is kept

	revision uint64 // the latest of its own that it knows of
	fence    uint64 // of its term; between terms, the highest that any may have had
	written  bool   // the key may name it
	failing  bool   // the ErrorHandler has received one of the present run of failures
}

// An observation says that a key had a revision by some time.
type observation struct {
	revision uint64
	at       time.Time
}

// LeaseTTL returns the TTL that a lease has in b, if it is asked to have ttl.
func (b *Bucket) LeaseTTL(ttl time.Duration) time.Duration {
	if maxAge := b.Stream.CachedInfo().Config.MaxAge; maxAge > 0 {
		ttl = min(ttl, maxAge) // after which rivals find the key free
	}
	return ttl.Truncate(time.Millisecond)
}

func (b *Bucket) newLease(key string, ttl time.Duration, id string) *lease {
	l := &lease{Bucket: b, key: key, ttl: b.LeaseTTL(ttl), id: id}
	l.value, _ = json.Marshal(leaseValue{l.id, l.ttl.Milliseconds()}) // nothing in it can fail
	return l
}

// lasts leaves a tenth of the TTL for clocks that differ in rate, and for work to stop.
func (l *lease) lasts() time.Duration { return l.ttl - l.ttl/10 }

func (l *lease) pollInterval() time.Duration { return min(l.ttl/8, 250*time.Millisecond) }

// untilRenewal counts from when the last write was sent, so that a far link does not stretch the period.
func (l *lease) untilRenewal(expires time.Time) time.Duration {
	return time.Until(expires) - l.lasts() + l.ttl/4
}

// bound leaves time for another attempt before the lease ends. It allows for the link once, and
// not throughout as other requests do, so that one which an election swallows is soon repeated.
// The end of a term does not depend on it.
func (l *lease) bound(ctx context.Context) (context.Context, context.CancelFunc) {
	allowed := false
	return wait.WithReplyTimeout(core.ForLease(ctx), min(l.ttl/3, l.js.Timeout), func(ctx context.Context, silence time.Duration) bool {
		if allowed {
			return true
		}
		allowed = true
		return l.js.Conn.AwaitBacklog(ctx, silence+l.roundTrips(2))
	})
}

// store writes a lease or a marker over a revision, with the fence.
func (l *lease) store(ctx context.Context, over uint64, op Op, data []byte) (uint64, error) {
	ctx, cancel := l.bound(ctx)
	defer cancel()
	m := expecting(over, data, 0)
	m.LimitRetries(0)
	m.Set(fenceHeader, strconv.FormatUint(l.fence, 10))
	if op == OpDelete {
		m.Set(operationHeader, wordDelete)
	}
	return l.write(ctx, l.key, m)
}

// claim writes the lease over l.revision, and returns when it ends.
func (l *lease) claim(ctx context.Context) (time.Time, error) {
	l.written = true
	expires := time.Now().Add(l.lasts())
	revision, err := l.store(ctx, l.revision, OpPut, l.value)
	if err == nil {
		l.revision = revision
	}
	return expires, err
}

// take claims a key that is free, and reads the claim back for the server's time. It returns
// when the lease ends, or no time if the key has changed meanwhile.
func (l *lease) take(ctx context.Context, over uint64) (time.Time, error) {
	l.revision = over
	l.fence++
	expires, err := l.claim(ctx)
	if err != nil {
		return time.Time{}, err
	}
	s, err := l.look(ctx)
	switch {
	case err != nil:
		return time.Time{}, err
	case time.Until(expires) <= 0:
		return time.Time{}, fmt.Errorf("%w: its TTL of %v was over before the claim was confirmed, at a round trip of %v", core.ErrTimeout, l.ttl, l.roundTrips(1))
	case s.revision != l.revision || s.holder.ID != l.id:
		return time.Time{}, nil
	}
	l.fence = s.highest
	l.failing = false
	return expires, nil
}

// A keyState is what a read of the key found.
type keyState struct {
	revision uint64 // 0 if it has none
	fence    uint64 // in its header, which in a claim is only the least; 0 in an older release
	highest  uint64 // no term up to this revision has a larger fence
	holder   leaseValue
	released bool // by its holder
	foreign  bool // it holds a value that is no lease
}

func (l *lease) look(ctx context.Context) (s keyState, _ error) {
	ctx, cancel := l.bound(ctx)
	defer cancel()
	request := api.GetRequest{LastFor: l.storedPrefix + l.key}
	m, err := l.Stream.GetFromLeader(ctx, request)
	if errors.Is(err, core.ErrPermissionViolation) && l.Stream.CachedInfo().Config.AllowDirect {
		m, err = l.read(ctx, l.key, 0)
	}
	switch {
	case errors.Is(err, l.js.Err.MsgNotFound), err == nil && m.Sequence == 0:
		return s, nil
	case err != nil:
		return s, err
	case operationOf(m.Header) != OpPut:
		s.released = string(m.Data) == released || m.Header.Get(api.HeaderMarkerReason) == "MaxAge"
	default:
		s.foreign = json.Unmarshal(m.Data, &s.holder) != nil || s.holder.ID == "" || s.holder.Millis <= 0 || s.holder.Millis > MaxLeaseTTL.Milliseconds()
	}
	s.revision = m.Sequence
	if fence, err := strconv.ParseUint(m.Header.Get(fenceHeader), 10, 63); err == nil {
		s.fence = fence
	}
	// In an older release, the fence is a revision.
	s.highest = max(s.fence, uint64(max(m.Time.UnixMicro(), 0)), m.Sequence)
	return s, nil
}

// acquire waits until it holds the key, and returns when that ends.
func (l *lease) acquire(ctx context.Context) (time.Time, error) {
	var (
		seen     keyState
		free     time.Time
		rivalTTL = l.ttl
		ownFence = l.fence // of the term that it has lost, if any
	)
	for {
		s, err := l.look(ctx)
		l.fence = max(l.fence, s.highest)
		renewed := s.holder.ID != "" && s.holder == seen.holder && s.revision > seen.revision
		switch {
		case err != nil:
		case s.foreign:
			return time.Time{}, fmt.Errorf("%w: key %q holds a value that is not a lease", l.js.Err.KeyExists, l.key)
		case s.released, s.holder.ID == l.id:
			seen, free = s, time.Time{}
		case s == seen:
		case s.revision == 0 && time.Until(free) < rivalTTL/4: // it has expired, or was never held
			seen = s
		default: // even if somebody has removed it, its holder may not know yet
			if s.holder.ID != "" {
				rivalTTL = time.Duration(s.holder.Millis) * time.Millisecond
			}
			seen, free = s, time.Now().Add(rivalTTL)
			if s.revision == l.watched.revision && s.holder.ID != "" {
				free = l.watched.at.Add(rivalTTL)
			}
		}
		if renewed && s.fence != 0 && s.fence < ownFence {
			// The bucket has started over, and a leader from before has renewed over a revision that
			// happened to have the number of its own. Stores refuse its fence, so end its term.
			_, err = l.store(ctx, s.revision, OpDelete, nil)
		}
		pause := l.pollInterval()
		if left := time.Until(free); err == nil && left > 0 {
			pause, l.failing = min(pause, left), false
		} else if err == nil {
			var expires time.Time
			expires, err = l.take(ctx, s.revision)
			if !expires.IsZero() {
				return expires, nil
			}
		}
		if l.isHopeless(err) {
			return time.Time{}, err
		}
		l.reportFirst(ctx, err)
		if err := l.js.Sleep(ctx, pause); err != nil {
			return time.Time{}, err
		}
	}
}

func (l *lease) isHopeless(err error) bool {
	const tooLarge, sealed = 10054, 10109
	return errors.Is(err, core.ErrPermissionViolation) || errors.Is(err, l.js.Err.InvalidJSAck) || l.js.Err.HasCode(err, tooLarge, sealed)
}

// reportFirst reports the first failure in a run.
func (l *lease) reportFirst(ctx context.Context, err error) {
	if err != nil && !l.failing && ctx.Err() == nil && !l.js.Err.IsConflict(err) && err != core.ErrConnectionClosed {
		l.failing = true
		l.report(err)
	}
}

func (l *lease) report(err error) {
	l.js.Conn.Report(fmt.Errorf("nats: lease on key %q of bucket %q: %w", l.key, l.Name, err))
}

// keep renews the lease until ctx ends. It calls lose, on any goroutine, if it cannot.
func (l *lease) keep(ctx context.Context, expires time.Time, lose func()) {
	expiry := time.AfterFunc(time.Until(expires), lose)
	defer expiry.Stop()
	for pause := l.untilRenewal(expires); l.js.Sleep(ctx, pause) == nil && time.Until(expires) > 0; {
		renewed, err := l.claim(ctx)
		if err == nil {
			expires, pause = renewed, l.untilRenewal(renewed)
			l.failing = false
			l.expires.Store(&renewed)
			expiry.Reset(time.Until(expires))
			continue
		}
		l.reportFirst(ctx, err)
		pause = l.pollInterval() / 2
		if l.js.Err.IsConflict(err) && l.adopt(ctx) == ErrLeaseLost {
			lose()
			return
		}
	}
	if ctx.Err() == nil {
		lose()
	}
}

// adopt follows a conflict, which may be with a write of its own whose ack was lost.
func (l *lease) adopt(ctx context.Context) error {
	switch s, err := l.look(ctx); {
	case err != nil:
		return err
	case s.holder.ID != l.id:
		return ErrLeaseLost
	default:
		l.revision = max(l.revision, s.revision)
		return nil
	}
}

// release lets a rival in at once. If it fails, that takes the TTL.
func (l *lease) release() {
	ctx, cancel := l.js.WithReplyTimeout(l.js.Conn.Context(), min(l.ttl, l.js.Timeout)+l.roundTrips(2))
	defer cancel()
	for pause := time.Duration(0); l.written && l.js.Sleep(ctx, pause) == nil; pause = l.pollInterval() / 2 {
		err := l.adopt(ctx)
		if err == nil {
			_, err = l.store(ctx, l.revision, OpDelete, []byte(released))
		}
		if err == nil || err == ErrLeaseLost {
			return
		}
		l.reportFirst(l.js.Conn.Context(), err)
	}
}
