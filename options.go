package hawser

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/hawser/hawser/internal/serverpool"
	"github.com/hawser/hawser/internal/wire"
)

// How the client introduces itself to servers.
const (
	Version    = "0.1.0"
	LangString = "go"
)

// Default values of [Options].
const (
	DefaultURL                = "nats://127.0.0.1:4222"
	DefaultPort               = 4222
	DefaultMaxReconnect       = -1 // for ever
	DefaultReconnectWait      = 2 * time.Second
	DefaultReconnectJitter    = 100 * time.Millisecond
	DefaultReconnectJitterTLS = time.Second
	DefaultReconnectBufSize   = 8 << 20
	DefaultTimeout            = 2 * time.Second
	DefaultLinkTimeout        = 10 * time.Second
	DefaultPingInterval       = 2 * time.Minute
	DefaultMaxPingOut         = 2
	DefaultMaxChanLen         = 64 << 10
	DefaultDrainTimeout       = 30 * time.Second
	DefaultFlusherTimeout     = time.Minute
	DefaultWriteBufSize       = 32 << 10
	MAX_CONTROL_LINE_SIZE     = 4096
)

// ConnHandler is told of an event in the life of a connection.
type ConnHandler func(*Conn)

// ConnErrHandler is told of an event in the life of a connection, and its cause.
type ConnErrHandler func(*Conn, error)

// ErrHandler is told of an error in the background. The subscription is nil
// unless the error concerns one.
type ErrHandler func(*Conn, *Subscription, error)

// ReconnectDelayHandler returns the pause after so many rounds over all servers.
type ReconnectDelayHandler func(attempts int) time.Duration

// CustomDialer opens connections in place of a net.Dialer. One that does TLS
// itself says so with a method SkipTLSHandshake() bool.
type CustomDialer interface {
	Dial(network, address string) (net.Conn, error)
}

// InProcessConnProvider is a server in this process, such as an embedded nats-server.
type InProcessConnProvider interface {
	InProcessConn() (net.Conn, error)
}

// Options configures a connection. Start from [GetDefaultOptions], or pass
// [Option] values to [Connect]. A field is described at the function that sets
// it, which has the same name unless one is given here.
type Options struct {
	Url                     string   // one server, or several separated by commas or spaces
	Servers                 []string // further servers
	NoRandomize             bool     // DontRandomize
	IgnoreDiscoveredServers bool
	NoLameDuckMigration     bool
	ReconnectToServerCB     ReconnectToServerHandler // ReconnectToServer

	Name     string
	NoEcho   bool
	Verbose  bool // the server acknowledges each operation; the client ignores that
	Pedantic bool // the server makes extra checks on subjects

	User         string     // UserInfo
	Password     string     // UserInfo
	UserInfo     UserInfoCB // UserInfoHandler
	Token        string
	TokenHandler AuthTokenHandler
	UserJWT      UserJWTHandler
	Nkey         string
	SignatureCB  SignatureHandler // UserJWT or Nkey
	nkeyFile     *nkeyFile        // NkeyOptionFromSeed

	Timeout           time.Duration
	Dialer            *net.Dialer
	CustomDialer      CustomDialer // SetCustomDialer
	AllowMultipathTCP *bool        // MultipathTCP
	SkipHostLookup    bool
	InProcessServer   InProcessConnProvider

	Secure            bool
	TLSConfig         *tls.Config    // Secure
	TLSCertCB         TLSCertHandler // ClientTLSConfig
	RootCAsCB         RootCAsHandler // ClientTLSConfig
	TLSHandshakeFirst bool
	skippedRoots      *skippedCerts // RootCAs
	skippedChain      *skippedCerts // ClientCert

	Compression                       bool
	ProxyPath                         string
	WebSocketConnectionHeaders        http.Header
	WebSocketConnectionHeadersHandler WebSocketHeadersHandler

	AllowReconnect         bool // NoReconnect
	MaxReconnect           int  // MaxReconnects
	ReconnectWait          time.Duration
	ReconnectJitter        time.Duration
	ReconnectJitterTLS     time.Duration         // ReconnectJitter
	CustomReconnectDelayCB ReconnectDelayHandler // CustomReconnectDelay
	RetryOnFailedConnect   bool
	AbortOnAuthError       bool
	IgnoreAuthErrorAbort   bool
	ReconnectBufSize       int
	ResendUnconfirmed      bool

	LinkTimeout    time.Duration
	PingInterval   time.Duration
	MaxPingsOut    int // MaxPingsOutstanding
	FlusherTimeout time.Duration
	DrainTimeout   time.Duration

	SubChanLen            int    // SyncQueueLen
	InboxPrefix           string // CustomInboxPrefix
	UseOldRequestStyle    bool
	SkipSubjectValidation bool
	MaxControlLine        int

	AsyncErrorCB                ErrHandler     // ErrorHandler
	ConnectedCB                 ConnHandler    // ConnectHandler
	DisconnectedErrCB           ConnErrHandler // DisconnectErrHandler
	DisconnectedCB              ConnHandler    // DisconnectHandler
	ReconnectErrCB              ConnErrHandler // ReconnectErrHandler
	ReconnectedCB               ConnHandler    // ReconnectHandler
	ClosedCB                    ConnHandler    // ClosedHandler
	DiscoveredServersCB         ConnHandler    // DiscoveredServersHandler
	LameDuckModeHandler         ConnHandler
	NoCallbacksAfterClientClose bool

	incoming, outgoing []Middleware

	// These are accepted but needless; their functions say why.
	ReconnectOnFlusherError  bool
	PermissionErrOnSubscribe bool
	WriteBufferSize          int
}

