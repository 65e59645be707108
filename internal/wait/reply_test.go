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
		return func(context.Context, time.Duration) bool { time.Sleep(roundTrip); return true }
	}
	silent := func(_ context.Context, silence time.Duration) bool { time.Sleep(silence); return false }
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
		})
	}
}

func TestReplyTimeoutEndsWithItsParent(t *testing.T) {
	parent, stop := context.WithCancel(t.Context())
	ctx, cancel := wait.WithReplyTimeout(parent, time.Hour, nil)
	defer cancel()
	require.True(t, wait.HasReplyTimeout(ctx))
	require.NoError(t, ctx.Err())
	stop()
	require.Equal(t, context.Canceled, ctx.Err())
}
