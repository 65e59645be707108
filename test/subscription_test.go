package test

import (
	"context"
	"fmt"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
)

func TestEveryStyleDeliversInOrder(t *testing.T) {
	t.Parallel()
	const n = 5000
	nc := direct(t)
	handled, ch := nc.Record(t, "a"), make(chan *hawser.Msg, n)
	synced, iterated, channel := must(nc.SubscribeSync("a")), must(nc.SubscribeSync("*")), must(nc.ChanSubscribe(">", ch))
	require.Equal(t, 4, nc.NumSubscriptions())
	require.Equal(t, hawser.ChanSubscription, channel.Type())
	publishSpan(t, nc, "a", 0, n)

	var fromSync, fromChan, fromIter []*hawser.Msg
	for m, err := range iterated.Msgs() {
		require.NoError(t, err)
		fromIter = append(fromIter, m)
		fromSync = append(fromSync, must(synced.NextMsgWithContext(testkit.Context(t))))
		fromChan = append(fromChan, testkit.Receive(t, ch))
		if len(fromChan) == n {
			break
		}
	}
	for _, got := range [][]*hawser.Msg{handled.Await(t, n), fromSync, fromChan, fromIter} {
		require.Equal(t, span(0, n), numbers(got))
	}
	require.EqualValues(t, n, must(iterated.Delivered()))
}

func TestQueueGroupSharesMessagesAcrossStyles(t *testing.T) {
	t.Parallel()
	nc := direct(t)
	var handled testkit.Log[*hawser.Msg]
	ch := make(chan *hawser.Msg, 300)
	must(nc.QueueSubscribe("a", "q", handled.Add))
	must(nc.QueueSubscribeSyncWithChan("a", "q", ch))
	synced := must(nc.QueueSubscribeSync("a", "q"))
	publishSpan(t, nc, "a", 0, 300)
	nc.Settle(t)
	shares := []int{len(handled.All()), len(ch), must(synced.QueuedMsgs())}
	require.NotContains(t, shares, 0)
	require.Equal(t, 300, shares[0]+shares[1]+shares[2])
}

func TestManySubscriptionsGetTheirOwnAndAChannelKeepsWireOrder(t *testing.T) {
	t.Parallel()
	nc := direct(t)
	shared := make(chan *hawser.Msg, 1000)
	var logs []*testkit.Log[*hawser.Msg]
	for i := range 50 {
		must(nc.ChanSubscribe(strconv.Itoa(i), shared))
		logs = append(logs, nc.Record(t, strconv.Itoa(i)))
	}
	for i := range 1000 {
		publishSpan(t, nc, strconv.Itoa(i%50), i, i+1)
	}
	for i := range 1000 {
		require.Equal(t, numbered(i, 0), testkit.Receive(t, shared).Data)
		require.Equal(t, numbered(i, 0), logs[i%50].Await(t, 20)[i/50].Data)
	}
}

func TestConcurrentNextMsgCallersEachGetOne(t *testing.T) {
	t.Parallel()
	nc := direct(t)
	sub := must(nc.SubscribeSync("a"))
	var got testkit.Log[*hawser.Msg]
	for range 20 {
		go func() { got.Add(must(sub.NextMsg(patience))) }()
	}
	publishSpan(t, nc, "a", 0, 20)
	require.ElementsMatch(t, span(0, 20), numbers(got.Await(t, 20)))
}

func TestIteratorGoesOnAfterATimeoutAndStopsAtTheEnd(t *testing.T) {
	t.Parallel()
	sub := must(direct(t).SubscribeSync("a"))
	var errs []error
	for _, err := range sub.MsgsTimeout(time.Millisecond) {
		errs = append(errs, err)
		if len(errs) == 2 {
			require.NoError(t, sub.Unsubscribe())
		}
	}
	require.Equal(t, []error{hawser.ErrTimeout, hawser.ErrTimeout, hawser.ErrBadSubscription}, errs)
}

func TestSubscriptionMisuse(t *testing.T) {
	t.Parallel()
	nc := direct(t)
	handler, channel := must(nc.Subscribe("a", func(*hawser.Msg) {})), must(nc.ChanSubscribe("a", make(chan *hawser.Msg)))
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	require.Equal(t, hawser.ErrBadSubscription, errOf(nc.Subscribe("a", nil)))
	require.Equal(t, hawser.ErrBadSubscription, errOf(nc.ChanSubscribe("a", nil)))
	require.Equal(t, hawser.ErrBadSubject, errOf(nc.SubscribeSync(">.a")))
	require.Equal(t, hawser.ErrSyncSubRequired, errOf(handler.NextMsg(0)))
	require.Equal(t, hawser.ErrInvalidArg, handler.SetPendingLimits(0, 1))
	require.Equal(t, hawser.ErrTypeSubscription, channel.SetPendingLimits(1, 1))
	require.Equal(t, context.Canceled, errOf(channel.NextMsgWithContext(cancelled)))
	require.NoError(t, handler.Unsubscribe())
	for _, gone := range []*hawser.Subscription{handler, nil, {}} {
		require.False(t, gone.IsValid())
		for _, err := range []error{gone.Unsubscribe(), gone.AutoUnsubscribe(1), errOf(gone.NextMsg(0)), errOf(gone.Dropped())} {
			require.Equal(t, hawser.ErrBadSubscription, err)
		}
	}
	require.Equal(t, hawser.ErrMsgNotBound, new(hawser.Msg).Respond(nil))
	require.Equal(t, hawser.ErrMsgNoReply, (&hawser.Msg{Sub: channel}).Respond(nil))
}

