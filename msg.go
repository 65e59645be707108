package hawser

import (
	"bytes"
	"maps"
	"slices"

	"github.com/hawser/hawser/internal/wire"
)

// msgOverhead is the memory that a Msg takes beside its content.
const msgOverhead = 112

// Msg is a message. One that was received, with its Data and Header, belongs
// to the receiver for good: the library never reuses it.
type Msg struct {
	Subject string
	Reply   string
	Header  Header
	Data    []byte
	Sub     *Subscription // the subscription that received it

	next   *Msg   // in a msgList
	note   func() // see newNote
	size   int32  // of header and data as received
	status uint16 // from the status line, which a header field cannot fake

	footprintUnits uint16 // see footprint

	caller *caller // set for a request of Conn.Handle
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

// Respond publishes data to the message's reply subject.
func (m *Msg) Respond(data []byte) error {
	if err := m.checkReply(); err != nil {
		return err
	}
	return m.caller.responded(m.Sub.nc.Publish(m.Reply, data))
}

// RespondMsg sets the subject of msg to the reply subject, and publishes it.
func (m *Msg) RespondMsg(msg *Msg) error {
	if err := m.checkReply(); err != nil {
		return err
	}
	if msg == nil {
		return ErrInvalidMsg
	}
	msg.Subject = m.Reply
	return m.caller.responded(m.Sub.nc.PublishMsg(msg))
}

func (m *Msg) checkReply() error {
	switch {
	case m == nil || m.Sub == nil:
		return ErrMsgNotBound
	case m.Reply == "":
		return ErrMsgNoReply
	}
	return nil
}

// isNoResponders reports whether m is the server's word that nobody listens. A
// stored message can carry any status, but always has a reply subject.
func (m *Msg) isNoResponders() bool {
	return m.status == wire.StatusNoResponders && len(m.Data) == 0 && m.Reply == ""
}
