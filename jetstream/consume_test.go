package jetstream_test

import (
	"context"
	"encoding/json"
	"net"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

type pullBody struct {
	Batch    int
	MaxBytes int `json:"max_bytes"`
	Expires  time.Duration
}

func decodePull(body string) (p pullBody) {
	if err := json.Unmarshal([]byte(body), &p); err != nil {
		panic(err)
	}
	return p
}

func TestConsumeKeepsEachKindOfBound(t *testing.T) {
	for name, c := range map[string]struct {
		cfg  jetstream.ConsumerConfig
		opts []jetstream.PullConsumeOpt
		most pullBody
	}{
		"no acks":   {cfg: jetstream.ConsumerConfig{AckPolicy: jetstream.AckNonePolicy}, most: pullBody{500, 1 << 20, 30 * time.Second}},
		"messages":  {opts: []jetstream.PullConsumeOpt{jetstream.PullMaxMessages(7), jetstream.PullThresholdMessages(6), jetstream.PullExpiry(time.Second)}, most: pullBody{7, 1 << 20, time.Second}},
		"bytes":     {opts: []jetstream.PullConsumeOpt{jetstream.PullMaxBytes(2500), jetstream.PullThresholdBytes(2400)}, most: pullBody{1_000_000, 2500, 30 * time.Second}},
		"both":      {opts: []jetstream.PullConsumeOpt{jetstream.PullMaxMessagesWithBytesLimit(50, 5000)}, most: pullBody{50, 5000, 30 * time.Second}},
		"its batch": {jetstream.ConsumerConfig{MaxRequestBatch: 9, MaxRequestExpires: 300 * time.Millisecond, MaxWaiting: 1}, []jetstream.PullConsumeOpt{jetstream.PullMaxMessages(500)}, pullBody{9, 1 << 20, 300 * time.Millisecond}},
		"its bytes": {jetstream.ConsumerConfig{MaxRequestMaxBytes: 3000}, []jetstream.PullConsumeOpt{jetstream.PullMaxBytes(100_000)}, pullBody{1_000_000, 3000, 30 * time.Second}},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			b.store(0, 600, 1000)
			pulls := b.pulls()
			got := consume(t, b.consumer(c.cfg), c.opts...)
			b.store(600, 700, 1000)
			got.expect(t, upTo(0, 700))
			require.Empty(t, got.errs.All())
			require.Equal(t, c.most, decodePull(pulls.All()[0]))
			for _, body := range pulls.All() {
				p := decodePull(body)
				require.True(t, p.Batch <= c.most.Batch && p.MaxBytes <= c.most.MaxBytes, body)
			}
			require.Less(t, len(pulls.All()), 1500)
		})
	}
}

func TestFetchSpansSeveralRequestsWhereTheConsumerDemands(t *testing.T) {
	b := newBench(t)
	c := b.consumer(jetstream.ConsumerConfig{MaxRequestBatch: 3, MaxRequestExpires: 50 * time.Millisecond, MaxRequestMaxBytes: 2500})
	pulls := b.pulls()
	batch := must(c.Fetch(10))
	pulls.Await(t, 3)
	b.store(0, 25, 1000)
	require.Equal(t, upTo(0, 10), must(fetched(batch, nil)))
	require.Equal(t, upTo(10, 15), must(fetched(c.FetchBytes(5800))))
	require.Equal(t, upTo(15, 25), must(fetched(c.FetchNoWait(100))))
}

func TestConsumeRenewsItsRequestAndLearnsNewLimits(t *testing.T) {
	b := newBench(t)
	c, pulls := b.consumer(jetstream.ConsumerConfig{}), b.pulls()
	got := consume(t, c, jetstream.PullExpiry(time.Second), jetstream.PullMaxMessages(500))
	pulls.Await(t, 2)
	must(b.admin.UpdateConsumer(b.ctx, "ORDERS", jetstream.ConsumerConfig{Durable: "C", MaxRequestBatch: 5}))
	require.ErrorContains(t, got.errs.Await(t, 1)[0], "MaxRequestBatch")
	b.store(0, 20, 0)
	got.expect(t, upTo(0, 20))
	require.Len(t, got.errs.All(), 1)
}

