package hawser

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/consume"
	"github.com/hawser/hawser/internal/js/ordered"
	"github.com/hawser/hawser/internal/option"
)

func (js *jsContext) Subscribe(subj string, cb MsgHandler, opts ...SubOpt) (*Subscription, error) {
	return js.QueueSubscribe(subj, "", cb, opts...)
}

func (js *jsContext) QueueSubscribe(subj, queue string, cb MsgHandler, opts ...SubOpt) (*Subscription, error) {
	if cb == nil {
		return nil, ErrBadSubscription
	}
	return js.subscribe(subj, &Subscription{Queue: queue, kind: AsyncSubscription, handler: cb}, opts)
}

func (js *jsContext) SubscribeSync(subj string, opts ...SubOpt) (*Subscription, error) {
	return js.QueueSubscribeSync(subj, "", opts...)
}

func (js *jsContext) QueueSubscribeSync(subj, queue string, opts ...SubOpt) (*Subscription, error) {
	return js.subscribe(subj, &Subscription{Queue: queue, kind: SyncSubscription}, opts)
}

func (js *jsContext) ChanSubscribe(subj string, ch chan *Msg, opts ...SubOpt) (*Subscription, error) {
	return js.ChanQueueSubscribe(subj, "", ch, opts...)
}

func (js *jsContext) ChanQueueSubscribe(subj, queue string, ch chan *Msg, opts ...SubOpt) (*Subscription, error) {
	if ch == nil {
		return nil, ErrBadSubscription
	}
	return js.subscribe(subj, &Subscription{Queue: queue, kind: ChanSubscription, ch: ch}, opts)
}

func (js *jsContext) PullSubscribe(subj, durable string, opts ...SubOpt) (*Subscription, error) {
	if durable != "" {
		opts = append(slices.Clip(opts), Durable(durable))
	}
	return js.subscribe(subj, &Subscription{kind: PullSubscription, phase: core.PhaseReads}, opts)
}

func (js *jsContext) subscribe(subject string, s *Subscription, opts []SubOpt) (*Subscription, error) {
	var o subOpts
	if err := cmp.Or(option.ApplyMethod(&o, opts, SubOpt.configureSubscribe), o.complete(s, subject)); err != nil {
		return nil, err
	}
	_, err := o.cfg.encode() // for its checks
	if err == nil && o.stream == "" {
		o.stream, err = js.StreamNameBySubject(subject, Context(o.ctx))
	}
	if err != nil {
		return nil, err
	}
	release, err := js.nc.routes.hold(core.PhaseSubscriptions) // or a drain would leave the consumer behind
	if err != nil {
		return nil, err
	}
	defer release()
	queue := newCoreQueue(js.nc, s)
	s.attachConsumer(&o, js.api.Timeout)
	switch ctx := cmp.Or(o.ctx, context.Background()); {
	case o.ordered:
		err = js.subscribeOrdered(ctx, &o, queue)
	case s.kind == PullSubscription:
		wrap := func(m *core.Msg) *Msg { return newReceived(&queue.slab, m, s) }
		err = consume.SubscribePull(ctx, js.consumers, o.target(s), wrap, queue)
	default:
		err = consume.SubscribePush(ctx, js.consumers, o.target(s), pushReports, queue)
	}
	if err != nil {
		return nil, orNotEnabled(err)
	}
	s.subscribed(o.ctx)
	return s, nil
}

var pushReports = consume.PushReports{
	NotActive: ErrConsumerNotActive,
	Gap: func(last api.Ack, sent uint64) error {
		return &ErrConsumerSequenceMismatch{last.StreamSeq, last.ConsumerSeq, sent}
	},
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
		if cfg.MaxAckPending = s.nc.opts.SubChanLen; s.kind == ChanSubscription {
			cfg.MaxAckPending = s.consumer.channelCap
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
			if info.Config.FlowControl && s.source == nil {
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

func (js *jsContext) subscribeOrdered(ctx context.Context, o *subOpts, queue core.Queue) error {
	cfg := &o.cfg
	feed := consume.FeedConfig{Heartbeat: cfg.Heartbeat, Name: cfg.Name}
	feed.Stream, feed.Subjects, feed.HeadersOnly, feed.Inactive = o.stream, cfg.FilterSubjects, cfg.HeadersOnly, cfg.InactiveThreshold
	feed.Start = ordered.Position{Policy: startPolicies[cfg.DeliverPolicy], Sequence: cfg.OptStartSeq, Time: *cmp.Or(cfg.OptStartTime, new(time.Time))}
	feed.Extra = consume.ExtraSettings{
		Description: cfg.Description, RateLimit: cfg.RateLimit, BackOff: cfg.BackOff, MaxWaiting: cfg.MaxWaiting, MaxAckPending: cfg.MaxAckPending,
		MaxRequestBatch: cfg.MaxRequestBatch, MaxRequestExpires: cfg.MaxRequestExpires, MaxRequestMaxBytes: cfg.MaxRequestMaxBytes,
	}
	if cfg.FilterSubject != "" {
		feed.Subjects = []string{cfg.FilterSubject}
	}
	if cfg.ReplayPolicy != ReplayInstantPolicy {
		feed.ReplayPolicy, _ = cfg.ReplayPolicy.MarshalJSON() // no option sets an unknown one
	}
	if err := jsErrors.CheckUTF8(feed.Subjects...); err != nil {
		return err
	}
	ctx, cancel := js.api.Bound(ctx)
	defer cancel()
	_, err := consume.Subscribe(ctx, js.api, feed, queue)
	return api.Bare(refusalIn(err), ErrStreamNotFound, ErrJetStreamNotEnabled, context.DeadlineExceeded, context.Canceled)
}
