package consume

import (
	"errors"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/ordered"
)

// orderedFilter admits the messages of one of a Feed's consumers, once each and in order.
type orderedFilter struct {
	push   push
	feed   *Feed
	stream *ordered.Stream // may be nil

	// Guarded by the queue's lock.
	live   bool         // its inbox is subscribed to
	endErr error        // why that has ended
	acks   *orderedAcks // nil unless it is an interest stream
}

// acceptsLocked bounds the backlog in memory, and what it refuses shows as a gap. Flow
// control does not bound it, since a server counts neither subjects nor decoded headers.
func (d *orderedFilter) acceptsLocked(msgs []core.Msg) bool {
	f := d.feed
	if f.current != d || !d.live {
		return false
	}
	f.engine.Heard()
	const least = core.PendingBytesLimit // less would not fit the server's window
	backlog := f.queue.WaitingLocked()
	for i := range msgs {
		backlog.Memory += int(msgs[i].Memory)
	}
	return backlog.Msgs == 0 || backlog.Memory/2 <= max(f.queue.Limit.Bytes, least)
}

// admitLocked first queues the calls that are due ahead of m.
func (d *orderedFilter) admitLocked(m *core.Msg) bool {
	f := d.feed
	f.markCaughtUpLocked()
	ack, stored := api.ParseAck(m.Reply)
	if !stored || !f.engine.Admit(ordered.DeliveryOf(m, &ack, d.stream)) {
		return false
	}
	if f.engine.HasGone() {
		f.markGoneLocked(ack.StreamSeq)
	}
	f.passed = ack.StreamSeq
	f.lastReset, f.lastPassed = nil, nil
	f.unsent.Store(ack.Pending)
	if d.acks != nil {
		d.acks.last = m.Reply
	}
	return true
}

func (d *orderedFilter) heartbeatLocked(beat api.Heartbeat) {
	d.feed.markCaughtUpLocked()
	d.feed.engine.Heartbeat(beat.LastConsumer, beat.LastStream, stateOf(d.feed.inOrder, beat.Stalled == ""))
	d.feed.announceLocked()
}

func (d *orderedFilter) endReadLocked() {
	d.feed.markCaughtUpLocked()
	if d.acks != nil {
		d.acks.endRead(d.feed.queue.ArrivedLocked())
	}
}

// advanceLocked follows each step of the application.
func (d *orderedFilter) advanceLocked() {
	d.push.advanceLocked()
	if d.acks != nil {
		d.acks.send(d.push.conn, d.feed.queue.HandledLocked())
	}
}

func (d *orderedFilter) ended(err error) {
	d.feed.queue.Lock()
	defer d.feed.queue.Unlock()
	if d.feed.current != d {
		return
	}
	if errors.Is(err, core.ErrDisconnected) {
		err = core.ErrDisconnected
	} else if d.live {
		d.feed.report(err) // the set-up has succeeded, and cannot return it
	}
	d.endErr = err
	d.feed.engine.Break(err)
}
