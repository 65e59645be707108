package hawser

import (
	"cmp"
	"context"
	"encoding/json"
	"strings"
	"time"

	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/kv"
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
