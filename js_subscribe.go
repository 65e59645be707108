package hawser

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/consume"
	"github.com/hawser/hawser/internal/js/ordered"
	"github.com/hawser/hawser/internal/option"
	"github.com/hawser/hawser/internal/pending"
	"github.com/hawser/hawser/internal/wait"
)

func (js *jsContext) Subscribe(subj string, cb MsgHandler, opts ...SubOpt) (*Subscription, error) {
	return js.QueueSubscribe(subj, "", cb, opts...)
}

func (js *jsContext) QueueSubscribe(subj, queue string, cb MsgHandler, opts ...SubOpt) (*Subscription, error) {
	if cb == nil {
		return nil, ErrBadSubscription
	}
	return js.subscribe(js.nc.newSubscription(subj, queue, AsyncSubscription), &subscribedConsumer{handler: cb}, opts)
}

func (js *jsContext) SubscribeSync(subj string, opts ...SubOpt) (*Subscription, error) {
	return js.QueueSubscribeSync(subj, "", opts...)
}

func (js *jsContext) QueueSubscribeSync(subj, queue string, opts ...SubOpt) (*Subscription, error) {
	return js.subscribe(js.nc.newSubscription(subj, queue, SyncSubscription), new(subscribedConsumer), opts)
}

func (js *jsContext) ChanSubscribe(subj string, ch chan *Msg, opts ...SubOpt) (*Subscription, error) {
	return js.ChanQueueSubscribe(subj, "", ch, opts...)
}

func (js *jsContext) ChanQueueSubscribe(subj, queue string, ch chan *Msg, opts ...SubOpt) (*Subscription, error) {
	if ch == nil {
		return nil, ErrBadSubscription
	}
	return js.subscribe(js.nc.newSubscription(subj, queue, ChanSubscription), &subscribedConsumer{ch: ch}, opts)
}

func (js *jsContext) PullSubscribe(subj, durable string, opts ...SubOpt) (*Subscription, error) {
	if durable != "" {
		opts = append(slices.Clip(opts), Durable(durable))
	}
	return js.subscribe(js.nc.newSubscription(subj, "", PullSubscription), new(subscribedConsumer), opts)
}

func (js *jsContext) subscribe(s *Subscription, c *subscribedConsumer, opts []SubOpt) (*Subscription, error) {
	var o subOpts
	if err := cmp.Or(option.ApplyMethod(&o, opts, SubOpt.configureSubscribe), o.complete(s, s.Subject)); err != nil {
		return nil, err
	}
	_, err := o.cfg.encode() // for its checks
	if err == nil && o.stream == "" {
		o.stream, err = js.findStream(o.ctx, s.Subject)
	}
	if err != nil {
		return nil, err
	}
	release, err := js.nc.routes.hold(core.PhaseSubscriptions) // or a drain would leave the consumer behind
	if err != nil {
		return nil, err
	}
	defer release()
	queue := &s.queue.Queue
	s.attachConsumer(c, &o, js.api.Timeout)
	switch ctx := cmp.Or(o.ctx, context.Background()); {
	case o.ordered:
		err = js.subscribeOrdered(ctx, &o, queue)
	case s.kind == PullSubscription:
		err = consume.SubscribePull(ctx, js.consumers, o.target(s), queue, (*subscriber)(s))
	default:
		err = consume.SubscribePush(ctx, js.consumers, o.target(s), s.pushHooks(), queue)
	}
	if err != nil {
		return nil, orNotEnabled(err)
	}
	s.subscribed(o.ctx)
	return s, nil
}

// findStream is StreamNameBySubject for a stream that may just have been added. ctx may be nil.
func (js *jsContext) findStream(ctx context.Context, subject string) (name string, _ error) {
	err := js.api.AllowForNewStream(cmp.Or(ctx, context.Background()), js.api.Conn.Link().Clustered, func() (err error) {
		name, err = js.StreamNameBySubject(subject, Context(ctx))
		if err == ErrNoMatchingStream {
			return ErrStreamNotFound
		}
		return err
	})
	if err == ErrStreamNotFound {
		return "", ErrNoMatchingStream
	}
	return name, err
}

func (s *Subscription) pushHooks() consume.PushHooks {
	return consume.PushHooks{
		NotActive: ErrConsumerNotActive,
		Gap: func(last api.Ack, sent uint64) error {
			return &ErrConsumerSequenceMismatch{last.StreamSeq, last.ConsumerSeq, sent}
		},
		RenameLocked: func(subject string) { s.Subject, s.route.subject = subject, subject },
	}
}

