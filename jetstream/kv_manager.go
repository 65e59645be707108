package jetstream

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"
)

// KeyValueManager is the part of [JetStream] that manages key-value buckets. A
// name that no bucket can have gives ErrInvalidBucketName.
type KeyValueManager interface {
	// KeyValue returns a bucket that exists, or ErrBucketNotFound.
	KeyValue(ctx context.Context, bucket string) (KeyValue, error)

	// CreateKeyValue makes a bucket, or returns one that has the same
	// configuration. If it has another, the error matches ErrBucketExists.
	CreateKeyValue(ctx context.Context, cfg KeyValueConfig) (KeyValue, error)

	// UpdateKeyValue replaces the configuration of a bucket. If there is none,
	// the error matches ErrBucketNotFound.
	UpdateKeyValue(ctx context.Context, cfg KeyValueConfig) (KeyValue, error)

	// CreateOrUpdateKeyValue leaves a bucket with cfg, whether or not there was one.
	CreateOrUpdateKeyValue(ctx context.Context, cfg KeyValueConfig) (KeyValue, error)

	// DeleteKeyValue removes a bucket with all its keys. If there is none, the
	// error matches ErrBucketNotFound.
	DeleteKeyValue(ctx context.Context, bucket string) error

	// KeyValueStoreNames names each bucket that is not a mirror.
	KeyValueStoreNames(ctx context.Context) KeyValueNamesLister

	// KeyValueStores reports on each bucket that is not a mirror.
	KeyValueStores(ctx context.Context) KeyValueLister
}

// KeyValueLister is a [StreamInfoLister] of reports on buckets.
type KeyValueLister interface {
	Status() <-chan KeyValueStatus
	Error() error
}

// KeyValueNamesLister is a [StreamInfoLister] of the names of buckets.
type KeyValueNamesLister interface {
	Name() <-chan string
	Error() error
}

func (js *client) KeyValue(ctx context.Context, bucket string) (KeyValue, error) {
	if err := checkBucketName(bucket, ErrInvalidBucketName); err != nil {
		return nil, err
	}
	s, err := js.bucketStream(ctx, kvStreamPrefix, bucket)
	if err != nil {
		return nil, err
	}
	return js.keyValueOn(s)
}

func (js *client) CreateKeyValue(ctx context.Context, cfg KeyValueConfig) (KeyValue, error) {
	return js.putKeyValue(ctx, &cfg, js.CreateStream)
}

func (js *client) UpdateKeyValue(ctx context.Context, cfg KeyValueConfig) (KeyValue, error) {
	return js.putKeyValue(ctx, &cfg, js.UpdateStream)
}

func (js *client) CreateOrUpdateKeyValue(ctx context.Context, cfg KeyValueConfig) (KeyValue, error) {
	return js.putKeyValue(ctx, &cfg, js.CreateOrUpdateStream)
}

func (js *client) putKeyValue(ctx context.Context, cfg *KeyValueConfig, put func(context.Context, StreamConfig) (Stream, error)) (KeyValue, error) {
	streamConfig, err := cfg.streamConfig()
	if err != nil {
		return nil, err
	}
	made, err := put(ctx, streamConfig)
	if errors.Is(err, ErrStreamNameAlreadyInUse) && streamConfig.Mirror != nil && !streamConfig.MirrorDirect {
		streamConfig.MirrorDirect = true // as other clients make every mirror
		made, err = put(ctx, streamConfig)
	}
	if errors.Is(err, errors.ErrUnsupported) && cfg.LimitMarkerTTL != 0 {
		return nil, ErrLimitMarkerTTLNotSupported
	}
	if err != nil {
		return nil, bucketError(cfg.Bucket, err)
	}
	return js.keyValueOn(made.(*stream))
}

func (js *client) DeleteKeyValue(ctx context.Context, bucket string) error {
	if err := checkBucketName(bucket, ErrInvalidBucketName); err != nil {
		return err
	}
	return bucketError(bucket, js.DeleteStream(ctx, kvStreamPrefix+bucket))
}

// bucketStream looks up the stream of either kind of bucket, whose name is valid.
func (js *client) bucketStream(ctx context.Context, prefix, bucket string) (*stream, error) {
	s := &stream{js: js, name: prefix + bucket}
	if _, err := s.Info(ctx); err != nil {
		return nil, bare(bucketError(bucket, err), ErrBucketNotFound)
	}
	return s, nil
}

// bucketError makes an error about a stream match the one about its bucket too.
func bucketError(bucket string, err error) error {
	switch {
	case errors.Is(err, ErrStreamNotFound):
		return fmt.Errorf("%w: %s: %w", ErrBucketNotFound, bucket, err)
	case errors.Is(err, ErrStreamNameAlreadyInUse):
		return fmt.Errorf("%w: %s: %w", ErrBucketExists, bucket, err)
	}
	return err
}

func withKeyValueSubjects() StreamListOpt {
	return WithStreamListSubject(kvSubjectPrefix("*") + AllKeys)
}

func (js *client) KeyValueStoreNames(ctx context.Context) KeyValueNamesLister {
	return listBuckets(ctx, js, js.streamNames(ctx, withKeyValueSubjects()), func(stream string) (string, bool) {
		return strings.CutPrefix(stream, kvStreamPrefix)
	})
}

func (js *client) KeyValueStores(ctx context.Context) KeyValueLister {
	return listBuckets(ctx, js, js.streamInfos(ctx, withKeyValueSubjects()), func(info *StreamInfo) (KeyValueStatus, bool) {
		return &KeyValueBucketStatus{info}, strings.HasPrefix(info.Config.Name, kvStreamPrefix)
	})
}

// bucketLister gives a lister the method names of the listers of buckets.
type bucketLister[T any] struct{ *lister[T] }

func (l bucketLister[T]) Status() <-chan T { return l.entries }
func (l bucketLister[T]) Error() error     { return l.Err() }

func listBuckets[S, T any](ctx context.Context, js *client, streams iter.Seq2[S, error], asBucket func(S) (T, bool)) bucketLister[T] {
	return bucketLister[T]{newLister(ctx, js, func(yield func(T, error) bool) {
		for s, err := range streams {
			if err != nil {
				yield(*new(T), err)
				return
			}
			if bucket, ok := asBucket(s); ok && !yield(bucket, nil) {
				return
			}
		}
	})}
}
