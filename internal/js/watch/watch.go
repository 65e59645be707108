// Package watch follows and lists the entries of buckets, of either kind.
//
// The initial messages of a watcher or listing end when their count is reached on an unchanged stream,
// when the reader gets to the stream's end without skipping a sequence, or when each subject that the
// leader lists has been delivered.
//
// A watcher makes a marker for a key only if the leader's list of subjects lacked it after its last
// delivered entry was stored. It asks for that list only if the stream's counts leave room for a
// missing key.
package watch

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/consume"
	"github.com/hawser/hawser/internal/js/ordered"
	"github.com/hawser/hawser/internal/pending"
	"github.com/hawser/hawser/internal/workers"
)

const (
	// watchBuffer is how far a watcher's channel runs ahead of its reader.
	watchBuffer = 256
	// listingHeartbeat is short, since only a heartbeat ends a listing whose
	// last entries were removed before their turn.
	listingHeartbeat = time.Second
	// listingGrace lets a listing replace a silent consumer before it gives up.
	listingGrace = 3 * listingHeartbeat
)

// errFinished is the cause of an end that is no failure.
var errFinished = errors.New("finished")

// Options says which entries are delivered.
type Options struct {
	IgnoreDeletes  bool // for Spec.Decode to apply
	IncludeHistory bool
	UpdatesOnly    bool
	MetaOnly       bool
	ResumeFrom     uint64

	// OnEnd is called with the result of Err, before the channel is closed. It is optional.
	OnEnd func(error)
}

func (o Options) start() ordered.Position {
	switch {
	case o.ResumeFrom > 0:
		return ordered.Position{Policy: ordered.FromSequence, Sequence: o.ResumeFrom}
	case o.UpdatesOnly:
		return ordered.Position{Policy: ordered.FromNew}
	case o.IncludeHistory:
		return ordered.Position{Policy: ordered.FromFirst}
	}
	return ordered.Position{Policy: ordered.FromLastPerSubject}
}

// Kind says what a message means to a watcher.
type Kind uint8

// The kinds of message.
const (
	Unwanted Kind = iota
	Value
	Deletion
)

// Spec describes a watch or a listing of entries of type T.
type Spec[T any] struct {
	Stream   string
	Subjects []string
	Options

	// Listing closes the channel where a watch would send its zero value.
	Listing bool
	// Unfiltered says that Subjects cover the stream, so that any message which
	// is removed unseen was a missed update.
	Unfiltered bool
	// EntrySize is about the bytes of a message on Subjects, where the stream's mean says nothing of that.
	EntrySize uint64
	// Decode runs on one goroutine.
	Decode func(m core.Msg, at api.Ack) (T, Kind)
	// Marker makes the entry for a subject that was removed without one. A listing needs none.
	Marker func(subject string, revision uint64) T
}

// Watcher is every face's watcher, and its listers that read a bucket.
type Watcher[T any] struct {
	js      *api.Client
	spec    Spec[T]
	entries chan T
	remover *remover // nil if no markers are to be made
	ctx     context.Context
	end     context.CancelCauseFunc
	done    chan struct{}
	err     error // set before done is closed
}

// Start returns a Watcher that lasts no longer than ctx.
func Start[T any](ctx context.Context, js *api.Client, spec Spec[T]) (*Watcher[T], error) {
	switch {
	case spec.IncludeHistory && spec.UpdatesOnly:
		return nil, js.Err.Option("include history can not be used with updates only")
	case ctx == nil:
		return nil, core.ErrInvalidContext
	case spec.Listing && spec.UpdatesOnly:
		return nil, js.Err.Option("a listing can not be used with updates only")
	}
	w := &Watcher[T]{js: js, spec: spec, entries: make(chan T, watchBuffer), done: make(chan struct{})}
	// The cause of w.ctx is ours alone: a caller's own cause must not replace ctx.Err.
	w.ctx, w.end = context.WithCancelCause(context.WithoutCancel(ctx))
	if err := js.Conn.Join(w, core.PhaseReads); err != nil {
		return nil, err
	}
	started := false
	defer func() {
		if !started {
			js.Conn.Leave(w)
		}
	}()
	queue, err := w.subscribe(ctx)
	if err != nil {
		return nil, err
	}
	started = true
	detach := context.AfterFunc(ctx, func() { w.end(ctx.Err()) })
	go func() {
		defer js.Conn.Leave(w)
		defer detach()
		w.run(queue)
	}()
	return w, nil
}

