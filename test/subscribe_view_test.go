package test

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
)

// keepIn returns a handler that logs a copy of each view.
func keepIn(log *testkit.Log[*hawser.Msg]) func(*hawser.MsgView) {
	return func(v *hawser.MsgView) { log.Add(v.Msg()) }
}

// blockedView is blockedHandler for views. The handler looks at its view again after the wait.
func blockedView(t *testing.T, nc *testkit.Client, subject string) (sub *hawser.Subscription, entered *testkit.Log[*hawser.Msg], release func()) {
	gate := make(chan struct{})
	entered, release = new(testkit.Log[*hawser.Msg]), sync.OnceFunc(func() { close(gate) })
	t.Cleanup(release)
	sub = must(nc.SubscribeView(subject, func(v *hawser.MsgView) {
		kept := v.Msg()
		entered.Add(kept)
		<-gate
		assert.Equal(t, kept.Data, v.Data())
	}))
	require.NoError(t, nc.Flush())
	return sub, entered, release
}

func TestViewShowsWhatAMsgWould(t *testing.T) {
	t.Parallel()
	nc := direct(t)
	want, kept := nc.Record(t, "a.>"), new(testkit.Log[*hawser.Msg])
	sub := must(nc.SubscribeView("a.>", func(v *hawser.MsgView) {
		m := v.Msg()
		assert.Equal(t, []string{m.Subject, m.Reply, m.Header.Get("K")}, []string{string(v.Subject()), string(v.Reply()), string(v.Header("K"))})
		assert.True(t, bytes.Equal(m.Data, v.Data()))
		assert.Nil(t, v.Header("k"))
		_ = append(v.Data(), "must not reach the next message"...)
		kept.Add(m)
	}))
	sizes := []int{0, 1, 128, 513, 40 << 10, 64<<10 - 20, 64 << 10, 300 << 10}
	const n = 200
	for i := range n {
		m := &hawser.Msg{Subject: fmt.Sprint("a.", i%5), Data: bytes.Repeat([]byte{byte(i)}, sizes[i*i%17%len(sizes)])}
		if i%2 == 0 {
			m.Reply = fmt.Sprint("r.", i)
		}
		if i%3 == 0 {
			m.Header = hawser.Header{"K": {fmt.Sprint(i), "second"}, "KK": {"other"}}
		}
		require.NoError(t, nc.PublishMsg(m))
	}
	got := kept.Await(t, n)
	for i, m := range want.Await(t, n) {
		require.True(t, m.Equal(got[i]), "message %d", i)
		require.Same(t, sub, got[i].Sub)
	}
	require.EqualValues(t, n, must(sub.Delivered()))
	require.Empty(t, nc.Finish(t))
}

func TestViewsInAQueueGroupShareRequestsAndRespond(t *testing.T) {
	t.Parallel()
	nc := direct(t)
	var noReply testkit.Log[error]
	for member := range 2 {
		must(nc.QueueSubscribeView("a", "q", func(v *hawser.MsgView) {
			if err := v.Respond(numbered(member, 0)); err != nil {
				noReply.Add(err)
			}
		}))
	}
	answered := map[string]int{}
	for range 100 {
		answered[string(must(nc.Request("a", nil, patience)).Data)]++
	}
	require.Len(t, answered, 2)
	require.NoError(t, nc.Publish("a", nil))
	nc.Settle(t)
	require.Equal(t, []error{hawser.ErrMsgNoReply}, noReply.All())
}

func TestViewMisuse(t *testing.T) {
	t.Parallel()
	nc := direct(t)
	require.Equal(t, hawser.ErrBadSubscription, errOf(nc.SubscribeView("a", nil)))
	require.Equal(t, hawser.ErrBadSubscription, errOf(nc.SubscribeOrderedView(t.Context(), hawser.OrderedConfig{Stream: "S"}, nil)))
	require.ErrorIs(t, errOf(nc.SubscribeView("a b", func(*hawser.MsgView) {})), hawser.ErrBadSubject)
	require.Equal(t, hawser.ErrSyncSubRequired, errOf(must(nc.SubscribeView("a", func(*hawser.MsgView) {})).NextMsg(0)))
}

