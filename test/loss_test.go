package test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
)

var lossesIn = testkit.OfType[*hawser.LossError]

// swallowed publishes a span into a link that has gone dead, and waits until it is all written.
func (r *rig) swallowed(t *testing.T, from, to int) {
	t.Helper()
	written := r.watch("PUB", "HPUB")
	r.proxy.Swallow(hawsertest.Both)
	publishSpan(t, r.Client, "a", from, to)
	written.Await(t, to-from)
}

func TestDeadLinkHandsBackExactlyTheUnconfirmedMessages(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	got := r.witness.Record(t, "a")
	publishSpan(t, r.Client, "a", 0, 10)
	require.NoError(t, r.Flush())
	r.swallowed(t, 10, 20)
	written := r.watch("HPUB")
	full := &hawser.Msg{Subject: "a", Reply: "r", Header: hawser.Header{"K": {"1", "2"}}, Data: []byte("20")}
	require.NoError(t, r.PublishMsg(full))
	written.Await(t, 1)
	r.outage(t)
	publishSpan(t, r.Client, "a", 21, 30)
	r.restore(t)
	require.NoError(t, r.Flush())

	loss := testkit.AwaitType[*hawser.LossError](t, r.Client)
	require.Equal(t, span(10, 21), numbers(loss.Unconfirmed))
	require.Equal(t, full, loss.Unconfirmed[10])
	require.Empty(t, loss.Unsent)
	require.ErrorAs(t, loss, new(*hawser.TransportError))
	require.EqualValues(t, 11, r.Health().Lost)
	r.witness.Settle(t)
	require.Equal(t, append(span(0, 10), span(21, 30)...), numbers(got.All()))
}

func TestPublishesAreConfirmedWithoutAFlush(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var pings testkit.Log[time.Time]
		nc := connect(t, scriptedURL, firstLink(func(p *peer) {
			for p.until("PING") != "" {
				pings.Add(time.Now())
				p.send("PONG\r\n")
			}
		}))
		for i := range 1000 {
			publishSpan(t, nc, "a", i, i+1)
			time.Sleep(time.Millisecond)
		}
		time.Sleep(100 * time.Millisecond)
		synctest.Wait()
		require.Zero(t, nc.Health().UnconfirmedBytes)
		require.InDelta(t, 10, len(pings.All()), 1)
	})
}

func TestOutageThatNeverEndsReportsAllThatWasQueued(t *testing.T) {
	t.Parallel()
	attempts := make(chan struct{})
	closed := newRig(t)
	exhausted := newRig(t, hawser.MaxReconnects(2), hawser.CustomReconnectDelay(func(int) time.Duration {
		<-attempts
		return 0
	}))
	for _, r := range []*rig{closed, exhausted} {
		r.outage(t)
		publishSpan(t, r.Client, "a", 0, 100)
	}
	closed.Close()
	close(attempts)
	testkit.Receive(t, exhausted.Closed)

	for r, cause := range map[*rig]error{closed: hawser.ErrConnectionClosed, exhausted: hawser.ErrNoServers} {
		losses := lossesIn(r.Finish(t))
		require.Len(t, losses, 1)
		require.Equal(t, span(0, 100), numbers(losses[0].Unsent))
		require.ErrorIs(t, losses[0], cause)
		require.ErrorContains(t, losses[0], "100 unsent")
	}
}

func TestReplayThatBreaksKeepsTheRest(t *testing.T) {
	t.Parallel()
	dialer, budget := faultyWrites()
	r := newRig(t, dialer, hawser.CustomReconnectDelay(func(int) time.Duration { return 0 }), hawser.MaxReconnects(-1))
	got := r.witness.Record(t, "a")
	r.outage(t)
	for i := range 100 {
		require.NoError(t, r.Publish("a", numbered(i, 1000)))
	}
	r.proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool {
		if f.Op == "CONNECT" && r.Stats().Reconnects == 0 {
			budget.Store(20_500)
		}
		return true
	})
	r.proxy.Refuse(false)
	r.Reconnects.Await(t, 2)
	require.NoError(t, r.Flush())

	loss := testkit.AwaitType[*hawser.LossError](t, r.Client)
	require.Equal(t, span(0, 20), numbers(loss.Unconfirmed))
	require.Empty(t, loss.Unsent)
	arrived := numbers(got.Until(t, func(all []*hawser.Msg) bool { return len(all) >= 100 }))
	require.ElementsMatch(t, span(0, 100), arrived)
}

