package hawser_test

import (
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
)

// These tests need only a real server. Those with a proxy or a scripted peer are in ./test.

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestConnectionDescribesItsServer(t *testing.T) {
	t.Parallel()
	server := hawsertest.NewServer(t, hawsertest.JetStream())
	nc := testkit.Connect(t, server.Addr())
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
	_, err := nc.RTT()
	require.Equal(t, hawser.ErrConnectionClosed, err)
}

func TestConnectTriesEveryURL(t *testing.T) {
	t.Parallel()
	dead, live := testkit.DeadServer(t), hawsertest.NewServer(t)
	nc := testkit.Connect(t, dead.URL()+" , "+live.URL(), hawser.DontRandomize())
	require.Equal(t, live.URL(), nc.ConnectedUrl())

	o := hawser.GetDefaultOptions()
	o.Url, o.Servers = dead.URL(), []string{live.URL()}
	fromOptions := must(o.Connect())
	defer fromOptions.Close()
	require.Equal(t, live.URL(), fromOptions.ConnectedUrl())
}

func TestRefusedConnectIsTheBareSentinel(t *testing.T) {
	t.Parallel()
	_, err := hawser.Connect(testkit.DeadServer(t).URL())
	require.Equal(t, hawser.ErrNoServers, err)
}

func TestFailedConnectNamesEachServersReason(t *testing.T) {
	t.Parallel()
	dead, guarded := testkit.DeadServer(t), hawsertest.NewServer(t, hawsertest.Config(`authorization { token: right }`))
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

func TestPasswordAndTokenInEveryForm(t *testing.T) {
	t.Parallel()
	users := hawsertest.NewServer(t, hawsertest.Config(`authorization { user: u, password: "p\"w" }`)).Addr()
	tokens := hawsertest.NewServer(t, hawsertest.Config(`authorization { token: t0k }`)).Addr()
	testkit.Connect(t, users, hawser.UserInfo("u", `p"w`))
	testkit.Connect(t, users, hawser.UserInfoHandler(func() (string, string) { return "u", `p"w` }))
	testkit.Connect(t, tokens, hawser.Token("t0k"))
	testkit.Connect(t, tokens, hawser.TokenHandler(func() string { return "t0k" }))
	require.Equal(t, "nats://u:xxxxx@"+users, testkit.Connect(t, "u:p%22w@"+users, hawser.UserInfo("u", "outranked")).ConnectedUrlRedacted())
	require.Equal(t, "nats://xxxxx@"+tokens, testkit.Connect(t, "t0k@"+tokens).ConnectedUrlRedacted())

	_, err := hawser.Connect(users, hawser.UserInfo("u", "wrong"))
	require.ErrorIs(t, err, hawser.ErrAuthorization)
	require.False(t, hawser.Retryable(err))
}

func TestDialerIsUsed(t *testing.T) {
	t.Parallel()
	dialer := &net.Dialer{Deadline: time.Unix(1, 0)}
	_, err := hawser.Connect(hawsertest.NewServer(t).URL(), hawser.Dialer(dialer))
	require.ErrorContains(t, err, "timeout")
}

func TestRetryOnFailedConnectKeepsEarlyWork(t *testing.T) {
	t.Parallel()
	server, connected := testkit.DeadServer(t), make(chan struct{})
	nc := testkit.Connect(t, server.URL(), hawser.RetryOnFailedConnect(true), hawser.ConnectHandler(func(*hawser.Conn) { close(connected) }))
	require.True(t, nc.IsReconnecting())
	require.ErrorIs(t, nc.LastError(), hawser.ErrNoServers)
	sub := must(nc.SubscribeSync("a"))
	require.NoError(t, nc.PublishMsg(&hawser.Msg{Subject: "a", Header: hawser.Header{"K": {"v"}}}))

	require.NoError(t, server.Restart())
	testkit.Receive(t, connected)
	require.Equal(t, "v", must(sub.NextMsg(testkit.Patience)).Header.Get("K"))
	nc.Finish(t)
	require.Empty(t, nc.Reconnects.All())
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
	require.Equal(t, "hawsertest", testkit.Connect(t, hawsertest.NewCluster(t, 2).URL()).ConnectedClusterName())

	server := hawsertest.NewServer(t, hawsertest.JetStream(), hawsertest.Config("jetstream { domain: hub }"))
	nc, account := testkit.Connect(t, server.URL()), ""
	require.NoError(t, nc.Flush()) // the account comes in a second INFO
	if server.AtLeast("2.12") {
		account = "$G"
	}
	require.Equal(t, "hub", nc.ConnectedDomain())
	require.Equal(t, account, nc.RemoteAccount())
}
