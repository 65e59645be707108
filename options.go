package hawser

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/serverpool"
	"github.com/hawser/hawser/internal/wire"
)

// How the client introduces itself to servers.
const (
	Version    = "0.2.0"
	LangString = "go"
)

// Default values of [Options].
const (
	DefaultURL                = "nats://127.0.0.1:4222"
	DefaultPort               = 4222
	DefaultMaxReconnect       = -1 // no limit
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

// ConnHandler is called at an event in the life of a connection.
type ConnHandler func(*Conn)

// ConnErrHandler is called at an event in the life of a connection, with its cause.
type ConnErrHandler func(*Conn, error)

// ErrHandler receives an error that no call can return. The subscription is nil
// unless the error concerns one; but see [CompatibleErrors].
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
	compatibleErrors            *bool // nil in a literal
	errorObservers              []ErrHandler

	PropagateDeadlines bool
	incoming, outgoing []Middleware

	// One of these may name the JetStream that is used where a call names none, as
	// FromCLIContext does.
	JetStreamDomain, JetStreamAPIPrefix string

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
		compatibleErrors:   new(false),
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
	case o.Timeout < 0, o.LinkTimeout < 0:
		return ErrBadTimeout
	case o.MaxControlLine < 0:
		return fmt.Errorf("%w: MaxControlLine cannot be negative", ErrInvalidArg)
	case o.AbortOnAuthError && o.IgnoreAuthErrorAbort:
		return fmt.Errorf("%w: AbortOnAuthError contradicts IgnoreAuthErrorAbort", ErrInvalidArg)
	case o.InboxPrefix != "" && !wire.IsLiteral(o.InboxPrefix):
		return errBadInboxPrefix
	}
	o.Timeout = cmp.Or(o.Timeout, DefaultTimeout)
	o.Dialer = cmp.Or(o.Dialer, &net.Dialer{Timeout: o.Timeout})
	o.LinkTimeout = cmp.Or(o.LinkTimeout, DefaultLinkTimeout)
	o.DrainTimeout = cmp.Or(o.DrainTimeout, DefaultDrainTimeout)
	o.MaxPingsOut = cmp.Or(o.MaxPingsOut, DefaultMaxPingOut)
	o.SubChanLen = cmp.Or(o.SubChanLen, DefaultMaxChanLen)
	o.MaxControlLine = cmp.Or(o.MaxControlLine, MAX_CONTROL_LINE_SIZE)
	o.ReconnectBufSize = cmp.Or(o.ReconnectBufSize, DefaultReconnectBufSize)
	o.compatibleErrors = cmp.Or(o.compatibleErrors, new(compatibleLiterals.Load()))
	if _, err := api.Prefix(o.JetStreamDomain, o.JetStreamAPIPrefix); err != nil {
		return fmt.Errorf("%w: %w", ErrInvalidArg, err)
	}
	return cmp.Or(o.checkAuth(), o.checkWebSocket())
}

var errBadInboxPrefix = errors.New("nats: invalid custom prefix")

// set makes an Option of a change that cannot fail.
func set(change func(*Options)) Option {
	return func(o *Options) error {
		change(o)
		return nil
	}
}

// Name labels the connection in the server's logs and monitoring.
func Name(name string) Option { return set(func(o *Options) { o.Name = name }) }

// NoEcho keeps the connection's own publishes from its subscriptions.
func NoEcho() Option { return set(func(o *Options) { o.NoEcho = true }) }

// DontRandomize tries the servers in the order given. In either order, the server that was just left is
// tried last.
func DontRandomize() Option { return set(func(o *Options) { o.NoRandomize = true }) }

// Timeout bounds the dial to one server, and then again its handshake.
func Timeout(t time.Duration) Option { return set(func(o *Options) { o.Timeout = t }) }

// Dialer sets the net.Dialer to use. Its Timeout, if set, bounds the dial.
func Dialer(dialer *net.Dialer) Option { return set(func(o *Options) { o.Dialer = dialer }) }

