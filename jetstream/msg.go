package jetstream

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/js/api"
)

// Msg is a message delivered by a consumer. It belongs to its receiver for good.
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

// SequencePair is the place of a message in its consumer and in its stream.
type SequencePair struct {
	Consumer uint64 `json:"consumer_seq"`
	Stream   uint64 `json:"stream_seq"`
}

// MsgMetadata describes a delivery.
type MsgMetadata struct {
	Sequence     SequencePair
	NumDelivered uint64    // how often, this time included
	NumPending   uint64    // matching messages behind this one
	Timestamp    time.Time // when it was stored
	Stream       string
	Consumer     string
	Domain       string
}

var (
	ackBody      = []byte("+ACK")
	nakBody      = []byte("-NAK")
	progressBody = []byte("+WPI")
	termBody     = []byte("+TERM")
)

type message struct {
	*hawser.Msg
	session *session
	size    int32 // as the server charges it against max_bytes; if pushed, as the buffer counts it
	settled atomic.Bool
}

func (m *message) Data() []byte           { return m.Msg.Data }
func (m *message) Headers() hawser.Header { return m.Header }
func (m *message) Subject() string        { return m.Msg.Subject }
func (m *message) Reply() string          { return m.Msg.Reply }

func (m *message) Metadata() (*MsgMetadata, error) {
	meta, err := m.Msg.Metadata()
	if err != nil {
		return nil, ErrNotJSMessage
	}
	return &MsgMetadata{
		Sequence: SequencePair(meta.Sequence), NumDelivered: meta.NumDelivered, NumPending: meta.NumPending,
		Timestamp: meta.Timestamp, Stream: meta.Stream, Consumer: meta.Consumer, Domain: meta.Domain,
	}, nil
}

func (m *message) Ack() error  { return m.settle(ackBody) }
func (m *message) Nak() error  { return m.settle(nakBody) }
func (m *message) Term() error { return m.settle(termBody) }

func (m *message) NakWithDelay(delay time.Duration) error {
	if delay <= 0 {
		return m.Nak()
	}
	return m.settle(fmt.Appendf(nil, `%s {"delay":%d}`, nakBody, delay-m.addedDelay()))
}

// addedDelay is what the server adds to the delay of a nak on a consumer with
// BackOff: it backdates the delivery by the first step, and waits for the present one.
func (m *message) addedDelay() time.Duration {
	steps := m.session.consumerInfo().Config.BackOff
	if len(steps) == 0 {
		return 0
	}
	ack, _ := api.ParseAck(m.Reply())
	return steps[min(max(ack.Deliveries, 1), uint64(len(steps)))-1] - steps[0]
}

func (m *message) TermWithReason(reason string) error {
	if reason == "" {
		return m.Term()
	}
	return m.settle(fmt.Appendf(nil, "%s %s", termBody, reason))
}

func (m *message) InProgress() error {
	if m.settled.Load() {
		return ErrMsgAlreadyAckd
	}
	return m.Respond(progressBody)
}

func (m *message) DoubleAck(ctx context.Context) error {
	return m.settleBy(func() error {
		ctx, cancel := m.session.js.bound(ctx)
		defer cancel()
		_, err := m.session.js.nc.RequestWithContext(ctx, m.Msg.Reply, ackBody)
		return err
	})
}

func (m *message) settle(body []byte) error {
	return m.settleBy(func() error { return m.Respond(body) })
}

// settleBy leaves the message open if send fails, so that it can be tried again.
func (m *message) settleBy(send func() error) error {
	if m.settled.Swap(true) {
		return ErrMsgAlreadyAckd
	}
	err := send()
	if err != nil {
		m.settled.Store(false)
	} else if m.session.awaitsAcks {
		m.session.acked(m)
	}
	return err
}

// A msgSlab makes messages a few at a time. Large ones are made alone, so that
// keeping a message does not keep much else alive.
type msgSlab struct {
	free []message
	size int
}

func (s *msgSlab) wrap(owner *session, raw *hawser.Msg) (m *message) {
	const maxSlab, smallMsg = 16, 640
	size := raw.Size()
	if size > smallMsg {
		m = new(message)
	} else {
		if len(s.free) == 0 {
			s.size = min(max(2*s.size, 1), maxSlab)
			s.free = make([]message, s.size)
		}
		m, s.free = &s.free[0], s.free[1:]
	}
	m.Msg, m.session, m.size = raw, owner, int32(size)
	return m
}
