package hawser

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"hash"
	"io"
	"strings"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/object"
	"github.com/hawser/hawser/internal/option"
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
	return listBuckets(objectOptions(opts, ObjectOpt.configureObject).ctx, js, object.Kind, (*StreamInfo).name)
}

func (js *jsContext) ObjectStores(opts ...ObjectOpt) <-chan ObjectStoreStatus {
	return listBuckets(objectOptions(opts, ObjectOpt.configureObject).ctx, js, object.Kind, func(info *StreamInfo) ObjectStoreStatus { return &ObjectBucketStatus{info} })
}

// ObjectStore is a bucket of named objects of any size, in a [JetStreamContext]. It
// is safe for concurrent use. The default timeout bounds each step of a transfer, so
// only lack of progress or the end of a [Context] stops one.
type ObjectStore interface {
	// Put stores all that reader yields, in place of any object of that name. If it
	// fails, the previous version is whole, unless the error matches ErrObjectOutcomeUnknown.
	Put(obj *ObjectMeta, reader io.Reader, opts ...ObjectOpt) (*ObjectInfo, error)

	// PutBytes is Put for a slice.
	PutBytes(name string, data []byte, opts ...ObjectOpt) (*ObjectInfo, error)

	// PutString is Put for a string.
	PutString(name string, data string, opts ...ObjectOpt) (*ObjectInfo, error)

	// PutFile is Put for a file, whose path as given becomes the object's name.
	PutFile(file string, opts ...ObjectOpt) (*ObjectInfo, error)

	// Get opens an object, or the one that a link leads to, or returns ErrObjectNotFound.
	Get(name string, opts ...GetObjectOpt) (ObjectResult, error)

	// GetBytes reads a whole object into memory.
	GetBytes(name string, opts ...GetObjectOpt) ([]byte, error)

	// GetString is GetBytes for a string.
	GetString(name string, opts ...GetObjectOpt) (string, error)

	// GetFile writes an object to file, which is replaced only once the data is verified.
	GetFile(name, file string, opts ...GetObjectOpt) error

	// GetInfo describes an object, or returns ErrObjectNotFound. It follows no link.
	GetInfo(name string, opts ...GetObjectInfoOpt) (*ObjectInfo, error)

	// UpdateMeta replaces the name, description, headers and metadata of an object.
	UpdateMeta(name string, meta *ObjectMeta) error

	// Delete marks an object as deleted, and removes its data.
	Delete(name string) error

	// AddLink makes name lead to obj, which may be in another bucket.
	AddLink(name string, obj *ObjectInfo) (*ObjectInfo, error)

	// AddBucketLink is AddLink for a whole bucket, which Get refuses with ErrCantGetBucket.
	AddBucketLink(name string, bucket ObjectStore) (*ObjectInfo, error)

	// Seal makes the bucket read-only, permanently.
	Seal() error

	// Watch delivers the info of each object, then nil, and then each change.
	Watch(opts ...WatchOpt) (ObjectWatcher, error)

	// List describes all objects, or returns ErrNoObjectsFound. A list that was cut short is an error.
	List(opts ...ListObjectsOpt) ([]*ObjectInfo, error)

	// Status asks the server for a report, which is an *ObjectBucketStatus.
	Status() (ObjectStoreStatus, error)
}

// ObjectResult reads one version of an object. Read withholds the last chunk of a
// corrupt object and returns [ErrDigestMismatch]. It returns [ErrObjectChanged] if the
// version is removed under it, and [ErrTimeout] if no chunk comes in time.
type ObjectResult interface {
	io.ReadCloser

	// Info describes the version that is read, with the result of Error.
	Info() (*ObjectInfo, error)

	// Error returns what the transfer has failed with, or nil.
	Error() error
}

// ObjectWatcher follows the objects of a bucket, as a [KeyWatcher] follows keys.
type ObjectWatcher interface {
	Updates() <-chan *ObjectInfo
	Stop() error
}

// objectStore implements ObjectStore.
type objectStore struct{ store *object.Store }

// objectError gives a transfer that has run out of time the bare error of nats.go,
// unless that would hide an unknown outcome or chunks that remain.
func objectError(err error) error {
	if errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, ErrObjectOutcomeUnknown) && !errors.Is(err, object.ErrChunksRemain) {
		return ErrTimeout
	}
	return bare(err)
}

func (s objectStore) Put(obj *ObjectMeta, reader io.Reader, opts ...ObjectOpt) (*ObjectInfo, error) {
	if obj == nil {
		return nil, ErrBadObjectMeta
	}
	return withObjectInfo(s.store.Put(objectOptions(opts, ObjectOpt.configureObject).ctx, obj.forEngine(), reader, 0))
}