// SetCustomDialer opens connections through dialer. It takes precedence over
// [Dialer]. A call that outlasts [Timeout] is abandoned, and its connection closed.
func SetCustomDialer(dialer CustomDialer) Option {
	return set(func(o *Options) { o.CustomDialer = dialer })
}

// MultipathTCP turns Multipath TCP on or off, except for a [CustomDialer].
func MultipathTCP(enabled bool) Option {
	return set(func(o *Options) { o.AllowMultipathTCP = &enabled })
}

// SkipHostLookup passes host names to the dialer. By default the client looks them up for each attempt,
// with the Resolver of the [Dialer], and tries every address.
func SkipHostLookup() Option { return set(func(o *Options) { o.SkipHostLookup = true }) }

// InProcessServer takes every link from server, whatever the URL.
func InProcessServer(server InProcessConnProvider) Option {
	return set(func(o *Options) { o.InProcessServer = server })
}

// NoReconnect closes the connection when its link ends.
func NoReconnect() Option { return set(func(o *Options) { o.AllowReconnect = false }) }

// MaxReconnects closes the connection once every server has failed so many
// attempts in one outage. A negative number, the default, means never. The quick
// first attempts do not count, so that it lasts at least max times [ReconnectWait].
func MaxReconnects(max int) Option { return set(func(o *Options) { o.MaxReconnect = max }) }

// ReconnectWait sets the longest pause between rounds over all servers. The
// first round starts at once, and the pause grows from 100 ms.
func ReconnectWait(t time.Duration) Option { return set(func(o *Options) { o.ReconnectWait = t }) }

// ReconnectJitter sets the most that is added at random to a pause that has
// reached [ReconnectWait], without TLS and with it.
func ReconnectJitter(jitter, jitterForTLS time.Duration) Option {
	return set(func(o *Options) { o.ReconnectJitter, o.ReconnectJitterTLS = jitter, jitterForTLS })
}

// CustomReconnectDelay lets cb choose the pause between rounds, in place of
// [ReconnectWait] and [ReconnectJitter].
func CustomReconnectDelay(cb ReconnectDelayHandler) Option {
	return set(func(o *Options) { o.CustomReconnectDelayCB = cb })
}

// RetryOnFailedConnect makes Connect return a reconnecting Conn, not an error,
// when no server can be used yet. [ConnectHandler] is called when one is found.
func RetryOnFailedConnect(retry bool) Option {
	return set(func(o *Options) { o.RetryOnFailedConnect = retry })
}

// AbortOnAuthError closes the connection when a server gives the same
// authentication error twice in a row. By default each is reported and retried.
func AbortOnAuthError() Option { return set(func(o *Options) { o.AbortOnAuthError = true }) }

// IgnoreAuthErrorAbort is needless: it asks for the default. See [AbortOnAuthError].
func IgnoreAuthErrorAbort() Option { return set(func(o *Options) { o.IgnoreAuthErrorAbort = true }) }

// ReconnectBufSize sets how many bytes may be queued while there is no link.
// The message that reaches it is the last: publishing then fails with
// [ErrReconnectBufExceeded]. If it is negative, publishing without a link always does.
func ReconnectBufSize(size int) Option { return set(func(o *Options) { o.ReconnectBufSize = size }) }

// ResendUnconfirmed sends the publishes that a dead link left unconfirmed again on the next, in their
// order, instead of reporting them in a [LossError]. Subscribers may then see a message twice. It gives
// up when 10 links in a row have ended on one message.
func ResendUnconfirmed() Option { return set(func(o *Options) { o.ResendUnconfirmed = true }) }