// target describes the consumer of s, with the defaults of a new one.
func (o *subOpts) target(s *Subscription) consume.Target {
	cfg := o.cfg
	if !o.ackSet {
		cfg.AckPolicy = AckExplicitPolicy
	}
	if s.kind != PullSubscription && cfg.DeliverSubject == "" {
		cfg.DeliverSubject = s.nc.NewInbox()
	}
	if s.kind != AsyncSubscription && cfg.MaxAckPending == 0 && cfg.AckPolicy != AckNonePolicy {
		cfg.MaxAckPending = s.nc.opts.SubChanLen
		if s.kind == ChanSubscription {
			cfg.MaxAckPending = cap(s.consumer.ch)
		}
	}
	config, _ := cfg.encode() // it has passed without these defaults
	return consume.Target{
		Stream: o.stream, Name: cmp.Or(o.bound, cfg.Durable), Config: config, Bound: o.bound != "", SkipLookup: o.skipLookup,
		Check: func(view *api.ConsumerInfo) error {
			info, err := consumerInfoOf(view, nil)
			if err != nil {
				return err
			}
			if info.Config.FlowControl && s.queue.Source() == nil {
				s.waitForChannel()
			}
			return o.checkExisting(s, info)
		},
	}
}

var startPolicies = [...]ordered.Policy{
	DeliverAllPolicy: ordered.FromFirst, DeliverLastPolicy: ordered.FromLast, DeliverNewPolicy: ordered.FromNew,
	DeliverByStartSequencePolicy: ordered.FromSequence, DeliverByStartTimePolicy: ordered.FromTime,
	DeliverLastPerSubjectPolicy: ordered.FromLastPerSubject,
}

func (js *jsContext) subscribeOrdered(ctx context.Context, o *subOpts, queue *pending.Queue) error {
	cfg := &o.cfg
	read := consume.OrderedPushConfig{Heartbeat: cfg.Heartbeat, Name: cfg.Name}
	read.Stream = o.stream
	read.Subjects = cfg.FilterSubjects
	read.HeadersOnly = cfg.HeadersOnly
	read.Inactive = cfg.InactiveThreshold
	read.Start = ordered.Position{Policy: startPolicies[cfg.DeliverPolicy], Sequence: cfg.OptStartSeq, Time: *cmp.Or(cfg.OptStartTime, new(time.Time))}
	read.Extra = consume.ExtraSettings{
		Description: cfg.Description, RateLimit: cfg.RateLimit, BackOff: cfg.BackOff, MaxWaiting: cfg.MaxWaiting, MaxAckPending: cfg.MaxAckPending,
		MaxRequestBatch: cfg.MaxRequestBatch, MaxRequestExpires: cfg.MaxRequestExpires, MaxRequestMaxBytes: cfg.MaxRequestMaxBytes,
	}
	if cfg.FilterSubject != "" {
		read.Subjects = []string{cfg.FilterSubject}
	}
	if cfg.ReplayPolicy != ReplayInstantPolicy {
		read.ReplayPolicy, _ = cfg.ReplayPolicy.MarshalJSON() // no option sets an unknown one
	}
	if err := jsErrors.CheckUTF8(read.Subjects...); err != nil {
		return err
	}
	ctx, cancel := js.api.Bound(ctx)
	defer cancel()
	_, err := consume.Subscribe(ctx, js.api, read, queue)
	return api.Bare(refusalIn(err), ErrStreamNotFound, ErrJetStreamNotEnabled, context.DeadlineExceeded, context.Canceled)
}

// subscribedConsumer is what a Subscription has in addition if a JetStreamContext has made it.
type subscribedConsumer struct {
	handler  MsgHandler    // the application's, if it has one
	ch       chan *Msg     // likewise
	timeout  time.Duration // the context's default
	acksNone bool
	durable  bool

	// Guarded by the queue's lock.
	stopWatching func() bool // its context; nil without one
	drained      drainCause
	onlyLateMsgs bool // keep a drained pull subscription open

	// Only for waitForChannel.
	closed  chan struct{}
	sending sync.Mutex
}

// drainCause says who has drained a subscription. The program outranks the connection.
type drainCause uint8

const (
	notDrained drainCause = iota
	drainedByConn
	drainedByProgram
)

// attachConsumer prepares s for the engine to fill it.
func (s *Subscription) attachConsumer(c *subscribedConsumer, o *subOpts, timeout time.Duration) {
	s.consumer = c
	c.timeout, c.durable = timeout, o.cfg.Durable != ""
	c.acksNone = o.ordered || o.ackSet && o.cfg.AckPolicy == AckNonePolicy
	s.queue.SetChannel(c.ch)
	s.queue.SetHandler(c.handler)
	if c.handler != nil && !o.manualAck && !c.acksNone {
		s.queue.SetHandler(s.handleAndAck)
	}
	if o.ordered || o.cfg.FlowControl {
		s.waitForChannel()
	}
}

