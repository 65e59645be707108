package consume

import (
	"errors"
	"sync"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/ordered"
)

// queueDestination takes the messages of one of a Feed's consumers.
type queueDestination struct {
	sync.Locker
	push   push
	feed   *Feed
	stream *ordered.Stream // may be nil

	// Guarded by the lock.
	live   bool         // its inbox is subscribed to
	endErr error        // why that has ended
	acks   *orderedAcks // nil unless it is an interest stream
}

// acceptsLocked bounds the backlog in memory, and what it refuses shows as a gap. Flow
// control does not bound it, since a server counts neither subjects nor decoded headers.
func (d *queueDestination) acceptsLocked(msgs []core.Msg) bool {
	f := d.feed
	if f.current != d || !d.live {
		return false
	}
	f.engine.Heard()
	const least = core.PendingBytesLimit // less would not fit the server's window
	backlog := f.queue.BacklogLocked()
	for i := range msgs {
		backlog.Memory += int(msgs[i].Memory)
	}
	return backlog.Msgs == 0 || backlog.Memory/2 <= max(backlog.BytesLimit, least)
}

func (d *queueDestination) deliverLocked(m *core.Msg) {
	f := d.feed
	ack, stored := api.ParseAck(m.Reply)
	if stored && f.engine.Admit(ordered.DeliveryOf(m, &ack, d.stream)) {
		if f.engine.HasGone() {
			f.markGoneLocked(ack.StreamSeq)
		}
		f.queue.PushLocked(m)
		f.passed, f.lastReset, f.lastPassed = ack.StreamSeq, nil, nil
		f.pending.Store(ack.Pending)
		if d.acks != nil {
			d.acks.last = m.Reply
		}
	}
	f.markCaughtUpLocked()
}

func (d *queueDestination) heartbeatLocked(beat api.Heartbeat) {
	d.feed.engine.Heartbeat(beat.LastConsumer, beat.LastStream, stateOf(d.feed.inOrder, beat.Stalled == ""))
	d.feed.announceLocked()
}

func (d *queueDestination) wakeLocked() {
	if d.acks != nil {
		backlog := d.backlogLocked()
		d.acks.endRead(backlog.Delivered + int64(backlog.Msgs))
	}
	d.feed.queue.WakeLocked()
}

// advanceLocked follows each step of the application.
func (d *queueDestination) advanceLocked() {
	d.push.advanceLocked()
	if d.acks != nil {
		backlog := d.backlogLocked()
		d.acks.send(d.push.conn, backlog.Delivered-int64(backlog.Handling))
	}
}

func (d *queueDestination) backlogLocked() core.Backlog { return d.feed.queue.BacklogLocked() }

func (d *queueDestination) ended(err error) {
	d.Lock()
	defer d.Unlock()
	if d.feed.current != d {
		return
	}
	if errors.Is(err, core.ErrDisconnected) {
		err = core.ErrDisconnected
	} else if d.live {
		d.feed.report(err) // the set-up has succeeded, and cannot tell of it
	}
	d.endErr = err
	d.feed.engine.Break(err)
}
