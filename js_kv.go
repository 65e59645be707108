package hawser

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/kv"
	"github.com/hawser/hawser/internal/option"
)

const (
	// KeyValueMaxHistory is the most revisions that a bucket can keep of a key.
	KeyValueMaxHistory = 64
	// AllKeys is the filter that matches every key.
	AllKeys = ">"
)

// KeyValue is a handle on one bucket of a [JetStreamContext]. It is safe for concurrent use.
//
// A key is one or more tokens of A-Z a-z 0-9 _ / = and -, joined by dots. A filter may
// also have the tokens * and, last, >. A write that fails with ErrDisconnected or
// ErrTimeout may have been stored.
type KeyValue interface {
	// Get returns the latest entry of key, or ErrKeyNotFound if there is none or it is deleted.
	// It is never older than a write that this connection has had acknowledged.
	Get(key string) (entry KeyValueEntry, err error)

	// GetRevision is Get for one revision of key.
	GetRevision(key string, revision uint64) (entry KeyValueEntry, err error)

	// Put stores value, whatever key held before.
	Put(key string, value []byte) (revision uint64, err error)

	// PutString is Put for a string.
	PutString(key string, value string) (revision uint64, err error)

	// Create is Put for a key that is absent or deleted. Otherwise its error matches ErrKeyExists.
	Create(key string, value []byte) (revision uint64, err error)

	// Update is Put for a key whose revision is last. Otherwise its error matches ErrKeyRevisionMismatch.
	Update(key string, value []byte, last uint64) (revision uint64, err error)

	// Delete writes a marker that hides key. Its history stays.
	Delete(key string, opts ...DeleteOpt) error

	// Purge is Delete that also removes the history of key.
	Purge(key string, opts ...DeleteOpt) error

	// PurgeDeletes removes the history of each deleted key, and its marker too if that is old enough.
	PurgeDeletes(opts ...PurgeOpt) error

	// Watch delivers the latest entry of each key that the filter matches, then nil, then each update.
	Watch(keys string, opts ...WatchOpt) (KeyWatcher, error)

	// WatchAll is Watch for every key.
	WatchAll(opts ...WatchOpt) (KeyWatcher, error)

	// WatchFiltered is Watch for several filters, which must not overlap.
	WatchFiltered(keys []string, opts ...WatchOpt) (KeyWatcher, error)

	// Keys returns the keys that are not deleted, sorted, or ErrNoKeysFound. A listing
	// that is cut short is an error: ErrKeyWatcherTimeout if it has stalled.
	Keys(opts ...WatchOpt) ([]string, error)

	// ListKeys is Keys on a channel, unsorted. An empty bucket is no error.
	ListKeys(opts ...WatchOpt) (KeyLister, error)

	// History returns the entries of a key or filter, oldest first, or ErrKeyNotFound.
	History(key string, opts ...WatchOpt) ([]KeyValueEntry, error)

	// Bucket returns the name of the bucket.
	Bucket() string

	// Status asks the server for a report, which is a *KeyValueBucketStatus.
	Status() (KeyValueStatus, error)
}

// keyValue implements KeyValue.
type keyValue struct{ bucket *kv.Bucket }

func (b keyValue) Bucket() string                        { return b.bucket.Name }
func (b keyValue) Get(key string) (KeyValueEntry, error) { return b.GetRevision(key, 0) }

func (b keyValue) GetRevision(key string, revision uint64) (KeyValueEntry, error) {
	entry, err := b.bucket.Get(context.Background(), key, revision)
	return orNil(asEntry(entry), err)
}

func (b keyValue) Put(key string, value []byte) (uint64, error) {
	return written(b.bucket.Put(context.Background(), key, value))
}

func (b keyValue) PutString(key, value string) (uint64, error) { return b.Put(key, []byte(value)) }

func (b keyValue) Create(key string, value []byte) (uint64, error) {
	return written(b.bucket.Create(context.Background(), key, value, 0))
}

func (b keyValue) Update(key string, value []byte, last uint64) (uint64, error) {
	return written(b.bucket.Update(context.Background(), key, value, last))
}

func written(revision uint64, err error) (uint64, error) { return revision, writeError(err) }

func writeError(err error) error {
	if conflict, ok := errors.AsType[*kv.ConflictError](err); ok && conflict.Meaning == ErrKeyRevisionMismatch {
		return fmt.Errorf("%w: %w", conflict.Refusal, conflict.Meaning) // as nats.go spells it here
	}
	return orTimeout(err)
}

func (b keyValue) Delete(key string, opts ...DeleteOpt) error { return b.mark(key, kv.OpDelete, opts) }
func (b keyValue) Purge(key string, opts ...DeleteOpt) error  { return b.mark(key, kv.OpPurge, opts) }

func (b keyValue) mark(key string, op kv.Op, opts []DeleteOpt) error {
	return writeError(b.bucket.Mark(context.Background(), key, op, option.Collect(opts, DeleteOpt.configureDelete), 0))
}

func (b keyValue) PurgeDeletes(opts ...PurgeOpt) error {
	o := option.Collect(opts, PurgeOpt.configurePurge)
	return listingError(b.bucket.PurgeDeletes(cmp.Or(o.ctx, context.Background()), o.age))
}

func (b keyValue) Status() (KeyValueStatus, error) {
	info, err := streamInfoOf(b.bucket.Stream.Info(context.Background(), api.InfoRequest{}))
	return orNil[KeyValueStatus](&KeyValueBucketStatus{info}, err)
}

// DeleteOpt changes [KeyValue.Delete] and [KeyValue.Purge].
type DeleteOpt interface {
	configureDelete(revision *uint64)
}

type lastRevision uint64

func (r lastRevision) configureDelete(revision *uint64) { *revision = uint64(r) }

// LastRevision makes the call fail with [ErrKeyRevisionMismatch] unless the key is at revision.
func LastRevision(revision uint64) DeleteOpt { return lastRevision(revision) }

// PurgeOpt changes [KeyValue.PurgeDeletes]. [Context] is such an option too.
type PurgeOpt interface {
	configurePurge(*purgeOpts)
}

type purgeOpts struct {
	ctx context.Context
	age time.Duration
}

// DeleteMarkersOlderThan is the age from which [KeyValue.PurgeDeletes] removes a
// marker. Zero means 30 minutes, and less means any age.
type DeleteMarkersOlderThan time.Duration

func (d DeleteMarkersOlderThan) configurePurge(o *purgeOpts) { o.age = time.Duration(d) }