func TestSlowViewHandlerHasTheLimitsAndReportsOfAnyOther(t *testing.T) {
	t.Parallel()
	for name, limits := range map[string][2]int{"messages": {10, -1}, "bytes": {-1, 20}} {
		t.Run(name, func(t *testing.T) {
			nc := direct(t)
			slow, entered, release := blockedView(t, nc, "a")
			plain, plainEntered, releasePlain := blockedHandler(t, nc, "a")
			require.NoError(t, errors.Join(slow.SetPendingLimits(limits[0], limits[1]), plain.SetPendingLimits(limits[0], limits[1])))
			publishSpan(t, nc, "a", 10, 11)
			entered.Await(t, 1)
			plainEntered.Await(t, 1)
			publishSpan(t, nc, "a", 11, 100)
			require.NoError(t, nc.Flush())
			require.Equal(t, fmt.Sprint(plain.Pending()), fmt.Sprint(slow.Pending()))
			require.Equal(t, []int{79, 79}, []int{must(plain.Dropped()), must(slow.Dropped())})
			require.EqualValues(t, 2*79, nc.Health().Dropped)

			release()
			releasePlain()
			nc.Settle(t)
			require.Equal(t, span(10, 21), numbers(entered.All()))
			require.Equal(t, "0 0 <nil>", fmt.Sprint(slow.Pending()))
			require.ElementsMatch(t, []testkit.Report{{Sub: slow, Err: hawser.ErrSlowConsumer}, {Sub: plain, Err: hawser.ErrSlowConsumer}}, nc.Finish(t))
		})
	}
}

func TestEveryOrderlyEndWaitsForTheViewsThatCameBefore(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(t *testing.T, nc *testkit.Client, sub *hawser.Subscription, ended func()){
		"Drain": func(t *testing.T, _ *testkit.Client, sub *hawser.Subscription, ended func()) {
			sub.SetClosedHandler(func(string) { ended() })
			require.NoError(t, sub.Drain())
		},
		"AutoUnsubscribe": func(t *testing.T, nc *testkit.Client, sub *hawser.Subscription, ended func()) {
			sub.SetClosedHandler(func(string) { ended() })
			publishSpan(t, nc, "a", 100, 110)
			require.NoError(t, sub.AutoUnsubscribe(100))
		},
		"Barrier": func(t *testing.T, nc *testkit.Client, _ *hawser.Subscription, ended func()) {
			require.NoError(t, nc.Flush())
			require.NoError(t, nc.Barrier(ended))
			publishSpan(t, nc, "a", 100, 110)
			require.NoError(t, nc.Flush())
		},
		"Shutdown": func(t *testing.T, nc *testkit.Client, sub *hawser.Subscription, ended func()) {
			go func() {
				assert.NoError(t, nc.Shutdown(testkit.Context(t)))
				ended()
			}()
			testkit.Eventually(t, "the drain has begun", sub.IsDraining)
		},
	} {
		t.Run(name, func(t *testing.T) {
			nc := direct(t)
			sub, entered, release := blockedView(t, nc, "a")
			publishSpan(t, nc, "a", 0, 100)
			atEnd := make(chan []int, 1)
			end(t, nc, sub, func() { atEnd <- numbers(entered.All()) })
			release()
			require.Equal(t, span(0, 100), testkit.Receive(t, atEnd))
		})
	}
}

func TestViewOutlivesAnUnsubscribeWhileItsHandlerRuns(t *testing.T) {
	t.Parallel()
	nc, other := direct(t), new(testkit.Log[*hawser.Msg])
	sub, entered, release := blockedView(t, nc, "a")
	publishSpan(t, nc, "a", 0, 100)
	entered.Await(t, 1)
	closed := make(chan string, 1)
	sub.SetClosedHandler(func(subject string) { closed <- subject })
	require.NoError(t, sub.Unsubscribe())
	must(nc.SubscribeView("b", keepIn(other))) // it would take memory that had been given back
	publishSpan(t, nc, "b", 500, 600)
	other.Await(t, 100)
	release()
	testkit.Receive(t, closed)
	require.Len(t, entered.All(), 1)
}

