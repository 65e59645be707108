package jetstream

import (
	"cmp"
	"context"
	"iter"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/backoff"
	"github.com/hawser/hawser/internal/bridge"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/wire"
)

// quietProbe is how long a push consumer without heartbeats may be silent before
// the server is asked about it. It sends no word of its own deletion.
const quietProbe = 30 * time.Second

// messageOverhead is the memory that a buffered message takes beside its Msg.
const messageOverhead = 48

// PushConsumer is a handle on a consumer that sends to a subject by itself.
type PushConsumer interface {
	// Consume calls handler with each message until it is stopped, or the
	// consumer is gone. Only one call may be active on a handle.
	//
	// Without FlowControl or MaxAckPending to hold the server back, messages
	// beyond the default pending limits are dropped, and hawser.ErrSlowConsumer
	// is reported.
	Consume(handler MessageHandler, opts ...PushConsumeOpt) (ConsumeContext, error)
	// Info asks the server for the consumer's state.
	Info(context.Context) (*ConsumerInfo, error)
	// CachedInfo returns the server's latest report, without asking for another.
	CachedInfo() *ConsumerInfo
}

type pushConsumer struct {
	consumerHandle
	active atomic.Pointer[session]
}

func (js *client) newPushConsumer(info *ConsumerInfo) PushConsumer {
	c := new(pushConsumer)
	c.js = js
	c.info.Store(info)
	return c
}

func (c *pushConsumer) Consume(handler MessageHandler, opts ...PushConsumeOpt) (ConsumeContext, error) {
	if handler == nil {
		return nil, ErrHandlerRequired
	}
	o, err := gather(opts, PushConsumeOpt.configurePush)
	if err != nil {
		return nil, err
	}
	s := c.js.newSession(context.Background(), c.CachedInfo)
	s.handler, s.onError = handler, o.onError
	if old := c.active.Load(); old != nil && old.wanted.Err() == nil || !c.active.CompareAndSwap(old, s) {
		s.kill()
		return nil, ErrConsumerAlreadyConsuming
	}
	p := &push{s: s, consumer: c, trouble: make(chan error, 1), refused: make(chan error, 1), silence: api.NewSilence()}
	if err := s.start(p.listen); err != nil {
		return nil, err
	}
	return s, nil
}

// A push is the feed of a push consumer. Its inbox outlives links.
type push struct {
	s        *session
	consumer *pushConsumer
	trouble  chan error
	refused  chan error
	silence  api.Silence

	// Set by listen.
	beats       bool // heartbeats are sure to reach this client
	patience    time.Duration
	heapPerByte int // the memory allowed for each byte of the buffer's limit

	// Guarded by s.mu.
	in   bridge.Inbox
	flow api.Flow
	slow bool
}

func (p *push) listen() (supply func() error) {
	s, cfg := p.s, &p.consumer.CachedInfo().Config
	s.mu.Lock()
	defer s.mu.Unlock()
	// In a group, each heartbeat reaches only one member.
	p.beats, p.patience = cfg.IdleHeartbeat > 0 && cfg.DeliverGroup == "", quietProbe
	if p.beats {
		p.patience = patienceFor(cfg.IdleHeartbeat)
	}
	p.silence.Allow(p.patience)
	if p.heapPerByte = 2; cfg.FlowControl {
		p.heapPerByte = 4 // a whole window of small messages with headers must fit
	}
	var err error
	if p.in, err = s.js.port.Listen(cfg.DeliverSubject, cfg.DeliverGroup, false, p); err != nil {
		return func() error { return err }
	}
	s.feed = p
	return func() error {
		err := p.watch()
		for failures := 1; err == hawser.ErrMaxSubscriptionsExceeded; failures++ {
			s.report(err)
			if err = p.listenAgain(failures); err == nil {
				err = p.watch()
			}
		}
		defer p.in.Close()
		select {
		case <-p.in.Drain():
		case <-s.alive.Done():
		}
		return err
	}
}

// listenAgain replaces an inbox that the server had no room for, after a pause.
func (p *push) listenAgain(failures int) error {
	s, cfg := p.s, &p.consumer.CachedInfo().Config
	_ = backoff.Wait(s.wanted, failures) // checked below, under the lock
	s.mu.Lock()
	defer s.mu.Unlock()
	select {
	case <-s.wanted.Done():
		return nil
	default:
	}
	in, err := s.js.port.Listen(cfg.DeliverSubject, cfg.DeliverGroup, false, p)
	if err == nil {
		p.in = in
		p.silence.Allow(p.patience)
	}
	return err
}

// watch returns nil when the session wants no more.
func (p *push) watch() error {
	s := p.s
	for wait := p.silence.Left(); ; wait = cmp.Or(max(p.silence.Left(), 0), p.patience) {
		select {
		case <-s.wanted.Done():
			return nil
		case err := <-p.refused:
			return err
		case err := <-p.trouble:
			s.report(err)
		case <-time.After(wait):
			if !p.silence.Outlasts(s.wanted, s.js.port.Sync) {
				continue
			}
			if p.consumer.isGone(s.wanted) {
				return ErrConsumerDeleted
			}
			if p.beats && p.silence.Left() <= 0 && s.wanted.Err() == nil {
				s.report(ErrNoHeartbeat)
			}
		}
	}
}

func (p *push) Ended(err error) { p.refused <- err }

func (p *push) Receive(msgs iter.Seq2[*hawser.Msg, int]) {
	s := p.s
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped || s.supplied {
		return
	}
	p.silence.Allow(p.patience)
	if s.queue.Len() == 0 {
		p.in.SetDropping(false)
	}
	for m, status := range msgs {
		switch {
		case status == wire.StatusControl && !isStored(m):
			p.flow.Note(m.Reply, m.Header, s.handed+int64(s.queue.Len()))
		case status != 0 && m.Reply == "": // nothing that a push consumer acts on
		case s.held.msgs < hawser.DefaultSubPendingMsgsLimit && s.held.bytes < hawser.DefaultSubPendingBytesLimit:
			p.slow = false
			kept := s.slab.wrap(s, m)
			kept.size = max(kept.size, int32((s.js.port.Footprint(m)+messageOverhead)/p.heapPerByte))
			s.accept(kept)
		default:
			p.in.SetDropping(true)
			if !p.slow && len(p.trouble) == 0 {
				p.slow = true
				p.trouble <- hawser.ErrSlowConsumer
			}
		}
	}
	p.advance()
	s.wake()
}

func isStored(m *hawser.Msg) bool {
	_, ok := api.ParseAck(m.Reply)
	return ok
}

func (p *push) advance() {
	if reply, due := p.flow.Due(p.s.handed); due {
		_ = p.s.js.port.Send(reply, "", nil) // if it is lost, a heartbeat asks again
	}
}

func (p *push) halt(discard bool) {
	if discard {
		p.in.Close()
	} else {
		p.in.Drain()
	}
}
