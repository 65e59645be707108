// Package api is the client of the JetStream API: its subjects, requests and replies.
//
// Configurations and reports belong to the public packages, the faces, and cross
// as JSON. The structs here are views of the few fields that the engine acts on.
package api

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/wait"
)

// DefaultTimeout is the Timeout of a Client whose user has chosen none.
const DefaultTimeout = 5 * time.Second

// Client calls the API of one account or domain. Its fields do not change once it is in use.
type Client struct {
	Conn    core.Conn
	Prefix  string        // of API subjects, with its final dot
	Timeout time.Duration // of a call whose context has no deadline
	Err     *Errors
	Dialect Dialect

	// Either may be nil.
	OnRequest func(subject string, body []byte)
	OnReply   func(subject string, reply core.Msg)

	// RefusalOf returns the error in the reply to a publish, or nil. It is bound once.
	RefusalOf func(reply []byte) error

	quiet   bool
	origin  core.Origin
	backlog wait.Backlog // Conn.AwaitBacklog, bound once
	level   *atomic.Pointer[knownLevel]
}

// Dialect says which subjects create a consumer. Users' permissions depend on them.
type Dialect uint8

// The dialects.
const (
	// DialectCurrent names the consumer and any single filter.
	DialectCurrent Dialect = iota
	// DialectOlder leaves out the filter ">", and lets the server choose a missing name.
	DialectOlder
	// DialectDurable is DialectOlder with the endpoint that durables had before server 2.9.
	DialectDurable
)

// New returns a Client that gives the errors of one face.
func New(conn core.Conn, prefix string, errs *Errors) *Client {
	return &Client{
		Conn: conn, Prefix: prefix, Timeout: DefaultTimeout, Err: errs,
		RefusalOf: errs.refusalOf, backlog: conn.AwaitBacklog, level: new(atomic.Pointer[knownLevel]),
	}
}

// Unreported returns the client for requests that the program has not asked for, and
// need not be allowed. A denial goes to the caller, and not to the ErrorHandler.
func (c *Client) Unreported() *Client {
	other := *c
	other.origin = core.ByLibrary
	return &other
}

// Quiet is Unreported for an ordered subscription, which bounds its calls and
// explains their failures itself. No responder means no JetStream.
func (c *Client) Quiet() *Client {
	other := c.Unreported()
	other.quiet = true
	return other
}

// Background is Quiet for requests that a retry needs, which a drain lets pass.
func (c *Client) Background() *Client {
	other := c.Quiet()
	other.origin = core.InBackground
	return other
}

// With returns the client for one call that has a prefix or a timeout of its own.
func (c *Client) With(prefix string, timeout time.Duration) *Client {
	other := *c
	other.Prefix, other.Timeout = prefix, timeout
	if prefix != c.Prefix {
		other.level = new(atomic.Pointer[knownLevel])
	}
	return &other
}

// Bound gives ctx the default timeout, unless it has a deadline.
func (c *Client) Bound(ctx context.Context) (context.Context, context.CancelFunc) {
	if ctx == nil {
		return nil, func() {} // the request refuses it with ErrInvalidContext
	}
	if wait.IsBounded(ctx) {
		return ctx, func() {}
	}
	return c.WithReplyTimeout(ctx, c.Timeout)
}

// WithReplyTimeout is wait.WithReplyTimeout on the client's connection.
func (c *Client) WithReplyTimeout(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	return wait.WithReplyTimeout(ctx, timeout, c.backlog)
}

// BoundToHalf bounds a request that only prepares another, so that one which
// gets no answer leaves time for the other.
func (c *Client) BoundToHalf(ctx context.Context) (context.Context, context.CancelFunc) {
	if ctx == nil {
		return c.Bound(ctx)
	}
	ctx, stop := c.WithReplyTimeout(ctx, c.Timeout/2)
	deadline, ok := ctx.Deadline()
	if !ok {
		return ctx, stop
	}
	ctx, cancel := context.WithTimeout(ctx, time.Until(deadline)/2)
	return ctx, func() {
		cancel()
		stop()
	}
}

