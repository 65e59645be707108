package test

import (
	"context"
	"runtime"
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

func TestShutdownReturnsOnceEveryReplyIsConfirmed(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.witness.Echo(t, "lookup")
	replies, gate := r.witness.Record(t, "reply"), make(chan struct{})
	must(r.Subscribe("work", func(m *hawser.Msg) {
		<-gate
		assert.NoError(t, errOf(r.Request("lookup", nil, patience)), "a draining handler may still make requests")
		assert.NoError(t, m.Respond(m.Data))
	}))
	require.NoError(t, r.Flush())
	for i := range 50 {
		require.NoError(t, r.witness.PublishRequest("work", "reply", numbered(i, 0)))
	}
	require.NoError(t, r.witness.Flush())

	statuses := r.StatusChanged(hawser.DRAINING_SUBS, hawser.DRAINING_PUBS, hawser.CLOSED)
	shutdown := async(func() error { return r.Shutdown(testkit.Context(t)) })
	require.Equal(t, hawser.DRAINING_SUBS, testkit.Receive(t, statuses))
	require.True(t, r.IsDraining() && r.IsConnected())
	require.Equal(t, hawser.ErrConnectionDraining, errOf(r.SubscribeSync("a")))
	close(gate)

	require.NoError(t, testkit.Receive(t, shutdown))
	require.Equal(t, []hawser.Status{hawser.DRAINING_PUBS, hawser.CLOSED}, []hawser.Status{<-statuses, <-statuses})
	r.witness.Settle(t)
	require.Equal(t, span(0, 50), numbers(replies.All()))
	require.Empty(t, r.Finish(t))
}

func TestShutdownWaitsForRequestsInFlightAndTheHandlerOfAnEndedSubscription(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	sub, entered, release := blockedHandler(t, r.Client, "a")
	requests := r.witness.Record(t, "slow")
	publishSpan(t, r.Client, "a", 0, 1)
	request := async(func() error { return errOf(r.Request("slow", nil, patience)) })
	entered.Await(t, 1)
	pending := requests.Await(t, 1)[0]
	require.NoError(t, sub.Unsubscribe())

	statuses := r.StatusChanged(hawser.DRAINING_SUBS, hawser.DRAINING_PUBS)
	shutdown := async(func() error { return r.Shutdown(testkit.Context(t)) })
	testkit.Receive(t, statuses)
	require.NoError(t, r.Flush())
	require.Equal(t, hawser.DRAINING_SUBS, r.Status())
	release()
	testkit.Receive(t, statuses)
	require.Equal(t, hawser.ErrConnectionDraining, r.Publish("a", nil))
	require.NoError(t, pending.Respond(nil))
	require.NoError(t, testkit.Receive(t, request))
	require.NoError(t, testkit.Receive(t, shutdown))
}

// stuck returns a client with one message in a handler that never returns, and two after it.
func stuck(t *testing.T, opts ...hawser.Option) *testkit.Client {
	nc := connect(t, scriptedURL, append(opts, firstLink(func(p *peer) {
		p.until("SUB")
		p.send("MSG a 1 0\r\n\r\nMSG a 1 0\r\n\r\nMSG a 1 0\r\n\r\n")
		p.serve()
	}))...)
	must(nc.Subscribe("a", func(*hawser.Msg) { <-t.Context().Done() }))
	synctest.Wait()
	return nc
}

func TestStuckHandlerEndsADrainAtItsDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nc, start := stuck(t, hawser.DrainTimeout(time.Second)), time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		err := nc.Shutdown(ctx)
		require.ErrorIs(t, err, hawser.ErrDrainTimeout)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorContains(t, err, "2 messages unhandled")
		require.Equal(t, 5*time.Second, time.Since(start))
		require.True(t, nc.IsClosed())
		require.EqualValues(t, 2, nc.Health().Dropped)

		nc, start = stuck(t, hawser.DrainTimeout(time.Second)), time.Now()
		require.NoError(t, nc.Drain())
		testkit.Receive(t, nc.Closed)
		require.Equal(t, time.Second, time.Since(start))
		require.Equal(t, []testkit.Report{{Err: hawser.ErrDrainTimeout}}, nc.Reports.All())
	})
}

func TestShutdownEndsOnCancelAndOnClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		require.ErrorIs(t, stuck(t).Shutdown(ctx), context.Canceled)

		nc := stuck(t)
		time.AfterFunc(time.Second, nc.Close)
		require.ErrorIs(t, nc.Shutdown(t.Context()), hawser.ErrConnectionClosed)
	})
}

