package jetstream

import (
	"context"
	"strings"
	"time"
)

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

func (kv *keyValue) Status(ctx context.Context) (KeyValueStatus, error) {
	info, err := kv.stream.Info(ctx)
	if err != nil {
		return nil, err
	}
	return &KeyValueBucketStatus{info}, nil
}

// Bucket returns the name of the bucket.
func (s *KeyValueBucketStatus) Bucket() string {
	return strings.TrimPrefix(s.info.Config.Name, kvStreamPrefix)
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
