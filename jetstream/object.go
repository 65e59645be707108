package jetstream

import (
	"bytes"
	"context"
	"io"
	"strings"

	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/object"
	"github.com/hawser/hawser/internal/option"
)

// ObjectStore is a bucket of named objects of any size. It is safe for
// concurrent use.
//
// The default timeout bounds each step of a transfer, so only lack of progress
// or the end of ctx stops one. An object's name is any valid UTF-8 but "".
//
// A get sees the put before it, since infos are read from the leader. If $JS.API.STREAM.MSG.GET is
// denied or not imported, they are read by direct get, which a lagging replica may answer. A put or get
// that an election holds up fails with an error that is [hawser.Retryable]. One that makes no progress
// matches both hawser.ErrTimeout and context.DeadlineExceeded.
//
// A malformed info gives ErrBadObjectMeta. List and Watch skip it and report it, and a put replaces it.
//
// A bucket of the same name on the other side of a leaf node receives every write too. That is reported
// when it is noticed, and each write is checked against its own bucket. But copies of the chunks fill
// the other bucket, and its object of that name may be replaced or deleted. A write may end in
// ErrObjectOutcomeUnknown during another writer's long upload. And if neither side has a domain, a put
// of several chunks may fail with ErrObjectIncomplete.
type ObjectStore interface {
	// Put stores all that reader yields, in place of any object of that name.
	//
	// If it fails, the previous version is whole and the new chunks are removed,
	// unless the error matches ErrObjectOutcomeUnknown. What is left to do at the
	// deadline of ctx goes on in the background. The end of ctx does not interrupt
	// a Read that blocks. After any error, also for a bucket that is gone, reader may
	// have been read from: rewind it before you try again.
	//
	// An object of one chunk takes two round trips, one more if it replaces another, and one
	// more with a progress callback. It must be known to be in this bucket, and not only in one
	// of the same name beyond a leaf node, which an ack proves if it has the bucket's next
	// sequence. If another write has come between, or the bucket is imported from another
	// account, the put counts its chunk and reads its info back, and takes four or more.
	//
	// Put waits for what is left to do for 20 ms past a deadline, or 1 s after a cancellation, and
	// Shutdown waits for the rest. Chunks are removed by up to 5 purges of 3 default timeouts each. If
	// that fails, the error names their subject. A chunk that a dead link delivers after the clean-up
	// can remain.
	//
	// A chunk that is stored twice, out of order or not at all gives ErrObjectIncomplete. If
	// $JS.API.STREAM.INFO is denied, Put trusts its acks, and so misses a purge of its chunks; it then
	// fails if a chunk had to be sent again.
	//
	// Two puts of one name that race both succeed, and only the later one's chunks remain if both
	// writers are Hawser. A write that keeps losing to others fails with hawser.ErrTimeout after the
	// default timeout, and at least 16 rounds.
	//
	// The first chunks are sent while the bucket is looked up, and purged if that fails. Each write
	// also sends one empty message to $O.<bucket>.C.<nuid>, to learn whether a bucket of the same name
	// listens too. No stream stores it, and a denial is not reported, but a core subscriber receives
	// it.
	Put(ctx context.Context, obj ObjectMeta, reader io.Reader) (*ObjectInfo, error)

	// PutBytes is Put for a slice.
	PutBytes(ctx context.Context, name string, data []byte) (*ObjectInfo, error)

	// PutString is Put for a string.
	PutString(ctx context.Context, name string, data string) (*ObjectInfo, error)

	// PutFile is Put for a file, whose path as given becomes the object's name.
	PutFile(ctx context.Context, file string) (*ObjectInfo, error)

	// Get opens an object, or the one that a link leads to, or returns ErrObjectNotFound. ctx governs
	// the reads as well. It follows up to 8 links, so a loop gives ErrBadObjectMeta. An object of one
	// chunk, of at most 16 KiB and half of the server's max_payload, is fetched with one request. Any
	// other is read by a consumer.
	Get(ctx context.Context, name string, opts ...GetObjectOpt) (ObjectResult, error)

	// GetBytes reads a whole object into memory. It allocates up to 64 MiB at once by the declared
	// size, and more as the data comes.
	GetBytes(ctx context.Context, name string, opts ...GetObjectOpt) ([]byte, error)

	// GetString is GetBytes for a string.
	GetString(ctx context.Context, name string, opts ...GetObjectOpt) (string, error)

	// GetFile writes an object to a new file beside file, which takes its place
	// and its permissions once the data is verified. A device or a pipe is
	// written to directly.
	GetFile(ctx context.Context, name, file string, opts ...GetObjectOpt) error

	// GetInfo describes an object, or returns ErrObjectNotFound. It follows no link.
	GetInfo(ctx context.Context, name string, opts ...GetObjectInfoOpt) (*ObjectInfo, error)

	// UpdateMeta replaces the name, description, headers and metadata of an
	// object. meta.Opts describes stored data, and so is not applied. It returns
	// ErrUpdateMetaDeleted without such an object, and ErrObjectAlreadyExists if
	// the new name is taken. A rename that is cut short may leave both names,
	// and says so. Each keeps the data until it is itself deleted or replaced.
	//
	// That holds only for Hawser. If another client then puts or deletes either name, or the rename was
	// another client's, the other name loses its data. To prevent that, first purge one name's info
	// subject from the stream.
	UpdateMeta(ctx context.Context, name string, meta ObjectMeta) error

	// Delete marks an object as deleted and removes its data. It may be
	// repeated, but a name that was never used gives ErrObjectNotFound.
	Delete(ctx context.Context, name string) error

	// AddLink makes name lead to obj, which may be in another bucket. It replaces
	// a link, but for an object it returns ErrObjectAlreadyExists. A target that
	// is missing, deleted or a link gives ErrObjectRequired, ErrNoLinkToDeleted
	// or ErrNoLinkToLink.
	AddLink(ctx context.Context, name string, obj *ObjectInfo) (*ObjectInfo, error)

	// AddBucketLink is AddLink for a whole bucket, which Get refuses with ErrCantGetBucket. A nil
	// bucket gives ErrBucketRequired. One of your own type gives ErrBucketMalformed.
	AddBucketLink(ctx context.Context, name string, bucket ObjectStore) (*ObjectInfo, error)

	// Seal makes the bucket permanently read-only.
	Seal(ctx context.Context) error

	// Watch delivers the info of each object, then nil, and then each change
	// until ctx ends.
	Watch(ctx context.Context, opts ...WatchOpt) (ObjectWatcher, error)

	// List describes all objects, or returns ErrNoObjectsFound. A list that was
	// cut short is an error.
	List(ctx context.Context, opts ...ListObjectsOpt) ([]*ObjectInfo, error)

	// Status asks the server for a report on the bucket.
	Status(ctx context.Context) (ObjectStoreStatus, error)
}