// Option changes [Options].
type Option func(*Options) error

// GetDefaultOptions returns the options that [Connect] starts from.
func GetDefaultOptions() Options {
	return Options{
		AllowReconnect:     true,
		MaxReconnect:       DefaultMaxReconnect,
		ReconnectWait:      DefaultReconnectWait,
		ReconnectJitter:    DefaultReconnectJitter,
		ReconnectJitterTLS: DefaultReconnectJitterTLS,
		ReconnectBufSize:   DefaultReconnectBufSize,
		Timeout:            DefaultTimeout,
		LinkTimeout:        DefaultLinkTimeout,
		PingInterval:       DefaultPingInterval,
		MaxPingsOut:        DefaultMaxPingOut,
		FlusherTimeout:     DefaultFlusherTimeout,
		DrainTimeout:       DefaultDrainTimeout,
		SubChanLen:         DefaultMaxChanLen,
		MaxControlLine:     MAX_CONTROL_LINE_SIZE,
	}
}

// gatherOptions applies opts to the defaults, for as long as ctx lasts.
func gatherOptions(ctx context.Context, url string, opts []Option) (Options, error) {
	o := GetDefaultOptions()
	o.Servers = serverpool.Split(url)
	for _, opt := range opts {
		if opt == nil {
			continue
		}
		if err := cmp.Or(opt(&o), ctx.Err()); err != nil {
			return Options{}, err
		}
	}
	return o, nil
}

// complete checks o and fills in the fields for which zero makes no sense.
func (o *Options) complete() error {
	switch {
	case o.Timeout < 0, o.LinkTimeout < 0, o.DrainTimeout < 0:
		return ErrBadTimeout
	case o.MaxPingsOut < 0, o.SubChanLen < 0, o.MaxControlLine < 0:
		return fmt.Errorf("%w: MaxPingsOut, SubChanLen and MaxControlLine cannot be negative", ErrInvalidArg)
	case o.AbortOnAuthError && o.IgnoreAuthErrorAbort:
		return fmt.Errorf("%w: AbortOnAuthError contradicts IgnoreAuthErrorAbort", ErrInvalidArg)
	case o.InboxPrefix != "" && !wire.IsLiteral(o.InboxPrefix):
		return errBadInboxPrefix
	}
	o.Timeout = cmp.Or(o.Timeout, DefaultTimeout)
	o.LinkTimeout = cmp.Or(o.LinkTimeout, DefaultLinkTimeout)
	o.DrainTimeout = cmp.Or(o.DrainTimeout, DefaultDrainTimeout)
	o.MaxPingsOut = cmp.Or(o.MaxPingsOut, DefaultMaxPingOut)
	o.SubChanLen = cmp.Or(o.SubChanLen, DefaultMaxChanLen)
	o.MaxControlLine = cmp.Or(o.MaxControlLine, MAX_CONTROL_LINE_SIZE)
	o.ReconnectBufSize = cmp.Or(o.ReconnectBufSize, DefaultReconnectBufSize)
	return cmp.Or(o.checkAuth(), o.checkWebSocket())
}

var errBadInboxPrefix = errors.New("nats: invalid custom prefix")
