package hawser

import (
	"math"
	"math/bits"
	"sync/atomic"
)

// The default limits on what may wait in a subscription. For messages, a sync
// subscription uses [SyncQueueLen] instead.
const (
	DefaultSubPendingMsgsLimit  = 500_000
	DefaultSubPendingBytesLimit = 64 << 20
)

// amount is a number of messages and the bytes of their headers and data.
type amount struct{ msgs, bytes int }

// withinLimitsLocked reports whether the pending messages and more would respect the limits.
func (s *Subscription) withinLimitsLocked(more tally) bool {
	return (s.limit.msgs < 0 || s.pending.count+more.count <= s.limit.msgs) &&
		(s.limit.bytes < 0 || s.pending.bytes+more.bytes <= s.limit.bytes) &&
		s.pending.fits(more, memoryLimit(s.limit.bytes))
}

// withQueue runs f under the lock of an open subscription that has a queue.
func (s *Subscription) withQueue(f func()) error {
	if err := s.lockOpen(); err != nil {
		return err
	}
	defer s.mu.Unlock()
	if s.kind == ChanSubscription {
		return ErrTypeSubscription
	}
	f()
	return nil
}

func (s *Subscription) readAmount(read func() amount) (int, int, error) {
	a := amount{-1, -1}
	err := s.withQueue(func() { a = read() })
	return a.msgs, a.bytes, err
}

// Pending returns how many messages wait or are in the handler, and their bytes. For
// [Conn.Handle], and for the limits, only those count that wait.
// Like the other methods about the queue, it fails for a channel subscription.
func (s *Subscription) Pending() (int, int, error) {
	return s.readAmount(func() amount {
		if s.kind == PullSubscription {
			return s.leftovers()
		}
		return s.unfinishedLocked()
	})
}

func (s *Subscription) unfinishedLocked() amount {
	return amount{s.pending.count + s.handling.msgs, s.pending.bytes + s.handling.bytes}
}

// QueuedMsgs returns the first result of [Subscription.Pending].
func (s *Subscription) QueuedMsgs() (int, error) {
	msgs, _, err := s.Pending()
	return msgs, err
}

// MaxPending returns the most messages and bytes that have been pending.
func (s *Subscription) MaxPending() (int, int, error) {
	return s.readAmount(func() amount { return s.peak })
}

// ClearMaxPending sets what [Subscription.MaxPending] returns back to zero.
func (s *Subscription) ClearMaxPending() error { return s.withQueue(func() { s.peak = amount{} }) }

// PendingLimits returns the limits on pending messages and bytes.
func (s *Subscription) PendingLimits() (int, int, error) {
	return s.readAmount(func() amount { return s.limit })
}

// SetPendingLimits sets the limits on pending messages and bytes; negative for
// none. A message beyond them is dropped and reported as [ErrSlowConsumer]. An
// ordered subscription drops nothing, and holds the server back instead.
//
// The bytes are those of headers and data. Pending messages are also held to
// twice that limit in memory, subjects and decoded headers included, or to
// 1 MiB if that is more.
func (s *Subscription) SetPendingLimits(msgLimit, bytesLimit int) error {
	var invalid error
	if err := s.withQueue(func() {
		if msgLimit == 0 || bytesLimit == 0 {
			invalid = ErrInvalidArg
			return
		}
		s.limit = amount{msgLimit, bytesLimit}
	}); err != nil {
		return err
	}
	return invalid
}

// Delivered returns how many messages have been handed over.
func (s *Subscription) Delivered() (int64, error) {
	if err := s.lockOpen(); err != nil {
		return -1, err
	}
	defer s.mu.Unlock()
	return s.delivered, nil
}

// Dropped returns how many messages were dropped because the subscription was full.
func (s *Subscription) Dropped() (int, error) {
	if err := s.lockOpen(); err != nil {
		return -1, err
	}
	defer s.mu.Unlock()
	return s.dropped, nil
}

// msgList is a queue linked through its messages, so that handing a whole
// batch over costs the same as one message, and an empty queue holds no memory.
type msgList struct {
	head, tail *Msg
	tally      // of messages; callbacks do not count
}

// A tally counts messages, the bytes of their headers and data, and their heap.
type tally struct{ count, bytes, footprint int }

func tallyOf(m *Msg) tally { return tally{1, int(m.size), m.footprint()} }

func (t *tally) add(more tally) {
	t.count += more.count
	t.bytes += more.bytes
	t.footprint += more.footprint
}

func (t *tally) subtract(less tally) {
	t.count -= less.count
	t.bytes -= less.bytes
	t.footprint -= less.footprint
}

// newCallback returns an entry that runs f in its turn, in place of a delivery.
func newCallback(f func()) *Msg { return &Msg{callback: f} }

func (l *msgList) push(m *Msg) {
	if l.tail == nil {
		l.head = m
	} else {
		l.tail.next = m
	}
	l.tail = m
	if m.callback == nil {
		l.add(tallyOf(m))
	}
}

func (l *msgList) pushAll(other msgList) {
	if other.head == nil {
		return
	}
	if l.tail == nil {
		l.head = other.head
	} else {
		l.tail.next = other.head
	}
	l.tail = other.tail
	l.add(other.tally)
}

// pop returns nil if the list is empty. It unlinks the entry, which would
// otherwise keep all later ones alive.
func (l *msgList) pop() *Msg {
	m := l.head
	if m == nil {
		return nil
	}
	if l.head, m.next = m.next, nil; l.head == nil {
		l.tail = nil
	}
	if m.callback == nil {
		l.subtract(tallyOf(m))
	}
	return m
}

// take empties l and returns its former content.
func (l *msgList) take() msgList {
	all := *l
	*l = msgList{}
	return all
}

// discard drops the messages and keeps the callbacks.
func (l *msgList) discard() {
	all := l.take()
	for m := all.pop(); m != nil; m = all.pop() {
		if m.callback != nil {
			l.push(m)
		}
	}
}

// minMemoryLimit keeps a small pending limit from being used up by the overhead
// of its messages.
const minMemoryLimit = 1 << 20

// memoryLimit returns the heap that messages may take under a limit on the
// bytes of their headers and data, which is negative for none.
func memoryLimit(bytesLimit int) int {
	if bytesLimit < 0 || bytesLimit > math.MaxInt/2 {
		return math.MaxInt
	}
	return max(2*bytesLimit, minMemoryLimit)
}

// footprint returns the heap that a received message takes, or a little more.
func (m *Msg) footprint() int {
	return int(atomic.LoadUint32(&m.state)&stateFootprint) << m.footprintShift()
}

// The unit grows with the message, so that the figure fits into a Msg's padding.
func (m *Msg) footprintShift() int { return 3 + bits.Len32(uint32(m.size)>>10) }

// fits reports whether l may take more memory. An empty list takes any one
// message, or else one with a large header might never be delivered.
func (l *msgList) fits(more tally, limit int) bool {
	return l.footprint+more.footprint <= limit || l.count+more.count <= 1
}
