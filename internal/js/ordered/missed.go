package ordered

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/hawser/hawser/internal/js/api"
)

// Gone is a run of sequences in which the reader has missed messages, or may have.
type Gone = api.Gone

const (
	// maxCounts bounds the counts of consumers that were replaced before they had caught up.
	maxCounts = 4
	// unknownEnd ends a count until a look has found its end, and a suspect run until the cursor has moved.
	unknownEnd = math.MaxUint64
)

// missed decides what a stream has removed ahead of its reader. It is pure state.
//
// A server passes over removed messages in silence, so all that shows is a jump in the
// stream sequence. Jumps also come from a filter, from messages that were gone before the
// read began, and from those that later ones have replaced. There are three proofs of a loss:
//
//   - The jump lies where each sequence had a message for this reader.
//   - So many messages were pending up to a sequence, and they can no longer all come.
//   - The pending count falls by more than one. New messages can hide that.
//
// A server can go on counting a message that was removed just as its consumer passed it. So a
// filtered reader makes a new consumer, and checks the last two proofs against the stream info.
//
// Without a proof, messages may be lost if the stream's front has passed a reader that held
// its consumer back, or had none.
type missed struct {
	unfiltered bool
	stream     *Stream // when the consumer was made; nil before that, or if stream info is denied
	holesUntil uint64  // jumps up to here may be older than the read
	trimmedTo  uint64  // a first jump up to here is what limits removed during the set-up
	covered    uint64  // a report covers all up to here

	delivered uint64
	counts    []count
	firstJump uint64 // since there were no counts

	pending     uint64 // as the last delivery gave it; 0 if that proves nothing
	pendingFrom uint64 // the sequence after that delivery
	countable   bool   // the consumer's pending count falls only by deliveries and losses
	overcounts  bool   // but it may be too high until it has been 0
	fell        bool   // it has proved a loss, which only a look at the stream can place
	fellCovered bool   // likewise, but the loss may be among those that are covered
	unconfirmed Gone   // what it has proved and placed, for that look to confirm

	unreadSince time.Time // each unread message was stored after this; kept only with a MaxAge
	suspect     Gone      // the jump after the reader has held its consumer back, for the next look to judge
	suspectAged bool      // it was old enough for MaxAge
}

// A count says that delivered must reach total by the stream sequence last.
type count struct{ last, total uint64 }

// Join returns a run that covers a and b, either of which may be empty.
func Join(a, b Gone) Gone {
	if a == (Gone{}) || b == (Gone{}) {
		return cmp.Or(a, b)
	}
	return Gone{First: min(a.First, b.First), Last: max(a.Last, b.Last), Uncertain: a.Uncertain && b.Uncertain}
}

// isDense reports whether a jump can come from nothing but a removal.
func (m *missed) isDense() bool { return m.unfiltered && !m.stream.Mirror && !m.stream.Replaces }

// isExact reports whether any jump from next on is a loss.
func (m *missed) isExact(next uint64) bool { return m.isDense() && next > m.holesUntil }

// excuseHoles takes what s lacks after its first message for removed before the read began.
func (m *missed) excuseHoles(s *Stream) {
	if s.hasHoles() {
		m.holesUntil = s.Last
	}
}

// needsLeader reports whether c, on a follower of s, may count messages that were gone before the read,
// which would pass for a loss. Each replica expires messages by itself, and removes others a moment late.
func (m *missed) needsLeader(s *Stream, c Consumer) bool {
	removes := s.hasHoles() && !s.Replaces || c.countsTrimmed(s)
	return s.Expires && m.delivered == 0 || removes && m.stream == nil
}

