package test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
)

func maxSubscriptions(n int) hawsertest.Option {
	return hawsertest.Config(fmt.Sprint("max_subscriptions: ", n))
}

func validity(subs ...*hawser.Subscription) (valid []bool) {
	for _, sub := range subs {
		valid = append(valid, sub.IsValid())
	}
	return valid
}

func TestOnlyTheRefusedSubscriptionsEnd(t *testing.T) {
	t.Parallel()
	r := rigOn(t, hawsertest.NewServer(t, maxSubscriptions(2)))
	r.proxy.Stall(hawsertest.ToServer) // so that all are in doubt at once
	a, b, c := must(r.SubscribeSync("s")), must(r.SubscribeSync("s")), must(r.SubscribeSync("s"))
	require.NoError(t, must(r.SubscribeSync("gone")).Unsubscribe())
	require.NoError(t, a.Unsubscribe())
	d, e := must(r.SubscribeSync("s")), must(r.QueueSubscribeSync("s", "q"))
	require.NoError(t, r.Publish("s", nil))
	r.proxy.Resume()
	require.NoError(t, r.Flush())

	require.Equal(t, []bool{true, false, true, false}, validity(b, c, d, e))
	must(b.NextMsg(patience))
	must(d.NextMsg(patience))
	full := hawser.ErrMaxSubscriptionsExceeded
	require.Equal(t, full, errOf(c.NextMsg(patience)))
	require.Equal(t, []testkit.Report{{Sub: c, Err: full}, {Err: full}, {Sub: e, Err: full}}, r.Finish(t))
}

func TestRequestsComeBackAfterARefusalInTheReplay(t *testing.T) {
	inBothRequestStyles(t, func(t *testing.T, style hawser.Option) {
		r := newRig(t, style)
		r.witness.Echo(t, "echo")
		a, b, c := must(r.SubscribeSync("a")), must(r.SubscribeSync("b")), must(r.SubscribeSync("c"))
		must(r.Request("echo", nil, patience))
		r.outage(t)
		require.NoError(t, r.server.Restart(maxSubscriptions(2)))
		r.witness.Reconnects.Await(t, 1)
		require.NoError(t, r.witness.Flush())
		r.restore(t)
		require.NoError(t, r.Flush())

		require.Equal(t, []bool{true, true, false}, validity(a, b, c))
		require.Equal(t, hawser.ErrMaxSubscriptionsExceeded, errOf(r.Request("echo", nil, patience)))
		require.NoError(t, a.Unsubscribe())
		must(r.Request("echo", nil, patience))
	})
}

func TestRefusedInboxFailsOnlyItsOwnRequests(t *testing.T) {
	t.Parallel()
	r := rigOn(t, hawsertest.NewServer(t, maxSubscriptions(1)))
	requests := r.witness.Record(t, "ask")
	first := func() error {
		for _, err := range r.RequestMany(testkit.Context(t), &hawser.Msg{Subject: "ask"}) {
			return err
		}
		return hawser.ErrTimeout
	}
	waiting := async(first)
	request := requests.Await(t, 1)[0]
	require.Equal(t, hawser.ErrMaxSubscriptionsExceeded, errOf(r.Request("ask", nil, patience)))
	require.Equal(t, hawser.ErrMaxSubscriptionsExceeded, first())
	require.NoError(t, request.Respond(nil))
	require.NoError(t, testkit.Receive(t, waiting))
}

func TestOrderedSubscriptionComesBackWhenThereIsRoom(t *testing.T) {
	r := newStreamRig(t, "", maxSubscriptions(2))
	var got testkit.Log[*hawser.Msg]
	subscribe := func() error {
		return errOf(r.SubscribeOrdered(testkit.Context(t), hawser.OrderedConfig{Stream: "S"}, got.Add))
	}
	require.NoError(t, subscribe())
	require.ErrorIs(t, subscribe(), hawser.ErrMaxSubscriptionsExceeded)

	r.outage(t)
	rival := must(r.SubscribeSync("rival"))
	r.store("s.a", 0, 3, 0)
	r.restore(t)
	r.AwaitError(t, hawser.ErrMaxSubscriptionsExceeded)
	require.NoError(t, rival.Unsubscribe())
	require.Equal(t, span(0, 3), numbers(got.Await(t, 3)))
}

