package jetstream

import (
	"cmp"
	"context"
	"strings"
	"time"
)

const objectStreamPrefix = "OBJ_"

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

func checkStoreName(bucket string) error { return checkBucketName(bucket, ErrInvalidStoreName) }

func (cfg *ObjectStoreConfig) streamConfig() StreamConfig {
	compression := NoCompression
	if cfg.Compression {
		compression = S2Compression
	}
	return StreamConfig{
		Name: objectStreamPrefix + cfg.Bucket, Description: cfg.Description, Metadata: cfg.Metadata,
		Subjects: []string{chunkPrefix(cfg.Bucket) + ">", infoPrefix(cfg.Bucket) + ">"},
		MaxAge:   cfg.TTL, MaxBytes: cmp.Or(cfg.MaxBytes, -1), Discard: DiscardNew,
		Storage: cfg.Storage, Replicas: cmp.Or(cfg.Replicas, 1), Placement: cfg.Placement, Compression: compression,
		AllowRollup: true, AllowDirect: true,
	}
}

func (js *client) ObjectStore(ctx context.Context, bucket string) (ObjectStore, error) {
	store, err := js.objectStore(ctx, bucket)
	if err != nil {
		return nil, err
	}
	return store, nil
}

func (js *client) objectStore(ctx context.Context, bucket string) (*objectStore, error) {
	if err := checkStoreName(bucket); err != nil {
		return nil, err
	}
	s, err := js.bucketStream(ctx, objectStreamPrefix, bucket)
	if err != nil {
		return nil, err
	}
	return &objectStore{js: js, bucket: bucket, stream: s}, nil
}

func (js *client) CreateObjectStore(ctx context.Context, cfg ObjectStoreConfig) (ObjectStore, error) {
	return js.putObjectStore(ctx, &cfg, js.CreateStream)
}

func (js *client) UpdateObjectStore(ctx context.Context, cfg ObjectStoreConfig) (ObjectStore, error) {
	return js.putObjectStore(ctx, &cfg, js.UpdateStream)
}

func (js *client) CreateOrUpdateObjectStore(ctx context.Context, cfg ObjectStoreConfig) (ObjectStore, error) {
	return js.putObjectStore(ctx, &cfg, js.CreateOrUpdateStream)
}

func (js *client) putObjectStore(ctx context.Context, cfg *ObjectStoreConfig, put func(context.Context, StreamConfig) (Stream, error)) (ObjectStore, error) {
	if err := checkStoreName(cfg.Bucket); err != nil {
		return nil, err
	}
	s, err := put(ctx, cfg.streamConfig())
	if err != nil {
		return nil, bucketError(cfg.Bucket, err)
	}
	return &objectStore{js: js, bucket: cfg.Bucket, stream: s.(*stream)}, nil
}

func (js *client) DeleteObjectStore(ctx context.Context, bucket string) error {
	if err := checkStoreName(bucket); err != nil {
		return err
	}
	return bucketError(bucket, js.DeleteStream(ctx, objectStreamPrefix+bucket))
}

func (s *objectStore) Seal(ctx context.Context) error {
	info, err := s.stream.Info(ctx)
	if err != nil {
		return err
	}
	cfg := info.Config
	cfg.Sealed = true
	_, err = s.js.UpdateStream(ctx, cfg)
	return err
}

func (js *client) ObjectStoreNames(ctx context.Context) ObjectStoreNamesLister {
	names := js.streamNames(ctx, WithStreamListSubject(chunkPrefix("*")+">"))
	return listBuckets(ctx, js, names, func(name string) (string, bool) {
		return strings.CutPrefix(name, objectStreamPrefix)
	})
}

func (js *client) ObjectStores(ctx context.Context) ObjectStoresLister {
	infos := js.streamInfos(ctx, WithStreamListSubject(chunkPrefix("*")+">"))
	return listBuckets(ctx, js, infos, func(info *StreamInfo) (ObjectStoreStatus, bool) {
		return &ObjectBucketStatus{info}, strings.HasPrefix(info.Config.Name, objectStreamPrefix)
	})
}
