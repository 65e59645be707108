package hawser

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/consume"
	"github.com/hawser/hawser/internal/js/publish"
	"github.com/hawser/hawser/internal/option"
)

// JetStreamContext is nats.go's older JetStream API, for programs that use it
// already. New code is better served by package jetstream, whose calls take a
// context. Both have the same guarantees, and read each other's data.
//
// It holds no resources of its own, and is safe for concurrent use.
type JetStreamContext interface {
	JetStream
	JetStreamManager
	KeyValueManager
	ObjectStoreManager
}

// JetStream is the part of [JetStreamContext] that publishes and subscribes.
type JetStream interface {
	// Publish sends data to subj, and waits until a stream has stored it.
	//
	// ErrNoStreamResponse says that no stream listened, even after RetryAttempts, and
	// an APIError that the stream refused. After ErrDisconnected, ErrTimeout or the
	// end of a Context the outcome is unknown. A message with a MsgId is sent again
	// through a lost link, a lost ack and an election until the deadline.
	Publish(subj string, data []byte, opts ...PubOpt) (*PubAck, error)

	// PublishMsg is Publish for the subject, header and data of m, which it does not change.
	PublishMsg(m *Msg, opts ...PubOpt) (*PubAck, error)

	// PublishAsync is Publish that leaves the waiting to a future. If it returns an
	// error, nothing was sent. It copies data, which the caller may reuse at once.
	//
	// It takes neither a Context nor an AckWait, and by default it retries only with a MsgId.
	// Without a stream, the future fails with ErrNoResponders. While the window of
	// PublishAsyncMaxPending is full, it waits for the time of StallWait, and then
	// fails with ErrTooManyStalledMsgs.
	PublishAsync(subj string, data []byte, opts ...PubOpt) (PubAckFuture, error)

	// PublishMsgAsync is PublishAsync for m, whose Reply must be empty. The future and
	// the MsgErrHandler are given m itself, so a caller that reads it there must not reuse it.
	PublishMsgAsync(m *Msg, opts ...PubOpt) (PubAckFuture, error)

	// PublishAsyncPending counts the futures that have not resolved.
	PublishAsyncPending() int

	// PublishAsyncComplete returns a channel that is closed once every async publish
	// has succeeded or failed, and every call of the MsgErrHandler has returned.
	PublishAsyncComplete() <-chan struct{}

	// CleanupPublisher fails the pending futures with ErrJetStreamPublisherClosed,
	// although their messages may have been stored. Publishing works as before afterwards.
	CleanupPublisher()

	// Subscribe calls cb with each stored message that subj matches, and acknowledges
	// it when cb returns, unless ManualAck, AckNone or OrderedConsumer is given.
	// subj may be empty if Bind or BindStream names the stream.
	//
	// It reads the consumer that Durable or Bind names, which must suit the options that are given, and
	// have no other subscriber. Without one it creates a consumer. The subscription's Unsubscribe and
	// Drain delete a consumer that was created here, even a durable one. To keep a position, call
	// AddConsumer first and then Bind, or end only the connection: its Drain and Shutdown keep a
	// durable, and delete only the other consumers that were created here. Close deletes none.
	//
	// If the consumer is gone, the ErrorHandler receives ErrConsumerNotActive if it had an
	// IdleHeartbeat, and else ErrConsumerDeleted within about 30 seconds. The subscription stays, but
	// only an OrderedConsumer is made again.
	//
	// Of an existing consumer, only the settings that the options name are compared, and its filter
	// must be subj. A setting that it keeps and nats.go does not compare, such as another BackOff, is
	// reported; a fresh inbox or other metadata is not.
	//
	// The options decide whether cb's return acknowledges, and not the consumer's configuration. No ack
	// follows a Nak or Term that failed.
	Subscribe(subj string, cb MsgHandler, opts ...SubOpt) (*Subscription, error)

	// SubscribeSync is Subscribe for reading with Subscription.NextMsg. It acknowledges
	// nothing, and MaxAckPending defaults to what the subscription can hold.
	SubscribeSync(subj string, opts ...SubOpt) (*Subscription, error)

	// ChanSubscribe is SubscribeSync that sends to ch. A message that finds ch full is
	// dropped and reported as ErrSlowConsumer, unless the consumer has flow control.
	ChanSubscribe(subj string, ch chan *Msg, opts ...SubOpt) (*Subscription, error)

	// QueueSubscribe is Subscribe for members of a queue group, which share one consumer. By default
	// that is a durable one with the name of the queue. Heartbeats and flow control are refused.
	QueueSubscribe(subj, queue string, cb MsgHandler, opts ...SubOpt) (*Subscription, error)

	// QueueSubscribeSync is SubscribeSync in a queue group.
	QueueSubscribeSync(subj, queue string, opts ...SubOpt) (*Subscription, error)

	// ChanQueueSubscribe is ChanSubscribe in a queue group.
	ChanQueueSubscribe(subj, queue string, ch chan *Msg, opts ...SubOpt) (*Subscription, error)

	// PullSubscribe is SubscribeSync for reading with Subscription.Fetch. durable may be empty. With
	// Bind, it succeeds even if JetStream does not answer at present, or CONSUMER.INFO is denied.
	PullSubscribe(subj, durable string, opts ...SubOpt) (*Subscription, error)
}

