package hawser

import (
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/creds"
	"github.com/hawser/hawser/internal/serverpool"
	"github.com/hawser/hawser/internal/transport"
)

// Errors about the state of a connection. Like all sentinels of this package
// that nats.go has, they are returned bare wherever nats.go returns them bare.
var (
	ErrConnectionClosed       = core.ErrConnectionClosed
	ErrConnectionDraining     = core.ErrConnectionDraining
	ErrConnectionReconnecting = core.ErrConnectionReconnecting
	ErrDisconnected           = core.ErrDisconnected
	ErrDrainTimeout           = errors.New("nats: draining connection timed out")
	ErrInvalidConnection      = errors.New("nats: invalid connection")
	ErrNoServers              = core.ErrNoServers
	ErrReconnectBufExceeded   = core.ErrReconnectBufExceeded
	ErrStaleConnection        = core.ErrStaleConnection
	ErrTimeout                = core.ErrTimeout
)

// Errors about the arguments of a call or the options of a connection.
var (
	ErrBadHeaderMsg       = core.ErrBadHeaderMsg
	ErrBadQueueName       = errors.New("nats: invalid queue name")
	ErrBadSubject         = core.ErrBadSubject
	ErrBadTimeout         = errors.New("nats: timeout invalid")
	ErrInvalidArg         = core.ErrInvalidArg
	ErrInvalidContext     = core.ErrInvalidContext
	ErrInvalidMsg         = errors.New("nats: invalid message or message nil")
	ErrMaxControlLine     = core.ErrMaxControlLine
	ErrMaxPayload         = core.ErrMaxPayload
	ErrMsgNoReply         = core.ErrMsgNoReply
	ErrMsgNotBound        = errors.New("nats: message is not bound to subscription/connection")
	ErrNoDeadlineContext  = errors.New("nats: context requires a deadline")
	ErrTokenAlreadySet    = errors.New("nats: token and token handler both set")
	ErrUserInfoAlreadySet = errors.New("nats: cannot set user info callback and user/pass")
)

// Errors about subscriptions and requests.
var (
	ErrBacklogDropped   = errors.New("nats: left a server before all that it had sent was read; some messages may have been dropped")
	ErrBadSubscription  = core.ErrBadSubscription
	ErrMaxMessages      = core.ErrMaxMessages
	ErrNoResponders     = core.ErrNoResponders
	ErrSlowConsumer     = core.ErrSlowConsumer
	ErrSyncSubRequired  = errors.New("nats: illegal call on an async subscription")
	ErrTypeSubscription = errors.New("nats: invalid subscription type")
)

// Errors about what a server refuses or lacks.
var (
	ErrAccountAuthExpired            = core.ErrAccountAuthExpired
	ErrAuthExpired                   = core.ErrAuthExpired
	ErrAuthRevoked                   = errors.New("nats: authentication revoked")
	ErrAuthorization                 = errors.New("nats: authorization violation")
	ErrClientIDNotSupported          = errors.New("nats: client ID not supported by this server")
	ErrClientIPNotSupported          = errors.New("nats: client IP not supported by this server")
	ErrHeadersNotSupported           = core.ErrHeadersNotSupported
	ErrJsonParse                     = errors.New("nats: connect message, json parse error")
	ErrMaxAccountConnectionsExceeded = core.ErrMaxAccountConnectionsExceeded
	ErrMaxConnectionsExceeded        = core.ErrMaxConnectionsExceeded
	ErrMaxSubscriptionsExceeded      = core.ErrMaxSubscriptionsExceeded
	ErrNoEchoNotSupported            = errors.New("nats: no echo option not supported by this server")
	ErrNoInfoReceived                = errors.New("nats: protocol exception, INFO not received")
	ErrPermissionViolation           = core.ErrPermissionViolation
	ErrSecureConnRequired            = errors.New("nats: secure connection required")
)

// Retryable reports whether the call that gave err may succeed if it is made
// again later, unchanged. It covers the errors of all packages of this module,
// also wrapped, and any error with a method Retryable() bool.
//
// It does not say that repeating is harmless: a request that timed out may
// have been carried out.
func Retryable(err error) bool { return core.Retryable(err) }

// TransportError is a failure of the byte stream to a server.
type TransportError struct {
	Server string // its URL, without credentials
	Op     string // "prepare" (credentials and certificates), "dial", "handshake", "read" or "write"
	Err    error
}

func (e *TransportError) Error() string { return fmt.Sprintf("nats: %s %s: %v", e.Op, e.Server, e.Err) }

// Unwrap returns the cause.
func (e *TransportError) Unwrap() error { return e.Err }

// Retryable is true unless an option is invalid, or the client and the server do not fit each other.
func (e *TransportError) Retryable() bool {
	return mismatch(e.Err) == nil && e.Err != ErrSecureConnWanted && !errors.Is(e.Err, ErrInvalidArg) && !transport.IsTLSRefusal(e.Err)
}

// ProtocolError says that a peer sent something that is not the NATS protocol, or is past the client's
// limits. It ends the link. A line may have 1 MiB, and a message 128 MiB or twice the server's
// max_payload. At most 2 MiB is allocated for a message before it arrives.
type ProtocolError struct {
	Server string // its URL, without credentials
	Err    error
}

