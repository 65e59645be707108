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
	"github.com/hawser/hawser/internal/js/consume"
	"github.com/hawser/hawser/internal/js/ordered"
	"github.com/hawser/hawser/internal/pending"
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

	// Context is the parent of the context of these two. Save may be nil.
	Context context.Context
	Handle  func(context.Context, *core.Msg) error
	Save    func(context.Context, Checkpoint) error
	// Failed describes an error of either, and says whether to give up. m is nil for Save.
	Failed func(m *core.Msg, sequence, attempts uint64, err error) (permanent bool, _ error)
	// Behind is the error for a stream that ends before From.
	Behind error
}

// A Follower runs on one of the connection's workers.
type Follower struct {
	cfg    Config
	js     *api.Client
	queue  *pending.Reader
	source *consume.OrderedPush
	trims  bool // the stream's own limits remove messages

	ending      context.Context // ends, with the reason, when no more is to be begun
	end         context.CancelCauseFunc
	working     context.Context // of handlers
	abort       context.CancelFunc
	saving      context.Context // of Save, which a handler that has succeeded must not go without
	abortSaving context.CancelFunc
	done        chan struct{}

	// Owned by run.
	last    Checkpoint // of the last message handled
	passed  uint64     // up to here, each message has been handled or will not come
	atLoss  bool       // it has come to a proven loss
	failure error      // that has ended it, whatever else was about to
	reason  error      // why it has ended; anyone may read it once done is closed

	mu         sync.Mutex
	runner     workers.Identity
	checkpoint Checkpoint
	batch      string        // the id of the batch that is partly handled
	through    uint64        // up to here, all that it follows is handled and saved
	skipped    ordered.Range // holds the sequences without a message that no wait has resolved; First is 0 if none
	finished   int64         // messages taken from the queue and dealt with
	moved      chan struct{} // closed when through has moved
}

