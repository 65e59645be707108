package matrix_test

import (
	"fmt"
	"slices"
	"time"

	"github.com/hawser/hawser/jetstream"
)

// A history is all that the oracle knows of a cell's run.
type history struct {
	cell
	generation int        // how often the stream has been created again
	messages   []*message // by id
	state      snapshot   // the latest

	deliveries []delivery // in the order in which the handler finished them
	reports    []report   // whatever the reader said, in any way
	refusal    error      // why the reader did not start
	end        error      // why it ended by itself
	listings   []listing
	markers    []string // the keys that a watcher has said are gone
	waits      []*wait
	slowest    time.Duration // from a publish to its delivery
	observed   []fault       // those that a feature's own check has found
}

// A message is one publish.
type message struct {
	id      int
	key     string // its subject without the prefix
	ballast bool   // it is large
	copied  bool   // it reaches the stream that is read
	matches bool   // it also passes the reader's filter
	fate    fate

	sent       time.Time
	outcome    outcome
	generation int
	sequence   uint64 // in the stream that is read; 0 if the publisher does not say

	afterStart  bool // it was published after the read began
	goneAtStart bool // it was removed before the read began
	optional    bool // it was removed as a read began, so a report is right and so is none
}

func (m *message) String() string {
	return fmt.Sprintf("%d (%s)", m.sequence, m.key)
}

// A fate says when a message is given to stream.remove.
type fate int

const (
	kept fate = iota
	removedBeforeRead
	removedDuringRead
)

// An outcome is what a publisher said of a message.
type outcome int

const (
	unknown outcome = iota
	stored
	notStored
)

// A snapshot says which sequences a stream holds.
type snapshot struct {
	jetstream.StreamState
	generation int
}

// holds is also true of a message that is newer than the snapshot, so an old one hides no fault.
func (s snapshot) holds(m *message) bool {
	if m.generation != s.generation {
		return m.generation > s.generation
	}
	return m.sequence > s.LastSeq || s.holdsSequence(m.sequence)
}

func (s snapshot) holdsSequence(n uint64) bool {
	return s.Msgs > 0 && s.FirstSeq <= n && n <= s.LastSeq && !slices.Contains(s.Deleted, n)
}

type delivery struct {
	id       int
	sequence uint64
}

type report struct {
	err        error
	generation int // of the stream at that time
}

// A listing is one list of a bucket's keys.
type listing struct {
	published int // how many messages there were at the call
	keys      []string
	err       error
}

// A wait is one call of CatchUp or WaitFor.
type wait struct {
	published int // how many messages there were at the call
	returned  bool
	handled   int // how many deliveries there were at its return
	err       error
}