// ObjectResult reads one version of an object.
//
// Data is verified only at its end: Read withholds the last chunk of a corrupt
// object and returns [ErrDigestMismatch]. It returns [ErrObjectChanged] if the
// version is removed under it, and an error that matches hawser.ErrTimeout if no
// chunk comes for the default timeout.
//
// The end of the data, an error, Close and the end of the context each free its
// resources. Read is for one goroutine at a time, and Close interrupts it.
//
// A read resumes where it was after a lost link. It outlasts an overwrite or a delete if all its chunks
// were on their way already. Chunks that have expired give ErrDigestMismatch.
type ObjectResult interface {
	io.ReadCloser

	// Info describes the version that is read, with the result of Error.
	Info() (*ObjectInfo, error)

	// Error returns what the transfer has failed with, or nil.
	Error() error
}

// ObjectWatcher follows the objects of a bucket, through reconnects and restarts. An object that it has
// delivered, and that leaves the bucket without a trace, as the old name does in a rename, gets an info
// with Deleted set. That is made as a [KeyWatcher] makes its entry, and so can take a minute after a
// rename.
type ObjectWatcher interface {
	// Updates returns the channel of the infos. When it is closed, WatchErr says why.
	Updates() <-chan *ObjectInfo

	// Stop ends the watch, and closes the channel.
	Stop() error
}

// objectStore implements ObjectStore.
type objectStore struct{ store *object.Store }

func (s objectStore) Put(ctx context.Context, obj ObjectMeta, reader io.Reader) (*ObjectInfo, error) {
	return withInfo(s.store.Put(ctx, obj.forEngine(), reader, 0))
}

func (s objectStore) PutBytes(ctx context.Context, name string, data []byte) (*ObjectInfo, error) {
	return withInfo(s.store.Put(ctx, object.Meta{Name: name}, bytes.NewReader(data), uint64(len(data))))
}

func (s objectStore) PutString(ctx context.Context, name string, data string) (*ObjectInfo, error) {
	return withInfo(s.store.Put(ctx, object.Meta{Name: name}, strings.NewReader(data), uint64(len(data))))
}

func (s objectStore) PutFile(ctx context.Context, file string) (*ObjectInfo, error) {
	return withInfo(s.store.PutFile(ctx, file))
}

func (s objectStore) Get(ctx context.Context, name string, opts ...GetObjectOpt) (ObjectResult, error) {
	d, err := s.store.Get(ctx, name, showsDeleted(opts))
	if err != nil {
		return nil, err
	}
	return &objectResult{d, objectInfoOf(d.Info)}, nil
}

type objectResult struct {
	*object.Download
	info *ObjectInfo
}

