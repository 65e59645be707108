package jetstream

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/backoff"
)

// Consumer is a handle on a pull consumer. It is safe for concurrent use, and
// keeps its requests within the limits in the consumer's configuration.
type Consumer interface {
	// Fetch asks for up to batch messages, and at most a million. It returns at
	// once, and the batch fills until it is full or FetchMaxWait has passed.
	Fetch(batch int, opts ...FetchOpt) (MessageBatch, error)
	// FetchBytes is Fetch for up to maxBytes. If the first message is larger,
	// the batch ends with ErrMaxBytesExceeded.
	FetchBytes(maxBytes int, opts ...FetchOpt) (MessageBatch, error)
	// FetchNoWait is Fetch for only the messages that are there now.
	FetchNoWait(batch int) (MessageBatch, error)
	// Consume calls handler with each message until it is stopped. It resumes
	// after a reconnect or a change of leader, reports whatever interrupts it
	// (see ConsumeErrHandler), and ends by itself only if the consumer is gone,
	// its requests are refused as invalid, or the connection closes.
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

// ConsumeContext controls one call of Consume. Its methods do not block.
type ConsumeContext interface {
	// Stop ends consuming and discards the buffered messages, which the server
	// delivers again after their AckWait.
	Stop()
	// Drain ends consuming after the messages that are buffered or on their way.
	Drain()
	// Closed returns a channel that is closed when the last handler has returned.
	Closed() <-chan struct{}
}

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
	s := a.js.newSession(ctx, info.Stream, info.Name)
	shape(s)
	if err := a.puller.run(s, plan); err != nil {
		s.kill()
		return nil, err
	}
	return s, nil
}

// consumerHandle knows a consumer's latest state.
type consumerHandle struct {
	js   *client
	info atomic.Pointer[ConsumerInfo]
}

func (h *consumerHandle) CachedInfo() *ConsumerInfo { return h.info.Load() }

func (h *consumerHandle) Info(ctx context.Context) (*ConsumerInfo, error) {
	known := h.CachedInfo()
	info, err := h.js.consumerInfo(ctx, known.Stream, known.Name)
	if err == nil {
		h.info.Store(info)
	}
	return info, err
}

// isGone asks the server why a consumer is quiet, and learns its present limits.
// It asks twice, since a server that is catching up may not know of it yet.
func (h *consumerHandle) isGone(ctx context.Context) bool {
	const probeTimeout = 2 * time.Second
	for _, pause := range []int{0, 3} {
		probe, cancel := context.WithTimeout(ctx, probeTimeout)
		err := backoff.Wait(probe, pause)
		if err == nil {
			_, err = h.Info(probe)
		}
		cancel()
		if !saysGone(err) {
			return false
		}
	}
	return true
}

// saysGone reports whether err is the server's word that a consumer is not there.
func saysGone(err error) bool {
	return errors.Is(err, ErrConsumerNotFound) || errors.Is(err, ErrStreamNotFound)
}

// namedConsumer is a pull consumer that the application manages.
type namedConsumer struct {
	consumerHandle
	pullAPI
	pin atomic.Pointer[string] // given by a consumer that has pinned this client
}

func (js *client) newConsumer(info *ConsumerInfo) Consumer {
	c := new(namedConsumer)
	c.consumerHandle.js, c.pullAPI = js, pullAPI{js, c}
	c.info.Store(info)
	return c
}

func (c *namedConsumer) run(s *session, plan pullPlan) error {
	return s.start(func() func() error {
		p := s.startPull(c.CachedInfo(), plan, &c.pin, nil)
		if plan.isFetch() {
			return func() error { return s.fetchOutcome(c.fetchOnce(s, p)) }
		}
		return func() error { return c.keepPulling(s, p) }
	})
}

// fetchOnce waits for a link only if it has not had one, or left it on purpose.
func (c *namedConsumer) fetchOnce(s *session, p *pull) (err error) {
	defer func() { p.finish(err != nil) }()
	for {
		err = p.watch()
		s.mu.Lock()
		cutOff := p.asked > p.stale && !p.moved
		s.mu.Unlock()
		if err != hawser.ErrDisconnected || cutOff {
			return err
		}
		ctx, cancel := context.WithDeadline(s.wanted, p.wish.deadline)
		err = s.js.port.Sync(ctx)
		cancel()
		if err != nil {
			return hawser.ErrDisconnected
		}
		p.begin(c.CachedInfo())
	}
}

// fetchOutcome explains a fetch that was ended from outside.
func (s *session) fetchOutcome(err error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.held.msgs == cap(s.batch):
		return nil
	case s.alive.Err() != nil:
		return s.alive.Err()
	case s.wanted.Err() != nil:
		return hawser.ErrConnectionDraining
	}
	return err
}

func (c *namedConsumer) keepPulling(s *session, p *pull) error {
	defer p.finish(false)
	for failures := 0; ; failures++ {
		err := p.watch()
		if p.hasWorked() || err == hawser.ErrDisconnected {
			failures = 0
		}
		switch {
		case s.wanted.Err() != nil:
			return nil
		case isTerminal(err):
			return err
		case err == hawser.ErrDisconnected: // the connection has told of it
		case err == ErrConsumerLeadershipChanged, err == ErrServerShutdown, err == ErrPinIDMismatch, err == ErrMaxBytesExceeded:
			s.report(err)
		case c.isGone(s.wanted):
			return ErrConsumerDeleted
		case s.wanted.Err() == nil:
			s.report(err)
		}
		if backoff.Wait(s.wanted, failures) != nil || s.js.port.Sync(s.wanted) != nil {
			return nil
		}
		p.begin(c.CachedInfo())
	}
}