func TestViewHandlerThatEndsItsGoroutineIsReportedAndGetsTheRest(t *testing.T) {
	t.Parallel()
	nc, got := direct(t), new(testkit.Log[*hawser.Msg])
	must(nc.SubscribeView("a", func(v *hawser.MsgView) {
		got.Add(v.Msg())
		if string(v.Data()) == "3" {
			runtime.Goexit()
		}
	}))
	publishSpan(t, nc, "a", 0, 10)
	require.Equal(t, span(0, 10), numbers(got.Await(t, 10)))
	require.ErrorContains(t, nc.Reports.Await(t, 1)[0].Err, "Goexit")
}

func TestMalformedHeaderOfAViewIsReportedWhenItIsDecoded(t *testing.T) {
	t.Parallel()
	server, got := hawsertest.NewServer(t), new(testkit.Log[*hawser.Msg])
	nc := connect(t, server.URL())
	must(nc.SubscribeView("a", func(v *hawser.MsgView) {
		assert.Nil(t, v.Header("K"))
		got.Add(v.Msg())
	}))
	require.NoError(t, nc.Flush())
	raw := must(net.Dial("tcp", server.Addr()))
	defer raw.Close()
	must(fmt.Fprint(raw, "CONNECT {\"headers\":true,\"verbose\":false}\r\nHPUB a 4 5\r\njunk7\r\n"))
	require.Equal(t, []int{7}, numbers(got.Await(t, 1)))
	nc.AwaitError(t, hawser.ErrBadHeaderMsg)
}

func TestOrderedViewResetsInItsTurnAndAnswersFlowControl(t *testing.T) {
	r := newStreamRig(t, "")
	const n = 5000 // more than the server sends without an answer
	r.store("s.a", 0, n, 1000)
	r.proxy.DropNext(hawsertest.ToClient, deliveryOf(15))
	var got testkit.Log[*hawser.Msg]
	var beforeReset testkit.Log[int]
	cfg := hawser.OrderedConfig{Stream: "S", Heartbeat: noBeat, OnReset: func(hawser.OrderedReset) { beforeReset.Add(len(got.All())) }}
	sub := must(r.SubscribeOrderedView(testkit.Context(t), cfg, func(v *hawser.MsgView) {
		assert.Equal(t, must(v.Msg().Metadata()), must(v.Metadata()))
		got.Add(v.Msg())
	}))
	msgs := got.Await(t, n)
	require.Equal(t, span(0, n), numbers(msgs))
	require.Equal(t, []int{15}, beforeReset.All())
	require.EqualValues(t, n, must(msgs[n-1].Metadata()).Sequence.Stream)

	r.proxy.Cut()
	r.store("s.a", n, n+10, 0)
	require.Equal(t, span(0, n+10), numbers(got.Await(t, n+10)))
	require.NoError(t, sub.Unsubscribe())
	r.awaitConsumers(0)
}

func TestOrderedViewOfASnapshotSurvivesAReset(t *testing.T) {
	r := newStreamRig(t, "")
	for i := range 2000 {
		require.NoError(t, r.witness.Publish(fmt.Sprint("s.", i%1000), numbered(i, 200)))
	}
	r.store("s.last", 2000, 2001, 0)
	r.proxy.DropNext(hawsertest.ToClient, deliveryOf(1900))
	var got testkit.Log[*hawser.Msg]
	must(r.SubscribeOrderedView(testkit.Context(t), hawser.OrderedConfig{Stream: "S", Start: hawser.FromLastPerSubject()}, keepIn(&got)))
	require.Equal(t, span(1000, 2001), numbers(got.Await(t, 1001)))
}
