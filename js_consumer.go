package hawser

import (
	"errors"

	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/ordered"
	"github.com/hawser/hawser/internal/wire"
)

// A pushConsumer is one consumer on the server, with an inbox of its own. The
// server sends nothing until that has a subscriber, which keeps a flow control
// window of messages from coming ahead of the replies that set the consumer up.
type pushConsumer struct {
	source *orderedSource
	name   string
	route  route

	// Guarded by the subscription's mu.
	created bool  // the server has said so
	live    bool  // its inbox is subscribed to
	endErr  error // why its inbox has ended
	deleted bool
	flow    api.Flow
}

// discard unsubscribes and deletes the consumer, once.
func (c *pushConsumer) discard() {
	src := c.source
	src.api.nc.routes.remove(&c.route)
	if !c.deleted && !src.deleteDenied.Load() {
		src.api.nc.deleteConsumer(src.api.prefix, src.cfg.Stream, c.name, !c.created, func(err error) {
			if !src.deleteDenied.Swap(true) {
				src.Report(err)
			}
		})
	}
	c.deleted = true
}

func (c *pushConsumer) receive(list msgList) {
	src, s := c.source, c.source.sub
	s.mu.Lock()
	defer s.mu.Unlock()
	if src.current != c || !c.live || c.deleted {
		list.discard()
		return
	}
	src.engine.Heard()
	if !s.pending.fits(list.tally, src.maxBacklog()) && s.pending.count > 0 {
		list.discard()
	} else {
		c.accept(list)
	}
}

func (c *pushConsumer) accept(list msgList) {
	engine, s := c.source.engine, c.source.sub
	for m := list.pop(); m != nil; m = list.pop() {
		// A stored message can carry any status, so the reply subject decides.
		if ack, stored := api.ParseAck(m.Reply); !stored {
			c.control(m)
		} else if engine.Admit(ordered.DeliveryOf(m.Subject, ack)) {
			s.pending.push(m)
		}
		c.source.markCaughtUp()
	}
	c.answerFlowControl()
	s.arrived()
}

// control takes a heartbeat or a flow control request.
func (c *pushConsumer) control(m *Msg) {
	if m.status != wire.StatusControl {
		return
	}
	if beat, ok := api.ParseHeartbeat(m.Header); ok {
		c.source.engine.Heartbeat(beat.LastConsumer, beat.LastStream, beat.Stalled == "")
	}
	s := c.source.sub
	c.flow.Note(m.Reply, m.Header, s.delivered+int64(s.pending.count))
}

// answerFlowControl waits for the pending limits too, which is how they take effect.
func (c *pushConsumer) answerFlowControl() {
	if s := c.source.sub; s.within(tally{}) {
		if reply, due := c.flow.Due(s.delivered); due {
			_ = s.nc.out.PublishOnLink(&wire.Pub{Subject: reply}) // without a link the consumer is done for anyway
		}
	}
}

func (c *pushConsumer) ended(err error) {
	src := c.source
	src.sub.mu.Lock()
	defer src.sub.mu.Unlock()
	if src.current != c {
		return
	}
	if errors.Is(err, ErrDisconnected) {
		err = errLinkLost
	} else if c.live {
		src.Report(err) // the set-up has succeeded, and cannot tell of it
	}
	c.endErr = err
	src.engine.Break(err)
}