func TestStopAfterPullsNoMore(t *testing.T) {
	b := newBench(t)
	b.store(0, 30, 0)
	c := b.consumer(jetstream.ConsumerConfig{})
	got := consume(t, c, jetstream.StopAfter(10), jetstream.PullMaxMessages(4))
	testkit.Receive(t, got.Closed())
	require.Equal(t, upTo(0, 10), got.got.All())

	it := must(c.Messages(jetstream.StopAfter(2)))
	require.Equal(t, []int{10, 11}, []int{numberOf(must(it.Next())), numberOf(must(it.Next()))})
	require.Equal(t, jetstream.ErrMsgIteratorClosed, failure(it.Next()))
	require.EqualValues(t, 12, b.info().Delivered.Consumer)
}

func TestConsumeAndMessagesResumeAfterARestart(t *testing.T) {
	b := newBench(t)
	got := consume(t, b.consumer(jetstream.ConsumerConfig{}))
	it := must(must(b.js.CreateConsumer(b.ctx, "ORDERS", jetstream.ConsumerConfig{Durable: "I"})).Messages())
	poll := jetstream.NextMaxWait(10 * time.Millisecond)
	require.Equal(t, hawser.ErrTimeout, failure(it.Next(poll)))
	require.NoError(t, b.server.Kill())
	require.Equal(t, hawser.ErrTimeout, failure(it.Next(poll)))
	b.restart()
	b.store(0, 3, 0)
	got.expect(t, upTo(0, 3))
	require.Equal(t, 0, numberOf(must(it.Next(jetstream.NextContext(b.ctx)))))

	reports := b.Finish(t)
	require.Empty(t, testkit.OfType[*hawser.LossError](reports), "pulls are not the application's publishes")
	require.ErrorIs(t, failure(it.Next()), jetstream.ErrMsgIteratorClosed)
	require.ErrorIs(t, failure(it.Next()), jetstream.ErrConnectionClosed)
	testkit.Receive(t, got.Closed())
	require.Equal(t, []error{jetstream.ErrConnectionClosed}, got.errs.All())
}

func TestLostPullIsNoticedByItsHeartbeats(t *testing.T) {
	b := newBench(t)
	c, beat := b.consumer(jetstream.ConsumerConfig{}), jetstream.PullHeartbeat(200*time.Millisecond)
	losePull := func() {
		b.proxy.DropNext(hawsertest.ToServer, func(f hawsertest.Frame) bool { return f.Subject == "$JS.API.CONSUMER.MSG.NEXT.ORDERS.C" })
	}
	losePull()
	it := must(c.Messages(beat))
	require.Equal(t, jetstream.ErrNoHeartbeat, failure(it.Next()))
	b.store(0, 1, 0)
	require.Equal(t, 0, numberOf(must(it.Next())))
	it.Stop()

	losePull()
	it = must(c.Messages(beat, jetstream.WithMessagesErrOnMissingHeartbeat(false)))
	require.NoError(t, b.Flush())
	b.store(1, 2, 0)
	require.Equal(t, 1, numberOf(must(it.Next())))
	require.ErrorContains(t, b.AwaitError(t, jetstream.ErrNoHeartbeat).Err, `consumer "C" of stream "ORDERS"`)
}

func TestConsumerThatIsDeletedUnderAPullEndsConsumingWithTheCause(t *testing.T) {
	b := newBench(t)
	c := b.consumer(jetstream.ConsumerConfig{})
	handled, unhandled, it := consume(t, c), must(c.Consume(func(jetstream.Msg) {})), must(c.Messages())
	require.Equal(t, hawser.ErrTimeout, failure(it.Next(jetstream.NextMaxWait(1))))
	b.awaitWaiting(3)
	require.NoError(t, b.admin.DeleteConsumer(b.ctx, "ORDERS", "C"))
	testkit.Receive(t, handled.Closed())
	testkit.Receive(t, unhandled.Closed())
	require.Equal(t, []error{jetstream.ErrConsumerDeleted}, handled.errs.All())
	b.AwaitError(t, jetstream.ErrConsumerDeleted)
	require.Equal(t, jetstream.ErrConsumerDeleted, failure(it.Next()))
	require.Equal(t, jetstream.ErrMsgIteratorClosed, failure(it.Next()))
}