// resume takes a consumer that was to continue at next, of a stream that begins at first.
func (m *missed) resume(c Consumer, s *Stream, next, first uint64, now time.Time) Gone {
	earlier := cmp.Or(m.stream, s)
	m.stream = s
	fell := m.fell && s.Last-s.Messages > earlier.Last-earlier.Messages // or the server has only corrected its count
	gone := m.confirm(m.unconfirmed, s)
	if first > next {
		gone = Join(gone, m.jump(next, first-1))
		fell = fell || c.Pending < m.pending && next > m.covered
		emptied := m.unfiltered && s.Replaces && !s.Mirror && s.Messages == 0 && s.Last > m.holesUntil
		front := Gone{First: max(next, m.trimmedTo+1), Last: first - 1, Uncertain: !emptied}
		if front.First <= front.Last && (emptied || s.mayHaveDropped(earlier, m.isAged(now))) {
			gone = Join(gone, front)
		}
	}
	if fell && !m.isExact(next) {
		gone = Join(gone, m.confirm(m.cover(next, max(next, s.Last)), s))
	}
	// Without a consumer, an interest stream drops whatever is published.
	if (m.fellCovered || s.Interest && c.AfterBreak && !m.isDense()) && s.Last >= next {
		gone = Join(gone, Gone{First: next, Last: s.Last, Uncertain: true})
	}
	if gone != (Gone{}) {
		m.pending = 0
	}
	m.fell, m.fellCovered = false, false
	m.unconfirmed = Gone{}
	return Join(gone, m.judgeSuspect(s, earlier))
}

// postpones keeps a loss that only the pending count shows, and reports whether a new consumer has to confirm it.
func (m *missed) postpones(gone Gone) bool {
	if gone == (Gone{}) || m.unfiltered || !m.countable {
		return false
	}
	m.unconfirmed = gone
	m.covered = max(m.covered, gone.Last)
	return true
}

// confirm returns gone. If s holds every sequence of it, it returns nothing, or at most an uncertain loss.
func (m *missed) confirm(gone Gone, s *Stream) Gone {
	switch {
	case gone == Gone{}, gone.First < s.First, s.hasHoles():
		return gone
	case s.Replicated() && (s.MaxAge > 0 || s.Expires): // the consumer's replica may be the first to expire them
		gone.Uncertain = true
		return gone
	}
	m.covered = min(m.covered, gone.First-1)
	m.pending = 0
	return Gone{}
}

// cover returns a loss somewhere in a run, of which no more is reported.
func (m *missed) cover(first, last uint64) Gone {
	gone := Gone{First: min(first, cmp.Or(m.firstJump, first)), Last: last}
	m.covered = last
	m.counts = nil
	m.firstJump = 0
	return gone
}

// opened takes the pending count that a consumer begins with at next. That of a snapshot
// proves nothing. One that starts beyond its replica's end counts what comes before its start.
func (m *missed) opened(c Consumer, s *Stream, next uint64, inSnapshot bool) {
	pending := max(c.Pending, m.pending) // a replica may lag, or messages may be gone
	if m.unfiltered && s.Replicated() {
		pending = max(pending, s.leastHeldFrom(next)) // even a follower that is current may have yet to store some
	}
	m.stream = s
	m.countable = !inSnapshot && !s.Replaces
	m.overcounts = c.Pending == 0 && (s.Replicated() || next > s.Last+1)
	m.notePending(c.Pending, next)
	if !inSnapshot && next > m.covered && !m.isExact(next) {
		m.addCount(count{s.Last, m.delivered + pending})
	}
}

func (m *missed) addCount(c count) {
	if c.total > m.delivered {
		m.counts = append(m.counts[:min(len(m.counts), maxCounts-1)], c)
	}
}

func (m *missed) notePending(pending, from uint64) {
	m.pending, m.pendingFrom = 0, from
	if m.countable && !m.overcounts {
		m.pending = pending
	}
}

