package hawser

import (
	"errors"
	"fmt"

	"github.com/hawser/hawser/internal/core"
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
	ErrBadSubscription  = errors.New("nats: invalid subscription")
	ErrMaxMessages      = errors.New("nats: maximum messages delivered")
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

// ProtocolError says that a peer sent something that is not the NATS protocol,
// or is past the client's limits. It ends the link.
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