func TestConsumeWaitsForAMissingDurableWithoutAReconnect(t *testing.T) {
	for name, start := range map[string]func(*bench, *tally) (_ jetstream.ConsumeContext, declare func()){
		"pull": func(b *bench, got *tally) (jetstream.ConsumeContext, func()) {
			c := b.consumer(jetstream.ConsumerConfig{})
			require.NoError(b.t, b.admin.DeleteConsumer(b.ctx, "ORDERS", "C"))
			return must(c.Consume(got.handle, got.onError(), quickBeat)), func() { b.consumer(jetstream.ConsumerConfig{}) }
		},
		"push": func(b *bench, got *tally) (jetstream.ConsumeContext, func()) {
			cfg := jetstream.ConsumerConfig{IdleHeartbeat: 200 * time.Millisecond}
			cc := must(b.push(cfg).Consume(got.handle, got.onError()))
			require.NoError(b.t, b.admin.DeleteConsumer(b.ctx, "ORDERS", "C"))
			return cc, func() { b.push(cfg) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			b, got := newBench(t), new(tally)
			cc, declare := start(b, got)
			defer cc.Stop()
			got.errs.Until(t, func(all []error) bool { return slices.Contains(all, error(jetstream.ErrConsumerNotFound)) })
			declare()
			b.store(7, 8, 0)
			got.expect(t, []int{7})
		})
	}
}

func TestConsumeEndsWhenADurableStaysMissing(t *testing.T) {
	b := newBench(t)
	pull := must(b.js.CreateConsumer(b.ctx, "ORDERS", jetstream.ConsumerConfig{Durable: "P"}))
	push := b.push(jetstream.ConsumerConfig{IdleHeartbeat: 200 * time.Millisecond})
	require.NoError(t, b.admin.DeleteStream(b.ctx, "ORDERS"))
	pushed := new(tally)
	pushed.ConsumeContext = must(push.Consume(pushed.handle, pushed.onError()))
	for _, got := range []*tally{consume(t, pull, quickBeat), pushed} {
		testkit.Receive(t, got.Closed())
		require.Equal(t, []error{jetstream.ErrConsumerNotFound, jetstream.ErrConsumerDeleted}, got.errs.All())
	}
}

func TestConsumeWaitsForADurableThatIsMissingAfterAReconnect(t *testing.T) {
	t.Parallel()
	for name, pushTo := range map[string]string{"pull": "", "push": "pushed"} {
		t.Run(name, func(t *testing.T) {
			b, got := newBench(t), new(tally)
			cfg := jetstream.ConsumerConfig{Durable: "C", DeliverSubject: pushTo, MemoryStorage: true}
			var cc jetstream.ConsumeContext
			var msgs testkit.Log[jetstream.Msg]
			declare := func() { must(b.admin.CreateOrUpdateConsumer(b.ctx, "ORDERS", cfg)) }
			if pushTo == "" {
				declare()
				cc = must(must(b.js.Consumer(b.ctx, "ORDERS", "C")).Consume(msgs.Add, got.onError(), jetstream.PullHeartbeat(500*time.Millisecond)))
			} else {
				declare = func() { must(b.admin.CreateOrUpdatePushConsumer(b.ctx, "ORDERS", cfg)) }
				declare()
				cc = must(must(b.js.PushConsumer(b.ctx, "ORDERS", "C")).Consume(msgs.Add, got.onError()))
			}
			defer cc.Stop()
			require.NoError(t, b.server.Kill())
			b.restart()
			require.Equal(t, jetstream.ErrConsumerNotFound, got.errs.Await(t, 1)[0])
			declare()
			b.store(7, 8, 0)
			require.Equal(t, 7, numberOf(msgs.Await(t, 1)[0]))
		})
	}
}