// jump takes sequences that the cursor passes without a delivery, and returns a proven loss.
func (m *missed) jump(first, last uint64) (gone Gone) {
	if trimmed := min(last, m.trimmedTo); trimmed >= first {
		m.discount(first, trimmed)
		first = trimmed + 1
	}
	first = max(first, m.covered+1)
	if first > last {
		return Gone{}
	}
	if m.isExact(last) {
		gone = Gone{First: max(first, m.holesUntil+1), Last: last}
		m.discount(gone.First, last)
	}
	if m.unfiltered && m.stream.onlyRollsUp() && !m.stream.Mirror && last > m.holesUntil {
		m.addCount(count{last, m.delivered + 1}) // which only a rollup can meet
	}
	if len(m.counts) == 0 {
		return gone
	}
	if gone.First != first {
		m.firstJump = cmp.Or(m.firstJump, first)
	}
	if m.stream.Replaces {
		return gone // there the message that takes another's place comes at the end
	}
	// A count that left no room for a jump names exactly what is missing.
	if c := m.counts[0]; m.firstJump == first && last <= c.last && c.total == m.delivered+c.last-first+1 {
		m.discount(first, last)
		m.firstJump = 0
		return Gone{First: first, Last: last}
	}
	return Join(gone, m.checkCounts(last))
}

// discount expects no message from sequences that are accounted for.
func (m *missed) discount(first, last uint64) {
	for i, c := range m.counts {
		if first <= c.last {
			m.counts[i].total -= min(c.total, min(last, c.last)-first+1)
		}
	}
	m.pending -= min(m.pending, last-first+1)
}

// checkCounts returns a loss if a count cannot be met after passed.
func (m *missed) checkCounts(passed uint64) Gone {
	for _, c := range slices.Backward(m.counts) {
		room := c.last - min(c.last, passed)
		if c.total > m.delivered && c.total-m.delivered > room && m.firstJump > 0 {
			m.pending = 0
			return m.cover(m.firstJump, max(m.firstJump, c.last, passed))
		}
	}
	return Gone{}
}

// hold takes the end of a time in which the consumer had to wait for the reader at next.
func (m *missed) hold(next uint64, now time.Time) {
	if m.stream == nil || m.isExact(next) {
		return
	}
	aged := m.isAged(now)
	if aged || m.stream.Capped || m.stream.Expires || m.stream.Replaces {
		m.suspect = Join(m.suspect, Gone{First: max(next, m.trimmedTo+1, m.covered+1), Last: unknownEnd, Uncertain: true})
		m.suspectAged = m.suspectAged || aged
	}
}

// pass moves on from next to the sequence after last, for a delivery or a heartbeat.
func (m *missed) pass(next, last uint64) (gone Gone) {
	if m.stream != nil && last >= next {
		gone = m.jump(next, last)
	}
	if m.suspect.Last == unknownEnd {
		m.suspect.Last = last
		if last < m.suspect.First || gone != (Gone{}) {
			m.suspect, m.suspectAged = Gone{}, false
		}
	}
	return gone
}

// followsExactly takes a delivery that leaves nothing to judge or to count, as most do.
func (m *missed) followsExactly(sequence, next uint64) bool {
	if sequence != next || m.stream == nil || !m.isExact(next) || len(m.counts) > 0 || m.fellCovered || m.suspect.First > 0 {
		return false
	}
	m.delivered++
	m.pending, m.trimmedTo = 0, 0
	return true
}

