package micro

import (
	"errors"
	"strconv"
)

// Errors in setting a service up, or in addressing one.
var (
	ErrConfigValidation    = errors.New("validation")
	ErrVerbNotSupported    = errors.New("unsupported verb")
	ErrServiceNameRequired = errors.New("service name is required to generate ID control subject")
)

// Errors in answering a [Request].
var (
	ErrRespond         = errors.New("NATS error when sending response")
	ErrMarshalResponse = errors.New("marshaling response")
	ErrArgRequired     = errors.New("argument required")
)

// NATSError is an error on one of a service's subscriptions.
type NATSError struct {
	Subject     string // as subscribed, wildcards included
	Description string

	cause error
}

func (e *NATSError) Error() string { return strconv.Quote(e.Subject) + ": " + e.Description }

// Unwrap returns the cause, such as [hawser.ErrSlowConsumer].
func (e *NATSError) Unwrap() error {
	if e == nil {
		return nil
	}
	return e.cause
}

// Is reports whether target is a NATSError with the same subject and description.
func (e *NATSError) Is(target error) bool {
	other, ok := target.(*NATSError)
	return ok && e != nil && other != nil && e.Subject == other.Subject && e.Description == other.Description
}