func (e *ProtocolError) Error() string {
	return fmt.Sprintf("nats: protocol error from %s: %v", e.Server, e.Err)
}

// Unwrap returns the cause.
func (e *ProtocolError) Unwrap() error { return e.Err }

// Retryable is true: the next link starts a new stream.
func (e *ProtocolError) Retryable() bool { return true }

// maxServerText bounds the text kept of an -ERR. It fits the longest subject.
const maxServerText = 8 << 10

// ServerError is an -ERR from a server. It matches the sentinel for its kind, such as
// [ErrPermissionViolation] or [ErrAuthorization]. Its Text is cut at 8 KiB.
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

// ConnectError says that no server could be used. It matches [ErrNoServers]
// and each of its reasons.
//
// Connect returns a bare sentinel instead where that says it all and nats.go
// does so too; in particular ErrNoServers, when every server refused the TCP
// connection.
//
// No error quotes a file's content, and a host or path that could be a misplaced secret is left out.
// Give each server its scheme to have all of them named.
type ConnectError struct {
	Reasons []error // for each server, why its last attempt failed
}

func (e *ConnectError) Error() string {
	if refusal := e.commonRefusal(); refusal != "" {
		return "nats: " + refusal
	}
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

// commonRefusal returns the words in which every server has refused the credentials,
// or "". Programs compare that text.
func (e *ConnectError) commonRefusal() (text string) {
	for _, reason := range e.Reasons {
		refusal, ok := reason.(*ServerError) //nolint:errorlint // a wrapper has a hint to add
		if !ok || !refusal.kind.auth || text != "" && text != refusal.Text {
			return ""
		}
		text = refusal.Text
	}
	return text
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

// This file adds likely causes to the errors of connecting, and keeps secrets out of them.

const (
	probablyNotNATS = "this is probably not a NATS server's client port"
	encodingAdvice  = `write a comma in credentials or a query as %2C, a "?" as %3F and an "@" as %40, and give each server its scheme`
)

// silenceHint says why a handshake may have timed out.
func (a *attempt) silenceHint(l *link) string {
	switch {
	case l.info != nil || a.hadLink:
		return ""
	case a.startsWithTLS() || a.dialerTLS:
		return " (no INFO came, so " + probablyNotNATS + ", or the server is frozen)"
	case a.wantsTLS:
		return " (no INFO came, so " + probablyNotNATS + "; or does the server expect TLSHandshakeFirst?)"
	}
	return " (no INFO came, so " + probablyNotNATS + ", or the server is frozen or expects TLS first)"
}

// hangUpHint says why a peer may have closed before its INFO.
func (a *attempt) hangUpHint() string {
	if a.hadLink {
		return ""
	}
	return ", so " + probablyNotNATS + ", or a proxy with no server behind it"
}

// explain adds to a refusal what is amiss with the client's own settings.
func (a *attempt) explain(err error) error {
	var hints []string
	switch {
	case errors.Is(err, ErrAuthorization):
		hints = a.creds.paddingHints()
	case errors.Is(err, ErrTLS):
		hints = a.opts.skippedCertHints()
	}
	if len(hints) == 0 {
		return err
	}
	return fmt.Errorf("%w (%s)", err, strings.Join(hints, "; "))
}

// paddingHints names the credentials that have quotes or spaces around them. They
// are sent as they are, since those could belong to them.
func (c *credentials) paddingHints() (hints []string) {
	for _, part := range []struct{ value, name, variables string }{
		{c.User, "the user", "NATS_USER"}, {c.Password, "the password", "NATS_PASSWORD"}, {c.Token, "the token", "NATS_TOKEN NATS_USER"},
	} {
		if !creds.IsPadded(part.value) {
			continue
		}
		for variable := range strings.FieldsSeq(part.variables) {
			if os.Getenv(variable) == part.value {
				part.name = variable
			}
		}
		hints = append(hints, part.name+" has quotes or spaces around it")
	}
	return hints
}

// withholdHost takes the address out of err if it may be a piece of a secret. Once
// something has answered there, it is known to be an address.
func withholdHost(server *serverpool.Server, err error) error {
	e, ok := errors.AsType[*TransportError](err)
	switch {
	case !ok || server.Alias == "" || e.Op == "handshake":
		return err
	case e.Op == "dial":
		return &TransportError{Server: server.Alias, Op: e.Op, Err: withheldDialError{e.Err}}
	}
	return &TransportError{Server: server.Alias, Op: e.Op, Err: e.Err}
}

// A withheldDialError prints only those parts of its cause that cannot hold the address.
type withheldDialError struct{ cause error }

func (e withheldDialError) Unwrap() error { return e.cause }

func (e withheldDialError) Error() string {
	reason := "failed"
	if _, ok := errors.AsType[*net.DNSError](e.cause); ok {
		reason = "the host's name could not be looked up"
	} else if errno, ok := errors.AsType[syscall.Errno](e.cause); ok {
		reason = errno.Error()
	} else if timeout, ok := errors.AsType[net.Error](e.cause); ok && timeout.Timeout() {
		reason = "timed out"
	}
	return reason + " (the address is withheld, since it may be a piece of a secret: " + encodingAdvice + ")"
}
