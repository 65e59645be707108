package jetstream

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/wait"
)

// bound gives ctx the default timeout, unless it has a deadline.
func (js *client) bound(ctx context.Context) (context.Context, context.CancelFunc) {
	if ctx == nil {
		return nil, func() {} // the request refuses it with ErrInvalidContext
	}
	if _, ok := ctx.Deadline(); ok || wait.HasReplyTimeout(ctx) {
		return ctx, func() {}
	}
	return js.withReplyTimeout(ctx, js.opts.DefaultTimeout)
}

func (js *client) withReplyTimeout(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	return wait.WithReplyTimeout(ctx, timeout, js.backlog)
}

// boundToHalf bounds a request that only prepares another, so that one which
// gets no answer leaves time for the other.
func (js *client) boundToHalf(ctx context.Context) (context.Context, context.CancelFunc) {
	if ctx == nil {
		return js.bound(ctx)
	}
	if deadline, ok := ctx.Deadline(); ok {
		return context.WithTimeout(ctx, min(js.opts.DefaultTimeout, time.Until(deadline))/2)
	}
	return js.withReplyTimeout(ctx, js.opts.DefaultTimeout/2)
}

// call makes one API request. The endpoint is its subject without the prefix.
func call[Reply, Request any](ctx context.Context, js *client, endpoint string, request Request) (*Reply, error) {
	body, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	reply, err := js.request(ctx, endpoint, body)
	if err != nil {
		return nil, err
	}
	return decode[Reply](reply)
}

// ask is call for the endpoints that take no body.
func ask[Reply any](ctx context.Context, js *client, endpoint string) (*Reply, error) {
	reply, err := js.request(ctx, endpoint, nil)
	if err != nil {
		return nil, err
	}
	return decode[Reply](reply)
}

func (js *client) request(ctx context.Context, endpoint string, body []byte) (*hawser.Msg, error) {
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
	return reply, nil
}

// decode reads a reply. Its error is an *APIError, or else matches
// ErrInvalidJetStreamResponse.
func decode[Reply any](reply *hawser.Msg) (*Reply, error) {
	result, err := api.Decode[Reply](reply.Data)
	if err == nil {
		return result, nil
	}
	if _, refused := errors.AsType[*api.Error](err); refused {
		return nil, asAPIError(err)
	}
	return nil, fmt.Errorf("%w: %w", ErrInvalidJetStreamResponse, errors.Unwrap(err))
}

// asAPIError gives a server's refusal the type that it has in this package.
func asAPIError(err error) error {
	if e, ok := errors.AsType[*api.Error](err); ok {
		return &APIError{Code: e.Code, ErrorCode: ErrorCode(e.ErrCode), Description: e.Description}
	}
	return err
}

// outcome is the reply to a request that only changes something.
type outcome struct {
	Success bool `json:"success"`
}

// succeeded reduces an outcome to an error.
func succeeded(reply *outcome, err error) error {
	if err == nil && !reply.Success {
		return ErrInvalidJetStreamResponse
	}
	return err
}

// bare returns the first of sentinels that err matches, or else err. Each call
// names those that nats.go returns in the same place, since programs use ==.
func bare(err error, sentinels ...error) error {
	for _, sentinel := range sentinels {
		if errors.Is(err, sentinel) {
			return sentinel
		}
	}
	return err
}
