package jetstream

import (
	"strconv"
	"time"

	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/publish"
	"github.com/hawser/hawser/internal/js/timer"
)

// Defaults for [WithRetryWait] and [WithRetryAttempts].
const (
	DefaultPubRetryWait     = 250 * time.Millisecond
	DefaultPubRetryAttempts = 2
)

// PublishOpt changes one publish.
//
// One that the servers are too old for fails the publish with an error that names it and matches
// [errors.ErrUnsupported]. To find that out, the first publish on each link with an option newer than
// server 2.10 waits for an API request, even if it is async. If the account may not ask, it goes by the
// connected server's version. Headers that are set by hand are not checked.
type PublishOpt func(*pubOpts) error

type pubOpts struct{ publish.Message }

// withHeader sets a header, unless value is empty.
func withHeader(key, value string) PublishOpt {
	return func(o *pubOpts) error {
		o.Set(key, value)
		return nil
	}
}

// newIn marks opt as unknown to servers before r.
func newIn(r api.Release, name string, opt PublishOpt) PublishOpt {
	return func(o *pubOpts) error {
		o.Require(name, r)
		return opt(o)
	}
}

// refuse is the option for a bad argument: it fails the publish.
func refuse(reason string) PublishOpt {
	return func(*pubOpts) error { return errs.Option(reason) }
}

// WithMsgID gives the message an id; "" is none. Within its Duplicates window,
// a stream stores one message per id and acknowledges the rest as duplicates.
//
// So a message with an id is sent again after a lost link, an election, or a silence of a second and
// four round trips, which grows to twice that, until its deadline. A core subscriber of the subject
// receives each copy. If an earlier one was stored, the ack has Duplicate set. Where an expected
// sequence fails after such a resend, the stream is asked whether it has the id.
//
// Resends end after three quarters of the stream's window, and a stream without one, as
// is the default beside Sources, gets none. The window is asked for when a publish first
// needs it, on $JS.API.STREAM.NAMES and $JS.API.STREAM.INFO. If those are denied or do not
// show the stream, as for an imported subject, two minutes are assumed. "No responders" then
// ends a publish as it does one without an id, unless the API is denied and the connection has
// had an ack for a subject with the same first token.
func WithMsgID(id string) PublishOpt { return withHeader(MsgIDHeader, id) }

// WithAutoMsgID gives a unique id to each message of Publish, PublishMsg and their async
// forms that has none, so that all are sent again as [WithMsgID] describes. Each call makes
// a new id: to repeat a publish yourself, as after a restart, give it one of your own.
func WithAutoMsgID() JetStreamOpt {
	return func(o *JetStreamOptions) error {
		o.autoMsgID = true
		return nil
	}
}

// WithMsgTTL removes the message once it is so old; zero or less sets no limit.
// A fraction of a second is rounded up. It needs server 2.11, which demands a
// second or more, and AllowMsgTTL on the stream.
//
// The stream's MaxAge still applies. A stream with a longer SubjectDeleteMarkerTTL
// keeps the message for that long, unless its MaxMsgsPerSubject is 1.
func WithMsgTTL(dur time.Duration) PublishOpt {
	if dur <= 0 {
		return withHeader(MsgTTLHeader, "")
	}
	return newIn(api.Release2_11, "WithMsgTTL", withHeader(MsgTTLHeader, api.WholeSeconds(dur).String()))
}

// WithExpectStream makes any other stream refuse the message. With "" any will do.
func WithExpectStream(stream string) PublishOpt { return withHeader(ExpectedStreamHeader, stream) }

// WithExpectLastMsgID stores the message only directly after the one with
// this id. With "" there is no such condition. On server 2.15.3, a mismatch
// can stop a replicated stream; prefer [WithExpectLastSequence] there.
func WithExpectLastMsgID(id string) PublishOpt { return withHeader(ExpectedLastMsgIDHeader, id) }

// WithExpectLastSequence stores the message only if the stream ends at seq; 0
// stands for a new stream. When you repeat a publish, the message that makes
// it fail may be its own first copy.
func WithExpectLastSequence(seq uint64) PublishOpt {
	return withHeader(ExpectedLastSeqHeader, strconv.FormatUint(seq, 10))
}

// WithExpectLastSequencePerSubject stores the message only if the latest one on
// its subject has the stream sequence seq; 0 stands for none.
func WithExpectLastSequencePerSubject(seq uint64) PublishOpt {
	return withHeader(ExpectedLastSubjSeqHeader, strconv.FormatUint(seq, 10))
}

// WithExpectLastSequenceForSubject is [WithExpectLastSequencePerSubject] for
// another subject, which may have wildcards. It needs server 2.11.
func WithExpectLastSequenceForSubject(seq uint64, subject string) PublishOpt {
	if subject == "" {
		return refuse("subject cannot be empty")
	}
	return newIn(api.Release2_11, "WithExpectLastSequenceForSubject", func(o *pubOpts) error {
		o.Set(ExpectedLastSubjSeqHeader, strconv.FormatUint(seq, 10))
		o.Set(ExpectedLastSubjSeqSubjHeader, subject)
		return nil
	})
}

// WithRetryAttempts sets how often the message is sent again while no stream
// listens, as during an election. Nothing was stored then, so this cannot make
// a duplicate.
//
// For a message with an id it counts every resend, in place of the deadline. With 0
// there is none.
func WithRetryAttempts(num int) PublishOpt {
	if num < 0 {
		return refuse("retry attempts cannot be negative")
	}
	return func(o *pubOpts) error {
		o.LimitRetries(num)
		return nil
	}
}

