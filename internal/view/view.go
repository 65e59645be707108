// Package view keeps received messages as bytes in pooled memory, and lends them to a
// handler one at a time.
package view

import (
	"encoding/binary"
	"sync"
	"unsafe"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/wire"
)

// Origin is the subscription or consumer that lends a Msg. Each face knows its own.
type Origin interface{ Lends() }

// Msg is hawser.MsgView, where its methods are described.
type Msg struct {
	subject, reply, header, data []byte
	from                         Origin
	settled                      bool
	expired                      bool //nolint:unused // but for the race detector
}

// Of returns a view of a message that has been decoded.
func Of(m *core.Msg) *Msg {
	return &Msg{subject: []byte(m.Subject), reply: []byte(m.Reply), header: wire.RestoreHeader(m.Header), data: m.Data}
}

// Subject returns a part of m.
func (m *Msg) Subject() []byte {
	m.check()
	return m.subject
}

// Reply returns a part of m.
func (m *Msg) Reply() []byte {
	m.check()
	return m.reply
}

// Header returns the first value of key, or nil.
func (m *Msg) Header(key string) []byte {
	m.check()
	return wire.FindHeader(m.header, key)
}

// Data returns a part of m.
func (m *Msg) Data() []byte {
	m.check()
	return m.data
}

// From returns what Lend was given.
func (m *Msg) From() Origin {
	m.check()
	return m.from
}

// Copy returns a message to keep. It returns false if the header is malformed, and left out.
func (m *Msg) Copy() (kept core.Msg, ok bool) {
	m.check()
	kept = core.Msg{Subject: string(m.subject), Reply: string(m.reply), Data: append([]byte{}, m.data...), BodyLen: int32(len(m.header) + len(m.data))}
	if len(m.header) == 0 {
		return kept, true
	}
	header, status, ok := wire.DecodeHeader(string(m.header))
	kept.Header, kept.Status = header, uint16(status)
	return kept, ok
}

// A Publisher does not keep the subject that it is given.
type Publisher interface {
	Publish(subject string, data []byte) error
}

// Respond publishes data to the reply subject, without a copy of that.
func (m *Msg) Respond(conn Publisher, data []byte) error {
	reply := m.Reply()
	if len(reply) == 0 {
		return core.ErrMsgNoReply
	}
	return conn.Publish(unsafe.String(unsafe.SliceData(reply), len(reply)), data)
}

// Settled points to whether the message has been acknowledged.
func (m *Msg) Settled() *bool {
	m.check()
	return &m.settled
}

const (
	chunkSize = 64 << 10
	// A record is the lengths of the four parts, and then those.
	recordHead = 4 * 4
)

type chunk struct {
	buf  []byte
	next *chunk
}

var chunks = sync.Pool{New: func() any { return &chunk{buf: make([]byte, 0, chunkSize)} }}

// Queue is a series of messages. It needs a lock, but Push may go on while a
// handler has the last message. An empty Queue holds no memory.
type Queue struct {
	head, tail *chunk
	read       int // in head
	current    Msg
}

// Footprint returns the memory that a message takes in a Queue. It may also leave the
// end of a chunk unused, which is always less.
func Footprint(m *core.Msg) int { return recordHead + m.Size() }

func (q *Queue) extend(size int) []byte {
	c := q.tail
	if c == nil || cap(c.buf)-len(c.buf) < size {
		if size > chunkSize {
			c = &chunk{buf: make([]byte, 0, size)}
		} else {
			c = chunks.Get().(*chunk)
		}
		if q.tail == nil {
			q.head = c
		} else {
			q.tail.next = c
		}
		q.tail = c
	}
	c.buf = c.buf[:len(c.buf)+size]
	return c.buf[len(c.buf)-size:]
}

// Push copies a borrowed message.
func (q *Queue) Push(m *core.Msg) {
	record := q.extend(Footprint(m))
	binary.LittleEndian.PutUint32(record, uint32(len(m.Subject)))
	binary.LittleEndian.PutUint32(record[4:], uint32(len(m.Reply)))
	binary.LittleEndian.PutUint32(record[8:], uint32(len(m.RawHeader())))
	binary.LittleEndian.PutUint32(record[12:], uint32(len(m.Data)-len(m.RawHeader())))
	at := recordHead + copy(record[recordHead:], m.Subject)
	at += copy(record[at:], m.Reply)
	copy(record[at:], m.Data)
}

// Pop ends the life of the message before, and returns the next, which must exist.
func (q *Queue) Pop() *Msg {
	q.Recycle()
	q.read += q.current.decode(q.head.buf[q.read:])
	return &q.current
}

// Recycle ends the life of the last message that Pop has returned.
func (q *Queue) Recycle() {
	for q.head != nil && q.read == len(q.head.buf) {
		used := q.head
		q.head, q.read = used.next, 0
		if q.head == nil {
			q.tail, q.current = nil, Msg{}
		}
		if cap(used.buf) == chunkSize {
			used.buf, used.next = used.buf[:0], nil
			chunks.Put(used)
		}
	}
}

// All yields the messages that Pop has yet to return, each valid until the next.
func (q *Queue) All(yield func(*Msg) bool) {
	var m Msg
	for c, at := q.head, q.read; c != nil; c, at = c.next, 0 {
		for at < len(c.buf) {
			at += m.decode(c.buf[at:])
			if !yield(&m) {
				return
			}
		}
	}
}

// decode makes m a view of the first record.
func (m *Msg) decode(record []byte) (size int) {
	subject := recordHead + int(binary.LittleEndian.Uint32(record))
	reply := subject + int(binary.LittleEndian.Uint32(record[4:]))
	header := reply + int(binary.LittleEndian.Uint32(record[8:]))
	end := header + int(binary.LittleEndian.Uint32(record[12:]))
	m.subject, m.reply = record[recordHead:subject:subject], record[subject:reply:reply]
	m.header, m.data = record[reply:header:header], record[header:end:end]
	m.settled = false
	return end
}

// Sizes returns the bytes of header and data, and the Footprint.
func (m *Msg) Sizes() (body, footprint int) {
	body = len(m.header) + len(m.data)
	return body, recordHead + m.Size()
}

// Size returns the bytes of a message, as a server counts them.
func (m *Msg) Size() int { return len(m.subject) + len(m.reply) + len(m.header) + len(m.data) }

// Clear forgets all. Its memory is not used again, since a handler may have some.
func (q *Queue) Clear() {
	q.head, q.tail = nil, nil
	q.read = 0
}
