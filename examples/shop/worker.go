package main

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/jetstream"
)

func (s *shop) runWorker(ctx context.Context) error {
	return s.serve(ctx, http.NewServeMux(), func(ctx context.Context) error {
		return errors.Join(s.startPayments(ctx), s.startExpiry(ctx), s.startTotals(ctx))
	})
}

// handler decodes each job for f. Unless a failure is Permanent, it is that of the database
// or of a bucket. The job then waits for those, and does not become a dead letter.
func handler[Job any](f func(context.Context, Job) error) hawser.HandlerFunc {
	return hawser.Typed(func(ctx context.Context, job Job) (struct{}, error) {
		err := f(ctx, job)
		if err != nil && !jetstream.IsPermanent(err) {
			err = jetstream.RetryAfter(err, time.Second)
		}
		return struct{}{}, err
	})
}