// WithRetryWait sets the pause before each retry of [WithRetryAttempts].
func WithRetryWait(dur time.Duration) PublishOpt {
	if dur <= 0 {
		return refuse("retry wait should be more than 0")
	}
	return func(o *pubOpts) error {
		o.RetryWait = dur
		return nil
	}
}

// WithStallWait sets how long an async publish waits for room in the window, in
// place of 200 ms. [Publisher.Publish] has no window, and refuses it.
func WithStallWait(ttl time.Duration) PublishOpt {
	if ttl <= 0 {
		return refuse("stall wait should be more than 0")
	}
	return func(o *pubOpts) error {
		o.StallWait = ttl
		return nil
	}
}

// Ready-made expressions for [WithScheduleCron].
const (
	ScheduleYearly  = "@yearly"
	ScheduleMonthly = "@monthly"
	ScheduleWeekly  = "@weekly"
	ScheduleDaily   = "@daily"
	ScheduleHourly  = "@hourly"
)

// WithScheduleAt makes the message a schedule that fires once, at t rounded up to
// a second, or at once if that is past. The stream then stores a copy of it under the
// subject of [WithScheduleTarget], and purges the schedule's own subject. A time outside
// the years 1970 to 2261 is refused. For a delayed job, prefer [Schedule], which guards
// against most of these rules of the server:
//
//   - A subject holds one schedule. A second replaces the first and any other message
//     there, and both are acknowledged. An ordinary message on that subject ends it too.
//   - A schedule is a stored message. Whatever removes it ends it without a report: a
//     purge, MaxAge, MaxMsgs, MaxBytes, or its own [WithMsgTTL].
//   - A consumer whose filter covers its subject receives the schedule itself, at once.
//     On a work queue or an interest stream the ack deletes it. Only [Work] passes it over.
//   - An interest stream acknowledges a schedule that no consumer covers, and drops it.
//   - The copy has no message id and no expectations. If the account's storage is full
//     at that moment, it is not stored until the stream restarts or changes its leader.
//   - Mirrors and sources copy both the schedule and what it makes, and fire nothing.
//
// Schedules need AllowMsgSchedules on the stream, and server 2.12. Intervals,
// cron lines, time zones, sources and rollups need 2.14.
func WithScheduleAt(t time.Time) PublishOpt {
	due, err := timer.Due(errs, t)
	if err != nil {
		return func(*pubOpts) error { return err }
	}
	return newIn(api.Release2_12, "WithScheduleAt", withHeader(ScheduleHeader, timer.Pattern(due)))
}

// WithScheduleEvery is like [WithScheduleAt], but fires every d, which is a
// second or more. The server counts each d from the nearest whole second, so 1.4s
// fires once a second.
func WithScheduleEvery(d time.Duration) PublishOpt {
	if d < time.Second {
		return refuse("schedule interval must be at least 1s")
	}
	return newIn(api.Release2_14, "WithScheduleEvery", withHeader(ScheduleHeader, "@every "+d.String()))
}

// WithScheduleCron is like [WithScheduleAt], but fires whenever expr matches.
// That is a cron line with a leading field for seconds, or a constant such as
// [ScheduleDaily].
func WithScheduleCron(expr string) PublishOpt {
	return newIn(api.Release2_14, "WithScheduleCron", withScheduleHeader(ScheduleHeader, expr, "cron expression"))
}

// WithScheduleTimeZone names the IANA zone, such as "Europe/Oslo", in which
// [WithScheduleCron] is read. Other schedules cannot have one.
func WithScheduleTimeZone(zone string) PublishOpt {
	return newIn(api.Release2_14, "WithScheduleTimeZone", withScheduleHeader(ScheduleTimeZoneHeader, zone, "schedule time zone"))
}

// WithScheduleTarget names the subject, in the same stream, of the messages
// that a schedule makes. Every schedule needs one.
func WithScheduleTarget(subject string) PublishOpt {
	return newIn(api.Release2_12, "WithScheduleTarget", withScheduleHeader(ScheduleTargetHeader, subject, "schedule target subject"))
}

// WithScheduleSource makes a schedule copy whatever is then the latest message
// on subject, instead of itself.
func WithScheduleSource(subject string) PublishOpt {
	return newIn(api.Release2_14, "WithScheduleSource", withScheduleHeader(ScheduleSourceHeader, subject, "schedule source subject"))
}

// WithScheduleTTL is [WithMsgTTL] for the messages that a schedule makes.
func WithScheduleTTL(d time.Duration) PublishOpt {
	if d <= 0 {
		return refuse("schedule TTL must be greater than 0")
	}
	return newIn(api.Release2_12, "WithScheduleTTL", withHeader(ScheduleTTLHeader, api.WholeSeconds(d).String()))
}

// WithScheduleTTLNever exempts the messages that a schedule makes from the
// stream's MaxAge. The stream needs AllowMsgTTL.
func WithScheduleTTLNever() PublishOpt {
	return newIn(api.Release2_12, "WithScheduleTTLNever", withHeader(ScheduleTTLHeader, "never"))
}

// WithScheduleRollup lets each message that a schedule makes replace the
// earlier ones on its subject.
func WithScheduleRollup() PublishOpt {
	return newIn(api.Release2_14, "WithScheduleRollup", withHeader(ScheduleRollupHeader, MsgRollupSubject))
}

// withScheduleHeader sets a header whose value, called what, must not be empty.
func withScheduleHeader(key, value, what string) PublishOpt {
	if value == "" {
		return refuse(what + " cannot be empty")
	}
	return withHeader(key, value)
}