func TestMessageTooBigForTheNextServerIsReportedAlone(t *testing.T) {
	t.Parallel()
	server := hawsertest.NewServer(t)
	nc := connect(t, server.URL())
	got := nc.Record(t, "a")
	require.NoError(t, server.Kill())
	nc.Disconnects.Await(t, 1)
	for i, size := range []int{10, 5000, 10} {
		require.NoError(t, nc.Publish("a", numbered(i, size)))
	}
	require.NoError(t, server.Restart(hawsertest.Config("max_payload: 1000")))
	require.Equal(t, []int{0, 2}, numbers(got.Await(t, 2)))
	loss := testkit.AwaitType[*hawser.LossError](t, nc)
	require.Equal(t, []int{1}, numbers(loss.Unsent))
	require.Equal(t, hawser.ErrMaxPayload, loss.Err)
	require.EqualValues(t, 1, nc.Stats().Reconnects)
}

func TestHealthyCloseDeliversAndReportsNothing(t *testing.T) {
	t.Parallel()
	server := hawsertest.NewServer(t)
	got := connect(t, server.URL()).Record(t, "a")
	for i := range 20 {
		nc := connect(t, server.URL())
		publishSpan(t, nc, "a", i*100, i*100+100)
		require.Empty(t, nc.Finish(t))
	}
	require.Equal(t, span(0, 2000), numbers(got.Await(t, 2000)))
}

func TestCloseOnADeadLinkReportsTheLossBeforeItReturns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nc := connect(t, scriptedURL, firstLink((*peer).ignore))
		publishSpan(t, nc, "a", 0, 3)
		nc.Close()
		require.Equal(t, span(0, 3), numbers(lossesIn(nc.Reports.All())[0].Unconfirmed))
	})
}

func TestResendUnconfirmedKeepsTheOriginalOrder(t *testing.T) {
	t.Parallel()
	r := newRig(t, hawser.ResendUnconfirmed())
	got := r.witness.Record(t, "a")
	publishSpan(t, r.Client, "a", 0, 10)
	require.NoError(t, r.Flush())
	r.swallowed(t, 10, 20)
	r.outage(t)
	publishSpan(t, r.Client, "a", 20, 30)
	r.restore(t)
	require.Equal(t, span(0, 30), numbers(got.Await(t, 30)))
	require.Empty(t, lossesIn(r.Finish(t)))
}

func TestResendThatNeverHappensStaysInDoubt(t *testing.T) {
	t.Parallel()
	r := newRig(t, hawser.ResendUnconfirmed())
	r.swallowed(t, 0, 5)
	r.outage(t)
	publishSpan(t, r.Client, "a", 5, 8)
	loss := lossesIn(r.Finish(t))[0]
	require.Equal(t, span(0, 5), numbers(loss.Unconfirmed))
	require.Equal(t, span(5, 8), numbers(loss.Unsent))
}

func TestUnconfirmedMemoryIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nc := connect(t, scriptedURL, firstLink((*peer).ignore), hawser.ResendUnconfirmed(),
			hawser.LinkTimeout(time.Hour), hawser.FlusherTimeout(time.Second))
		var err error
		for i := 0; err == nil && i < 1000; i++ {
			err = nc.Publish("a", make([]byte, 100_000))
		}
		require.ErrorIs(t, err, hawser.ErrTimeout)
		require.InDelta(t, 16<<20, nc.Health().UnconfirmedBytes, 101_000)
	})
}

