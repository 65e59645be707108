package hawser

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/publish"
	"github.com/hawser/hawser/internal/option"
)

// Headers that set how a stream treats a message. Most are set by a [PubOpt].
const (
	MsgIdHdr               = "Nats-Msg-Id"
	ExpectedStreamHdr      = "Nats-Expected-Stream"
	ExpectedLastSeqHdr     = "Nats-Expected-Last-Sequence"
	ExpectedLastSubjSeqHdr = "Nats-Expected-Last-Subject-Sequence"
	ExpectedLastMsgIdHdr   = "Nats-Expected-Last-Msg-Id"
	MsgTTLHdr              = "Nats-TTL"
	MsgRollup              = "Nats-Rollup" // has no option; the stream needs AllowRollup
)

// Values of the [MsgRollup] header, which makes a message replace earlier ones.
const (
	MsgRollupSubject = "sub" // those on its subject
	MsgRollupAll     = "all" // the whole stream
)

// Headers that a server adds to a message that it republishes, returns from a
// direct get, or delivers without its data.
const (
	JSStream       = "Nats-Stream"
	JSSequence     = "Nats-Sequence"
	JSTimeStamp    = "Nats-Time-Stamp"
	JSSubject      = "Nats-Subject"
	JSLastSequence = "Nats-Last-Sequence"
	MsgSize        = "Nats-Msg-Size"
)

// PubAck is a stream's receipt for a message.
type PubAck struct {
	Stream    string `json:"stream"`
	Sequence  uint64 `json:"seq"`
	Duplicate bool   `json:"duplicate,omitempty"` // the id was known; Sequence is that of the first copy
	Domain    string `json:"domain,omitempty"`
}

func pubAckOf(ack *publish.Ack) PubAck {
	return PubAck{ack.Stream, ack.Sequence, ack.Duplicate, ack.Domain}
}

func (js *jsContext) Publish(subj string, data []byte, opts ...PubOpt) (*PubAck, error) {
	return js.PublishMsg(&Msg{Subject: subj, Data: data}, opts...)
}

func (js *jsContext) PublishMsg(m *Msg, opts ...PubOpt) (*PubAck, error) {
	o, err := js.newPublish(m, DefaultPubRetryAttempts, opts)
	if err = cmp.Or(err, o.check()); err != nil {
		return nil, err
	}
	client := js.api
	if o.timeout != 0 {
		client = client.With(client.Prefix, o.timeout)
	}
	switch ack, err := publish.Sync(o.context(), client, o.Message); {
	case err == nil:
		return new(pubAckOf(ack)), nil
	case o.ctx != nil && o.ctx.Err() != nil:
		return nil, err
	default:
		return nil, orTimeout(err)
	}
}

func (js *jsContext) newPublish(m *Msg, retries int, opts []PubOpt) (pubOpts, error) {
	if m == nil {
		return pubOpts{}, ErrInvalidMsg
	}
	o := pubOpts{Message: publish.New(m.Subject, core.Header(m.Header), m.Data)}
	o.Retries = retries
	if len(opts) > 0 {
		onHeap := o
		if err := option.ApplyMethod(&onHeap, opts, PubOpt.configurePublish); err != nil {
			return o, err
		}
		o = onHeap
	}
	if js.autoMsgID {
		o.EnsureID()
	}
	return o, nil
}

func (js *jsContext) PublishAsync(subj string, data []byte, opts ...PubOpt) (PubAckFuture, error) {
	both := &struct { // in one allocation
		future pubAckFuture
		msg    Msg
	}{future: pubAckFuture{ownsMsg: true}, msg: Msg{Subject: subj, Data: data}}
	return js.publishAsync(&both.future, &both.msg, opts)
}

func (js *jsContext) PublishMsgAsync(m *Msg, opts ...PubOpt) (PubAckFuture, error) {
	return js.publishAsync(new(pubAckFuture), m, opts)
}

var errAsyncReplySet = errors.New("nats: reply subject should be empty")