func TestConsumeReportsTheCloseAfterADrainUnlessItWasStopped(t *testing.T) {
	b := newBench(t)
	c := b.consumer(jetstream.ConsumerConfig{})
	drained, stopped := consume(t, c), consume(t, c)
	stopped.Drain()
	require.NoError(t, b.Shutdown(b.ctx))
	require.Equal(t, []error{jetstream.ErrConnectionClosed}, drained.errs.Await(t, 1))
	require.Empty(t, stopped.errs.All())
}

func TestConsumerThatExpiresUnderASlowHandlerEndsConsuming(t *testing.T) {
	b := newBench(t)
	b.store(0, 2, 0)
	got, expired := new(tally), make(chan struct{})
	cc := must(must(b.js.CreateConsumer(b.ctx, "ORDERS", jetstream.ConsumerConfig{InactiveThreshold: 300 * time.Millisecond, AckPolicy: jetstream.AckNonePolicy})).
		Consume(func(jetstream.Msg) { <-expired }, jetstream.PullMaxMessages(1), got.onError()))
	b.awaitConsumers(0)
	close(expired)
	testkit.Receive(t, cc.Closed())
	require.Equal(t, []error{jetstream.ErrConsumerDeleted}, got.errs.All())
}

func TestMessageOverMaxBytesIsNamedAndCausesNoBusyLoop(t *testing.T) {
	b := newBench(t)
	b.store(0, 1, 2000)
	b.store(1, 2, 0)
	c, pulls := b.consumer(jetstream.ConsumerConfig{}), b.pulls()
	got := consume(t, c, jetstream.PullMaxBytes(1000))
	require.Equal(t, jetstream.ErrMaxBytesExceeded, got.errs.Await(t, 5)[4])
	require.LessOrEqual(t, len(pulls.All()), len(got.errs.All())+1, "each request is reported, and followed by a growing pause")
	got.Stop()
	require.Equal(t, jetstream.ErrMaxBytesExceeded, failure(must(c.Messages(jetstream.PullMaxBytes(1000))).Next()))
}

func TestBufferOfOnePrefetchesNothing(t *testing.T) {
	b := newBench(t)
	c := b.consumer(jetstream.ConsumerConfig{})
	b.store(0, 10, 0)
	working := make(chan jetstream.Msg)
	proceed := make(chan struct{})
	for range 2 {
		cc := must(c.Consume(func(m jetstream.Msg) {
			working <- m
			<-proceed
		}, jetstream.PullMaxMessages(1)))
		defer cc.Stop()
	}
	for range 5 {
		first, second := testkit.Receive(t, working), testkit.Receive(t, working)
		require.NoError(t, b.Flush())
		require.Equal(t, 2, b.info().NumAckPending, "no message waits for a busy worker while its AckWait runs")
		require.NoError(t, first.DoubleAck(b.ctx))
		require.NoError(t, second.DoubleAck(b.ctx))
		proceed <- struct{}{}
		proceed <- struct{}{}
	}
}

func TestStopDiscardsButDrainAndShutdownFinish(t *testing.T) {
	for name, c := range map[string]struct {
		end     func(*bench, jetstream.ConsumeContext)
		handled int
	}{
		"Stop":       {func(_ *bench, cc jetstream.ConsumeContext) { cc.Stop() }, 1},
		"Drain":      {func(_ *bench, cc jetstream.ConsumeContext) { cc.Drain() }, 50},
		"Conn.Drain": {func(b *bench, _ jetstream.ConsumeContext) { _ = b.Drain() }, 50},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			b.store(0, 60, 0)
			var got testkit.Log[int]
			gate := make(chan struct{})
			cc := must(b.consumer(jetstream.ConsumerConfig{}).Consume(func(m jetstream.Msg) {
				got.Add(numberOf(m))
				<-gate
				assert.NoError(t, m.Ack())
			}, jetstream.PullMaxMessages(50)))
			got.Await(t, 1)
			b.awaitSent(50)
			c.end(b, cc)
			time.AfterFunc(20*time.Millisecond, func() { close(gate) })
			require.NoError(t, b.Shutdown(b.ctx))
			testkit.Receive(t, cc.Closed())
			require.Equal(t, upTo(0, c.handled), got.All())
			testkit.Eventually(t, "the acks are in", func() bool { return b.info().NumAckPending == 50-c.handled })
		})
	}
}