// List returns all the entries of a listing, or none.
func List[T any](ctx context.Context, js *api.Client, spec Spec[T]) (all []T, _ error) {
	spec.Listing = true
	w, err := Start(ctx, js, spec)
	if err != nil {
		return nil, err
	}
	for entry := range w.entries {
		all = append(all, entry)
	}
	if w.err != nil {
		return nil, w.err
	}
	return all, nil
}

func (w *Watcher[T]) subscribe(ctx context.Context) (*pending.Reader, error) {
	spec, errs := &w.spec, w.js.Err
	cfg := consume.OrderedPushConfig{Gone: ordered.ReportNewGone, OrderedConfig: consume.OrderedConfig{
		Stream: spec.Stream, Subjects: spec.Subjects, Start: spec.start(), HeadersOnly: spec.MetaOnly, Unfiltered: spec.Unfiltered,
		MessageSize: spec.EntrySize,
	}}
	if spec.Listing {
		cfg.Gone = ordered.ReportNoneGone // it promises only the entries that exist throughout
		cfg.Finite = true
	}
	switch {
	case spec.Listing:
		if cfg.Start.Policy == ordered.FromSequence {
			cfg.Start = ordered.Position{} // only a reader of all entries can tell that it has missed no key
		}
		cfg.Heartbeat, cfg.OnCaughtUp = listingHeartbeat, w.endListing
		cfg.OnReset = func(reset ordered.Reset) {
			if reset.Reason == ordered.ErrStreamReplaced {
				w.end(errs.CutShort(reset.Reason))
			}
		}
	case !spec.UpdatesOnly:
		cfg.OnCaughtUp = w.endInitial
	}
	var r *remover
	if !spec.Listing && !spec.IgnoreDeletes {
		r = newRemover(w)
		cfg.OnReset = r.noteReset
	}
	opening, cancel := w.js.Bound(ctx)
	defer cancel()
	queue, source, err := OpenQueue(opening, w.js, cfg)
	if err == nil && r != nil && r.attach(queue, source) {
		w.remover = r
		go workers.Guard(func() { r.run(w.ctx) }, func() { w.end(workers.ErrGoexit) })
	}
	return queue, api.Bare(err, context.DeadlineExceeded)
}

// endInitial takes any progress. A watcher that is outrun misses nothing: the rest follows as updates.
func (w *Watcher[T]) endInitial(ordered.Progress) {
	w.send(*new(T))
	if w.remover != nil {
		w.remover.noteCaughtUp()
	}
}

func (w *Watcher[T]) endListing(progress ordered.Progress) {
	if progress == ordered.Outrun {
		w.end(w.js.Err.CutShort(errors.New("entries are rewritten faster than they are read")))
		return
	}
	w.end(errFinished)
}

func (w *Watcher[T]) run(queue *pending.Reader) {
	idleTimeout := w.js.Timeout + listingGrace
	unsubscribe := func() { queue.Close(nil) }
	next := func() (*core.Msg, error) { return queue.Next(w.ctx) }
	if w.spec.Listing {
		defer context.AfterFunc(w.ctx, unsubscribe)() // which wakes NextWithin
		next = func() (*core.Msg, error) { return NextWithin(w.ctx, w.js, queue, idleTimeout) }
	}
	err := w.forward(next)
	if errors.Is(err, core.ErrTimeout) {
		err = w.js.Err.CutShort(fmt.Errorf("%w: nothing came from stream %q for %v", err, w.spec.Stream, idleTimeout))
	} else if err == workers.ErrGoexit && w.spec.Listing {
		err = w.js.Err.CutShort(err)
	}
	w.end(err)
	unsubscribe()
	if cause := context.Cause(w.ctx); cause != errFinished {
		w.err = cause
	}
	if w.spec.OnEnd != nil {
		w.spec.OnEnd(w.err)
	}
	close(w.done) // first, so that whoever finds the channel closed can learn why
	close(w.entries)
}