// LinkTimeout sets how long the server may stay silent after a PING, before the
// link (the socket to it) is replaced. The default is ten seconds.
//
// A link that has been quiet for twice as long is sent a PING. A large message gets the extra time that
// it needs at 32 KiB/s.
//
// While messages still arrive, the answer may be waiting behind them. At under 16 KiB/s it may take 3
// timeouts, or 13 if no publish, request or Flush is unconfirmed; see also [MaxPingsOutstanding]. At a
// higher rate, the link is replaced after 128 MiB without the answer, or when the server gives up on
// its own PINGs, by default in 6 to 8 minutes. A fast link gets fewer PINGs, so one that falls from
// over 80 MiB/s to under 128 KiB/s at once, and stays there, may be taken for dead.
func LinkTimeout(d time.Duration) Option { return set(func(o *Options) { o.LinkTimeout = d }) }

// PingInterval sets the period of the PINGs that [MaxPingsOutstanding] counts.
// Zero or less turns them off, and with them all probing of an idle link.
func PingInterval(t time.Duration) Option { return set(func(o *Options) { o.PingInterval = t }) }

// MaxPingsOutstanding replaces the link when a periodic PING is due and so many
// are still unanswered, unless their PONGs may be waiting in an inbound backlog.
// A negative number sets no such limit.
func MaxPingsOutstanding(max int) Option { return set(func(o *Options) { o.MaxPingsOut = max }) }

// FlusherTimeout bounds a write that makes no progress, after which the link is
// replaced, and a publisher's wait for room in the queue. Zero means no bound.
func FlusherTimeout(t time.Duration) Option { return set(func(o *Options) { o.FlusherTimeout = t }) }

// DrainTimeout bounds [Conn.Drain], and [Conn.Shutdown] without a deadline.
// A negative one leaves them no time.
func DrainTimeout(t time.Duration) Option { return set(func(o *Options) { o.DrainTimeout = t }) }

// SyncQueueLen sets the initial limit on messages pending in a sync subscription.
// A negative number sets none.
func SyncQueueLen(max int) Option { return set(func(o *Options) { o.SubChanLen = max }) }

// CustomInboxPrefix starts reply subjects with p instead of "_INBOX".
func CustomInboxPrefix(p string) Option {
	return func(o *Options) error {
		if !wire.IsLiteral(p) {
			return errBadInboxPrefix
		}
		o.InboxPrefix = p
		return nil
	}
}

// UseOldRequestStyle gives each request a subscription of its own.
func UseOldRequestStyle() Option { return set(func(o *Options) { o.UseOldRequestStyle = true }) }

// SkipSubjectValidation lets publishes have empty tokens in their subjects.
// Whitespace is still refused, since it would change the meaning of the frame.
func SkipSubjectValidation() Option { return set(func(o *Options) { o.SkipSubjectValidation = true }) }

// MaxControlLine gives the client the servers' max_control_line, which they do
// not announce. A call that would exceed it fails with [ErrMaxControlLine].
func MaxControlLine(size int) Option { return set(func(o *Options) { o.MaxControlLine = size }) }

// ErrorHandler receives the errors that arise in the background, [LossError]
// among them. Without one they are logged through log/slog.
//
// This and the other handlers of a connection run one at a time, in the order
// of the events, on a goroutine that does nothing else.
//
// While one blocks, up to 1,024 events of each kind wait, and 256 MiB of losses; [ErrEventsDropped]
// counts the rest. The log takes 20 different lines per 10 s, and every loss. It counts the others as
// suppressed.
func ErrorHandler(cb ErrHandler) Option { return set(func(o *Options) { o.AsyncErrorCB = cb }) }