func (r *objectResult) Info() (*ObjectInfo, error) { return r.info, r.Error() }

func (s objectStore) GetBytes(ctx context.Context, name string, opts ...GetObjectOpt) ([]byte, error) {
	return s.store.GetBytes(ctx, name, showsDeleted(opts))
}

func (s objectStore) GetString(ctx context.Context, name string, opts ...GetObjectOpt) (string, error) {
	data, err := s.GetBytes(ctx, name, opts...)
	return string(data), err
}

func (s objectStore) GetFile(ctx context.Context, name, file string, opts ...GetObjectOpt) error {
	return s.store.GetFile(ctx, name, file, showsDeleted(opts))
}

func (s objectStore) GetInfo(ctx context.Context, name string, opts ...GetObjectInfoOpt) (*ObjectInfo, error) {
	return withInfo(s.store.Info(ctx, name, showsDeleted(opts)))
}

func (s objectStore) UpdateMeta(ctx context.Context, name string, meta ObjectMeta) error {
	return s.store.UpdateMeta(ctx, name, meta.forEngine())
}

func (s objectStore) Delete(ctx context.Context, name string) error { return s.store.Delete(ctx, name) }
func (s objectStore) Seal(ctx context.Context) error                { return s.store.Stream.Seal(ctx) }

func (s objectStore) AddLink(ctx context.Context, name string, obj *ObjectInfo) (*ObjectInfo, error) {
	var target *object.Info
	if obj != nil {
		target = &object.Info{Meta: obj.forEngine(), Bucket: obj.Bucket, Deleted: obj.Deleted}
	}
	return withInfo(s.store.AddLink(ctx, name, target))
}

func (s objectStore) AddBucketLink(ctx context.Context, name string, bucket ObjectStore) (*ObjectInfo, error) {
	switch target := bucket.(type) {
	case objectStore:
		return withInfo(s.store.AddBucketLink(ctx, name, target.store.Name, nil))
	case nil:
		return withInfo(s.store.AddBucketLink(ctx, name, "", ErrBucketRequired))
	}
	return withInfo(s.store.AddBucketLink(ctx, name, "", ErrBucketMalformed))
}

func (s objectStore) Watch(ctx context.Context, opts ...WatchOpt) (ObjectWatcher, error) {
	return orNil[ObjectWatcher](object.Watch(ctx, s.store, watchOptions(opts), objectInfoOf))
}

func (s objectStore) List(ctx context.Context, opts ...ListObjectsOpt) ([]*ObjectInfo, error) {
	return object.List(ctx, s.store, showsDeleted(opts), objectInfoOf)
}

func (s objectStore) Status(ctx context.Context) (ObjectStoreStatus, error) {
	info, err := streamInfoOf(s.store.Stream.Info(ctx, api.InfoRequest{}))
	return orNil[ObjectStoreStatus](&ObjectBucketStatus{info}, err)
}

// WithObjectProgress returns a context that makes each put and get call report
// after each chunk, on the goroutine that puts or reads. done counts the bytes
// that were acknowledged or received. total is 0 for [ObjectStore.Put], which
// cannot know it.
func WithObjectProgress(ctx context.Context, report func(done, total uint64)) context.Context {
	return object.WithProgress(ctx, report)
}

// GetObjectOpt changes [ObjectStore.Get] and its variants.
type GetObjectOpt func(opts *getObjectOpts) error

type getObjectOpts struct{ showDeleted bool }

// GetObjectShowDeleted opens a deleted object too, which has an info but no data.
func GetObjectShowDeleted() GetObjectOpt {
	return func(o *getObjectOpts) error {
		o.showDeleted = true
		return nil
	}
}

// GetObjectInfoOpt changes [ObjectStore.GetInfo].
type GetObjectInfoOpt func(opts *getObjectInfoOpts) error

type getObjectInfoOpts struct{ showDeleted bool }

// GetObjectInfoShowDeleted describes a deleted object too.
func GetObjectInfoShowDeleted() GetObjectInfoOpt {
	return func(o *getObjectInfoOpts) error {
		o.showDeleted = true
		return nil
	}
}

// ListObjectsOpt changes [ObjectStore.List].
type ListObjectsOpt func(opts *listObjectOpts) error

type listObjectOpts struct{ showDeleted bool }

// ListObjectsShowDeleted lists deleted objects too.
func ListObjectsShowDeleted() ListObjectsOpt {
	return func(o *listObjectOpts) error {
		o.showDeleted = true
		return nil
	}
}

func showsDeleted[T ~struct{ showDeleted bool }, Opt ~func(*T) error](opts []Opt) bool {
	var o T
	_ = option.Apply(&o, opts) // only this package can make these options, and none fails
	return struct{ showDeleted bool }(o).showDeleted
}
