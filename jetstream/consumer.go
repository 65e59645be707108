package jetstream

import (
	"cmp"
	"context"
	"sync/atomic"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/consume"
)

// Consumer is a handle on a pull consumer. It is safe for concurrent use, and
// keeps its requests within the limits in the consumer's configuration.
type Consumer interface {
	// Fetch asks for up to batch messages, and at most a million. It returns at once, and the batch
	// fills until it is full or FetchMaxWait has passed. What arrives after a fetch was cut short goes
	// to the next call on this handle. It is given up after AckWait or when the connection ends, and
	// any that will not come again is reported.
	//
	// A fetch beyond the consumer's MaxRequest limits is split into several requests. With
	// DeliverLastPerSubjectPolicy, a limit in bytes can be exceeded until the last values are through,
	// since a server would drop a message that does not fit.
	Fetch(batch int, opts ...FetchOpt) (MessageBatch, error)
	// FetchBytes is Fetch for up to maxBytes. If the first message is larger,
	// the batch ends with ErrMaxBytesExceeded.
	FetchBytes(maxBytes int, opts ...FetchOpt) (MessageBatch, error)
	// FetchNoWait is Fetch for only the messages that are there now.
	FetchNoWait(batch int) (MessageBatch, error)
	// Consume calls handler with each message until it is stopped. It resumes
	// after a reconnect or a change of leader, reports whatever interrupts it
	// (see ConsumeErrHandler), and ends by itself only if the consumer is gone,
	// its requests are refused as invalid, or the connection closes. A durable
	// that is found missing has 30 seconds to be declared again.
	//
	// By default it fetches ahead only what the handler will soon reach; see [PullMaxMessages]. The
	// AckWait of buffered messages is extended until the handler has taken no message for twice the
	// AckWait, so a stuck instance gives its buffer up. That of the message in the handler is not
	// extended.
	//
	// After a failure, consuming pauses for 50 ms, growing to 2 s. So does a follower before it calls
	// its handler again.
	Consume(handler MessageHandler, opts ...PullConsumeOpt) (ConsumeContext, error)
	// Messages is Consume as an iterator.
	Messages(opts ...PullMessagesOpt) (MessagesContext, error)
	// Next fetches one message, or returns hawser.ErrTimeout.
	Next(opts ...FetchOpt) (Msg, error)
	// Info asks the server for the consumer's state.
	Info(context.Context) (*ConsumerInfo, error)
	// CachedInfo returns the server's latest report, without asking for another.
	CachedInfo() *ConsumerInfo
}

// PushConsumer is a handle on a consumer that sends to a subject by itself.
type PushConsumer interface {
	// Consume calls handler with each message until it is stopped, or the consumer is gone. Only one
	// call may be active on a handle. The AckWait of buffered messages is extended as in
	// [Consumer.Consume].
	//
	// Without FlowControl or MaxAckPending to hold the server back, messages
	// beyond the default pending limits are dropped, and hawser.ErrSlowConsumer
	// is reported.
	//
	// Without heartbeats, the server is asked whether the consumer exists after 30 s of silence, or 2 s
	// after a reconnect.
	//
	// A server before 2.15 can drop a delivery that finds no subscriber. So when consuming ends there,
	// a second subscription stays for 250 ms and one round trip, and what the server had queued is
	// delivered again. Buffered messages are not handed back, and come again after AckWait. The server
	// can still drop the message that crosses the unsubscribe, and those that cross a Close or the end
	// of a link.
	Consume(handler MessageHandler, opts ...PushConsumeOpt) (ConsumeContext, error)
	// Info asks the server for the consumer's state.
	Info(context.Context) (*ConsumerInfo, error)
	// CachedInfo returns the server's latest report, without asking for another.
	CachedInfo() *ConsumerInfo
}

// ConsumeContext controls one call of Consume. Its methods do not block.
type ConsumeContext interface {
	// Stop ends consuming and hands the buffered messages back to the server, which delivers them again
	// at once, though not always in their order. That counts toward MaxDeliver, and any that will not
	// come again are reported with hawser.ErrSlowConsumer.
	Stop()
	// Drain ends consuming after the messages that are buffered or on their way.
	Drain()
	// Closed returns a channel that is closed when the last handler has returned.
	Closed() <-chan struct{}
}

// ConsumeErr says why Consume or [Work] has ended, once its Closed channel is closed, for
// example [ErrConsumerDeleted], [hawser.ErrConnectionDraining] or [ErrConnectionClosed]. It is
// nil until then, and after Stop, Drain or [StopAfter].
//
// For a type of your own, see "Wrappers and mocks" in docs/jetstream.md.
func ConsumeErr(c ConsumeContext) error {
	if ended, ok := c.(interface{ Err() error }); ok {
		if err := ended.Err(); err != ErrWorkerStopped {
			return err
		}
		return nil
	}
	select {
	case <-c.Closed():
		return errNoErrMethod
	default:
		return nil
	}
}

// MessagesContext iterates over the messages of a consumer. It is safe for
// concurrent use. The connection's Shutdown waits until its buffer has been read,
// and the last message has been acknowledged or Next is called again.
type MessagesContext interface {
	// Next waits for a message, by default without limit.
	//
	// After a timeout, ErrNoHeartbeat or ErrMaxBytesExceeded it may be called
	// again. If the consumer is gone, it says so once. From then on, and after
	// Stop or Drain, its error matches ErrMsgIteratorClosed.
	Next(opts ...NextOpt) (Msg, error)
	// Stop ends the iteration and hands the buffered messages back, as
	// [ConsumeContext.Stop] does.
	Stop()
	// Drain ends the iteration after the messages that are buffered or on their way.
	Drain()
}

