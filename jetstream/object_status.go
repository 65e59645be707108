package jetstream

import (
	"context"
	"strings"
	"time"
)

// ObjectStoreStatus is a report on a bucket. This package's are of the type
// [*ObjectBucketStatus], which describes the methods.
type ObjectStoreStatus interface {
	Bucket() string
	Description() string
	TTL() time.Duration
	Storage() StorageType
	Replicas() int
	Sealed() bool
	Size() uint64
	BackingStore() string
	Metadata() map[string]string
	IsCompressed() bool
}

// ObjectBucketStatus is the [ObjectStoreStatus] of a bucket in a stream.
type ObjectBucketStatus struct{ info *StreamInfo }

// Bucket returns the bucket's name.
func (s *ObjectBucketStatus) Bucket() string {
	return strings.TrimPrefix(s.info.Config.Name, objectStreamPrefix)
}

// Description returns that of the bucket's configuration.
func (s *ObjectBucketStatus) Description() string { return s.info.Config.Description }

// TTL returns the age at which objects expire, or 0.
func (s *ObjectBucketStatus) TTL() time.Duration { return s.info.Config.MaxAge }

// Storage says whether the bucket is in files or in memory.
func (s *ObjectBucketStatus) Storage() StorageType { return s.info.Config.Storage }

// Replicas counts the servers that hold the bucket.
func (s *ObjectBucketStatus) Replicas() int { return s.info.Config.Replicas }

// Sealed reports whether [ObjectStore.Seal] has been called.
func (s *ObjectBucketStatus) Sealed() bool { return s.info.Config.Sealed }

// Size counts the bytes of all chunks and infos, with the stream's overhead.
func (s *ObjectBucketStatus) Size() uint64 { return s.info.State.Bytes }

// BackingStore returns "JetStream".
func (s *ObjectBucketStatus) BackingStore() string { return "JetStream" }

// Metadata returns that of the configuration, with what the server has added.
func (s *ObjectBucketStatus) Metadata() map[string]string { return s.info.Config.Metadata }

// IsCompressed reports whether the server compresses the bucket's files.
func (s *ObjectBucketStatus) IsCompressed() bool { return s.info.Config.Compression != NoCompression }

// StreamInfo returns the report on the stream that this status was made from.
func (s *ObjectBucketStatus) StreamInfo() *StreamInfo { return s.info }

func (s *objectStore) Status(ctx context.Context) (ObjectStoreStatus, error) {
	info, err := s.stream.Info(ctx)
	if err != nil {
		return nil, err
	}
	return &ObjectBucketStatus{info}, nil
}