// Sleep waits for d, unless ctx ends or the connection closes first.
func (c *Client) Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-c.Conn.Context().Done():
		return core.ErrConnectionClosed
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Request makes one API request. The endpoint is its subject without the prefix.
func (c *Client) Request(ctx context.Context, endpoint string, body []byte) (core.Msg, error) {
	return c.requestTo(ctx, c.Prefix+endpoint, body)
}

func (c *Client) requestTo(ctx context.Context, subject string, body []byte) (core.Msg, error) {
	opts := core.CallOptions{Origin: c.origin}
	if !c.quiet {
		opts.Timeout = c.Timeout
	}
	if c.OnRequest != nil {
		c.OnRequest(subject, body)
	}
	reply, err := c.Conn.Request(ctx, core.Msg{Subject: subject, Data: body}, opts)
	switch {
	case err == nil && c.OnReply != nil:
		c.OnReply(subject, reply)
	case err == core.ErrNoResponders && c.quiet:
		err = c.Err.FromAPI(&Error{Code: 503, ErrCode: CodeJetStreamNotEnabled, Description: "jetstream not enabled"})
	}
	return reply, err
}

// Call sends request as JSON, and decodes the reply.
func Call[Reply, Request any](ctx context.Context, c *Client, endpoint string, request Request) (*Reply, error) {
	body, err := json.Marshal(request)
	if err != nil {
		return nil, err
	}
	return callRaw[Reply](ctx, c, endpoint, body)
}

func callRaw[Reply any](ctx context.Context, c *Client, endpoint string, body []byte) (*Reply, error) {
	reply, err := c.Request(ctx, endpoint, body)
	if err != nil {
		return nil, err
	}
	return Decode[Reply](c.Err, reply.Data)
}

// Decode reads a reply. Its error is the server's, or else matches InvalidJetStreamResponse.
func Decode[Reply any](errs *Errors, data []byte) (*Reply, error) {
	var envelope struct{ Error *Error }
	err := json.Unmarshal(data, &envelope)
	if err == nil && envelope.Error != nil {
		return nil, errs.FromAPI(envelope.Error)
	}
	reply := new(Reply)
	if err == nil {
		err = json.Unmarshal(data, reply)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errs.InvalidJetStreamResponse, err)
	}
	if view, ok := any(reply).(interface{ keep([]byte) }); ok {
		view.keep(data)
	}
	return reply, nil
}

// Report is embedded in a view, to keep the whole reply for the face to decode.
type Report struct {
	JSON []byte `json:"-"`
}

func (r *Report) keep(data []byte) { r.JSON = data }

// An outcome is the reply to a request that changes something.
type outcome struct {
	Success bool
	Purged  uint64
}

func (c *Client) succeeded(reply *outcome, err error) error {
	if err == nil && !reply.Success {
		return c.Err.InvalidJetStreamResponse
	}
	return err
}

// SetField returns a JSON object with one field replaced. Unlike a view, it drops no other.
func SetField[T any](object []byte, key string, value T) []byte {
	// Both are the library's own JSON or have been decoded before, so nothing can fail.
	var fields map[string]json.RawMessage
	_ = json.Unmarshal(object, &fields)
	if fields == nil {
		fields = map[string]json.RawMessage{}
	}
	fields[key], _ = json.Marshal(value)
	object, _ = json.Marshal(fields)
	return object
}

// AccountInfo reports on the account.
func AccountInfo[Info any](ctx context.Context, c *Client) (*Info, error) {
	info, err := callRaw[Info](ctx, c, accountInfo, nil)
	if errors.Is(err, core.ErrNoResponders) {
		return nil, c.Err.JetStreamNotEnabled
	}
	return info, Bare(err, c.Err.JetStreamNotEnabled, c.Err.JetStreamNotEnabledForAccount)
}
