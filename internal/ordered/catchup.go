package ordered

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

const (
	maxLaps     = 16
	maxRechecks = 2
)

// catchUp finds the end of the initial messages. A pending count of zero shows
// it, but need never come while writers are busy. A count of deliveries does not
// show it: a message that is replaced before its turn moves to the end, and
// another is counted in its place. So it counts in laps, each as long as what
// was pending at its start, and trusts only a lap that has lost no message.
//
// The pending count itself runs low for a moment whenever a message is replaced:
// the server takes the old one off before it adds the new. So an end that is
// found while the stream changes is checked by a new consumer, which counts afresh.
type catchUp struct {
	progress Progress
	inDoubt  bool   // a new consumer has to check the end
	rechecks int    // consumers that were made for that
	exact    bool   // the count at the start of this consumer can be trusted
	laps     int    // that have ended
	left     uint64 // deliveries in this lap
	intact   bool   // this lap has lost no message
	end      uint64 // the stream's last sequence before the first lap; 0 if unknown
	previous uint64 // the stream sequence of the last delivery
}

// opened starts over with a new consumer.
func (c *catchUp) opened(consumer Consumer, before, after *Stream) {
	if c.progress != Behind {
		return
	}
	if c.inDoubt {
		c.rechecks++
	}
	*c = catchUp{left: consumer.Delivered + consumer.Pending, intact: true, rechecks: c.rechecks, exact: c.rechecks > 0}
	if before != nil {
		c.end, c.exact = before.Last, c.exact || before.Last == after.Last
	}
	if c.left == 0 {
		c.reachEnd()
	}
}

func (c *catchUp) reachEnd() {
	if sure := c.exact && c.intact && c.left == 0 && c.laps == 0; sure || c.rechecks == maxRechecks {
		c.progress = CaughtUp
	} else {
		c.inDoubt = true
	}
}

func (c *catchUp) delivered(d Delivery) {
	if c.progress != Behind || c.inDoubt {
		return
	}
	if c.laps == 0 {
		c.intact = d.StreamSeq <= c.end
	} else {
		c.intact = c.intact && d.StreamSeq == c.previous+1
	}
	c.previous = d.StreamSeq
	c.left--
	switch {
	case d.Pending == 0 || c.left == 0 && c.intact:
		c.reachEnd()
	case c.left > 0:
	case c.laps+1 == maxLaps:
		c.progress = Outrun
	default:
		c.laps, c.left, c.intact = c.laps+1, d.Pending, true
	}
}

// idle takes the server's word that it has nothing to send, which is all that
// tells if the last messages were removed before their turn.
func (c *catchUp) idle() {
	if c.progress == Behind {
		c.progress = CaughtUp
	}
}