// JetStreamManager is the part of [JetStreamContext] that manages streams and consumers.
//
// A call without a [Context] that runs out of time returns context.DeadlineExceeded.
// A setting that the server is too old for gives an error that matches errors.ErrUnsupported.
type JetStreamManager interface {
	// AccountInfo reports the account's usage and limits, or returns ErrJetStreamNotEnabled.
	AccountInfo(opts ...JSOpt) (*AccountInfo, error)

	// AddStream creates a stream. If one of that name exists, it succeeds when the
	// configurations agree, and else returns ErrStreamNameAlreadyInUse.
	AddStream(cfg *StreamConfig, opts ...JSOpt) (*StreamInfo, error)

	// UpdateStream replaces a stream's whole configuration, or returns ErrStreamNotFound.
	UpdateStream(cfg *StreamConfig, opts ...JSOpt) (*StreamInfo, error)

	// DeleteStream removes a stream with its messages and consumers.
	DeleteStream(name string, opts ...JSOpt) error

	// StreamInfo reports on a stream. A *StreamInfoRequest asks for details.
	StreamInfo(stream string, opts ...JSOpt) (*StreamInfo, error)

	// PurgeStream removes all messages, or those that a *StreamPurgeRequest selects.
	PurgeStream(name string, opts ...JSOpt) error

	// Streams reports on each stream, or on those of a StreamListFilter. One that
	// exists all the while comes exactly once.
	//
	// If the list is cut short, an error that matches ErrIncompleteList is in
	// Conn.LastError before the channel is closed, and goes to the ErrorHandler.
	// The timeout bounds each request, not the reader. To give up on a list of
	// over a thousand entries, cancel its Context.
	Streams(opts ...JSOpt) <-chan *StreamInfo

	// StreamsInfo is another name for Streams.
	StreamsInfo(opts ...JSOpt) <-chan *StreamInfo

	// StreamNames is Streams for the names alone.
	StreamNames(opts ...JSOpt) <-chan string

	// StreamNameBySubject names the stream that stores a subject. If none or
	// several do, it returns ErrNoMatchingStream.
	StreamNameBySubject(string, ...JSOpt) (string, error)

	// GetMsg reads the message at a sequence, or returns ErrMsgNotFound.
	GetMsg(name string, seq uint64, opts ...JSOpt) (*RawStreamMsg, error)

	// GetLastMsg is GetMsg for the latest message that subject matches.
	GetLastMsg(name, subject string, opts ...JSOpt) (*RawStreamMsg, error)

	// DeleteMsg removes one message.
	DeleteMsg(name string, seq uint64, opts ...JSOpt) error

	// SecureDeleteMsg is DeleteMsg that also overwrites the message's bytes.
	SecureDeleteMsg(name string, seq uint64, opts ...JSOpt) error

	// AddConsumer creates a consumer, or returns the one that has its name.
	//
	// If that differs in a policy, or in a limit on delivery that cfg sets, the error
	// matches ErrConsumerNameAlreadyInUse. If it differs otherwise, as in its filter,
	// it is returned unchanged and that is reported to the ErrorHandler.
	AddConsumer(stream string, cfg *ConsumerConfig, opts ...JSOpt) (*ConsumerInfo, error)

	// UpdateConsumer replaces a consumer's whole configuration, or creates it.
	UpdateConsumer(stream string, cfg *ConsumerConfig, opts ...JSOpt) (*ConsumerInfo, error)

	// DeleteConsumer removes a consumer, or returns ErrConsumerNotFound.
	DeleteConsumer(stream, consumer string, opts ...JSOpt) error

	// ConsumerInfo reports on a consumer, or returns ErrConsumerNotFound.
	ConsumerInfo(stream, name string, opts ...JSOpt) (*ConsumerInfo, error)

	// Consumers reports on each consumer of a stream. It lists as Streams does.
	Consumers(stream string, opts ...JSOpt) <-chan *ConsumerInfo

	// ConsumersInfo is another name for Consumers.
	ConsumersInfo(stream string, opts ...JSOpt) <-chan *ConsumerInfo

	// ConsumerNames is Consumers for the names alone.
	ConsumerNames(stream string, opts ...JSOpt) <-chan string
}

