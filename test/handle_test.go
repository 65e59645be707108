package test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
)

// A turnstile is a handler that lets one message finish for each pass.
type turnstile struct {
	entered, left testkit.Log[*hawser.Msg]
	contexts      testkit.Log[context.Context]
	passes        chan struct{}
}

func newTurnstile() *turnstile { return &turnstile{passes: make(chan struct{})} }

func (g *turnstile) handle(ctx context.Context, m *hawser.Msg) error {
	g.contexts.Add(ctx)
	g.entered.Add(m)
	select {
	case <-g.passes:
	case <-ctx.Done():
	}
	g.left.Add(m)
	return nil
}

func (g *turnstile) open() { close(g.passes) }

func bySubject(m *hawser.Msg) string { return m.Subject }

func succeed(context.Context, *hawser.Msg) error { return nil }

func failWith(err error) hawser.HandlerFunc {
	return func(context.Context, *hawser.Msg) error { return err }
}

func TestHandleRefusesBadArguments(t *testing.T) {
	t.Parallel()
	nc := direct(t)
	returnsNil := func(hawser.HandlerFunc) hawser.HandlerFunc { return nil }
	for _, opt := range []hawser.HandleOption{hawser.Concurrency(0), hawser.OrderBy(nil), hawser.Use(nil), hawser.Use(returnsNil)} {
		require.ErrorIs(t, errOf(nc.Handle("a", succeed, opt)), hawser.ErrInvalidArg)
	}
	for _, opt := range []hawser.Option{hawser.Incoming(nil), hawser.Outgoing(nil), hawser.Outgoing(returnsNil)} {
		require.ErrorIs(t, errOf(hawser.Connect(nc.ConnectedUrl(), opt)), hawser.ErrInvalidArg)
	}
	require.Equal(t, hawser.ErrBadSubscription, errOf(nc.Handle("a", nil)))
	require.Equal(t, hawser.ErrBadSubscription, errOf(nc.Handle("a", hawser.Typed[int, int](nil))))
	require.Equal(t, hawser.ErrBadSubject, errOf(nc.Handle("a b", succeed)))
	require.Equal(t, hawser.ErrBadQueueName, errOf(nc.Handle("a", succeed, hawser.InQueue("a b"))))
	require.Equal(t, hawser.ErrInvalidConnection, errOf((*hawser.Conn)(nil).Handle("a", succeed)))
	require.Zero(t, nc.NumSubscriptions())
}

func TestHandleInQueueSharesMessages(t *testing.T) {
	t.Parallel()
	nc, g := direct(t), newTurnstile()
	g.open()
	for range 2 {
		must(nc.Handle("a", g.handle, hawser.InQueue("q")))
	}
	publishSpan(t, nc, "a", 0, 50)
	nc.Settle(t)
	require.ElementsMatch(t, span(0, 50), numbers(g.left.All()))
}

func TestMessagesBeyondTheConcurrencyArePending(t *testing.T) {
	t.Parallel()
	for _, n := range []int{1, 4} {
		nc, g := direct(t), newTurnstile()
		sub := must(nc.Handle("a", g.handle, hawser.Concurrency(n)))
		require.NoError(t, sub.SetPendingLimits(10, -1))
		publishSpan(t, nc, "a", 0, n)
		g.entered.Await(t, n)
		for i := n; i < n+15; i++ {
			publishSpan(t, nc, "a", i, i+1)
			require.NoError(t, nc.Flush())
		}
		require.Equal(t, sub, nc.AwaitError(t, hawser.ErrSlowConsumer).Sub)
		require.Equal(t, 10, must(sub.QueuedMsgs()))
		require.Equal(t, 5, must(sub.Dropped()))
		require.EqualValues(t, n, must(sub.Delivered()))

		g.open()
		nc.Settle(t)
		require.ElementsMatch(t, span(0, n+10), numbers(g.left.All()))
		msgs, bytes, err := sub.Pending()
		require.NoError(t, err)
		require.Equal(t, [2]int{}, [2]int{msgs, bytes})
	}
}

func TestAHotKeyHoldsNoOtherBackAndIsBounded(t *testing.T) {
	t.Parallel()
	const backlog = 2000
	nc, hot := direct(t), newTurnstile()
	sub := must(nc.Handle("*", func(ctx context.Context, m *hawser.Msg) error {
		if m.Subject == "hot" {
			return hot.handle(ctx, m)
		}
		return m.Respond(nil)
	}, hawser.Concurrency(2), hawser.OrderBy(bySubject)))
	require.NoError(t, sub.SetPendingLimits(backlog, -1))

	publishSpan(t, nc, "hot", 0, backlog)
	hot.entered.Await(t, 1) // which makes room for one more
	must(nc.Request("cold", nil, patience))
	publishSpan(t, nc, "hot", backlog, backlog+100)
	require.NoError(t, nc.Flush())
	require.Equal(t, backlog, must(sub.QueuedMsgs()))
	require.Equal(t, 99, must(sub.Dropped()))

	hot.open()
	nc.Settle(t)
	require.Equal(t, span(0, backlog+1), numbers(hot.left.All()))
}