// CompatibleErrors suits the calls of the [ErrorHandler] to a handler that was written
// for nats.go, which may exit on any error, or read sub.Subject without a check.
// Module natsgo turns it on for its connections. It changes two things.
//
// What names no lost message is logged with log/slog, and the handler is not called: a lost link, a
// failed attempt to connect, the end of the retries, an unreadable certificate in a bundle, an existing
// consumer that keeps other settings, and an error that a JetStream consumer recovers from by itself.
// The handlers for disconnects, attempts and closing are called as always.
//
// The subscription is nil only where it is in nats.go: for refused or expired
// credentials, a permissions violation, [ErrMaxSubscriptionsExceeded] and
// [ErrDrainTimeout]. Any other error that concerns no subscription, such as a
// [LossError], comes with a closed one, which has no subject and the type [NilSubscription].
//
// [Connect] and [GetDefaultOptions] leave it off, unless the handler comes from the ErrorHandler of
// natsgo. See also [CompatibleErrorsForLiterals].
func CompatibleErrors(enabled bool) Option {
	return set(func(o *Options) { o.compatibleErrors = &enabled })
}

// CompatibleErrorsForLiterals turns [CompatibleErrors] on, in the whole program, for
// [Options] that do not come from [GetDefaultOptions] or [Connect]. It is for module
// natsgo, which shares that type and so cannot mark its own literals.
func CompatibleErrorsForLiterals() { compatibleLiterals.Store(true) }

var compatibleLiterals atomic.Bool

// natsGoReportsWithNil reports whether nats.go gives err to its ErrorHandler without a
// subscription. An error that only wraps one of these is Hawser's own.
func natsGoReportsWithNil(err error) bool {
	switch err {
	case ErrAuthorization, ErrAuthExpired, ErrAuthRevoked, ErrAccountAuthExpired, ErrMaxSubscriptionsExceeded, ErrDrainTimeout:
		return true
	}
	refusal, ok := err.(*ServerError) //nolint:errorlint // see above
	return ok && refusal.kind.sentinel == ErrPermissionViolation
}

// ConnectHandler is called when the first link is up.
func ConnectHandler(cb ConnHandler) Option { return set(func(o *Options) { o.ConnectedCB = cb }) }

// DisconnectErrHandler is called when a link ends. The error is nil if the
// program ended it.
func DisconnectErrHandler(cb ConnErrHandler) Option {
	return set(func(o *Options) { o.DisconnectedErrCB = cb })
}

// DisconnectHandler is called when a link ends, unless there is a
// [DisconnectErrHandler], which is the better choice.
func DisconnectHandler(cb ConnHandler) Option { return set(func(o *Options) { o.DisconnectedCB = cb }) }

// ReconnectErrHandler is called for each attempt to reconnect that fails.
func ReconnectErrHandler(cb ConnErrHandler) Option {
	return set(func(o *Options) { o.ReconnectErrCB = cb })
}

// ReconnectHandler is called when a link after the first is up.
func ReconnectHandler(cb ConnHandler) Option { return set(func(o *Options) { o.ReconnectedCB = cb }) }

// DiscoveredServersHandler is called when a cluster advertises a new server.
func DiscoveredServersHandler(cb ConnHandler) Option {
	return set(func(o *Options) { o.DiscoveredServersCB = cb })
}

// ClosedHandler is called last, when the connection has closed. An error that
// arises after that is logged.
func ClosedHandler(cb ConnHandler) Option { return set(func(o *Options) { o.ClosedCB = cb }) }

// NoCallbacksAfterClientClose calls no handler once the program has called
// Close. Errors that are still to be reported are logged instead.
func NoCallbacksAfterClientClose() Option {
	return set(func(o *Options) { o.NoCallbacksAfterClientClose = true })
}

// ReconnectOnFlusherError is needless: a write error always ends the link.
func ReconnectOnFlusherError() Option {
	return set(func(o *Options) { o.ReconnectOnFlusherError = true })
}

// PermissionErrOnSubscribe is needless: a denied subscription always ends with
// an error that NextMsg returns.
func PermissionErrOnSubscribe(enabled bool) Option {
	return set(func(o *Options) { o.PermissionErrOnSubscribe = enabled })
}

// WriteBufferSize is needless: the load sets the size of each write.
func WriteBufferSize(size int) Option { return set(func(o *Options) { o.WriteBufferSize = size }) }
