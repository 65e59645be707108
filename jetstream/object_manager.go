package jetstream

import (
	"context"
	"encoding/json"
	"strings"
	"time"

	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/object"
)

// ObjectStoreManager is the part of [JetStream] that manages object stores. A
// bad bucket name gives ErrInvalidStoreName.
type ObjectStoreManager interface {
	// ObjectStore looks a bucket up, or returns ErrBucketNotFound.
	ObjectStore(ctx context.Context, bucket string) (ObjectStore, error)

	// CreateObjectStore creates a bucket. If one of that name exists with another
	// configuration, the error matches ErrBucketExists.
	CreateObjectStore(ctx context.Context, cfg ObjectStoreConfig) (ObjectStore, error)

	// UpdateObjectStore replaces a bucket's whole configuration. If there is no
	// such bucket, the error matches ErrBucketNotFound.
	UpdateObjectStore(ctx context.Context, cfg ObjectStoreConfig) (ObjectStore, error)

	// CreateOrUpdateObjectStore updates a bucket, or creates it if there is none.
	CreateOrUpdateObjectStore(ctx context.Context, cfg ObjectStoreConfig) (ObjectStore, error)

	// DeleteObjectStore removes a bucket with its objects. If there is no such
	// bucket, the error matches ErrBucketNotFound.
	DeleteObjectStore(ctx context.Context, bucket string) error

	// ObjectStoreNames names each bucket.
	ObjectStoreNames(ctx context.Context) ObjectStoreNamesLister

	// ObjectStores reports on each bucket.
	ObjectStores(ctx context.Context) ObjectStoresLister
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
	Compression bool              `json:"compression,omitempty"` // of the server's files
	Metadata    map[string]string `json:"metadata,omitempty"`
}

// ObjectStoreNamesLister is a [StreamInfoLister] of the names of buckets.
type ObjectStoreNamesLister interface {
	Name() <-chan string
	Error() error
}

// ObjectStoresLister is a [StreamInfoLister] of reports on buckets.
type ObjectStoresLister interface {
	Status() <-chan ObjectStoreStatus
	Error() error
}

func (js *client) ObjectStore(ctx context.Context, bucket string) (ObjectStore, error) {
	store, err := object.Open(ctx, js.api, bucket)
	return orNil[ObjectStore](objectStore{store}, err)
}

func (js *client) CreateObjectStore(ctx context.Context, cfg ObjectStoreConfig) (ObjectStore, error) {
	return js.putObjectStore(ctx, &cfg, api.Create)
}

func (js *client) UpdateObjectStore(ctx context.Context, cfg ObjectStoreConfig) (ObjectStore, error) {
	return js.putObjectStore(ctx, &cfg, api.Update)
}

func (js *client) CreateOrUpdateObjectStore(ctx context.Context, cfg ObjectStoreConfig) (ObjectStore, error) {
	return js.putObjectStore(ctx, &cfg, api.CreateOrUpdate)
}

func (js *client) putObjectStore(ctx context.Context, cfg *ObjectStoreConfig, action api.Action) (ObjectStore, error) {
	config, err := json.Marshal(cfg)
	if err != nil {
		return nil, err
	}
	store, err := object.PutStore(ctx, js.api, action, config)
	return orNil[ObjectStore](objectStore{store}, err)
}

func (js *client) DeleteObjectStore(ctx context.Context, bucket string) error {
	return object.Kind.Delete(ctx, js.api, bucket)
}

func (js *client) ObjectStoreNames(ctx context.Context) ObjectStoreNamesLister {
	return js.bucketNames(ctx, object.Kind)
}

func (js *client) ObjectStores(ctx context.Context) ObjectStoresLister {
	return bucketStatuses(ctx, js, object.Kind, func(info *StreamInfo) ObjectStoreStatus { return &ObjectBucketStatus{info} })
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
