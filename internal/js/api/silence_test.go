package api

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestSilenceCountsOnlyIfARoundTripDoesNotEndIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := NewSilence()
		quiet := func(context.Context) error { return nil }
		s.Allow(time.Minute)
		s.Extend(time.Second)
		require.Equal(t, time.Minute, s.Left())
		require.False(t, s.Outlasts(t.Context(), quiet))

		s.Allow(time.Second)
		time.Sleep(time.Second)
		require.True(t, s.Outlasts(t.Context(), quiet))
		require.False(t, s.Outlasts(t.Context(), func(context.Context) error { return context.Canceled }))
		require.False(t, s.Outlasts(t.Context(), func(context.Context) error {
			s.Extend(time.Second) // a backlog arrives
			return nil
		}))
	})
}
