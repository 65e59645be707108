package hawser

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	// lateConfirmWait is how long a drain that is out of time still waits for confirmation.
	lateConfirmWait = 100 * time.Millisecond
	// maxDrainLosses bounds the LossErrors kept for Shutdown to return.
	maxDrainLosses = 16
)

// A drain is the orderly end of a connection.
type drain struct {
	abort context.CancelCauseFunc
	done  chan struct{}
	err   error // set before done is closed

	// Guarded by Conn.mu.
	losses   []error
	closedBy error
}

// Drain begins what [Conn.Shutdown] does, bounded by [DrainTimeout], and
// returns at once. The [ClosedHandler] tells when it is over, and the
// ErrorHandler hears [ErrDrainTimeout] if time ran out.
func (nc *Conn) Drain() error {
	if nc == nil {
		return ErrInvalidConnection
	}
	_, err := nc.beginDrain(time.Now().Add(nc.opts.DrainTimeout))
	return err
}

// Shutdown closes the connection without losing work. It unsubscribes, lets
// handlers finish the messages that have arrived, refuses further publishes,
// waits for the replies to requests in flight and for the server to confirm the
// last publishes, and closes. It rides out an outage meanwhile.
//
// When ctx ends, or [DrainTimeout] passes if ctx has no deadline, it closes
// anyway, and the error matches [ErrDrainTimeout] and the context's error. The
// error also holds each [LossError] that the ErrorHandler was sent meanwhile.
//
// A message that NextMsg has returned, or that lies in a subscription's
// channel, counts as handled. A late reply to it fails with
// [ErrConnectionDraining] or [ErrConnectionClosed].
//
// Called from a message handler, Shutdown cannot wait for that handler. It then
// returns once the publishes so far are confirmed, and the rest follows when
// the handler returns.
func (nc *Conn) Shutdown(ctx context.Context) error {
	switch {
	case nc == nil:
		return ErrInvalidConnection
	case ctx == nil:
		return ErrInvalidContext
	}
	deadline, ok := ctx.Deadline()
	if !ok {
		deadline = time.Now().Add(nc.opts.DrainTimeout)
	}
	d, err := nc.beginDrain(deadline)
	if err != nil {
		return err
	}
	if nc.workers.Inside() {
		return nc.outcome(d, nc.awaitSettled(ctx))
	}
	select {
	case <-d.done:
	case <-ctx.Done():
		d.abort(ctx.Err())
		<-d.done
	}
	return d.err
}

// beginDrain returns the drain under way, which it starts if there is none.
func (nc *Conn) beginDrain(deadline time.Time) (*drain, error) {
	nc.mu.Lock()
	defer nc.mu.Unlock()
	if nc.IsClosed() {
		return nil, ErrConnectionClosed
	}
	if nc.drain != nil {
		return nc.drain, nil
	}
	ctx, abort := context.WithCancelCause(nc.life)
	d := &drain{abort: abort, done: make(chan struct{})}
	nc.drain = d
	nc.setStatus(DRAINING_SUBS)
	nc.routes.refuse(ErrConnectionDraining)

	subs := nc.routes.subscriptions()
	for _, s := range subs {
		s.beginDrain()
	}
	for _, m := range nc.routes.members() {
		m.ConnDraining()
	}
	nc.out.afterInbound(func() {
		for _, s := range subs {
			s.endDrain()
		}
	})
	go func() {
		defer close(d.done)
		ctx, cancel := context.WithDeadline(ctx, deadline)
		defer cancel()
		d.err = nc.finishDrain(ctx, d)
	}()
	return d, nil
}

func (nc *Conn) finishDrain(ctx context.Context, d *drain) error {
	var problem error
	if step := nc.awaitDrained(ctx); step != "" && nc.IsClosed() {
		problem = fmt.Errorf("%w while waiting for %s", ErrConnectionClosed, step)
	} else if step != "" {
		unhandled := 0
		for _, s := range nc.routes.subscriptions() {
			if n, err := s.QueuedMsgs(); err == nil {
				unhandled += n
			}
		}
		nc.dropped.Add(uint64(unhandled))
		nc.report(nil, ErrDrainTimeout)
		problem = fmt.Errorf("%w waiting for %s, with %d messages unhandled: %w", ErrDrainTimeout, step, unhandled, context.Cause(ctx))
	}
	nc.close(closing{confirmWait: lateConfirmWait})
	return nc.outcome(d, problem)
}

// outcome joins all that has gone wrong since d began.
func (nc *Conn) outcome(d *drain, problem error) error {
	nc.mu.Lock()
	defer nc.mu.Unlock()
	return errors.Join(append([]error{problem, d.closedBy}, d.losses...)...)
}

// awaitDrained returns what it was waiting for when ctx ended, or "".
func (nc *Conn) awaitDrained(ctx context.Context) string {
	if !closesBefore(nc.routes.whenIdle(), ctx.Done()) {
		return "subscriptions"
	}
	nc.mu.Lock()
	closed := nc.IsClosed()
	if !closed {
		nc.setStatus(DRAINING_PUBS)
		nc.out.refuse(ErrConnectionDraining)
	}
	nc.mu.Unlock()
	switch {
	case closed:
		return "subscriptions"
	case !closesBefore(nc.replies.whenIdle(), ctx.Done()):
		return "replies"
	case nc.awaitSettled(ctx) != nil:
		return "confirmation"
	}
	return ""
}

// awaitSettled needs no link if there is nothing to send.
func (nc *Conn) awaitSettled(ctx context.Context) error {
	for trip := nc.out.confirmation(); trip != nil; trip = nc.out.confirmation() {
		if err := nc.await(trip, patience{ctx: ctx}); err != ErrDisconnected {
			return err
		}
	}
	return nil
}
