package hawser

import (
	"context"
	"time"

	"github.com/hawser/hawser/internal/outbound"
	"github.com/hawser/hawser/internal/wait"
)

const defaultFlushTimeout = 10 * time.Second

// Flush is [Conn.FlushTimeout] with ten seconds.
func (nc *Conn) Flush() error { return nc.FlushTimeout(defaultFlushTimeout) }

// FlushTimeout waits until the server has processed all that the connection
// has queued. That does not mean that a subscriber or a stream has it.
//
// If the link ends meanwhile, it returns [ErrDisconnected] at once. Called in
// an outage, it waits for the next link. Publishes that an earlier link lost
// have gone to the ErrorHandler and do not fail it.
func (nc *Conn) FlushTimeout(timeout time.Duration) error {
	switch {
	case nc == nil:
		return ErrInvalidConnection
	case timeout <= 0:
		return ErrBadTimeout
	}
	timer := nc.timers.Start(timeout)
	defer nc.timers.Stop(timer)
	return nc.flush(wait.Limit{Expired: timer.C})
}

// FlushWithContext is [Conn.FlushTimeout] with a context, which must have a deadline.
func (nc *Conn) FlushWithContext(ctx context.Context) error {
	switch {
	case nc == nil:
		return ErrInvalidConnection
	case ctx == nil:
		return ErrInvalidContext
	}
	if _, ok := ctx.Deadline(); !ok {
		return ErrNoDeadlineContext
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return nc.flush(wait.Limit{Ctx: ctx})
}

func (nc *Conn) flush(limit wait.Limit) error {
	if nc.IsClosed() {
		return ErrConnectionClosed
	}
	return nc.await(nc.out.RoundTrip(), limit)
}

func (nc *Conn) await(trip *outbound.RoundTrip, limit wait.Limit) error {
	select {
	case <-trip.Done():
		return trip.Err()
	case <-nc.ctx.Done():
		return ErrConnectionClosed
	case <-limit.Done():
		return limit.Ctx.Err()
	case <-limit.Expired:
		return ErrTimeout
	}
}

// flushOnAnyLink is flush that goes on through outages.
func (nc *Conn) flushOnAnyLink(ctx context.Context) error {
	for {
		if err := nc.flush(wait.Limit{Ctx: ctx}); err != ErrDisconnected {
			return err
		}
	}
}

// RTT measures one round trip to the server.
func (nc *Conn) RTT() (time.Duration, error) {
	if err := nc.usable(); err != nil {
		return 0, err
	}
	if !nc.IsConnected() {
		return 0, ErrDisconnected
	}
	start := time.Now()
	if err := nc.Flush(); err != nil {
		return 0, err
	}
	return time.Since(start), nil
}

// awaitBacklog is a wait.Backlog. In an outage there is no backlog to wait for.
func (nc *Conn) awaitBacklog(ctx context.Context, silence time.Duration) bool {
	trip, l, upload := nc.out.Backlog()
	if trip == nil {
		return ctx.Err() == nil
	}
	began := l.Now()
	for {
		left := wait.Later(max(began, l.LastHeard()), max(silence, upload+silence/5)) - l.Now()
		if left <= 0 || ctx.Err() != nil {
			return false
		}
		if nc.awaitUpTo(left, trip.Done(), ctx.Done()); isClosed(trip.Done()) {
			return true
		}
	}
}

// awaitUpTo returns when either channel is closed or the limit has passed.
func (nc *Conn) awaitUpTo(limit time.Duration, one, other <-chan struct{}) {
	timer := nc.timers.Start(limit)
	defer nc.timers.Stop(timer)
	select {
	case <-one:
	case <-other:
	case <-timer.C:
	}
}

// closesBefore waits for either channel, and prefers the first.
func closesBefore(wanted, other <-chan struct{}) bool {
	select {
	case <-wanted:
		return true
	case <-other:
		return isClosed(wanted)
	}
}

func isClosed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

// offer sends v if that does not block.
func offer[T any](ch chan<- T, v T) bool {
	select {
	case ch <- v:
		return true
	default:
		return false
	}
}
