package hawser

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/wait"
	"github.com/hawser/hawser/internal/workers"
)

// What may wait behind a slow handler. Errors, other events and losses are
// bounded apart, so that a flood of one cannot crowd out another.
const (
	maxQueuedEvents    = 1024
	maxQueuedLossBytes = 256 << 20 // more than one full queue of tiny messages
)

// ErrEventsDropped goes to the ErrorHandler, wrapped with the counts, after a
// handler was so slow that later events had to be discarded.
var ErrEventsDropped = errors.New("nats: a slow handler caused events to be dropped")

type eventKind uint8

const (
	eventError eventKind = iota
	eventLoss
	eventAttemptFailed
	eventConnected
	eventDisconnected
	eventReconnected
	eventDiscovered
	eventLameDuck
	eventClosed
	eventKinds
)

type event struct {
	kind       eventKind
	err        error
	sub        *Subscription
	size, lost int  // of a loss: its memory, and its publishes
	advisory   bool // it names no lost message, so with CompatibleErrors it is only logged
	harmless   bool // an outage that cost no publish, which is only worth a warning
	recovering bool // it is a core.RecoveringError
	logged     bool // Close has given up waiting for it
	late       bool // it can only be logged, as after the ClosedHandler
}

// eventQueue calls the connection's handlers one at a time, in order, on a
// goroutine that lives while there are events. Its lock is taken last of all.
type eventQueue struct {
	nc  *Conn
	log errorLog // owned by the goroutine

	mu       sync.Mutex // also guards the handlers in nc.Opts
	queue    workers.Serial[event]
	waiting  [eventKinds]int // counts, but bytes for eventLoss
	muted    bool
	over     bool // eventClosed has been posted
	lastErr  error
	reported chan struct{} // closed when no error or loss waits
	losses   *drainLosses  // nil until a drain begins

	droppedEvents, droppedPublishes int
}

func (q *eventQueue) init(nc *Conn) {
	q.nc = nc
	q.queue = workers.Serial[event]{Mu: &q.mu, Go: func(f func()) { go f() }, Run: q.callHandler, Done: q.doneLocked, Overflow: q.overflowLocked}
}

// report sends an error to the ErrorHandler, to LastError and to the observer of sub.
// It never blocks.
func (nc *Conn) report(sub *Subscription, err error) {
	_, recovering := errors.AsType[core.RecoveringError](err)
	nc.events.post(event{kind: eventError, err: err, sub: sub, advisory: recovering, recovering: recovering})
	if sub == nil {
		return
	}
	if h, ok := sub.route.to.(*handling); ok && h.observer != nil {
		h.observer.Reported(err)
	}
}

// reportAdvisory is report for an error that names no lost message, and that nats.go
// keeps from its ErrorHandler.
func (nc *Conn) reportAdvisory(err error) {
	nc.events.post(event{kind: eventError, err: err, advisory: true})
}

// ReportError sends err to the ErrorHandler and [Conn.LastError], in order with the
// connection's own events. It is for libraries that build on a connection, and never
// blocks. sub may be nil.
func (nc *Conn) ReportError(sub *Subscription, err error) {
	if nc != nil && err != nil {
		nc.report(sub, err)
	}
}

func (nc *Conn) reportLosses(losses []*LossError) {
	for _, loss := range losses {
		nc.lost.Add(uint64(loss.count()))
		nc.events.keepLoss(loss, loss.size)
		nc.events.post(event{kind: eventLoss, err: loss, size: loss.size, lost: loss.count()})
	}
}

func (e event) cost() (cost, limit int) {
	if e.kind == eventLoss {
		return e.size, maxQueuedLossBytes
	}
	return 1, maxQueuedEvents
}

func (q *eventQueue) post(e event) {
	q.mu.Lock()
	defer q.mu.Unlock()
	e.late = q.over
	if e.kind == eventClosed {
		q.over = true
	} else if !e.late && !e.recovering && (e.kind == eventError || e.kind == eventLoss) {
		q.lastErr = e.err
	}
	cost, limit := e.cost()
	if q.waiting[e.kind] >= limit {
		q.droppedEvents++
		q.droppedPublishes += e.lost
		return
	}
	q.waiting[e.kind] += cost
	q.queue.PushLocked(e)
}