func TestConsumeMayBeStoppedFromItsCallbacks(t *testing.T) {
	b := newBench(t)
	b.store(0, 1, 2000)
	c := b.consumer(jetstream.ConsumerConfig{})
	use := func(cc jetstream.ConsumeContext) {
		assert.NoError(t, failure(c.Info(b.ctx)))
		assert.NoError(t, b.Publish("x", nil))
		cc.Drain()
		cc.Stop()
	}
	cc := must(c.Consume(func(jetstream.Msg) {}, jetstream.PullMaxBytes(100), jetstream.ConsumeErrHandler(func(cc jetstream.ConsumeContext, _ error) { use(cc) })))
	testkit.Receive(t, cc.Closed())

	own := make(chan jetstream.ConsumeContext, 1)
	own <- must(c.Consume(func(jetstream.Msg) {
		use(<-own)
		assert.NoError(t, b.Shutdown(context.Background()))
	}))
	testkit.Receive(t, b.Closed)
}

func TestRacingEndsOfAnIterator(t *testing.T) {
	b := newBench(t)
	b.consumer(jetstream.ConsumerConfig{})
	for range 1000 {
		nc, ctx := testkit.Connect(t, b.server.URL()), testkit.Context(t)
		it := must(must(must(jetstream.New(nc.Conn)).Consumer(ctx, "ORDERS", "C")).Messages())
		var racers sync.WaitGroup
		racers.Go(func() { assert.ErrorIs(t, failure(it.Next()), jetstream.ErrMsgIteratorClosed) })
		racers.Go(it.Stop)
		racers.Go(it.Drain)
		racers.Go(func() { assert.NoError(t, nc.Shutdown(ctx)) })
		racers.Wait()
	}
}

func TestTenThousandSessionsLeaveNothing(t *testing.T) {
	server := hawsertest.NewServer(t, hawsertest.JetStream())
	proxy, ctx := hawsertest.NewProxy(t, server.URL()), testkit.Context(t)
	var open atomic.Int64
	proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool {
		open.Add(map[string]int64{"SUB": 1, "UNSUB": -1}[f.Op])
		return true
	})
	nc := testkit.Connect(t, proxy.URL())
	c := must(must(must(jetstream.New(nc.Conn)).CreateStream(ctx, orders())).CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: "C"}))
	cycle := func(n int) (heap uint64, goroutines int) {
		for range n {
			cc := must(c.Consume(func(jetstream.Msg) {}))
			cc.Stop()
			<-cc.Closed()
			_, _ = fetched(c.FetchNoWait(1)) // the dead requests before it may make the server refuse
		}
		require.NoError(t, nc.Flush())
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return stats.HeapAlloc, runtime.NumGoroutine()
	}
	heapBefore, goroutinesBefore := cycle(100)
	heapAfter, goroutinesAfter := cycle(5000)
	require.EqualValues(t, 1, open.Load(), "only the inbox of requests")
	require.LessOrEqual(t, goroutinesAfter, goroutinesBefore+16, "idle workers")
	require.Less(t, heapAfter, heapBefore+500_000)
	require.NoError(t, nc.Shutdown(ctx))
}

// grouped creates a consumer with the priority group A.
func (b *bench) grouped(name string, policy jetstream.PriorityPolicy) jetstream.Consumer {
	if !b.server.AtLeast("2.12") {
		b.t.Skip("the server lacks some priority policies")
	}
	return must(b.js.CreateConsumer(b.ctx, "ORDERS", jetstream.ConsumerConfig{Durable: name, PriorityPolicy: policy, PriorityGroups: []string{"A"}}))
}

