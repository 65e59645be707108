package publish

import (
	"cmp"
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/workers"
)

// clockConn stands in for a connection, whose socket would halt a fake clock.
// It never answers, except that nobody listens to a subject the first time.
type clockConn struct {
	core.Conn
	resent chan string
}

func (clockConn) Context() context.Context           { return context.Background() }
func (clockConn) Join(core.Member, core.Phase) error { return nil }
func (clockConn) Leave(core.Member)                  {}
func (clockConn) Link() core.Link                    { return core.Link{Up: true} }
func (clockConn) Workers() *workers.Pool             { return nil } // no handler is set
func (clockConn) Lose(core.Msg, error, bool, bool)   {}

func (clockConn) Cancel() bool    { return true }
func (clockConn) Repeat(core.Msg) {}

func (c clockConn) Start(_ context.Context, m core.Msg, opts core.CallOptions, done func(core.Msg, error)) (core.Call, error) {
	if opts.Origin == core.InBackground {
		c.resent <- m.Subject
	} else {
		done(core.Msg{}, core.ErrNoResponders) // even before Start returns
	}
	return c, nil
}

type result struct{ Future[Ack] }

func (r *result) Succeed(ack *Ack)                       { r.Resolve(ack) }
func (*result) Loss(_ core.Msg, err error, _ bool) error { return err }
func (*result) Keep(core.Msg)                            {}
func (*result) CallHandler()                             {}

func TestAsyncDefaultsOnTheClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn := clockConn{resent: make(chan string, 4000)}
		w := NewWindow(api.New(conn, "", errs), Options{})
		began := time.Now()
		start := func(subject string, retryWait time.Duration) (<-chan error, error) {
			m, f := New(subject, nil, nil), new(result)
			m.RetryWait = cmp.Or(retryWait, m.RetryWait)
			return f.Err(), w.Publish(&m, f)
		}
		publish := func(subject string, retryWait time.Duration) <-chan error {
			failed, err := start(subject, retryWait)
			require.NoError(t, err)
			return failed
		}
		slow := publish("slow", time.Minute)
		quick := publish("first", 0)
		for range 3998 {
			publish("rest", 0)
		}
		_, err := start("stalled", 0)
		require.Same(t, errs.TooManyStalledMsgs, err)
		require.Equal(t, 200*time.Millisecond, time.Since(began))

		require.Equal(t, "first", <-conn.resent)
		require.Equal(t, 250*time.Millisecond, time.Since(began))
		require.Same(t, errs.AsyncPublishTimeout, <-quick)
		require.Equal(t, 250*time.Millisecond+30*time.Second, time.Since(began))
		require.Same(t, errs.AsyncPublishTimeout, <-slow)
		require.Equal(t, time.Minute+30*time.Second, time.Since(began))
		require.Zero(t, w.Pending())
	})
}