// overflowLocked returns the error that counts the dropped events, if there are any.
func (q *eventQueue) overflowLocked() (event, bool) {
	if q.droppedEvents == 0 {
		return event{}, false
	}
	err := fmt.Errorf("%w: %d of them, which reported %d lost publishes", ErrEventsDropped, q.droppedEvents, q.droppedPublishes)
	q.droppedEvents, q.droppedPublishes = 0, 0
	q.waiting[eventError]++
	return event{err: err}, true
}

func (q *eventQueue) doneLocked(e event, goexit bool) {
	if goexit && !e.late {
		// An ErrorHandler that exits would do so again if it were called for that.
		q.waiting[eventError]++
		q.queue.PushLocked(event{err: workers.ErrGoexit, late: e.kind <= eventLoss || q.over})
	}
	cost, _ := e.cost()
	q.waiting[e.kind] -= cost
	if q.reported != nil && q.allReportedLocked() {
		close(q.reported)
		q.reported = nil
	}
}

func (q *eventQueue) allReportedLocked() bool {
	return q.waiting[eventError] == 0 && q.waiting[eventLoss] == 0 && q.droppedEvents == 0
}

// callHandler calls the handler for e.
func (q *eventQueue) callHandler(e event) {
	q.mu.Lock()
	o := &q.nc.Opts
	if q.muted || e.late {
		o = new(Options)
	}
	var (
		observers []ErrHandler
		onError   ErrHandler
		withErr   ConnErrHandler
		plain     ConnHandler
	)
	switch e.kind {
	case eventError, eventLoss:
		observers, onError = o.errorObservers, o.AsyncErrorCB
		compatible := *q.nc.opts.compatibleErrors
		if onError == nil || compatible && e.advisory {
			onError = func(*Conn, *Subscription, error) { q.log.write(q.nc, e) }
		} else if compatible && e.sub == nil && !natsGoReportsWithNil(e.err) {
			e.sub = endedSubscription(nil, "", NilSubscription)
		}
	case eventAttemptFailed:
		withErr = o.ReconnectErrCB
	case eventConnected:
		plain = o.ConnectedCB
	case eventDisconnected:
		withErr, plain = o.DisconnectedErrCB, o.DisconnectedCB
	case eventReconnected:
		plain = o.ReconnectedCB
	case eventDiscovered:
		plain = o.DiscoveredServersCB
	case eventLameDuck:
		plain = o.LameDuckModeHandler
	case eventClosed:
		plain = o.ClosedCB
	}
	q.mu.Unlock()

	for _, observe := range observers {
		observe(q.nc, e.sub, e.err)
	}
	switch {
	case onError != nil:
		onError(q.nc, e.sub, e.err)
	case withErr != nil:
		withErr(q.nc, e.err)
	case plain != nil:
		plain(q.nc)
	}
}

func (q *eventQueue) locked(f func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	f()
}

func (q *eventQueue) mute() { q.locked(func() { q.muted = true }) }

func (q *eventQueue) setLastError(err error) { q.locked(func() { q.lastErr = err }) }

// whenErrorsReported returns a channel that is closed once no error or loss waits.
func (q *eventQueue) whenErrorsReported() (reported <-chan struct{}) {
	q.locked(func() { reported = wait.Signal(q.allReportedLocked(), &q.reported) })
	return reported
}

// isCaller reports whether one of the connection's handlers is calling.
func (q *eventQueue) isCaller() (is bool) {
	q.locked(func() { is = q.queue.InsideLocked() })
	return is
}

// unreported describes the errors that no handler or log line has had, or returns nil.
func (q *eventQueue) unreported(publishHandlers bool) (line []slog.Attr) {
	const shown = 5
	q.mu.Lock()
	defer q.mu.Unlock()
	count, lost := q.droppedEvents+int(q.log.suppressed.Swap(0)), q.droppedPublishes
	var first []error
	waiting := q.queue.WaitingLocked()
	for i, e := range waiting {
		if e.kind <= eventLoss && !e.logged {
			waiting[i].logged = true
			count++
			lost += e.lost
			if len(first) < shown {
				first = append(first, e.err)
			}
		}
	}
	if count > 0 {
		line = append(line, slog.Int("count", count), slog.Int("lost_publishes", lost))
	}
	if first != nil {
		line = append(line, slog.Any("first", errors.Join(first...)))
	}
	if publishHandlers {
		line = append(line, slog.String("waiting", "the handlers of async JetStream publishes"))
	}
	return line
}

