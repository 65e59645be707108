package jetstream

import (
	"context"
	"fmt"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/publish"
	"github.com/hawser/hawser/internal/option"
)

// Publisher is the part of [JetStream] that stores messages.
type Publisher interface {
	// Publish sends payload to subject, and waits until a stream has stored it.
	//
	// A message with an id, as from WithMsgID or WithAutoMsgID, is sent again through a
	// lost link, a lost ack and an election until the deadline. On a cluster, allow ten
	// seconds or more.
	//
	// ErrNoStreamResponse says that no stream listened, even after the retries
	// of WithRetryAttempts, and an APIError that the stream refused. After
	// hawser.ErrDisconnected, hawser.ErrTimeout or the end of ctx the outcome is unknown.
	Publish(ctx context.Context, subject string, payload []byte, opts ...PublishOpt) (*PubAck, error)

	// PublishMsg is Publish for the subject, header and data of msg, which it
	// does not change. An option overrides the header that it stands for.
	PublishMsg(ctx context.Context, msg *hawser.Msg, opts ...PublishOpt) (*PubAck, error)

	// PublishAsync is Publish that leaves the waiting to a future. If it returns
	// an error, nothing was sent and no handler is called.
	//
	// It copies payload, which the caller may reuse at once. Later messages do
	// not wait for one that is retried or lost, and may be stored ahead of it.
	//
	// While the window of WithPublishAsyncMaxPending is full, it waits for the
	// time of WithStallWait, and then fails with ErrTooManyStalledMsgs.
	PublishAsync(subject string, payload []byte, opts ...PublishOpt) (PubAckFuture, error)

	// PublishMsgAsync is PublishAsync for msg, whose Reply must be empty. It
	// copies msg, and does not change it. The future and the handlers are given
	// msg itself, so a caller that reads it there must not reuse it.
	PublishMsgAsync(msg *hawser.Msg, opts ...PublishOpt) (PubAckFuture, error)

	// PublishAsyncPending counts the futures that have not resolved.
	PublishAsyncPending() int

	// PublishAsyncComplete returns a channel that is closed once every async
	// publish has succeeded or failed, and every handler has returned. A
	// handler must therefore not wait for it. A publish that still waits for
	// room in the window does not count.
	PublishAsyncComplete() <-chan struct{}

	// CleanupPublisher fails the pending futures with
	// ErrJetStreamPublisherClosed, although their messages may have been
	// stored. It does not wait for their handlers. Publishing works as before
	// afterwards, and nothing leaks if it is never called.
	CleanupPublisher()
}

// PubAck is a stream's receipt for a message. It does not mean that the
// message has been synced to disk.
type PubAck struct {
	Stream    string `json:"stream"`
	Sequence  uint64 `json:"seq"`
	Duplicate bool   `json:"duplicate,omitempty"` // the id was known; Sequence is that of the first copy
	Domain    string `json:"domain,omitempty"`
	Value     string `json:"val,omitempty"` // of a counter, after this message; empty for a duplicate
}

func (js *client) Publish(ctx context.Context, subject string, payload []byte, opts ...PublishOpt) (*PubAck, error) {
	return js.PublishMsg(ctx, &hawser.Msg{Subject: subject, Data: payload}, opts...)
}

func (js *client) PublishMsg(ctx context.Context, msg *hawser.Msg, opts ...PublishOpt) (*PubAck, error) {
	var m publish.Message
	if err := js.prepare(&m, msg, opts); err != nil {
		return nil, err
	}
	ack, err := publish.Sync(ctx, js.api, m)
	return (*PubAck)(ack), err
}

// prepare fills m, which is too large to be returned cheaply.
func (js *client) prepare(m *publish.Message, msg *hawser.Msg, opts []PublishOpt) error {
	if msg == nil {
		return hawser.ErrInvalidMsg
	}
	*m = publish.New(msg.Subject, core.Header(msg.Header), msg.Data)
	m.Reply = msg.Reply
	if len(opts) > 0 { // else o is not allocated
		o := &pubOpts{*m}
		if err := option.Apply(o, opts); err != nil {
			return err
		}
		*m = o.Message
	}
	if js.opts.autoMsgID {
		m.EnsureID()
	}
	return nil
}

func (js *client) PublishAsync(subject string, payload []byte, opts ...PublishOpt) (PubAckFuture, error) {
	both := &struct { // in one allocation
		future future
		msg    hawser.Msg
	}{future: future{ownsMsg: true}, msg: hawser.Msg{Subject: subject, Data: payload}}
	return js.publishAsync(&both.future, &both.msg, opts)
}

func (js *client) PublishMsgAsync(msg *hawser.Msg, opts ...PublishOpt) (PubAckFuture, error) {
	return js.publishAsync(new(future), msg, opts)
}

func (js *client) publishAsync(f *future, msg *hawser.Msg, opts []PublishOpt) (PubAckFuture, error) {
	var m publish.Message
	switch err := js.prepare(&m, msg, opts); {
	case err != nil:
		return nil, err
	case msg.Reply != "":
		return nil, ErrAsyncPublishReplySubjectSet
	case m.Copied:
		msg = &hawser.Msg{Subject: m.Subject, Header: hawser.Header(m.Header), Data: m.Data}
		f.ownsMsg = true
	}
	f.js, f.msg = js, msg
	return orNil[PubAckFuture](f, js.window.Publish(&m, f))
}

