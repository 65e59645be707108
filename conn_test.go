package hawser_test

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

func deadServer(t *testing.T) *hawsertest.Server {
	t.Helper()
	server := hawsertest.NewServer(t)
	require.NoError(t, server.Kill())
	return server
}

func TestConnectionDescribesItsServer(t *testing.T) {
	t.Parallel()
	server := hawsertest.NewServer(t, hawsertest.JetStream())
	nc := connect(t, server.Addr())
	require.Equal(t, hawser.CONNECTED, nc.Status())
	require.Equal(t, server.URL(), nc.ConnectedUrl())
	require.Equal(t, []string{server.URL()}, nc.Servers())
	require.Equal(t, server.Addr(), nc.ConnectedAddr())
	require.Equal(t, server.Name(), nc.ConnectedServerName())
	require.Equal(t, server.Version(), nc.ConnectedServerVersion())
	require.NotEmpty(t, nc.ConnectedServerId())
	require.Contains(t, nc.LocalAddr(), "127.0.0.1:")
	require.EqualValues(t, 1<<20, nc.MaxPayload())
	require.True(t, nc.HeadersSupported())
	require.False(t, nc.AuthRequired() || nc.TLSRequired() || nc.IsSystemAccount())
	require.Positive(t, must(nc.GetClientID()))
	require.True(t, must(nc.GetClientIP()).IsLoopback())
	require.Positive(t, must(nc.RTT()))
	jetStream, _ := nc.ConnectedServerJetStream()
	require.True(t, jetStream)

	nc.Close()
	require.Empty(t, nc.ConnectedUrl()+nc.ConnectedServerId())
	require.Equal(t, hawser.ErrConnectionClosed, errOf(nc.RTT()))
}

func TestConnectTriesEveryURL(t *testing.T) {
	t.Parallel()
	dead, live := deadServer(t), hawsertest.NewServer(t)
	nc := connect(t, dead.URL()+" , "+live.URL(), hawser.DontRandomize())
	require.Equal(t, live.URL(), nc.ConnectedUrl())

	o := hawser.GetDefaultOptions()
	o.Url, o.Servers = dead.URL(), []string{live.URL()}
	fromOptions := must(o.Connect())
	defer fromOptions.Close()
	require.Equal(t, live.URL(), fromOptions.ConnectedUrl())
}

func TestRefusedConnectIsTheBareSentinel(t *testing.T) {
	t.Parallel()
	require.Equal(t, hawser.ErrNoServers, errOf(hawser.Connect(deadServer(t).URL())))
}

func TestFailedConnectNamesEachServersReason(t *testing.T) {
	t.Parallel()
	dead, guarded := deadServer(t), hawsertest.NewServer(t, hawsertest.Config(`authorization { token: right }`))
	frozen := hawsertest.NewServer(t)
	require.NoError(t, frozen.Freeze())

	_, err := hawser.Connect(dead.URL()+",wr0ng@"+guarded.Addr()+","+frozen.URL(), hawser.Timeout(time.Second))
	require.ErrorIs(t, err, hawser.ErrNoServers)
	require.ErrorIs(t, err, hawser.ErrAuthorization)
	require.Regexp(t, "dial "+dead.URL()+"[^;]*refused", err)
	require.ErrorContains(t, err, "Authorization Violation (from "+guarded.URL())
	require.ErrorContains(t, err, "handshake "+frozen.URL()+": no answer in time")
	require.NotContains(t, err.Error(), "wr0ng")
	require.True(t, hawser.Retryable(err))
}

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

