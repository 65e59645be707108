package micro

import (
	"context"

	"github.com/hawser/hawser"
)

// Handler answers the requests of an endpoint.
//
// If it panics, the caller gets an error reply, the ErrorHandler gets a
// [hawser.PanicError], and the endpoint goes on.
type Handler interface {
	Handle(Request)
}

// HandlerFunc makes a function a [Handler].
type HandlerFunc func(Request)

// Handle calls fn.
func (fn HandlerFunc) Handle(req Request) { fn(req) }

// ContextHandler returns a Handler that passes the same ctx with every request.
// For a context of the request's own, see [Context].
func ContextHandler(ctx context.Context, handler func(context.Context, Request)) Handler {
	return HandlerFunc(func(req Request) { handler(ctx, req) })
}

// Context returns the context that middleware made for req. It is cancelled
// when the connection closes, or the deadline of its Shutdown passes.
//
// A type that wraps a Request keeps the context by having a method
// Unwrap() Request. For any other, such as a mock, it is [context.Background].
func Context(req Request) context.Context {
	if r := unwrap(req); r != nil {
		return r.ctx
	}
	return context.Background()
}

// Func makes h a Handler, which is how a [hawser.Typed] function becomes an
// endpoint. h replies through the message. An error that it returns is treated
// as in [hawser.Conn.Handle], and counts in the endpoint's stats.
//
// The Handler needs a Request that came from a service, or that unwraps to one
// as described at [Context]. It answers any other with an error.
func Func(h hawser.HandlerFunc) Handler { return msgHandler(h) }

type msgHandler hawser.HandlerFunc

// Handle runs only when another Handler wraps h. An endpoint calls h directly.
func (h msgHandler) Handle(req Request) {
	r := unwrap(req)
	if r == nil {
		_ = req.Error("500", "micro.Func needs a Request that came from a service", nil) // there is nobody else to notify
		return
	}
	if err := h(r.ctx, r.msg); err != nil {
		r.markFailed(err)
		r.endpoint.observer.Fail(r.msg, err) // now, since the endpoint's call may have returned
	}
}

// unwrap returns the request inside req, or nil.
func unwrap(req Request) *request {
	for {
		switch r := req.(type) {
		case *request:
			return r
		case interface{ Unwrap() Request }:
			req = r.Unwrap()
		default:
			return nil
		}
	}
}
