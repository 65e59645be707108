package hawser

import (
	"errors"
	"slices"
	"strings"
	"syscall"
)

// ConnectError says that no server could be used. It matches [ErrNoServers]
// and each of its reasons.
//
// Connect returns a bare sentinel instead where that says it all and nats.go
// does so too; in particular ErrNoServers, when every server refused the TCP
// connection.
type ConnectError struct {
	Reasons []error // for each server, why its last attempt failed
}

func (e *ConnectError) Error() string {
	if len(e.Reasons) == 1 {
		return e.Reasons[0].Error()
	}
	var text strings.Builder
	text.WriteString(ErrNoServers.Error())
	separator := ": "
	for _, reason := range e.Reasons {
		text.WriteString(separator + strings.TrimPrefix(reason.Error(), "nats: "))
		separator = "; "
	}
	return text.String()
}

// Unwrap returns the reasons.
func (e *ConnectError) Unwrap() []error { return e.Reasons }

// Is reports whether target is ErrNoServers.
func (e *ConnectError) Is(target error) bool { return target == ErrNoServers }

// Retryable reports whether any server may be usable later.
func (e *ConnectError) Retryable() bool { return slices.ContainsFunc(e.Reasons, Retryable) }

// plain returns the bare sentinel that all reasons come down to, or else e.
func (e *ConnectError) plain() error {
	common := ErrNoServers
	for i, reason := range e.Reasons {
		var sentinel error
		if e, ok := errors.AsType[*TransportError](reason); ok {
			sentinel = mismatch(e.Err)
		}
		if isRefused(reason) {
			sentinel = ErrNoServers
		}
		if sentinel == nil || i > 0 && sentinel != common {
			return e
		}
		common = sentinel
	}
	return common
}

func isRefused(err error) bool {
	const windowsRefused = syscall.Errno(10061)
	return errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, windowsRefused)
}

// mismatch returns the sentinel in err that says that a server does not suit
// this client's options, or nil.
func mismatch(err error) error {
	for _, sentinel := range []error{ErrNoInfoReceived, ErrJsonParse, ErrNoEchoNotSupported, ErrNkeysNotSupported, ErrTokenAlreadySet} {
		if errors.Is(err, sentinel) {
			return sentinel
		}
	}
	return nil
}
