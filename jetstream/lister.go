package jetstream

import (
	"context"
	"iter"
	"sync/atomic"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/workers"
)

// StreamInfoLister delivers a list in the order of its names. An entry that
// exists all the while comes exactly once, whatever else is created or deleted.
//
// Read the channel until it is closed, then check Err. To give up on a list,
// end its context. The default timeout bounds each request, not the reader.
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

// WithStreamListSubject lists only the streams that store something which
// subject matches.
func WithStreamListSubject(subject string) StreamListOpt {
	return func(r *listRequest) error {
		r.Subject = subject
		return checkOptionalFilter(subject)
	}
}

func (js *client) ListStreams(ctx context.Context, opts ...StreamListOpt) StreamInfoLister {
	return newLister(ctx, js, js.streamInfos(ctx, opts...))
}

func (js *client) StreamNames(ctx context.Context, opts ...StreamListOpt) StreamNameLister {
	return newLister(ctx, js, js.streamNames(ctx, opts...))
}

func (s *stream) ListConsumers(ctx context.Context) ConsumerInfoLister {
	name := func(info *ConsumerInfo) string { return info.Name }
	return newLister(ctx, s.js, list(ctx, s.js, "CONSUMER.LIST."+s.name, name))
}

func (s *stream) ConsumerNames(ctx context.Context) ConsumerNameLister {
	return newLister(ctx, s.js, list(ctx, s.js, "CONSUMER.NAMES."+s.name, ownName))
}

func (js *client) streamInfos(ctx context.Context, opts ...StreamListOpt) iter.Seq2[*StreamInfo, error] {
	return list(ctx, js, "STREAM.LIST", func(info *StreamInfo) string { return info.Config.Name }, opts...)
}

func (js *client) streamNames(ctx context.Context, opts ...StreamListOpt) iter.Seq2[string, error] {
	return list(ctx, js, "STREAM.NAMES", ownName, opts...)
}

func ownName(name string) string { return name }

// listerBuffer is how far a lister runs ahead of its reader. A list that fits
// needs no reader at all for its goroutine to end.
const listerBuffer = 1024

// lister implements every lister interface.
type lister[T any] struct {
	entries chan T
	err     atomic.Pointer[error]
}

// newLister feeds entries to a channel, until their first error or the end of
// ctx or of the connection.
func newLister[T any](ctx context.Context, js *client, entries iter.Seq2[T, error]) *lister[T] {
	l := &lister[T]{entries: make(chan T, listerBuffer)}
	go func() {
		defer close(l.entries)
		err := cutShort(workers.ErrGoexit) // in a ClientTrace or a middleware
		defer l.err.Store(&err)
		err = l.feed(ctx, js.port.Life(), entries)
	}()
	return l
}

func (l *lister[T]) feed(ctx, conn context.Context, entries iter.Seq2[T, error]) error {
	for entry, err := range entries {
		if err != nil {
			return err
		}
		select {
		case l.entries <- entry:
		case <-ctx.Done():
			return ctx.Err()
		case <-conn.Done():
			return hawser.ErrConnectionClosed
		}
	}
	return nil
}

func (l *lister[T]) Info() <-chan T { return l.entries }
func (l *lister[T]) Name() <-chan T { return l.entries }

func (l *lister[T]) Err() error {
	if err := l.err.Load(); err != nil {
		return *err
	}
	return nil
}
