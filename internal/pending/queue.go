// Package pending is the queue in which received messages wait for the application.
// Subscriptions, consumers, RequestMany and the engine's own reads each hold one.
package pending

import (
	"iter"
	"math"
	"sync"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/fifo"
)

// State is the stage that a Queue has reached. It only grows.
type State uint8

// The states, in order.
const (
	Open      State = iota
	Draining        // the source has been asked to stop
	Exhausted       // nothing more will arrive
	Closed          // no more messages will be handed over
	Finished        // and the last handler and callback have returned
)

// Owner is who holds a Queue. The Queue may be locked when it calls Go and Report.
type Owner interface {
	// Register makes the queue known to the connection, under the subject that errors name.
	Register(subject string) error
	// Go runs the delivery loop on a worker.
	Go(*Queue)
	Report(error)
	// DroppedLocked follows each drop, and says whether the message before was taken.
	// ResumedLocked follows the first message that is taken after that.
	DroppedLocked(first bool)
	ResumedLocked()
	// ClosedLocked comes before the messages that wait are discarded. complete says
	// that the queue has handed over all that it should.
	ClosedLocked(complete bool)
	FinishedLocked()
}

// BaseOwner is an Owner that does nothing, for others to embed.
type BaseOwner struct{}

// Register implements Owner.
func (BaseOwner) Register(string) error { return nil }

// Go implements Owner for a queue that has no handler.
func (BaseOwner) Go(*Queue) {}

// Report implements Owner.
func (BaseOwner) Report(error) {}

// DroppedLocked implements Owner.
func (BaseOwner) DroppedLocked(bool) {}

// ResumedLocked implements Owner.
func (BaseOwner) ResumedLocked() {}

// ClosedLocked implements Owner.
func (BaseOwner) ClosedLocked(bool) {}

// FinishedLocked implements Owner.
func (BaseOwner) FinishedLocked() {}

// Source fills a Queue, which calls it under its lock.
type Source interface {
	// AdvanceLocked follows each time that the application has asked for a message.
	AdvanceLocked()
	// StopLocked lets what is on its way arrive, unless discard is set. It may be
	// called more than once.
	StopLocked(discard bool)
}

// A LimitedSource cannot take back what it has been sent, so a quota stops it when the
// last message arrives, and not when that is handed over.
type LimitedSource interface {
	Source
	// EndAfterLocked says how many messages are wanted in all.
	EndAfterLocked(total int64)
}

// Amount is a number of messages and their bytes.
type Amount struct{ Msgs, Bytes int }

// Plus returns the sum of both.
func (a Amount) Plus(b Amount) Amount { return Amount{a.Msgs + b.Msgs, a.Bytes + b.Bytes} }

// Minus returns what a has more than b.
func (a Amount) Minus(b Amount) Amount { return Amount{a.Msgs - b.Msgs, a.Bytes - b.Bytes} }

// Size is an Amount, and the heap that it takes.
type Size struct {
	Amount
	Memory int
}

// A Queue keeps messages, and callbacks in order with them. It is the part of a QueueOf
// that does not depend on the type of the messages. Its lock also guards its owner and source.
type Queue struct {
	sync.Mutex

	// Limit bounds what may wait; negative for no bound. Peak is the most that has been unfinished.
	Limit, Peak Amount
	// Dispatch, if set, says that the handler only passes each message on to another goroutine,
	// and does that for each callback. A message then waits until Begin. Release follows both.
	Dispatch func(callback func())
	// MemoryPerByte is the heap that messages may take for each byte of Limit.
	MemoryPerByte uint8
	// CountsSubjects makes the bytes of a message include its subjects, as a pull's do.
	CountsSubjects bool

	state          State
	running        bool // the delivery loop is on a worker
	slow           bool // the last message was dropped
	slowUnreported bool // Poll has yet to say so
	dropping       bool // it has dropped a message, and still holds others

	owner  Owner
	source Source
	store  store
	send   func(*core.Msg) bool // if set, messages go to a channel, and not to the store
	ready  chan struct{}        // wakes one reader; nil if there is a handler
	err    error                // why it is exhausted or closed

	callbacks      *fifo.Queue[callback] // nil if there are none
	pushed, popped int64                 // messages of the store
	waiting        Size
	current        Amount // the message that the application has
	holds          int
	delivered      int64
	dropped        int64
	quota          int64 // 0 for none
}

type callback struct {
	after     int64 // so many messages have been popped
	mandatory bool
	call      func()
}

// Open makes the queue live, with the handler, views or channel that it has by now.
func (q *Queue) Open(subject string, source Source) error {
	q.source = source
	if !q.store.hasHandler() {
		q.ready = make(chan struct{}, 1)
	}
	return q.owner.Register(subject)
}

// SetUp calls f, and closes the queue unless that succeeds. A middleware may panic in it.
func (q *Queue) SetUp(f func() error) error {
	succeeded := false
	defer func() {
		if !succeeded {
			q.Close(nil)
		}
	}()
	err := f()
	succeeded = err == nil
	return err
}

// Source returns what Open was given.
func (q *Queue) Source() Source { return q.source }

// HasHandler reports whether a delivery loop takes the messages.
func (q *Queue) HasHandler() bool { return q.store.hasHandler() }

// Copies reports whether the queue keeps views, and so takes only borrowed messages.
func (q *Queue) Copies() bool {
	_, ok := q.store.(*views)
	return ok
}

// Report sends an error to the ErrorHandler, on behalf of the owner.
func (q *Queue) Report(err error) { q.owner.Report(err) }