// LastError returns the latest error that arose in the background, or nil. Each new
// link clears it, and the errors that a JetStream consumer recovers from by itself
// do not set it. If the connection has closed by itself, that is the reason.
func (nc *Conn) LastError() (err error) {
	if nc == nil {
		return ErrInvalidConnection
	}
	nc.events.locked(func() { err = nc.events.lastErr })
	return err
}

// withHandlers runs f while the handlers in nc.Opts are guarded, unless nc is nil.
func (nc *Conn) withHandlers(f func(*Options)) {
	if nc != nil {
		nc.events.locked(func() { f(&nc.Opts) })
	}
}

// ObserveErrors adds a function that is called with each error just before the [ErrorHandler] or
// the log gets it, on the same goroutine. It replaces neither, and [Conn.SetErrorHandler] leaves it
// in place, so it suits metrics.
func ObserveErrors(cb ErrHandler) Option {
	return func(o *Options) error {
		if cb == nil {
			return fmt.Errorf("%w: ObserveErrors needs a function", ErrInvalidArg)
		}
		o.errorObservers = append(slices.Clip(o.errorObservers), cb)
		return nil
	}
}

// SetErrorHandler replaces the [ErrorHandler].
func (nc *Conn) SetErrorHandler(cb ErrHandler) {
	nc.withHandlers(func(o *Options) { o.AsyncErrorCB = cb })
}

// ErrorHandler returns the [ErrorHandler], or nil.
func (nc *Conn) ErrorHandler() (cb ErrHandler) {
	nc.withHandlers(func(o *Options) { cb = o.AsyncErrorCB })
	return cb
}

// SetDisconnectErrHandler replaces the [DisconnectErrHandler].
func (nc *Conn) SetDisconnectErrHandler(dcb ConnErrHandler) {
	nc.withHandlers(func(o *Options) { o.DisconnectedErrCB = dcb })
}

// DisconnectErrHandler returns the [DisconnectErrHandler], or nil.
func (nc *Conn) DisconnectErrHandler() (cb ConnErrHandler) {
	nc.withHandlers(func(o *Options) { cb = o.DisconnectedErrCB })
	return cb
}

// SetDisconnectHandler replaces the [DisconnectHandler].
func (nc *Conn) SetDisconnectHandler(dcb ConnHandler) {
	nc.withHandlers(func(o *Options) { o.DisconnectedCB = dcb })
}

// SetReconnectHandler replaces the [ReconnectHandler].
func (nc *Conn) SetReconnectHandler(rcb ConnHandler) {
	nc.withHandlers(func(o *Options) { o.ReconnectedCB = rcb })
}

// ReconnectHandler returns the [ReconnectHandler], or nil.
func (nc *Conn) ReconnectHandler() (cb ConnHandler) {
	nc.withHandlers(func(o *Options) { cb = o.ReconnectedCB })
	return cb
}

// SetClosedHandler replaces the [ClosedHandler].
func (nc *Conn) SetClosedHandler(cb ConnHandler) {
	nc.withHandlers(func(o *Options) { o.ClosedCB = cb })
}

// ClosedHandler returns the [ClosedHandler], or nil.
func (nc *Conn) ClosedHandler() (cb ConnHandler) {
	nc.withHandlers(func(o *Options) { cb = o.ClosedCB })
	return cb
}

// SetDiscoveredServersHandler replaces the [DiscoveredServersHandler].
func (nc *Conn) SetDiscoveredServersHandler(dscb ConnHandler) {
	nc.withHandlers(func(o *Options) { o.DiscoveredServersCB = dscb })
}

// DiscoveredServersHandler returns the [DiscoveredServersHandler], or nil.
func (nc *Conn) DiscoveredServersHandler() (cb ConnHandler) {
	nc.withHandlers(func(o *Options) { cb = o.DiscoveredServersCB })
	return cb
}
