package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/backoff"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/letter"
	"github.com/hawser/hawser/internal/js/publish"
	"github.com/hawser/hawser/internal/wire"
)

// The headers of a dead letter. It also has the data and headers of its message, but none
// of those that begin with "Nats-".
const (
	LetterStreamHeader     = letter.Stream
	LetterConsumerHeader   = letter.Consumer
	LetterSubjectHeader    = letter.Subject
	LetterSequenceHeader   = letter.Sequence   // in that stream
	LetterTimeHeader       = letter.Time       // when the message was stored, as in RFC 3339
	LetterMsgIDHeader      = letter.MsgID      // its Nats-Msg-Id, if it had one
	LetterDeliveriesHeader = letter.Deliveries // how often it was delivered
	LetterErrorHeader      = letter.Error      // up to 1 KiB
)

// ErrTooManyDeliveries is the error in the dead letter of a message whose last delivery no
// handler finished, as when it crashes the process.
var ErrTooManyDeliveries = lasting("no handler finished the message within its deliveries")

// WorkDeadLetter stores a copy of each message that the worker gives up, under a subject
// that some stream captures. It gives up at a [Permanent] error, at a failure of delivery
// number afterDeliveries, and without calling the handler at any later delivery.
//
// The message is terminated only once its letter is stored. Until then the worker keeps
// trying, and tells the ErrorHandler. If the worker ends first, the message comes again. A
// repeat within the duplicate window of the letters' stream is stored once.
//
// Leave the consumer's MaxDeliver unlimited. Work refuses one that is not above
// afterDeliveries. If it is lowered later, the worker reports that and gives up sooner.
func WorkDeadLetter(subject string, afterDeliveries int) WorkOpt {
	return workOptFunc(func(o *workOpts) error {
		if !wire.IsLiteral(subject) || afterDeliveries < 1 {
			return errs.Option("WorkDeadLetter needs a subject without wildcards, and at least one delivery")
		}
		o.letters = &deadLetters{subject: subject, after: afterDeliveries}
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
	return letter.Redrive(ctx, c.api, stream, cmp.Or(filter, ">"))
}

const (
	// limitCheckInterval is how often a worker without failures asks for MaxDeliver.
	limitCheckInterval = 10 * time.Second
	limitCheckTimeout  = 2 * time.Second
	// drainAttempts is how often a worker that drains tries to store a letter.
	drainAttempts = 5
	// codeHeaderTooLarge refuses a header of 64 KiB or more.
	codeHeaderTooLarge = 10097
)

// deadLetters is the part of a worker that WorkDeadLetter adds.
type deadLetters struct {
	subject  string
	after    int
	consumer *pullConsumer

	checking  sync.Mutex // held during the request, which those who wait then share
	checkedAt time.Time
	reported  int // the MaxDeliver that the ErrorHandler has heard of
}

func (d *deadLetters) attach(c *pullConsumer) error {
	d.consumer = c
	ctx, cancel := context.WithTimeout(c.js.api.Conn.Context(), limitCheckTimeout)
	defer cancel()
	_, _ = c.puller.Info(ctx) // without an answer, the last one holds
	info := c.puller.CachedInfo()
	if err := d.checkLimit(info.Config.MaxDeliver); err != nil {
		return err
	}
	filters := info.Config.FilterSubjects
	if single := info.Config.FilterSubject; single != "" {
		filters = []string{single}
	}
	if len(filters) > 0 && !wire.MatchesAny(filters, d.subject) {
		return nil
	}
	if stream, err := c.js.api.Quiet().StreamInfo(ctx, info.Stream, api.InfoRequest{}); err == nil && wire.MatchesAny(stream.Config.Subjects, d.subject) {
		return errs.Option(fmt.Sprintf("the consumer would get its own dead letters on %q; give it a filter", d.subject))
	}
	return nil
}

func (d *deadLetters) checkLimit(maxDeliver int) error {
	if maxDeliver > 0 && maxDeliver <= d.after {
		return errs.Option(fmt.Sprintf("WorkDeadLetter after %d deliveries needs a MaxDeliver above that or none, and the consumer has %d", d.after, maxDeliver))
	}
	return nil
}

// lastDelivery leaves one more delivery where it can, in case the process dies.
func (d *deadLetters) lastDelivery() uint64 {
	if limit := d.consumer.puller.CachedInfo().Config.MaxDeliver; limit > 0 {
		return uint64(max(min(d.after, limit-1), 1))
	}
	return uint64(d.after)
}

// refreshLimit learns the consumer's MaxDeliver as of now.
func (d *deadLetters) refreshLimit() {
	since := time.Now()
	d.checking.Lock()
	defer d.checking.Unlock()
	if d.checkedAt.After(since) {
		return
	}
	d.checkedAt = time.Now()
	conn := d.consumer.js.api.Conn
	ctx, cancel := context.WithTimeout(conn.Context(), limitCheckTimeout)
	defer cancel()
	info, err := d.consumer.puller.Info(ctx)
	if err != nil || info.Config.MaxDeliver == d.reported {
		return // the pulls tell of a consumer in trouble
	}
	d.reported = info.Config.MaxDeliver
	if err := d.checkLimit(d.reported); err != nil {
		conn.Report(fmt.Errorf("nats: consumer %q of stream %q has been changed: %w", info.Name, info.Stream, err))
	}
}

func (d *deadLetters) watchLimit(ended <-chan struct{}) {
	for {
		select {
		case <-ended:
			return
		case <-time.After(limitCheckInterval):
			d.refreshLimit()
		}
	}
}

// store reports whether the letter is stored. ctx has the handler's values.
func (d *deadLetters) store(ctx context.Context, j job, cause error) bool {
	js, m, reported := d.consumer.js.api, letter.New(d.subject, &j.Msg.Msg, cause), ""
	for failures, left := 1, drainAttempts; left > 0; failures++ {
		_, err := publish.Sync(ctx, js, m)
		if err == nil {
			return true
		}
		tooLarge := errors.Is(err, hawser.ErrMaxPayload) || errs.HasCode(err, uint16(JSErrCodeStreamMessageExceedsMaximum), codeHeaderTooLarge)
		if tooLarge && m.Header[letter.Error] != nil {
			delete(m.Header, letter.Error) // which the ErrorHandler has had
			continue
		}
		if err.Error() != reported {
			reported = err.Error()
			d.consumer.report(j, fmt.Errorf("cannot store its dead letter on %q: %w", d.subject, err))
		}
		// That will not pass soon, and the message must not hold the others up.
		if tooLarge && d.consumer.puller.CachedInfo().Config.MaxDeliver <= 0 || backoff.Wait(j.Stopped(), failures) != nil {
			break
		}
		if j.IsDraining() {
			left--
		}
	}
	return false
}

// terminate waits for the consumer, since a lost Term could mean a second letter.
func (d *deadLetters) terminate(j job) error {
	for failures := range drainAttempts {
		if backoff.Wait(j.Stopped(), failures) != nil {
			break
		}
		if j.Confirm(j.Stopped(), api.TermBody) == nil {
			return nil
		}
	}
	return j.Term()
}
