package hawser

import (
	"bytes"
	"fmt"
	"maps"
	"slices"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/wire"
)

// msgOverhead is the memory that a Msg takes beside its content.
const msgOverhead = 112

// The parts of Msg.state, which keep a Msg small. It is no atomic.Uint32, since programs copy a Msg.
const (
	stateStatus   = 1<<16 - 1 // from the status line, which a header field cannot fake
	stateRejected = 1 << 16   // a Nak or Term has failed, so no ack may follow by itself
	stateAcked    = 1 << 17
)

// Msg is a message. One that was received, with its Data and Header, belongs to the receiver: the
// library never reuses it. One of up to 512 bytes shares an allocation of up to 29 messages, and keeps
// that alive.
type Msg struct {
	Subject string
	Reply   string
	Header  Header
	Data    []byte
	Sub     *Subscription // the subscription that received it

	size   int32   // of header and data as received
	state  uint32  // atomic; see stateAcked
	caller *caller // set for a request of Conn.Handle, and for a job
}

// fill makes m, which is zero, a message that sub has received.
func (m *Msg) fill(from *core.Msg, sub *Subscription) *Msg {
	m.Subject, m.Reply = from.Subject, from.Reply
	m.Header, m.Data = Header(from.Header), from.Data
	m.Sub = sub
	m.size, m.state = from.BodyLen, uint32(from.Status)
	return m
}

// MsgHandler receives the messages of a subscription, one at a time and in order.
type MsgHandler func(msg *Msg)

// NewMsg returns a message for subject with an empty Header.
func NewMsg(subject string) *Msg { return &Msg{Subject: subject, Header: Header{}} }

// Equal reports whether both have the same subject, reply, header and data.
func (m *Msg) Equal(msg *Msg) bool {
	if m == nil || msg == nil {
		return m == msg
	}
	return m.Subject == msg.Subject && m.Reply == msg.Reply && bytes.Equal(m.Data, msg.Data) &&
		maps.EqualFunc(m.Header, msg.Header, slices.Equal)
}

// Size returns the bytes in the subject, reply, encoded header and data.
func (m *Msg) Size() int {
	size := len(m.Subject) + len(m.Reply)
	if m.size > 0 {
		return size + int(m.size)
	}
	header, _ := wire.AppendHeader(nil, m.Header) // one that cannot be sent has no size
	return size + len(header) + len(m.Data)
}

// Respond publishes data to the message's reply subject. A job of jetstream.Work takes no reply,
// and gives an error that matches [ErrMsgNoReply].
func (m *Msg) Respond(data []byte) error {
	if err := m.checkRespond(); err != nil {
		return err
	}
	return m.caller.responded(m.Sub.nc.Publish(m.Reply, data))
}

// RespondMsg sets the subject of msg to the reply subject, and publishes it.
func (m *Msg) RespondMsg(msg *Msg) error {
	if err := m.checkRespond(); err != nil {
		return err
	}
	if msg == nil {
		return ErrInvalidMsg
	}
	msg.Subject = m.Reply
	return m.caller.responded(m.Sub.nc.PublishMsg(msg))
}

var errReplyToJob = fmt.Errorf("%w: it is a job, and the server would take a reply for its ack", ErrMsgNoReply)

func (m *Msg) checkRespond() error {
	err := m.checkReply()
	if err == nil && m.isJob() {
		return errReplyToJob
	}
	return err
}

func (m *Msg) isJob() bool { return m.caller != nil && m.caller.job != nil }

func (m *Msg) checkReply() error {
	switch {
	case m == nil || m.Sub == nil:
		return ErrMsgNotBound
	case m.Reply == "":
		return ErrMsgNoReply
	}
	return nil
}

// Header holds the headers of a message. Keys are case-sensitive, and must be
// printable ASCII without spaces or colons. In values, CR and LF are sent as
// spaces, and outer whitespace is dropped.
type Header map[string][]string

// Add appends value to those of key.
func (h Header) Add(key, value string) { h[key] = append(h[key], value) }

// Set makes value the only one of key.
func (h Header) Set(key, value string) { h[key] = []string{value} }

// Get returns the first value of key, or "".
func (h Header) Get(key string) string {
	if values := h[key]; len(values) > 0 {
		return values[0]
	}
	return ""
}

// Values returns all values of key.
func (h Header) Values(key string) []string { return h[key] }

// Del removes key.
func (h Header) Del(key string) { delete(h, key) }

// DecodeHeadersMsg parses a header block as it appears on the wire. The parts
// of a status line appear under the keys "Status" and "Description".
func DecodeHeadersMsg(data []byte) (Header, error) {
	h, _, ok := wire.DecodeHeader(string(data))
	if !ok {
		return nil, ErrBadHeaderMsg
	}
	return h, nil
}