func (s objectStore) PutBytes(name string, data []byte, opts ...ObjectOpt) (*ObjectInfo, error) {
	return s.Put(&ObjectMeta{Name: name}, bytes.NewReader(data), opts...)
}

func (s objectStore) PutString(name, data string, opts ...ObjectOpt) (*ObjectInfo, error) {
	return s.Put(&ObjectMeta{Name: name}, strings.NewReader(data), opts...)
}

func (s objectStore) PutFile(file string, opts ...ObjectOpt) (*ObjectInfo, error) {
	return withObjectInfo(s.store.PutFile(objectOptions(opts, ObjectOpt.configureObject).ctx, file))
}

func (s objectStore) Get(name string, opts ...GetObjectOpt) (ObjectResult, error) {
	o := objectOptions(opts, GetObjectOpt.configureGetObject)
	d, err := s.store.Get(o.ctx, name, o.showDeleted)
	if err != nil {
		return nil, objectError(err)
	}
	return &objectResult{d, objectInfoOf(d.Info)}, nil
}

type objectResult struct {
	download *object.Download
	info     *ObjectInfo
}

func (r *objectResult) Read(p []byte) (int, error) {
	n, err := r.download.Read(p)
	return n, objectError(err)
}

func (r *objectResult) Close() error               { return r.download.Close() }
func (r *objectResult) Error() error               { return objectError(r.download.Error()) }
func (r *objectResult) Info() (*ObjectInfo, error) { return r.info, r.Error() }

func (s objectStore) GetBytes(name string, opts ...GetObjectOpt) ([]byte, error) {
	o := objectOptions(opts, GetObjectOpt.configureGetObject)
	data, err := s.store.GetBytes(o.ctx, name, o.showDeleted)
	return data, objectError(err)
}

func (s objectStore) GetString(name string, opts ...GetObjectOpt) (string, error) {
	data, err := s.GetBytes(name, opts...)
	return string(data), err
}

func (s objectStore) GetFile(name, file string, opts ...GetObjectOpt) error {
	o := objectOptions(opts, GetObjectOpt.configureGetObject)
	return objectError(s.store.GetFile(o.ctx, name, file, o.showDeleted))
}

func (s objectStore) GetInfo(name string, opts ...GetObjectInfoOpt) (*ObjectInfo, error) {
	o := objectOptions(opts, GetObjectInfoOpt.configureGetInfo)
	info, err := s.store.Info(o.ctx, name, o.showDeleted)
	if err != nil {
		return nil, bare(err)
	}
	return objectInfoOf(info), nil
}

func (s objectStore) UpdateMeta(name string, meta *ObjectMeta) error {
	if meta == nil {
		return ErrBadObjectMeta
	}
	return bare(s.store.UpdateMeta(context.Background(), name, meta.forEngine()))
}

func (s objectStore) Delete(name string) error {
	return bare(s.store.Delete(context.Background(), name))
}
func (s objectStore) Seal() error { return s.store.Stream.Seal(context.Background()) }

func (s objectStore) AddLink(name string, obj *ObjectInfo) (*ObjectInfo, error) {
	var target *object.Info
	if obj != nil {
		target = &object.Info{Meta: obj.forEngine(), Bucket: obj.Bucket, Deleted: obj.Deleted}
	}
	return withObjectInfo(s.store.AddLink(context.Background(), name, target))
}

func (s objectStore) AddBucketLink(name string, bucket ObjectStore) (*ObjectInfo, error) {
	target, fault := "", ErrBucketMalformed
	switch bucket := bucket.(type) {
	case objectStore:
		target, fault = bucket.store.Name, nil
	case nil:
		fault = ErrBucketRequired
	}
	return withObjectInfo(s.store.AddBucketLink(context.Background(), name, target, fault))
}

func (s objectStore) Watch(opts ...WatchOpt) (ObjectWatcher, error) {
	return withWatchOptions(opts, func(o *watchOpts) (_ ObjectWatcher, err error) {
		w := newWatcher[*ObjectInfo](s.store.Stream, o)
		w.Watcher, err = object.Watch(o.context(), s.store, o.Options, objectInfoOf)
		return w, err
	})
}

func (s objectStore) List(opts ...ListObjectsOpt) ([]*ObjectInfo, error) {
	o := objectOptions(opts, ListObjectsOpt.configureListObjects)
	infos, err := object.List(o.ctx, s.store, o.showDeleted, objectInfoOf)
	return infos, bare(err)
}

func (s objectStore) Status() (ObjectStoreStatus, error) {
	info, err := streamInfoOf(s.store.Stream.Info(context.Background(), api.InfoRequest{}))
	return orNil[ObjectStoreStatus](&ObjectBucketStatus{info}, err)
}

