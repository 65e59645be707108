package chaos_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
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
	job          string
	at           time.Time
	began        time.Duration
	fewest, most uint64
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
	claim := timerClaim{job: fmt.Sprint(l.stream(), ".job.", n), at: time.Now().Add(upTo(rng, 3*time.Second) - time.Second), began: l.now(), most: 1}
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
		if cancelled {
			claim.most = 0
		}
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
		if count < claim.fewest || count > claim.most {
			l.violate(claim.began, "%s is stored %d times, and not %d to %d", claim.job, count, claim.fewest, claim.most)
		}
		if count == 0 {
			continue
		}
		l.must(retry(func(ctx context.Context) error {
			job, err := stream.GetLastMsgForSubject(ctx, claim.job)
			if err == nil && job.Time.Before(claim.at) {
				l.violate(claim.began, "%s came %v early", claim.job, claim.at.Sub(job.Time))
			}
			return err
		}))
	}
	l.t.Logf("%s: %d timers made %d jobs", l.stream(), len(l.timers.All()), len(jobs))
}
