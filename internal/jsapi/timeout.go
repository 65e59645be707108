package jsapi

import (
	"context"
	"time"
)

// maxReplyWait ends a wait that a crawling link would draw out for ever.
const maxReplyWait = time.Hour

// WithReplyTimeout returns a context that ends once the server has had limit to
// answer a request. The time that the request and its reply spend behind other
// data on the link does not count: a round trip waits behind that data too.
func WithReplyTimeout(parent context.Context, limit time.Duration, roundTrip func(context.Context) error) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(parent, max(limit, maxReplyWait))
	timer := time.AfterFunc(limit, func() {
		defer cancel()
		began := time.Now()
		if roundTrip(ctx) != nil || time.Since(began) < limit/4 {
			return
		}
		// The link is slow, so the request may only just have reached the server.
		select {
		case <-time.After(limit):
			_ = roundTrip(ctx) // it fails only if ctx has ended
		case <-ctx.Done():
		}
	})
	return ctx, func() { timer.Stop(); cancel() }
}
