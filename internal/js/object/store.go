// Package object keeps objects of any size in a stream, in the format that all NATS
// clients share.
//
// A write starts with a check: the record, the stream's info, and a probe whose answers are counted. An
// ack is accepted without reading the record again only if one stream has answered the probe and the
// sequence is the bucket's next. The info of an only chunk also expects that chunk's sequence, so a
// bucket that lacks the chunk refuses it. In every other case the write counts its chunks first, and
// reads its record afterwards.
package object

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
)

// Kind opens, lists and deletes object stores.
var Kind = &api.BucketKind{
	StreamPrefix: "OBJ_", Subjects: chunkPrefix("*") + ">",
	InvalidName: func(errs *api.Errors) error { return errs.InvalidStoreName },
}

// Store is a handle on one bucket.
type Store struct {
	js     *api.Client
	Name   string // valid
	Stream *api.Stream

	knownRoute  atomic.Pointer[route]
	hasNamesake atomic.Bool // one has answered a write
}

// Open returns a bucket that exists.
func Open(ctx context.Context, js *api.Client, name string) (*Store, error) {
	stream, err := Kind.Open(ctx, js, name)
	return &Store{js: js, Name: name, Stream: stream}, err
}

// PutStore creates or updates the bucket that settings, in JSON, describe.
func PutStore(ctx context.Context, js *api.Client, action api.Action, settings []byte) (*Store, error) {
	var cfg struct {
		api.BucketSettings
		Bucket string
	}
	err := json.Unmarshal(settings, &cfg)
	if err = cmp.Or(err, Kind.CheckName(js.Err, cfg.Bucket)); err != nil {
		return nil, err
	}
	subjects := []string{chunkPrefix(cfg.Bucket) + ">", infoPrefix(cfg.Bucket) + ">"}
	stream, err := Kind.Put(ctx, js, action, cfg.Bucket, api.BucketStream{BucketSettings: cfg.BucketSettings, Subjects: subjects})
	return &Store{js: js, Name: cfg.Bucket, Stream: stream}, err
}

type progressKey struct{}

// WithProgress returns a context that makes each transfer call report after each chunk.
func WithProgress(ctx context.Context, report func(done, total uint64)) context.Context {
	return context.WithValue(ctx, progressKey{}, report)
}

func reportsProgress(ctx context.Context) bool { return ctx.Value(progressKey{}) != nil }

func progressOf(ctx context.Context) func(done, total uint64) {
	if report, _ := ctx.Value(progressKey{}).(func(done, total uint64)); report != nil {
		return report
	}
	return func(_, _ uint64) {}
}

// step bounds one request of a transfer by the default timeout. The deadline of ctx
// suits the whole, and is no time to wait for a request that a dying leader has
// taken with it.
func step[T any](ctx context.Context, js *api.Client, request func(context.Context) (T, error)) (T, error) {
	if ctx == nil {
		return request(ctx) // which refuses it
	}
	ctx, cancel := js.WithReplyTimeout(ctx, js.Timeout)
	defer cancel()
	return request(ctx)
}

// stalled is the error of a transfer that stands still. It matches both errors
// that programs take for a timeout.
func stalled(d time.Duration) error {
	return fmt.Errorf("%w: the transfer made no progress for %v (%w)", core.ErrTimeout, d, context.DeadlineExceeded)
}

// How long a call still waits for its work once its context has ended.
const (
	cancelGrace   = time.Second           // a program that is interrupted exits next
	deadlineGrace = 20 * time.Millisecond // for work that ends with the context
)

// outlive runs work that must not stop halfway, and waits for it until ctx ends.
// After that it goes on, a drain waits for it, and its error goes to the ErrorHandler.
func (s *Store) outlive(ctx context.Context, work func() error) (finished bool, _ error) {
	member := new(backgroundWork)
	js := s.js
	_ = js.Conn.Join(member, core.PhaseReads) // if the connection is ending already, the work's requests say so
	result, abandoned := make(chan error), make(chan struct{})
	js.Conn.Workers().Go(func() {
		defer js.Conn.Leave(member)
		err := js.Err.ObjectOutcomeUnknown // if a ClientTrace ends the goroutine
		defer func() {
			select {
			case result <- err:
			case <-abandoned:
				if err != nil && err != ctx.Err() {
					js.Conn.Report(err)
				}
			}
		}()
		err = work()
	})

	select {
	case err := <-result:
		return true, err
	case <-ctx.Done():
	}
	grace := cancelGrace
	if deadline, ok := ctx.Deadline(); ok {
		grace = max(min(grace, time.Until(deadline)), deadlineGrace)
	}
	select {
	case err := <-result:
		return true, err
	case <-time.After(grace):
		close(abandoned)
		return false, nil
	}
}

// write is outlive for work whose result is that of the call.
func (s *Store) write(ctx context.Context, work func() error) error {
	switch {
	case ctx == nil:
		return core.ErrInvalidContext
	case ctx.Err() != nil:
		return ctx.Err()
	}
	if finished, err := s.outlive(ctx, work); finished {
		return err
	}
	return s.outcomeUnknown(ctx.Err())
}

func (s *Store) outcomeUnknown(cause error) error {
	return fmt.Errorf("%w: %w", s.js.Err.ObjectOutcomeUnknown, cause)
}

// backgroundWork is a member of the connection that needs no notice: its
// requests fail once that has closed. It has a size, so that each is distinct.
type backgroundWork struct{ _ byte }

func (*backgroundWork) ConnDraining() {}

func (*backgroundWork) ConnClosed() {}