func TestPriorityGroups(t *testing.T) {
	b := newBench(t)
	group, fetchGroup := jetstream.PullPriorityGroup("A"), jetstream.FetchPriorityGroup("A")
	overflow, ranked := b.grouped("O", jetstream.PriorityPolicyOverflow), b.grouped("R", jetstream.PriorityPolicyPrioritized)
	pinned := b.grouped("C", jetstream.PriorityPolicyPinned)
	require.ErrorIs(t, failure(pinned.Next()), jetstream.ErrInvalidOption)
	second, first := consume(t, ranked, group, jetstream.PullPrioritized(5)), consume(t, ranked, group, jetstream.PullPrioritized(1))
	testkit.Eventually(t, "both wait", func() bool { return must(ranked.Info(b.ctx)).NumWaiting == 2 })

	holder := consume(t, pinned, group, jetstream.PullMaxMessages(2))
	b.store(0, 1, 0)
	holder.expect(t, upTo(0, 1))
	standby := consume(t, must(b.js.Consumer(b.ctx, "ORDERS", "C")), group)
	b.store(1, 10, 0)
	holder.expect(t, upTo(0, 10))
	first.expect(t, upTo(0, 10))
	require.Empty(t, append(standby.got.All(), second.got.All()...))

	require.Equal(t, hawser.ErrTimeout, failure(overflow.Next(fetchGroup, jetstream.FetchMinPending(100), jetstream.FetchMinAckPending(100), briefly)))
	require.Equal(t, 0, numberOf(must(overflow.Next(fetchGroup, jetstream.FetchMinPending(5)))))

	require.NoError(t, must(b.js.Stream(b.ctx, "ORDERS")).UnpinConsumer(b.ctx, "C", "A"))
	b.store(10, 11, 0)
	standby.expect(t, upTo(10, 11))
	b.store(11, 12, 0)
	require.Equal(t, jetstream.ErrPinIDMismatch, holder.errs.Await(t, 1)[0])
}

func TestOptionsOfMessagesAndFetchReachTheServer(t *testing.T) {
	b := newBench(t)
	b.store(0, 3, 0)
	firstPull := func(c jetstream.Consumer, opts ...jetstream.PullMessagesOpt) string {
		pulls := b.pulls()
		msgs := must(c.Messages(append(opts, jetstream.PullPriorityGroup("A"), jetstream.PullExpiry(20*time.Second))...))
		require.Equal(t, 0, numberOf(must(msgs.Next())))
		msgs.Stop()
		require.NoError(t, b.Flush())
		return pulls.All()[0]
	}
	const common = `"group":"A","expires":20000000000,"idle_heartbeat":5000000000`
	require.JSONEq(t, `{"batch":1000000,"max_bytes":900,"min_pending":2,"min_ack_pending":7,`+common+`}`,
		firstPull(b.grouped("O", jetstream.PriorityPolicyOverflow),
			jetstream.PullMaxBytes(900), jetstream.PullThresholdBytes(100), jetstream.PullMinPending(2), jetstream.PullMinAckPending(7)))
	require.JSONEq(t, `{"batch":2,"max_bytes":800,"priority":3,`+common+`}`,
		firstPull(b.grouped("R", jetstream.PriorityPolicyPrioritized),
			jetstream.PullMaxMessagesWithBytesLimit(2, 800), jetstream.PullThresholdMessages(1), jetstream.PullPrioritized(3)))

	pulls := b.pulls()
	must(b.grouped("F", jetstream.PriorityPolicyPrioritized).Next(jetstream.FetchPriorityGroup("A"), jetstream.FetchPrioritized(4)))
	require.Contains(t, pulls.All()[0], `"priority":4`)
}