func TestAutoUnsubscribeDeliversExactlyThatMany(t *testing.T) {
	t.Parallel()
	nc := direct(t)
	var handled testkit.Log[*hawser.Msg]
	ch := make(chan *hawser.Msg, 10)
	synced, late := must(nc.SubscribeSync("a")), must(nc.SubscribeSync("a"))
	for _, sub := range []*hawser.Subscription{synced, must(nc.Subscribe("a", handled.Add)), must(nc.ChanSubscribe("a", ch))} {
		require.NoError(t, sub.AutoUnsubscribe(3))
	}
	publishSpan(t, nc, "a", 0, 10)
	nc.Settle(t)
	require.NoError(t, late.AutoUnsubscribe(3))

	require.Len(t, handled.All(), 3)
	require.Len(t, ch, 3)
	for _, sub := range []*hawser.Subscription{synced, late} {
		for range 3 {
			must(sub.NextMsg(0))
		}
		require.Equal(t, hawser.ErrMaxMessages, errOf(sub.NextMsg(patience)))
	}
	testkit.Eventually(t, "all have ended", func() bool { return nc.NumSubscriptions() == 0 })
}

// blockedHandler subscribes a handler that waits for release.
func blockedHandler(t *testing.T, nc *testkit.Client, subject string) (sub *hawser.Subscription, entered *testkit.Log[*hawser.Msg], release func()) {
	gate := make(chan struct{})
	entered, release = new(testkit.Log[*hawser.Msg]), sync.OnceFunc(func() { close(gate) })
	t.Cleanup(release)
	sub = must(nc.Subscribe(subject, func(m *hawser.Msg) {
		entered.Add(m)
		<-gate
	}))
	require.NoError(t, nc.Flush())
	return sub, entered, release
}

func TestSlowConsumerIsReportedAndFailsNothingElse(t *testing.T) {
	t.Parallel()
	nc := direct(t)
	slow, entered, release := blockedHandler(t, nc, "a")
	require.NoError(t, slow.SetPendingLimits(10, -1))
	statuses, other := slow.StatusChanged(hawser.SubscriptionSlowConsumer), nc.Record(t, "a")
	publishSpan(t, nc, "a", 0, 100)
	require.NoError(t, nc.Flush())

	require.Equal(t, testkit.Report{Sub: slow, Err: hawser.ErrSlowConsumer}, nc.Reports.Await(t, 1)[0])
	require.Equal(t, hawser.ErrSlowConsumer, nc.LastError())
	require.Equal(t, hawser.SubscriptionSlowConsumer, <-statuses)
	require.NoError(t, nc.Publish("b", nil))
	require.NoError(t, nc.Flush())
	other.Await(t, 100)

	release()
	nc.Settle(t)
	require.Equal(t, 100, len(entered.All())+must(slow.Dropped()))
	require.EqualValues(t, must(slow.Dropped()), nc.Health().Dropped)
}

func TestSyncAndChannelOverflowAreReported(t *testing.T) {
	t.Parallel()
	nc := direct(t, hawser.SyncQueueLen(3))
	byCount, byBytes := must(nc.SubscribeSync("a")), must(nc.SubscribeSync("a"))
	channel := must(nc.ChanSubscribe("a", make(chan *hawser.Msg, 1)))
	require.NoError(t, byBytes.SetPendingLimits(-1, 2))
	publishSpan(t, nc, "a", 0, 5)
	require.NoError(t, nc.Flush())
	require.Equal(t, []int{2, 3, 4}, []int{must(byCount.Dropped()), must(byBytes.Dropped()), must(channel.Dropped())})
	require.Len(t, testkit.Matching(nc.Reports.Await(t, 3), hawser.ErrSlowConsumer), 3)

	require.Equal(t, hawser.ErrSlowConsumer, errOf(byCount.NextMsg(0)))
	require.Equal(t, "0", string(must(byCount.NextMsg(0)).Data))
	require.Equal(t, "2 2 <nil>", fmt.Sprint(byCount.Pending()))
	require.Equal(t, "3 3 <nil>", fmt.Sprint(byCount.MaxPending()))
	require.NoError(t, byCount.ClearMaxPending())
	require.Equal(t, "0 0 <nil>", fmt.Sprint(byCount.MaxPending()))
	require.Equal(t, "-1 2 <nil>", fmt.Sprint(byBytes.PendingLimits()))
}

