package consume

import (
	"errors"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/ordered"
)

// orderedFilter admits the messages of one of an OrderedPush's consumers, once each and in order.
type orderedFilter struct {
	push   push
	source *OrderedPush
	stream *ordered.Stream // may be nil

	// Guarded by the queue's lock.
	live   bool         // its messages may be admitted
	early  earlyMsgs    // those that have come before that
	endErr error        // why its inbox has ended
	acks   *orderedAcks // nil unless it is an interest stream
}

// acceptsLocked bounds the backlog in memory, and what it refuses shows as a gap. Flow
// control does not bound it, since a server counts neither subjects nor decoded headers.
func (d *orderedFilter) acceptsLocked(msgs []core.Msg) bool {
	o := d.source
	if o.current != d {
		return false
	}
	if !d.live {
		d.early.hold(msgs, o.queue.Copies())
		return false
	}
	o.engine.Heard()
	const least = core.PendingBytesLimit // less would not fit the server's window
	backlog := o.queue.WaitingLocked()
	for i := range msgs {
		backlog.Memory += int(msgs[i].Memory)
	}
	return backlog.Msgs == 0 || backlog.Memory/2 <= max(o.queue.Limit.Bytes, least)
}

// admitLocked first queues the calls that are due ahead of m.
func (d *orderedFilter) admitLocked(m *core.Msg) bool {
	o := d.source
	o.markCaughtUpLocked()
	ack, stored := api.ParseAck(m.Reply)
	if !stored || !o.engine.Admit(ordered.DeliveryOf(m, &ack, d.stream)) {
		return false
	}
	if o.engine.HasGone() {
		o.markGoneLocked(ack.StreamSeq)
	}
	o.passed = ack.StreamSeq
	o.lastReset, o.lastPassed = nil, nil
	o.unsent.Store(ack.Pending)
	if d.acks != nil {
		d.acks.last = m.Reply
	}
	return true
}

func (d *orderedFilter) heartbeatLocked(beat api.Heartbeat) {
	d.source.markCaughtUpLocked()
	d.source.engine.Heartbeat(beat.LastConsumer, beat.LastStream, stateOf(d.source.inOrder, beat.Stalled == ""))
	d.source.announceLocked()
}

func (d *orderedFilter) endReadLocked() {
	d.source.markCaughtUpLocked()
	if d.acks != nil {
		d.acks.endRead(d.source.queue.ArrivedLocked())
	}
}

// advanceLocked follows each step of the application.
func (d *orderedFilter) advanceLocked() {
	d.push.advanceLocked()
	if d.acks != nil {
		d.acks.send(d.push.conn, d.source.queue.HandledLocked())
	}
}

func (d *orderedFilter) ended(err error) {
	d.source.queue.Lock()
	defer d.source.queue.Unlock()
	if d.source.current != d {
		return
	}
	if errors.Is(err, core.ErrDisconnected) {
		err = core.ErrDisconnected
	} else if d.live {
		d.source.report(err) // the set-up has succeeded, and cannot return it
	}
	d.endErr = err
	d.source.engine.Break(err)
}
