package hawser

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"

	"github.com/nats-io/nuid"

	"github.com/hawser/hawser/internal/fifo"
	"github.com/hawser/hawser/internal/jsapi"
	"github.com/hawser/hawser/internal/ordered"
	"github.com/hawser/hawser/internal/wire"
)

// maxOrderedBacklog bounds the memory of an ordered subscription against a peer
// that ignores flow control. A real server stops at 32 MiB of messages. Beyond
// the bound deliveries are dropped, which shows as a gap.
const maxOrderedBacklog = 256 << 20

var errLinkLost = fmt.Errorf("%w: %w", ErrDisconnected, ordered.ErrLinkLost)

// orderedSource feeds one Subscription from the push consumers that its engine
// asks for, one after another.
type orderedSource struct {
	sub          *Subscription
	api          streamAPI
	cfg          OrderedConfig
	engine       *ordered.Engine
	life         context.Context // ends when the source is stopped
	cancel       context.CancelFunc
	deleteDenied sync.Once

	// Guarded by sub.mu.
	current *pushConsumer
	untold  *OrderedReset // waits among the pending messages for OnReset
}

// A pushConsumer is one consumer on the server, with an inbox of its own.
type pushConsumer struct {
	source *orderedSource
	name   string
	route  route

	// Guarded by the subscription's mu.
	live      bool    // its messages go to the subscription
	early     msgList // those that came before that
	endErr    error   // why its inbox has ended
	deleted   bool
	arrived   int64 // messages
	judged    int64 // messages that the engine has been asked about
	signals   fifo.Queue[signal]
	flowReply string // the answer that the server waits for
}

// A signal is a heartbeat or a flow control request. It takes effect when the
// application has reached its place, which is what holds the server back.
type signal struct {
	after                    int64 // so many messages came before it
	heartbeat                bool
	lastConsumer, lastStream uint64
	flowReply                string
}

// Sync, Stream, Open, Resume, Retire and Report implement ordered.Source.

func (src *orderedSource) Sync(ctx context.Context) error { return src.api.nc.flushOnAnyLink(ctx) }

func (src *orderedSource) Stream(ctx context.Context) (ordered.Stream, error) {
	return src.api.streamState(ctx, src.cfg.Stream)
}

func (src *orderedSource) Report(err error) { src.api.nc.report(src.sub, err) }

func (src *orderedSource) Open(ctx context.Context, at ordered.Position) (ordered.Consumer, error) {
	s, c := src.sub, &pushConsumer{source: src, name: nuid.Next()}
	c.route.subject, c.route.sub, c.route.to, c.route.linkBound = s.nc.NewInbox(), s, c, true
	s.mu.Lock()
	err := src.life.Err()
	if err == nil {
		err = s.nc.routes.listen(&c.route)
	}
	if err == nil {
		src.current = c
	}
	s.mu.Unlock()
	if err != nil {
		return ordered.Consumer{}, err
	}

	consumer, err := src.api.createConsumer(ctx, &src.cfg, c.name, c.route.subject, at)
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, refused := errors.AsType[*jsapi.Error](err); refused || errors.Is(err, ErrPermissionViolation) {
		c.deleted = true // it never existed
	} else if c.deleted {
		c.deleted = false // the delete may have overtaken the create
		c.discard()
	}
	if err == nil {
		err = c.endErr
	}
	return consumer, err
}

func (src *orderedSource) Resume(reset *ordered.Reset) {
	s := src.sub
	s.mu.Lock()
	defer s.mu.Unlock()
	c := src.current
	if src.life.Err() != nil {
		return
	}
	if reset != nil && src.cfg.OnReset != nil {
		src.announce(reset)
	}
	c.live = true
	s.pending.pushAll(c.early.take())
	c.catchUp()
	s.arrived()
}

// announce queues the call of OnReset. If an earlier one still waits, this
// reset joins it, and the graver reason stays.
func (src *orderedSource) announce(reset *ordered.Reset) {
	s, reason := src.sub, reset.Reason
	if reason == errLinkLost {
		reason = ErrDisconnected
	}
	if earlier := src.untold; earlier != nil {
		earlier.Reason, earlier.ResumeSequence = graver(earlier.Reason, reason), reset.Next
		return
	}
	src.untold = &OrderedReset{Reason: reason, ResumeSequence: reset.Next}
	s.pending.push(newNote(func() {
		s.mu.Lock()
		untold, closed := src.untold, s.closed
		src.untold = nil
		s.mu.Unlock()
		if !closed {
			src.cfg.OnReset(*untold)
		}
	}))
}

