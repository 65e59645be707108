package ordered

import (
	"context"
	"hash/maphash"
	"time"
)

// Progress says whether the application has been handed what the stream held
// when it began to read. Once it is not Behind, it stays as it is.
type Progress uint8

// The states of progress.
const (
	Behind Progress = iota
	// CaughtUp says that each subject which had a message all the while has had one handed over.
	CaughtUp
	// Outrun says that the reader has stopped gaining on writers who replace messages ahead of it.
	Outrun
)

// maxStalls is how many checks in a row may find the end no nearer.
const maxStalls = 16

var subjectSeed = maphash.MakeSeed()

// subjectCounts counts messages by the hash of their subject.
type subjectCounts map[uint64]uint64

func (s subjectCounts) decrement(hash uint64) {
	if s[hash] > 1 {
		s[hash]--
	} else {
		delete(s, hash)
	}
}

// A Range is a run of stream sequences, both ends included.
type Range struct{ First, Last uint64 }

// catchUp finds the end of the initial messages.
//
// On a quiet stream that is a matter of counting. But a message that is replaced
// before its turn moves to the end, and the server's count of pending messages
// runs low meanwhile. So if the stream has changed, the leader is asked for one of
// two proofs:
//
//   - Where it ends. Each subject's last message has then either been delivered, or lies
//     between the reader and that end. If no sequence in between is skipped, none was
//     missed. That is one small request, but filters and busy subjects can defeat it.
//   - Which subjects it has. The end comes when each of them has been handed over.
type catchUp struct {
	progress Progress
	policy   Policy
	began    bool
	end      uint64 // the stream's last sequence when reading began
	left     uint64 // deliveries that the present consumer began with, and has yet to make
	intact   bool   // it has counted and delivered only what lies before end

	// A start at a sequence leaves subjects out, so there only the server's count
	// can decide, within a number of further deliveries.
	byCount bool
	spare   uint64

	checkDue bool               // the leader is to be asked
	abandon  context.CancelFunc // ends the check that is under way; may be nil
	lapEnd   uint64             // the stream's last sequence at the latest check

	run    Range // the latest deliveries that skipped no sequence
	needed Range // what run must cover to prove the end; empty before the first look

	size    int           // how many messages were handed over
	handed  []uint64      // a hash of each one's subject, until the subjects are first listed
	missing subjectCounts // messages that are still to come; nil until then
	missed  int           // the subjects that were missing at the latest listing
	stalls  int
}

// listingTime estimates how long a server needs to list the subjects. It sorts all of
// them anew for each page.
func (c *catchUp) listingTime() time.Duration {
	const pageSize = 100_000
	return time.Duration(c.size) * time.Duration(1+c.size/pageSize) * time.Microsecond
}

// opened counts anew for a consumer that takes over at next.
func (c *catchUp) opened(consumer Consumer, before, after *Stream, next uint64) {
	if c.progress != Behind {
		return
	}
	if !c.began && before != nil {
		c.end = before.Last
	}
	c.began = true
	c.left, c.spare = consumer.Pending, maxStalls*max(consumer.Pending, maxStalls)
	c.intact, c.byCount = after != nil && after.Last == c.end, after == nil || c.policy == FromSequence
	if !c.byCount && next > c.end {
		c.left = 0
	}
	if c.left == 0 {
		c.countedAll(consumer.Pending)
	}
}

func (c *catchUp) countedAll(pending uint64) {
	switch {
	case c.intact, c.byCount && pending == 0:
		c.finish(CaughtUp)
	case !c.byCount:
		c.checkDue = true
	}
}

func (c *catchUp) finish(p Progress) {
	c.abandonCheck()
	*c = catchUp{progress: p}
}

func (c *catchUp) abandonCheck() {
	if c.abandon != nil {
		c.abandon()
	}
}

// delivered takes each delivery in order. It needs progress to be Behind.
func (c *catchUp) delivered(d Delivery, handed bool) {
	if handed && !c.byCount {
		hash := maphash.String(subjectSeed, d.Subject)
		if c.missing == nil {
			c.handed = append(c.handed, hash)
		}
		c.missing.decrement(hash)
		c.size++
	}
	if d.StreamSeq > c.run.Last+1 {
		c.run.First = d.StreamSeq
	}
	c.run.Last = max(c.run.Last, d.StreamSeq)
	switch {
	case c.hasNeeded():
		c.finish(CaughtUp)
	case c.left > 0:
		c.intact = c.intact && d.StreamSeq <= c.end
		c.left--
		if c.left == 0 {
			c.countedAll(d.Pending)
		}
	case c.byCount && c.spare == 0:
		c.finish(Outrun)
	case c.byCount:
		c.spare--
		c.countedAll(d.Pending)
	case c.missing != nil && len(c.missing) == 0:
		c.finish(CaughtUp)
	case d.StreamSeq >= c.lapEnd:
		c.checkDue = true // what is missing has moved again, or is gone
	}
}

func (c *catchUp) hasNeeded() bool {
	return c.needed != Range{} && c.run.First <= c.needed.First && c.run.Last >= c.needed.Last
}

// looked takes the stream's last sequence, which was asked for after the delivery of reached.
func (c *catchUp) looked(reached, last uint64) {
	if c.progress != Behind {
		return
	}
	last = max(last, c.end) // a new leader may not have applied all yet
	c.needed, c.lapEnd = Range{reached + 1, last}, last
	c.checkDue = c.run.Last >= last
	if c.hasNeeded() {
		c.finish(CaughtUp)
	}
}

// checked takes the subjects that the stream had when it ended at last. Those
// that an earlier check did not miss are new, and are not waited for.
func (c *catchUp) checked(subjects map[string]uint64, last uint64) {
	if c.progress != Behind {
		return
	}
	missing := make(subjectCounts, len(subjects))
	for subject, count := range subjects {
		hash := maphash.String(subjectSeed, subject)
		if c.policy == FromLastPerSubject {
			count = 1
		}
		if c.missing != nil {
			count = min(count, c.missing[hash])
		}
		if count > 0 {
			missing[hash] = count
		}
	}
	for _, hash := range c.handed {
		missing.decrement(hash)
	}
	c.missing, c.handed = missing, nil
	c.lapEnd, c.checkDue = last, false
	switch len(missing) {
	case 0:
		c.finish(CaughtUp)
	case c.missed:
		c.stalled()
	default:
		c.missed, c.stalls = len(missing), 0
	}
}

// stalled counts a check that has brought the end no nearer.
func (c *catchUp) stalled() {
	c.stalls++
	if c.stalls >= maxStalls && c.progress == Behind {
		c.finish(Outrun)
	}
}

// idle takes a consumer's word that it has nothing to send up to lastStream,
// which is the only sign that the last messages were removed before their turn.
func (c *catchUp) idle(lastStream uint64) {
	if c.progress == Behind && lastStream >= c.end {
		c.finish(CaughtUp)
	}
}
