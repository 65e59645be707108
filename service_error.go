package hawser

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser/internal/handler"
	"github.com/hawser/hawser/internal/js/api"
)

const (
	serviceErrorHeader     = "Nats-Service-Error"
	serviceErrorCodeHeader = "Nats-Service-Error-Code"

	// maxDescription bounds the description in an error reply, in bytes.
	maxDescription = 1 << 10
)

// ServiceError is an error reply, as NATS services in any language send it. A
// handler returns one, wrapped or not, to choose the reply; [Call] returns the
// one that it gets. So a handler that returns Call's error passes it on.
//
// The text of any other error, or of a panic, stays in the service. The caller
// gets 503 "service unavailable" if it is [Retryable], else 500 "internal error".
//
// A plain [Conn.Request] returns an error reply as a message, with the headers Nats-Service-Error and
// Nats-Service-Error-Code. The description is cut at 1 KiB.
type ServiceError struct {
	Code        int    // by custom an HTTP status; 0 is sent as 500
	CodeText    string // takes the place of Code, for a code that is not a number
	Description string // sent up to 1 KiB, with CR and LF as spaces
	Data        []byte // the body of the reply
}

func (e *ServiceError) Error() string {
	if e == nil {
		return "nats: a nil *ServiceError was returned as an error"
	}
	return fmt.Sprintf("nats: service error %s: %s", e.code(), e.Description)
}

// Retryable is true for the codes 408, 429, 502, 503 and 504.
func (e *ServiceError) Retryable() bool {
	if e == nil {
		return false
	}
	switch e.Code {
	case http.StatusRequestTimeout, http.StatusTooManyRequests,
		http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return true
	}
	return false
}

func (e *ServiceError) code() string {
	return cmp.Or(e.CodeText, strconv.Itoa(cmp.Or(e.Code, http.StatusInternalServerError)))
}

// serviceErrorIn returns the *ServiceError that reply stands for, or nil.
func serviceErrorIn(reply *Msg) error {
	description, code := reply.Header.Get(serviceErrorHeader), reply.Header.Get(serviceErrorCodeHeader)
	if description == "" && code == "" {
		return nil
	}
	e := &ServiceError{Description: description, Data: reply.Data}
	if number, err := strconv.Atoi(code); err == nil && number != 0 {
		e.Code = number
	} else {
		e.CodeText = code
	}
	return e
}

// disclose returns what a caller may learn of err.
func disclose(err error) *ServiceError {
	switch e, _ := errors.AsType[*ServiceError](err); {
	case e != nil:
		return e
	case Retryable(err):
		return &ServiceError{Code: http.StatusServiceUnavailable, Description: "service unavailable"}
	}
	return &ServiceError{Code: http.StatusInternalServerError, Description: "internal error"}
}

func (e *ServiceError) replyTo(subject string) *Msg {
	// Some clients take a reply without a description for a success.
	description := cmp.Or(strings.TrimSpace(e.Description), "unspecified error")
	if len(description) > maxDescription {
		description = strings.ToValidUTF8(description[:maxDescription], "")
	}
	return &Msg{Subject: subject, Data: e.Data, Header: Header{serviceErrorHeader: {description}, serviceErrorCodeHeader: {e.code()}}}
}

// fallbackWait is how long code that answers after its handler has returned may
// take to send another reply in place of one that failed.
const fallbackWait = 100 * time.Millisecond

// isRequest reports whether somebody waits on a reply subject. To a stream, a
// reply would be an acknowledgement.
func isRequest(reply string) bool { return reply != "" && !strings.HasPrefix(reply, api.AckPrefix) }

// A caller waits for the answer to a request of Conn.Handle, or to a job. All copies of the
// message share it. Its methods do nothing on nil, which stands for nobody.
type caller struct {
	job      handler.Job // if set, nothing else is
	sub      *Subscription
	reply    string
	deadline time.Time // zero for none; see PropagateDeadlines
	answered atomic.Bool
	returned atomic.Bool           // the handler has
	unsent   atomic.Pointer[error] // why the latest reply failed
}

// callerOf returns who waits on m, and makes m keep track of being answered.
func (s *Subscription) callerOf(m *Msg) *caller {
	if m.caller == nil && isRequest(m.Reply) {
		m.caller = &caller{sub: s, reply: m.Reply}
	}
	return m.caller
}

// responded takes the outcome of sending a reply, and returns it.
func (c *caller) responded(err error) error {
	switch {
	case c == nil, err == ErrConnectionClosed:
	case err == nil:
		c.answered.Store(true)
	default:
		c.unsent.Store(new(err))
		if c.returned.Load() {
			time.AfterFunc(fallbackWait, c.checkUnsent)
		}
	}
	return err
}

func (c *caller) handlerReturned() {
	if c != nil {
		c.returned.Store(true)
		c.checkUnsent()
	}
}

// checkUnsent sends an error in place of a reply that failed, unless another has gone out.
func (c *caller) checkUnsent() {
	if err := c.unsent.Load(); err != nil && !c.answered.Swap(true) {
		c.sub.nc.report(c.sub, fmt.Errorf("nats: cannot send a reply: %w", *err))
		c.sendError(*err)
	}
}

// refuse sends the error reply for err, if no reply has gone out.
func (c *caller) refuse(err error) {
	if c != nil && !c.answered.Swap(true) {
		c.sendError(err)
	}
}

func (c *caller) sendError(err error) {
	nc := c.sub.nc
	unsent := nc.PublishMsg(disclose(err).replyTo(c.reply))
	if unsent == nil {
		return
	}
	nc.report(c.sub, fmt.Errorf("nats: cannot send an error reply: %w", unsent))
	if unsent == ErrMaxPayload {
		_ = nc.PublishMsg(disclose(unsent).replyTo(c.reply)) // better than a timeout, and reported already
	}
}

// fail reports a handler's error to the ErrorHandler, and to the caller if it still waits.
func (s *Subscription) fail(to *caller, err error) {
	answered, _ := errors.AsType[*handler.Answered](err)
	if answered == nil || !answered.Quiet {
		s.nc.report(s, err)
	}
	if answered == nil {
		to.refuse(err)
	}
}
