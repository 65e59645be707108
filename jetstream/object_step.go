package jetstream

import "context"

// step bounds one request of a transfer by the default timeout. The deadline of ctx
// suits the whole, and is no time to wait for a request that a dying leader has
// taken with it.
func step[T any](ctx context.Context, js *client, request func(context.Context) (T, error)) (T, error) {
	if ctx == nil {
		return request(ctx) // which refuses it
	}
	ctx, cancel := js.withReplyTimeout(ctx, js.opts.DefaultTimeout)
	defer cancel()
	return request(ctx)
}
