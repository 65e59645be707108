package test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
)

func TestConnectContextEndsAHangingHandshakeOrDial(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slowDial := hawser.SetCustomDialer(dialFunc(func(_, _ string) (net.Conn, error) {
			<-t.Context().Done()
			return nil, errors.New("too late")
		}))
		for _, hang := range []hawser.Option{scripted((*peer).ignore), slowDial} {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			start := time.Now()
			require.Equal(t, context.DeadlineExceeded, errOf(hawser.ConnectContext(ctx, scriptedURL, hang)))
			require.Equal(t, time.Second, time.Since(start))
			cancel()
		}
	})
}

func TestPeerThatIsNotNATSIsNamedAsSuch(t *testing.T) {
	t.Parallel()
	for greeting, want := range map[string]error{"HTTP/1.1 400\r\n": hawser.ErrNoInfoReceived, "INFO {\r\n": hawser.ErrJsonParse} {
		require.Equal(t, want, errOf(hawser.Connect(scriptedURL, scripted(func(p *peer) { p.send(greeting) }))))
	}
}

func TestBadOptionsFailBeforeAnyDial(t *testing.T) {
	t.Parallel()
	noDial := scripted(func(*peer) { t.Error("dialled") })
	for want, opts := range map[error][]hawser.Option{
		hawser.ErrBadTimeout:         {hawser.Timeout(-1)},
		hawser.ErrInvalidArg:         {hawser.AbortOnAuthError(), hawser.IgnoreAuthErrorAbort()},
		hawser.ErrTokenAlreadySet:    {hawser.Token("a"), hawser.TokenHandler(func() string { return "b" })},
		hawser.ErrUserInfoAlreadySet: {hawser.UserInfo("a", "b"), hawser.UserInfoHandler(func() (string, string) { return "", "" })},
	} {
		require.ErrorIs(t, errOf(hawser.Connect(scriptedURL, append(opts, noDial)...)), want)
	}
	require.ErrorContains(t, errOf(hawser.Connect(scriptedURL, noDial, hawser.CustomInboxPrefix("a.*"))), "invalid custom prefix")
	for _, url := range []string{"nats://u:s3cret%zz@h", "nats://u:123/s3cret@h", "tsl://u:s3cret@h", "nats://u:s3cret@"} {
		err := errOf(hawser.Connect(url, noDial))
		require.ErrorIs(t, err, hawser.ErrInvalidArg)
		require.NotContains(t, err.Error(), "s3cret")
	}
}

func TestConnectOptionsReachTheServer(t *testing.T) {
	t.Parallel()
	r := newRig(t, hawser.Name("a \"b\"\r\n"), hawser.NoEcho(), func(o *hawser.Options) error {
		o.Verbose, o.Pedantic = true, true
		return nil
	})
	connects := r.watch("CONNECT")
	r.proxy.Cut()
	r.Reconnects.Await(t, 1)
	require.Contains(t, connects.All()[0].Line, `"name":"a \"b\"\r\n"`)
	require.Contains(t, connects.All()[0].Line, `"verbose":true,"pedantic":true`)

	own, others := r.Record(t, "a"), r.witness.Record(t, "a")
	publishSpan(t, r.Client, "a", 0, 1)
	others.Await(t, 1)
	r.Settle(t)
	require.Empty(t, own.All())
}

func TestCallbacksAndStatusesComeInOrder(t *testing.T) {
	t.Parallel()
	var events testkit.Log[string]
	note := func(name string) hawser.ConnHandler { return func(*hawser.Conn) { events.Add(name) } }
	r := newRig(t, hawser.ConnectHandler(note("connected")), hawser.DisconnectErrHandler(nil))
	r.SetDisconnectHandler(note("disconnected"))
	r.SetReconnectHandler(note("reconnected"))
	r.SetClosedHandler(note("closed"))
	r.SetErrorHandler(func(*hawser.Conn, *hawser.Subscription, error) { events.Add("error") })
	statuses, removed := r.StatusChanged(), r.StatusChanged(hawser.CLOSED)
	r.RemoveStatusListener(removed)

	r.proxy.Cut()
	events.Await(t, 4)
	r.Close()
	require.Equal(t, []string{"connected", "error", "disconnected", "reconnected", "disconnected", "closed"}, events.Await(t, 6))
	require.Equal(t, "RECONNECTING CONNECTED CLOSED", fmt.Sprint(<-statuses, <-statuses, <-statuses))
	_, open := <-removed
	require.False(t, open)
	require.EqualValues(t, 1, r.Stats().Reconnects)
}

func TestNoCallbacksAfterClientClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nc := connect(t, scriptedURL, firstLink((*peer).serve), hawser.NoCallbacksAfterClientClose(),
			hawser.ClosedHandler(func(*hawser.Conn) { t.Error("called") }))
		nc.Close()
		synctest.Wait()
		require.Empty(t, nc.Disconnects.All())
	})
}

