package hawser

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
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
