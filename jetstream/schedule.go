package jetstream

import (
	"cmp"
	"context"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/core"
	timers "github.com/hawser/hawser/internal/js/timer"
	"github.com/hawser/hawser/internal/option"
)

var (
	// ErrTimerSet is in the error of [Schedule] for a timer that waits with another message.
	ErrTimerSet = timers.ErrSet
	// ErrCancelOutcomeUnknown is in the error of [CancelSchedule] when the job may or may not come.
	ErrCancelOutcomeUnknown = timers.ErrCancelOutcomeUnknown
)

// ScheduleOpt configures [Schedule].
type ScheduleOpt func(*scheduleOpts) error

type scheduleOpts struct{ timers.Options }

// ScheduleReplace replaces a timer that is set with another message. One that is due fires first.
func ScheduleReplace() ScheduleOpt {
	return func(o *scheduleOpts) error {
		o.Replace = true
		return nil
	}
}

// ScheduleAllowEviction accepts a stream with MaxMsgs or MaxBytes, as in an account that demands
// a limit. Once the stream reaches it, the oldest timers are lost without a report.
func ScheduleAllowEviction() ScheduleOpt {
	return func(o *scheduleOpts) error {
		o.AllowEviction = true
		return nil
	}
}

// Schedule has the server store msg, the job, at the time at, rounded up to a second of the server's
// clock. A time in the past fires at once. The timer is a subject of the same stream as msg.Subject,
// and names this one timer. The stream needs AllowMsgSchedules, and server 2.12.
//
// A timer that is set with the same subject, headers and data stays one timer, and takes the new
// time. With another message the error is [ErrTimerSet], unless [ScheduleReplace] is given. A timer
// that has fired or is cancelled can be set again. However, for the stream's Duplicates window after
// a call, one with the same arguments does nothing once that time has come. So a repeat makes no
// second job, and after any error you may call again. Schedule itself keeps trying through lost
// links and elections, until ctx ends or else for the default timeout.
//
// As any job may, a timer's can come twice across a server's restart: the server stores the job and
// removes the timer in two steps, and does not keep on disk which timers have fired. Both jobs
// name the timer in [SchedulerHeader], by which a handler can tell a repeat.
//
// A stream that could drop the timer is refused with [ErrInvalidOption], and the error names the
// setting: [InterestPolicy], MaxMsgs, MaxBytes, NoAck, a SubjectTransform that covers the timer, or
// a MaxAge that does not outlast it by a tenth, at least a second and at most a minute. So is a
// timer whose subject holds ordinary messages. Leave timers out of the filter of each consumer that
// is not read by [Work]; [WithScheduleAt] says why.
//
// The job has the headers of msg without [MsgIDHeader], and the timer's subject in [SchedulerHeader].
// A [MsgTTLHeader] counts from the firing. Expectations, rollups and schedule headers are refused.
//
// A new timer takes two round trips, and a connection's first one three. The caller needs
// $JS.API.STREAM.NAMES, and STREAM.INFO and STREAM.MSG.GET for the stream.
func Schedule(ctx context.Context, js JetStream, timer string, at time.Time, msg *hawser.Msg, opts ...ScheduleOpt) error {
	var o scheduleOpts
	c, err := clientOf(ctx, js)
	if err := cmp.Or(err, option.Apply(&o, opts)); err != nil {
		return err
	}
	if msg == nil {
		return hawser.ErrInvalidMsg
	}
	return timers.Set(ctx, c.api, timer, at, core.Msg{Subject: msg.Subject, Header: core.Header(msg.Header), Data: msg.Data}, o.Options)
}

// CancelSchedule removes a timer. True means that it was removed before it was due, so its job
// never comes. Calls that overlap can each return true.
//
// False with no error means that none was waiting: it was never set, is cancelled already, or has
// fired. A timer that is due is left to fire, and ordinary messages on its subject stay.
//
// The error is [ErrCancelOutcomeUnknown] if the timer becomes due during the removal, if the
// removal gets no answer before ctx ends, or if the stream's leader fails during it.
//
// It also ends a repeating schedule, though not a firing that has begun. It needs the rights of
// [Schedule], and STREAM.PURGE for the stream.
func CancelSchedule(ctx context.Context, js JetStream, timer string) (cancelled bool, _ error) {
	c, err := clientOf(ctx, js)
	if err != nil {
		return false, err
	}
	return timers.Cancel(ctx, c.api, timer)
}
