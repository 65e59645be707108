package ordered

import (
	"context"
	"errors"
	"time"

	"github.com/hawser/hawser/internal/jsapi"
)

// A Source wraps these errors to tell the Engine what a failure means.
var (
	ErrStreamHidden = errors.New("stream info is denied, so a replaced or trimmed stream will go unnoticed")
	ErrLinkLost     = errors.New("the link was lost")
)

// Source makes consumers for an Engine, which calls it from one goroutine at a
// time and without its lock.
type Source interface {
	// Sync makes a round trip to the server. It first waits for a link, and for
	// room for more messages. It fails only if the Source has ended, or ctx has.
	Sync(ctx context.Context) error
	// Stream returns the state of the stream.
	Stream(ctx context.Context) (Stream, error)
	// Open creates a consumer, and holds its deliveries back until Resume.
	Open(ctx context.Context, at Position) (Consumer, error)
	// Resume starts handing deliveries over. reset is nil unless the
	// application should hear of one first.
	Resume(reset *Reset)
	// Retire deletes the consumer, if there is one, and discards what was not
	// admitted. No call of Admit or Heartbeat for it may follow.
	Retire()
	// Report tells the application of a problem that the Engine deals with.
	Report(err error)
}

// Reset describes a change of consumer.
type Reset struct {
	Reason error
	Next   uint64 // the first stream sequence that can follow; 0 if unknown
}

// Stream is the state of a stream.
type Stream struct {
	Created     time.Time // its identity
	First, Last uint64
}

// Consumer is the state of a consumer as its creation was answered.
type Consumer struct {
	StreamSeq uint64 // its cursor: the start minus one, if nothing was delivered
	Delivered uint64
	Pending   uint64
}

// Delivery places a message in its stream and its consumer.
type Delivery struct{ StreamSeq, ConsumerSeq, Pending uint64 }

// DeliveryOf returns the place that an ack subject gives.
func DeliveryOf(ack jsapi.Ack) Delivery {
	return Delivery{StreamSeq: ack.StreamSeq, ConsumerSeq: ack.ConsumerSeq, Pending: ack.Pending}
}