func (js *client) PublishAsyncPending() int              { return js.window.Pending() }
func (js *client) PublishAsyncComplete() <-chan struct{} { return js.window.WhenEmpty() }
func (js *client) CleanupPublisher()                     { js.window.AbandonAll() }

// PubAckFuture is the result of an async publish. It resolves exactly once: one
// of its two channels yields one value, and neither is ever closed.
type PubAckFuture interface {
	// Ok yields the ack if a stream has stored the message.
	Ok() <-chan *PubAck

	// Err yields the error if the publish has failed. That is one of Publish's
	// errors, ErrAsyncPublishTimeout or ErrJetStreamPublisherClosed.
	Err() <-chan error

	// Msg returns the message as it was sent: the one given to PublishMsgAsync,
	// or a new one for PublishAsync or if options added headers. After a failure a
	// new one has the data that was sent. After an ack it may share the caller's.
	Msg() *hawser.Msg
}

// future implements PubAckFuture and publish.Result.
type future struct {
	publish.Future[PubAck]
	js      *client
	msg     *hawser.Msg
	ownsMsg bool // it is not the caller's, though its data is until Keep
}

func (f *future) Msg() *hawser.Msg {
	if f.ownsMsg {
		f.js.window.KeepMsg(f)
	}
	return f.msg
}

func (f *future) Keep(m core.Msg) {
	if f.ownsMsg {
		f.msg.Header, f.msg.Data = hawser.Header(m.Header), m.Data
	}
}

func (f *future) Succeed(ack *publish.Ack) { f.Resolve((*PubAck)(ack)) }

func (f *future) Loss(_ core.Msg, err error, _ bool) error {
	return &AsyncPublishError{Subject: f.msg.Subject, Msg: f.msg, Err: err}
}

func (f *future) CallHandler() {
	if ack, err := f.Outcome(); err != nil {
		f.js.opts.async.onError(f.js, f.msg, err)
	} else {
		f.js.opts.async.onAck(f.js, f.msg, ack)
	}
}

// AsyncPublishError goes to the connection's ErrorHandler when an async publish
// fails that has no [MsgErrHandler], and [PubAckFuture.Err] has not been called
// yet. The future still yields the cause. Each failure counts in [hawser.Health],
// and [hawser.Conn.Shutdown] returns those that happen while it waits.
type AsyncPublishError struct {
	Subject string
	Msg     *hawser.Msg // the future's, which its publisher is free to change by now
	Err     error
}

func (e *AsyncPublishError) Error() string {
	return fmt.Sprintf("nats: async publish to %q failed: %v", e.Subject, e.Err)
}

// Unwrap returns the cause.
func (e *AsyncPublishError) Unwrap() error { return e.Err }

// MsgErrHandler is called for an async publish that failed. It is given the
// [PubAckFuture.Msg], which can be published again as it is.
//
// Error and ack handlers are called one at a time, in the order in which their
// futures resolved, and after that. They may block, publish and shut the
// connection down. A message keeps its place in the window until its handler
// returns, so slow handlers hold publishers up.
type MsgErrHandler func(JetStream, *hawser.Msg, error)

// MsgAckHandler is called for an async publish that a stream has stored. It runs as
// a [MsgErrHandler] does.
type MsgAckHandler func(JetStream, *hawser.Msg, *PubAck)

type asyncOpts struct {
	publish.Options
	onError MsgErrHandler
	onAck   MsgAckHandler
}

// WithPublishAsyncErrHandler sends each failure of an async publish to cb, as
// well as to its future. Without it, a failure that nobody waits for goes to
// the connection's ErrorHandler as an [AsyncPublishError].
func WithPublishAsyncErrHandler(cb MsgErrHandler) JetStreamOpt {
	return func(o *JetStreamOptions) error {
		o.async.onError, o.async.HandlesErrors = cb, cb != nil
		return nil
	}
}

// WithPublishAsyncAckHandler sends each ack of an async publish to cb, as well
// as to its future.
func WithPublishAsyncAckHandler(cb MsgAckHandler) JetStreamOpt {
	return func(o *JetStreamOptions) error {
		o.async.onAck, o.async.HandlesAcks = cb, cb != nil
		return nil
	}
}

// WithPublishAsyncMaxPending sizes the window, in place of 4000: the number of
// async publishes that may wait for their ack or their handler.
//
// So that a handler which publishes does not wait for itself, it may fill the
// window to twice that, as long as no more than limit futures are pending.
func WithPublishAsyncMaxPending(limit int) JetStreamOpt {
	return func(o *JetStreamOptions) error {
		if limit < 1 {
			return errs.Option("max ack pending should be >= 1")
		}
		o.async.MaxPending = limit
		return nil
	}
}

// WithPublishAsyncTimeout sets how long an async publish waits for its ack, outages
// and the resends of [WithMsgID] included, before it fails with [ErrAsyncPublishTimeout].
// A retry of [WithRetryAttempts] that follows "no responders" starts that time anew.
// The message may have been stored then, but if it is still queued it is not
// sent. Zero keeps the default of 30 seconds, and less than zero sets no limit.
func WithPublishAsyncTimeout(dur time.Duration) JetStreamOpt {
	return func(o *JetStreamOptions) error {
		o.async.Timeout = dur
		return nil
	}
}
