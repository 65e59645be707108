package hawser

import (
	"bytes"
	"context"
	"errors"
	"io"
	"strings"

	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/object"
)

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
