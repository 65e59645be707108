package work

import (
	"bytes"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/handler"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/consume"
)

// A jobID names a stored message, or the letter of a redriven one.
type jobID struct {
	sequence, stored uint64
	redriven         bool
}

// A job is a message that a worker holds.
type job struct {
	id          jobID
	msg         *core.Msg
	at          api.Ack
	delivery    consume.Retained // zero if it is redriven
	key         string
	keyed       bool
	keyErr      error
	inPartition bool
	askers      []string // who wait for the outcome of a redrive; guarded by Worker.mu

	waitsAhead atomic.Bool // it came when no handler was free, and has not begun
	yields     atomic.Bool // it has waited too long, and is to be handed back
	seen       bool        // watchWaiting has found it waiting; owned by that

	// Owned by the goroutine that runs it.
	letter  *letterPlace  // set, under Worker.mu, once only its letter keeps it
	endTurn func()        // set if other jobs wait for its first call; see storeLetterFirst
	outcome error         // why a redriven one has failed
	spent   time.Duration // in the handler

	mu      sync.Mutex
	latest  uint64          // the number of a delivery that has come meanwhile
	retries uint64          // in place, after a failure
	given   context.Context // what the handler last got; nil if middleware has not called it
	began   time.Time       // zero unless the handler runs
	slow    bool            // this call has been reported
	own     []byte          // the last answer that the handler has chosen in this call
	settled bool            // an answer has been sent, or is being sent
}

// attempts counts the deliveries and the retries in place.
func (j *job) attempts() uint64 {
	j.mu.Lock()
	defer j.mu.Unlock()
	return max(j.at.Deliveries, j.latest, 1) + j.retries
}

// deliveries is the server's count, as far as the worker knows it.
func (j *job) deliveries() uint64 {
	j.mu.Lock()
	defer j.mu.Unlock()
	return max(j.at.Deliveries, j.latest)
}

func (j *job) noteDelivery(number uint64) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.latest = max(j.latest, number)
}

func (j *job) countRetry() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.retries++
}

// calls counts the attempts on this delivery alone.
func (j *job) calls() uint64 {
	j.mu.Lock()
	defer j.mu.Unlock()
	return 1 + j.retries
}

func (j *job) isSettled() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.settled
}

// markSettled comes before an answer, since the next delivery may follow it at once, and
// an extension would undo the delay of a nak.
func (j *job) markSettled() {
	j.mu.Lock()
	j.settled = true
	j.mu.Unlock()
	j.delivery.StopExtending()
}

func (j *job) beginCall() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.began, j.slow = time.Now(), false
	j.own, j.settled = nil, false
}

// endCall returns the handler's own answer, if any, and whether the server has been sent it.
func (j *job) endCall() (own []byte, sent bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.spent += max(time.Since(j.began), 1)
	j.began = time.Time{}
	return j.own, j.settled
}

// noteSlow reports, once for each call, that the handler has run for so long.
func (j *job) noteSlow(limit time.Duration) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.began.IsZero() || j.slow || time.Since(j.began) < limit {
		return false
	}
	j.slow = true
	return true
}

// Answer implements handler.Job.
func (j *job) Answer(body []byte, send func() error) (open bool, _ error) {
	settles := !bytes.Equal(body, api.ProgressBody)
	j.mu.Lock()
	open = !j.began.IsZero() && !j.settled
	// Otherwise the worker acts on the answer once the handler has returned.
	pending := open && j.letter == nil && !j.inPartition
	open = open && (pending || j.own == nil)
	if open && settles {
		j.own, j.settled = body, pending
	}
	j.mu.Unlock()
	if !pending {
		return open, nil
	}
	if settles {
		j.delivery.StopExtending()
		j.delivery.NoteAnswer(body)
	}
	err := send()
	if err != nil && settles {
		j.mu.Lock()
		defer j.mu.Unlock()
		j.settled = false
	}
	return true, err
}

// contextAfter returns the connection's context, with the values of the one that the handler was given.
func (w *Worker[M]) contextAfter(j *job) context.Context {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.given == nil {
		return w.cfg.Handler.Context
	}
	return withValues{w.cfg.Handler.Context, context.WithoutCancel(j.given)}
}

type withValues struct {
	context.Context
	values context.Context
}

func (c withValues) Value(key any) any { return c.values.Value(key) }

type jobKey struct{}

// NotingContext goes inside all middleware, whose values then reach the letter and OnLastFailure.
func NotingContext[M any](h handler.Func[M]) handler.Func[M] {
	return func(ctx context.Context, m M) error {
		if j, ok := ctx.Value(jobKey{}).(*job); ok {
			j.mu.Lock()
			j.given = ctx
			j.mu.Unlock()
		}
		return h(ctx, m)
	}
}
