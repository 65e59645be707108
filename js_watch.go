package hawser

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/kv"
	"github.com/hawser/hawser/internal/js/watch"
	"github.com/hawser/hawser/internal/option"
)

// KeyWatcher follows keys through reconnects and server restarts. If its bucket is
// replaced, the ErrorHandler is given [ErrStreamReplaced], and it goes on at the
// first revision of the new one. A key that it has delivered, and that leaves the bucket
// without a marker, gets a [KeyValuePurge] entry with the revision of the entry before it.
type KeyWatcher interface {
	// Updates delivers the initial entries, one nil, and then the updates. It is
	// closed at the end of the watch, of its Context or of the connection.
	Updates() <-chan KeyValueEntry

	// Context returns that of the watch's options, or nil.
	Context() context.Context

	// Error returns a channel that is closed with Updates. It first yields the reason,
	// unless the program has ended the watch.
	Error() <-chan error

	// Stop ends the watch. After its end it returns ErrBadSubscription.
	Stop() error
}

// KeyLister delivers the keys of a bucket, each once.
type KeyLister interface {
	// Keys returns a channel that is closed at the end of the listing.
	Keys() <-chan string

	// Error returns a channel that is closed with Keys. It first yields why the listing
	// was cut short, if it was. If Error has not been called by then, that also goes
	// to the ErrorHandler.
	Error() <-chan error

	// Stop gives the listing up. It is not needed once Keys is closed.
	Stop() error
}

// WatchOpt changes what a watch or a listing of a bucket delivers. [Context] is such an option too.
type WatchOpt interface {
	configureWatcher(*watchOpts) error
}

type watchOpts struct {
	watch.Options
	callLimit
}

type watchOpt func(*watchOpts) error

func (f watchOpt) configureWatcher(o *watchOpts) error { return f(o) }

// IgnoreDeletes leaves out the entries that mark a deletion or a purge.
func IgnoreDeletes() WatchOpt {
	return watchOpt(setting(func(o *watchOpts) { o.IgnoreDeletes = true }))
}

// MetaOnly delivers entries without their values.
func MetaOnly() WatchOpt { return watchOpt(setting(func(o *watchOpts) { o.MetaOnly = true })) }

// IncludeHistory starts with every revision that the bucket has, not only the latest
// of each key. It excludes [UpdatesOnly].
func IncludeHistory() WatchOpt {
	return watchOpt(setting(func(o *watchOpts) { o.IncludeHistory = true }))
}

// UpdatesOnly leaves out the initial entries, and the nil that follows them. A listing refuses it.
func UpdatesOnly() WatchOpt {
	return watchOpt(func(o *watchOpts) error {
		if o.IncludeHistory {
			return errors.New("nats: updates only can not be used with include history")
		}
		o.UpdatesOnly = true
		return nil
	})
}

// withWatchOptions calls start with the options applied.
func withWatchOptions[T any](opts []WatchOpt, start func(*watchOpts) (T, error)) (none T, _ error) {
	var o watchOpts
	if err := option.ApplyMethod(&o, opts, WatchOpt.configureWatcher); err != nil {
		return none, err
	}
	started, err := start(&o)
	return orNil(started, listingError(err))
}

func listingError(err error) error {
	if errors.Is(err, ErrIncompleteList) && errors.Is(err, ErrTimeout) {
		return ErrKeyWatcherTimeout
	}
	return bare(err)
}

func (b keyValue) Watch(keys string, opts ...WatchOpt) (KeyWatcher, error) {
	return b.WatchFiltered([]string{keys}, opts...)
}

func (b keyValue) WatchAll(opts ...WatchOpt) (KeyWatcher, error) {
	return b.WatchFiltered(nil, opts...)
}

func (b keyValue) WatchFiltered(keys []string, opts ...WatchOpt) (KeyWatcher, error) {
	return withWatchOptions(opts, func(o *watchOpts) (_ KeyWatcher, err error) {
		w := newWatcher[KeyValueEntry](b.bucket.Stream, o)
		w.Watcher, err = kv.Watch(o.context(), b.bucket, keys, o.Options, asEntry)
		return w, err
	})
}

func (b keyValue) Keys(opts ...WatchOpt) ([]string, error) {
	return withWatchOptions(opts, func(o *watchOpts) ([]string, error) { return b.bucket.Keys(o.context(), o.Options) })
}

func (b keyValue) History(key string, opts ...WatchOpt) ([]KeyValueEntry, error) {
	return withWatchOptions(opts, func(o *watchOpts) ([]KeyValueEntry, error) {
		return kv.History(o.context(), b.bucket, key, o.Options, asEntry)
	})
}

func (b keyValue) ListKeys(opts ...WatchOpt) (KeyLister, error) {
	return withWatchOptions(opts, func(o *watchOpts) (_ KeyLister, err error) {
		l := &keyLister{js: b.bucket.Stream.Client, failed: make(chan error, 1)}
		o.OnEnd = l.ended
		l.Watcher, err = b.bucket.ListKeys(o.context(), nil, o.Options)
		return l, err
	})
}

// watcher implements KeyWatcher and ObjectWatcher.
type watcher[T any] struct {
	*watch.Watcher[T]
	conn   core.Conn
	ctx    context.Context
	failed chan error
	over   atomic.Bool
}

func newWatcher[T any](stream *api.Stream, o *watchOpts) *watcher[T] {
	w := &watcher[T]{conn: stream.Client.Conn, ctx: o.ctx, failed: make(chan error, 1)}
	o.OnEnd = func(err error) {
		w.over.Store(true)
		if err != nil && err != o.context().Err() {
			w.failed <- err
		}
		close(w.failed)
	}
	return w
}

func (w *watcher[T]) Context() context.Context { return w.ctx }
func (w *watcher[T]) Error() <-chan error      { return w.failed }

func (w *watcher[T]) Stop() error {
	switch {
	case w.conn.Context().Err() != nil:
		return ErrConnectionClosed
	case w.over.Load():
		return ErrBadSubscription
	}
	return w.Watcher.Stop()
}

type keyLister struct {
	*watch.Watcher[string]
	js             *api.Client
	failed         chan error
	asked, stopped atomic.Bool
}

func (l *keyLister) Error() <-chan error {
	l.asked.Store(true)
	return l.failed
}

func (l *keyLister) Stop() error {
	l.stopped.Store(true)
	return l.Watcher.Stop()
}

func (l *keyLister) ended(err error) {
	defer close(l.failed)
	if err == nil || l.stopped.Load() {
		return
	}
	l.failed <- listingError(err)
	if !l.asked.Load() {
		l.js.ReportCutShort(err)
	}
}
