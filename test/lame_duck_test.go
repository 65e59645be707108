package test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
)

func TestLameDuckMovesAClientUnderLoadWithoutAFailure(t *testing.T) {
	t.Parallel()
	servers := hawsertest.NewCluster(t, 2).Servers()
	warned := make(chan struct{}, 2)
	warn := hawser.LameDuckModeHandler(func(*hawser.Conn) { warned <- struct{}{} })
	nc, staying := connect(t, servers[0].URL(), warn), connect(t, servers[0].URL(), warn, hawser.NoLameDuckMigration())
	witness := connect(t, servers[1].URL())
	got := witness.Record(t, "a")
	witness.Echo(t, "echo")
	testkit.Eventually(t, "interest has spread", func() bool { return errOf(nc.Request("echo", nil, patience)) == nil })

	require.NoError(t, servers[0].LameDuck())
	sent := 0
	for ctx := testkit.Context(t); nc.Stats().Reconnects == 0; sent++ {
		require.NoError(t, ctx.Err())
		publishSpan(t, nc, "a", sent, sent+1)
		require.NoError(t, errOf(nc.Request("echo", nil, patience)))
	}
	testkit.Receive(t, warned)
	testkit.Receive(t, warned)
	require.Equal(t, servers[1].URL(), nc.ConnectedUrl())
	require.Equal(t, servers[0].URL(), nc.Servers()[1], "the node that was left is tried last")
	require.Equal(t, span(0, sent), numbers(got.Await(t, sent)))
	require.Empty(t, nc.Finish(t))
	require.Zero(t, staying.Stats().Reconnects)
}

func TestMigrationFinishesItsWorkInOrderAndIsLogged(t *testing.T) {
	logged := captureLog(t)
	synctest.Test(t, func(t *testing.T) {
		var lines testkit.Log[string]
		var replyTo string
		start := time.Now()
		nc := connect(t, "127.0.0.1:1,127.0.0.1:2", scripted(func(p *peer) {
			p.send(fmt.Sprintf("INFO {\"server_id\":\"%d\"}\r\n", p.link))
			for line := p.until(""); line != ""; line = p.until("") {
				switch fields := strings.Fields(line + " ."); fields[0] {
				case "PING":
					p.send("PONG\r\n")
				case "PUB":
					replyTo = fields[2]
					p.send("INFO {\"ldm\":true}\r\n")
				case "SUB", "UNSUB":
					lines.Add(fmt.Sprint(p.link, " ", fields[0], " ", fields[len(fields)-2]))
					if p.link == 2 && fields[2] == "3" {
						p.send("MSG " + replyTo + " 3 0\r\n\r\n")
					}
				}
			}
		}))
		must(nc.SubscribeSync("plain"))
		must(nc.QueueSubscribeSync("work", "q"))
		must(nc.Request("slow", nil, time.Hour)) // answered only on the next link
		require.LessOrEqual(t, time.Since(start), 2500*time.Millisecond)
		require.Equal(t, []string{"1 SUB 1", "1 SUB 2", "1 SUB 3", "1 UNSUB 2", "2 SUB 1", "2 SUB 2", "2 SUB 3"}, lines.All())
		require.Empty(t, nc.Finish(t))
		require.Regexp(t, `level=WARN msg=".*lame duck.*missed" from=nats://127.0.0.1:\d to=nats://127.0.0.1:\d`, logged.text())
	})
}

func TestLameDuckWithNowhereToGoChangesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nc := connect(t, scriptedURL, firstLink(func(p *peer) {
			p.send("INFO {\"ldm\":true}\r\n")
			p.serve()
		}))
		time.Sleep(time.Minute)
		require.NoError(t, nc.Publish("a", nil))
		require.Zero(t, nc.Stats().Reconnects)
		require.Empty(t, nc.Finish(t))
	})
}

func TestRollingRestartLosesNothingThatAResponderReceived(t *testing.T) {
	t.Parallel()
	rollingRestart(t, 10*time.Millisecond)
}

func BenchmarkRollingRestart(b *testing.B) {
	for name, pause := range map[string]time.Duration{"with pauses": 10 * time.Millisecond, "flat out": 0} {
		b.Run(name, func(b *testing.B) {
			var answered, failed int
			for b.Loop() {
				a, f := rollingRestart(b, pause)
				answered, failed = answered+a, failed+f
			}
			b.ReportMetric(float64(answered), "answered")
			b.ReportMetric(float64(failed), "failed")
		})
	}
}

// rollingRestart restarts three nodes under nine requesters and a queue group
// of three. The one failure that no client can prevent is a request that crosses
// a route just as its responder unsubscribes. Everything else must hold.
func rollingRestart(t testing.TB, pause time.Duration) (answered, failures int) {
	cluster := hawsertest.NewCluster(t, 3)
	var clients []*testkit.Client
	var received sync.Map
	for _, server := range cluster.Servers() {
		nc := connect(t, server.URL())
		must(nc.QueueSubscribe("work", "q", func(m *hawser.Msg) {
			received.Store(string(m.Data), true)
			assert.NoError(t, m.Respond(nil))
		}))
		require.NoError(t, nc.Flush())
		clients = append(clients, nc)
	}
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var load sync.WaitGroup
	var failed testkit.Log[string]
	for i := range 9 {
		nc := connect(t, cluster.Servers()[i%3].URL())
		clients = append(clients, nc)
		load.Go(func() {
			for n := 0; ctx.Err() == nil; n++ {
				id := fmt.Sprint(i, "-", n)
				if _, err := nc.Request("work", []byte(id), 5*time.Second); err != nil {
					assert.Equal(t, hawser.ErrTimeout, err)
					failed.Add(id)
				}
				time.Sleep(pause)
			}
		})
	}
	for _, server := range cluster.Servers() {
		require.NoError(t, server.LameDuck())
		for _, nc := range clients {
			testkit.Eventually(t, "the client has moved", func() bool { return nc.ConnectedServerName() != server.Name() && nc.IsConnected() })
		}
		require.NoError(t, server.Restart())
		require.NoError(t, cluster.WaitReady())
	}
	stop()
	load.Wait()

	for _, id := range failed.All() {
		_, reached := received.Load(id)
		require.False(t, reached, id)
	}
	for _, nc := range clients {
		require.Empty(t, nc.Finish(t))
	}
	for range received.Range {
		answered++
	}
	return answered, len(failed.All())
}
