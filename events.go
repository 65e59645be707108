package hawser

import (
	"errors"
	"fmt"
	"sync"

	"github.com/hawser/hawser/internal/fifo"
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
	kind eventKind
	err  error
	sub  *Subscription
	size int  // of a loss
	late bool // it follows the ClosedHandler, so it can only be logged
}

// eventQueue calls the connection's handlers one at a time, in order, on a
// goroutine that lives while there are events. Its lock is taken last of all.
type eventQueue struct {
	nc  *Conn
	log errorLog // owned by the goroutine

	mu      sync.Mutex // also guards the handlers in nc.Opts
	queue   fifo.Queue[event]
	waiting [eventKinds]int // counts, but bytes for eventLoss
	running bool
	muted   bool
	over    bool // eventClosed has been posted
	lastErr error
	told    chan struct{} // closed when no loss waits

	droppedEvents, droppedPublishes int
}

// report sends an error to the ErrorHandler, to LastError and to the tap of sub.
// It never blocks.
func (nc *Conn) report(sub *Subscription, err error) {
	nc.events.post(event{kind: eventError, err: err, sub: sub})
	if sub != nil && sub.tap != nil {
		sub.tap.Reported(err)
	}
}

// reportLosses needs nc.mu.
func (nc *Conn) reportLosses(losses []*LossError) {
	for _, loss := range losses {
		nc.lost.Add(uint64(loss.count()))
		nc.events.post(event{kind: eventLoss, err: loss, size: loss.size})
		if d := nc.drain; d != nil && len(d.losses) < maxDrainLosses {
			d.losses = append(d.losses, loss)
		}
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
	if e.late = q.over; e.kind == eventClosed {
		q.over = true
	} else if !e.late && (e.kind == eventError || e.kind == eventLoss) {
		q.lastErr = e.err
	}
	cost, limit := e.cost()
	if q.waiting[e.kind] >= limit {
		q.droppedEvents++
		if loss, ok := errors.AsType[*LossError](e.err); ok {
			q.droppedPublishes += loss.count()
		}
		return
	}
	q.waiting[e.kind] += cost
	q.queue.Push(e)
	if !q.running {
		q.running = true
		go q.run()
	}
}

func (q *eventQueue) run() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.queue.Len() > 0 || q.droppedEvents > 0 {
		if q.droppedEvents > 0 {
			err := fmt.Errorf("%w: %d of them, which reported %d lost publishes", ErrEventsDropped, q.droppedEvents, q.droppedPublishes)
			q.droppedEvents, q.droppedPublishes = 0, 0
			q.tell(event{kind: eventError, err: err})
		}
		if q.queue.Len() == 0 {
			continue
		}
		e := q.queue.Pop()
		q.tell(e)
		cost, _ := e.cost()
		if q.waiting[e.kind] -= cost; q.told != nil && q.waiting[eventLoss] == 0 {
			close(q.told)
			q.told = nil
		}
	}
	q.running = false
}

// tell calls the handler for e, with q.mu released.
func (q *eventQueue) tell(e event) {
	o := &q.nc.Opts
	if q.muted || e.late {
		o = new(Options)
	}
	var (
		onError ErrHandler
		withErr ConnErrHandler
		plain   ConnHandler
	)
	switch e.kind {
	case eventError, eventLoss:
		if onError = o.AsyncErrorCB; onError == nil {
			onError = q.log.write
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
	defer q.mu.Lock()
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

// whenLossesTold returns a channel that is closed once every loss has been told.
func (q *eventQueue) whenLossesTold() (told <-chan struct{}) {
	q.locked(func() { told = signalWhen(q.waiting[eventLoss] == 0, &q.told) })
	return told
}

// LastError returns the latest error that arose in the background, or nil. If
// the connection has closed by itself, that is the reason.
func (nc *Conn) LastError() (err error) {
	if nc == nil {
		return ErrInvalidConnection
	}
	nc.events.locked(func() { err = nc.events.lastErr })
	return err
}
