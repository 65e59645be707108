package hawser

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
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

// KeyValueManager is the part of [JetStreamContext] that manages key-value buckets.
// A name that no bucket can have gives ErrInvalidBucketName.
type KeyValueManager interface {
	// KeyValue returns a bucket that exists, or ErrBucketNotFound.
	KeyValue(bucket string) (KeyValue, error)

	// CreateKeyValue makes a bucket, or returns one that has the same
	// configuration. If it has another, it returns ErrStreamNameAlreadyInUse.
	CreateKeyValue(cfg *KeyValueConfig) (KeyValue, error)

	// DeleteKeyValue removes a bucket with all its keys, or returns ErrStreamNotFound.
	DeleteKeyValue(bucket string) error

	// KeyValueStoreNames names each bucket that is not a mirror. It lists as
	// JetStreamManager.Streams does.
	KeyValueStoreNames() <-chan string

	// KeyValueStores reports on each bucket that is not a mirror.
	KeyValueStores() <-chan KeyValueStatus
}

// KeyValueConfig describes a bucket. Only Bucket is required. A limit of zero
// means none.
type KeyValueConfig struct {
	Bucket       string        `json:"bucket"` // of A-Z a-z 0-9 _ and -
	Description  string        `json:"description,omitempty"`
	MaxValueSize int32         `json:"max_value_size,omitempty"` // headers count too
	History      uint8         `json:"history,omitempty"`        // revisions kept of each key: 1, the default, to 64
	TTL          time.Duration `json:"ttl,omitempty"`            // the life of each entry
	MaxBytes     int64         `json:"max_bytes,omitempty"`      // a full bucket refuses writes
	Storage      StorageType   `json:"storage,omitempty"`
	Replicas     int           `json:"num_replicas,omitempty"` // 1, the default, to 5
	Placement    *Placement    `json:"placement,omitempty"`
	RePublish    *RePublish    `json:"republish,omitempty"`

	// Mirror names the bucket that this is a copy of. Writes go there.
	Mirror *StreamSource `json:"mirror,omitempty"`
	// Sources name buckets whose keys are merged in. One with SubjectTransforms
	// is taken as it stands, and so names any stream.
	Sources []*StreamSource `json:"sources,omitempty"`

	Compression bool `json:"compression,omitempty"`
}

func (js *jsContext) KeyValue(bucket string) (KeyValue, error) {
	b, err := kv.Open(context.Background(), js.api, bucket)
	return orNil[KeyValue](keyValue{b}, err)
}

func (js *jsContext) CreateKeyValue(cfg *KeyValueConfig) (_ KeyValue, sourceErr error) {
	if cfg == nil {
		return nil, ErrKeyValueConfigRequired
	}
	resolved := *cfg
	resolved.Mirror, resolved.Sources, sourceErr = api.ResolveSources(jsErrors, cfg.Mirror, cfg.Sources, StreamSource.resolve)
	config, err := json.Marshal(resolved)
	if err = cmp.Or(sourceErr, err); err != nil {
		return nil, err
	}
	b, err := kv.Put(context.Background(), js.api, api.Create, config)
	return orNil[KeyValue](keyValue{b}, bare(orNotEnabled(err)))
}

func (js *jsContext) DeleteKeyValue(bucket string) error {
	return bare(kv.Kind.Delete(context.Background(), js.api, bucket))
}

func (js *jsContext) KeyValueStoreNames() <-chan string {
	ctx := context.Background()
	return api.ListOnChannel(ctx, js.api, js.api.StreamNames(ctx, kv.Kind.Subjects), kv.Kind.BucketOf)
}

func (js *jsContext) KeyValueStores() <-chan KeyValueStatus {
	return listBuckets(context.Background(), js, kv.Kind, func(info *StreamInfo) KeyValueStatus { return &KeyValueBucketStatus{info} })
}

func listBuckets[T any](ctx context.Context, js *jsContext, kind *api.BucketKind, convert func(*StreamInfo) T) <-chan T {
	return api.ListOnChannel(ctx, js.api, api.StreamInfos(ctx, js.api, kind.Subjects, (*StreamInfo).name), func(info *StreamInfo) (T, bool) {
		_, isBucket := kind.BucketOf(info.name())
		return convert(info), isBucket
	})
}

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

// The operations.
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

// KeyValueStatus is a report on a bucket. [KeyValueBucketStatus] describes its methods.
type KeyValueStatus interface {
	Bucket() string
	Values() uint64
	History() int64
	TTL() time.Duration
	BackingStore() string
	Bytes() uint64
	IsCompressed() bool
	Config() KeyValueConfig
}

// KeyValueBucketStatus implements [KeyValueStatus].
type KeyValueBucketStatus struct{ info *StreamInfo }

// Bucket returns the name of the bucket.
func (s *KeyValueBucketStatus) Bucket() string {
	return strings.TrimPrefix(s.info.Config.Name, kv.Kind.StreamPrefix)
}

// Values counts the entries, old revisions and markers included.
func (s *KeyValueBucketStatus) Values() uint64 { return s.info.State.Msgs }

// History returns how many revisions of a key are kept.
func (s *KeyValueBucketStatus) History() int64 { return s.info.Config.MaxMsgsPerSubject }

// TTL returns the life of an entry, or 0 if that has no limit.
func (s *KeyValueBucketStatus) TTL() time.Duration { return s.info.Config.MaxAge }

// BackingStore returns "JetStream".
func (s *KeyValueBucketStatus) BackingStore() string { return "JetStream" }

// Bytes returns the size of the entries.
func (s *KeyValueBucketStatus) Bytes() uint64 { return s.info.State.Bytes }

// IsCompressed reports whether the server compresses the bucket's files.
func (s *KeyValueBucketStatus) IsCompressed() bool { return s.info.Config.Compression != NoCompression }

// StreamInfo returns the report on the stream that holds the bucket.
func (s *KeyValueBucketStatus) StreamInfo() *StreamInfo { return s.info }

// Config returns the configuration in force.
func (s *KeyValueBucketStatus) Config() KeyValueConfig {
	cfg := &s.info.Config
	return KeyValueConfig{
		Bucket: s.Bucket(), Description: cfg.Description,
		MaxValueSize: cfg.MaxMsgSize, History: uint8(min(max(cfg.MaxMsgsPerSubject, 0), 255)), TTL: cfg.MaxAge, MaxBytes: cfg.MaxBytes,
		Storage: cfg.Storage, Replicas: cfg.Replicas, Placement: cfg.Placement, RePublish: cfg.RePublish,
		Mirror: cfg.Mirror, Sources: cfg.Sources, Compression: s.IsCompressed(),
	}
}