func TestOrderedSubscriptionSurvivesARefusalOfItsSecondSub(t *testing.T) {
	r := newStreamRig(t, "", maxSubscriptions(2))
	r.store("s.a", 0, 3, 0)
	var rival testkit.Log[*hawser.Subscription]
	r.proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool {
		if strings.Contains(f.Subject, "CONSUMER.CREATE") && len(rival.All()) == 0 {
			rival.Add(must(r.SubscribeSync("rival")))
		}
		return true
	})
	var got testkit.Log[*hawser.Msg]
	sub := must(r.SubscribeOrdered(testkit.Context(t), hawser.OrderedConfig{Stream: "S"}, got.Add))
	require.Same(t, sub, r.AwaitError(t, hawser.ErrMaxSubscriptionsExceeded).Sub)
	require.NoError(t, rival.All()[0].Unsubscribe())
	require.Equal(t, span(0, 3), numbers(got.Await(t, 3)))
}

// A real server takes every subject that the client lets through.
func TestInvalidSubjectEndsItsSubscription(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nc := connect(t, scriptedURL, firstLink(func(p *peer) {
			for line := p.until(""); line != ""; line = p.until("") {
				if strings.HasPrefix(line, "SUB odd") {
					p.send("-ERR 'Invalid Subject'\r\n")
				} else if strings.HasPrefix(line, "PING") {
					p.send("PONG\r\n")
				}
			}
		}))
		a, odd, b := must(nc.SubscribeSync("a")), must(nc.SubscribeSync("odd")), must(nc.SubscribeSync("b"))
		require.NoError(t, nc.Flush())
		require.Equal(t, []bool{true, false, true}, validity(a, odd, b))
		require.ErrorIs(t, errOf(odd.NextMsg(patience)), hawser.ErrBadSubject)
	})
}

func TestQueueSubscriptionWithTooManyTokensEnds(t *testing.T) {
	t.Parallel()
	nc := connect(t, hawsertest.NewServer(t, hawsertest.Config("max_subscription_tokens: 2")).URL())
	require.ErrorIs(t, errOf(must(nc.QueueSubscribeSync("a.b.c", "q")).NextMsg(patience)), hawser.ErrPermissionViolation)
}

// Each has the server deny n things that are in doubt at once, among as many that it allows.
var massDenials = map[string]func(tb testing.TB, r *rig, n int){
	"subscriptions": func(tb testing.TB, r *rig, n int) {
		var subs []*hawser.Subscription
		for i := range n {
			subs = append(subs, must(r.SubscribeSync(fmt.Sprint("no.", i))), must(r.SubscribeSync(fmt.Sprint("yes.", i))))
		}
		r.proxy.Resume()
		require.NoError(tb, r.FlushTimeout(patience))
		for i, sub := range subs {
			require.Equal(tb, i%2 == 1, sub.IsValid())
		}
	},
	"requests": func(tb testing.TB, r *rig, n int) {
		var calls sync.WaitGroup
		errs := make([]error, 2*n)
		for i := range errs {
			calls.Go(func() { errs[i] = errOf(r.Request(fmt.Sprint([]string{"no.", "yes."}[i%2], i), nil, patience)) })
		}
		testkit.Eventually(tb, "the requests are queued", func() bool {
			h := r.Health()
			return int(r.Stats().OutMsgs) == 2*n || h.QueuedBytes >= 1<<20
		})
		r.proxy.Resume()
		calls.Wait()
		for i, err := range errs {
			require.ErrorIs(tb, err, []error{hawser.ErrPermissionViolation, hawser.ErrNoResponders}[i%2])
		}
	},
}

func stalledDenier(tb testing.TB) *rig {
	server := hawsertest.NewServer(tb, permissions(`subscribe: {deny: "no.>"}, publish: {deny: "no.>"}`))
	proxy := hawsertest.NewProxy(tb, server.URL())
	r := &rig{Client: connect(tb, proxy.URL(), asUser), proxy: proxy}
	proxy.Stall(hawsertest.ToServer)
	return r
}

func TestEachOfManyDenialsFindsItsOwner(t *testing.T) {
	for name, deny := range massDenials {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			deny(t, stalledDenier(t), 2000)
		})
	}
}

func BenchmarkDenials(b *testing.B) {
	for name, deny := range massDenials {
		for _, n := range []int{2000, 20_000} {
			b.Run(fmt.Sprint(name, "/", n), func(b *testing.B) {
				for b.Loop() {
					b.StopTimer()
					r := stalledDenier(b)
					b.StartTimer()
					deny(b, r, n)
				}
			})
		}
	}
}
