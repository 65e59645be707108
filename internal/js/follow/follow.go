// Package follow hands the messages of a stream to a handler that may fail, and knows
// how far that has come.
package follow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/hawser/hawser/internal/backoff"
	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/handler"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/ordered"
	"github.com/hawser/hawser/internal/workers"
)

const (
	// endGrace is how long a Follower that is to end may take to finish an atomic batch, or to save.
	endGrace = 5 * time.Second
	// batchQuiet is the silence after which it asks whether a filter hides the end of a batch.
	batchQuiet = 50 * time.Millisecond
)

// ErrStopped is why a Follower ends after Stop.
var ErrStopped = errors.New("nats: the follower was stopped")

// Config describes a Follower.
type Config struct {
	Stream   string
	Subjects []string
	From     Checkpoint
	PastGaps bool

	// MaxMsgs and MaxBytes bound a Batch, unless it is one message or one atomic batch.
	MaxMsgs, MaxBytes int
	// SplitsAtomic lets Handle have an atomic batch in parts. Save still follows only the last.
	SplitsAtomic bool

	// Context is the parent of the context of these two. Save may be nil.
	Context context.Context
	Handle  func(context.Context, *Batch) error
	Save    func(context.Context, Checkpoint) error
	// Failed describes an error of either, and says whether to give up. For Save, the batch is empty.
	Failed func(b *Batch, err error) (permanent bool, _ error)
	// Behind is the error for a stream that ends before From.
	Behind error
}

// A Follower runs on one of the connection's workers.
type Follower struct {
	cfg Config
	js  *api.Client

	ending      context.Context // ends, with the reason, when no more is to be begun
	end         context.CancelCauseFunc
	working     context.Context // of handlers
	abort       context.CancelFunc
	saving      context.Context // of Save, which a handler that has succeeded must not go without
	abortSaving context.CancelFunc
	done        chan struct{}

	// Owned by run.
	held    held
	batch   Batch      // the latest that the handler has had
	atomic  string     // the id of the atomic batch that is partly taken
	last    Checkpoint // of the last message taken from the queue
	handled uint64     // the sequence of the last message handled
	passed  uint64     // up to here, each message has been taken or will not come
	failure error      // that has ended it, whatever else was about to
	reason  error      // why it has ended; anyone may read it once done is closed

	mu         sync.Mutex
	runner     workers.Identity
	read       *read // only run replaces it, and so needs no lock to use it
	checkpoint Checkpoint
	partial    bool          // the handler has had a message of an atomic batch that is not saved yet
	through    uint64        // up to here, all that it follows is handled and saved
	skipped    ordered.Range // holds the sequences without a message that no wait has resolved; First is 0 if none
	moved      chan struct{} // closed when through has moved
}

// Start returns once the checkpoint has proved to be of this stream.
func Start(ctx context.Context, js *api.Client, cfg Config) (_ *Follower, err error) {
	f := &Follower{cfg: cfg, js: js.Quiet(), done: make(chan struct{})}
	f.ending, f.end = context.WithCancelCause(context.Background())
	if err := cfg.From.check(js.Err, cfg.Stream, f.filters()); err != nil {
		return nil, err
	}
	f.saving, f.abortSaving = context.WithCancel(cfg.Context)
	f.working, f.abort = context.WithCancel(f.saving)
	if err := js.Conn.Join(f, core.PhaseFollowers); err != nil {
		f.abortSaving()
		return nil, err
	}
	started := false
	defer func() {
		if !started {
			f.end(err)
			f.finish()
		}
	}()
	if _, err := f.open(ctx, cfg.From); err != nil {
		return nil, err
	}
	started = true
	js.Conn.Workers().GoLoop(func() {
		defer f.finish()
		defer f.conclude()
		workers.Guard(func() { f.end(f.run()) }, func() { f.fail(workers.ErrGoexit) })
	})
	return f, nil
}

func (f *Follower) fail(err error) {
	f.failure = err
	f.end(err)
}

// conclude finds why it has ended, and reports that unless the program has asked for it.
func (f *Follower) conclude() {
	f.read.queue.Close(nil)
	f.reason = cmp.Or(f.failure, f.read.halt, context.Cause(f.ending))
	atLoss := f.read.atLoss && f.failure == nil
	if f.partial && f.handled > f.checkpoint.Sequence {
		f.reason = fmt.Errorf("%w, inside an atomic batch: the messages up to sequence %d are handled, and the checkpoint is at %d",
			f.reason, f.handled, f.checkpoint.Sequence)
	}
	if f.reason != ErrStopped && f.reason != core.ErrConnectionDraining && f.reason != core.ErrConnectionClosed {
		f.js.Conn.Report(fmt.Errorf("nats: following stream %q has ended: %w", f.cfg.Stream, f.reason))
	}
	// It has ended ahead of a loss, which the next follower may have no way to prove.
	if lost := f.read.source.Lost(); lost != (ordered.Gone{}) && !f.cfg.PastGaps && !atLoss {
		f.js.Conn.Report(f.js.Err.SequencesGone(f.cfg.Stream, lost))
	}
}

