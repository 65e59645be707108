package hawser

import (
	"cmp"
	"fmt"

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
	return &jsContext{nc, c, &consume.Client{Client: c}, publish.NewWindow(c, o.async), o.onAsyncError}, nil
}

// jsContext implements JetStreamContext, over the engine in internal/js.
type jsContext struct {
	nc           *Conn
	api          *api.Client
	consumers    *consume.Client
	window       *publish.Window
	onAsyncError MsgErrHandler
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

// orNil returns what the engine has made as an interface, which is nil after an error.
func orNil[I any](made I, err error) (none I, _ error) {
	if err != nil {
		return none, err
	}
	return made, nil
}

// apiPrefix returns the start of API subjects for a call that names no JetStream.
func (nc *Conn) apiPrefix() string {
	prefix, _ := api.Prefix(nc.Opts.JetStreamDomain, nc.Opts.JetStreamAPIPrefix) // Connect has checked them
	return prefix
}