// jsContext implements JetStreamContext, over the engine in internal/js.
type jsContext struct {
	nc           *Conn
	api          *api.Client
	consumers    *consume.Client
	window       *publish.Window
	onAsyncError MsgErrHandler
	autoMsgID    bool
}

// JetStream returns the JetStream of the connection's account. It sends nothing, so
// it does not find out whether the server runs JetStream.
func (nc *Conn) JetStream(opts ...JSOpt) (JetStreamContext, error) {
	if nc == nil {
		return nil, ErrInvalidConnection
	}
	var o jsOpts
	if err := option.ApplyMethod(&o, opts, JSOpt.configureJSContext); err != nil {
		return nil, err
	}
	c := api.New(coreConn{nc}, cmp.Or(o.prefix, nc.apiPrefix()), jsErrors)
	c.Timeout, c.Dialect = cmp.Or(max(o.timeout, 0), c.Timeout), max(o.dialect, api.DialectOlder)
	c.OnRequest = o.trace.RequestSent
	if received := o.trace.ResponseReceived; received != nil {
		c.OnReply = func(subject string, reply core.Msg) { received(subject, reply.Data, Header(reply.Header)) }
	}
	return &jsContext{nc, c, &consume.Client{Client: c}, publish.NewWindow(c, o.async), o.onAsyncError, o.autoMsgID}, nil
}