func (f *Follower) finish() {
	f.abortSaving()
	close(f.done)
	f.js.Conn.Leave(f)
}

func (f *Follower) run() error {
	f.locked(func() { f.runner = workers.Current() })
	for {
		m, err := f.next()
		if err == nil {
			err = f.take(m)
		}
		if err != nil && err != errResumed {
			return err
		}
	}
}

// pass moves over the sequences up to one that have no message for the handler.
func (f *Follower) pass(sequence uint64) {
	if sequence <= f.passed {
		return
	}
	if f.read.trims && f.last.Sequence == 0 {
		f.last.discount(sequence - f.passed) // limits may have removed them before the first delivery
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.last.Sequence == 0 {
		f.checkpoint.Unread = f.last.Unread
	}
	f.skipped = ordered.Range{First: cmp.Or(f.skipped.First, f.passed+1), Last: sequence}
	f.passed = sequence
	if !f.partial && len(f.held.msgs) == 0 {
		f.advanceLocked(sequence)
	}
}

func (f *Follower) advanceLocked(through uint64) {
	f.through = through
	if f.moved != nil {
		close(f.moved)
		f.moved = nil
	}
}

// begin reports whether the handler is still to be called, for a part of an atomic batch or not.
func (f *Follower) begin(partial bool) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.partial && f.ending.Err() != nil {
		return false
	}
	f.partial = partial
	return true
}

// handle calls the handler until it succeeds, asks to resume, or is not to be called again.
func (f *Follower) handle(b *Batch) (*Resume, error) {
	for b.Attempt = 1; ; b.Attempt++ {
		err := f.cfg.Handle(f.working, b)
		if err == nil || f.working.Err() != nil {
			return nil, err
		}
		retry := handler.RetryOf(err)
		resume := ResumeOf(err)
		permanent, err := f.cfg.Failed(b, err)
		if permanent {
			f.fail(err)
			return nil, err
		}
		if resume != nil {
			return resume, nil
		}
		if retry == nil || retry.Err != nil {
			f.js.Conn.Report(err)
		}
		if f.pause(retry, b.Attempt) != nil {
			return nil, err
		}
	}
}

func (f *Follower) pause(retry *handler.Advice, attempts int) error {
	if retry != nil {
		return f.js.Sleep(f.waiting(), max(retry.Pause, time.Millisecond))
	}
	return backoff.Wait(f.waiting(), attempts)
}

// waiting bounds the waits of run, which go on while a batch is to be finished.
func (f *Follower) waiting() context.Context {
	if f.partial {
		return f.working
	}
	return f.ending
}

// save moves the checkpoint to the last message handled. A failure is the end: it may have
// rolled the handler's writes back, and a second call would then store the checkpoint without them.
func (f *Follower) save(to Checkpoint) error {
	if f.cfg.Save != nil {
		if err := f.cfg.Save(f.saving, to); err != nil {
			_, err = f.cfg.Failed(&Batch{To: to, Attempt: 1}, err)
			f.fail(fmt.Errorf("saving a checkpoint has failed, so load the state again and resume from the stored checkpoint: %w", err))
			return f.failure
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.checkpoint, f.partial = to, false
	if len(f.held.msgs) == 0 {
		f.advanceLocked(f.passed)
	} else {
		f.advanceLocked(to.Sequence)
	}
	return nil
}

func (f *Follower) locked(do func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	do()
}

// endSoon lets a batch and a checkpoint be finished first. If asked to, it aborts a handler
// outside a batch at once.
func (f *Follower) endSoon(reason error, aborts bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.end(reason)
	if f.partial || aborts {
		grace, cancel := f.js.WithReplyTimeout(f.saving, endGrace)
		context.AfterFunc(grace, func() {
			cancel()
			f.abortSaving()
		})
	}
	if !f.partial && aborts {
		f.abort()
	}
}

// Stop waits for the end, unless its own handler calls it.
func (f *Follower) Stop() {
	var inside bool
	f.locked(func() { inside = f.runner == workers.Current() })
	f.endSoon(ErrStopped, !inside)
	if !inside {
		<-f.done
	}
}

// ConnDraining implements core.Member. The rest stays in the stream.
func (f *Follower) ConnDraining() { f.endSoon(core.ErrConnectionDraining, false) }

// ConnClosed implements core.Member.
func (f *Follower) ConnClosed() { f.end(core.ErrConnectionClosed) }

// Done returns a channel that is closed when it has ended and its handler has returned.
func (f *Follower) Done() <-chan struct{} { return f.done }

// Err says why it has ended, and is nil until then.
func (f *Follower) Err() error {
	select {
	case <-f.done:
		return f.reason
	default:
		return nil
	}
}