// MessageBatch is the outcome of a fetch.
type MessageBatch interface {
	// Messages returns a channel that is closed when the fetch is over. It has
	// room for the whole batch, so nothing leaks if it is not read.
	Messages() <-chan Msg
	// Error says, once the channel is closed, what cut the fetch short. Running
	// out of time or of messages is no error; a dead link or consumer is.
	Error() error
}

// reports gives the engine's reports on a consumer this package's type.
type reports struct {
	of   consume.Consumer
	last atomic.Pointer[decodedReport]
}

type decodedReport struct {
	view *api.ConsumerInfo
	info *ConsumerInfo
}

func (r *reports) decode(view *api.ConsumerInfo, err error) (*ConsumerInfo, error) {
	if err != nil {
		return nil, err
	}
	if last := r.last.Load(); last != nil && last.view == view {
		return last.info, nil
	}
	info, err := api.Decode[ConsumerInfo](errs, view.JSON)
	if err == nil {
		r.last.Store(&decodedReport{view, info})
	}
	return info, err
}

func (r *reports) Info(ctx context.Context) (*ConsumerInfo, error) { return r.decode(r.of.Info(ctx)) }

func (r *reports) CachedInfo() *ConsumerInfo {
	if info, err := r.decode(r.of.CachedInfo(), nil); err == nil {
		return info
	}
	return r.last.Load().info
}

type pullConsumer struct {
	reports
	js     *client
	puller consume.Puller
}

func (js *client) newConsumer(view *api.ConsumerInfo, err error) (Consumer, error) {
	if err != nil {
		return nil, err
	}
	return js.pullFrom(js.consumers.NewNamed(view))
}

func (js *client) pullFrom(puller consume.Puller) (Consumer, error) {
	c := &pullConsumer{reports{of: puller}, js, puller}
	_, err := c.decode(puller.CachedInfo(), nil)
	return orNil[Consumer](c, err)
}

func (c *pullConsumer) Fetch(batch int, opts ...FetchOpt) (MessageBatch, error) {
	return c.fetch(consume.Amount{Msgs: batch}, true, opts)
}

func (c *pullConsumer) FetchBytes(maxBytes int, opts ...FetchOpt) (MessageBatch, error) {
	return c.fetch(consume.Amount{Msgs: maxBytes, Bytes: maxBytes}, false, opts)
}

func (c *pullConsumer) FetchNoWait(batch int) (MessageBatch, error) {
	return c.Fetch(batch, func(r *pullRequest) error {
		r.NoWait, r.Expiry = true, c.js.opts.DefaultTimeout
		return nil
	})
}

func (c *pullConsumer) Next(opts ...FetchOpt) (Msg, error) {
	batch, err := c.fetch(consume.Amount{Msgs: 1}, false, opts)
	if err != nil {
		return nil, err
	}
	if m := <-batch.Messages(); m != nil {
		return m, nil
	}
	return nil, cmp.Or(batch.Error(), hawser.ErrTimeout)
}

func (c *pullConsumer) fetch(size consume.Amount, allowMaxBytes bool, opts []FetchOpt) (MessageBatch, error) {
	r, err := newFetch(size, allowMaxBytes, opts)
	if err != nil {
		return nil, err
	}
	return orNil[MessageBatch](consume.Fetch(r.ctx, c.puller, r.Plan, asMsg))
}

func (c *pullConsumer) Consume(handler MessageHandler, opts ...PullConsumeOpt) (ConsumeContext, error) {
	if handler == nil {
		return nil, ErrHandlerRequired
	}
	o, err := newConsumeOpts(opts, PullConsumeOpt.configureConsume)
	if err != nil {
		return nil, err
	}
	return orNil[ConsumeContext](consume.Consume(c.puller, o.Plan, handler.forEngine(), o.onError))
}

func (c *pullConsumer) Messages(opts ...PullMessagesOpt) (MessagesContext, error) {
	o, err := newConsumeOpts(opts, PullMessagesOpt.configureMessages)
	if err != nil {
		return nil, err
	}
	it, err := consume.Iterate(c.puller, o.Plan, !o.hideSilence)
	return orNil[MessagesContext](iterator{it}, err)
}

type iterator struct{ *consume.Iterator }

func (it iterator) Next(opts ...NextOpt) (Msg, error) {
	var o nextOpts
	for _, opt := range opts {
		if opt != nil {
			o = opt.configureNext(o) // by value, which keeps o off the heap
		}
	}
	if err := o.check(); err != nil {
		return nil, err
	}
	m, err := it.Iterator.Next(o.ctx, o.timeout)
	return orNil(asMsg(m), err)
}

type pushConsumer struct {
	reports
	push *consume.Push
}

func (js *client) newPushConsumer(view *api.ConsumerInfo, err error) (PushConsumer, error) {
	push := js.consumers.NewPush(view)
	c := &pushConsumer{reports{of: push}, push}
	_, err = c.decode(view, err)
	return orNil[PushConsumer](c, err)
}

func (c *pushConsumer) Consume(handler MessageHandler, opts ...PushConsumeOpt) (ConsumeContext, error) {
	if handler == nil {
		return nil, ErrHandlerRequired
	}
	o, err := newConsumeOpts(opts, PushConsumeOpt.configurePush)
	if err != nil {
		return nil, err
	}
	return orNil[ConsumeContext](c.push.Consume(handler.forEngine(), o.onError))
}
