package hawser

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// maxServerText bounds the text kept of an -ERR. It fits the longest subject.
const maxServerText = 8 << 10

// ServerError is an -ERR from a server. It matches the sentinel for its kind,
// such as [ErrPermissionViolation] or [ErrAuthorization].
type ServerError struct {
	Server  string // its URL, without credentials
	Text    string // as the server put it
	Subject string // of a permissions violation: what was denied
	Queue   string // of a denied queue subscription

	kind serverErrorKind
	sid  uint64 // of a subscription that a change of permissions removed
}

func (e *ServerError) Error() string {
	if e.kind.denies != deniesNothing {
		return fmt.Sprintf("%v: %s (from %s)", ErrPermissionViolation, e.Text, e.Server)
	}
	return fmt.Sprintf("nats: %s (from %s)", e.Text, e.Server)
}

// Unwrap returns the sentinel for the kind of error, if there is one.
func (e *ServerError) Unwrap() error { return e.kind.sentinel }

// Retryable reports whether the cause can pass without a change to the program
// or its credentials. Unfamiliar errors count as retryable.
func (e *ServerError) Retryable() bool { return e.kind.passes }

type denial uint8

const (
	deniesNothing denial = iota
	deniesPublish
	deniesReply
	deniesSubscription
)

type serverErrorKind struct {
	prefix   string // in lower case; empty for an unfamiliar error
	sentinel error
	bare     bool // callbacks get the sentinel itself, as in nats.go
	fatal    bool // the server closes the link
	passes   bool
	auth     bool
	refusal  bool // of a SUB
	denies   denial
}

var serverErrorKinds = []serverErrorKind{
	{prefix: "authorization violation", sentinel: ErrAuthorization, bare: true, fatal: true, auth: true},
	{prefix: "authentication timeout", fatal: true, passes: true},
	{prefix: "user authentication expired", sentinel: ErrAuthExpired, bare: true, fatal: true, passes: true, auth: true},
	{prefix: "user authentication revoked", sentinel: ErrAuthRevoked, bare: true, fatal: true, auth: true},
	{prefix: "account authentication expired", sentinel: ErrAccountAuthExpired, bare: true, fatal: true, passes: true, auth: true},
	{prefix: "failed account registration", fatal: true, passes: true}, // the server stays, but is of no use
	{prefix: "maximum connections exceeded", sentinel: ErrMaxConnectionsExceeded, bare: true, fatal: true, passes: true},
	{prefix: "maximum account active connections exceeded", sentinel: ErrMaxAccountConnectionsExceeded, bare: true, fatal: true, passes: true},
	{prefix: "connection throttling is active", fatal: true, passes: true},
	{prefix: "secure connection - tls required", sentinel: ErrSecureConnRequired, fatal: true},
	{prefix: "stale connection", sentinel: ErrStaleConnection, bare: true, fatal: true, passes: true},
	{prefix: "maximum payload violation", sentinel: ErrMaxPayload, fatal: true},
	{prefix: "maximum control line exceeded", sentinel: ErrMaxControlLine, fatal: true},
	{prefix: "unknown protocol operation", fatal: true},
	{prefix: "invalid client protocol", fatal: true},
	{prefix: "no responders requires headers support", sentinel: ErrHeadersNotSupported, fatal: true},
	{prefix: "attempted to connect to ", fatal: true},
	{prefix: "maximum subscriptions exceeded", sentinel: ErrMaxSubscriptionsExceeded, bare: true, passes: true, refusal: true},
	{prefix: "invalid subject", sentinel: ErrBadSubject, refusal: true},
	{prefix: "invalid publish subject", sentinel: ErrBadSubject},
	{prefix: "permissions violation for publish to ", sentinel: ErrPermissionViolation, denies: deniesPublish},
	{prefix: "permissions violation for publish with reply of ", sentinel: ErrPermissionViolation, denies: deniesReply},
	{prefix: "permissions violation for subscription to ", sentinel: ErrPermissionViolation, refusal: true, denies: deniesSubscription},
	{prefix: "permissions violation", sentinel: ErrPermissionViolation},
}

func newServerError(server string, text []byte) *ServerError {
	e := &ServerError{Server: server, Text: string(text[:min(len(text), maxServerText)]), kind: serverErrorKind{passes: true}}
	for _, kind := range serverErrorKinds {
		if n := len(kind.prefix); len(e.Text) >= n && strings.EqualFold(e.Text[:n], kind.prefix) {
			e.kind = kind
			break
		}
	}
	if e.kind.denies != deniesNothing {
		var rest string
		e.Subject, rest = cutQuoted(e.Text[len(e.kind.prefix):], "")
		e.Queue, rest = cutQuoted(rest, " using queue ")
		sid, _ := cutQuoted(rest, " (sid ")
		e.sid, _ = strconv.ParseUint(sid, 10, 64) // 0 stands for none
	}
	return e
}

// cutQuoted takes a label and a Go-quoted string off the front of s, if they are there.
func cutQuoted(s, label string) (value, rest string) {
	rest, labelled := strings.CutPrefix(s, label)
	quoted, err := strconv.QuotedPrefix(rest)
	if !labelled || err != nil {
		return "", s
	}
	value, _ = strconv.Unquote(quoted) // QuotedPrefix has checked it
	return value, rest[len(quoted):]
}

// forCallbacks returns err in the form that programs written for nats.go
// compare with == in their handlers.
func forCallbacks(err error) error {
	if e, ok := errors.AsType[*ServerError](err); ok && e.kind.bare {
		return e.kind.sentinel
	}
	return err
}
