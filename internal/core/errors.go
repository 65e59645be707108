package core

import (
	"context"
	"errors"
	"slices"
)

// The sentinels of the root package that internal packages return or test for.
var (
	ErrAccountAuthExpired            = errors.New("nats: account authentication expired")
	ErrAuthExpired                   = errors.New("nats: authentication expired")
	ErrBadHeaderMsg                  = errors.New("nats: message could not decode headers")
	ErrConnectionClosed              = errors.New("nats: connection closed")
	ErrConnectionDraining            = errors.New("nats: connection draining")
	ErrConnectionReconnecting        = errors.New("nats: connection reconnecting")
	ErrDisconnected                  = errors.New("nats: server is disconnected")
	ErrHeadersNotSupported           = errors.New("nats: headers not supported by this server")
	ErrInvalidArg                    = errors.New("nats: invalid argument")
	ErrInvalidContext                = errors.New("nats: invalid context")
	ErrMaxAccountConnectionsExceeded = errors.New("nats: maximum account active connections exceeded")
	ErrMaxConnectionsExceeded        = errors.New("nats: server maximum connections exceeded")
	ErrMaxControlLine                = errors.New("nats: maximum control line exceeded")
	ErrBadSubject                    = errors.New("nats: invalid subject")
	ErrBadSubscription               = errors.New("nats: invalid subscription")
	ErrMaxMessages                   = errors.New("nats: maximum messages delivered")
	ErrMaxPayload                    = errors.New("nats: maximum payload exceeded")
	ErrMaxSubscriptionsExceeded      = errors.New("nats: server maximum subscriptions exceeded")
	ErrMissedHeartbeats              = errors.New("nats: the ordered consumer missed two heartbeats")
	ErrMsgNoReply                    = errors.New("nats: message does not have a reply")
	ErrNoResponders                  = errors.New("nats: no responders available for request")
	ErrNoServers                     = errors.New("nats: no servers available for connection")
	ErrPermissionViolation           = errors.New("nats: permissions violation")
	ErrReconnectBufExceeded          = errors.New("nats: outbound buffer limit exceeded")
	ErrSequenceGap                   = errors.New("nats: a delivery of the ordered consumer went missing")
	ErrSlowConsumer                  = errors.New("nats: slow consumer, messages dropped")
	ErrStaleConnection               = errors.New("nats: stale connection")
	ErrTimeout                       = errors.New("nats: timeout")
)

// transient lists the sentinels whose cause can pass by itself.
var transient = []error{
	ErrTimeout, context.DeadlineExceeded, ErrNoResponders, ErrSlowConsumer,
	ErrDisconnected, ErrConnectionReconnecting, ErrStaleConnection, ErrReconnectBufExceeded, ErrNoServers,
	ErrMaxConnectionsExceeded, ErrMaxAccountConnectionsExceeded, ErrMaxSubscriptionsExceeded,
	ErrAuthExpired, ErrAccountAuthExpired, ErrSequenceGap, ErrMissedHeartbeats,
}

// Retryable is hawser.Retryable.
func Retryable(err error) bool {
	var verdict interface{ Retryable() bool }
	if errors.As(err, &verdict) {
		return verdict.Retryable()
	}
	return slices.ContainsFunc(transient, func(target error) bool { return errors.Is(err, target) })
}

// A RecoveringError marks a report of something that lost no message, and that the
// library is already recovering from, such as a consumer's change of leader.
type RecoveringError struct{ Err error }

func (e RecoveringError) Error() string { return e.Err.Error() }

// Unwrap returns the cause.
func (e RecoveringError) Unwrap() error { return e.Err }

// A ReadError is for Conn.Report. The ErrorHandler gets Err, with a subscription that has the subject.
type ReadError struct {
	Subject string
	Err     error
}

func (e ReadError) Error() string { return e.Subject + ": " + e.Err.Error() }
