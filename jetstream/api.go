package jetstream

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/jsapi"
)

// bound gives ctx the default timeout, unless it has a deadline.
func (js *client) bound(ctx context.Context) (context.Context, context.CancelFunc) {
	if ctx == nil {
		return nil, func() {} // the request refuses it with ErrInvalidContext
	}
	if _, ok := ctx.Deadline(); ok {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, js.opts.DefaultTimeout)
}

// call makes one API request. The endpoint is its subject without the prefix.
func call[Reply, Request any](ctx context.Context, js *client, endpoint string, request Request) (*Reply, error) {
	body, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	ctx, cancel := js.bound(ctx)
	defer cancel()

	subject, trace := js.prefix+endpoint, js.opts.ClientTrace
	if trace != nil && trace.RequestSent != nil {
		trace.RequestSent(subject, body)
	}
	reply, err := js.nc.RequestWithContext(ctx, subject, body)
	if err != nil {
		return nil, err
	}
	if trace != nil && trace.ResponseReceived != nil {
		trace.ResponseReceived(subject, reply.Data, reply.Header)
	}
	return decode[Reply](reply)
}

// decode reads a reply. Its error is an *APIError, or else matches
// ErrInvalidJetStreamResponse.
func decode[Reply any](reply *hawser.Msg) (*Reply, error) {
	result, err := jsapi.Decode[Reply](reply.Data)
	if err == nil {
		return result, nil
	}
	if e, ok := errors.AsType[*jsapi.Error](err); ok {
		return nil, &APIError{Code: e.Code, ErrorCode: ErrorCode(e.ErrCode), Description: e.Description}
	}
	return nil, fmt.Errorf("%w: %w", ErrInvalidJetStreamResponse, errors.Unwrap(err))
}