// StateLocked returns the queue's state.
func (q *Queue) StateLocked() State { return q.state }

// ErrLocked returns why the queue is exhausted or closed, which is nil if that was asked for.
func (q *Queue) ErrLocked() error { return q.err }

// WaitingLocked counts the messages that have not been handed over.
func (q *Queue) WaitingLocked() Size { return q.waiting }

// UnfinishedLocked counts those and the one that the application has.
func (q *Queue) UnfinishedLocked() Amount { return q.waiting.Plus(q.current) }

// DeliveredLocked counts the messages that have been handed over.
func (q *Queue) DeliveredLocked() int64 { return q.delivered }

// HandledLocked counts those that the application has finished.
func (q *Queue) HandledLocked() int64 { return q.delivered - int64(q.current.Msgs) }

// ArrivedLocked counts the messages that the queue has taken.
func (q *Queue) ArrivedLocked() int64 { return q.delivered + int64(q.waiting.Msgs) }

// DroppedLocked counts the messages that it has not.
func (q *Queue) DroppedLocked() int64 { return q.dropped }

// IsDroppingLocked reports whether the next messages must share no memory, or else each
// one that is kept would pin those that are dropped.
func (q *Queue) IsDroppingLocked() bool { return q.dropping }

// RepliesLocked yields the reply subjects of the messages that wait, oldest first.
func (q *Queue) RepliesLocked() iter.Seq[string] { return q.store.replies() }

// WantedLocked returns how many more messages the quota lets arrive. Dropped ones
// count, as they do for the server.
func (q *Queue) WantedLocked() int {
	if q.quota == 0 {
		return math.MaxInt
	}
	return int(q.quota - q.ArrivedLocked() - q.dropped)
}

// IsFullLocked reports whether PushLocked has gone beyond the limits.
func (q *Queue) IsFullLocked() bool { return !q.fitsLocked(Size{}) }

// FitsLocked reports whether the limits leave room for m.
func (q *Queue) FitsLocked(m *core.Msg) bool { return q.fitsLocked(q.sizeOf(m)) }

// minMemoryLimit keeps a small limit from being used up by the overhead of its messages.
const minMemoryLimit = 1 << 20

// fitsLocked lets a message that is alone take any memory, or else one with a large
// header might never be delivered.
func (q *Queue) fitsLocked(more Size) bool {
	sum, limit := q.waiting.Plus(more.Amount), q.Limit
	switch memory := q.waiting.Memory + more.Memory; {
	case limit.Msgs >= 0 && sum.Msgs > limit.Msgs:
		return false
	case limit.Bytes < 0:
		return true
	default:
		return sum.Bytes <= limit.Bytes && (memory <= minMemoryLimit || sum.Msgs <= 1 || memory/int(q.MemoryPerByte) <= limit.Bytes)
	}
}

func (q *Queue) sizeOf(m *core.Msg) Size {
	size := Size{Amount{1, int(m.BodyLen)}, int(m.Memory)}
	if q.CountsSubjects {
		size.Bytes = m.Size()
	}
	return size
}

// PushLocked adds a message, whatever the limits. WakeLocked must follow the last.
func (q *Queue) PushLocked(m *core.Msg) {
	if q.state >= Closed {
		return
	}
	size := q.sizeOf(m)
	q.store.push(m, size)
	q.pushed++
	q.waiting = Size{q.waiting.Plus(size.Amount), q.waiting.Memory + size.Memory}
}

// OfferLocked is PushLocked that drops a message beyond the limits.
func (q *Queue) OfferLocked(m *core.Msg) {
	q.dropping = q.dropping && q.waiting.Msgs > 0
	switch {
	case q.state >= Closed:
		return
	case q.send == nil && q.FitsLocked(m):
		q.PushLocked(m)
	case q.send != nil && q.isQuotaReachedLocked():
	case q.send != nil && q.send(m):
		q.delivered++
	default:
		q.dropLocked()
		return
	}
	if q.slow {
		q.slow = false
		q.owner.ResumedLocked()
	}
}

func (q *Queue) dropLocked() {
	first := !q.slow
	q.slow, q.dropping = true, true
	q.slowUnreported = q.slowUnreported || first
	q.dropped++
	q.owner.DroppedLocked(first)
}

// PushCallbackLocked has f called in order with the messages, unless the queue closes first.
func (q *Queue) PushCallbackLocked(f func()) {
	if q.state < Closed {
		q.pushCallbackLocked(callback{after: q.pushed, call: f})
	}
}

// PushMandatoryLocked is PushCallbackLocked for a call that is due even then. It must
// not follow Owner.ClosedLocked.
func (q *Queue) PushMandatoryLocked(f func()) {
	q.pushCallbackLocked(callback{after: q.pushed, mandatory: true, call: f})
}

func (q *Queue) pushCallbackLocked(c callback) {
	if q.callbacks == nil {
		q.callbacks = new(fifo.Queue[callback])
	}
	q.callbacks.Push(c)
}

func (q *Queue) hasPendingLocked() bool { return q.waiting.Msgs > 0 || q.callbacks != nil }

// WakeLocked follows any addition to the queue.
func (q *Queue) WakeLocked() {
	now := q.UnfinishedLocked()
	q.Peak = Amount{max(q.Peak.Msgs, now.Msgs), max(q.Peak.Bytes, now.Bytes)}
	q.checkQuotaLocked()
	switch {
	case q.state >= Closed:
	case q.ready == nil && q.hasPendingLocked():
		q.startLocked()
	case q.hasPendingLocked() || q.slowUnreported:
		q.Signal()
	}
	q.settleLocked()
}