// ObjectOpt is an option of [ObjectStore.Put], or of a list of object stores. The only one is [Context].
type ObjectOpt interface {
	configureObject(*objectOpts)
}

// GetObjectOpt changes [ObjectStore.Get] and its variants. [Context] is such an option too.
type GetObjectOpt interface {
	configureGetObject(*objectOpts)
}

// GetObjectInfoOpt changes [ObjectStore.GetInfo]. [Context] is such an option too.
type GetObjectInfoOpt interface {
	configureGetInfo(*objectOpts)
}

// ListObjectsOpt changes [ObjectStore.List]. [Context] is such an option too.
type ListObjectsOpt interface {
	configureListObjects(*objectOpts)
}

// GetObjectShowDeleted opens a deleted object too, which has an info but no data.
func GetObjectShowDeleted() GetObjectOpt { return showDeleted{} }

// GetObjectInfoShowDeleted describes a deleted object too.
func GetObjectInfoShowDeleted() GetObjectInfoOpt { return showDeleted{} }

// ListObjectsShowDeleted lists deleted objects too.
func ListObjectsShowDeleted() ListObjectsOpt { return showDeleted{} }

type showDeleted struct{}

func (showDeleted) configureGetObject(o *objectOpts)   { o.showDeleted = true }
func (showDeleted) configureGetInfo(o *objectOpts)     { o.showDeleted = true }
func (showDeleted) configureListObjects(o *objectOpts) { o.showDeleted = true }

type objectOpts struct {
	ctx         context.Context
	showDeleted bool
}

func objectOptions[Opt comparable](opts []Opt, configure func(Opt, *objectOpts)) objectOpts {
	o := option.Collect(opts, configure)
	o.ctx = cmp.Or(o.ctx, context.Background())
	return o
}

// ObjectMeta is what a writer says about an object. Only Name is required.
type ObjectMeta struct {
	Name        string             `json:"name"`
	Description string             `json:"description,omitempty"`
	Headers     Header             `json:"headers,omitempty"`
	Metadata    map[string]string  `json:"metadata,omitempty"`
	Opts        *ObjectMetaOptions `json:"options,omitempty"`
}

// ObjectMetaOptions says how an object is stored.
type ObjectMetaOptions struct {
	Link      *ObjectLink `json:"link,omitempty"`           // set by AddLink and AddBucketLink; Put refuses it
	ChunkSize uint32      `json:"max_chunk_size,omitempty"` // by default 128 KiB; no chunk exceeds the server's max_payload
}

// ObjectLink is the target of a link.
type ObjectLink struct {
	Bucket string `json:"bucket"`
	Name   string `json:"name,omitempty"` // empty for the whole bucket
}

// ObjectInfo describes one version of an object.
type ObjectInfo struct {
	ObjectMeta
	Bucket  string    `json:"bucket"`
	NUID    string    `json:"nuid"`  // names the subject of this version's chunks
	Size    uint64    `json:"size"`  // of the data, in bytes
	ModTime time.Time `json:"mtime"` // by the server's clock, except in the result of a write
	Chunks  uint32    `json:"chunks"`
	Digest  string    `json:"digest,omitempty"` // see GetObjectDigestValue
	Deleted bool      `json:"deleted,omitempty"`
}

func (m *ObjectMeta) forEngine() object.Meta {
	meta := object.Meta{Name: m.Name, Description: m.Description, Headers: core.Header(m.Headers), Metadata: m.Metadata}
	if m.Opts != nil {
		meta.Opts = &object.Options{Link: (*object.Link)(m.Opts.Link), ChunkSize: m.Opts.ChunkSize}
	}
	return meta
}

func objectInfoOf(info *object.Info) *ObjectInfo {
	meta := ObjectMeta{Name: info.Name, Description: info.Description, Headers: Header(info.Headers), Metadata: info.Metadata}
	if info.Opts != nil {
		meta.Opts = &ObjectMetaOptions{Link: (*ObjectLink)(info.Opts.Link), ChunkSize: info.Opts.ChunkSize}
	}
	return &ObjectInfo{meta, info.Bucket, info.NUID, info.Size, info.ModTime, info.Chunks, info.Digest, info.Deleted}
}

func withObjectInfo(info *object.Info, err error) (*ObjectInfo, error) {
	if err != nil {
		return nil, objectError(err)
	}
	return objectInfoOf(info), nil
}

// GetObjectDigestValue spells a SHA-256 hash as [ObjectInfo] does.
func GetObjectDigestValue(data hash.Hash) string { return object.EncodeDigest(data) }

// DecodeObjectDigest returns the hash in the Digest of an [ObjectInfo].
func DecodeObjectDigest(data string) ([]byte, error) { return object.DecodeDigest(jsErrors, data) }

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
