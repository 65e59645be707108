package hawser

import (
	"errors"
	"time"

	"github.com/hawser/hawser/internal/js/api"
)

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