func (js *jsContext) publishAsync(f *pubAckFuture, m *Msg, opts []PubOpt) (PubAckFuture, error) {
	o, err := js.newPublish(m, 0, opts)
	switch {
	case err != nil:
		return nil, err
	case o.Retries < 0:
		return nil, fmt.Errorf("%w: retry attempts cannot be negative", ErrInvalidArg)
	case o.ctx != nil || o.timeout != 0:
		return nil, ErrContextAndTimeout
	case m.Reply != "":
		return nil, errAsyncReplySet
	case o.Copied:
		m = &Msg{Subject: o.Subject, Header: Header(o.Header), Data: o.Data}
		f.ownsMsg = true
	}
	f.js, f.msg = js, m
	return orNil[PubAckFuture](f, js.window.Publish(&o.Message, f))
}

func (js *jsContext) PublishAsyncPending() int              { return js.window.Pending() }
func (js *jsContext) PublishAsyncComplete() <-chan struct{} { return js.window.WhenEmpty() }
func (js *jsContext) CleanupPublisher()                     { js.window.AbandonAll() }

// PubAckFuture is the result of an async publish. It resolves exactly once: one of
// its two channels yields one value, and neither is ever closed.
//
// A failure also goes to the [MsgErrHandler]. Without one, and unless Err has been
// called, it goes to the ErrorHandler in a [LossError].
type PubAckFuture interface {
	// Ok yields the ack if a stream has stored the message.
	Ok() <-chan *PubAck

	// Err yields the error if the publish has failed.
	Err() <-chan error

	// Msg returns the message as it was sent: the one given to PublishMsgAsync, or a
	// new one for PublishAsync or if options added headers. After a failure a new one has
	// the data that was sent. After an ack it may share the caller's.
	Msg() *Msg
}

// pubAckFuture implements PubAckFuture and publish.Result.
type pubAckFuture struct {
	publish.Future[PubAck]
	js      *jsContext
	msg     *Msg
	ack     PubAck
	ownsMsg bool // it is not the caller's, though its data is until Keep
}

func (f *pubAckFuture) Msg() *Msg {
	if f.ownsMsg {
		f.js.window.KeepMsg(f)
	}
	return f.msg
}

func (f *pubAckFuture) Keep(m core.Msg) {
	if f.ownsMsg {
		f.msg.Header, f.msg.Data = Header(m.Header), m.Data
	}
}

func (f *pubAckFuture) Succeed(ack *publish.Ack) {
	f.ack = pubAckOf(ack)
	f.Resolve(&f.ack)
}

func (f *pubAckFuture) Fail(err error, record func(awaited bool)) {
	if err == ErrNoStreamResponse {
		err = ErrNoResponders
	}
	f.Future.Fail(err, record)
}

func (f *pubAckFuture) Loss(m core.Msg, err error, mayBeStored bool) error {
	loss := &LossError{Err: err}
	loss.addFailedPublish(toSend(&m), mayBeStored)
	return loss
}

func (f *pubAckFuture) CallHandler() {
	_, err := f.Outcome()
	f.js.onAsyncError(f.js, f.msg, err)
}

// MsgErrHandler is given each async publish that has failed, which it may publish
// again. Calls come one at a time, and a message keeps its place in the window
// until its call returns.
type MsgErrHandler func(JetStream, *Msg, error)

// PublishAsyncErrHandler makes a context send each failure of an async publish to
// cb, as well as to its future.
func PublishAsyncErrHandler(cb MsgErrHandler) JSOpt {
	return jsOpt(setting(func(o *jsOpts) { o.onAsyncError, o.async.HandlesErrors = cb, cb != nil }))
}

// PublishAsyncMaxPending sets how many async publishes of a context may wait for
// their ack, in place of 4000.
func PublishAsyncMaxPending(max int) JSOpt {
	return jsOpt(func(o *jsOpts) error {
		if max < 1 {
			return errors.New("nats: max ack pending should be >= 1")
		}
		o.async.MaxPending = max
		return nil
	})
}

