package jetstream

import (
	"cmp"
	"context"
	"encoding/json"
	"strings"
	"time"

	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/kv"
)

// KeyValueManager is the part of [JetStream] that manages key-value buckets. A
// name that no bucket can have gives ErrInvalidBucketName.
type KeyValueManager interface {
	// KeyValue returns a bucket that exists, or ErrBucketNotFound.
	KeyValue(ctx context.Context, bucket string) (KeyValue, error)

	// CreateKeyValue makes a bucket, or returns one that has the same configuration. If it has another,
	// the error matches ErrBucketExists. That includes an old bucket without allow_direct or "discard:
	// new": open it with KeyValue, or upgrade it with CreateOrUpdateKeyValue.
	CreateKeyValue(ctx context.Context, cfg KeyValueConfig) (KeyValue, error)

	// UpdateKeyValue replaces the configuration of a bucket. If there is none,
	// the error matches ErrBucketNotFound.
	UpdateKeyValue(ctx context.Context, cfg KeyValueConfig) (KeyValue, error)

	// CreateOrUpdateKeyValue leaves a bucket with cfg, whether or not there was one.
	CreateOrUpdateKeyValue(ctx context.Context, cfg KeyValueConfig) (KeyValue, error)

	// DeleteKeyValue removes a bucket with all its keys. If there is none, the
	// error matches ErrBucketNotFound.
	DeleteKeyValue(ctx context.Context, bucket string) error

	// KeyValueStoreNames names each bucket that is not a mirror.
	KeyValueStoreNames(ctx context.Context) KeyValueNamesLister

	// KeyValueStores reports on each bucket that is not a mirror.
	KeyValueStores(ctx context.Context) KeyValueLister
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

	// Mirror names the bucket that this is a copy of. Writes go there. A mirror of another account or
	// domain gets no mirror_direct if it has a filter, a transform or a start. CreateKeyValue accepts
	// one that has it, and an update turns it off.
	Mirror *StreamSource `json:"mirror,omitempty"`
	// Sources name buckets whose keys are merged in. One with SubjectTransforms
	// is taken as it stands, and so names any stream.
	Sources []*StreamSource `json:"sources,omitempty"`

	Compression bool `json:"compression,omitempty"`
	// LimitMarkerTTL is the life of the marker that an expired key leaves for
	// watchers: a second or more, rounded up. KeyTTL and PurgeTTL need it, and it needs server 2.11.
	LimitMarkerTTL time.Duration     `json:"limit_marker_ttl,omitempty"`
	Metadata       map[string]string `json:"metadata,omitempty"`
}

// KeyValueLister is a [StreamInfoLister] of reports on buckets.
type KeyValueLister interface {
	Status() <-chan KeyValueStatus
	Error() error
}

// KeyValueNamesLister is a [StreamInfoLister] of the names of buckets.
type KeyValueNamesLister interface {
	Name() <-chan string
	Error() error
}

func (js *client) KeyValue(ctx context.Context, bucket string) (KeyValue, error) {
	b, err := kv.Open(ctx, js.api, bucket)
	return orNil[KeyValue](keyValue{b}, err)
}

func (js *client) CreateKeyValue(ctx context.Context, cfg KeyValueConfig) (KeyValue, error) {
	return js.putKeyValue(ctx, &cfg, api.Create)
}

func (js *client) UpdateKeyValue(ctx context.Context, cfg KeyValueConfig) (KeyValue, error) {
	return js.putKeyValue(ctx, &cfg, api.Update)
}

func (js *client) CreateOrUpdateKeyValue(ctx context.Context, cfg KeyValueConfig) (KeyValue, error) {
	return js.putKeyValue(ctx, &cfg, api.CreateOrUpdate)
}

func (js *client) putKeyValue(ctx context.Context, cfg *KeyValueConfig, action api.Action) (_ KeyValue, sourceErr error) {
	cfg.Mirror, cfg.Sources, sourceErr = api.ResolveSources(errs, cfg.Mirror, cfg.Sources, StreamSource.resolve)
	config, err := json.Marshal(cfg)
	if err = cmp.Or(sourceErr, err); err != nil {
		return nil, err
	}
	b, err := kv.Put(ctx, js.api, action, config)
	return orNil[KeyValue](keyValue{b}, err)
}

func (js *client) DeleteKeyValue(ctx context.Context, bucket string) error {
	return kv.Kind.Delete(ctx, js.api, bucket)
}

func (js *client) KeyValueStoreNames(ctx context.Context) KeyValueNamesLister {
	return js.bucketNames(ctx, kv.Kind)
}

func (js *client) KeyValueStores(ctx context.Context) KeyValueLister {
	return bucketStatuses(ctx, js, kv.Kind, func(info *StreamInfo) KeyValueStatus { return &KeyValueBucketStatus{info} })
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
	LimitMarkerTTL() time.Duration
	Metadata() map[string]string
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

// LimitMarkerTTL returns the life of the marker of an expired key, or 0 if none is left.
func (s *KeyValueBucketStatus) LimitMarkerTTL() time.Duration {
	return s.info.Config.SubjectDeleteMarkerTTL
}

// Metadata returns the bucket's metadata, with what the server has added.
func (s *KeyValueBucketStatus) Metadata() map[string]string { return s.info.Config.Metadata }

// StreamInfo returns the report on the stream that holds the bucket.
func (s *KeyValueBucketStatus) StreamInfo() *StreamInfo { return s.info }

// Config returns the configuration in force, in a form that UpdateKeyValue takes.
func (s *KeyValueBucketStatus) Config() KeyValueConfig {
	cfg := &s.info.Config
	return KeyValueConfig{
		Bucket: s.Bucket(), Description: cfg.Description, Metadata: cfg.Metadata,
		MaxValueSize: cfg.MaxMsgSize, History: uint8(min(max(cfg.MaxMsgsPerSubject, 0), 255)), TTL: cfg.MaxAge, MaxBytes: cfg.MaxBytes,
		Storage: cfg.Storage, Replicas: cfg.Replicas, Placement: cfg.Placement, RePublish: cfg.RePublish,
		Mirror: cfg.Mirror, Sources: cfg.Sources, Compression: s.IsCompressed(), LimitMarkerTTL: cfg.SubjectDeleteMarkerTTL,
	}
}
