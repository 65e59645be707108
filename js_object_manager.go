package hawser

import (
	"context"
	"encoding/json"
	"strings"
	"time"

	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/object"
)

// ObjectStoreManager is the part of [JetStreamContext] that manages object stores.
// A bad bucket name gives ErrInvalidStoreName, and a missing bucket ErrStreamNotFound.
type ObjectStoreManager interface {
	// ObjectStore returns a bucket that exists.
	ObjectStore(bucket string) (ObjectStore, error)

	// CreateObjectStore makes a bucket, or returns one that has the same
	// configuration. If it has another, it returns ErrStreamNameAlreadyInUse.
	CreateObjectStore(cfg *ObjectStoreConfig) (ObjectStore, error)

	// DeleteObjectStore removes a bucket with its objects.
	DeleteObjectStore(bucket string) error

	// ObjectStoreNames lists as JetStreamManager.Streams does. As in nats.go, it
	// gives the names of the streams, which are "OBJ_" and that of the bucket.
	ObjectStoreNames(opts ...ObjectOpt) <-chan string

	// ObjectStores reports on each bucket.
	ObjectStores(opts ...ObjectOpt) <-chan ObjectStoreStatus
}

// ObjectStoreConfig describes a bucket. Only Bucket is required.
type ObjectStoreConfig struct {
	Bucket      string            `json:"bucket"` // ASCII letters, digits, - and _
	Description string            `json:"description,omitempty"`
	TTL         time.Duration     `json:"max_age,omitempty"`   // of each chunk and info; by default none
	MaxBytes    int64             `json:"max_bytes,omitempty"` // beyond which puts fail; by default none
	Storage     StorageType       `json:"storage,omitempty"`
	Replicas    int               `json:"num_replicas,omitempty"` // 1 to 5; by default 1
	Placement   *Placement        `json:"placement,omitempty"`
	Metadata    map[string]string `json:"metadata,omitempty"`
	Compression bool              `json:"compression,omitempty"` // of the server's files
}

func (js *jsContext) ObjectStore(bucket string) (ObjectStore, error) {
	return asObjectStore(object.Open(context.Background(), js.api, bucket))
}

func (js *jsContext) CreateObjectStore(cfg *ObjectStoreConfig) (ObjectStore, error) {
	if cfg == nil {
		return nil, ErrObjectConfigRequired
	}
	config, err := json.Marshal(cfg)
	if err != nil {
		return nil, err
	}
	return asObjectStore(object.PutStore(context.Background(), js.api, api.Create, config))
}

func asObjectStore(store *object.Store, err error) (ObjectStore, error) {
	if err == ErrBucketNotFound {
		err = ErrStreamNotFound
	}
	return orNil[ObjectStore](objectStore{store}, bare(err))
}

func (js *jsContext) DeleteObjectStore(bucket string) error {
	return bare(object.Kind.Delete(context.Background(), js.api, bucket))
}

func (js *jsContext) ObjectStoreNames(opts ...ObjectOpt) <-chan string {
	return listBuckets(objectOptions(opts, ObjectOpt.configureObject).ctx, js, object.Kind, func(info *StreamInfo) string { return info.Config.Name })
}

func (js *jsContext) ObjectStores(opts ...ObjectOpt) <-chan ObjectStoreStatus {
	return listBuckets(objectOptions(opts, ObjectOpt.configureObject).ctx, js, object.Kind, func(info *StreamInfo) ObjectStoreStatus { return &ObjectBucketStatus{info} })
}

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
	return strings.TrimPrefix(s.info.Config.Name, object.Kind.StreamPrefix)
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
