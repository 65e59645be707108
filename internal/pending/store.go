package pending

import (
	"iter"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/slab"
	"github.com/hawser/hawser/internal/view"
)

// A store keeps the messages of a Queue, as values of some type or as views.
type store interface {
	push(m *core.Msg, size Size)
	// pop makes the oldest message the current one, until the next pop or idle.
	pop() Size
	idle()
	hasHandler() bool
	// handle calls the handler with the current message. It alone needs no lock.
	handle()
	replies() iter.Seq[string]
	// clear leaves the current message alone.
	clear()
}

// A Builder knows the type in which the application gets its messages.
type Builder[M any] interface {
	// Build fills m, which is zero. It is called under the queue's lock.
	Build(m *M, from *core.Msg)
	Reply(m *M) string
}

// QueueOf is a Queue of messages of type M. It needs Init, and then Open.
type QueueOf[M any] struct {
	Queue
	list list[M]
	ch   chan *M
}

// Init gives q the default limits.
func (q *QueueOf[M]) Init(owner Owner, builder Builder[M]) {
	q.owner = owner
	if q.store == nil {
		q.store = &q.list
	}
	q.list.builder = builder
	q.Limit, q.MemoryPerByte = Amount{core.PendingMsgsLimit, core.PendingBytesLimit}, 2
}

// SetHandler has the delivery loop call handler with each message.
func (q *QueueOf[M]) SetHandler(handler func(*M)) { q.list.handler = handler }

// SetViewHandler has the delivery loop lend each message to handler.
func (q *QueueOf[M]) SetViewHandler(origin view.Origin, handler func(*view.Msg)) {
	q.store = &views{queue: &q.Queue, origin: origin, handler: handler}
}

// SetChannel sends each message to ch at once, and drops those that find it full. nil undoes that.
func (q *QueueOf[M]) SetChannel(ch chan *M) {
	q.ch, q.send = ch, nil
	if ch == nil {
		return
	}
	q.send = func(m *core.Msg) bool {
		select {
		case ch <- &q.list.newEntry(m, q.slow).msg:
			return true
		default:
			return false
		}
	}
}

// CurrentSize returns the size of the message that the handler has, which alone may call it.
func (q *QueueOf[M]) CurrentSize() Size { return q.list.current.size() }

// ForgetSlab lets go of the memory that the next messages would share with the last ones,
// which it keeps alive. Only the goroutine that adds messages may call it, and needs no lock.
func (q *QueueOf[M]) ForgetSlab() { q.list.slab = slab.Slab[entry[M]]{} }

// MsgsLocked yields the messages that wait, oldest first, in a form that may be kept.
func (q *QueueOf[M]) MsgsLocked(yield func(*M) bool) {
	if lent, ok := q.store.(*views); ok {
		for v := range lent.records.All {
			kept, _ := v.Copy() // it has no header if that is malformed
			if !yield(&q.list.newEntry(&kept, true).msg) {
				return
			}
		}
	}
	for e := q.list.head; e != nil && yield(&e.msg); e = e.next {
	}
}

// Small messages are cut from slabs, which are never reused, so that a message belongs to its
// user. Keeping one keeps its slab mates. The count just fills an allocator class with long
// spans, which halves the collector's sweeping.
const (
	SmallBody   = 512
	MaxSlabMsgs = 29
)

// New returns a zero value in which to keep m.
func New[T any](from *slab.Slab[T], m *core.Msg) *T {
	if m.BodyLen > SmallBody {
		return new(T)
	}
	return from.New(MaxSlabMsgs)
}

// A list is linked through its entries, so that an empty one holds no memory but its slab.
type list[M any] struct {
	builder             Builder[M]
	handler             func(*M)
	head, tail, current *entry[M]
	slab                slab.Slab[entry[M]]
}

type entry[M any] struct {
	msg           M
	next          *entry[M]
	bytes, memory int32
}

func (e *entry[M]) size() Size { return Size{Amount{1, int(e.bytes)}, int(e.memory)} }

func (l *list[M]) newEntry(m *core.Msg, alone bool) (e *entry[M]) {
	if alone {
		e = new(entry[M])
	} else {
		e = New(&l.slab, m)
	}
	l.builder.Build(&e.msg, m)
	return e
}

func (l *list[M]) push(m *core.Msg, size Size) {
	e := l.newEntry(m, false)
	e.bytes, e.memory = int32(size.Bytes), int32(size.Memory)
	if l.tail == nil {
		l.head = e
	} else {
		l.tail.next = e
	}
	l.tail = e
}

// unlink keeps the oldest entry from holding all later ones alive.
func (l *list[M]) unlink() *entry[M] {
	e := l.head
	l.head, e.next = e.next, nil
	if l.head == nil {
		l.tail = nil
	}
	return e
}

func (l *list[M]) pop() Size {
	l.current = l.unlink()
	return l.current.size()
}

func (l *list[M]) idle()            { l.current = nil }
func (l *list[M]) hasHandler() bool { return l.handler != nil }
func (l *list[M]) handle()          { l.handler(&l.current.msg) }

func (l *list[M]) clear() {
	for l.head != nil {
		l.unlink()
	}
}

func (l *list[M]) replies() iter.Seq[string] {
	return func(yield func(string) bool) {
		for e := l.head; e != nil && yield(l.builder.Reply(&e.msg)); e = e.next {
		}
	}
}

// views keeps borrowed messages in pooled memory.
type views struct {
	queue   *Queue
	origin  view.Origin
	handler func(*view.Msg)
	records view.Queue
	current *view.Msg
}

func (v *views) push(m *core.Msg, _ Size) { v.records.Push(m) }
func (v *views) idle()                    { v.records.Recycle() }
func (v *views) hasHandler() bool         { return true }
func (v *views) handle()                  { v.current.Lend(v.origin, v.handler) }
func (v *views) clear()                   { v.records.Clear() }

func (v *views) pop() Size {
	v.current = v.records.Pop()
	bytes, memory := v.current.Sizes()
	if v.queue.CountsSubjects {
		bytes = v.current.Size()
	}
	return Size{Amount{1, bytes}, memory}
}

func (v *views) replies() iter.Seq[string] {
	return func(yield func(string) bool) {
		for m := range v.records.All {
			if !yield(string(m.Reply())) {
				return
			}
		}
	}
}
