package jetstream

import (
	"fmt"
	"time"

	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/consume"
)

// StallReason says why a consumer delivers nothing.
type StallReason int

// The reasons in a [StallError].
const (
	// StallMaxAckPending is that as many messages await an ack as the consumer allows.
	StallMaxAckPending StallReason = iota + 1
	// StallPaused is that the consumer is paused.
	StallPaused
)

// String returns "max_ack_pending" or "paused", which suits the label of a metric.
func (r StallReason) String() string {
	switch r {
	case StallMaxAckPending:
		return "max_ack_pending"
	case StallPaused:
		return "paused"
	}
	return fmt.Sprintf("StallReason(%d)", int(r))
}

// StallError reports that [Work], Consume, [ConsumeView] or Messages gets no new message although
// some wait. It comes once, and again only after a new message or for another reason. Consuming
// goes on, so it goes to the connection's ErrorHandler, and never to a [ConsumeErrHandler] or Next.
//
// It takes a third of the consumer's AckWait without a new message, and from 1 s to 10 s. MaxAckPending
// is no stall while handlers work on the messages: only if those come again and again, or their
// handlers have returned without an ack, or nobody has touched any for an AckWait. A standby of a
// pinned group reports nothing.
//
// The reader has to be allowed CONSUMER.INFO, which it asks for only when it suspects a stall.
// It learns of a pause that begins while no message waits only from the server's advisory, on
// $JS.EVENT.ADVISORY.CONSUMER.PAUSE.<stream>.<consumer>, so not during an outage.
type StallError struct {
	Stream        string
	Consumer      string
	Reason        StallReason
	NumPending    uint64    // messages that wait for their first delivery
	NumAckPending int       // messages that await an ack
	PausedUntil   time.Time // zero unless Reason is StallPaused
}

func (e *StallError) Error() string {
	cause := fmt.Sprintf("MaxAckPending is used up by %d that await an ack", e.NumAckPending)
	if e.Reason == StallPaused {
		cause = "it is paused until " + e.PausedUntil.Format(time.RFC3339)
	}
	return fmt.Sprintf("nats: consumer %q of stream %q is stalled: %d messages wait, and %s", e.Consumer, e.Stream, e.NumPending, cause)
}

// MaxDeliverError reports messages that the server will not deliver again, since they have reached
// the consumer's MaxDeliver without an ack. They stay in the stream. It goes to the connection's
// ErrorHandler, for the same readers as a [StallError], and many messages share one report.
//
// It needs the server's advisory, on $JS.EVENT.ADVISORY.CONSUMER.MAX_DELIVERIES.<stream>.<consumer>,
// which is lost if no reader runs or none may subscribe to it. One of the consumer's readers gets it,
// and leaves out what its own connection has reported already, as a [HandlerError] with GivenUp or at a
// Stop. A connection remembers at least the latest 8,192 of those. One report lists up to 100
// sequences, and only counts the rest.
type MaxDeliverError struct {
	Stream    string
	Consumer  string
	Count     int
	Sequences []uint64 // in the stream, of the first 100 of them
}

func (e *MaxDeliverError) Error() string {
	return fmt.Sprintf("nats: consumer %q of stream %q: the server has given up %d messages at MaxDeliver, among them sequences %v",
		e.Consumer, e.Stream, e.Count, e.Sequences)
}

var stallErrors = consume.StallErrors{
	Stalled: func(info *api.ConsumerInfo) error {
		e := &StallError{Stream: info.Stream, Consumer: info.Name, Reason: StallMaxAckPending, NumPending: info.NumPending, NumAckPending: info.NumAckPending}
		if info.Paused && info.Config.PauseUntil != nil {
			e.Reason, e.PausedUntil = StallPaused, *info.Config.PauseUntil
		}
		return e
	},
	MaxDeliver: func(stream, consumer string, count int, sequences []uint64) error {
		return &MaxDeliverError{Stream: stream, Consumer: consumer, Count: count, Sequences: sequences}
	},
}
