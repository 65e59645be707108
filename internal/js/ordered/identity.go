package ordered

import "time"

// clockSkew is how far the clocks of a stream's leaders may differ without its
// messages seeming to be out of order.
const clockSkew = 500 * time.Millisecond

// A mark is a sequence that a stream has used, and when.
type mark struct {
	sequence uint64
	unixNano int64 // 0 if unknown
}

func endOf(s *Stream) mark {
	if s.LastTime.IsZero() {
		return mark{sequence: s.Last}
	}
	return mark{s.Last, s.LastTime.UnixNano()}
}

// identity is what distinguishes the stream that is being read from another of its name.
//
// The creation time does not: servers before 2.15 change it in routine restarts
// and updates, and a memory stream in a cluster starts over without changing it.
// So it decides only where the messages leave the question open.
type identity struct {
	created time.Time // zero until the stream has been seen
	end     mark      // its last message at that look
	handed  mark      // the last message that was handed over
}

type likeness uint8

const (
	same    likeness = iota
	shorter          // it has the same old messages, but not all that were read
	other
)

// compare says whether s continues the stream that was read up to position.
func (id *identity) compare(s *Stream, position uint64) likeness {
	if id.created.IsZero() {
		return same
	}
	recreated, skew := !s.Created.Equal(id.created), time.Duration(0)
	if !recreated && s.Replicated() {
		skew = clockSkew
	}
	holdsOld := false
	for _, m := range []mark{id.end, id.handed} {
		if m.unixNano == 0 || s.FirstTime.IsZero() || s.First > m.sequence {
			continue
		}
		if s.FirstTime.UnixNano() > m.unixNano+int64(skew) {
			return other // what was stored before the mark cannot be newer than it
		}
		holdsOld = true
	}
	// A position beyond the end was only asked for, and proves nothing.
	switch read := max(id.handed.sequence, min(id.end.sequence, position)); {
	case s.Last < read && holdsOld:
		return shorter
	case s.Last < read:
		return other
	case !recreated, holdsOld:
		return same
	case s.CreatedDrifts && read > 0 && s.First == read+1:
		return same // it goes on exactly where reading stopped
	case !s.FirstTime.IsZero() && s.FirstTime.Before(s.Created):
		return same // a stream cannot be younger than its messages
	}
	return other
}

// mayHaveLostTail reports whether only the last message handed over can show
// that s has not lost it in a crash or a restore, and used its sequence again.
func (id *identity) mayHaveLostTail(s *Stream) bool {
	return id.handed.unixNano != 0 && s.First <= id.handed.sequence && endOf(s) != id.handed && endOf(s) != id.end
}