func (s *Subscription) handleAndAck(m *Msg) {
	s.consumer.handler(m)
	if atomic.LoadUint32(&m.state)&stateRejected != 0 {
		return
	}
	if err := m.Ack(); err != nil && err != ErrMsgAlreadyAckd && err != ErrMsgNoReply && err != ErrConnectionClosed {
		s.nc.report(s, fmt.Errorf("nats: acknowledging a message: %w", err))
	}
}

// waitForChannel makes a channel subscription hold its messages while the channel
// is full, so that flow control can slow the server down.
func (s *Subscription) waitForChannel() {
	c := s.consumer
	if c.ch == nil {
		return
	}
	c.closed = make(chan struct{})
	s.queue.SetChannel(nil)
	s.queue.SetHandler(func(m *Msg) {
		c.sending.Lock()
		defer c.sending.Unlock()
		if wait.IsClosed(c.closed) || offer(c.ch, m) {
			return
		}
		select {
		case c.ch <- m:
		case <-c.closed:
		}
	})
}

// consumerClosedLocked has the consumer deleted after a drain, and lets the program
// close its channel as soon as the subscription has ended.
func (s *Subscription) consumerClosedLocked(complete bool) {
	c := s.consumer
	if complete && c.drained != notDrained && !c.isKeptLocked() {
		acked := s.queue.DeliveredLocked() > 0 && !c.acksNone
		s.queue.PushMandatoryLocked(func() { s.reportRelease(s.releaseConsumer(acked)) })
	}
	if c.stopWatching != nil {
		c.stopWatching()
	}
	if c.closed != nil {
		close(c.closed)
		c.sending.Lock()
		defer c.sending.Unlock()
	}
}

func (s *Subscription) releaseConsumer(acked bool) error {
	return s.queue.Source().(consume.Subscription).Release(acked)
}

// subscribed follows the set-up. The end of ctx, which may be nil, unsubscribes.
func (s *Subscription) subscribed(ctx context.Context) {
	s.queue.Lock()
	closed := s.status == SubscriptionClosed
	endedEarly := closed && s.queue.ErrLocked() != ErrMaxMessages && !s.consumer.isKeptLocked() // before there was a consumer to delete
	if ctx != nil && !closed {
		s.consumer.stopWatching = context.AfterFunc(ctx, func() {
			if err := s.Unsubscribe(); err != ErrBadSubscription && err != ErrConnectionDraining {
				s.reportRelease(err)
			}
		})
	}
	s.queue.Unlock()
	if endedEarly {
		s.reportRelease(s.releaseConsumer(false))
	}
}

// isKeptLocked reports whether the subscription ends only because its connection drains, as
// in a deploy. A durable then keeps its position for the program's next start.
func (c *subscribedConsumer) isKeptLocked() bool { return c.durable && c.drained == drainedByConn }

// reportRelease reports a consumer that is left, where no call can return that.
func (s *Subscription) reportRelease(err error) {
	if err != nil && err != ErrConnectionClosed && !jsErrors.IsConsumerGone(err) {
		s.nc.report(s, fmt.Errorf("nats: deleting the subscription's consumer: %w", err))
	}
}

// ConsumerInfo asks for a report on the consumer of a [JetStream] subscription or an
// ordered one. For any other it returns [ErrTypeSubscription].
func (s *Subscription) ConsumerInfo() (*ConsumerInfo, error) {
	if s == nil {
		return nil, ErrBadSubscription
	}
	source, ok := s.queue.Source().(consume.Subscription)
	if !ok {
		return nil, ErrTypeSubscription
	}
	return consumerInfoOf(source.Info(context.Background()))
}

// InitialConsumerPending returns how many messages were waiting when a [JetStream]
// subscription created its consumer, or 0 if it found one.
func (s *Subscription) InitialConsumerPending() (uint64, error) {
	if s == nil {
		return 0, ErrBadSubscription
	}
	source, ok := s.queue.Source().(consume.Subscription)
	if !ok {
		return 0, fmt.Errorf("%w: not a JetStream subscription", ErrTypeSubscription)
	}
	return source.InitialPending(), nil
}

// AckOpt makes an ack wait until the server has taken note. It is an [AckWait] or a [Context].
type AckOpt interface {
	configureAck(*ackOpts) error
}

type ackOpts struct{ callLimit }

// Ack tells JetStream that the message has been dealt with.
//
// Ack, Nak and Term settle a message, and after one of them all give
// [ErrMsgAlreadyAckd]. They also work on a delivery that came by a plain
// subscription or as the reply to a request. Without an option they are publishes
// like any other: one that a dead link may have swallowed is reported in a
// [LossError], and the message is then delivered again.
func (m *Msg) Ack(opts ...AckOpt) error { return m.settle(api.AckBody, opts) }

