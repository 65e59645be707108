// Package outq holds a connection's outbound frames from the moment they are
// encoded until the server has confirmed them.
//
// A frame's place is a byte position that only ever grows:
//
//	confirmed, written <= taken <= end
//
// Frames are stored whole in pooled chunks, with no index: they are decoded
// again only after a failure. A Queue does no I/O and no locking.
package outq

import (
	"cmp"
	"iter"
	"slices"

	"github.com/hawser/hawser/internal/fifo"
	"github.com/hawser/hawser/internal/wire"
)

// maxBatch ends a batch at the next chunk boundary, so that waiting publishers
// see room appear steadily.
const maxBatch = 1 << 20

// Span is the place of one frame.
type Span struct{ Start, End int64 }

// Queue is the outbound queue. The zero value is empty.
type Queue struct {
	chunks fifo.Queue[*chunk]
	tail   *chunk // the last of chunks, or nil

	confirmed int64 // the server has processed everything before this
	written   int64 // the socket has accepted everything before this
	taken     int64 // a write may be reading everything before this
	end       int64

	withdrawn []Span           // frames to leave out, in order, none before written
	marks     fifo.Queue[mark] // of unconfirmed frames
}

// Mark distinguishes publishes that look alike on the wire. Most have none.
type Mark uint8

// The marks of a frame.
const (
	LinkBound Mark = iota + 1 // useless on any later link
	Request                   // its caller waits, and receives its outcome
)

type mark struct {
	start int64
	mark  Mark
}

// End returns the position after the last frame.
func (q *Queue) End() int64 { return q.end }

// Taken returns the position after the last frame given to a write.
func (q *Queue) Taken() int64 { return q.taken }

// Confirmed returns the position up to which the server has confirmed.
func (q *Queue) Confirmed() int64 { return q.confirmed }

// Unsent returns the number of bytes that no write has taken.
func (q *Queue) Unsent() int { return int(q.end - q.taken) }

// Retained returns the number of bytes that are not confirmed, sent or not.
func (q *Queue) Retained() int { return int(q.end - q.confirmed) }

// Extend adds a frame of n bytes and returns an empty slice of that capacity,
// to which the caller must append exactly the frame.
func (q *Queue) Extend(n int) []byte {
	c := q.tail
	if c == nil || cap(c.buf)-len(c.buf) < n {
		c = newChunk(q.end, n)
		q.chunks.Push(c)
		q.tail = c
	}
	used := len(c.buf)
	c.buf = c.buf[:used+n]
	q.end += int64(n)
	return c.buf[used : used : used+n]
}

// MarkNewest marks the newest frame, which has n bytes, and returns its place.
func (q *Queue) MarkNewest(n int, m Mark) Span {
	s := Span{q.end - int64(n), q.end}
	q.marks.Push(mark{s.Start, m})
	return s
}

// Withdraw keeps a frame from being written, if no write has taken it yet, and
// reports whether it could.
func (q *Queue) Withdraw(s Span) bool {
	if s.Start < q.taken {
		return false
	}
	i, _ := slices.BinarySearchFunc(q.withdrawn, s, func(a, b Span) int { return cmp.Compare(a.Start, b.Start) })
	q.withdrawn = slices.Insert(q.withdrawn, i, s)
	return true
}

// Take appends the next batch of whole frames to batch. Its memory stays valid
// until Wrote, which must come before the next Take.
func (q *Queue) Take(batch [][]byte) [][]byte {
	chunks := q.chunks.Items()
	first := len(chunks)
	for first > 0 && chunks[first-1].end() > q.taken {
		first--
	}
	skip := q.withdrawn
	for _, c := range chunks[first:] {
		for len(skip) > 0 && skip[0].Start < c.end() {
			batch = c.appendRange(batch, q.taken, skip[0].Start)
			q.taken, skip = skip[0].End, skip[1:]
		}
		batch = c.appendRange(batch, q.taken, c.end())
		q.taken = c.end()
		if q.taken-q.written >= maxBatch {
			break
		}
	}
	return batch
}

// Wrote records that the socket accepted the first n bytes of the batch. A
// short count is the end of the link: only Salvage may follow.
func (q *Queue) Wrote(n int64) {
	q.written += n
	for len(q.withdrawn) > 0 && q.withdrawn[0].Start <= q.written && q.withdrawn[0].End <= q.taken {
		q.written += q.withdrawn[0].End - q.withdrawn[0].Start
		q.withdrawn = q.withdrawn[1:]
	}
	q.taken = q.written
	q.recycle()
}

// Confirm records that the server has processed everything before pos.
func (q *Queue) Confirm(pos int64) {
	q.confirmed = pos
	for q.marks.Len() > 0 && q.marks.Items()[0].start < pos {
		q.marks.Pop()
	}
	q.recycle()
}

// recycle waits for Wrote as well, since a PONG can overtake a write's return.
func (q *Queue) recycle() {
	done := min(q.confirmed, q.written)
	for q.chunks.Len() > 0 && q.chunks.Items()[0].end() <= done {
		q.chunks.Pop().release()
	}
	if q.chunks.Len() == 0 {
		q.tail = nil
	}
}

// Frame is an unconfirmed frame.
type Frame struct {
	wire.Frame
	Span    Span
	Mark    Mark
	Begun   bool // some of it may have reached the server
	Written bool // all of it may have
}

// Frames yields the unconfirmed frames in order, withdrawn ones included.
func (q *Queue) Frames() iter.Seq[*Frame] {
	return func(yield func(*Frame) bool) {
		marks := q.marks.Items()
		var f Frame
		for _, c := range q.chunks.Items() {
			for pos := max(c.start, q.confirmed); pos < c.end(); pos = f.Span.End {
				f.Frame = wire.FirstFrame(c.buf[pos-c.start:])
				f.Span = Span{pos, pos + int64(len(f.Raw))}
				f.Begun, f.Written = pos < q.taken, f.Span.End <= q.taken
				f.Mark = 0
				if len(marks) > 0 && marks[0].start == pos {
					f.Mark, marks = marks[0].mark, marks[1:]
				}
				if !yield(&f) {
					return
				}
			}
		}
	}
}

// Salvage empties q and returns a queue with its former content, whose memory
// is left to the garbage collector: a stuck write may still be reading it.
func (q *Queue) Salvage() *Queue {
	old := *q
	*q = Queue{confirmed: old.end, written: old.end, taken: old.end, end: old.end}
	return &old
}