func TestDrainRidesOutAnOutage(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	got := r.witness.Record(t, "out")
	_, entered, release := blockedHandler(t, r.Client, "in")
	publishSpan(t, r.Client, "in", 0, 5)
	require.NoError(t, r.Flush())
	r.outage(t)
	publishSpan(t, r.Client, "out", 0, 10)

	require.NoError(t, r.Drain())
	release()
	entered.Await(t, 5)
	require.True(t, r.IsDraining() && r.IsReconnecting())
	r.restore(t)
	testkit.Receive(t, r.Closed)
	require.Equal(t, span(0, 10), numbers(got.Await(t, 10)))
	require.Empty(t, lossesIn(r.Reports.All()))
}

func TestShutdownReturnsWhatAnOutageLost(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.outage(t)
	publishSpan(t, r.Client, "a", 0, 10)
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	var loss *hawser.LossError
	require.ErrorAs(t, r.Shutdown(ctx), &loss)
	require.Equal(t, span(0, 10), numbers(loss.Unsent))

	r = newRig(t)
	r.swallowed(t, 0, 3)
	statuses := r.StatusChanged(hawser.DRAINING_SUBS)
	shutdown := async(func() error { return r.Shutdown(testkit.Context(t)) })
	testkit.Receive(t, statuses)
	r.proxy.Cut()
	require.ErrorAs(t, testkit.Receive(t, shutdown), &loss)
	require.Equal(t, span(0, 3), numbers(loss.Unconfirmed))
}

func TestDrainWaitsForSyncReadersAndALateReplyFailsClearly(t *testing.T) {
	t.Parallel()
	nc := direct(t)
	ch, sub := make(chan *hawser.Msg, 1), must(nc.SubscribeSync("a"))
	must(nc.ChanSubscribe("a", ch))
	require.NoError(t, nc.PublishRequest("a", "reply", nil))
	require.NoError(t, nc.Drain())
	require.NoError(t, nc.Flush())
	require.Equal(t, hawser.DRAINING_SUBS, nc.Status())

	taken := must(sub.NextMsg(patience))
	testkit.Receive(t, nc.Closed)
	require.Equal(t, hawser.ErrConnectionClosed, taken.Respond(nil))
	require.Equal(t, hawser.ErrConnectionClosed, (<-ch).Respond(nil))
}

func TestShutdownFromAHandlerLosesNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	replies, returned := r.witness.Record(t, "reply"), make(chan error, 3)
	must(r.Subscribe("a", func(m *hawser.Msg) {
		returned <- r.Shutdown(context.Background())
		assert.NoError(t, r.Publish("reply", m.Data))
	}))
	r.proxy.Stall(hawsertest.ToServer)
	publishSpan(t, r.Client, "a", 0, 3)
	r.proxy.Resume()
	for range 3 {
		require.NoError(t, testkit.Receive(t, returned))
	}
	testkit.Receive(t, r.Closed)
	require.Equal(t, span(0, 3), numbers(replies.Await(t, 3)))
	require.Empty(t, r.Reports.All())
}

func TestShutdownFromInsideWaitsForTheOtherHandlers(t *testing.T) {
	for name, inside := range map[string]func(nc *testkit.Client, f func()){
		"handler": func(nc *testkit.Client, f func()) {
			must(nc.Subscribe("quit", func(*hawser.Msg) { f() }))
			assert.NoError(t, nc.Publish("quit", nil))
		},
		"RequestMany loop": func(nc *testkit.Client, f func()) {
			nc.Echo(t, "echo")
			go func() {
				for range nc.RequestMany(context.Background(), &hawser.Msg{Subject: "echo"}, hawser.MaxReplies(1)) {
					f()
				}
			}()
		},
	} {
		start := func(t *testing.T, ctx context.Context) (_ *testkit.Client, proceed chan struct{}, result chan error) {
			nc := direct(t)
			proceed, result = make(chan struct{}), make(chan error, 1)
			must(nc.Subscribe("slow", func(*hawser.Msg) { <-proceed }))
			publishSpan(t, nc, "slow", 0, 3)
			draining := nc.StatusChanged(hawser.DRAINING_SUBS)
			inside(nc, func() { result <- nc.Shutdown(ctx) })
			testkit.Receive(t, draining)
			return nc, proceed, result
		}
		t.Run(name, func(t *testing.T) {
			nc, proceed, result := start(t, testkit.Context(t))
			for range 3 {
				require.NoError(t, nc.Flush())
				require.Empty(t, result)
				proceed <- struct{}{}
			}
			require.NoError(t, testkit.Receive(t, result))
			testkit.Receive(t, nc.Closed)
		})
		t.Run(name+" out of time", func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			nc, proceed, result := start(t, ctx)
			defer close(proceed)
			cancel()
			require.ErrorIs(t, testkit.Receive(t, result), hawser.ErrDrainTimeout)
			require.True(t, nc.IsClosed())
		})
	}
}

