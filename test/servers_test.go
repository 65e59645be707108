package test

import (
	"fmt"
	"net"
	"net/url"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
)

func TestDiscoveryGrowsAndShrinks(t *testing.T) {
	t.Parallel()
	servers := hawsertest.NewCluster(t, 3, hawsertest.UserInfo("u", "p")).Servers()
	var discoveries testkit.Log[bool]
	nc := connect(t, "u:p@"+servers[0].Addr(), hawser.DiscoveredServersHandler(func(*hawser.Conn) { discoveries.Add(true) }))
	require.ElementsMatch(t, []string{servers[1].URL(), servers[2].URL()}, nc.DiscoveredServers())
	require.Len(t, nc.Servers(), 3)
	require.Empty(t, connect(t, "u:p@"+servers[0].Addr(), hawser.IgnoreDiscoveredServers()).DiscoveredServers())

	require.NoError(t, servers[2].Stop())
	testkit.Eventually(t, "the pool has shrunk", func() bool { return slices.Equal(nc.DiscoveredServers(), []string{servers[1].URL()}) })
	newcomer := connect(t, "u:p@"+servers[0].Addr(), hawser.DiscoveredServersHandler(func(*hawser.Conn) { discoveries.Add(true) }))
	require.NoError(t, servers[2].Restart())
	testkit.Eventually(t, "the pool has grown", func() bool { return len(nc.DiscoveredServers()) == 2 })
	discoveries.Await(t, 1)
	newcomer.Finish(t)

	require.NoError(t, servers[0].Kill())
	nc.Reconnects.Await(t, 1)
	require.NotEqual(t, servers[0].Name(), nc.ConnectedServerName(), "with the seed's credentials")
	require.Len(t, discoveries.All(), 1, "a server that returns is news only to a client that never knew it")
}

func TestServersAreTriedInRandomOrFixedOrder(t *testing.T) {
	t.Parallel()
	const urls = "127.0.0.1:1,127.0.0.1:2,127.0.0.1:3"
	peers := scripted(func(p *peer) {
		p.accept()
		p.serve()
	})
	chosen := map[string]bool{}
	for range 100 {
		chosen[connect(t, urls, peers).ConnectedUrl()] = true
		require.Equal(t, scriptedURL, connect(t, urls, peers, hawser.DontRandomize()).ConnectedUrl())
	}
	require.Len(t, chosen, 3)
}

func TestSeedIsRetriedSoonAmongPeersThatNeverAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var seed hawser.Options
		require.NoError(t, scripted(func(p *peer) {
			p.accept()
			if p.link == 1 {
				p.send(`INFO {"connect_urls":["127.0.0.2:1","127.0.0.3:1","127.0.0.4:1","127.0.0.5:1"]}` + "\r\n")
				return
			}
			p.serve()
		})(&seed))
		start := time.Now()
		nc := connect(t, scriptedURL, hawser.Timeout(2*time.Second), hawser.SetCustomDialer(dialFunc(func(network, address string) (net.Conn, error) {
			if address != "127.0.0.1:1" {
				<-t.Context().Done()
			}
			return seed.CustomDialer.Dial(network, address)
		})))
		time.Sleep(time.Second)
		require.NoError(t, nc.Publish("a", nil))
		require.Len(t, nc.ServerPool(), 5)
		require.Equal(t, time.Second, time.Since(start), "calls do not wait for a dial")
		nc.Reconnects.Await(t, 1)
		require.Less(t, time.Since(start), 3*time.Second)
	})
}

func TestSetServerPoolAndForceReconnectMoveWithoutLoss(t *testing.T) {
	t.Parallel()
	first, second := hawsertest.NewServer(t), hawsertest.NewServer(t)
	before, after := connect(t, first.URL()).Record(t, "a"), connect(t, second.URL()).Record(t, "a")
	nc := connect(t, first.URL(), hawser.NoReconnect())
	require.ErrorIs(t, nc.SetServerPool([]string{"tsl://x"}), hawser.ErrInvalidArg)
	require.Equal(t, hawser.ErrMixingWebsocketSchemes, nc.SetServerPool([]string{"ws://127.0.0.1:1"}))
	require.NoError(t, nc.SetServerPool([]string{second.Addr()}))
	require.Equal(t, []hawser.Server{{URL: must(url.Parse(second.URL()))}}, nc.ServerPool())
	require.Equal(t, first.URL(), nc.ConnectedUrl())

	publishSpan(t, nc, "a", 0, 10)
	require.NoError(t, nc.ForceReconnect())
	publishSpan(t, nc, "a", 10, 20)
	require.NoError(t, nc.Flush())
	require.Equal(t, span(0, 10), numbers(before.Await(t, 10)))
	require.Equal(t, span(10, 20), numbers(after.Await(t, 10)))
	require.Equal(t, []error{nil}, nc.Disconnects.Await(t, 1))

	require.NoError(t, nc.SetServerPool([]string{"tls://" + second.Addr()}))
	require.NoError(t, nc.ForceReconnect())
	nc.AwaitError(t, hawser.ErrSecureConnWanted)
}

