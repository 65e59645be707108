package hawser

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/wait"
)

// lateConfirmWait is how long a drain that is out of time still waits for confirmation.
const lateConfirmWait = 100 * time.Millisecond

// A drain is the orderly end of a connection.
type drain struct {
	abort   context.CancelCauseFunc
	arrived chan struct{} // closed once subscriptions have all that the server had sent them
	done    chan struct{}
	err     error // set before done is closed

	closedBy error // guarded by Conn.mu
}

// Drain begins what [Conn.Shutdown] does, bounded by [DrainTimeout], and
// returns at once. The [ClosedHandler] is called when it is over, and the
// ErrorHandler receives [ErrDrainTimeout] if time ran out.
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
// last publishes, and closes. In an outage it waits for the next link.
//
// When ctx ends, or [DrainTimeout] passes if ctx has no deadline, it closes anyway, and the error
// matches [ErrDrainTimeout] and the context's error. The error also holds each publish that was lost
// meanwhile: in a [LossError], which covers async JetStream publishes too, or as the server's denial.
// It holds up to 256 MiB of them and counts the rest, while the handlers get all. A slow ErrorHandler
// is waited for as in [Conn.Close].
//
// Until the handlers have finished, any goroutine can still make requests, publish, fetch, wait for a
// follower, and read buckets and object stores. Only new subscriptions and Unsubscribe are refused,
// with [ErrConnectionDraining]. Durable consumers stay, also those that a [JetStream] subscription has
// created.
//
// A message that NextMsg has returned, or that is in a subscription's
// channel, counts as handled. A late reply to it fails with
// [ErrConnectionDraining] or [ErrConnectionClosed].
//
// Called from a message handler or a [Conn.RequestMany] loop, Shutdown cannot wait
// for its caller. It then returns once the other handlers have finished, and the
// publishes so far are confirmed or acknowledged. The rest follows when the handler
// or the loop ends: the messages that wait for that handler, the end of followers
// and reads, and the close.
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
	if nc.workers.Inside() && nc.awaitOtherHandlers(ctx, d) {
		err := nc.awaitPublishes(ctx)
		nc.awaitReports(nil)
		return nc.outcome(d, err)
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
	ctx, abort := context.WithCancelCause(nc.ctx)
	d := &drain{abort: abort, arrived: make(chan struct{}), done: make(chan struct{})}
	nc.drain = d
	nc.events.beginKeepingLosses()
	subs, members := nc.routes.beginPhase(core.PhaseSubscriptions)
	nc.setStatusLocked(DRAINING_SUBS) // only now, so that whoever sees it is refused a subscription

	for _, s := range subs {
		s.beginDrain(drainedByConn)
	}
	for _, m := range members {
		m.ConnDraining()
	}
	nc.out.AfterInbound(func() {
		for _, s := range subs {
			s.endDrain()
		}
		close(d.arrived)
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
			if s.phase() == core.PhaseSubscriptions {
				_ = s.withQueue(func() { unhandled += s.queue.WaitingLocked().Msgs }) // without a queue there are none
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
	return errors.Join(append([]error{problem, d.closedBy}, nc.events.keptLosses()...)...)
}

// awaitDrained returns what it was waiting for when ctx ended, or "".
func (nc *Conn) awaitDrained(ctx context.Context) string {
	switch {
	case !closesBefore(nc.routes.whenIdle(core.PhaseSubscriptions), ctx.Done()):
		return "subscriptions"
	case !nc.endPhase(ctx, core.PhaseFollowers):
		return "followers"
	case !nc.endPhase(ctx, core.PhaseReads):
		return "reads and clean-ups"
	case !nc.endPhase(ctx, core.PhasePublishes), !closesBefore(nc.replies.whenIdle(), ctx.Done()):
		return "replies"
	case nc.awaitConfirmed(ctx) != nil:
		return "confirmation"
	}
	return ""
}

// endPhase asks the members of a later phase to end, and waits until they have.
func (nc *Conn) endPhase(ctx context.Context, phase core.Phase) bool {
	nc.mu.Lock()
	if nc.IsClosed() {
		nc.mu.Unlock()
		return false
	}
	if phase == core.PhasePublishes {
		nc.out.Refuse(ErrConnectionDraining)
		nc.setStatusLocked(DRAINING_PUBS)
	}
	subs, members := nc.routes.beginPhase(phase)
	for _, m := range members {
		m.ConnDraining()
	}
	for _, s := range subs {
		s.beginDrain(drainedByConn)
		nc.out.AfterInbound(s.endDrain)
	}
	nc.mu.Unlock()
	return closesBefore(nc.routes.whenIdle(phase), ctx.Done())
}

// awaitOtherHandlers reports whether they have finished before ctx or d has ended.
func (nc *Conn) awaitOtherHandlers(ctx context.Context, d *drain) bool {
	inTime := func(event <-chan struct{}) bool {
		select {
		case <-event:
			return true
		case <-ctx.Done():
		case <-d.done:
		}
		return false
	}
	if !inTime(d.arrived) {
		return false
	}
	finished, resume := nc.workers.WhenOthersDone()
	defer resume()
	return inTime(finished)
}

// awaitPublishes waits for the outcome of each publish so far, but for no handler.
func (nc *Conn) awaitPublishes(ctx context.Context) error {
	for _, m := range nc.routes.members() {
		if p, ok := m.(core.Publisher); ok && !closesBefore(p.Resolved(), ctx.Done()) {
			return ctx.Err()
		}
	}
	return nc.awaitConfirmed(ctx)
}

// awaitConfirmed needs no link if there is nothing to send.
func (nc *Conn) awaitConfirmed(ctx context.Context) error {
	for trip := nc.out.Confirmation(); trip != nil; trip = nc.out.Confirmation() {
		if err := nc.await(trip, wait.Limit{Ctx: ctx}); err != ErrDisconnected {
			return err
		}
	}
	return nil
}
