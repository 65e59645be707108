package chaos_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

// timerLoad sets timers, each with a job subject of its own, and repeats or cancels some.
type timerLoad struct {
	*round
	layout

	next   atomic.Int64
	timers testkit.Log[timerClaim]
}

// A timerClaim is what the calls on one timer have said of its job.
type timerClaim struct {
	job       string
	at        time.Time
	began     time.Duration
	fewest    uint64
	cancelled bool
	cancel    string // what CancelSchedule has returned, if it was called
}

func (l *timerLoad) stream() string  { return "timers_" + l.name }
func (l *timerLoad) kinds() []string { return []string{"Schedule", "CancelSchedule"} }

func (l *timerLoad) declare(ctx context.Context, js jetstream.JetStream) error {
	_, err := js.CreateOrUpdateStream(ctx, jetstream.StreamConfig{
		Name: l.stream(), Subjects: []string{l.stream() + ".>"}, Replicas: l.replicas, Storage: l.storage, AllowMsgSchedules: true,
	})
	return err
}

func (l *timerLoad) start() { l.repeat(&l.writers, 200*time.Millisecond, l.set) }

func (l *timerLoad) set(rng *rand.Rand) {
	n := l.next.Add(1)
	timer := fmt.Sprint(l.stream(), ".timer.", n)
	claim := timerClaim{job: fmt.Sprint(l.stream(), ".job.", n), at: time.Now().Add(upTo(rng, 3*time.Second) - time.Second), began: l.now()}
	for range 1 + rng.IntN(2) {
		began := l.now()
		err := jetstream.Schedule(context.Background(), l.client(l.layout, rng), timer, claim.at, &hawser.Msg{Subject: claim.job})
		if l.count(call{l.stream(), "Schedule"}, began, err) {
			claim.fewest = 1
		}
	}
	if claim.fewest == 1 && rng.IntN(3) == 0 {
		began := l.now()
		cancelled, err := jetstream.CancelSchedule(context.Background(), l.client(l.layout, rng), timer)
		l.count(call{l.stream(), "CancelSchedule"}, began, err)
		claim.cancelled, claim.cancel = cancelled, fmt.Sprint(cancelled, ", ", err)
		if cancelled || errors.Is(err, jetstream.ErrCancelOutcomeUnknown) {
			claim.fewest = 0
		}
	}
	l.timers.Add(claim)
}

func (l *timerLoad) check() {
	var stream jetstream.Stream
	var jobs map[string]uint64
	l.must(retry(func(ctx context.Context) (err error) {
		stream, err = l.admin.Stream(ctx, l.stream())
		if err != nil {
			return err
		}
		info, err := stream.Info(ctx, jetstream.WithSubjectFilter(l.stream()+".job.*"))
		if err != nil {
			return err
		}
		jobs = info.State.Subjects
		waiting := info.State.NumSubjects - uint64(len(jobs))
		if waiting > 0 {
			return fmt.Errorf("%d timers of %s have not fired", waiting, l.stream())
		}
		return nil
	}))
	for _, claim := range l.timers.All() {
		count := jobs[claim.job]
		if count < claim.fewest || count > 0 && claim.cancelled {
			l.violate(claim.began, "%s, for %v, is stored %d times; CancelSchedule: %s", claim.job, claim.at.Sub(l.began), count, cmp.Or(claim.cancel, "not called"))
		}
		l.checkFirings(stream, claim, count)
	}
	l.t.Logf("%s: %d timers made %d jobs", l.stream(), len(l.timers.All()), len(jobs))
}

// checkFirings allows a further job only across a restart, in which a server forgets that a
// timer has fired. TestARestartForgetsATimerThatHasFired, in package jetstream, shows that.
func (l *timerLoad) checkFirings(stream jetstream.Stream, claim timerClaim, count uint64) {
	job := new(jetstream.RawStreamMsg)
	for i := range count {
		before := job
		l.must(retry(func(ctx context.Context) (err error) {
			job, err = stream.GetMsg(ctx, before.Sequence+1, jetstream.WithGetMsgSubject(claim.job))
			return err
		}))
		if job.Time.Before(claim.at) {
			l.violate(claim.began, "%s came %v early", claim.job, claim.at.Sub(job.Time))
		}
		between := span{before.Time.Sub(l.began), job.Time.Sub(l.began)}
		if i > 0 && !slices.ContainsFunc(l.restarts, between.overlaps) {
			l.violate(claim.began, "%s came twice, and no server restarted from %v", claim.job, between)
		}
	}
}
