package jetstream

import (
	"context"

	"github.com/hawser/hawser"
)

// A puller starts sessions on one kind of consumer.
type puller interface {
	CachedInfo() *ConsumerInfo
	run(s *session, plan pullPlan) error
}

// pullAPI is the consuming half of Consumer, for named and ordered ones alike.
type pullAPI struct {
	js     *client
	puller puller
}

func (a pullAPI) Fetch(batch int, opts ...FetchOpt) (MessageBatch, error) {
	return a.fetch(newFetch(amount{msgs: batch}, true, opts))
}

func (a pullAPI) FetchBytes(maxBytes int, opts ...FetchOpt) (MessageBatch, error) {
	return a.fetch(newFetch(amount{maxBytes, maxBytes}, false, opts))
}

func (a pullAPI) FetchNoWait(batch int) (MessageBatch, error) {
	noWait := func(r *pullRequest) error {
		r.noWait, r.expiry = true, a.js.opts.DefaultTimeout
		return nil
	}
	return a.Fetch(batch, noWait)
}

func (a pullAPI) Next(opts ...FetchOpt) (Msg, error) {
	batch, err := a.fetch(newFetch(amount{msgs: 1}, false, opts))
	if err != nil {
		return nil, err
	}
	m := <-batch.Messages()
	switch err := batch.Error(); {
	case m != nil:
		return m, nil
	case err != nil:
		return nil, err
	}
	return nil, hawser.ErrTimeout
}

func (a pullAPI) fetch(r *pullRequest, err error) (MessageBatch, error) {
	if err != nil {
		return nil, err
	}
	s, err := a.begin(r.ctx, r.pullPlan, func(s *session) { s.batch = make(chan Msg, r.buffer.msgs) })
	if err != nil {
		return nil, err
	}
	return s, nil
}

func (a pullAPI) Consume(handler MessageHandler, opts ...PullConsumeOpt) (ConsumeContext, error) {
	if handler == nil {
		return nil, ErrHandlerRequired
	}
	o, err := gather(opts, PullConsumeOpt.configureConsume)
	if err != nil {
		return nil, err
	}
	s, err := a.begin(context.Background(), o.pullPlan, func(s *session) {
		s.handler, s.onError, s.quota = handler, o.onError, tighter(s.quota, o.stopAfter)
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

func (a pullAPI) Messages(opts ...PullMessagesOpt) (MessagesContext, error) {
	o, err := gather(opts, PullMessagesOpt.configureMessages)
	if err != nil {
		return nil, err
	}
	s, err := a.begin(context.Background(), o.pullPlan, func(s *session) {
		s.asIterator(!o.hideSilence, a.puller.CachedInfo().Config.AckPolicy != AckNonePolicy)
		s.quota = tighter(s.quota, o.stopAfter)
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

func (a pullAPI) begin(ctx context.Context, plan pullPlan, shape func(*session)) (*session, error) {
	info := a.puller.CachedInfo()
	if err := plan.checkPriority(&info.Config); err != nil {
		return nil, err
	}
	s := a.js.newSession(ctx, a.puller.CachedInfo)
	shape(s)
	if err := a.puller.run(s, plan); err != nil {
		s.kill()
		return nil, err
	}
	return s, nil
}
