package ordered

import "time"

type verdict uint8

const (
	hand   verdict = iota
	skip           // it brings nothing to hand over
	gap            // something earlier is missing
	reopen         // nothing is missing, but this consumer would skip messages
)

// cursor is the place of the application in a stream. It is pure state.
type cursor struct {
	start    Position // repeated until next is known
	next     uint64   // the first stream sequence not handed over; 0 if unknown
	received uint64   // the last consumer sequence seen from the present consumer

	// A last-per-subject snapshot cannot resume by sequence, which would bring
	// superseded values. Its policy is repeated, and what was handed is skipped.
	inSnapshot    bool
	snapshotTaken bool
	snapshotEnd   uint64 // the stream's last sequence just before that
	// The repeated snapshot reaches past snapshotEnd, and there leaves out
	// updates that an unbroken consumer would have delivered. So its consumer
	// is good only up to snapshotEnd.
	lapped bool

	// A server makes a list of a snapshot's messages, and stops at one that has been
	// removed since, until the next is stored. Its heartbeats then look idle.
	listed bool   // the present consumer began with such a list
	onList uint64 // its entries that have yet to come, at most
	quiet  bool   // a heartbeat has come since the last delivery

	catchUp catchUp
	missed  missed
	gone    Gone    // what the last admit or heartbeat has found, until the Engine takes it
	resumes *Resume // nil unless start continues an earlier read
}

func newCursor(start Position, trackProgress bool) cursor {
	c := cursor{start: start, inSnapshot: start.Policy == FromLastPerSubject, catchUp: catchUp{policy: start.Policy}}
	if !trackProgress {
		c.catchUp.finish(CaughtUp)
	}
	if start.Policy == FromSequence {
		c.next = start.Sequence
	}
	return c
}

// position is where the next consumer must start.
func (c *cursor) position() Position {
	if c.inSnapshot || c.next == 0 {
		return c.start
	}
	return Position{Policy: FromSequence, Sequence: c.next}
}

// needsLeader reports whether the next consumer must run where the stream's
// leader does. A follower would work out the start, or count the initial
// messages, from what it has received so far.
func (c *cursor) needsLeader() bool {
	up := &c.catchUp
	return c.position().isRelative() || up.progress == Behind && (!up.began || c.next <= up.end)
}

// needsEnd reports whether fixEnd must come before the next consumer is made.
func (c *cursor) needsEnd() bool {
	return c.start.Policy == FromNew || c.inSnapshot && !c.snapshotTaken
}

// fixEnd takes the stream's last sequence, which divides old from new.
func (c *cursor) fixEnd(last uint64) {
	if c.inSnapshot {
		c.snapshotEnd = last
		return
	}
	// A cluster node that restarts makes its consumers again from their
	// configuration, unseen, and "new" would then mean something else.
	c.start = Position{Policy: FromSequence, Sequence: last + 1}
}

// opened begins on a consumer made at position, and returns what the reader has
// missed. before and after are the stream's state around the
// creation, or nil if it cannot be had.
func (c *cursor) opened(consumer Consumer, before, after *Stream) (gone Gone) {
	c.received = 0
	c.lapped, c.quiet = false, false
	c.listed = c.inSnapshot && consumer.Pending > 0
	c.onList = 0
	if c.listed {
		c.onList = consumer.Pending
	}
	c.catchUp.opened(consumer, before, after, c.next)
	m := &c.missed
	isFirst := m.stream == nil
	switch {
	case c.next == 0:
		// "Last" would mean something else by the next time.
		c.next = max(consumer.StreamSeq+1, c.start.Sequence)
		if before != nil && c.start.Policy == FromFirst {
			c.next = max(c.next, before.First) // a follower may not have trimmed so far yet
		}
		if after != nil {
			c.begin(consumer, before, after)
		}
	case before != nil:
		if isFirst && c.resumes != nil {
			m.holesUntil, m.unreadSince = c.resumes.HolesUntil, c.resumes.Time
			m.addCount(count{c.resumes.HolesUntil, c.resumes.Unread})
		}
		// Nothing has been delivered yet, so what was trimmed up to the start is lost.
		first := max(before.First, min(after.First, consumer.StreamSeq+1))
		gone = m.resume(consumer, after, c.next, first, time.Now())
		c.next = max(c.next, first)
	}
	switch {
	case after == nil:
		m.stream = nil
	case isFirst && c.inSnapshot:
		m.holesUntil = after.Last
	case isFirst && c.resumes == nil:
		m.excuseHoles(after)
	}
	if after != nil {
		m.opened(consumer, after, c.next, c.inSnapshot)
	}
	if c.inSnapshot {
		c.openedSnapshot(consumer, after)
	}
	return gone
}

