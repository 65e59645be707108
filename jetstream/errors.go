package jetstream

import (
	"errors"

	"github.com/hawser/hawser/internal/js/api"
)

// JetStreamError is an error of this package: a sentinel or an [APIError].
type JetStreamError interface {
	// APIError returns the server's side of the error, or nil if it has none.
	APIError() *APIError
	error
}

// APIError is a server's refusal of a request or a publish.
type APIError struct {
	Code        int       `json:"code"` // as in HTTP; too coarse to act on
	ErrorCode   ErrorCode `json:"err_code"`
	Description string    `json:"description,omitempty"`
}

func (e *APIError) Error() string {
	return (&api.Error{Code: e.Code, ErrCode: uint16(e.ErrorCode), Description: e.Description}).Error()
}

// APIError returns e, which makes it a [JetStreamError].
func (e *APIError) APIError() *APIError { return e }

// Is reports whether err is or wraps an APIError with the same ErrorCode.
func (e *APIError) Is(err error) bool {
	other, ok := errors.AsType[*APIError](err)
	return ok && e != nil && other != nil && other.ErrorCode == e.ErrorCode
}

// Retryable reports whether the cause can pass, as an election does or a full stream.
func (e *APIError) Retryable() bool { return api.IsTransient(uint16(e.ErrorCode), e.Description) }

// sentinel is the type of the Err variables.
type sentinel struct {
	text      string    // if empty, that of api
	api       *APIError // nil unless a server reports it
	transient bool
}

// lasting makes a sentinel whose cause stays until someone removes it.
func lasting(text string) JetStreamError { return &sentinel{text: text} }

// transient makes a sentinel whose cause can pass by itself.
func transient(text string) JetStreamError { return &sentinel{text: text, transient: true} }

// refusal makes the sentinel for an error code.
func refusal(status int, code ErrorCode, description string) JetStreamError {
	return &sentinel{api: &APIError{Code: status, ErrorCode: code, Description: description}}
}

func (s *sentinel) Error() string {
	if s.text == "" {
		return s.api.Error()
	}
	return "nats: " + s.text
}

func (s *sentinel) APIError() *APIError { return s.api }

func (s *sentinel) Unwrap() error {
	if s.api == nil {
		return nil
	}
	return s.api
}

// HasErrCode lets the API errors of the root package, which cannot import this
// one, match s.
func (s *sentinel) HasErrCode(code uint16) bool {
	return s.api != nil && s.api.ErrorCode == ErrorCode(code)
}

// Retryable answers for hawser.Retryable.
func (s *sentinel) Retryable() bool { return s.transient || s.api != nil && s.api.Retryable() }
