package jetstream

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/bridge"
)

// clockPort stands in for a connection, whose socket would halt a fake clock.
// It never answers, except that nobody listens to a subject the first time.
type clockPort struct {
	bridge.Port[*hawser.Msg]
	resent chan string
}

func (clockPort) Life() context.Context                  { return context.Background() }
func (clockPort) Join(bridge.Member, bridge.Phase) error { return nil }
func (clockPort) Leave(bridge.Member)                    {}
func (clockPort) Lose(*hawser.Msg, error, bool, bool)    {}
func (clockPort) Cancel() bool                           { return true }

func (p clockPort) Call(_ *hawser.Msg, done func(*hawser.Msg, error)) (bridge.Call, error) {
	done(nil, hawser.ErrNoResponders) // even before Call returns
	return p, nil
}

func (p clockPort) Chore(m *hawser.Msg, _ func(*hawser.Msg, error)) (bridge.Call, error) {
	p.resent <- m.Subject
	return p, nil
}

func TestAsyncDefaultsOnTheClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		port := clockPort{resent: make(chan string, 4000)}
		js := &client{port: port}
		js.window.init(js)
		began := time.Now()
		publish := func(subject string, opts ...PublishOpt) <-chan error {
			f, err := js.PublishAsync(subject, nil, opts...)
			require.NoError(t, err)
			return f.Err()
		}
		slow := publish("slow", WithRetryWait(time.Minute))
		quick := publish("first")
		for range 3998 {
			publish("rest")
		}
		_, err := js.PublishAsync("stalled", nil)
		require.Same(t, ErrTooManyStalledMsgs, err)
		require.Equal(t, 200*time.Millisecond, time.Since(began))

		require.Equal(t, "first", <-port.resent)
		require.Equal(t, DefaultPubRetryWait, time.Since(began))
		require.Same(t, ErrAsyncPublishTimeout, <-quick)
		require.Equal(t, DefaultPubRetryWait+30*time.Second, time.Since(began))
		require.Same(t, ErrAsyncPublishTimeout, <-slow)
		require.Equal(t, time.Minute+30*time.Second, time.Since(began))
		require.Zero(t, js.PublishAsyncPending())
	})
}

func TestLevelOfVersion(t *testing.T) {
	for version, want := range map[string]int{"": 0, "2.10.27": 0, "2.11.0-RC.1": 1, "2.12.5": 2, "2.15.3": 4, "3.0.0": 4} {
		require.Equal(t, want, levelOfVersion(version), version)
	}
}
