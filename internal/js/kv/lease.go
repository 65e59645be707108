package kv

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nuid"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
)

// ErrLeaseLost is why a term ends when its lease cannot be renewed in time.
var ErrLeaseLost = errors.New("nats: the lease was lost")

// released is the data of the delete marker with which a holder gives its key up.
const released = "released"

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

	revision uint64 // the latest of its own that it knows of
	written  bool   // the key may name it
	failing  bool   // the ErrorHandler has received one of the present run of failures
}

func (b *Bucket) newLease(key string, ttl time.Duration) *lease {
	if maxAge := b.Stream.CachedInfo().Config.MaxAge; maxAge > 0 {
		ttl = min(ttl, maxAge) // after which rivals find the key free
	}
	l := &lease{Bucket: b, key: key, ttl: ttl.Truncate(time.Millisecond), id: nuid.Next()}
	l.value, _ = json.Marshal(leaseValue{l.id, l.ttl.Milliseconds()}) // nothing in it can fail
	return l
}

// lasts leaves a tenth of the TTL for clocks that differ in rate, and for work to stop.
func (l *lease) lasts() time.Duration { return l.ttl - l.ttl/10 }

func (l *lease) pollInterval() time.Duration { return min(l.ttl/8, 250*time.Millisecond) }

// bound leaves time for another attempt before the lease ends.
func (l *lease) bound(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, min(l.ttl/3, l.js.Timeout))
}

// claim writes the lease over a revision, and returns when it ends.
func (l *lease) claim(ctx context.Context, over uint64) (time.Time, error) {
	ctx, cancel := l.bound(ctx)
	defer cancel()
	m := expecting(over, l.value, 0)
	m.Retries, l.written = 0, true
	expires := time.Now().Add(l.lasts())
	revision, err := l.write(ctx, l.key, m)
	if err == nil {
		l.revision, l.failing = revision, false
	}
	return expires, err
}

// A keyState is what a read of the key found.
type keyState struct {
	revision uint64 // 0 if it has none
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
		s.foreign = json.Unmarshal(m.Data, &s.holder) != nil || s.holder.ID == "" || s.holder.Millis <= 0 || s.holder.Millis > maxLeaseTTL.Milliseconds()
	}
	s.revision = m.Sequence
	return s, nil
}

// acquire waits until it holds the key, and returns when that ends.
func (l *lease) acquire(ctx context.Context) (time.Time, error) {
	var (
		seen     keyState
		free     time.Time
		rivalTTL = l.ttl
	)
	for {
		s, err := l.look(ctx)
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
		}
		pause := l.pollInterval()
		if left := time.Until(free); err == nil && left > 0 {
			pause, l.failing = min(pause, left), false
		} else if err == nil {
			var expires time.Time
			if expires, err = l.claim(ctx, s.revision); err == nil && time.Until(expires) > 0 {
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
	for pause := l.ttl / 4; l.js.Sleep(ctx, pause) == nil && time.Until(expires) > 0; {
		renewed, err := l.claim(ctx, l.revision)
		if err == nil {
			expires, pause = renewed, l.ttl/4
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
	ctx, cancel := context.WithTimeout(l.js.Conn.Context(), min(l.ttl, l.js.Timeout))
	defer cancel()
	for pause := time.Duration(0); l.written && l.js.Sleep(ctx, pause) == nil; pause = l.pollInterval() / 2 {
		err := l.adopt(ctx)
		if err == nil {
			m := expecting(l.revision, []byte(released), 0)
			m.Set(operationHeader, wordDelete)
			_, err = l.write(ctx, l.key, m)
		}
		if err == nil || err == ErrLeaseLost {
			return
		}
		l.reportFirst(l.js.Conn.Context(), err)
	}
}