// PublishAsyncTimeout sets how long the async publishes of a context wait for their
// ack, before they fail with [ErrAsyncPublishTimeout]. Zero keeps the default of
// 30 seconds, and less than zero sets no limit.
func PublishAsyncTimeout(dur time.Duration) JSOpt {
	return jsOpt(setting(func(o *jsOpts) { o.async.Timeout = dur }))
}

// The defaults for sending a publish again while no stream listens.
const (
	DefaultPubRetryAttempts = 2 // only for a publish that is not async
	DefaultPubRetryWait     = 250 * time.Millisecond
)

// PubOpt changes a publish to a stream. [AckWait] and [Context] are such options too.
type PubOpt interface {
	configurePublish(*pubOpts) error
}

type pubOpts struct {
	publish.Message
	callLimit
}

type pubOpt func(*pubOpts) error

func (f pubOpt) configurePublish(o *pubOpts) error { return f(o) }

func publishSetting(set func(*pubOpts)) PubOpt { return pubOpt(setting(set)) }

// MsgId makes a stream store the message only once, within its Duplicates window.
// So it is sent again through a lost link, a lost ack and an election until its deadline,
// as WithMsgID of package jetstream describes.
func MsgId(id string) PubOpt { return publishSetting(func(o *pubOpts) { o.Set(MsgIdHdr, id) }) }

// AutoMsgId makes a context give a unique [MsgId] to each message of Publish, PublishMsg
// and their async forms that has none.
func AutoMsgId() JSOpt { return jsOpt(setting(func(o *jsOpts) { o.autoMsgID = true })) }

// MsgTTL removes the message once it is so old: a second or more, rounded up. The
// stream needs AllowMsgTTL, and server 2.11.
func MsgTTL(dur time.Duration) PubOpt { return publishSetting(func(o *pubOpts) { o.SetTTL(dur) }) }

// ExpectStream makes any other stream refuse the message.
func ExpectStream(stream string) PubOpt {
	return publishSetting(func(o *pubOpts) { o.Set(ExpectedStreamHdr, stream) })
}

// ExpectLastSequence makes the stream refuse the message unless its last one has seq.
func ExpectLastSequence(seq uint64) PubOpt {
	return publishSetting(func(o *pubOpts) { o.Expect(ExpectedLastSeqHdr, seq) })
}

// ExpectLastSequencePerSubject is [ExpectLastSequence] for the last message on the
// same subject. Zero expects none.
func ExpectLastSequencePerSubject(seq uint64) PubOpt {
	return publishSetting(func(o *pubOpts) { o.Expect(ExpectedLastSubjSeqHdr, seq) })
}

// ExpectLastMsgId makes the stream refuse the message unless its last one has this [MsgId].
func ExpectLastMsgId(id string) PubOpt {
	return publishSetting(func(o *pubOpts) { o.Set(ExpectedLastMsgIdHdr, id) })
}

// RetryAttempts sets how often a publish is sent again while no stream listens. For a message with a
// [MsgId] it counts every resend, in place of the deadline. Less than zero sets no limit, which an
// async publish refuses with [ErrInvalidArg]. The default is two for Publish, and none for
// PublishAsync.
func RetryAttempts(num int) PubOpt { return publishSetting(func(o *pubOpts) { o.LimitRetries(num) }) }

// RetryWait sets the pause before each of the [RetryAttempts].
func RetryWait(dur time.Duration) PubOpt {
	return publishSetting(func(o *pubOpts) { o.RetryWait = dur })
}

// StallWait sets how long an async publish waits for room in the window, in place of 200 ms.
func StallWait(ttl time.Duration) PubOpt {
	return pubOpt(func(o *pubOpts) error {
		if ttl <= 0 {
			return errors.New("nats: stall wait should be more than 0")
		}
		o.StallWait = ttl
		return nil
	})
}
