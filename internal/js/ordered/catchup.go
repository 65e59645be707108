package ordered

import "hash/maphash"

// Progress says whether the application has been handed what the stream held
// when it began to read. Once it is not Behind, it stays as it is.
type Progress uint8

// The states of progress.
const (
	Behind Progress = iota
	// CaughtUp says that each subject which had a message all the while has had one handed over.
	CaughtUp
	// Outrun says that for maxLaps writers kept replacing messages ahead of the reader.
	Outrun
)

const maxLaps = 16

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

// catchUp finds the end of the initial messages.
//
// On a quiet stream that is a matter of counting. But a message that is replaced
// before its turn moves to the end, and the server's count of pending messages
// runs low meanwhile. So if the stream has changed, the leader is asked which
// subjects it has, and the end comes when each of them has been handed over.
type catchUp struct {
	progress Progress
	policy   Policy
	began    bool
	end      uint64 // the stream's last sequence when reading began
	left     uint64 // deliveries that the present consumer began with, and has yet to make
	intact   bool   // it has counted and delivered only what lies before end

	// A start at a sequence leaves subjects out, so there only the server's count
	// can tell, within a number of further deliveries.
	byCount bool
	spare   uint64

	handed   []uint64      // a hash of each message's subject, until the first check
	checkDue bool          // the subjects are to be asked for
	missing  subjectCounts // messages that are still to come; nil before the first check
	lapEnd   uint64        // the stream's last sequence at the latest check
	laps     int
}

// opened counts anew for a consumer that takes over at next.
func (c *catchUp) opened(consumer Consumer, before, after *Stream, next uint64) {
	if c.progress != Behind {
		return
	}
	if !c.began && before != nil {
		c.end = before.Last
	}
	c.began, c.left, c.spare = true, consumer.Pending, maxLaps*max(consumer.Pending, maxLaps)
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

func (c *catchUp) finish(p Progress) { *c = catchUp{progress: p} }

// delivered takes each delivery in order. It needs progress to be Behind.
func (c *catchUp) delivered(d Delivery, handed bool) {
	if handed && !c.byCount {
		hash := maphash.String(subjectSeed, d.Subject)
		if c.missing == nil {
			c.handed = append(c.handed, hash)
		}
		c.missing.decrement(hash)
	}
	switch {
	case c.left > 0:
		c.intact = c.intact && d.StreamSeq <= c.end
		if c.left--; c.left == 0 {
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
	c.missing, c.handed, c.lapEnd, c.checkDue = missing, nil, last, false
	if len(missing) == 0 {
		c.finish(CaughtUp)
	}
	c.nextLap()
}

// nextLap counts a check that has not shown the end.
func (c *catchUp) nextLap() {
	if c.laps++; c.laps > maxLaps && c.progress == Behind {
		c.finish(Outrun)
	}
}

// idle takes a consumer's word that it has nothing to send up to lastStream,
// which is all that tells if the last messages were removed before their turn.
func (c *catchUp) idle(lastStream uint64) {
	if c.progress == Behind && lastStream >= c.end {
		c.finish(CaughtUp)
	}
}
