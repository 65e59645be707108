package micro

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"strconv"
	"sync/atomic"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/handler"
	"github.com/hawser/hawser/internal/option"
)

// Request is a message to an endpoint. It may be kept, and answered later from
// any goroutine; but neither Stop nor Shutdown waits for such an answer.
//
// If a reply cannot be sent and no other follows, the caller gets an error reply,
// and the ErrorHandler gets the cause.
type Request interface {
	// Respond sends a reply. If that fails, the error matches ErrRespond and
	// the cause, and the request counts as failed.
	Respond([]byte, ...RespondOpt) error

	// RespondJSON is Respond with a value encoded as JSON. If it does not
	// encode, nothing is sent and the error is ErrMarshalResponse.
	RespondJSON(any, ...RespondOpt) error

	// Error sends a reply that carries ErrorCodeHeader and ErrorHeader, and
	// counts the request as failed. The code should be a number. Neither it nor
	// the description may be empty; data may.
	Error(code, description string, data []byte, opts ...RespondOpt) error

	// Data returns the payload.
	Data() []byte

	// Headers returns the headers, or nil if there are none.
	Headers() Headers

	// Subject returns the subject that the request was sent to.
	Subject() string

	// Reply returns the subject for the reply, or "" if none is wanted.
	Reply() string
}

// Headers are the headers of a request or a reply. Keys are case-sensitive.
type Headers hawser.Header

// Get returns the first value of key, or "".
func (h Headers) Get(key string) string { return hawser.Header(h).Get(key) }

// Values returns the values of key, without copying them.
func (h Headers) Values(key string) []string { return h[key] }

// RespondOpt changes a reply before it is sent.
type RespondOpt func(*hawser.Msg)

// WithHeaders sets headers on a reply. Each replaces the values that its key had.
func WithHeaders(headers Headers) RespondOpt {
	return func(reply *hawser.Msg) {
		if reply.Header == nil {
			reply.Header = make(hawser.Header, len(headers))
		}
		maps.Copy(reply.Header, headers)
	}
}

type request struct {
	ctx      context.Context
	msg      *hawser.Msg
	endpoint *endpoint
	failure  atomic.Pointer[handler.Answered] // the latest, for middleware to see
}

func (r *request) Data() []byte     { return r.msg.Data }
func (r *request) Headers() Headers { return Headers(r.msg.Header) }
func (r *request) Subject() string  { return r.msg.Subject }
func (r *request) Reply() string    { return r.msg.Reply }

func (r *request) Respond(data []byte, opts ...RespondOpt) error {
	if err := r.send(&hawser.Msg{Data: data}, opts); err != nil {
		err = fmt.Errorf("%w: %w", ErrRespond, err)
		r.countFailure(err, err.Error())
		return err
	}
	return nil
}

func (r *request) RespondJSON(value any, opts ...RespondOpt) error {
	data, err := json.Marshal(value)
	if err != nil {
		r.endpoint.observer.Unsent(r.msg, fmt.Errorf("%w: %w", ErrMarshalResponse, err))
		return ErrMarshalResponse
	}
	return r.Respond(data, opts...)
}

func (r *request) Error(code, description string, data []byte, opts ...RespondOpt) error {
	if code == "" || description == "" {
		missing := "description"
		if code == "" {
			missing = "error code"
		}
		err := fmt.Errorf("%w: %s", ErrArgRequired, missing)
		r.endpoint.observer.Unsent(r.msg, err)
		return err
	}
	header := hawser.Header{ErrorCodeHeader: {code}, ErrorHeader: {description}}
	if err := r.send(&hawser.Msg{Header: header, Data: data}, opts); err != nil {
		r.countFailure(err, err.Error())
		return err
	}
	refusal := &hawser.ServiceError{Description: description, Data: data}
	refusal.Code, _ = strconv.Atoi(code)
	if refusal.Code == 0 {
		refusal.CodeText = code
	}
	r.countFailure(refusal, code+":"+description)
	return nil
}

func (r *request) send(reply *hawser.Msg, opts []RespondOpt) error {
	option.Each(reply, opts)
	return r.msg.RespondMsg(reply)
}

// countFailure counts the request once, however many of its replies fail.
func (r *request) countFailure(err error, text string) {
	r.endpoint.tally.addError(text, r.markFailed(err))
}

// markFailed keeps an error that has been dealt with, and reports whether there was one before.
func (r *request) markFailed(err error) (again bool) {
	return r.failure.Swap(&handler.Answered{Err: err, Quiet: true}) != nil
}
