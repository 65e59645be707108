package hawser

import (
	"bytes"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/hawser/hawser/internal/js/api"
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

	next     *Msg   // in a msgList
	callback func() // see newCallback
	size     int32  // of header and data as received
	status   uint16 // from the status line, which a header field cannot fake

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

var errNotStored = errors.New("invalid format of ACK subject")

// SequencePair is the place of a message in its consumer and in its stream.
type SequencePair struct {
	Consumer uint64 `json:"consumer_seq"`
	Stream   uint64 `json:"stream_seq"`
}

// MsgMetadata describes a message delivered from a stream.
type MsgMetadata struct {
	Sequence     SequencePair
	NumDelivered uint64
	NumPending   uint64    // matching messages behind this one
	Timestamp    time.Time // when it was stored
	Stream       string
	Consumer     string
	Domain       string
}

// Metadata returns what JetStream says about a message that it delivered.
func (m *Msg) Metadata() (*MsgMetadata, error) {
	if err := m.checkReply(); err != nil {
		return nil, err
	}
	ack, ok := api.ParseAck(m.Reply)
	if !ok {
		return nil, errNotStored
	}
	return &MsgMetadata{
		Sequence:     SequencePair{Consumer: ack.ConsumerSeq, Stream: ack.StreamSeq},
		NumDelivered: ack.Deliveries, NumPending: ack.Pending, Timestamp: time.Unix(0, int64(ack.UnixNano)),
		Stream: ack.Stream, Consumer: ack.Consumer, Domain: ack.Domain,
	}, nil
}
