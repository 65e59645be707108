package kv

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nuid"

	"github.com/hawser/hawser/internal/backoff"
	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/workers"
)

// The bounds on the TTL of a lease.
const (
	minLeaseTTL = 100 * time.Millisecond
	MaxLeaseTTL = 365 * 24 * time.Hour
)

// A candidate is a call of Lead, as its connection sees it.
type candidate struct{ end context.CancelCauseFunc }

func (c *candidate) ConnDraining() { c.end(core.ErrConnectionDraining) }
func (c *candidate) ConnClosed()   { c.end(core.ErrConnectionClosed) }

// Lead is jetstream.Lead.
func Lead(parent context.Context, js *api.Client, bucket, key string, ttl time.Duration, f func(context.Context, uint64) error) error {
	switch {
	case !IsKey(key):
		return js.Err.InvalidKey
	case ttl < minLeaseTTL || ttl > MaxLeaseTTL:
		return js.Err.Option(fmt.Sprintf("the TTL of a lease is %v, and must be between %v and a year", ttl, minLeaseTTL))
	}
	ctx, end := context.WithCancelCause(parent)
	defer end(nil)
	c := &candidate{end}
	if err := js.Conn.Join(c, core.PhaseSubscriptions); err != nil {
		return err
	}
	defer js.Conn.Leave(c)

	b, err := openThroughElections(core.ForLease(ctx), js, bucket)
	if err == nil {
		l := b.newLease(key, ttl, nuid.Next())
		defer l.release()
		for again := true; again; {
			again, err = l.term(ctx, js.Conn.Workers().Go, func(ctx context.Context, term *Term) error { return f(ctx, term.Fence) })
		}
	}
	if isFailure(ctx, err) { // Lead mostly runs in a goroutine whose result nobody reads
		js.Conn.Report(fmt.Errorf("nats: Lead has ended for key %q of bucket %q: %w", key, bucket, err))
	}
	switch {
	case ctx.Err() == nil, err != nil && !errors.Is(err, ctx.Err()):
		return err
	case parent.Err() != nil:
		return parent.Err()
	}
	return context.Cause(ctx)
}

// isFailure is false for an error that only says that the program is stopping.
func isFailure(ctx context.Context, err error) bool {
	switch {
	case err == nil, errors.Is(err, core.ErrConnectionDraining), errors.Is(err, core.ErrConnectionClosed):
		return false
	case ctx.Err() == nil:
		return true
	}
	// A term's context may have ended with its lease just before.
	endings := []error{ctx.Err(), context.Cause(ctx), context.Canceled, ErrLeaseLost}
	return !slices.ContainsFunc(endings, func(ending error) bool { return errors.Is(err, ending) })
}

func openThroughElections(ctx context.Context, js *api.Client, bucket string) (*Bucket, error) {
	for failures := 1; ; failures++ {
		b, err := Open(ctx, js, bucket)
		if err == nil || !core.Retryable(err) && err != context.DeadlineExceeded || ctx.Err() != nil {
			return b, err
		}
		if failures == 1 {
			js.Conn.Report(fmt.Errorf("nats: opening bucket %q for a lease: %w", bucket, err))
		}
		if err := backoff.Wait(ctx, failures); err != nil {
			return nil, err
		}
	}
}

// A Term is the time for which a lease is held.
type Term struct {
	Fence uint64
	Lost  context.Context // ends only if the lease is lost
	lease *lease
}

// IsValid reports whether the lease still holds, by the clock.
func (t *Term) IsValid() bool { return t.Lost.Err() == nil && time.Until(*t.lease.expires.Load()) > 0 }

// term waits for the key and has spawn run f once. It reports whether to stand again.
func (l *lease) term(ctx context.Context, spawn func(func()), f func(context.Context, *Term) error) (again bool, _ error) {
	expires, err := l.acquire(ctx)
	if err != nil {
		return false, err
	}
	leading, lose := context.WithCancelCause(ctx)
	defer lose(nil)
	// The lease is kept until f has returned, however long that takes after ctx has ended.
	running, returned := context.WithCancel(context.WithoutCancel(ctx))
	held, markLost := context.WithCancel(context.Background())
	defer markLost()
	l.expires.Store(&expires)
	term, result := &Term{Fence: l.fence, Lost: held, lease: l}, workers.ErrGoexit
	var lost bool
	spawn(func() {
		defer returned()
		result = f(leading, term)
		lost = context.Cause(leading) == ErrLeaseLost
	})
	// It is reported at once: f may be slow to return, and a rival may run meanwhile.
	l.keep(running, expires, sync.OnceFunc(func() {
		markLost()
		lose(ErrLeaseLost)
		if l.js.Conn.Context().Err() == nil {
			l.report(ErrLeaseLost)
		}
	}))
	<-running.Done()
	if !lost || ctx.Err() != nil {
		return false, result
	}
	if result != nil && !errors.Is(result, context.Canceled) && !errors.Is(result, ErrLeaseLost) {
		l.report(fmt.Errorf("its leader has failed after losing it: %w", result))
	}
	return true, nil
}
