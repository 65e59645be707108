package jetstream

import (
	"context"
	"time"

	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/kv"
	"github.com/hawser/hawser/internal/js/watch"
	"github.com/hawser/hawser/internal/option"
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
// ended, may have been stored. So may one that fails with context.DeadlineExceeded
// sooner, because a leader that has been replaced has answered in its successor's place.
type KeyValue interface {
	// Get returns the latest entry of key, or ErrKeyNotFound if there is none or it is deleted. It is
	// never older than a write that this connection has had acknowledged, through any handle or API. A
	// replica that lags may still hide the writes of others.
	//
	// Any replica answers first. The leader is asked if that answer is behind, or may be a mirror's;
	// other clients believe those. On a cluster, it takes 1 s to notice a new mirror. A mirror's own
	// handle asks its origin's leader for a write of this connection that it lacks. The connection
	// remembers between 32,768 and 65,536 written keys, with the leaders' answers, and on a cluster the
	// first Get of an older one asks the leader too.
	//
	// If the bucket has no leader, such an answer is asked for again until the call's time is over, and
	// any other stands. If $JS.API.STREAM.MSG.GET is denied or not imported, Get waits for a replica to
	// show the write, until 2 s after it and with pauses of at most 250 ms. Then the answer stands. So
	// does a mirror's, and a revision that was found.
	//
	// A mirror may have sent a miss, so the leader confirms it, unless a cluster has said
	// within the last second that there is none. A handle whose gets have missed lately
	// asks beside the get, so that this takes no second round trip.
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
	//
	// A list has every write that was acknowledged before it began. It fails with ErrIncompleteList if
	// it is stopped, stalls, finds its bucket replaced, or gains nothing on writers in 16 checks in a
	// row. On a large bucket, writes add little to its time. The exception is a filter that matches
	// several hundred thousand keys while other keys are written without a pause: the server may then
	// have to list the subjects, which is slow.
	Keys(ctx context.Context, opts ...WatchOpt) ([]string, error)

	// ListKeys is Keys on a channel, unsorted. An empty bucket is no error. To give each key once, it
	// remembers those that it has delivered.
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
type keyValue struct{ bucket *kv.Bucket }

func (b keyValue) Bucket() string { return b.bucket.Name }

func (b keyValue) Get(ctx context.Context, key string) (KeyValueEntry, error) {
	return b.GetRevision(ctx, key, 0)
}

func (b keyValue) GetRevision(ctx context.Context, key string, revision uint64) (KeyValueEntry, error) {
	entry, err := b.bucket.Get(ctx, key, revision)
	return orNil(asEntry(entry), err)
}

func (b keyValue) Put(ctx context.Context, key string, value []byte) (uint64, error) {
	return b.bucket.Put(ctx, key, value)
}

func (b keyValue) PutString(ctx context.Context, key string, value string) (uint64, error) {
	return b.Put(ctx, key, []byte(value))
}

func (b keyValue) Create(ctx context.Context, key string, value []byte, opts ...KVCreateOpt) (uint64, error) {
	return b.bucket.Create(ctx, key, value, option.Collect(opts, KVCreateOpt.configureCreate))
}

func (b keyValue) Update(ctx context.Context, key string, value []byte, revision uint64) (uint64, error) {
	return b.bucket.Update(ctx, key, value, revision)
}

func (b keyValue) Delete(ctx context.Context, key string, opts ...KVDeleteOpt) error {
	o := option.Collect(opts, KVDeleteOpt.configureDelete)
	return b.bucket.Mark(ctx, key, kv.OpDelete, o.revision, o.ttl)
}

func (b keyValue) Purge(ctx context.Context, key string, opts ...KVDeleteOpt) error {
	o := option.Collect(opts, KVDeleteOpt.configureDelete)
	return b.bucket.Mark(ctx, key, kv.OpPurge, o.revision, o.ttl)
}

func (b keyValue) PurgeDeletes(ctx context.Context, opts ...KVPurgeOpt) error {
	return b.bucket.PurgeDeletes(ctx, option.Collect(opts, KVPurgeOpt.configurePurge))
}

func (b keyValue) Watch(ctx context.Context, keys string, opts ...WatchOpt) (KeyWatcher, error) {
	return b.WatchFiltered(ctx, []string{keys}, opts...)
}

func (b keyValue) WatchAll(ctx context.Context, opts ...WatchOpt) (KeyWatcher, error) {
	return b.WatchFiltered(ctx, nil, opts...)
}

func (b keyValue) WatchFiltered(ctx context.Context, keys []string, opts ...WatchOpt) (KeyWatcher, error) {
	return orNil[KeyWatcher](kv.Watch(ctx, b.bucket, keys, watchOptions(opts), asEntry))
}

func (b keyValue) History(ctx context.Context, key string, opts ...WatchOpt) ([]KeyValueEntry, error) {
	return kv.History(ctx, b.bucket, key, watchOptions(opts), asEntry)
}

func (b keyValue) Keys(ctx context.Context, opts ...WatchOpt) ([]string, error) {
	return b.bucket.Keys(ctx, watchOptions(opts))
}

func (b keyValue) ListKeys(ctx context.Context, opts ...WatchOpt) (KeyLister, error) {
	return orNil[KeyLister](b.bucket.ListKeys(ctx, nil, watchOptions(opts)))
}

func (b keyValue) ListKeysFiltered(ctx context.Context, filters ...string) (KeyLister, error) {
	return orNil[KeyLister](b.bucket.ListKeys(ctx, filters, watch.Options{}))
}

func (b keyValue) Status(ctx context.Context) (KeyValueStatus, error) {
	info, err := streamInfoOf(b.bucket.Stream.Info(ctx, api.InfoRequest{}))
	return orNil[KeyValueStatus](&KeyValueBucketStatus{info}, err)
}

// KeyWatcher follows keys through reconnects and server restarts. If its bucket
// is replaced, the ErrorHandler receives [hawser.ErrStreamReplaced], and it goes on
// at the first revision of the new one. A key that it has delivered, and that leaves the
// bucket without a marker, gets a [KeyValuePurge] entry with the revision of the entry before it.
//
// That entry is made once the bucket's leader has confirmed that the key is gone. It comes after the
// nil, and before any later value of the key. Its revision is 0 if a new bucket has had none, so it is
// good for [ResumeFromRevision] but not for Update. It comes when the watcher resumes, if the bucket
// was replaced or the key left in an outage; when the watcher has caught up, if the key's marker was
// purged ahead of it; and otherwise at the next routine check.
//
// Routine checks are 1 min apart, and one follows 1 s after an outage or a backlog. A check asks for
// the stream's state, and lists the watched keys only if the stream has lost a message since the last.
// A watcher of all keys does not even then, if the stream has as many keys as it has delivered. After
// such a listing, the pause is at least 10 times as long as that took, and the square of that factor
// between routine checks.
//
// For this a watcher remembers each key that it has delivered, in 60 to 80 bytes plus the key's
// subject, until a check finds it gone. With [IgnoreDeletes], or without the right to
// $JS.API.STREAM.INFO, it remembers nothing and makes no such entries. With [UpdatesOnly] or
// ResumeFromRevision, it cannot mark keys that the program had from elsewhere.
//
// In a bucket with a History above 1, an entry that expires by its own TTL can leave an older one as the
// key's last. A check asks the leader for that, which needs $JS.API.STREAM.MSG.GET. An older marker is
// delivered as such a KeyValuePurge entry, and an older value with its own, lower revision.
//
// While the bucket is deleted, the ErrorHandler gets each failed retry. An update that expires or is
// purged unseen is reported as a [*hawser.SequencesGoneError], as far as that shows. If writers stay
// ahead of the watcher, or it uses ResumeFromRevision, a key that is being rewritten can come after the
// nil.
type KeyWatcher interface {
	// Updates delivers the initial entries, one nil, and then the updates. A
	// closed channel yields nil too, and WatchErr then says why it is closed.
	Updates() <-chan KeyValueEntry

	// Stop ends the watch and closes the channel, whether or not anyone reads it.
	Stop() error
}

// KeyLister delivers keys, each once. Read the channel until it is closed, then
// check [WatchErr].
type KeyLister interface {
	// Keys returns the channel of the keys.
	Keys() <-chan string

	// Stop gives the listing up. It is not needed once the channel is closed.
	Stop() error
}

// KeyValueEntry is one revision of a key.
type KeyValueEntry interface {
	Bucket() string
	Key() string
	Value() []byte // empty for a marker, and with MetaOnly
	Revision() uint64
	Created() time.Time // when the server stored it
	Delta() uint64      // how many entries a watch had yet to deliver after it; 0 from Get
	Operation() KeyValueOp
}

// KeyValueOp says whether an entry is a value or a marker.
type KeyValueOp uint8

// The operations. A key that expires leaves a KeyValuePurge, if its bucket has
// a LimitMarkerTTL.
const (
	KeyValuePut KeyValueOp = iota
	KeyValueDelete
	KeyValuePurge
)

func (op KeyValueOp) String() string { return kv.Op(op).String() }

// kvEntry is one pointer, so it becomes a KeyValueEntry without an allocation.
type kvEntry struct{ of *kv.Entry }

func asEntry(e *kv.Entry) KeyValueEntry { return kvEntry{e} }

func (e kvEntry) Bucket() string        { return e.of.Bucket }
func (e kvEntry) Key() string           { return e.of.Key }
func (e kvEntry) Value() []byte         { return e.of.Value }
func (e kvEntry) Revision() uint64      { return e.of.Revision }
func (e kvEntry) Created() time.Time    { return e.of.Created }
func (e kvEntry) Delta() uint64         { return e.of.Delta }
func (e kvEntry) Operation() KeyValueOp { return KeyValueOp(e.of.Op) }
