package jetstream

import (
	"fmt"
	"time"

	"github.com/hawser/hawser/internal/js/watch"
	"github.com/hawser/hawser/internal/option"
)

// KVCreateOpt changes [KeyValue.Create].
type KVCreateOpt interface {
	configureCreate(ttl *time.Duration)
}

type keyTTL time.Duration

func (d keyTTL) configureCreate(ttl *time.Duration) { *ttl = time.Duration(d) }

// KeyTTL removes the entry once it is so old: a second or more, or 0 for never.
// A fraction of a second is rounded up, and the bucket's own TTL still applies.
//
// The bucket needs a LimitMarkerTTL. With a History above 1, a server keeps no entry
// for less than that, so a shorter ttl fails with [ErrInvalidOption].
func KeyTTL(ttl time.Duration) KVCreateOpt { return keyTTL(ttl) }

// KVDeleteOpt changes [KeyValue.Delete] and [KeyValue.Purge].
type KVDeleteOpt interface {
	configureDelete(*kvDeleteOpts)
}

type kvDeleteOpts struct {
	revision uint64
	ttl      time.Duration
}

type kvDeleteOpt func(*kvDeleteOpts)

func (f kvDeleteOpt) configureDelete(o *kvDeleteOpts) { f(o) }

// LastRevision makes the call fail with [ErrKeyRevisionMismatch] unless the key
// is at revision. Zero sets no condition.
func LastRevision(revision uint64) KVDeleteOpt {
	return kvDeleteOpt(func(o *kvDeleteOpts) { o.revision = revision })
}

// PurgeTTL is [KeyTTL] for the marker that Purge writes. Delete refuses it with
// [ErrTTLOnDeleteNotSupported].
func PurgeTTL(ttl time.Duration) KVDeleteOpt {
	return kvDeleteOpt(func(o *kvDeleteOpts) { o.ttl = ttl })
}

// KVPurgeOpt changes [KeyValue.PurgeDeletes].
type KVPurgeOpt interface {
	configurePurge(age *time.Duration)
}

// DeleteMarkersOlderThan is the age from which [KeyValue.PurgeDeletes] removes
// a marker, by the caller's clock. Zero means 30 minutes, and less means any age.
type DeleteMarkersOlderThan time.Duration

func (d DeleteMarkersOlderThan) configurePurge(age *time.Duration) { *age = time.Duration(d) }

// WatchOpt changes what a watch or a listing of a bucket delivers.
type WatchOpt interface {
	configureWatch(*watch.Options)
}

func watchOptions(opts []WatchOpt) watch.Options {
	return option.Collect(opts, WatchOpt.configureWatch)
}

type watchOpt func(*watch.Options)

func (f watchOpt) configureWatch(o *watch.Options) { f(o) }

// IgnoreDeletes leaves out the entries that mark a deletion or a purge.
func IgnoreDeletes() WatchOpt { return watchOpt(func(o *watch.Options) { o.IgnoreDeletes = true }) }

// IncludeHistory starts with every revision that the bucket has, not only the
// latest of each key. It excludes [UpdatesOnly].
func IncludeHistory() WatchOpt { return watchOpt(func(o *watch.Options) { o.IncludeHistory = true }) }

// UpdatesOnly leaves out the initial entries, and the nil that follows them. A
// listing refuses it.
func UpdatesOnly() WatchOpt { return watchOpt(func(o *watch.Options) { o.UpdatesOnly = true }) }

// MetaOnly delivers entries without their values.
func MetaOnly() WatchOpt { return watchOpt(func(o *watch.Options) { o.MetaOnly = true }) }

// ResumeFromRevision starts with every entry that the bucket has from revision
// on, wherever other options would start. Zero changes nothing.
func ResumeFromRevision(revision uint64) WatchOpt {
	return watchOpt(func(o *watch.Options) { o.ResumeFrom = revision })
}

// WatchErr says why the channel of a [KeyWatcher], a [KeyLister] or an object
// store's watcher was closed. It is nil while the channel is open, after a
// listing that was complete, and after a watcher's Stop.
//
// Otherwise it is the context's error, [hawser.ErrConnectionDraining] or
// [hawser.ErrConnectionClosed]. A listing that was stopped, or cut short for
// any other reason, gives an error that matches [ErrIncompleteList].
//
// For a type of your own, see "Wrappers and mocks" in docs/jetstream.md.
func WatchErr(w interface{ Stop() error }) error {
	if ended, ok := w.(interface{ Err() error }); ok {
		return ended.Err()
	}
	return errNoErrMethod
}

var errNoErrMethod = fmt.Errorf("nats: why it has ended is unknown: %w", wrapperLacks("a method Err() error"))
