package jetstream

import (
	"context"

	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/option"
)

// StreamManager is the part of [JetStream] that manages streams. Without
// JetStream on the server, its calls return hawser.ErrNoResponders.
//
// A setting that the server is too old for gives an error that names it and
// matches [errors.ErrUnsupported]. Where AccountInfo shows the server's age,
// nothing has been changed. Elsewhere the stream exists without the setting, and
// the error says so.
type StreamManager interface {
	// CreateStream creates a stream. If one of that name exists, it succeeds
	// when the configurations agree, and else returns ErrStreamNameAlreadyInUse.
	CreateStream(ctx context.Context, cfg StreamConfig) (Stream, error)

	// UpdateStream replaces a stream's whole configuration, so a field left at
	// zero returns to its default. It returns ErrStreamNotFound if there is none.
	UpdateStream(ctx context.Context, cfg StreamConfig) (Stream, error)

	// CreateOrUpdateStream updates a stream, or creates it if there is none.
	// Several clients may call it for one stream at once.
	CreateOrUpdateStream(ctx context.Context, cfg StreamConfig) (Stream, error)

	// Stream looks a stream up, or returns ErrStreamNotFound.
	Stream(ctx context.Context, stream string) (Stream, error)

	// StreamNameBySubject names the stream that stores subject, or returns
	// ErrStreamNotFound. Of several that a wildcard matches, it names the first.
	StreamNameBySubject(ctx context.Context, subject string) (string, error)

	// DeleteStream removes a stream with its messages and consumers, or returns
	// ErrStreamNotFound. The server removes the files in the background. If a new stream
	// of that name is deleted before it is done, a third can start with the second's messages.
	DeleteStream(ctx context.Context, stream string) error

	// ListStreams reports on each stream.
	ListStreams(context.Context, ...StreamListOpt) StreamInfoLister

	// StreamNames names each stream, which costs the server less than ListStreams.
	StreamNames(context.Context, ...StreamListOpt) StreamNameLister
}

func (js *client) CreateStream(ctx context.Context, cfg StreamConfig) (Stream, error) {
	return js.putStream(ctx, api.Create, cfg)
}

func (js *client) UpdateStream(ctx context.Context, cfg StreamConfig) (Stream, error) {
	return js.putStream(ctx, api.Update, cfg)
}

func (js *client) CreateOrUpdateStream(ctx context.Context, cfg StreamConfig) (Stream, error) {
	return js.putStream(ctx, api.CreateOrUpdate, cfg)
}

func (js *client) putStream(ctx context.Context, action api.Action, cfg StreamConfig) (Stream, error) {
	config, err := cfg.encode()
	if err != nil {
		return nil, err
	}
	view, err := js.api.PutStream(ctx, action, config)
	return js.newStream(cfg.Name, view, err)
}

func (js *client) Stream(ctx context.Context, name string) (Stream, error) {
	if err := errs.CheckStreamName(name); err != nil {
		return nil, err
	}
	view, err := js.api.StreamInfo(ctx, name, api.InfoRequest{})
	return js.newStream(name, view, err)
}

func (js *client) StreamNameBySubject(ctx context.Context, subject string) (string, error) {
	if err := errs.CheckFilter(subject); err != nil {
		return "", err
	}
	for name, err := range js.api.StreamNames(ctx, subject) {
		return name, err
	}
	return "", ErrStreamNotFound
}

func (js *client) DeleteStream(ctx context.Context, name string) error {
	return js.api.DeleteStream(ctx, name)
}

// StreamInfoLister delivers a list in the order of its names. An entry that
// exists all the while comes exactly once, whatever else is created or deleted.
//
// Read the channel until it is closed, then check Err. To give up on a list, end its context. The
// default timeout bounds each request, not the reader. A list reads up to 1,024 entries ahead.
type StreamInfoLister interface {
	// Info returns the channel of the entries.
	Info() <-chan *StreamInfo

	// Err is nil if the list was complete. If a cluster could not report on some
	// entries, the rest is delivered, and Err names them and matches ErrIncompleteList.
	Err() error
}

// StreamNameLister is a [StreamInfoLister] of the names of streams.
type StreamNameLister interface {
	Name() <-chan string
	Err() error
}

// ConsumerInfoLister is a [StreamInfoLister] of reports on consumers.
type ConsumerInfoLister interface {
	Info() <-chan *ConsumerInfo
	Err() error
}

// ConsumerNameLister is a [StreamInfoLister] of the names of consumers.
type ConsumerNameLister interface {
	Name() <-chan string
	Err() error
}

// StreamListOpt narrows a list of streams.
type StreamListOpt func(*listRequest) error

type listRequest struct{ subject string }

// WithStreamListSubject lists only the streams that store something which
// subject matches.
func WithStreamListSubject(subject string) StreamListOpt {
	return func(r *listRequest) error {
		r.subject = subject
		return errs.CheckOptionalFilter(subject)
	}
}

// listSubject stops at a bad subject, which the list then refuses.
func listSubject(opts []StreamListOpt) string {
	var r listRequest
	_ = option.Apply(&r, opts)
	return r.subject
}

func (js *client) ListStreams(ctx context.Context, opts ...StreamListOpt) StreamInfoLister {
	return api.NewLister(ctx, js.api, api.StreamInfos(ctx, js.api, listSubject(opts), nameOfStream), api.Each)
}

func (js *client) StreamNames(ctx context.Context, opts ...StreamListOpt) StreamNameLister {
	return api.NewLister(ctx, js.api, js.api.StreamNames(ctx, listSubject(opts)), api.Each)
}

func nameOfStream(info *StreamInfo) string { return info.Config.Name }

// bucketLister gives a lister the method names of the listers of buckets.
type bucketLister[T any] struct{ *api.Lister[T] }

func (l bucketLister[T]) Status() <-chan T { return l.Info() }
func (l bucketLister[T]) Error() error     { return l.Err() }

func (js *client) bucketNames(ctx context.Context, kind *api.BucketKind) bucketLister[string] {
	return bucketLister[string]{api.NewLister(ctx, js.api, js.api.StreamNames(ctx, kind.Subjects), kind.BucketOf)}
}

func bucketStatuses[T any](ctx context.Context, js *client, kind *api.BucketKind, status func(*StreamInfo) T) bucketLister[T] {
	return bucketLister[T]{api.NewLister(ctx, js.api, api.StreamInfos(ctx, js.api, kind.Subjects, nameOfStream), func(info *StreamInfo) (T, bool) {
		_, isBucket := kind.BucketOf(info.Config.Name)
		return status(info), isBucket
	})}
}
