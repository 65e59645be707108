package jetstream

import (
	"cmp"
	"context"

	"github.com/hawser/hawser/internal/js/work"
	"github.com/hawser/hawser/internal/wire"
)

// The headers of a dead letter. It also has the data and headers of its message, but none
// of those that begin with "Nats-".
const (
	LetterStreamHeader     = work.HeaderStream
	LetterConsumerHeader   = work.HeaderConsumer
	LetterSubjectHeader    = work.HeaderSubject
	LetterSequenceHeader   = work.HeaderSequence   // in that stream
	LetterTimeHeader       = work.HeaderTime       // when the message was stored, as in RFC 3339
	LetterMsgIDHeader      = work.HeaderMsgID      // its Nats-Msg-Id, if it had one
	LetterDeliveriesHeader = work.HeaderDeliveries // how often it was delivered
	LetterErrorHeader      = work.HeaderError      // up to 1 KiB
)

// ErrTooManyDeliveries is the error in the dead letter of a message whose last delivery no
// handler finished, as when it crashes the process.
var ErrTooManyDeliveries = lasting("no handler finished the message within its deliveries")

// WorkDeadLetter stores a copy of each message that the worker gives up, under a subject
// that some stream captures. It gives up at a [Permanent] error, at a failure of delivery
// number afterDeliveries, and without calling the handler at any later delivery.
//
// The message is terminated only once its letter is stored. Until then the worker keeps
// trying, and reports to the ErrorHandler. If the worker ends first, the message comes again. A
// repeat within the duplicate window of the letters' stream is stored once.
//
// Leave the consumer's MaxDeliver unlimited. Work refuses one that is not above
// afterDeliveries. If it is lowered later, the worker reports that and gives up sooner.
func WorkDeadLetter(subject string, afterDeliveries int) WorkOpt {
	return workOptFunc(func(o *workOpts) error {
		if !wire.IsLiteral(subject) || afterDeliveries < 1 {
			return errs.Option("WorkDeadLetter needs a subject without wildcards, and at least one delivery")
		}
		o.LetterSubject, o.LetterAfter = subject, afterDeliveries
		return nil
	})
}

// Redrive publishes the dead letters in a stream to the subjects that their messages had,
// deletes them, and returns how many it has sent. The filter, if not empty, selects by the
// letters' own subjects. Other messages, and letters that come meanwhile, stay.
//
// Every consumer of the original subject gets the message again. After an error, call
// Redrive again: a letter that is sent twice, even by two callers, is stored once within
// the duplicate window of the original stream.
func Redrive(ctx context.Context, js JetStream, stream, filter string) (int, error) {
	c, err := clientOf(ctx, js)
	if err := cmp.Or(err, errs.CheckStreamName(stream), errs.CheckOptionalFilter(filter)); err != nil {
		return 0, err
	}
	return work.Redrive(ctx, c.api, stream, cmp.Or(filter, ">"))
}