// AckSync is [Msg.Ack] that waits until the server has taken note.
func (m *Msg) AckSync(opts ...AckOpt) error {
	return m.settle(api.AckBody, append([]AckOpt{waitForServer{}}, opts...))
}

// Nak asks for the message to be delivered again at once.
func (m *Msg) Nak(opts ...AckOpt) error { return m.settle(api.NakBody, opts) }

// NakWithDelay asks for the message to be delivered again after delay. On a
// consumer with BackOff, the server adds what that has grown by.
func (m *Msg) NakWithDelay(delay time.Duration, opts ...AckOpt) error {
	if delay <= 0 {
		return m.Nak(opts...)
	}
	return m.settle(api.DelayedNakBody(delay), opts)
}

// Term says that the message is never to be delivered again.
func (m *Msg) Term(opts ...AckOpt) error { return m.settle(api.TermBody, opts) }

// InProgress starts the message's AckWait anew. It may be repeated.
func (m *Msg) InProgress(opts ...AckOpt) error {
	if err := m.checkAck(); err != nil {
		return err
	}
	if m.isJob() {
		return m.answerJob(api.ProgressBody, opts)
	}
	if atomic.LoadUint32(&m.state)&stateAcked != 0 {
		return ErrMsgAlreadyAckd
	}
	return m.sendAck(api.ProgressBody, opts)
}

// settle leaves the message open if the ack fails, so that it can be tried again.
func (m *Msg) settle(body []byte, opts []AckOpt) error {
	if err := m.checkAck(); err != nil {
		return err
	}
	if m.isJob() {
		return m.answerJob(body, opts)
	}
	if atomic.OrUint32(&m.state, stateAcked)&stateAcked != 0 {
		return ErrMsgAlreadyAckd
	}
	err := m.sendAck(body, opts)
	if err != nil {
		if !bytes.Equal(body, api.AckBody) {
			atomic.OrUint32(&m.state, stateRejected)
		}
		atomic.AndUint32(&m.state, ^uint32(stateAcked))
	}
	return err
}

// answerJob leaves the state to the worker, so that an answer through a copy of m stands too.
func (m *Msg) answerJob(body []byte, opts []AckOpt) error {
	open, err := m.caller.job.Answer(body, func() error { return m.sendAck(body, opts) })
	if !open {
		return ErrMsgAlreadyAckd
	}
	return err
}

func (m *Msg) checkAck() error {
	err := m.checkReply()
	if err == nil && m.Sub.consumer != nil && m.Sub.consumer.acksNone {
		return ErrCantAckIfConsumerAckNone
	}
	return err
}

func (m *Msg) sendAck(body []byte, opts []AckOpt) error {
	nc := m.Sub.nc
	if len(opts) == 0 {
		return nc.Publish(m.Reply, body)
	}
	var o ackOpts
	if err := cmp.Or(option.ApplyMethod(&o, opts, AckOpt.configureAck), o.check()); err != nil {
		return err
	}
	var err error
	switch {
	case o.ctx != nil:
		_, err = nc.RequestWithContext(o.ctx, m.Reply, body)
	case m.Sub.consumer != nil:
		_, err = nc.Request(m.Reply, body, cmp.Or(o.timeout, m.Sub.consumer.timeout))
	default:
		_, err = nc.Request(m.Reply, body, cmp.Or(o.timeout, api.DefaultTimeout))
	}
	return err
}

type waitForServer struct{}

func (waitForServer) configureAck(*ackOpts) error { return nil }

var errNotStored = errors.New("invalid format of ACK subject")

// SequencePair is the place of a message in its consumer and in its stream.
type SequencePair struct {
	Consumer uint64 `json:"consumer_seq"`
	Stream   uint64 `json:"stream_seq"`
}

// MsgMetadata describes a message delivered from a stream.
type MsgMetadata struct {
	Sequence     SequencePair
	NumDelivered uint64
	NumPending   uint64    // matching messages after this one
	Timestamp    time.Time // when it was stored
	Stream       string
	Consumer     string
	Domain       string
}

// Metadata returns what JetStream says about a message that it delivered.
func (m *Msg) Metadata() (*MsgMetadata, error) {
	if err := m.checkReply(); err != nil {
		return nil, err
	}
	ack, ok := api.ParseAck(m.Reply)
	if !ok {
		return nil, errNotStored
	}
	return &MsgMetadata{
		Sequence:     SequencePair{Consumer: ack.ConsumerSeq, Stream: ack.StreamSeq},
		NumDelivered: ack.Deliveries, NumPending: ack.Pending, Timestamp: time.Unix(0, int64(ack.UnixNano)),
		Stream: ack.Stream, Consumer: ack.Consumer, Domain: ack.Domain,
	}, nil
}