func TestMessageThatComesAfterMissedHeartbeatsIsNotLost(t *testing.T) {
	b := newBench(t)
	b.store(0, 1, 0)
	time.Sleep(time.Second) // the gap that the replay repeats, without heartbeats
	b.store(1, 3, 0)
	named := b.consumer(jetstream.ConsumerConfig{ReplayPolicy: jetstream.ReplayOriginalPolicy, AckPolicy: jetstream.AckNonePolicy})
	got := consume(t, named, quickBeat)
	got.expect(t, upTo(0, 3))
	require.Contains(t, got.errs.All(), jetstream.ErrNoHeartbeat)

	// A heartbeat in the gap names the delayed message as if it had been sent.
	ordered := b.ordered(jetstream.OrderedConsumerConfig{ReplayPolicy: jetstream.ReplayOriginalPolicy})
	got = consume(t, ordered, jetstream.PullHeartbeat(500*time.Millisecond))
	testkit.Eventually(t, "all have come", func() bool {
		_, _ = ordered.Info(b.ctx)
		return len(got.got.All()) > 1
	})
	got.expect(t, upTo(0, 3))
}

func TestNextHeedsItsContextAndShutdownItsLastAck(t *testing.T) {
	b := newBench(t)
	b.store(0, 2, 0)
	it := must(b.consumer(jetstream.ConsumerConfig{}).Messages())
	require.NoError(t, must(it.Next(nil)).Ack())
	ended, cancel := context.WithCancel(b.ctx)
	cancel()
	require.Equal(t, context.Canceled, failure(it.Next(jetstream.NextContext(ended))))
	require.ErrorIs(t, failure(it.Next(jetstream.NextMaxWait(-1))), jetstream.ErrInvalidOption)

	last := must(it.Next())
	require.NoError(t, b.Drain())
	for range 20 {
		require.NoError(t, b.Flush())
	}
	require.NoError(t, last.Ack())
	testkit.Receive(t, b.Closed)
	require.Empty(t, b.Reports.All())
}

func TestFetchAndConsumeFollowAMoveFromALameDuck(t *testing.T) {
	t.Parallel()
	server, ctx := hawsertest.NewServer(t, hawsertest.JetStream()), testkit.Context(t)
	// One server plays both nodes, since only the first link is notified of the lame duck.
	var links atomic.Int64
	warn := make(chan struct{})
	nc := testkit.Connect(t, server.URL(), hawser.SetCustomDialer(dialFunc(func(network, address string) (net.Conn, error) {
		conn, err := net.Dial(network, address)
		if links.Add(1) == 1 {
			conn = &lameConn{Conn: conn, warn: warn}
		}
		return conn, err
	})))
	js := must(jetstream.New(nc.Conn))
	stream := must(js.CreateStream(ctx, orders()))
	batch := must(must(stream.CreateConsumer(ctx, jetstream.ConsumerConfig{})).Fetch(1))
	got := consume(t, must(stream.CreateConsumer(ctx, jetstream.ConsumerConfig{})))
	require.NoError(t, nc.Flush())
	close(warn)
	require.NoError(t, nc.Flush())
	nc.Reconnects.Await(t, 1)
	must(js.Publish(ctx, "orders.a", []byte("0")))
	require.Equal(t, []int{0}, must(fetched(batch, nil)))
	got.expect(t, []int{0})
	require.Empty(t, got.errs.All())
}

type dialFunc func(network, address string) (net.Conn, error)

func (f dialFunc) Dial(network, address string) (net.Conn, error) { return f(network, address) }

// lameConn disguises its server's id, and once warned adds the notice to a PONG.
type lameConn struct {
	net.Conn
	warn chan struct{}
}

func (c *lameConn) Read(b []byte) (int, error) {
	n, err := c.Conn.Read(b[:len(b)/2])
	text := strings.Replace(string(b[:n]), `"server_id":"N`, `"server_id":"X`, 1)
	select {
	case <-c.warn:
		text = strings.Replace(text, "PONG\r\n", "PONG\r\nINFO {\"ldm\":true}\r\n", 1)
	default:
	}
	return copy(b, text), err
}