func TestPasswordAndTokenInEveryForm(t *testing.T) {
	t.Parallel()
	users := hawsertest.NewServer(t, hawsertest.Config(`authorization { user: u, password: "p\"w" }`)).Addr()
	tokens := hawsertest.NewServer(t, hawsertest.Config(`authorization { token: t0k }`)).Addr()
	connect(t, users, hawser.UserInfo("u", `p"w`))
	connect(t, users, hawser.UserInfoHandler(func() (string, string) { return "u", `p"w` }))
	connect(t, tokens, hawser.Token("t0k"))
	connect(t, tokens, hawser.TokenHandler(func() string { return "t0k" }))
	require.Equal(t, "nats://u:xxxxx@"+users, connect(t, "u:p%22w@"+users, hawser.UserInfo("u", "outranked")).ConnectedUrlRedacted())
	require.Equal(t, "nats://xxxxx@"+tokens, connect(t, "t0k@"+tokens).ConnectedUrlRedacted())

	err := errOf(hawser.Connect(users, hawser.UserInfo("u", "wrong")))
	require.ErrorIs(t, err, hawser.ErrAuthorization)
	require.False(t, hawser.Retryable(err))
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

func TestDialerIsUsed(t *testing.T) {
	t.Parallel()
	dialer := &net.Dialer{Deadline: time.Unix(1, 0)}
	require.ErrorContains(t, errOf(hawser.Connect(hawsertest.NewServer(t).URL(), hawser.Dialer(dialer))), "timeout")
}

func TestRetryOnFailedConnectKeepsEarlyWork(t *testing.T) {
	t.Parallel()
	server, connected := deadServer(t), make(chan struct{})
	nc := connect(t, server.URL(), hawser.RetryOnFailedConnect(true), hawser.ConnectHandler(func(*hawser.Conn) { close(connected) }))
	require.True(t, nc.IsReconnecting())
	require.ErrorIs(t, nc.LastError(), hawser.ErrNoServers)
	sub := must(nc.SubscribeSync("a"))
	require.NoError(t, nc.PublishMsg(&hawser.Msg{Subject: "a", Header: hawser.Header{"K": {"v"}}}))

	require.NoError(t, server.Restart())
	testkit.Receive(t, connected)
	require.Equal(t, "v", must(sub.NextMsg(patience)).Header.Get("K"))
	nc.Finish(t)
	require.Empty(t, nc.Reconnects.All())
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
		if full = r.Stats().OutMsgs == sent && len(publisher) == 0; full {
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
		nc := connect(t, scriptedURL, firstLink(func(p *peer) { p.send(frame); p.ignore() }))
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

func TestHandlersCanBeReplacedAndReadBack(t *testing.T) {
	t.Parallel()
	var calls testkit.Log[string]
	named := func(name string) hawser.ConnHandler { return func(*hawser.Conn) { calls.Add(name) } }
	nc := must(hawser.Connect(hawsertest.NewServer(t).URL(), hawser.DisconnectHandler(named("disconnect"))))
	t.Cleanup(nc.Close)
	require.Nil(t, nc.ReconnectHandler())
	nc.SetReconnectHandler(named("reconnect"))
	require.NoError(t, nc.ForceReconnect())
	require.Equal(t, []string{"disconnect", "reconnect"}, calls.Await(t, 2))

	nc.SetErrorHandler(func(*hawser.Conn, *hawser.Subscription, error) { calls.Add("error") })
	nc.SetDisconnectErrHandler(func(*hawser.Conn, error) { calls.Add("cause") })
	nc.SetDiscoveredServersHandler(named("discovered"))
	nc.SetClosedHandler(named("closed"))
	nc.ErrorHandler()(nc, nil, nil)
	nc.DisconnectErrHandler()(nc, nil)
	nc.DiscoveredServersHandler()(nc)
	nc.ReconnectHandler()(nc)
	nc.ClosedHandler()(nc)
	require.Equal(t, []string{"error", "cause", "discovered", "reconnect", "closed"}, calls.All()[2:])
}

func TestConnNamesItsClusterDomainAndAccount(t *testing.T) {
	t.Parallel()
	require.Equal(t, "hawsertest", connect(t, hawsertest.NewCluster(t, 2).URL()).ConnectedClusterName())

	server := hawsertest.NewServer(t, hawsertest.JetStream(), hawsertest.Config("jetstream { domain: hub }"))
	nc, account := connect(t, server.URL()), ""
	require.NoError(t, nc.Flush()) // the account comes in a second INFO
	if server.AtLeast("2.12") {
		account = "$G"
	}
	require.Equal(t, "hub", nc.ConnectedDomain())
	require.Equal(t, account, nc.RemoteAccount())
}