func TestClosedConnectionRefusesAndReleasesEveryCall(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	requests := r.witness.Record(t, "silent")
	sub := must(r.SubscribeSync("a"))
	waits := []<-chan error{
		async(func() error { return errOf(r.Request("silent", nil, patience)) }),
		async(func() error { return errOf(sub.NextMsg(patience)) }),
		async(func() error { return errOf(sub.NextMsg(patience)) }),
	}
	requests.Await(t, 1)
	pings := r.watch("PING")
	r.proxy.Swallow(hawsertest.ToClient)
	waits = append(waits, async(func() error { return r.FlushTimeout(patience) }))
	pings.Await(t, 1)

	r.Close()
	for _, wait := range waits {
		require.Equal(t, hawser.ErrConnectionClosed, testkit.Receive(t, wait))
	}
	for _, err := range []error{
		r.Publish("a", nil), r.Flush(), r.Drain(), r.Barrier(func() {}), sub.Unsubscribe(), sub.Drain(),
		errOf(r.SubscribeSync("a")), errOf(r.Request("a", nil, patience)), errOf(r.Buffered()),
	} {
		require.Equal(t, hawser.ErrConnectionClosed, err)
	}
	require.Zero(t, r.NumSubscriptions())
}

// stall returns a client whose peer reads nothing, with a publisher stuck on the full queue.
func stall(t *testing.T, opts ...hawser.Option) (*testkit.Client, *atomic.Int64, <-chan error) {
	nc := connect(t, scriptedURL, append(opts, firstLink(func(*peer) { <-t.Context().Done() }))...)
	accepted := new(atomic.Int64)
	publisher := async(func() error {
		for range 500 { // more than a link queues, and less than an outage does
			if err := nc.Publish("a", make([]byte, 10_000)); err != nil {
				return err
			}
			accepted.Add(1)
		}
		return nil
	})
	synctest.Wait()
	require.Empty(t, publisher)
	return nc, accepted, publisher
}

func TestStalledSocketFreezesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nc, accepted, publisher := stall(t)
		start := time.Now()
		require.Equal(t, hawser.CONNECTED, nc.Status())
		require.NoError(t, must(nc.SubscribeSync("a")).Unsubscribe())
		require.Equal(t, hawser.ErrTimeout, errOf(nc.Request("a", nil, 100*time.Millisecond)))
		require.Equal(t, 100*time.Millisecond, time.Since(start))

		nc.Close()
		require.Less(t, time.Since(start), 2*time.Second)
		require.Equal(t, hawser.ErrConnectionClosed, <-publisher)
		require.Len(t, testkit.OfType[*hawser.LossError](nc.Reports.All())[0].Unsent, int(accepted.Load()))
	})
}

func TestStalledRealSocketFreezesNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t, hawser.LinkTimeout(time.Hour), hawser.FlusherTimeout(0))
	r.proxy.Stall(hawsertest.ToServer)
	// A request times out while it waits for room only once all buffers are full.
	for full := false; !full; {
		sent := r.Stats().OutMsgs
		publisher := async(func() error { return r.Publish("a", make([]byte, 1<<20)) })
		require.Equal(t, hawser.ErrTimeout, errOf(r.Request("a", nil, 100*time.Millisecond)))
		full = r.Stats().OutMsgs == sent && len(publisher) == 0
		if full {
			require.Equal(t, hawser.CONNECTED, r.Status())
			r.Close()
		}
		if err := testkit.Receive(t, publisher); err != nil {
			require.Equal(t, hawser.ErrConnectionClosed, err)
		}
	}
	require.NotEmpty(t, testkit.AwaitType[*hawser.LossError](t, r.Client).Unsent)
}

func TestBrokenFrameEndsTheLinkWithATypedError(t *testing.T) {
	t.Parallel()
	for frame, want := range map[string]string{
		"BOGUS s3cret\r\n":                  "unknown operation",
		"MSG a 1 1\r\ns3cret\r\n":           "does not end where",
		"MSG a 1 2000000000\r\n":            "size exceeds",
		"INFO s3cret\r\n":                   "json parse error",
		"MSG " + strings.Repeat("x", 2<<20): "line exceeds",
	} {
		nc := connect(t, scriptedURL, firstLink(func(p *peer) {
			p.send(frame)
			p.ignore()
		}))
		err := testkit.AwaitType[*hawser.ProtocolError](t, nc)
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "s3cret")
		require.Equal(t, scriptedURL, err.Server)
		nc.Reconnects.Await(t, 1)
		require.NoError(t, nc.Flush())
	}
}

func TestServerPingIsAnsweredAndStrayPongsAreHarmless(t *testing.T) {
	t.Parallel()
	answered := make(chan string)
	nc := connect(t, scriptedURL, firstLink(func(p *peer) {
		p.send("PONG\r\nMSG nobody 99 0\r\n\r\nPING\r\n")
		answered <- p.until("PONG")
		p.serve()
	}))
	require.NotEmpty(t, testkit.Receive(t, answered))
	require.NoError(t, nc.Flush())
	require.Empty(t, nc.Finish(t))
}
