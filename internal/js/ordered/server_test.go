package ordered_test

import (
	"slices"
	"strings"
	"time"

	"github.com/hawser/hawser/internal/js/ordered"
)

// A stream models a server's. Subjects are single letters, and message n is
// stored at n seconds of Unix time, as far as a start time goes.
type stream struct {
	created  time.Time
	age      int64  // how many streams of its name came before it
	subjects []byte // of every message ever stored, from sequence 1
	trimmed  uint64 // so many are gone from the front
	filter   string // the subjects that its consumers take
	clamps   bool   // it moves a start beyond the end back, as release 2.10 does
}

func (s *stream) last() uint64 { return uint64(len(s.subjects)) }

func (s *stream) state() ordered.Stream {
	state := ordered.Stream{Created: s.created, Last: s.last(), Messages: s.last() - s.trimmed}
	if s.last() > 0 {
		state.First = s.trimmed + 1
	}
	if s.last() > s.trimmed {
		state.FirstTime, state.LastTime = s.storedAt(state.First), s.storedAt(state.Last)
	}
	return state
}

// storedAt is later than the stream's creation, and all messages of those before it.
func (s *stream) storedAt(seq uint64) time.Time { return time.Unix(s.age<<20+int64(seq), 0) }

// matching returns the sequences from first on that pass the filter, trimmed or not.
func (s *stream) matching(first uint64) (seqs []uint64) {
	for seq := first; seq <= s.last(); seq++ {
		if strings.IndexByte(s.filter, s.subjects[seq-1]) >= 0 {
			seqs = append(seqs, seq)
		}
	}
	return seqs
}

func (s *stream) superseded(seq uint64) bool {
	return slices.Contains(s.subjects[seq:], s.subjects[seq-1])
}

// A selection is the messages that a start position stands for: those listed,
// and then all that match from a sequence on.
type selection struct {
	listed []uint64
	from   uint64
}

func (s *stream) selected(sel selection) []uint64 {
	return slices.Concat(sel.listed, s.matching(sel.from))
}

func (s *stream) resolve(at ordered.Position) selection {
	first, end := s.trimmed+1, s.last()+1
	stored := s.matching(first)
	switch at.Policy {
	case ordered.FromNew:
		return selection{from: end}
	case ordered.FromLast:
		if len(stored) == 0 {
			return selection{from: end}
		}
		return selection{from: stored[len(stored)-1]}
	case ordered.FromLastPerSubject:
		return selection{listed: slices.DeleteFunc(stored, s.superseded), from: end}
	case ordered.FromTime:
		return selection{from: min(max(uint64(at.Time.Unix()), first), end)}
	case ordered.FromSequence:
		if s.clamps {
			return selection{from: min(max(at.Sequence, first), end)}
		}
		return selection{from: max(at.Sequence, first)}
	}
	return selection{from: first}
}

// A frame is a delivery or a heartbeat on its way to the client.
type frame struct {
	ordered.Delivery
	heartbeat bool
	stalled   bool
	passed    []uint64 // trimmed ahead of the consumer, which says nothing of them
}

type consumer struct {
	stream *stream
	left   selection
	sent   uint64
	dead   bool
	wire   []frame
}

func (c *consumer) cursor() uint64 {
	if len(c.left.listed) > 0 {
		return c.left.listed[0] - 1
	}
	return c.left.from - 1
}

func (c *consumer) info() ordered.Consumer {
	created := c.stream.storedAt(c.stream.last()).Add(time.Millisecond)
	return ordered.Consumer{StreamSeq: c.cursor(), Pending: uint64(len(c.stream.selected(c.left))), Created: created}
}

// send puts the next message on the wire, or a heartbeat if there is none.
func (c *consumer) send() {
	var f frame
	rest := c.stream.selected(c.left)
	for len(rest) > 0 && rest[0] <= c.stream.trimmed {
		f.passed, rest = append(f.passed, rest[0]), rest[1:]
	}
	if len(rest) == 0 {
		c.left = selection{from: max(c.left.from, c.stream.last()+1)}
		f.heartbeat, f.Delivery = true, ordered.Delivery{StreamSeq: c.cursor(), ConsumerSeq: c.sent}
	} else {
		c.sent++
		c.left.listed = slices.DeleteFunc(c.left.listed, func(seq uint64) bool { return seq <= rest[0] })
		c.left.from = max(c.left.from, rest[0]+1)
		f.Delivery = ordered.Delivery{StreamSeq: rest[0], ConsumerSeq: c.sent, Pending: uint64(len(rest) - 1), UnixNano: c.stream.storedAt(rest[0]).UnixNano()}
	}
	c.wire = append(c.wire, f)
}

// stall sends the heartbeat of a consumer that waits for flow control.
func (c *consumer) stall() {
	c.wire = append(c.wire, frame{Delivery: ordered.Delivery{StreamSeq: c.cursor(), ConsumerSeq: c.sent}, heartbeat: true, stalled: true})
}
