package jetstream

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/work"
	"github.com/hawser/hawser/internal/option"
	"github.com/hawser/hawser/internal/wire"
)

// The headers of a dead letter. It also has the data and headers of its message, except that those
// which begin with "Nats-" are encoded in one. [Letters] decodes them all.
const (
	LetterStreamHeader     = work.HeaderStream
	LetterConsumerHeader   = work.HeaderConsumer
	LetterSubjectHeader    = work.HeaderSubject
	LetterSequenceHeader   = work.HeaderSequence   // in that stream
	LetterTimeHeader       = work.HeaderTime       // when the message was stored, as in RFC 3339
	LetterMsgIDHeader      = work.HeaderMsgID      // its Nats-Msg-Id, if it had one
	LetterDeliveriesHeader = work.HeaderDeliveries // how often it was delivered
	LetterErrorHeader      = work.HeaderError      // the error's text, up to 1 KiB
	LetterHeadersHeader    = work.HeaderOthers     // the encoded ones, as a URL query
)

var (
	// ErrTooManyDeliveries is the error in the dead letter of a message whose deliveries no
	// handler finished, as when it crashes the process.
	ErrTooManyDeliveries = lasting("no handler finished the message within its deliveries")
	// ErrNoWorker is in the error of [Redrive] for a letter whose consumer has no running worker.
	ErrNoWorker = work.ErrNoWorker
)

// WorkDeadLetter stores a copy of each message that the worker gives up, under a subject
// that some stream captures. It gives up at an error that [IsPermanent], and once the message has
// failed afterDeliveries times. The worker also takes letters from [Redrive].
//
// A delivery may have been lost or handed back, so a worker goes by the failures that it has seen itself,
// and makes up for the others in place. With several instances, a message can so fail nearly twice as often.
// If the consumer has MaxDeliver, the worker gives up at a failure of delivery number afterDeliveries.
//
// The message is terminated only once its letter is stored. Until then the worker keeps trying, which
// takes up one of its handlers, and reports to the ErrorHandler. In a drain it makes 5 attempts. If the
// worker ends first, the message comes again. A repeat within the duplicate window of the letters'
// stream is stored once. A letter that is too large is tried without its error header, and otherwise
// its message keeps coming again.
//
// A delivery that was lost or handed back looks like one that crashed the process, so the handler is
// always called. From the third delivery beyond afterDeliveries, or the last that MaxDeliver allows,
// the worker first stores a letter with [ErrTooManyDeliveries], and deletes it again if the handler
// succeeds. So something that watches the letters may see one that goes again. If the worker ends
// before that, the letter stays. A handler's own Nak uses up deliveries too, so wait with [RetryAfter].
//
// Work refuses a consumer with HeadersOnly, one that would receive its own letters, and one whose
// MaxDeliver is not above afterDeliveries. Leave that unlimited: the worker checks it every 10 s and
// after a failure, and if it was lowered, reports that and gives up sooner. Work also refuses a
// letters' stream with [InterestPolicy], NoAck, Sealed or a MaxMsgsPerSubject of 1, if it may ask for
// that stream's info.
func WorkDeadLetter(subject string, afterDeliveries int) WorkOpt {
	return workOptFunc(func(o *workOpts) error {
		if !wire.IsLiteral(subject) || afterDeliveries < 1 {
			return errs.Option("WorkDeadLetter needs a subject without wildcards, and at least one delivery")
		}
		o.LetterSubject, o.LetterAfter = subject, afterDeliveries
		return nil
	})
}

// Letter is a dead letter.
type Letter struct {
	// Msg is the message as the handler had it. It cannot be acknowledged.
	Msg *hawser.Msg

	Stream, Consumer string    // where it failed
	Sequence         uint64    // in that stream
	Time             time.Time // when it was stored there
	Deliveries       uint64
	Error            string // may be empty

	// These say where and when the letter itself was stored.
	LetterSubject  string
	LetterSequence uint64
	LetterTime     time.Time
}