func TestEndingsWaitForConcurrentHandlers(t *testing.T) {
	t.Parallel()
	const slots, sent = 3, 7
	for name, c := range map[string]struct {
		handled int
		end     func(nc *testkit.Client, sub *hawser.Subscription, done func()) error
	}{
		"Barrier": {sent, func(nc *testkit.Client, _ *hawser.Subscription, done func()) error { return nc.Barrier(done) }},
		"Drain": {sent, func(nc *testkit.Client, _ *hawser.Subscription, done func()) error {
			nc.SetClosedHandler(func(*hawser.Conn) { done() })
			return nc.Drain()
		}},
		"Shutdown": {sent, func(nc *testkit.Client, _ *hawser.Subscription, done func()) error {
			go func() {
				if nc.Shutdown(context.Background()) == nil {
					done()
				}
			}()
			return nil
		}},
		"Subscription.Drain": {sent, func(_ *testkit.Client, sub *hawser.Subscription, done func()) error {
			sub.SetClosedHandler(func(string) { done() })
			return sub.Drain()
		}},
		"AutoUnsubscribe": {5, func(_ *testkit.Client, sub *hawser.Subscription, done func()) error {
			sub.SetClosedHandler(func(string) { done() })
			return sub.AutoUnsubscribe(5)
		}},
		"Unsubscribe": {slots, func(_ *testkit.Client, sub *hawser.Subscription, done func()) error {
			sub.SetClosedHandler(func(string) { done() })
			return sub.Unsubscribe()
		}},
	} {
		t.Run(name, func(t *testing.T) {
			nc, g := direct(t), newTurnstile()
			sub := must(nc.Handle("a", g.handle, hawser.Concurrency(slots)))
			publishSpan(t, nc, "a", 0, sent)
			require.NoError(t, nc.Flush())
			g.entered.Await(t, slots)

			finished := make(chan int, 1)
			require.NoError(t, c.end(nc, sub, func() { finished <- len(g.left.All()) }))
			for range c.handled {
				require.NoError(t, nc.Flush(), "a round trip, in which a wrong ending would show")
				require.NoError(t, g.contexts.All()[0].Err())
				g.passes <- struct{}{}
			}
			require.Equal(t, c.handled, testkit.Receive(t, finished))
			require.Len(t, g.entered.All(), c.handled)
		})
	}
}

func TestHandlersContextEndsWhenShutdownGivesUp(t *testing.T) {
	t.Parallel()
	nc, g := direct(t), newTurnstile()
	sub := must(nc.Handle("a", g.handle, hawser.Concurrency(2)))
	publishSpan(t, nc, "a", 0, 5)
	require.NoError(t, nc.Flush())
	g.entered.Await(t, 2)

	draining := sub.StatusChanged(hawser.SubscriptionDraining)
	ctx, giveUp := context.WithCancel(t.Context())
	outcome := async(func() error { return nc.Shutdown(ctx) })
	testkit.Receive(t, draining)
	require.NoError(t, nc.Flush())
	require.NoError(t, g.contexts.All()[0].Err())

	giveUp()
	err := testkit.Receive(t, outcome)
	require.ErrorIs(t, err, hawser.ErrDrainTimeout)
	require.ErrorContains(t, err, "3 messages unhandled")
	require.Error(t, g.contexts.All()[0].Err())
	require.Len(t, g.left.Await(t, 2), 2)
}

func TestHandlersContextEndsAtShutdownsDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		nc, g := connect(t, scriptedURL, firstLink(func(p *peer) {
			p.until("SUB")
			p.send("MSG a 1 0\r\n\r\n")
			p.serve()
		})), newTurnstile()
		must(nc.Handle("a", g.handle, hawser.Concurrency(2)))
		handlers, start := g.contexts.Await(t, 1)[0], time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), 7*time.Second)
		defer cancel()
		outcome := async(func() error { return nc.Shutdown(ctx) })
		<-handlers.Done()
		require.Equal(t, 7*time.Second, time.Since(start))
		require.ErrorIs(t, <-outcome, context.DeadlineExceeded)
	})
}

func TestHandlersContextOutlivesAnOutageButNotClose(t *testing.T) {
	t.Parallel()
	r, g := newRig(t), newTurnstile()
	must(r.Handle("a", g.handle))
	publishSpan(t, r.Client, "a", 0, 1)
	ctx := g.contexts.Await(t, 1)[0]
	r.outage(t)
	r.restore(t)
	require.NoError(t, ctx.Err())
	r.Close()
	require.Error(t, ctx.Err())
}

func TestShutdownFromAConcurrentHandler(t *testing.T) {
	t.Parallel()
	nc := direct(t)
	must(nc.Handle("stop", func(ctx context.Context, _ *hawser.Msg) error { return nc.Shutdown(ctx) }, hawser.Concurrency(2)))
	publishSpan(t, nc, "stop", 0, 1)
	testkit.Receive(t, nc.Closed)
	require.Empty(t, nc.Reports.All())
}

func TestShutdownAnswersEveryRequestThatArrived(t *testing.T) {
	t.Parallel()
	const n = 500
	server := hawsertest.NewServer(t)
	service, caller := connect(t, server.URL()), connect(t, server.URL())
	var count atomic.Int64
	must(service.Handle("a.*", func(_ context.Context, m *hawser.Msg) error {
		if count.Add(1)%2 == 0 {
			return errors.New("every other one")
		}
		return m.Respond(nil)
	}, hawser.Concurrency(8), hawser.OrderBy(bySubject)))
	require.NoError(t, service.Flush())
	replies := caller.Record(t, "reply")
	for i := range n {
		require.NoError(t, caller.PublishRequest(fmt.Sprint("a.", i%13), "reply", nil))
	}
	require.NoError(t, caller.Flush())
	require.NoError(t, service.Shutdown(testkit.Context(t)))
	caller.Settle(t)
	require.Len(t, replies.All(), n)
}
