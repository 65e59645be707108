package handler

import (
	"errors"
	"fmt"
	"time"
)

// Advice is the error of jetstream.Permanent or jetstream.RetryAfter. The outermost one counts.
type Advice struct {
	Err       error // may be nil, unless it is Permanent
	Permanent bool
	Pause     time.Duration
}

func (a *Advice) Error() string {
	if a.Err == nil {
		return fmt.Sprintf("nats: retry after %v", a.Pause)
	}
	return a.Err.Error()
}

// Unwrap returns Err.
func (a *Advice) Unwrap() error { return a.Err }

// Retryable answers for hawser.Retryable.
func (a *Advice) Retryable() bool { return !a.Permanent }

// IsPermanent reports whether the program has said that no attempt can fix err.
func IsPermanent(err error) bool {
	advice, ok := errors.AsType[*Advice](err)
	return ok && advice.Permanent
}

// RetryOf returns the advice of jetstream.RetryAfter in err, or nil.
func RetryOf(err error) *Advice {
	if advice, ok := errors.AsType[*Advice](err); ok && !advice.Permanent {
		return advice
	}
	return nil
}

// IsUndecodable reports whether err is an Undecodable, about which the program has given no advice.
func IsUndecodable(err error) bool {
	_, advised := errors.AsType[*Advice](err)
	_, undecodable := errors.AsType[*Undecodable](err)
	return undecodable && !advised
}
