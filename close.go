package hawser

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"github.com/hawser/hawser/internal/core"
)

// Together these keep Close under two seconds, whatever the peer does.
const (
	closeConfirmWait = time.Second            // for the server to confirm what is queued
	closeLoopsWait   = 250 * time.Millisecond // for the link's goroutines to end
	closeReportWait  = 500 * time.Millisecond // for handlers to hear what was reported
	closeLogWait     = 100 * time.Millisecond // for the log, if they have not
)

// closing says why and how a connection closes.
type closing struct {
	cause       error // nil if the program asked for it
	unreported  bool  // the ErrorHandler has yet to hear the cause
	lastErr     error // what LastError says in place of cause
	confirmWait time.Duration
}

// Close closes the connection permanently, within two seconds.
//
// It first gives the server up to a second to confirm what is queued, so that
// Publish followed by Close delivers. Whatever stays unconfirmed goes to the
// ErrorHandler in a [LossError]. Pending messages are discarded, and waiting calls
// return [ErrConnectionClosed]. To let handlers finish, use [Conn.Shutdown].
//
// The program may exit as soon as Close returns. By then each error has reached
// the ErrorHandler, or after half a second has been logged with log/slog.
func (nc *Conn) Close() {
	if nc == nil || nc.opts == nil { // programs use a zero Conn as a stand-in
		return
	}
	if nc.opts.NoCallbacksAfterClientClose {
		nc.events.mute()
	}
	nc.close(closing{confirmWait: closeConfirmWait})
}

func (nc *Conn) close(how closing) {
	nc.mu.Lock()
	if nc.IsClosed() {
		nc.mu.Unlock()
		<-nc.closed
		nc.awaitReports(nil)
		return
	}
	l := nc.link.Load()
	nc.link.Store(nil)
	if how.unreported {
		nc.reportAdvisory(how.cause)
	}
	nc.routes.refuseAll()
	nc.out.Refuse(ErrConnectionClosed)
	nc.setStatusLocked(CLOSED)
	for _, s := range nc.routes.subscriptions() {
		s.queue.Close(ErrConnectionClosed)
	}
	for _, m := range nc.routes.members() {
		m.ConnClosed()
	}
	nc.out.Seal() // only now, since subscriptions may have consumers to delete
	nc.mu.Unlock()

	nc.cancelCtx()
	nc.replies.failAll(ErrConnectionClosed)
	if l != nil {
		nc.hangUp(l, how.confirmWait)
	}

	left := &dropped{nc: nc}
	nc.out.Abandon(cmp.Or(how.cause, ErrConnectionClosed), left)
	nc.mu.Lock()
	nc.reportLosses(left.losses)
	if how.cause != nil {
		nc.events.setLastError(cmp.Or(how.lastErr, how.cause))
	}
	if nc.drain != nil {
		nc.drain.closedBy = how.cause
	}
	nc.mu.Unlock()
	if l != nil {
		nc.events.post(event{kind: eventDisconnected})
	}
	nc.events.post(event{kind: eventClosed})
	nc.workers.Release()
	close(nc.closed)
	nc.awaitReports(nc.routes.whenIdle(core.PhasePublishes))
}

// awaitReports returns when the errors so far have been reported, and handled is nil
// or closed. What is not reported in time is logged: the program may exit next.
func (nc *Conn) awaitReports(handled <-chan struct{}) {
	ctx, cancel := context.WithTimeout(context.Background(), closeReportWait)
	defer cancel()
	if !nc.events.isCaller() {
		closesBefore(nc.events.whenErrorsReported(), ctx.Done())
	}
	unhandled := handled != nil && !closesBefore(handled, ctx.Done())
	if line := nc.events.unreported(unhandled); line != nil {
		logged := make(chan struct{})
		go func() {
			defer close(logged)
			nc.log(slog.LevelError, "hawser: closing with errors that were not reported one by one", line...)
		}()
		nc.awaitUpTo(closeLogWait, logged, nil)
	}
}

// hangUp ends l, after giving the server a moment to confirm what is queued.
func (nc *Conn) hangUp(l *link, confirmWait time.Duration) {
	if trip := nc.out.Confirmation(); trip != nil {
		nc.awaitUpTo(confirmWait, trip.Done(), l.done)
	}
	go l.fail(nil) // a custom connection's Close may block
	nc.awaitUpTo(closeLoopsWait, l.done, nil)
	nc.out.Stop(l.Link)
}
