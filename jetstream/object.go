package jetstream

import (
	"context"
	"io"
	"sync/atomic"
)

// ObjectStore is a bucket of named objects of any size. It is safe for
// concurrent use.
//
// The default timeout bounds each step of a transfer, so only lack of progress
// or the end of ctx stops one. An object's name is any valid UTF-8 but "".
type ObjectStore interface {
	// Put stores all that reader yields, in place of any object of that name.
	//
	// If it fails, the previous version is whole and the new chunks are removed,
	// unless the error matches ErrObjectOutcomeUnknown. What is left to do at the
	// deadline of ctx goes on in the background. The end of ctx does not interrupt
	// a Read that blocks.
	Put(ctx context.Context, obj ObjectMeta, reader io.Reader) (*ObjectInfo, error)

	// PutBytes is Put for a slice.
	PutBytes(ctx context.Context, name string, data []byte) (*ObjectInfo, error)

	// PutString is Put for a string.
	PutString(ctx context.Context, name string, data string) (*ObjectInfo, error)

	// PutFile is Put for a file, whose path as given becomes the object's name.
	PutFile(ctx context.Context, file string) (*ObjectInfo, error)

	// Get opens an object, or the one that a link leads to, or returns
	// ErrObjectNotFound. ctx governs the reads as well.
	Get(ctx context.Context, name string, opts ...GetObjectOpt) (ObjectResult, error)

	// GetBytes reads a whole object into memory.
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
	UpdateMeta(ctx context.Context, name string, meta ObjectMeta) error

	// Delete marks an object as deleted and removes its data. It may be
	// repeated, but a name that was never used gives ErrObjectNotFound.
	Delete(ctx context.Context, name string) error

	// AddLink makes name lead to obj, which may be in another bucket. It replaces
	// a link, but for an object it returns ErrObjectAlreadyExists. A target that
	// is missing, deleted or a link gives ErrObjectRequired, ErrNoLinkToDeleted
	// or ErrNoLinkToLink.
	AddLink(ctx context.Context, name string, obj *ObjectInfo) (*ObjectInfo, error)

	// AddBucketLink is AddLink for a whole bucket, which Get refuses with
	// ErrCantGetBucket. A nil bucket gives ErrBucketRequired.
	AddBucketLink(ctx context.Context, name string, bucket ObjectStore) (*ObjectInfo, error)

	// Seal makes the bucket read-only, for good.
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

// Errors of transfers.
var (
	// ErrObjectChanged ends a read whose object was overwritten or deleted.
	ErrObjectChanged = transient("object was overwritten or deleted while it was read")

	// ErrObjectIncomplete fails a put whose chunks the bucket does not hold once
	// each and in order.
	ErrObjectIncomplete = transient("object was not stored whole")

	// ErrObjectOutcomeUnknown says that a write may or may not take effect. The
	// object is whole either way, but the chunks of both versions may remain.
	ErrObjectOutcomeUnknown = transient("outcome of the object write is unknown")
)

type objectStore struct {
	js     *client
	bucket string // valid
	stream *stream

	leader      leaderReader
	knownRoute  atomic.Pointer[objectRoute]
	hasNamesake atomic.Bool // one has answered a write
}

type progressKey struct{}

// WithObjectProgress returns a context that makes each put and get call report
// after each chunk, on the goroutine that puts or reads. done counts the bytes
// that were acknowledged or received. total is 0 for [ObjectStore.Put], which
// cannot know it.
func WithObjectProgress(ctx context.Context, report func(done, total uint64)) context.Context {
	return context.WithValue(ctx, progressKey{}, report)
}

func progressOf(ctx context.Context) func(done, total uint64) {
	if report, _ := ctx.Value(progressKey{}).(func(done, total uint64)); report != nil {
		return report
	}
	return func(_, _ uint64) {}
}
