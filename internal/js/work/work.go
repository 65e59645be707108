// Package work runs a handler on the messages of a consumer, and settles each by the
// result. It also stores dead letters, and hands them back to a worker.
//
// # A job
//
// [Start] is a Consume whose handler retains each message and adds it to a workers.Keyed, under its key
// if there is one. A retained message still counts in the buffer, so the pull bounds that queue, and
// the extender keeps it alive.
//
// A goroutine of the pool runs the middleware and the user's handler. After Stop it hands the message
// back instead. The message's Ack, Nak and Term go through the job, which so knows of the handler's own
// answer.
//
// Then conclude turns the result into one answer: an ack, a nak with the next pause, or a term. With
// dead letters, the term follows only the ack of the stored letter. A job with a key is not nakked: it
// waits in Keyed.Pause, and it and the later jobs of its key are set aside, so that they take up no
// room in the buffer. Last, release frees the message's place in the buffer, which lets the next pull
// go out.
//
// The buffer is sized as that of Consume, by the time of the handler's calls. A request cannot be taken
// back, so a worker asks ahead only for what the last delivery said is pending. ahead.go hands back the
// jobs that have waited too long.
//
// # Letters
//
// A job has a letter if only that keeps it: one that is redriven, or one whose letter was stored ahead
// of a call that may crash. Its success deletes the letter. A Redrive call finds the workers by a
// broadcast, and all callers choose the same one, which runs a letter once at a time. A request only
// names a letter, and the caller polls until it has the outcome.
//
// # The worker of a partition
//
// It follows three rules, in partition.go:
//
//   - It begins no job until it has been sent each message that was unacknowledged at its start, and
//     then sorts them.
//   - It stops at a gap in the consumer's sequence, or if those messages do not come. Its successor
//     starts again with the first rule.
//   - A key goes on only after the server has confirmed its ack. So all that a key has unacknowledged
//     follows all that is done.
package work

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/handler"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/consume"
	"github.com/hawser/hawser/internal/workers"
)

// The sentinels of this package, which package jetstream documents.
var (
	ErrStopped        = errors.New("nats: the worker was stopped")
	ErrSlowHandler    = errors.New("the handler has not returned")
	ErrConsumerShared = errors.New("another instance takes messages from it, so OrderBy cannot keep their order")
	ErrNoWorker       = errors.New("no worker with WorkDeadLetter has answered")
)

// DefaultBackoff is the default of Config.Backoff.
var DefaultBackoff = []time.Duration{time.Second, 2 * time.Second, 5 * time.Second, 15 * time.Second, time.Minute}

// Config describes a worker. M is *hawser.Msg, as in package handler.
type Config[M any] struct {
	Handler       handler.Handler[M]
	Concurrency   int
	Group         string
	Backoff       []time.Duration
	Timeout       time.Duration                         // of one call; 0 for none
	LetterSubject string                                // empty for no dead letters
	LetterAfter   int                                   // attempts
	OnLastFailure func(context.Context, M, error) error // may be nil; returns the hook's panic
	Describe      func(Failure[M]) error                // for the ErrorHandler
	Partition     *Partition                            // nil for Work
}

// Failure is what has gone wrong with a job.
type Failure[M any] struct {
	At      api.Ack // its Deliveries include the attempts in place
	Msg     M
	GivenUp bool
	Err     error
}

// A Worker is the handler of a Consume. It retains each message until it is
// settled, so the consumer's buffer bounds the pool's queue.
type Worker[M any] struct {
	consume.Handler
	cfg         Config[M]
	js          *api.Client
	consumer    *consume.Named
	pool        *workers.Keyed[*job]
	streams     streamCache
	limit       deliveryLimit
	lastTries   chan struct{}          // has room for one; see storeLetterFirst
	name        string                 // by which Redrive knows it
	lettersIn   atomic.Pointer[string] // the stream that took the last letter
	pullEnded   sync.Once
	stopOnce    sync.Once
	sawSchedule atomic.Bool
	stopping    atomic.Bool // Stop has been called

	mu             sync.Mutex // taken before the buffer's lock
	jobs           map[jobID]*job
	bytes          int // of their messages
	redriven       int // how many of them
	order          keyOrder
	sharing        sharing
	takeover       takeover
	failures       recentJobs[uint64] // that this worker has seen of the jobs that it has put off
	watchesWaiting bool
}

// New checks the set-up of a worker.
func New[M any](js *api.Client, consumer *consume.Named, cfg Config[M]) (*Worker[M], error) {
	cfg.Concurrency = max(cfg.Concurrency, 1)
	if cfg.Concurrency > consume.MaxBatch {
		return nil, js.Err.Option("the Concurrency of Work is at most a million")
	}
	w := &Worker[M]{
		cfg: cfg, js: js, consumer: consumer, streams: streamCache{js: js.Quiet()}, lastTries: make(chan struct{}, 1),
		jobs: make(map[jobID]*job), order: newKeyOrder(),
	}
	w.pool = workers.NewKeyed(cfg.Concurrency, js.Conn.Workers().Go, w.run)
	if w.hasLetters() {
		return w, w.checkLetters()
	}
	return w, nil
}

// Start is jetstream.Work.
func Start[M any](js *api.Client, consumer *consume.Named, cfg Config[M]) (*Worker[M], error) {
	w, err := New(js, consumer, cfg)
	if err != nil {
		return nil, err
	}
	plan := consume.Plan{Handlers: w.cfg.Concurrency}
	plan.Priority.Group = cfg.Group
	if cfg.Partition != nil {
		plan.Expiry = cfg.Partition.PullExpiry
		w.prepareTakeover()
	}
	if err := plan.Complete(js.Err); err != nil {
		return nil, err
	}
	if err := w.Start(consumer, plan, w.receive); err != nil {
		return nil, err
	}
	w.awaitTakeover()
	go w.watchHandlers()
	if w.hasLetters() {
		js.Conn.Workers().GoLoop(w.watchLimit)
		w.serveRedrives()
	}
	return w, nil
}