// Start returns once the checkpoint has proved to be of this stream.
func Start(ctx context.Context, js *api.Client, cfg Config) (_ *Follower, err error) {
	f := &Follower{cfg: cfg, js: js.Quiet(), queue: pending.NewReader(js.Conn), done: make(chan struct{})}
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
	read := consume.OrderedPushConfig{Resumable: true, OnReset: f.reset, OnPassed: f.pass}
	read.Stream, read.Subjects = cfg.Stream, cfg.Subjects
	if !cfg.PastGaps {
		read.Gone = ordered.EndAtGone
	}
	if from := cfg.From; from.continues() {
		read.Start = ordered.Position{Policy: ordered.FromSequence, Sequence: from.position() + 1}
		read.Resume = &ordered.Resume{HolesUntil: from.HolesUntil, Unread: from.Unread, Time: from.Time}
	}
	ctx, cancel := js.Bound(ctx)
	defer cancel()
	// The source notices what changes after its start, so the check has to follow that.
	if f.source, err = consume.Subscribe(ctx, js, read, &f.queue.Queue); err != nil {
		return nil, err
	}
	if f.last, err = f.resume(ctx); err != nil {
		f.queue.Close(nil)
		return nil, err
	}
	f.checkpoint, f.through = f.last, f.passed
	if f.passed > 0 {
		f.skipped.First = 1 // what lies before its start may have been replaced too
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
	f.queue.Close(nil)
	f.reason = cmp.Or(f.failure, context.Cause(f.ending))
	if f.batch != "" && f.last.Sequence > f.checkpoint.Sequence {
		f.reason = fmt.Errorf("%w, inside an atomic batch: the messages up to sequence %d are handled, and the checkpoint is at %d",
			f.reason, f.last.Sequence, f.checkpoint.Sequence)
	}
	if f.reason != ErrStopped && f.reason != core.ErrConnectionDraining && f.reason != core.ErrConnectionClosed {
		f.js.Conn.Report(fmt.Errorf("nats: following stream %q has ended: %w", f.cfg.Stream, f.reason))
	}
	// It has ended ahead of a loss, which the next follower may have no way to prove.
	if lost := f.source.Lost(); lost != (ordered.Gone{}) && !f.cfg.PastGaps && !f.atLoss {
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
		if err != nil {
			return err
		}
		at, _ := api.ParseAck(m.Reply) // nothing is admitted without one
		f.pass(at.StreamSeq - 1)
		batch := m.Header.Get(api.HeaderBatchID)
		// Programs use ids again, so the first message of a batch ends any other.
		if f.batch != "" && (batch != f.batch || m.Header.Get(api.HeaderBatchSequence) == "1") {
			if err := f.save(); err != nil {
				return err
			}
		}
		if !f.begin(batch) {
			return nil
		}
		commits := batch == "" || m.Header.Get(api.HeaderBatchCommit) != ""
		if err := f.handle(at.StreamSeq, m); err != nil {
			return err
		}
		f.last.discount(1)
		f.last, f.passed = f.last.at(at.StreamSeq, time.Unix(0, int64(at.UnixNano)).UTC()), at.StreamSeq
		if commits {
			if err := f.save(); err != nil {
				return err
			}
		}
		f.locked(func() { f.finished++ })
	}
}

// reset runs inside the queue's Next.
func (f *Follower) reset(r ordered.Reset) {
	if r.Gone != (ordered.Gone{}) && f.cfg.PastGaps {
		f.last.Unread = 0 // or the next follower would report the same loss
	}
	f.atLoss = r.Gone != ordered.Gone{} && !r.Gone.Uncertain && !f.cfg.PastGaps
	if f.atLoss || r.Reason == ordered.ErrStreamReplaced {
		f.fail(r.Reason)
		f.queue.Close(r.Reason)
	}
}

// pass moves over the sequences up to one that have no message for the handler.
func (f *Follower) pass(sequence uint64) {
	if sequence <= f.passed {
		return
	}
	if f.trims && f.last.Sequence == 0 {
		f.last.discount(sequence - f.passed) // limits may have removed them before the first delivery
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.last.Sequence == 0 {
		f.checkpoint.Unread = f.last.Unread
	}
	f.skipped = ordered.Range{First: cmp.Or(f.skipped.First, f.passed+1), Last: sequence}
	f.passed = sequence
	if f.batch == "" {
		f.advanceLocked()
	}
}

func (f *Follower) advanceLocked() {
	f.through = f.passed
	if f.moved != nil {
		close(f.moved)
		f.moved = nil
	}
}

// begin reports whether a message of the given batch, or of none, is still to be handled.
func (f *Follower) begin(batch string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.batch == "" && f.ending.Err() != nil {
		return false
	}
	f.batch = batch
	return true
}

func (f *Follower) next() (*core.Msg, error) {
	for failures := 0; f.batch != ""; failures++ {
		m, err := f.queue.NextWithin(batchQuiet << min(failures, 4))
		if err != core.ErrTimeout {
			return m, err
		}
		switch more, err := f.holdsMore(f.working, f.last.Sequence, func(next *api.StoredMsg) bool { return next.Header.Get(api.HeaderBatchID) == f.batch }); {
		case f.working.Err() != nil:
			return m, f.working.Err()
		case f.js.Conn.IsDeniedPublish(err):
			f.js.Conn.Report(fmt.Errorf("nats: following stream %q: only the next message can show the end of an atomic batch: %w", f.cfg.Stream, err))
			return f.queue.Next(f.working)
		case err == nil && !more:
			if err := f.save(); err != nil {
				return m, err
			}
		}
	}
	return f.queue.Next(f.ending)
}

// handle calls the handler until it succeeds or is not to be called again.
func (f *Follower) handle(sequence uint64, m *core.Msg) error {
	for attempts := 1; ; attempts++ {
		err := f.cfg.Handle(f.working, m)
		if err == nil {
			return nil
		}
		if f.working.Err() != nil {
			return err
		}
		retry := handler.RetryOf(err)
		permanent, err := f.cfg.Failed(m, sequence, uint64(attempts), err)
		if permanent {
			f.fail(err)
			return err
		}
		if retry == nil || retry.Err != nil {
			f.js.Conn.Report(err)
		}
		if f.pause(retry, attempts) != nil {
			return err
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
	if f.batch != "" {
		return f.working
	}
	return f.ending
}

// save moves the checkpoint to the last message handled. A failure is the end: it may have
// rolled the handler's writes back, and a second call would then store the checkpoint without them.
func (f *Follower) save() error {
	if f.cfg.Save != nil {
		if err := f.cfg.Save(f.saving, f.last); err != nil {
			_, err = f.cfg.Failed(nil, f.last.Sequence, 1, err)
			f.fail(fmt.Errorf("saving a checkpoint has failed, so load the state again and resume from the stored checkpoint: %w", err))
			return f.failure
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.checkpoint, f.batch = f.last, ""
	f.advanceLocked()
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
	if f.batch != "" || aborts {
		grace, cancel := f.js.WithReplyTimeout(f.saving, endGrace)
		context.AfterFunc(grace, func() {
			cancel()
			f.abortSaving()
		})
	}
	if f.batch == "" && aborts {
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