// begin takes the first consumer of a read that does not start at a sequence.
func (c *cursor) begin(consumer Consumer, before, after *Stream) {
	m := &c.missed
	if after.Trims() {
		m.trimmedTo = after.Last
	}
	m.unreadSince = after.FirstTime
	if consumer.Pending > 0 {
		return
	}
	m.unreadSince = time.Now()
	if c.start.isRelative() && !c.inSnapshot {
		c.next = max(c.next, before.Last+1) // the leader has found nothing to deliver
	}
}

func (c *cursor) openedSnapshot(consumer Consumer, after *Stream) {
	switch {
	case c.snapshotTaken:
		c.lapped = after == nil || after.Last > c.snapshotEnd
	case consumer.Pending == 0:
		c.leaveSnapshot()
	}
	c.snapshotTaken = true
}

func (c *cursor) leaveSnapshot() { c.inSnapshot, c.next = false, max(c.next, c.snapshotEnd+1) }

// admit judges a delivery, and moves past it if it is to be handed over. Only the
// consumer sequence shows a gap: stream sequences skip for valid reasons.
func (c *cursor) admit(d Delivery) verdict {
	if d.ConsumerSeq != c.received+1 {
		return gap
	}
	c.received, c.quiet = c.received+1, false
	c.onList = min(max(c.onList, 1)-1, d.Pending)
	if c.lapped && d.StreamSeq > c.snapshotEnd {
		c.leaveSnapshot()
		return reopen
	}
	switch {
	case c.missed.followsExactly(d.StreamSeq, c.next):
	case d.StreamSeq >= c.next:
		gone, taken := c.missed.deliver(d, c.next, time.Now)
		c.gone = gone
		if !taken {
			c.next = max(c.next, min(d.StreamSeq, gone.Last+1))
			return reopen
		}
	default:
		c.missed.delivered++ // it was counted as pending too
	}
	if c.catchUp.progress == Behind {
		c.catchUp.delivered(d, d.StreamSeq >= c.next)
	}
	if d.Pending == 0 || d.StreamSeq >= c.snapshotEnd {
		c.inSnapshot = false
	}
	if d.StreamSeq < c.next {
		return skip
	}
	c.next = d.StreamSeq + 1
	return hand
}

// heartbeat finds a gap if the server has sent more than was received, or has
// begun to count again. The consumer has also passed all that its filter
// leaves out, up to lastStream.
func (c *cursor) heartbeat(lastConsumer, lastStream uint64, state State) verdict {
	switch onList := c.inSnapshot || c.listed && c.catchUp.progress == Behind; {
	case lastConsumer != c.received:
		return gap
	case state == Delaying, state == Waiting && (onList || c.lapped):
	case state == Waiting:
		return c.passTo(lastStream, c.missed.pass(c.next, lastStream))
	case onList && lastStream < c.snapshotEnd && !c.quiet: // it may have only just begun
		c.quiet = true
	case onList && lastStream < c.snapshotEnd:
		return reopen
	case onList, c.lapped && lastStream > c.snapshotEnd:
		c.leaveSnapshot()
		return reopen
	default:
		c.inSnapshot = false
		jumped := c.missed.pass(c.next, lastStream)
		if c.passTo(lastStream, Join(jumped, c.missed.idle(lastStream, time.Now()))) == reopen {
			return reopen
		}
		c.catchUp.idle(lastStream)
	}
	return skip
}

// passTo moves past last, unless what is gone on the way has to be confirmed first.
func (c *cursor) passTo(last uint64, gone Gone) verdict {
	if c.missed.postpones(gone) {
		return reopen
	}
	c.gone = gone
	c.next = max(c.next, last+1)
	return skip
}

// passed returns the last stream sequence that is dealt with, or 0.
func (c *cursor) passed() uint64 { return max(c.next, 1) - 1 }
