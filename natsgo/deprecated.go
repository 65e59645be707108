package nats

// DefaultOptions is a copy of the defaults. Changing it does not affect [Connect].
//
// Deprecated: Use [GetDefaultOptions].
var DefaultOptions = GetDefaultOptions()

// The beginnings of a server's errors, in lower case. Prefer errors.Is with a sentinel.
const (
	STALE_CONNECTION                   = "stale connection"
	PERMISSIONS_ERR                    = "permissions violation"
	AUTHORIZATION_ERR                  = "authorization violation"
	AUTHENTICATION_EXPIRED_ERR         = "user authentication expired"
	AUTHENTICATION_REVOKED_ERR         = "user authentication revoked"
	ACCOUNT_AUTHENTICATION_EXPIRED_ERR = "account authentication expired"
	MAX_CONNECTIONS_ERR                = "maximum connections exceeded"
	MAX_ACCOUNT_CONNECTIONS_ERR        = "maximum account active connections exceeded"
	MAX_SUBSCRIPTIONS_ERR              = "maximum subscriptions exceeded"
)

// The states of nats.go's parser. No function takes or returns them.
const (
	OP_START = iota
	OP_PLUS
	OP_PLUS_O
	OP_PLUS_OK
	OP_MINUS
	OP_MINUS_E
	OP_MINUS_ER
	OP_MINUS_ERR
	OP_MINUS_ERR_SPC
	MINUS_ERR_ARG
	OP_M
	OP_MS
	OP_MSG
	OP_MSG_SPC
	MSG_ARG
	MSG_PAYLOAD
	MSG_END
	OP_H
	OP_P
	OP_PI
	OP_PIN
	OP_PING
	OP_PO
	OP_PON
	OP_PONG
	OP_I
	OP_IN
	OP_INF
	OP_INFO
	OP_INFO_SPC
	INFO_ARG
)
