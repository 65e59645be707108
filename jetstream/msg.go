package jetstream

import (
	"context"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/consume"
)

// Msg is a message delivered by a consumer. Its receiver may keep it.
//
// Ack, Nak and Term settle it, and after one of them all give ErrMsgAlreadyAckd.
// They are publishes like any other: one that a dead link may have swallowed is
// reported in a hawser.LossError, and the message is then delivered again.
type Msg interface {
	// Metadata returns the message's place in its stream and consumer.
	Metadata() (*MsgMetadata, error)
	// Data returns the payload.
	Data() []byte
	// Headers returns the headers, which may be nil.
	Headers() hawser.Header
	// Subject returns the subject under which the message was stored.
	Subject() string
	// Reply returns the subject that takes its acknowledgements.
	Reply() string
	// Ack says that the message has been dealt with.
	Ack() error
	// DoubleAck is Ack that waits until the consumer has taken note.
	DoubleAck(context.Context) error
	// Nak asks for the message to be delivered again at once.
	Nak() error
	// NakWithDelay asks for the message to be delivered again after delay,
	// whatever the BackOff in the consumer's CachedInfo.
	NakWithDelay(delay time.Duration) error
	// InProgress starts the message's AckWait anew.
	InProgress() error
	// Term says that the message is never to be delivered again.
	Term() error
	// TermWithReason is Term with a text for the server's advisory. A server
	// before 2.10.4 ignores the whole call.
	TermWithReason(reason string) error
}

// MessageHandler receives the messages of a consumer, one at a time.
type MessageHandler func(msg Msg)

func (h MessageHandler) forEngine() func(*consume.Msg) { return func(m *consume.Msg) { h(message{m}) } }

// SequencePair is the place of a message in its consumer and in its stream.
type SequencePair struct {
	Consumer uint64 `json:"consumer_seq"`
	Stream   uint64 `json:"stream_seq"`
}

// MsgMetadata describes a delivery.
type MsgMetadata struct {
	Sequence     SequencePair
	NumDelivered uint64    // how often, this time included
	NumPending   uint64    // matching messages after this one
	Timestamp    time.Time // when it was stored
	Stream       string
	Consumer     string
	Domain       string
}

// message is one pointer, so it becomes a Msg without an allocation.
type message struct{ *consume.Msg }

func asMsg(m *consume.Msg) Msg { return message{m} }

func (m message) Data() []byte           { return m.Msg.Data }
func (m message) Headers() hawser.Header { return hawser.Header(m.Header) }
func (m message) Subject() string        { return m.Msg.Subject }
func (m message) Reply() string          { return m.Msg.Reply }

func (m message) Metadata() (*MsgMetadata, error) { return metadataOf(m.Msg.Reply) }

func metadataOf(reply string) (*MsgMetadata, error) {
	ack, ok := api.ParseAck(reply)
	if !ok {
		return nil, ErrNotJSMessage
	}
	return &MsgMetadata{
		Sequence: SequencePair{Consumer: ack.ConsumerSeq, Stream: ack.StreamSeq}, NumDelivered: ack.Deliveries, NumPending: ack.Pending,
		Timestamp: time.Unix(0, int64(ack.UnixNano)), Stream: ack.Stream, Consumer: ack.Consumer, Domain: ack.Domain,
	}, nil
}