func TestAnyMethodMayBeCalledFromAnyCallback(t *testing.T) {
	t.Parallel()
	server := hawsertest.NewServer(t)
	for stopName, stop := range map[string]func(*hawser.Conn){
		"Close":    (*hawser.Conn).Close,
		"Drain":    func(nc *hawser.Conn) { _ = nc.Drain() },
		"Shutdown": func(nc *hawser.Conn) { _ = nc.Shutdown(context.Background()) },
	} {
		for _, from := range []string{"message", "error", "disconnect", "reconnect", "closed", "subscription closed", "barrier"} {
			t.Run(stopName+" from "+from, func(t *testing.T) {
				r, returned := rigOn(t, server, hawser.DrainTimeout(time.Hour)), make(chan struct{})
				use := sync.OnceFunc(func() {
					defer close(returned)
					_ = r.Publish("b", nil)
					_ = r.Flush()
					_ = r.Health()
					_ = r.ConnectedUrl()
					_, _ = r.Subscribe("b", func(*hawser.Msg) {})
					r.SetErrorHandler(func(*hawser.Conn, *hawser.Subscription, error) {})
					stop(r.Conn)
				})
				sub := must(r.Subscribe("a", func(*hawser.Msg) { use() }))
				switch from {
				case "message":
					require.NoError(t, r.Publish("a", nil))
				case "error":
					r.SetErrorHandler(func(*hawser.Conn, *hawser.Subscription, error) { use() })
					r.proxy.Cut()
				case "disconnect":
					r.SetDisconnectErrHandler(func(*hawser.Conn, error) { use() })
					r.proxy.Cut()
				case "reconnect":
					r.SetReconnectHandler(func(*hawser.Conn) { use() })
					r.proxy.Cut()
				case "closed":
					r.SetClosedHandler(func(*hawser.Conn) { use() })
					r.Close()
				case "subscription closed":
					sub.SetClosedHandler(func(string) { use() })
					require.NoError(t, sub.Unsubscribe())
				case "barrier":
					require.NoError(t, r.Barrier(use))
				}
				closed := r.StatusChanged(hawser.CLOSED)
				testkit.Receive(t, returned)
				if !r.IsClosed() {
					testkit.Receive(t, closed)
				}
			})
		}
	}
}

func TestRacingEndsSignalOnce(t *testing.T) {
	t.Parallel()
	url := hawsertest.NewServer(t).URL()
	for i := range 1000 {
		nc := connect(t, url) // a second call of its ClosedHandler would panic
		subClosed := make(chan struct{})
		sub := must(nc.SubscribeSync("a"))
		sub.SetClosedHandler(func(string) { close(subClosed) })
		var racers sync.WaitGroup
		racers.Go(func() {
			for range sub.Msgs() {
			}
		})
		racers.Go(func() { _ = sub.Unsubscribe() })
		racers.Go(func() { _ = sub.Drain() })
		racers.Go(func() { _ = nc.Drain() })
		racers.Go(func() { _ = nc.Shutdown(t.Context()) })
		if i%2 == 0 {
			racers.Go(nc.Close)
		}
		racers.Wait()
		testkit.Receive(t, subClosed)
		require.Empty(t, nc.Finish(t))
	}
}

func TestShutdownFromAHandlerReturnsALoss(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nc := connect(t, scriptedURL, firstLink(func(p *peer) {
			p.until("SUB")
			p.send("MSG a 1 0\r\n\r\n")
			p.ignore()
		}))
		returned := make(chan error)
		must(nc.Subscribe("a", func(*hawser.Msg) {
			assert.NoError(t, nc.Publish("b", nil))
			returned <- nc.Shutdown(context.Background())
		}))
		require.ErrorAs(t, <-returned, new(*hawser.LossError))
	})
}

func TestWhoeverSeesADrainIsRefusedASubscription(t *testing.T) {
	t.Parallel()
	server := hawsertest.NewServer(t)
	for range 10 {
		nc := testkit.Connect(t, server.URL())
		for range 10_000 { // announcing the status to these takes a while
			nc.StatusChanged(hawser.DRAINING_SUBS)
		}
		must(nc.SubscribeSync("unread"))
		require.NoError(t, nc.Publish("unread", nil)) // which holds the drain up
		require.NoError(t, nc.Flush())
		var drain sync.WaitGroup
		drain.Go(func() { assert.NoError(t, nc.Drain()) })
		for !nc.IsDraining() {
			runtime.Gosched()
		}
		_, err := nc.SubscribeSync("late")
		require.Equal(t, hawser.ErrConnectionDraining, err)
		drain.Wait()
		nc.Close()
	}
}
