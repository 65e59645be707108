package test

import (
	"bufio"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
)

func TestRestartRestoresSubscriptionsAheadOfQueuedPublishes(t *testing.T) {
	t.Parallel()
	server := hawsertest.NewServer(t)
	nc := connect(t, server.URL())
	nc.Echo(t, "echo")
	all, counted := nc.Record(t, "a"), must(nc.SubscribeSync("a"))
	require.NoError(t, counted.AutoUnsubscribe(5))
	publishSpan(t, nc, "a", 0, 2)
	require.NoError(t, nc.Flush())

	require.NoError(t, server.Kill())
	require.ErrorAs(t, nc.Disconnects.Await(t, 1)[0], new(*hawser.TransportError))
	require.Equal(t, hawser.ErrDisconnected, errOf(nc.RTT()))
	require.Equal(t, hawser.ErrTimeout, nc.FlushTimeout(time.Millisecond))
	publishSpan(t, nc, "a", 2, 1000)
	flush := async(func() error { return nc.FlushTimeout(patience) })
	require.NoError(t, server.Restart())

	require.NoError(t, testkit.Receive(t, flush))
	require.Equal(t, span(0, 1000), numbers(all.Await(t, 1000)))
	require.Equal(t, 5, must(counted.QueuedMsgs()))
	require.EqualValues(t, 1005, nc.Stats().InMsgs, "the server was sent the remaining count")
	must(nc.Request("echo", nil, patience))
	require.Empty(t, testkit.OfType[*hawser.LossError](nc.Finish(t)))
}

func TestReconnectMovesToAnotherServer(t *testing.T) {
	t.Parallel()
	first, second := hawsertest.NewServer(t), hawsertest.NewServer(t)
	nc := connect(t, first.URL()+","+second.URL(), hawser.DontRandomize())
	require.NoError(t, first.Kill())
	nc.Reconnects.Await(t, 1)
	require.Equal(t, second.URL(), nc.ConnectedUrl())
	require.Empty(t, nc.Attempts.All())
}

// faultyConn accepts only so many more bytes once its budget is set.
type faultyConn struct {
	net.Conn
	budget *atomic.Int64 // negative for no limit
}

var errWriteFault = errors.New("injected write fault")

func (c faultyConn) Write(b []byte) (int, error) {
	left := int(c.budget.Load())
	if left < 0 {
		return c.Conn.Write(b)
	}
	n, err := c.Conn.Write(b[:min(left, len(b))])
	c.budget.Add(int64(-n))
	if err == nil && n < len(b) {
		c.budget.Store(-1)
		err = errWriteFault
	}
	return n, err
}

func faultyWrites() (hawser.Option, *atomic.Int64) {
	budget := new(atomic.Int64)
	budget.Store(-1)
	return hawser.SetCustomDialer(dialFunc(func(network, address string) (net.Conn, error) {
		conn, err := net.Dial(network, address)
		return faultyConn{conn, budget}, err
	})), budget
}

func TestWriteErrorReconnectsWhileReadsStayOpen(t *testing.T) {
	t.Parallel()
	for _, cutAt := range []int64{0, 5, 11} { // before, and within, the first frame
		dialer, budget := faultyWrites()
		r := newRig(t, dialer)
		got := r.witness.Record(t, "a")
		budget.Store(cutAt)
		publishSpan(t, r.Client, "a", 0, 100)

		err := testkit.AwaitType[*hawser.TransportError](t, r.Client)
		require.Equal(t, &hawser.TransportError{Server: r.proxy.URL(), Op: "write", Err: errWriteFault}, err)
		r.Reconnects.Await(t, 1)
		require.Equal(t, []error{err}, r.Disconnects.All())
		publishSpan(t, r.Client, "a", 100, 101)
		require.NoError(t, r.Flush())
		require.Equal(t, span(0, 101), numbers(got.Await(t, 101)))
		require.Len(t, r.Finish(t), 1)
	}
}

