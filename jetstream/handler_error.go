package jetstream

import (
	"fmt"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/handler"
	"github.com/hawser/hawser/internal/js/work"
)

// HandlerError goes to the ErrorHandler when [Work], [Follow] or [Project] fails with a message.
type HandlerError struct {
	Stream     string
	Consumer   string // empty for a follower
	Sequence   uint64 // in the stream
	Deliveries uint64 // how often the message has come or been tried in place, this time included
	// Msg is a copy of the message, through which it cannot be settled. It is nil for the
	// failure of a follower's checkpoint.
	Msg *hawser.Msg
	// GivenUp says that a worker will not try the message again. It is a dead letter if the worker
	// makes those, unless the handler has called Term.
	GivenUp bool
	Err     error
}

func (e *HandlerError) Error() string {
	reader, outcome := "follower", ""
	if e.Consumer != "" {
		reader = fmt.Sprintf("consumer %q", e.Consumer)
	}
	if e.GivenUp {
		outcome = ", given up"
	}
	return fmt.Sprintf("nats: %s of stream %q: message %d, delivery %d%s: %v", reader, e.Stream, e.Sequence, e.Deliveries, outcome, e.Err)
}

// Unwrap returns the cause.
func (e *HandlerError) Unwrap() error { return e.Err }

func newHandlerError(f work.Failure[*hawser.Msg]) error {
	return &HandlerError{
		Stream: f.At.Stream, Consumer: f.At.Consumer, Sequence: f.At.StreamSeq, Deliveries: f.At.Deliveries,
		Msg: f.Msg, GivenUp: f.GivenUp, Err: f.Err,
	}
}

// Permanent marks err as one that no further attempt can fix. Returned to [Work],
// wrapped or not, it has the message given up. Permanent(nil) is nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return &handler.Advice{Err: err, Permanent: true}
}

// IsPermanent reports whether another attempt is of no use: err is or wraps a [Permanent] error, or
// that of [hawser.Typed] for a payload that does not decode. A [*hawser.ServiceError] from a Call is an
// ordinary failure, whatever its code.
func IsPermanent(err error) bool { return handler.IsPermanent(err) || handler.IsUndecodable(err) }

// RetryAfter has [Work] or a [Follower] call the handler with the same message again after d. That
// uses up no delivery, and so never leads to a dead letter. It is for a cause that is not the
// message's fault, such as a database that is down: the message keeps its handler meanwhile, so
// the worker takes no more. A worker that is to end hands the message back at once.
//
// err is reported, unless it is nil. The result is never nil. Around a [Permanent] error,
// or inside one, the outer of the two counts.
func RetryAfter(err error, d time.Duration) error { return &handler.Advice{Err: err, Pause: d} }