// Stop hands back the jobs that have not begun.
func (w *Worker[M]) Stop() {
	w.stopOnce.Do(func() {
		w.StopAfterBacklog(func() { w.pool.RunNow(func(*job) bool { return true }) })
		w.stopping.Store(true) // only now, or the room of a job that goes back would be asked for
	})
}

func (w *Worker[M]) isStopped() bool { return w.stopping.Load() || w.Stopped().Err() != nil }

// Err says why it has ended, and is nil until then.
func (w *Worker[M]) Err() error {
	select {
	case <-w.Closed():
	default:
		return nil
	}
	if err := w.Handler.Err(); err != nil {
		return err
	}
	return ErrStopped
}

// receive runs in the delivery loop, and so in the order of the deliveries.
func (w *Worker[M]) receive(m *consume.Msg) {
	at, _ := api.ParseAck(m.Reply)
	j := &job{msg: &m.Msg, at: at, id: jobID{sequence: at.StreamSeq, stored: at.UnixNano}}
	j.inPartition = w.cfg.Partition != nil
	if j.inPartition {
		w.checkFollows(at)
	} else if w.cfg.Handler.Key != nil {
		w.checkSharing(at)
	}
	w.mu.Lock()
	held := cmp.Or(w.jobs[j.id], w.takeover.collected[j.id])
	w.mu.Unlock()
	switch {
	case held != nil && !held.isSettled(): // its AckWait has run out in an outage, and the answer to either delivery counts
		held.noteDelivery(at.Deliveries)
	case w.isExhausted(j):
		_ = m.Nak() // or it comes again
	case j.inPartition && w.isFinished(j):
		_ = m.Ack() // or it comes again
	case j.inPartition:
		m.Retain(&j.delivery)
		w.enqueueInOrder(j)
	default:
		m.Retain(&j.delivery)
		w.enqueue(j)
	}
}

func (w *Worker[M]) enqueue(j *job) {
	defer func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.jobs[j.id] = j
		w.countLocked(j, 1)
		w.noteAheadLocked(j)
		if j.keyed {
			w.order.add(j.key)
			w.pool.AddKeyed(j.key, j)
		} else {
			w.pool.Add(j)
		}
		w.setAsideLocked()
	}()
	if w.cfg.Handler.Key != nil && !isSchedule(j.msg) {
		j.keyErr = workers.ErrGoexit
		j.key, j.keyErr = w.cfg.Handler.Key(w.cfg.Handler.NewMsg(j.msg, j, false))
		j.keyed = j.keyErr == nil
	}
}

func (w *Worker[M]) run(j *job) {
	defer w.release(j)
	j.waitsAhead.Store(false)
	switch {
	case w.hasLostPartition(), w.isStopped(), w.mustYield(j):
		w.handBack(j)
	case j.letter != nil:
		w.attempt(j)
	case isSchedule(j.msg):
		w.passOver(j)
	case w.mayCrash(j):
		w.storeLetterFirst(j)
	default:
		w.attempt(j)
	}
}

// attempt calls the handler until the job has an outcome, whatever that does to the goroutine.
func (w *Worker[M]) attempt(j *job) {
	for again := true; again; {
		if w.hasLostPartition() {
			w.handBack(j)
			return
		}
		var err error
		workers.Guard(func() { err = w.call(j) }, func() {
			if w.conclude(j, workers.ErrGoexit) {
				w.attempt(j)
			}
		})
		again = w.conclude(j, err)
	}
}

func (w *Worker[M]) call(j *job) error {
	ctx := w.cfg.Handler.Context
	if w.hasLetters() || w.cfg.OnLastFailure != nil {
		ctx = context.WithValue(ctx, jobKey{}, j)
	}
	if w.cfg.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, w.cfg.Timeout)
		defer cancel()
	}
	j.beginCall()
	if j.keyErr != nil {
		return j.keyErr
	}
	return w.cfg.Handler.Run(ctx, w.msgOf(j))
}

func (w *Worker[M]) release(j *job) {
	w.mu.Lock()
	if w.jobs[j.id] == j {
		delete(w.jobs, j.id)
	}
	w.countLocked(j, -1)
	if j.keyed {
		w.order.remove(j.key, w.Draining().Err() != nil)
	}
	w.setAsideLocked()
	w.answerRedriveLocked(j)
	w.mu.Unlock()
	if j.id.redriven {
		w.Release()
	} else {
		j.delivery.Release(j.spent)
	}
}

func (w *Worker[M]) countLocked(j *job, more int) {
	w.bytes += more * (len(j.msg.Subject) + max(int(j.msg.BodyLen), len(j.msg.Data)))
	if j.id.redriven {
		w.redriven += more
	}
}

// msgOf returns a copy of the message for user code, which may change it. A retry, a report or a letter needs it as it came.
func (w *Worker[M]) msgOf(j *job) M { return w.cfg.Handler.NewMsg(j.msg, j, true) }

func (w *Worker[M]) report(j *job, err error) { w.describe(j, err, false) }

func (w *Worker[M]) describe(j *job, err error, givenUp bool) {
	at := j.at
	at.Deliveries = j.attempts()
	w.js.Conn.Report(w.cfg.Describe(Failure[M]{At: at, Msg: w.msgOf(j), GivenUp: givenUp, Err: err}))
}

func isSchedule(m *core.Msg) bool {
	return m.Header.Get(api.HeaderSchedule) != "" && m.Header.Get(api.HeaderScheduleTarget) != ""
}