func graver(earlier, later error) error {
	first, wasGone := errors.AsType[*SequencesGoneError](earlier)
	second, isGone := errors.AsType[*SequencesGoneError](later)
	switch {
	case earlier == ErrStreamReplaced || later == ErrStreamReplaced:
		return ErrStreamReplaced
	case wasGone && isGone:
		return &SequencesGoneError{first.Stream, first.First, second.Last}
	case wasGone:
		return earlier
	}
	return later
}

func (src *orderedSource) Retire() {
	s := src.sub
	s.mu.Lock()
	defer s.mu.Unlock()
	// Once stopped, the pending messages are the drain's.
	if c := src.current; c != nil && src.life.Err() == nil {
		c.discard()
		s.pending.discard()
		src.current = nil
	}
}

func (src *orderedSource) stop() {
	src.cancel()
	if c := src.current; c != nil {
		c.discard()
	}
}

func (src *orderedSource) admit(m *Msg) bool {
	c := src.current
	ack, _ := jsapi.ParseAck(m.Reply) // the zero value shows as a gap
	ok := src.engine.Admit(ordered.Delivery{StreamSeq: ack.StreamSeq, ConsumerSeq: ack.ConsumerSeq, Pending: ack.Pending})
	c.judged++
	c.catchUp()
	return ok
}

// discard unsubscribes and deletes the consumer, once.
func (c *pushConsumer) discard() {
	src := c.source
	src.api.nc.routes.remove(&c.route)
	c.early.discard()
	if !c.deleted {
		c.deleted = true
		src.api.deleteConsumer(src.cfg.Stream, c.name, func(err error) { src.deleteDenied.Do(func() { src.Report(err) }) })
	}
}

func (c *pushConsumer) receive(list msgList) {
	src, s := c.source, c.source.sub
	s.mu.Lock()
	defer s.mu.Unlock()
	if src.current != c || c.deleted {
		list.discard()
		return
	}
	src.engine.Heard()
	queue := &c.early
	if c.live {
		queue = &s.pending
	}
	for m := list.pop(); m != nil; m = list.pop() {
		switch backlog := queue.bytes + (queue.count+c.signals.Len())*msgOverhead; {
		case backlog > maxOrderedBacklog:
		case jsapi.IsAck(m.Reply):
			queue.push(m)
			c.arrived++
		case m.status == wire.StatusControl:
			c.noteSignal(m)
		}
	}
	if c.live {
		c.catchUp()
		s.arrived()
	}
}

func (c *pushConsumer) noteSignal(m *Msg) {
	sig := signal{after: c.arrived, flowReply: m.Reply}
	if m.Reply == "" {
		var consumerErr, streamErr error
		sig.lastConsumer, consumerErr = strconv.ParseUint(m.Header.Get("Nats-Last-Consumer"), 10, 64)
		sig.lastStream, streamErr = strconv.ParseUint(m.Header.Get("Nats-Last-Stream"), 10, 64)
		sig.heartbeat = consumerErr == nil && streamErr == nil
		sig.flowReply = m.Header.Get("Nats-Consumer-Stalled") // repeats a request that may have been lost
	}
	// A paused reader hears the same heartbeat again and again.
	if waiting := c.signals.Items(); len(waiting) > 0 {
		if last := &waiting[len(waiting)-1]; last.after == sig.after && last.heartbeat && sig.heartbeat {
			*last = sig
			return
		}
	}
	c.signals.Push(sig)
}

// catchUp acts on the signals that the application has reached. Flow control is
// answered only while the pending limits are met, which is how they take effect.
func (c *pushConsumer) catchUp() {
	src := c.source
	for c.signals.Len() > 0 && c.signals.Items()[0].after <= c.judged {
		sig := c.signals.Pop()
		if sig.heartbeat {
			src.engine.Heartbeat(sig.lastConsumer, sig.lastStream, sig.flowReply == "")
		}
		if wire.IsSubject(sig.flowReply) {
			c.flowReply = sig.flowReply
		}
	}
	if c.flowReply != "" && src.sub.within(amount{}) {
		// Without a link the consumer is done for anyway.
		_ = src.api.nc.out.publishOwn(&wire.Pub{Subject: c.flowReply})
		c.flowReply = ""
	}
}

func (c *pushConsumer) ended(err error) {
	src := c.source
	src.sub.mu.Lock()
	defer src.sub.mu.Unlock()
	if src.current != c {
		return
	}
	if err == ErrDisconnected {
		err = errLinkLost
	}
	c.endErr = err
	src.engine.Break(err)
}