// forward returns nil if w.ctx has ended.
func (w *Watcher[T]) forward(next func() (*core.Msg, error)) error {
	for {
		m, err := next()
		if err != nil || w.ctx.Err() != nil {
			return err
		}
		at, _ := api.ParseAck(m.Reply) // nothing is admitted without one
		if w.spec.Listing && at.StreamSeq < w.spec.ResumeFrom {
			continue
		}
		entry, kind := w.spec.Decode(*m, at)
		if kind == Unwanted {
			continue
		}
		if w.remover != nil {
			w.remover.note(m, at, kind == Value)
		}
		w.send(entry)
	}
}

func (w *Watcher[T]) send(entry T) {
	select {
	case w.entries <- entry:
		return
	default: // the slower select is needed only if the channel is full
	}
	select {
	case w.entries <- entry:
	case <-w.ctx.Done():
	}
	if w.remover != nil {
		w.remover.noteWait()
	}
}

// Updates returns the channel of the entries.
func (w *Watcher[T]) Updates() <-chan T { return w.entries }

// Keys is Updates.
func (w *Watcher[T]) Keys() <-chan T { return w.entries }

// Stop ends the watch, and closes the channel.
func (w *Watcher[T]) Stop() error {
	if w.spec.Listing {
		w.end(w.js.Err.CutShort(errors.New("it was stopped")))
	} else {
		w.end(errFinished)
	}
	<-w.done
	return nil
}

// Err says why the channel was closed.
func (w *Watcher[T]) Err() error {
	select {
	case <-w.done:
		return w.err
	default:
		return nil
	}
}

// ConnDraining implements core.Member. Once the handlers have finished, a drain
// waits for no reader: the entries are in the bucket, and so are not lost.
func (w *Watcher[T]) ConnDraining() { w.end(core.ErrConnectionDraining) }

// ConnClosed implements core.Member.
func (w *Watcher[T]) ConnClosed() { w.end(core.ErrConnectionClosed) }

// OpenQueue starts the ordered subscription of a watcher, a listing or an object read.
func OpenQueue(ctx context.Context, js *api.Client, cfg consume.OrderedPushConfig) (*pending.Reader, *consume.OrderedPush, error) {
	queue := pending.NewReader(js.Conn)
	source, err := consume.Subscribe(ctx, js, cfg, &queue.Queue)
	switch refusal := js.Err.ToAPI(err); {
	case errors.Is(err, js.Err.StreamNotFound):
		err = fmt.Errorf("%w: %w", js.Err.BucketNotFound, js.Err.StreamNotFound)
	case err != nil && ctx.Err() != nil:
		err = ctx.Err()
	case refusal != nil:
		err = js.Err.FromAPI(refusal)
	}
	return queue, source, err
}

// NextWithin waits for a message, and allows for one that is on its way over a slow link.
func NextWithin(ctx context.Context, js *api.Client, queue *pending.Reader, timeout time.Duration) (*core.Msg, error) {
	quick := timeout / 10 // most messages come sooner, and need no context
	m, err := queue.NextWithin(quick)
	if err != core.ErrTimeout {
		return m, err
	}
	waiting, cancel := js.WithReplyTimeout(ctx, timeout-quick)
	defer cancel()
	if m, err = queue.Next(waiting); err == context.DeadlineExceeded && ctx.Err() == nil {
		err = core.ErrTimeout
	}
	return m, err
}