func TestForceReconnectFailsWaitingCallsAndCutsAPauseShort(t *testing.T) {
	t.Parallel()
	r := newRig(t, hawser.CustomReconnectDelay(func(int) time.Duration { return time.Hour }))
	requests := r.witness.Record(t, "silent")
	request := async(func() error { return errOf(r.Request("silent", nil, patience)) })
	requests.Await(t, 1)
	r.proxy.Refuse(true)
	require.NoError(t, r.ForceReconnect())
	require.Equal(t, hawser.ErrDisconnected, testkit.Receive(t, request))
	r.Attempts.Await(t, 1)
	r.proxy.Refuse(false)
	require.NoError(t, r.ForceReconnect())
	r.Reconnects.Await(t, 1)
}

func TestReconnectToServerChoosesEachAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		calls := 0
		nc := connect(t, "127.0.0.1:1,127.0.0.1:2,127.0.0.1:3", hawser.DontRandomize(), firstLink(func(*peer) { time.Sleep(time.Second) }),
			hawser.ReconnectToServer(func(servers []hawser.Server, info hawser.ServerInfo) (*hawser.Server, time.Duration) {
				assert.True(t, info.Headers)
				calls++
				if calls == 1 {
					assert.Equal(t, "nats://127.0.0.1:3", fmt.Sprint(servers[1].URL))
					return &servers[1], 10 * time.Second
				}
				return &hawser.Server{URL: &url.URL{Host: "stranger"}}, 0
			}))
		start := time.Now()
		nc.Reconnects.Await(t, 1)
		require.Equal(t, "nats://127.0.0.1:3", nc.ConnectedUrl())
		require.Equal(t, 11*time.Second, time.Since(start))

		require.NoError(t, nc.ForceReconnect())
		nc.Reconnects.Await(t, 2)
		require.Equal(t, []error{hawser.ErrServerNotInPool}, nc.Attempts.All())
	})
}

func TestServerURLsHaveNoCredentialsAndStillLeadBack(t *testing.T) {
	t.Parallel()
	server := hawsertest.NewServer(t, hawsertest.UserInfo("u", "s3cret"), hawsertest.WebSocket())
	for public, given := range map[string]string{
		server.URL():                 "nats://u:s3cret@" + server.Addr(),
		server.WebSocketURL() + "/p": "ws://u:s3cret@" + server.WebSocketAddr() + "/p?key=s3cret",
	} {
		var offered testkit.Log[[]hawser.Server]
		nc := connect(t, given, hawser.ReconnectToServer(func(servers []hawser.Server, _ hawser.ServerInfo) (*hawser.Server, time.Duration) {
			offered.Add(servers)
			return &servers[0], 0
		}))
		require.Equal(t, public, nc.ConnectedUrl())
		require.NoError(t, nc.SetServerPool([]string{nc.ServerPool()[0].URL.String()}))
		require.NoError(t, nc.ForceReconnect())
		nc.Reconnects.Await(t, 1)
		require.Empty(t, nc.Attempts.All())
		requireNoSecret(t, printEveryWay(nc.ServerPool())+printEveryWay(offered.Await(t, 1))+
			fmt.Sprint(nc.Servers(), nc.DiscoveredServers(), nc.ConnectedUrlRedacted()), "s3cret")
	}
}

func TestHTTPSDemandsTLS(t *testing.T) {
	t.Parallel()
	require.ErrorIs(t, tryConnect("https://"+hawsertest.NewServer(t).Addr()), hawser.ErrSecureConnWanted)
}
