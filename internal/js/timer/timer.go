// Package timer sets and cancels schedules that fire once.
//
// A server fires a schedule in two steps: it picks those that are due, and then stores each one's
// job, which purges the schedule's subject. A change in between does not stop the job, and a
// replacement is purged with the old schedule. So a timer that is due is left alone here, and
// only the server's clock says whether it is.
package timer

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser/internal/backoff"
	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/wire"
)

const atPrefix = "@at "

// A server holds a schedule's time in Unix nanoseconds, and takes the zero time for no schedule.
var earliest, latest = time.Unix(0, 0), time.Date(2262, 1, 1, 0, 0, 0, 0, time.UTC)

// Due returns when a timer for t fires: at the next whole second.
func Due(errs *api.Errors, t time.Time) (time.Time, error) {
	if t.Before(earliest) || t.After(latest) {
		return time.Time{}, errs.Option("the time of a schedule must be in the years 1970 to 2261")
	}
	return t.Add(time.Second - 1).Truncate(time.Second).UTC(), nil
}

// Pattern returns the value of the header that makes a schedule fire at due.
func Pattern(due time.Time) string { return atPrefix + due.Format(time.RFC3339) }

// A timer is a subject, and what one call knows of its stream.
type timer struct {
	js      *api.Client
	subject string
	config  settings

	serverTime time.Time // in the latest report
	askedAt    time.Time // for that report
}

// lastStream saves a connection the search for the stream that had its latest timer.
type lastStream struct{ atomic.Pointer[foundStream] }

type foundStream struct {
	prefix, name string
	subjects     []string
}

// open finds the timer's stream, and refuses one that cannot have it.
func open(ctx context.Context, js *api.Client, subject string) (*timer, error) {
	if !wire.IsLiteral(subject) {
		return nil, fmt.Errorf("%w: timer %q must be a subject without wildcards", js.Err.InvalidSubject, subject)
	}
	t := &timer{js: js, subject: subject}
	err := js.AllowForNewStream(ctx, js.Conn.Link().Clustered, func() error { return t.ask(ctx, t.findStream) })
	if err == nil && t.config.AllowMsgSchedules {
		return t, t.checkTransform()
	}
	if err != nil && !errors.Is(err, js.Err.StreamNotFound) {
		return nil, err
	}
	if old := js.CheckPublishable(ctx, api.Requirement{Name: "timers", Release: api.Release2_12}); errors.Is(old, errors.ErrUnsupported) {
		return nil, old
	}
	if err != nil {
		return nil, err
	}
	disabled := js.Err.FromAPI(&api.Error{Code: 400, ErrCode: api.CodeSchedulesDisabled, Description: "message schedules is disabled"})
	return nil, fmt.Errorf("%w: stream %q needs AllowMsgSchedules", disabled, t.config.Name)
}

func (t *timer) findStream(ctx context.Context) error {
	last := core.SharedBy[lastStream](t.js.Conn)
	if known := last.Load(); known != nil && known.prefix == t.js.Prefix && wire.MatchesAny(known.subjects, t.subject) {
		err := t.readStream(ctx, known.name)
		moved := errors.Is(err, t.js.Err.StreamNotFound) || err == nil && !wire.MatchesAny(t.config.Subjects, t.subject)
		if !moved {
			return err
		}
	}
	name, err := t.js.OnlyStream(ctx, t.subject)
	if err != nil {
		return err
	}
	if name == "" {
		return fmt.Errorf("%w: none has the subject of timer %q", t.js.Err.StreamNotFound, t.subject)
	}
	if err := t.readStream(ctx, name); err != nil {
		return err
	}
	last.Store(&foundStream{prefix: t.js.Prefix, name: name, subjects: t.config.Subjects})
	return nil
}

// readStream learns the stream's settings, and the server's time.
func (t *timer) readStream(ctx context.Context, name string) error {
	askedAt := time.Now()
	report, err := api.Call[struct {
		Config settings
		Time   time.Time `json:"ts"`
	}](ctx, t.js, api.EndpointStreamInfo+name, api.InfoRequest{})
	if err != nil {
		return err
	}
	if report.Config.Name == "" || report.Time.IsZero() {
		return t.js.Err.InvalidJetStreamResponse
	}
	t.config = report.Config
	t.serverTime, t.askedAt = report.Time, askedAt
	return nil
}

// mayHaveCome reports whether the server's clock can have reached due by now. It needs no request.
func (t *timer) mayHaveCome(due time.Time) bool {
	return !t.serverTime.Add(time.Since(t.askedAt)).Before(due)
}

// hasCome reports whether the server's clock has reached due. It asks only if that is in doubt.
// The zero time, which a repeating schedule has, never comes.
func (t *timer) hasCome(ctx context.Context, due time.Time) (bool, error) {
	if due.IsZero() {
		return false, nil
	}
	if t.serverTime.Before(due) && t.mayHaveCome(due) {
		if err := t.ask(ctx, func(ctx context.Context) error { return t.readStream(ctx, t.config.Name) }); err != nil {
			return false, err
		}
	}
	return !t.serverTime.Before(due), nil
}

// A stored is the last message on a timer's subject. The zero value is none.
type stored struct {
	sequence   uint64
	isSchedule bool
	isMarker   bool      // the server has left it in place of one that expired
	due        time.Time // zero unless it fires once
	id         string
}

// read asks the stream's leader.
func (t *timer) read(ctx context.Context) (stored, error) {
	var msg api.StoredMsg
	err := t.ask(ctx, func(ctx context.Context) (err error) {
		msg, err = t.stream().GetFromLeader(ctx, api.GetRequest{LastFor: t.subject})
		return err
	})
	if err != nil && !errors.Is(err, t.js.Err.MsgNotFound) {
		return stored{}, err
	}
	pattern := msg.Header.Get(api.HeaderSchedule)
	s := stored{sequence: msg.Sequence, isSchedule: pattern != "", isMarker: msg.Header.Get(api.HeaderMarkerReason) != "", id: msg.Header.Get(api.HeaderMsgID)}
	if at, once := strings.CutPrefix(pattern, atPrefix); once {
		s.due, _ = time.Parse(time.RFC3339, at) // the server has done the same
	}
	return s, nil
}

func (t *timer) stream() *api.Stream { return &api.Stream{Client: t.js, Name: t.config.Name} }

// ask repeats a request through outages and elections, which swallow requests without a reply.
func (t *timer) ask(ctx context.Context, request func(context.Context) error) error {
	for failures := 1; ; failures++ {
		attempt, cancel := t.js.BoundToHalf(ctx)
		err := request(attempt)
		cancel()
		if !core.Retryable(err) {
			return err
		}
		if ended := t.js.Sleep(ctx, backoff.Pause(failures)); ended != nil {
			return fmt.Errorf("%w: %w", ended, err)
		}
	}
}
