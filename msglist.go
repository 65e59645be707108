package hawser

// msgList is a queue linked through its messages, so that handing a whole
// batch over costs the same as one message, and an empty queue holds no memory.
type msgList struct {
	head, tail *Msg
	tally      // of messages; notes do not count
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

// newNote returns an entry that runs f in its turn, in place of a delivery.
func newNote(f func()) *Msg { return &Msg{note: f} }

func (l *msgList) push(m *Msg) {
	if l.tail == nil {
		l.head = m
	} else {
		l.tail.next = m
	}
	l.tail = m
	if m.note == nil {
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
	if m.note == nil {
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

// discard drops the messages and keeps the notes.
func (l *msgList) discard() {
	all := l.take()
	for m := all.pop(); m != nil; m = all.pop() {
		if m.note != nil {
			l.push(m)
		}
	}
}
