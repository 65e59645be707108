package timer

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nuid"

	"github.com/hawser/hawser/internal/backoff"
	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/publish"
)

// firingTime is allowed for a server to store the job of a schedule that it has picked.
const firingTime = 500 * time.Millisecond

// ErrSet is jetstream.ErrTimerSet.
var ErrSet = errors.New("nats: the timer is set with another message")

// Options are those of jetstream.Schedule.
type Options struct{ Replace, AllowEviction bool }

// A setter is one call of Set.
type setter struct {
	*timer
	Options
	msg    publish.Message
	due    time.Time
	digest string // begins the id of each schedule that has this timer and this job
}

// Set is jetstream.Schedule.
func Set(ctx context.Context, js *api.Client, subject string, at time.Time, job core.Msg, opts Options) error {
	due, err := Due(js.Err, at)
	if err != nil {
		return err
	}
	msg, err := scheduleOf(js.Err, subject, job)
	if err != nil {
		return err
	}
	ctx, cancel := js.Bound(ctx)
	defer cancel()
	t, err := open(ctx, js, subject)
	if err != nil {
		return err
	}
	if err := t.checkKept(due, jobSize(&msg), opts.AllowEviction); err != nil {
		return err
	}
	s := setter{timer: t, Options: opts, msg: msg, due: due, digest: digestOf(&msg)}
	s.msg.Set(api.HeaderSchedule, Pattern(due))
	return s.run(ctx)
}

// run publishes the schedule, each time over a known state of its subject. Its id is the same for
// all calls with the same arguments, so that the stream knows a repeat even after the timer has fired.
func (s *setter) run(ctx context.Context) error {
	callID := fmt.Sprintf("%s.%d", s.digest, s.due.Unix())
	id := callID
	var old stored
	for attempts := 0; ; attempts++ {
		s.msg.Set(api.HeaderMsgID, id)
		s.msg.Expect(api.HeaderExpectedSubject, old.sequence)
		ack, err := publish.Sync(ctx, s.js, s.msg)
		if err != nil && !s.js.Err.IsConflict(err) {
			return err
		}
		wasStored := err == nil
		// An old timer that is firing purges the subject, with its replacement.
		mayBePurged := wasStored && !old.due.IsZero() && s.mayHaveCome(old.due)
		if mayBePurged {
			if err := s.js.Sleep(ctx, firingTime); err != nil {
				return err
			}
		} else if wasStored && !ack.Duplicate {
			return nil
		}

		old, err = s.awaitNotDue(ctx)
		if err != nil || s.isOwn(old) {
			return err
		}
		if wasStored {
			fired, err := s.hasCome(ctx, s.due)
			if fired && mayBePurged {
				return fmt.Errorf("nats: timer %q became due while it was being replaced; the job of either message may come, or both", s.subject)
			}
			if fired || err != nil {
				return err
			}
			id = callID + "." + nuid.Next() // it has been cancelled or replaced
		}
		if err := s.checkReplaceable(old); err != nil {
			return err
		}
		if attempts > 1 { // others are writing to it too
			if err := s.js.Sleep(ctx, backoff.Pause(attempts-1)); err != nil {
				return err
			}
		}
	}
}

// isOwn reports whether old has the call's job and time.
func (s *setter) isOwn(old stored) bool {
	return strings.HasPrefix(old.id, s.digest) && old.due.Equal(s.due)
}

// awaitNotDue is read that lets another timer which is due fire first.
func (s *setter) awaitNotDue(ctx context.Context) (stored, error) {
	for reads := 1; ; reads++ {
		old, err := s.read(ctx)
		if err != nil || s.isOwn(old) {
			return old, err
		}
		if due, err := s.hasCome(ctx, old.due); !due {
			return old, err
		}
		if err := s.js.Sleep(ctx, backoff.Pause(reads)); err != nil {
			return old, fmt.Errorf("%w: timer %q has been due since %v, and has not fired", err, s.subject, old.due)
		}
	}
}

func (s *setter) checkReplaceable(old stored) error {
	switch {
	case old.sequence == 0, old.isMarker:
		return nil
	case !old.isSchedule:
		return s.refuse("its subject holds ordinary messages, which it would remove")
	case s.Replace, strings.HasPrefix(old.id, s.digest):
		return nil
	}
	return fmt.Errorf("%w: %s", ErrSet, s.subject)
}

// scheduleOf returns the message that has the server make job, as yet without a time.
func scheduleOf(errs *api.Errors, subject string, job core.Msg) (publish.Message, error) {
	msg := publish.New(subject, job.Header, job.Data)
	if job.Subject == "" {
		return msg, fmt.Errorf("%w: the message of timer %q has no subject", errs.InvalidSubject, subject)
	}
	msg.Set(api.HeaderScheduleTarget, job.Subject) // which copies the header
	for key := range job.Header {
		switch {
		case key == api.HeaderScheduler, key == api.HeaderScheduleNext: // the message is itself a timer's job
			delete(msg.Header, key)
		case key == api.HeaderTTL: // it would end the timer
			msg.Set(api.HeaderScheduleTTL, job.Header.Get(key))
			delete(msg.Header, key)
		case key == api.HeaderRollup, strings.HasPrefix(key, api.HeaderSchedule), strings.HasPrefix(key, "Nats-Expected-"):
			return msg, errs.Option(fmt.Sprintf("the header %s would not reach the job of timer %q", key, subject))
		}
	}
	return msg, nil
}

// digestOf is taken ahead of the connection's middleware, whose headers differ from call to call.
func digestOf(msg *publish.Message) string {
	hash := sha256.New()
	fmt.Fprintf(hash, "%q", msg.Subject)
	for _, key := range slices.Sorted(maps.Keys(msg.Header)) {
		fmt.Fprintf(hash, "%q%q", key, msg.Header[key])
	}
	hash.Write([]byte{0})
	hash.Write(msg.Data)
	return hex.EncodeToString(hash.Sum(nil)[:16])
}

// jobSize returns what a stream counts for the job of a schedule. That names its timer, so it can be the larger.
func jobSize(msg *publish.Message) int {
	line := func(key, value string) int { return len(key) + len(": \r\n") + len(value) }
	size := len("NATS/1.0\r\n\r\n") + line(api.HeaderScheduler, msg.Subject) + line(api.HeaderScheduleNext, "purge") + len(msg.Data)
	for key, values := range msg.Header {
		for _, value := range values {
			if key != api.HeaderScheduleTarget && key != api.HeaderMsgID {
				size += line(key, value)
			}
		}
	}
	return size
}
