package hawser

import (
	"bytes"
	"cmp"
	"errors"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/option"
)

// AckOpt makes an ack wait until the server has taken note. It is an [AckWait] or a [Context].
type AckOpt interface {
	configureAck(*ackOpts) error
}

type ackOpts struct{ callLimit }

// Ack tells JetStream that the message has been dealt with.
//
// Ack, Nak and Term settle a message, and after one of them all give
// [ErrMsgAlreadyAckd]. They also work on a delivery that came by a plain
// subscription or as the reply to a request. Without an option they are publishes
// like any other: one that a dead link may have swallowed is reported in a
// [LossError], and the message is then delivered again.
func (m *Msg) Ack(opts ...AckOpt) error { return m.settle(api.AckBody, opts) }

// AckSync is [Msg.Ack] that waits until the server has taken note.
func (m *Msg) AckSync(opts ...AckOpt) error {
	return m.settle(api.AckBody, append([]AckOpt{waitForServer{}}, opts...))
}

// Nak asks for the message to be delivered again at once.
func (m *Msg) Nak(opts ...AckOpt) error { return m.settle(api.NakBody, opts) }

// NakWithDelay asks for the message to be delivered again after delay. On a
// consumer with BackOff, the server adds what that has grown by.
func (m *Msg) NakWithDelay(delay time.Duration, opts ...AckOpt) error {
	if delay <= 0 {
		return m.Nak(opts...)
	}
	return m.settle(api.DelayedNakBody(delay), opts)
}

// Term says that the message is never to be delivered again.
func (m *Msg) Term(opts ...AckOpt) error { return m.settle(api.TermBody, opts) }

// InProgress starts the message's AckWait anew. It may be repeated.
func (m *Msg) InProgress(opts ...AckOpt) error {
	if err := m.checkAck(); err != nil {
		return err
	}
	if atomic.LoadUint32(&m.state)&stateAcked != 0 {
		return ErrMsgAlreadyAckd
	}
	return m.sendAck(api.ProgressBody, opts)
}

// settle leaves the message open if the ack fails, so that it can be tried again.
func (m *Msg) settle(body []byte, opts []AckOpt) error {
	if err := m.checkAck(); err != nil {
		return err
	}
	if atomic.OrUint32(&m.state, stateAcked)&stateAcked != 0 {
		return ErrMsgAlreadyAckd
	}
	err := m.sendAck(body, opts)
	if err != nil {
		if !bytes.Equal(body, api.AckBody) {
			atomic.OrUint32(&m.state, stateRejected)
		}
		atomic.AndUint32(&m.state, ^uint32(stateAcked))
	}
	return err
}

func (m *Msg) checkAck() error {
	err := m.checkReply()
	if err == nil && m.Sub.consumer != nil && m.Sub.consumer.acksNone {
		return ErrCantAckIfConsumerAckNone
	}
	return err
}

func (m *Msg) sendAck(body []byte, opts []AckOpt) error {
	nc := m.Sub.nc
	if len(opts) == 0 {
		return nc.Publish(m.Reply, body)
	}
	var o ackOpts
	if err := cmp.Or(option.ApplyMethod(&o, opts, AckOpt.configureAck), o.check()); err != nil {
		return err
	}
	var err error
	switch {
	case o.ctx != nil:
		_, err = nc.RequestWithContext(o.ctx, m.Reply, body)
	case m.Sub.consumer != nil:
		_, err = nc.Request(m.Reply, body, cmp.Or(o.timeout, m.Sub.consumer.timeout))
	default:
		_, err = nc.Request(m.Reply, body, cmp.Or(o.timeout, api.DefaultTimeout))
	}
	return err
}

type waitForServer struct{}

func (waitForServer) configureAck(*ackOpts) error { return nil }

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
	NumPending   uint64    // matching messages after this one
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
