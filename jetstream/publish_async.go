package jetstream

import (
	"context"
	"math"
	"time"

	"github.com/hawser/hawser"
)

const (
	defaultMaxPending   = 4000
	defaultStallWait    = 200 * time.Millisecond
	defaultAsyncTimeout = 30 * time.Second // well beyond an election, or the time to notice a dead link
)

// MsgErrHandler hears of an async publish that failed. It is given the
// [PubAckFuture.Msg], which can be published again as it is.
//
// Error and ack handlers are called one at a time, in the order in which their
// futures resolved, and after that. They may block, publish and shut the
// connection down. A message keeps its place in the window until its handler
// returns, so slow handlers hold publishers up.
type MsgErrHandler func(JetStream, *hawser.Msg, error)

// MsgAckHandler hears of an async publish that a stream has stored. It runs as
// a [MsgErrHandler] does.
type MsgAckHandler func(JetStream, *hawser.Msg, *PubAck)

// asyncOpts configures a window. Zero values stand for the defaults.
type asyncOpts struct {
	onError    MsgErrHandler
	onAck      MsgAckHandler
	maxPending int
	timeout    time.Duration
}

// WithPublishAsyncErrHandler sends each failure of an async publish to cb, as
// well as to its future. Without it, a failure that nobody waits for goes to
// the connection's ErrorHandler as an [AsyncPublishError].
func WithPublishAsyncErrHandler(cb MsgErrHandler) JetStreamOpt {
	return func(o *JetStreamOptions) error {
		o.async.onError = cb
		return nil
	}
}

// WithPublishAsyncAckHandler sends each ack of an async publish to cb, as well
// as to its future.
func WithPublishAsyncAckHandler(cb MsgAckHandler) JetStreamOpt {
	return func(o *JetStreamOptions) error {
		o.async.onAck = cb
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
			return invalidOption("max ack pending should be >= 1")
		}
		o.async.maxPending = limit
		return nil
	}
}

// WithPublishAsyncTimeout sets how long each attempt of an async publish waits
// for its ack, outages included, before it fails with [ErrAsyncPublishTimeout].
// The message may have been stored then, but if it is still queued it is not
// sent. Zero keeps the default of 30 seconds, and less than zero sets no limit.
func WithPublishAsyncTimeout(dur time.Duration) JetStreamOpt {
	if dur < 0 {
		dur = math.MaxInt64
	}
	return func(o *JetStreamOptions) error {
		o.async.timeout = dur
		return nil
	}
}

// WithStallWait sets how long an async publish waits for room in the window, in
// place of 200 ms. [Publisher.Publish] has no window, and refuses it.
func WithStallWait(ttl time.Duration) PublishOpt {
	if ttl <= 0 {
		return refuse("stall wait should be more than 0")
	}
	return func(o *pubOpts) error {
		o.stallWait = ttl
		return nil
	}
}

func (js *client) PublishAsync(subject string, payload []byte, opts ...PublishOpt) (PubAckFuture, error) {
	both := &struct { // in one allocation
		future future
		msg    hawser.Msg
	}{msg: hawser.Msg{Subject: subject, Data: payload}}
	return js.publishAsync(&both.future, &both.msg, opts)
}

func (js *client) PublishMsgAsync(msg *hawser.Msg, opts ...PublishOpt) (PubAckFuture, error) {
	return js.publishAsync(new(future), msg, opts)
}

func (js *client) publishAsync(f *future, msg *hawser.Msg, opts []PublishOpt) (PubAckFuture, error) {
	p, err := newPublication(msg, opts)
	if err != nil {
		return nil, err
	}
	if msg.Reply != "" {
		return nil, ErrAsyncPublishReplySubjectSet
	}
	if err := js.checkPublishable(context.Background(), p.needs); err != nil {
		return nil, err
	}
	f.msg = p.msg
	if err := js.window.launch(p, f); err != nil {
		return nil, err
	}
	return f, nil
}

func (js *client) PublishAsyncPending() int              { return js.window.countPending() }
func (js *client) PublishAsyncComplete() <-chan struct{} { return js.window.whenEmpty() }
func (js *client) CleanupPublisher()                     { js.window.abandonAll() }