// deliver takes the first delivery from next on. If it returns false, it has not taken it,
// and a new consumer has to place a loss first.
func (m *missed) deliver(d Delivery, next uint64, now func() time.Time) (_ Gone, taken bool) {
	if m.stream == nil {
		return Gone{}, true
	}
	gone := m.pass(next, d.StreamSeq-1)
	if m.postpones(gone) {
		return Gone{}, false
	}
	fell := d.Pending+1 < m.pending && !m.isExact(max(next, m.covered+1))
	m.fell = fell && next > m.covered
	m.fellCovered = m.fellCovered || fell && !m.fell
	if m.fell || m.fellCovered && d.StreamSeq > m.covered {
		return gone, false
	}
	m.delivered++
	m.overcounts = m.overcounts && d.Pending > 0
	m.notePending(d.Pending, d.StreamSeq+1)
	m.trimmedTo = 0
	if len(m.counts) > 0 {
		for i, c := range m.counts {
			if d.StreamSeq > c.last && m.stream.onlyRollsUp() {
				m.counts[i].total++ // it has taken no other's place
			}
		}
		m.counts = slices.DeleteFunc(m.counts, func(c count) bool { return c.total <= m.delivered || d.RollsUp })
	}
	if len(m.counts) == 0 {
		m.firstJump = 0
	}
	switch {
	case m.stream.MaxAge == 0:
	case d.Pending == 0:
		m.unreadSince = now()
	default:
		m.unreadSince = time.Unix(0, d.UnixNano)
	}
	return gone, true
}

// settle returns a loss if a count that ends by counted is not met, though the cursor has
// passed last, and with it any message that has taken the place of a counted one.
func (m *missed) settle(counted, last uint64) Gone {
	if len(m.counts) == 0 || m.counts[0].last > counted {
		return Gone{}
	}
	gone := m.checkCounts(counted)
	if gone != (Gone{}) && m.stream.Replaces {
		gone.Last = last // a successor may be what is gone
	}
	m.counts = slices.DeleteFunc(m.counts, func(c count) bool { return c.last <= counted })
	return gone
}

// fallsTo takes the pending count of a consumer whose deliveries have all arrived. It
// reports whether a new consumer has to place a loss.
func (m *missed) fallsTo(pending, next uint64) bool {
	m.fell = pending < m.pending && next > m.covered && !m.isExact(next)
	return m.fell
}

// idle takes a consumer's word that it has nothing to send up to last.
func (m *missed) idle(last uint64, now time.Time) Gone {
	gone := m.settle(last, last)
	if first := max(m.pendingFrom, m.covered+1); m.pending > 0 && first <= last {
		gone = Join(gone, Gone{First: first, Last: last, Uncertain: m.pendingFrom <= m.covered})
	}
	m.pending, m.trimmedTo = 0, 0
	m.unreadSince = now
	return gone
}

// isAged reports whether MaxAge may have removed an unread message. It allows for two clocks.
func (m *missed) isAged(now time.Time) bool {
	return m.stream.MaxAge > 0 && now.Sub(m.unreadSince) > m.stream.MaxAge/2
}

// wantsCount reports whether a look could turn the pending messages into a count.
func (m *missed) wantsCount(next uint64) bool {
	return m.pending > 0 && len(m.counts) == 0 && next > m.covered && !m.isExact(next)
}

// beginLook comes before the question, since the stream's end has to be later than the count.
func (m *missed) beginLook(next uint64) {
	if m.wantsCount(next) {
		m.counts = append(m.counts, count{unknownEnd, m.delivered + m.pending})
	}
}

// endLook takes the answer, which is nil if there is none.
func (m *missed) endLook(s *Stream) Gone {
	i := slices.IndexFunc(m.counts, func(c count) bool { return c.last == unknownEnd })
	switch {
	case i < 0:
	case s == nil:
		m.counts = slices.Delete(m.counts, i, i+1)
	default:
		m.counts[i].last = s.Last
	}
	if s == nil {
		return Gone{}
	}
	return m.judgeSuspect(s, m.stream)
}

// judgeSuspect returns the part of the suspect jumps that the front of s has passed.
func (m *missed) judgeSuspect(s, earlier *Stream) Gone {
	gone, aged := m.suspect, m.suspectAged
	m.suspect, m.suspectAged = Gone{}, false
	if gone == (Gone{}) || s.First <= gone.First || !s.mayHaveDropped(earlier, aged) {
		return Gone{}
	}
	gone.Last = min(gone.Last, s.First-1)
	return gone
}
