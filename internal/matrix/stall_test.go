package matrix_test

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser/jetstream"
)

// canBePaused takes one stream of each retention, since a pause costs a cell over a second.
func canBePaused(c cell) bool {
	return c.reader.seesStalls && c.site.supports("2.11") && slices.Contains([]string{"limits", "interest", "workQueue"}, c.stream.name)
}

func isStall(r report) bool {
	_, ok := errors.AsType[*jetstream.StallError](r.err)
	return ok
}

// pauseUntilReported pauses a consumer that has caught up.
func (t *trial) pauseUntilReported() {
	t.settle()
	t.retry("pause the consumer", func(ctx context.Context) error {
		_, err := t.admin.PauseConsumer(ctx, t.streamName, durableName, time.Now().Add(time.Hour))
		return err
	})
	// The reply does not wait for the consumer's leader.
	t.retry("see the pause", func(ctx context.Context) error {
		var paused bool
		for info := range t.handle.ListConsumers(ctx).Info() {
			paused = paused || info.Name == durableName && info.Paused
		}
		if !paused {
			return errors.New("it is not paused")
		}
		return nil
	})
	t.store(t.batch())
	require.True(t, t.until(func() bool { return slices.ContainsFunc(t.reports, isStall) }), "the pause is not reported")
	t.retry("resume the consumer", func(ctx context.Context) error {
		_, err := t.admin.ResumeConsumer(ctx, t.streamName, durableName)
		return err
	})
}
