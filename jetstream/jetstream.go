package jetstream

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/bridge"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/wait"
)

// DefaultAPIPrefix starts the API subjects of a JetStream made by [New].
const DefaultAPIPrefix = api.DefaultPrefix

const defaultTimeout = 5 * time.Second

// JetStream is the way to the streams of one account. It holds no resources
// of its own, and is safe for concurrent use.
type JetStream interface {
	// Conn returns the connection that carries the calls.
	Conn() *hawser.Conn

	// Options returns a copy of the options in use.
	Options() JetStreamOptions

	// AccountInfo reports the account's usage and limits. Where there is no
	// JetStream, it returns ErrJetStreamNotEnabled or
	// ErrJetStreamNotEnabledForAccount.
	AccountInfo(ctx context.Context) (*AccountInfo, error)

	StreamManager
	StreamConsumerManager
	KeyValueManager
	ObjectStoreManager
	Publisher
}

// JetStreamOptions configures a [JetStream].
type JetStreamOptions struct {
	APIPrefix      string        // as given to NewWithAPIPrefix
	Domain         string        // as given to NewWithDomain
	DefaultTimeout time.Duration // WithDefaultTimeout
	ClientTrace    *ClientTrace  // WithClientTrace

	async asyncOpts
}

// JetStreamOpt changes [JetStreamOptions].
type JetStreamOpt func(*JetStreamOptions) error

// WithDefaultTimeout bounds each call whose context has no deadline, in place
// of five seconds. Time that it spends behind other data on a slow link does not count.
func WithDefaultTimeout(timeout time.Duration) JetStreamOpt {
	return func(o *JetStreamOptions) error {
		if timeout <= 0 {
			return invalidOption("timeout value must be greater than 0")
		}
		o.DefaultTimeout = timeout
		return nil
	}
}

// ClientTrace observes API calls, which publishes are not. Its functions run on
// the caller's goroutine, except in a write to an object store, which may outlive
// its call. Either may be nil.
type ClientTrace struct {
	RequestSent      func(subj string, payload []byte)
	ResponseReceived func(subj string, payload []byte, hdr hawser.Header) // subj is the request's
}

// WithClientTrace shows each API request and reply to ct.
func WithClientTrace(ct *ClientTrace) JetStreamOpt {
	return func(o *JetStreamOptions) error {
		o.ClientTrace = ct
		return nil
	}
}

// New returns the JetStream of nc's account. It sends nothing, so it does not
// find out whether the server runs JetStream.
func New(nc *hawser.Conn, opts ...JetStreamOpt) (JetStream, error) {
	return newClient(nc, JetStreamOptions{}, opts)
}

// NewWithDomain is [New] for the JetStream of the given domain, such as the one
// on the other side of a leaf node.
func NewWithDomain(nc *hawser.Conn, domain string, opts ...JetStreamOpt) (JetStream, error) {
	if domain == "" {
		return nil, errors.New("domain cannot be empty")
	}
	return newClient(nc, JetStreamOptions{Domain: domain}, opts)
}

// NewWithAPIPrefix is [New] for an API whose subjects start with apiPrefix,
// such as one imported from another account.
func NewWithAPIPrefix(nc *hawser.Conn, apiPrefix string, opts ...JetStreamOpt) (JetStream, error) {
	if apiPrefix == "" {
		return nil, errors.New("API prefix cannot be empty")
	}
	return newClient(nc, JetStreamOptions{APIPrefix: apiPrefix}, opts)
}

// client implements JetStream. Only its last four fields change once it is made.
type client struct {
	nc      *hawser.Conn
	port    bridge.Port[*hawser.Msg]
	backlog wait.Backlog // port.AwaitBacklog, bound once
	opts    JetStreamOptions
	prefix  string // of API subjects, with its final dot

	level      atomic.Pointer[learntLevel]
	window     window
	idle       idleConsumers
	pullWindow pullWindow
}

func newClient(nc *hawser.Conn, options JetStreamOptions, opts []JetStreamOpt) (JetStream, error) {
	if nc == nil {
		return nil, hawser.ErrInvalidConnection
	}
	options.DefaultTimeout = defaultTimeout
	if err := apply(&options, opts); err != nil {
		return nil, err
	}
	prefix, err := api.Prefix(options.Domain, options.APIPrefix)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalidOption, err)
	}
	js := &client{nc: nc, port: bridge.PortOf(nc), opts: options, prefix: prefix}
	js.backlog = js.port.AwaitBacklog
	js.window.init(js)
	return js, nil
}

func (js *client) Conn() *hawser.Conn        { return js.nc }
func (js *client) Options() JetStreamOptions { return js.opts }

// apply runs opts on settings, and skips nil ones.
func apply[T any, Opt ~func(*T) error](settings *T, opts []Opt) error {
	for _, opt := range opts {
		if opt == nil {
			continue
		}
		if err := opt(settings); err != nil {
			return err
		}
	}
	return nil
}

func invalidOption(reason string) error { return fmt.Errorf("%w: %s", ErrInvalidOption, reason) }