func TestSubscriptionDrainHandlesWhatWasOnItsWay(t *testing.T) {
	t.Parallel()
	nc := direct(t)
	sub, entered, release := blockedHandler(t, nc, "a")
	statuses, handledAtClose := sub.StatusChanged(), make(chan int)
	sub.SetClosedHandler(func(string) { handledAtClose <- len(entered.All()) })
	publishSpan(t, nc, "a", 0, 100)
	require.NoError(t, sub.Drain())
	publishSpan(t, nc, "a", 100, 110)
	require.True(t, sub.IsDraining())

	release()
	require.Equal(t, 100, testkit.Receive(t, handledAtClose))
	require.Equal(t, "Active Draining Closed", fmt.Sprint(<-statuses, <-statuses, <-statuses))
	require.False(t, sub.IsValid())
}

func TestUnsubscribeFromTheHandlerStopsAtOnce(t *testing.T) {
	t.Parallel()
	nc := direct(t)
	var calls atomic.Int64
	closed := make(chan string)
	must(nc.Subscribe("a", func(m *hawser.Msg) {
		calls.Add(1)
		assert.NoError(t, m.Sub.Unsubscribe())
	})).SetClosedHandler(func(subject string) { closed <- subject })
	publishSpan(t, nc, "a", 0, 100)
	require.Equal(t, "a", testkit.Receive(t, closed))
	nc.Settle(t)
	require.EqualValues(t, 1, calls.Load())
}

func TestBarrierWaitsForEveryHandler(t *testing.T) {
	t.Parallel()
	nc := direct(t)
	calledAtOnce := false
	require.NoError(t, nc.Barrier(func() { calledAtOnce = true }))
	require.True(t, calledAtOnce)

	_, entered, release := blockedHandler(t, nc, "a")
	leaving, _, releaseLeaving := blockedHandler(t, nc, "a")
	publishSpan(t, nc, "a", 0, 10)
	require.NoError(t, nc.Flush())
	handledAtBarrier := make(chan int)
	require.NoError(t, nc.Barrier(func() { handledAtBarrier <- len(entered.All()) }))
	require.NoError(t, leaving.Unsubscribe())
	releaseLeaving()
	release()
	require.Equal(t, 10, testkit.Receive(t, handledAtBarrier))
}

func TestMalformedHeaderHarmsOnlyItsMessage(t *testing.T) {
	t.Parallel()
	server := hawsertest.NewServer(t)
	nc := connect(t, server.URL())
	got := nc.Record(t, "a")
	raw := must(net.Dial("tcp", server.Addr()))
	defer raw.Close()
	must(fmt.Fprint(raw, "CONNECT {\"headers\":true,\"verbose\":false}\r\n"))
	blocks := []string{"NATS/1.0 \r\n\r\n", "NATS/1.0 5\r\n\r\n", "NATS/1.0 50\r\n\r\n", "junk", "NATS/1.0\r\nK: v\r\n\r\n"}
	for i, block := range blocks {
		must(fmt.Fprintf(raw, "HPUB a %d %d\r\n%s%d\r\n", len(block), len(block)+1, block, i))
	}
	msgs := got.Await(t, 5)
	require.Equal(t, span(0, 5), numbers(msgs))
	require.Nil(t, msgs[0].Header)
	require.Equal(t, "v", msgs[4].Header.Get("K"))
	require.Len(t, testkit.Matching(nc.Finish(t), hawser.ErrBadHeaderMsg), 4)
	require.Zero(t, nc.Stats().Reconnects)
	require.Equal(t, hawser.ErrBadHeaderMsg, errOf(hawser.DecodeHeadersMsg([]byte(blocks[0]))))
}

func TestNextMsgReadsTheChannelOfASubscription(t *testing.T) {
	t.Parallel()
	nc, ch := direct(t), make(chan *hawser.Msg, 2)
	sub := must(nc.ChanSubscribe("a", ch))
	require.NoError(t, nc.Publish("a", []byte("one")))
	require.Equal(t, "one", string(must(sub.NextMsg(patience)).Data))
	require.NoError(t, nc.PublishRequest("nobody", "a", nil))
	require.Equal(t, hawser.ErrNoResponders, errOf(sub.NextMsg(patience)))
	require.NoError(t, sub.Unsubscribe())
	close(ch)
	require.Equal(t, hawser.ErrBadSubscription, errOf(sub.NextMsg(patience)))
}
