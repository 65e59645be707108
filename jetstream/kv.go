package jetstream

import (
	"context"
	"sync/atomic"
)

const (
	// KeyValueMaxHistory is the most revisions that a bucket can keep of a key.
	KeyValueMaxHistory = 64
	// AllKeys is the filter that matches every key.
	AllKeys = ">"
)

// KeyValue is a handle on one bucket. It is safe for concurrent use.
//
// A key is one or more tokens of A-Z a-z 0-9 _ / = and -, joined by dots. A
// filter may also have the tokens * and, last, >. Anything else gives
// ErrInvalidKey. Revisions count the writes to the whole bucket.
//
// A write that fails with hawser.ErrDisconnected, or because its context has
// ended, may have been stored.
type KeyValue interface {
	// Get returns the latest entry of key, or ErrKeyNotFound if there is none
	// or it is deleted. Any replica may answer, even one that lags.
	Get(ctx context.Context, key string) (KeyValueEntry, error)

	// GetRevision is Get for one revision of key, or with 0 for the latest.
	GetRevision(ctx context.Context, key string, revision uint64) (KeyValueEntry, error)

	// Put stores value, whatever key held before, and returns the revision.
	Put(ctx context.Context, key string, value []byte) (uint64, error)

	// PutString is Put for a string.
	PutString(ctx context.Context, key string, value string) (uint64, error)

	// Create is Put for a key that is absent or deleted. Otherwise its error
	// matches ErrKeyExists. It waits up to two seconds for a replica that lags.
	Create(ctx context.Context, key string, value []byte, opts ...KVCreateOpt) (uint64, error)

	// Update is Put for a key that is at revision, or with 0 was never written.
	// Otherwise its error matches ErrKeyRevisionMismatch. It ends a KeyTTL.
	Update(ctx context.Context, key string, value []byte, revision uint64) (uint64, error)

	// Delete writes a marker that hides key. Its history stays.
	Delete(ctx context.Context, key string, opts ...KVDeleteOpt) error

	// Purge is Delete that also removes the history of key.
	Purge(ctx context.Context, key string, opts ...KVDeleteOpt) error

	// Watch delivers the latest entry of each key that the filter matches, then
	// nil, then each update. It lasts until Stop, or the end of ctx or of the
	// connection.
	Watch(ctx context.Context, keys string, opts ...WatchOpt) (KeyWatcher, error)

	// WatchAll is Watch for every key.
	WatchAll(ctx context.Context, opts ...WatchOpt) (KeyWatcher, error)

	// WatchFiltered is Watch for several filters, which must not overlap. With
	// none it watches every key.
	WatchFiltered(ctx context.Context, keys []string, opts ...WatchOpt) (KeyWatcher, error)

	// Keys returns the keys that are not deleted, sorted, or ErrNoKeysFound.
	// A key that exists all the while is among them, once. If the listing is
	// cut short, the error is one of those that WatchErr describes. With
	// IncludeHistory or ResumeFromRevision, a deleted key's old value lists it.
	Keys(ctx context.Context, opts ...WatchOpt) ([]string, error)

	// ListKeys is Keys on a channel, unsorted. An empty bucket is no error.
	ListKeys(ctx context.Context, opts ...WatchOpt) (KeyLister, error)

	// ListKeysFiltered is ListKeys for filters as in WatchFiltered.
	ListKeysFiltered(ctx context.Context, filters ...string) (KeyLister, error)

	// History returns the entries of a key or filter, oldest first and markers
	// included, or ErrKeyNotFound. It fails as Keys does if it is cut short.
	History(ctx context.Context, key string, opts ...WatchOpt) ([]KeyValueEntry, error)

	// Bucket returns the name of the bucket.
	Bucket() string

	// PurgeDeletes removes the history of each deleted key, and its marker too
	// if that is old enough. It spares whatever is written meanwhile.
	PurgeDeletes(ctx context.Context, opts ...KVPurgeOpt) error

	// Status asks the server for a report, which is a *KeyValueBucketStatus.
	Status(ctx context.Context) (KeyValueStatus, error)
}

// keyValue implements KeyValue.
type keyValue struct {
	js     *client
	bucket string
	stream *stream
	// A key is stored under one prefix, and written to another if the bucket is
	// a mirror or lies behind an API prefix.
	storedPrefix, writePrefix string
	origin                    string // the stream that takes the writes

	leader      leaderReader
	mirrorCheck atomic.Pointer[mirrorCheck]
}

func (kv *keyValue) Bucket() string { return kv.bucket }
