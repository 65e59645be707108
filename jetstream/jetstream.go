package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/consume"
	"github.com/hawser/hawser/internal/js/publish"
	"github.com/hawser/hawser/internal/option"
)

// DefaultAPIPrefix starts the API subjects of a JetStream made by [New].
const DefaultAPIPrefix = api.DefaultPrefix

// JetStream is the way to the streams of one account. It holds no resources
// of its own, and is safe for concurrent use.
// For a type of your own, see "Wrappers and mocks" in docs/jetstream.md.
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

	async     asyncOpts
	autoMsgID bool
}

// JetStreamOpt changes [JetStreamOptions].
type JetStreamOpt func(*JetStreamOptions) error

// WithDefaultTimeout bounds each call whose context has no deadline, in place
// of five seconds. Time that it spends queued on a slow link does not count.
func WithDefaultTimeout(timeout time.Duration) JetStreamOpt {
	return func(o *JetStreamOptions) error { return positive(&o.DefaultTimeout, timeout, "timeout value") }
}

// ClientTrace observes API calls, but not publishes, nor the deletes that clean
// up after an ordered read. Its functions also run on the library's goroutines, as
// for a watcher, and so must be safe for concurrent use. Either may be nil.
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

// New returns the JetStream of nc's account, or the one that [hawser.FromCLIContext] has
// named. It sends nothing, so it does not find out whether the server runs JetStream.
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

func (js *client) Conn() *hawser.Conn { return js.nc }

func (js *client) Options() JetStreamOptions {
	opts := js.opts
	if opts.ClientTrace != nil {
		opts.ClientTrace = new(*opts.ClientTrace)
	}
	return opts
}

// client implements JetStream, over the engine in internal/js.
type client struct {
	nc        *hawser.Conn
	opts      JetStreamOptions
	api       *api.Client
	consumers *consume.Client
	window    *publish.Window
}

func newClient(nc *hawser.Conn, options JetStreamOptions, opts []JetStreamOpt) (JetStream, error) {
	if nc == nil {
		return nil, hawser.ErrInvalidConnection
	}
	if options.Domain == "" && options.APIPrefix == "" {
		options.Domain, options.APIPrefix = nc.Opts.JetStreamDomain, nc.Opts.JetStreamAPIPrefix
	}
	options.DefaultTimeout = cmp.Or(options.DefaultTimeout, api.DefaultTimeout)
	if err := option.Apply(&options, opts); err != nil {
		return nil, err
	}
	prefix, err := api.Prefix(options.Domain, options.APIPrefix)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalidOption, err)
	}
	c := api.New(core.Of(nc), prefix, errs)
	c.Timeout = options.DefaultTimeout
	if options.ClientTrace != nil {
		c.OnRequest, c.OnReply = options.ClientTrace.onRequest, options.ClientTrace.onReply
	}
	return &client{nc, options, c, &consume.Client{Client: c, Stalls: stallErrors}, publish.NewWindow(c, options.async.Options)}, nil
}

// clientOf returns js, or for a wrapper a client with its connection and options.
func clientOf(ctx context.Context, js JetStream) (*client, error) {
	switch {
	case ctx == nil:
		return nil, hawser.ErrInvalidContext
	case js == nil:
		return nil, hawser.ErrInvalidConnection
	}
	if own, ok := js.(*client); ok {
		return own, nil
	}
	nc := js.Conn()
	if nc == nil {
		return nil, fmt.Errorf("%w: %T: %w", hawser.ErrInvalidConnection, js, wrapperLacks("a connection from its method Conn"))
	}
	made, err := newClient(nc, js.Options(), nil)
	if err != nil {
		return nil, err
	}
	return made.(*client), nil
}

// wrapperLacks refuses a user's type whose methods do not give what a function needs.
func wrapperLacks(what string) error {
	return fmt.Errorf("%w: this needs %s, which the wrapper or mock lacks", errors.ErrUnsupported, what)
}

func (ct *ClientTrace) onRequest(subject string, body []byte) {
	if ct.RequestSent != nil {
		ct.RequestSent(subject, body)
	}
}

func (ct *ClientTrace) onReply(subject string, reply core.Msg) {
	if ct.ResponseReceived != nil {
		ct.ResponseReceived(subject, reply.Data, hawser.Header(reply.Header))
	}
}

// AccountInfo is a server's report on an account's use of JetStream.
type AccountInfo struct {
	Tier                   // the whole account
	Domain string          `json:"domain"`
	API    APIStats        `json:"api"`
	Tiers  map[string]Tier `json:"tiers"` // where limits depend on the number of replicas: "R1", "R3"
}

// Tier holds usage and limits. Sizes are in bytes.
type Tier struct {
	Memory         uint64        `json:"memory"`
	Store          uint64        `json:"storage"`
	ReservedMemory uint64        `json:"reserved_memory"` // set aside by the MaxBytes of streams
	ReservedStore  uint64        `json:"reserved_storage"`
	Streams        int           `json:"streams"`
	Consumers      int           `json:"consumers"`
	Limits         AccountLimits `json:"limits"`
}

// AccountLimits bounds what an account may use. A limit of -1 means none.
type AccountLimits struct {
	MaxMemory            int64 `json:"max_memory"`
	MaxStore             int64 `json:"max_storage"`
	MaxStreams           int   `json:"max_streams"`
	MaxConsumers         int   `json:"max_consumers"`
	MaxAckPending        int   `json:"max_ack_pending"`
	MemoryMaxStreamBytes int64 `json:"memory_max_stream_bytes"`
	StoreMaxStreamBytes  int64 `json:"storage_max_stream_bytes"`
	MaxBytesRequired     bool  `json:"max_bytes_required"` // every stream must set MaxBytes
}

// APIStats describes the API, and counts an account's requests to it.
type APIStats struct {
	Level    int    `json:"level"` // 0 on server 2.10, 1 on 2.11, 2 from 2.12, 4 from 2.14
	Total    uint64 `json:"total"`
	Errors   uint64 `json:"errors"`
	Inflight uint64 `json:"inflight,omitempty"`
}

func (js *client) AccountInfo(ctx context.Context) (*AccountInfo, error) {
	return api.AccountInfo[AccountInfo](ctx, js.api)
}

// orNil returns what the engine has made as an interface, which is nil after an error.
func orNil[I any](made I, err error) (none I, _ error) {
	if err != nil {
		return none, err
	}
	return made, nil
}
