package ordered_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/ordered"
)

func TestAGuessThatFailsCostsNoAttempt(t *testing.T) {
	for name, c := range map[string]struct {
		err           error         // nil if the create is never answered
		late, latency time.Duration // of the look, and of its request that was answered
		replaced      bool
	}{
		"a refusal":                     {err: errors.New("stream is offline"), replaced: true},
		"an outage that swallowed both": {late: 501 * time.Millisecond, latency: time.Millisecond, replaced: true},
		"a slow server":                 {late: time.Second, latency: time.Second},
		"a denial":                      {err: core.ErrPermissionViolation},
		"a lost link":                   {err: core.ErrDisconnected},
	} {
		synctest.Test(t, func(t *testing.T) {
			calls := make(relay)
			defer calls.start(ordered.New(guessingRelay{relay: calls}, ordered.Config{Heartbeat: beat}))()
			close(calls.next().done) // the Retire that each attempt begins with
			look, create := calls.next(), calls.next()
			if look.method == openCall {
				look, create = create, look
			}
			if c.err != nil {
				create.err = c.err
				close(create.done)
			}
			time.Sleep(c.late)
			look.stream = holding(5)
			look.stream.Latency = c.latency
			close(look.done)
			began := time.Now()
			close((<-calls).done) // the guess is withdrawn
			next := <-calls
			close(next.done)
			require.Equal(t, c.replaced, next.method == openCall, name)
			require.Equal(t, c.replaced || c.err != nil, time.Since(began) < time.Second, name)
		})
	}
}