// apiPrefix returns the start of API subjects for a call that names no JetStream.
func (nc *Conn) apiPrefix() string {
	prefix, _ := api.Prefix(nc.Opts.JetStreamDomain, nc.Opts.JetStreamAPIPrefix) // Connect has checked them
	return prefix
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

func (js *jsContext) AccountInfo(opts ...JSOpt) (*AccountInfo, error) {
	call, err := js.newCall(opts)
	if err != nil {
		return nil, err
	}
	return api.AccountInfo[AccountInfo](call.ctx, call.api)
}

// JSOpt is an option of [Conn.JetStream], or of one call of a [JetStreamManager].
// Each says which it is for, and as in nats.go it has no effect on the other.
type JSOpt interface {
	configureJSContext(*jsOpts) error
}

type jsOpts struct {
	callLimit
	prefix string

	// Of a context.
	dialect      api.Dialect
	trace        ClientTrace
	async        publish.Options
	onAsyncError MsgErrHandler
	autoMsgID    bool

	// Of a call.
	info         api.InfoRequest
	purge        api.PurgeRequest
	listSubject  string
	direct       bool
	directNextOn string
}

type jsOpt func(*jsOpts) error

func (f jsOpt) configureJSContext(o *jsOpts) error { return f(o) }

// setting makes an option that cannot fail.
func setting[T any](set func(*T)) func(*T) error {
	return func(o *T) error {
		set(o)
		return nil
	}
}

// Domain addresses the JetStream of a domain, such as the one on the other side of
// a leaf node. It is for a context or a call.
func Domain(domain string) JSOpt { return withPrefix(api.Prefix(domain, "")) }

// APIPrefix addresses an API whose subjects start with pre, such as one imported
// from another account. It is for a context or a call.
func APIPrefix(pre string) JSOpt { return withPrefix(api.Prefix("", pre)) }

func withPrefix(prefix string, err error) JSOpt {
	return jsOpt(func(o *jsOpts) error {
		if err != nil {
			return fmt.Errorf("%w: %w", ErrInvalidArg, err)
		}
		if prefix != api.DefaultPrefix { // an empty argument changes nothing
			o.prefix = prefix
		}
		return nil
	})
}

// UseLegacyDurableConsumers makes a context create durable consumers on the
// subject that servers had for them before 2.9, for users with such permissions.
func UseLegacyDurableConsumers() JSOpt {
	return jsOpt(setting(func(o *jsOpts) { o.dialect = api.DialectDurable }))
}

// ClientTrace is an option of a context that observes its API calls, but not
// publishes, nor the deletes that clean up after an ordered read. Its functions also
// run on the library's goroutines, and so must be safe for concurrent use. Either may be nil.
type ClientTrace struct {
	RequestSent      func(subj string, payload []byte)
	ResponseReceived func(subj string, payload []byte, hdr Header) // subj is the request's
}

func (ct ClientTrace) configureJSContext(o *jsOpts) error {
	o.trace = ct
	return nil
}

// callLimit is what bounds a JetStream call. It may have a context or a timeout, but not both.
type callLimit struct {
	ctx     context.Context
	timeout time.Duration
}

func (l *callLimit) check() error {
	if l.ctx != nil && l.timeout != 0 {
		return ErrContextAndTimeout
	}
	return nil
}

func (l *callLimit) context() context.Context { return cmp.Or(l.ctx, context.Background()) }

// MaxWait bounds a call of a [JetStreamManager], or a fetch. Given to
// [Conn.JetStream], it replaces the five seconds that each call has by default.
// Time that a call spends queued on a slow link does not count.
type MaxWait time.Duration

func (d MaxWait) configureJSContext(o *jsOpts) error {
	o.timeout = time.Duration(d)
	return nil
}

func (d MaxWait) configurePull(o *pullOpts) error {
	o.timeout = time.Duration(d)
	return nil
}

// AckWait bounds the wait for the ack of a publish, or for the server to take note
// of an ack. As a [SubOpt], it is how long the server waits for an ack before it
// delivers a message again.
type AckWait time.Duration

func (d AckWait) configurePublish(o *pubOpts) error {
	o.timeout = time.Duration(d)
	return nil
}

func (d AckWait) configureAck(o *ackOpts) error {
	o.timeout = time.Duration(d)
	return nil
}

func (d AckWait) configureSubscribe(o *subOpts) error {
	o.cfg.AckWait = time.Duration(d)
	return nil
}

// ContextOpt is a context that serves as an option of any JetStream call.
type ContextOpt struct{ context.Context }

// Context bounds a call by ctx. Beside a [MaxWait] or an [AckWait] that bounds
// the same call, it gives [ErrContextAndTimeout]. It has no effect on [Conn.JetStream].
//
// A watcher or a subscription lasts no longer than ctx. The subscription is ended
// by [Subscription.Unsubscribe], which can delete its consumer.
func Context(ctx context.Context) ContextOpt { return ContextOpt{ctx} }

func (c ContextOpt) configureJSContext(o *jsOpts) error  { return c.storeIn(&o.ctx) }
func (c ContextOpt) configurePublish(o *pubOpts) error   { return c.storeIn(&o.ctx) }
func (c ContextOpt) configureSubscribe(o *subOpts) error { return c.storeIn(&o.ctx) }
func (c ContextOpt) configurePull(o *pullOpts) error     { return c.storeIn(&o.ctx) }
func (c ContextOpt) configureAck(o *ackOpts) error       { return c.storeIn(&o.ctx) }
func (c ContextOpt) configureWatcher(o *watchOpts) error { return c.storeIn(&o.ctx) }
func (c ContextOpt) configurePurge(o *purgeOpts)         { o.ctx = c.Context }
func (c ContextOpt) configureObject(o *objectOpts)       { o.ctx = c.Context }
func (c ContextOpt) configureGetObject(o *objectOpts)    { o.ctx = c.Context }
func (c ContextOpt) configureGetInfo(o *objectOpts)      { o.ctx = c.Context }
func (c ContextOpt) configureListObjects(o *objectOpts)  { o.ctx = c.Context }

func (c ContextOpt) storeIn(ctx *context.Context) error {
	*ctx = c.Context
	return nil
}

// A jsCall is one call of a JetStreamManager, with its options applied.
type jsCall struct {
	jsOpts
	api *api.Client
}

// newCall also returns the first of invalid that is not nil.
func (js *jsContext) newCall(opts []JSOpt, invalid ...error) (*jsCall, error) {
	call := new(jsCall)
	err := cmp.Or(cmp.Or(invalid...), option.ApplyMethod(&call.jsOpts, opts, JSOpt.configureJSContext), call.check())
	call.ctx = call.context()
	call.api = js.api.With(cmp.Or(call.prefix, js.api.Prefix), cmp.Or(call.timeout, js.api.Timeout))
	return call, err
}

func checkStreamName(name string) error {
	return api.Bare(jsErrors.CheckStreamName(name), ErrInvalidStreamName)
}

func checkConsumerName(name string) error {
	switch {
	case name == "":
		return ErrConsumerNameRequired
	case !api.IsName(name):
		return ErrInvalidConsumerName
	}
	return nil
}

// listOnChannel turns a refusal of the arguments into that of the list.
func listOnChannel[T any](call *jsCall, invalid error, entries iter.Seq2[T, error]) <-chan T {
	if invalid != nil {
		entries = func(yield func(T, error) bool) { yield(*new(T), invalid) }
	}
	return api.ListOnChannel(call.ctx, call.api, entries, api.Each)
}

// orNil returns what the engine has made as an interface, which is nil after an error.
func orNil[I any](made I, err error) (none I, _ error) {
	if err != nil {
		return none, err
	}
	return made, nil
}
