package wait_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser/internal/wait"
)

func TestReplyTimeoutCountsOnlyTheServersTime(t *testing.T) {
	taking := func(roundTrip time.Duration) wait.Backlog {
		return func(context.Context, time.Duration) bool {
			time.Sleep(roundTrip)
			return true
		}
	}
	silent := func(_ context.Context, silence time.Duration) bool {
		time.Sleep(silence)
		return false
	}
	for name, c := range map[string]struct {
		backlog wait.Backlog
		want    time.Duration
	}{
		"a quick link":  {taking(time.Millisecond), 5 * time.Second},
		"a silent link": {silent, 5 * time.Second},
		"a slow link":   {taking(time.Minute), time.Second + 8*time.Minute},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := wait.WithReplyTimeout(t.Context(), 5*time.Second, c.backlog)
			defer cancel()
			derived, cancel := context.WithCancel(ctx)
			defer cancel()
			began := time.Now()
			<-derived.Done()
			require.Equal(t, c.want, time.Since(began), name)
			for _, err := range []error{ctx.Err(), derived.Err(), context.Cause(ctx)} {
				require.Equal(t, context.DeadlineExceeded, err)
			}

			timers := wait.ReplyTimers{Backlog: c.backlog}
			timers.Stop(timers.Start(time.Hour))
			for range 2 {
				timer, began := timers.Start(5*time.Second), time.Now()
				<-timer.C
				timers.Stop(timer)
				require.Equal(t, c.want, time.Since(began), name)
			}
		})
	}
}

func TestReplyTimeoutEndsWithItsParent(t *testing.T) {
	parent, stop := context.WithCancel(t.Context())
	ctx, cancel := wait.WithReplyTimeout(parent, time.Hour, nil)
	defer cancel()
	require.True(t, wait.IsBounded(ctx))
	require.NoError(t, ctx.Err())
	stop()
	require.Equal(t, context.Canceled, ctx.Err())
}

func TestReplyTimerThatIsStoppedLateDoesNotEndTheNextWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		timers := wait.ReplyTimers{Backlog: func(context.Context, time.Duration) bool { return true }}
		first := timers.Start(5 * time.Second)
		time.Sleep(3 * time.Second)
		timers.Stop(first)
		began := time.Now()
		<-timers.Start(5 * time.Second).C
		require.Equal(t, 5*time.Second, time.Since(began))
	})
}