func TestWriteTimeoutInMidFrameResendsItWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var second testkit.Log[string]
		nc := connect(t, scriptedURL, hawser.FlusherTimeout(time.Second), scripted(func(p *peer) {
			p.accept()
			if p.link == 1 {
				_, _ = p.Read(make([]byte, 11))
				<-t.Context().Done()
			}
			for range 4 {
				second.Add(p.until(""))
			}
			p.serve()
		}))
		require.NoError(t, nc.Publish("a", []byte("first")))
		require.ErrorContains(t, nc.Disconnects.Await(t, 1)[0], "write "+scriptedURL+": i/o timeout")
		require.Equal(t, []string{"PUB a 5\r\n", "first\r\n", "PING\r\n"}, second.Await(t, 3))
		require.NoError(t, nc.Publish("a", []byte("later")))
		require.Equal(t, "PUB a 5\r\n", second.Await(t, 4)[3])
	})
}

func TestServersLastWordsOutrankAWriteError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, server := net.Pipe()
		budget := new(atomic.Int64)
		budget.Store(-1)
		p := &peer{Conn: server, lines: bufio.NewReader(server)}
		go p.accept()
		nc := connect(t, scriptedURL, hawser.NoReconnect(),
			hawser.SetCustomDialer(dialFunc(func(_, _ string) (net.Conn, error) { return faultyConn{client, budget}, nil })))
		budget.Store(0)
		go p.ignore()
		require.NoError(t, nc.Publish("a", nil))
		synctest.Wait()
		p.send("-ERR 'User Authentication Expired'\r\n")
		require.Equal(t, hawser.ErrAuthExpired, nc.Disconnects.Await(t, 1)[0])
	})
}

func TestUnfamiliarServerErrorIsReportedAndRetried(t *testing.T) {
	t.Parallel()
	nc := connect(t, scriptedURL, firstLink(func(p *peer) { p.send("-ERR 'Moon Phase Mismatch'\r\n") }))
	nc.Reconnects.Await(t, 1)
	require.ErrorContains(t, nc.Disconnects.All()[0], "Moon Phase Mismatch")
	reports := nc.Finish(t)
	require.Len(t, reports, 1)
	require.ErrorContains(t, reports[0].Err, "Moon Phase Mismatch")
}

// downAfterFirstLink hangs up at once, refuses so many dials, and logs when each came.
func downAfterFirstLink(refusals int, dials *testkit.Log[time.Time]) hawser.Option {
	var working hawser.Options
	_ = firstLink(func(*peer) { time.Sleep(time.Second) })(&working)
	return hawser.SetCustomDialer(dialFunc(func(network, address string) (net.Conn, error) {
		dials.Add(time.Now())
		if n := len(dials.All()); n > 1 && n <= 1+refusals {
			return nil, syscall.ECONNREFUSED
		}
		return working.CustomDialer.Dial(network, address)
	}))
}

func TestByDefaultTheClientBacksOffAndNeverGivesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var dials testkit.Log[time.Time]
		var errs testkit.Log[error]
		nc := must(hawser.Connect(scriptedURL, downAfterFirstLink(500, &dials),
			hawser.ErrorHandler(func(_ *hawser.Conn, _ *hawser.Subscription, err error) { errs.Add(err) })))
		defer nc.Close()
		time.Sleep(time.Hour)
		require.True(t, nc.IsConnected())

		at := dials.All()
		require.Len(t, at, 502)
		require.Equal(t, time.Second, at[1].Sub(at[0]), "the first attempt is made at once")
		require.InDelta(t, 100*time.Millisecond, at[2].Sub(at[1]), float64(25*time.Millisecond))
		require.InDelta(t, 2050*time.Millisecond, at[501].Sub(at[500]), float64(50*time.Millisecond))
		require.NotEqual(t, at[501].Sub(at[500]), at[500].Sub(at[499]))
		require.Len(t, errs.All(), 2, "the loss of the link, and that the server is unreachable")
	})
}

func TestCustomReconnectDelayChoosesEachPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var dials testkit.Log[time.Time]
		nc := connect(t, scriptedURL, downAfterFirstLink(3, &dials),
			hawser.CustomReconnectDelay(func(attempts int) time.Duration { return time.Duration(attempts) * time.Second }))
		nc.Reconnects.Await(t, 1)
		require.Equal(t, (1+2+3)*time.Second, dials.All()[4].Sub(dials.All()[1]))
		require.Len(t, nc.Attempts.All(), 3)
	})
}

func TestRetryLimitClosesWithTheLastRealCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var dials testkit.Log[time.Time]
		nc := connect(t, scriptedURL, downAfterFirstLink(100, &dials), hawser.MaxReconnects(3), hawser.ReconnectWait(time.Second))
		testkit.Receive(t, nc.Closed)
		at, counted := dials.All()[1:], 0
		for i := 1; i < len(at); i++ {
			if at[i].Sub(at[i-1]) >= time.Second {
				counted++
			}
		}
		require.Equal(t, 3, counted)
		require.Less(t, at[1].Sub(at[0]), 200*time.Millisecond)
		require.Len(t, nc.Attempts.All(), len(at))
		require.ErrorIs(t, testkit.AwaitType[*hawser.ConnectError](t, nc), syscall.ECONNREFUSED)
		require.Equal(t, hawser.ErrNoServers, nc.LastError())
	})
}

func TestRetryLimitCountsEachOutageAnew(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var working hawser.Options
		require.NoError(t, scripted(func(p *peer) {
			p.accept()
			p.serve()
		})(&working))
		var up atomic.Value
		up.Store("127.0.0.1:1")
		nc := connect(t, "127.0.0.1:1,127.0.0.1:2", hawser.MaxReconnects(2), hawser.SetCustomDialer(dialFunc(func(network, address string) (net.Conn, error) {
			if address != up.Load() {
				return nil, syscall.ECONNREFUSED
			}
			return working.CustomDialer.Dial(network, address)
		})))
		for i := 1; i <= 3; i++ { // each tries the other server first
			require.NoError(t, nc.ForceReconnect())
			nc.Reconnects.Await(t, i)
		}
		up.Store("127.0.0.1:2")
		require.NoError(t, nc.ForceReconnect())
		nc.Reconnects.Await(t, 4)
		require.Equal(t, "nats://127.0.0.1:2", nc.ConnectedUrl())
	})
}

func TestNoReconnectClosesWithTheCause(t *testing.T) {
	t.Parallel()
	nc := connect(t, scriptedURL, hawser.NoReconnect(), firstLink(func(*peer) {}))
	testkit.Receive(t, nc.Closed)
	require.ErrorIs(t, nc.LastError(), io.EOF)
	require.Len(t, nc.Disconnects.All(), 1)
}

func TestPeerThatHangsUpAtOnceCausesNoBusyLoop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nc := connect(t, scriptedURL, scripted((*peer).accept))
		time.Sleep(time.Second)
		require.LessOrEqual(t, nc.Stats().Reconnects, uint64(50))
	})
}

func TestReconnectBufferIsBounded(t *testing.T) {
	t.Parallel()
	small, none := newRig(t, hawser.ReconnectBufSize(1000)), newRig(t, hawser.ReconnectBufSize(-1))
	small.outage(t)
	none.outage(t)
	require.NoError(t, small.Publish("a", make([]byte, 900)))
	require.NoError(t, small.Publish("a", make([]byte, 900)), "one message may overshoot")
	require.Equal(t, hawser.ErrReconnectBufExceeded, small.Publish("a", nil))
	require.Equal(t, 2*913, must(small.Buffered()))
	require.Equal(t, hawser.ErrReconnectBufExceeded, none.Publish("a", nil))
	require.Equal(t, hawser.ErrReconnectBufExceeded, errOf(small.Request("a", nil, patience)))
}

func TestPassingAuthFailureIsReportedAndRetriedWithFreshCredentials(t *testing.T) {
	t.Parallel()
	var fetched atomic.Int64
	server := hawsertest.NewServer(t, hawsertest.Config(`authorization { token: right }`))
	proxy := hawsertest.NewProxy(t, server.URL())
	token := hawser.TokenHandler(func() string {
		if fetched.Add(1)%3 == 1 {
			return "right"
		}
		return "wrong"
	})
	nc := connect(t, proxy.URL(), token)
	proxy.Cut()
	nc.Reconnects.Await(t, 1)
	require.Equal(t, []testkit.Report{{Err: hawser.ErrAuthorization}, {Err: hawser.ErrAuthorization}}, nc.Finish(t)[1:])

	fetched.Store(0)
	strict := connect(t, proxy.URL(), token, hawser.AbortOnAuthError())
	proxy.Cut()
	testkit.Receive(t, strict.Closed)
	require.Equal(t, hawser.ErrAuthorization, strict.LastError())
	require.Len(t, strict.Attempts.All(), 2)
}
