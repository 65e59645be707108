package jetstream

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/bridge"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/ordered"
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

// WatchErr says why the channel of a [KeyWatcher], a [KeyLister] or an object
// store's watcher was closed. It is nil while the channel is open, after a
// listing that was complete, and after a watcher's Stop.
//
// Otherwise it is the context's error, [hawser.ErrConnectionDraining] or
// [hawser.ErrConnectionClosed]. A listing that was stopped, or cut short for
// any other reason, gives an error that matches [ErrIncompleteList].
//
// A wrapper or a mock takes part by having a method Err() error.
func WatchErr(w interface{ Stop() error }) error {
	if ended, ok := w.(interface{ Err() error }); ok {
		return ended.Err()
	}
	return nil
}

// watchSpec describes a watch or a listing of entries of type T.
type watchSpec[T any] struct {
	stream   string
	subjects []string
	opts     watchOpts // decode applies ignoreDeletes; the watcher applies the rest

	// listing closes the channel where a watch would send its nil.
	listing bool
	// unfiltered says that subjects cover the stream, so that any message which
	// is removed unseen was a missed update.
	unfiltered bool

	// decode runs on one goroutine. An error from it ends the watcher.
	decode func(m *hawser.Msg, at api.Ack) (entry T, wanted bool, err error)
}

// watcher implements every watcher, and the listers that read a bucket.
type watcher[T any] struct {
	spec    watchSpec[T]
	entries chan T
	life    context.Context
	end     context.CancelCauseFunc
	done    chan struct{}
	err     error // set before done is closed
}

// startWatcher returns a watcher that lasts no longer than ctx.
func startWatcher[T any](ctx context.Context, js *client, spec watchSpec[T]) (*watcher[T], error) {
	switch {
	case ctx == nil:
		return nil, hawser.ErrInvalidContext
	case spec.listing && spec.opts.updatesOnly:
		return nil, invalidOption("a listing can not be used with updates only")
	}
	w := &watcher[T]{spec: spec, entries: make(chan T, watchBuffer), done: make(chan struct{})}
	// The cause of life is ours alone: a caller's own cause must not replace ctx.Err.
	w.life, w.end = context.WithCancelCause(context.WithoutCancel(ctx))
	if err := js.port.Join(w, bridge.Reads); err != nil {
		return nil, err
	}
	feed, err := w.subscribe(ctx, js)
	if err != nil {
		js.port.Leave(w)
		return nil, err
	}
	detach := context.AfterFunc(ctx, func() { w.end(ctx.Err()) })
	go func() {
		defer js.port.Leave(w)
		defer detach()
		w.run(js, feed)
	}()
	return w, nil
}

func (w *watcher[T]) subscribe(ctx context.Context, js *client) (bridge.Feed[*hawser.Msg], error) {
	spec := &w.spec
	watch := bridge.Watch{
		Stream: spec.stream, Subjects: spec.subjects,
		Start: spec.opts.start(), HeadersOnly: spec.opts.metaOnly, ReportGone: spec.unfiltered && !spec.listing,
	}
	switch {
	case spec.listing:
		if watch.Start.Policy == ordered.FromSequence {
			watch.Start = ordered.Position{} // only a reader of all entries can tell that it has missed no key
		}
		watch.Heartbeat, watch.CaughtUp = listingHeartbeat, w.endListing
		watch.Replaced = func() { w.end(cutShort(hawser.ErrStreamReplaced)) }
	case !spec.opts.updatesOnly:
		// A watcher that is outrun misses nothing: the rest follows as updates.
		watch.CaughtUp = func(ordered.Progress) { w.send(*new(T)) }
	}
	opening, cancel := js.bound(ctx)
	defer cancel()
	feed, err := js.openFeed(opening, watch)
	return feed, bare(err, context.DeadlineExceeded)
}

func cutShort(cause error) error { return fmt.Errorf("%w: %w", ErrIncompleteList, cause) }

func (w *watcher[T]) endListing(progress ordered.Progress) {
	if progress == ordered.Outrun {
		w.end(cutShort(errors.New("entries are rewritten faster than they are read")))
		return
	}
	w.end(errFinished)
}

func (w *watcher[T]) run(js *client, feed bridge.Feed[*hawser.Msg]) {
	patience := js.opts.DefaultTimeout + listingGrace
	unsubscribe := func() { _ = feed.Unsubscribe() } // it fails only if the feed has ended
	next := func() (*hawser.Msg, error) { return feed.NextMsgWithContext(w.life) }
	if w.spec.listing {
		defer context.AfterFunc(w.life, unsubscribe)() // which wakes NextMsg
		next = func() (*hawser.Msg, error) { return js.nextWithin(w.life, feed, patience) }
	}
	err := w.forward(next)
	if errors.Is(err, hawser.ErrTimeout) {
		err = cutShort(fmt.Errorf("%w: nothing came from stream %q for %v", err, w.spec.stream, patience))
	}
	w.end(err)
	unsubscribe()
	if cause := context.Cause(w.life); cause != errFinished {
		w.err = cause
	}
	close(w.done) // first, so that whoever finds the channel closed can learn why
	close(w.entries)
}

// forward returns nil if life has ended.
func (w *watcher[T]) forward(next func() (*hawser.Msg, error)) error {
	for {
		m, err := next()
		if err != nil || w.life.Err() != nil {
			return err
		}
		at, _ := api.ParseAck(m.Reply) // the feed admits nothing without one
		if w.spec.listing && at.StreamSeq < w.spec.opts.resumeFrom {
			continue
		}
		entry, wanted, err := w.spec.decode(m, at)
		if err != nil {
			return err
		}
		if wanted {
			w.send(entry)
		}
	}
}

func (w *watcher[T]) send(entry T) {
	select {
	case w.entries <- entry:
		return
	default: // the slower select is needed only if the channel is full
	}
	select {
	case w.entries <- entry:
	case <-w.life.Done():
	}
}

// collect returns all the entries of a listing, or none.
func (w *watcher[T]) collect() ([]T, error) {
	var all []T
	for entry := range w.entries {
		all = append(all, entry)
	}
	if w.err != nil {
		return nil, w.err
	}
	return all, nil
}

func (w *watcher[T]) Updates() <-chan T { return w.entries }
func (w *watcher[T]) Keys() <-chan T    { return w.entries }

func (w *watcher[T]) Stop() error {
	if w.spec.listing {
		w.end(cutShort(errors.New("it was stopped")))
	} else {
		w.end(errFinished)
	}
	<-w.done
	return nil
}

func (w *watcher[T]) Err() error {
	select {
	case <-w.done:
		return w.err
	default:
		return nil
	}
}

// ConnDraining and ConnClosed implement bridge.Member. Once the handlers have
// finished, a drain waits for no reader: the entries are in the bucket, and so are not lost.

func (w *watcher[T]) ConnDraining() { w.end(hawser.ErrConnectionDraining) }
func (w *watcher[T]) ConnClosed()   { w.end(hawser.ErrConnectionClosed) }