func letterOf(l *work.Letter) *Letter {
	return &Letter{
		Msg:    &hawser.Msg{Subject: l.Msg.Subject, Header: hawser.Header(l.Msg.Header), Data: l.Msg.Data},
		Stream: l.Origin.Stream, Consumer: l.Origin.Consumer, Sequence: l.Origin.StreamSeq,
		Time: time.Unix(0, int64(l.Origin.UnixNano)).UTC(), Deliveries: l.Origin.Deliveries, Error: l.Error,
		LetterSubject: l.Stored.Subject, LetterSequence: l.Stored.Sequence, LetterTime: l.Stored.Time,
	}
}

// Letters yields the dead letters in a stream, oldest first, and holds only one at a time. The
// filter, if not empty, selects by the letters' own subjects. It leaves out other messages, and
// letters that come meanwhile. An error is the last thing that it yields.
func Letters(ctx context.Context, js JetStream, stream, filter string) iter.Seq2[*Letter, error] {
	return func(yield func(*Letter, error) bool) {
		c, err := clientOf(ctx, js)
		if err := cmp.Or(err, errs.CheckStreamName(stream), errs.CheckOptionalFilter(filter)); err != nil {
			yield(nil, err)
			return
		}
		for l, err := range work.Letters(ctx, c.api.NewStream(stream, new(api.StreamInfo)), cmp.Or(filter, ">")) {
			if err != nil {
				yield(nil, err)
				return
			}
			if !yield(letterOf(l), nil) {
				return
			}
		}
	}
}

// RedriveOpt configures [Redrive].
type RedriveOpt func(*redriveOpts) error

type redriveOpts struct{ conditions []func(*Letter) bool }

// RedriveIf leaves the letters alone for which pick returns false. With several, all must agree.
func RedriveIf(pick func(*Letter) bool) RedriveOpt {
	return func(o *redriveOpts) error {
		if pick == nil {
			return errs.Option("RedriveIf needs a function")
		}
		o.conditions = append(o.conditions, pick)
		return nil
	}
}

// Redrive has the jobs of the [Letters] in a stream run again, and returns how many have succeeded.
// It hands each letter to a running [Work] of the consumer that gave it up. That worker reads the
// letter from the stream, calls its handler once with the original subject, headers and data, and
// deletes the letter if that succeeds. Nothing is published to any stream. The message's Metadata
// is that of the original, with a consumer sequence of 0. A handler's own Ack deletes the letter too,
// and so does its Term with a nil result.
//
// A letter stays if its handler fails, or its consumer has no worker ([ErrNoWorker]). Redrive goes
// on with the others, and its error then counts those that stay and names the first ten. It waits
// for the handlers until ctx ends; one that has begun is finished all the same.
//
// A worker takes only letters on the subject of its own [WorkDeadLetter]. They begin in their
// order, and keep to its Concurrency and OrderBy. Callers that overlap have each job run once, but
// a job runs again if its worker dies before the letter is deleted. A stream with DenyDelete is refused.
//
// Up to 16 letters of one call wait for a handler. A worker holds up to 64, and any beyond those stay.
//
// The caller publishes to $HAWSER.REDRIVE.<stream>.<consumer>, and gets replies on an inbox that begins
// with "_". The worker subscribes to that subject, and replies. Both need STREAM.INFO and
// STREAM.MSG.GET for the letters' stream, and one of them STREAM.MSG.DELETE. A worker without these
// rights still handles its jobs, but cannot delete a letter that it has stored ahead.
func Redrive(ctx context.Context, js JetStream, stream, filter string, opts ...RedriveOpt) (int, error) {
	var o redriveOpts
	c, err := clientOf(ctx, js)
	if err := cmp.Or(err, errs.CheckStreamName(stream), errs.CheckOptionalFilter(filter), option.Apply(&o, opts)); err != nil {
		return 0, err
	}
	return work.Redrive(ctx, c.api, stream, cmp.Or(filter, ">"), func(l *work.Letter) bool {
		return !slices.ContainsFunc(o.conditions, func(pick func(*Letter) bool) bool { return !pick(letterOf(l)) })
	})
}