func TestResendDropsWhatTheServerHangsUpOver(t *testing.T) {
	t.Parallel()
	long := "a." + strings.Repeat("x", 1000)
	for name, c := range map[string]struct {
		initial, reloaded string
		poison            *hawser.Msg
		want              error
	}{
		"payload": {"", "max_payload: 1000", &hawser.Msg{Subject: "a.b", Data: numbered(1, 5000)}, hawser.ErrMaxPayload},
		"line":    {"max_control_line: 512", "", &hawser.Msg{Subject: long, Data: numbered(1, 0)}, hawser.ErrMaxControlLine},
	} {
		t.Run(name, func(t *testing.T) {
			server := hawsertest.NewServer(t, hawsertest.Config(c.initial))
			nc, got := connect(t, server.URL(), hawser.ResendUnconfirmed()), connect(t, server.URL()).Record(t, "a.*")
			if c.reloaded != "" {
				require.NoError(t, server.Reload(hawsertest.Config(c.reloaded)))
			}
			require.NoError(t, nc.PublishMsg(c.poison))
			publishSpan(t, nc, "a.b", 2, 3)
			require.Equal(t, []int{2}, numbers(got.Await(t, 1)))
			loss := testkit.AwaitType[*hawser.LossError](t, nc)
			require.Equal(t, []*hawser.Msg{c.poison}, loss.Unconfirmed)
			require.ErrorIs(t, loss, c.want)
		})
	}
}

func TestResendGivesUpOnAPeerThatHangsUpWithoutAReason(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nc := connect(t, scriptedURL, hawser.ResendUnconfirmed(), scripted(func(p *peer) {
			p.accept()
			p.until("PUB poison")
		}))
		require.NoError(t, nc.Publish("poison", nil))
		require.ErrorContains(t, testkit.AwaitType[*hawser.LossError](t, nc), "gave up after resending")
		time.Sleep(5 * time.Second)
		require.EqualValues(t, 11, nc.Stats().Reconnects)
	})
}

func TestSubscriptionThatKillsTheLinkIsEnded(t *testing.T) {
	t.Parallel()
	nc := connect(t, hawsertest.NewServer(t, hawsertest.Config("max_control_line: 512")).URL())
	good, bad := must(nc.SubscribeSync("a")), must(nc.SubscribeSync(strings.Repeat("x", 1000)))
	require.Equal(t, hawser.ErrMaxControlLine, errOf(bad.NextMsg(patience)))
	require.NoError(t, nc.Publish("a", nil))
	must(good.NextMsg(patience))
}

func TestForwardedRequestIsAnOrdinaryPublish(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	front, back := r.Record(t, "front"), r.witness.Record(t, "back")
	request := async(func() error { return errOf(r.Request("front", nil, patience)) })
	reply := front.Await(t, 1)[0].Reply
	r.outage(t)
	require.Equal(t, hawser.ErrDisconnected, testkit.Receive(t, request))
	require.NoError(t, r.PublishRequest("back", reply, nil))
	r.restore(t)
	require.Equal(t, reply, back.Await(t, 1)[0].Reply)
}

func TestHangUpInMidFrameCostsOnlyThatMessage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nc := connect(t, scriptedURL, firstLink(func(p *peer) {
			time.Sleep(time.Second)
			p.until("PUB big")
			p.send("-ERR 'Maximum Payload Violation'\r\n")
		}))
		for _, m := range []*hawser.Msg{{Subject: "a"}, {Subject: "big"}, {Subject: "a"}} {
			m.Data = make([]byte, 10<<(5*len(m.Subject)))
			require.NoError(t, nc.PublishMsg(m))
		}
		nc.Reconnects.Await(t, 1)
		unsent := lossesIn(nc.Finish(t))[1].Unsent
		require.Len(t, unsent, 1)
		require.Equal(t, "big", unsent[0].Subject)
	})
}

func TestMessageThatNoLinkCanCarryIsGivenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nc := connect(t, scriptedURL, scripted(func(p *peer) {
			p.accept()
			p.until("PUB big")
		}))
		require.NoError(t, nc.Publish("big", make([]byte, 100_000)))
		require.Len(t, testkit.AwaitType[*hawser.LossError](t, nc).Unsent, 1)
	})
}
