package jetstream_test

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

// quickJobs is how many jobs pass at once before a worker of stuckAhead turns slow.
const quickJobs = 20

// stuckAhead returns a worker whose handler waits at the gate, with jobs behind it that it has fetched ahead.
func (b *bench) stuckAhead(jobs int, g *gate, opts ...jetstream.WorkOpt) *jetstream.Worker {
	b.store(0, jobs, 0)
	w := must(jetstream.Work(b.consumer(jetstream.ConsumerConfig{}), func(ctx context.Context, m *hawser.Msg) error {
		if jobOf(m) < quickJobs {
			return nil
		}
		return g.handle(ctx, m)
	}, opts...))
	g.entered.Await(b.t, 1)
	testkit.Eventually(b.t, "it has fetched ahead", func() bool {
		info := b.info()
		return info.AckFloor.Stream == quickJobs && info.NumAckPending > 2
	})
	testkit.FlushStream(b.t, b.Conn, "orders.a")
	return w
}

// secondWorker has a connection of its own, and logs the jobs that it gets.
func (b *bench) secondWorker(opts ...jetstream.WorkOpt) *testkit.Log[int] {
	g := newGate()
	close(g.pass)
	must(jetstream.Work(must(b.admin.Consumer(b.ctx, "ORDERS", "C")), g.handle, opts...))
	return &g.entered
}

func batchOf(pull string) int {
	var request struct{ Batch int }
	if err := json.Unmarshal([]byte(pull), &request); err != nil {
		panic(err)
	}
	return request.Batch
}

func TestWorkFetchesAheadForQuickJobsButOnlyThoseThatAreThere(t *testing.T) {
	const jobs = 1000
	for _, n := range []int{1, 8} {
		t.Run(strconv.Itoa(n), func(t *testing.T) {
			b := newBench(t)
			pulls := b.pulls()
			b.store(0, jobs, 0)
			must(jetstream.Work(b.consumer(jetstream.ConsumerConfig{}), failWith(nil), concurrently(n)))
			b.awaitAcked(jobs)
			b.awaitWaiting(1)
			asked := 0
			for _, pull := range pulls.All() {
				asked += batchOf(pull)
			}
			require.Less(t, len(pulls.All()), jobs/16)
			require.LessOrEqual(t, asked, jobs+n)
		})
	}
}

func TestWhatIsFetchedAheadIsBoundedInBytes(t *testing.T) {
	b, g := newBench(t), newGate()
	b.store(0, 1, 0)
	b.store(1, 60, 512<<10)
	must(jetstream.Work(b.consumer(jetstream.ConsumerConfig{}), func(ctx context.Context, m *hawser.Msg) error {
		if len(m.Data) == 1 {
			return nil
		}
		g.entered.Add(0)
		<-ctx.Done()
		return nil
	}))
	asks := b.infoRequests()
	asks.Await(t, 1) // by which time it has long stopped pulling
	require.LessOrEqual(t, b.info().NumAckPending, (16+4)*2)
}

// infoRequests logs the client's requests for a report on a consumer.
func (b *bench) infoRequests() *testkit.Log[string] {
	log := new(testkit.Log[string])
	b.proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool {
		if strings.Contains(f.Subject, ".CONSUMER.INFO.") {
			log.Add(f.Subject)
		}
		return true
	})
	return log
}

func TestAWorkerThatTurnsSlowPassesItsJobsOnOnlyToOneThatWaits(t *testing.T) {
	const jobs = 100
	b, g := newBench(t), newGate()
	b.stuckAhead(jobs, g)
	b.infoRequests().Await(t, 2) // so it has acted on the first
	require.Zero(t, b.info().NumRedelivered)

	require.ElementsMatch(t, upTo(quickJobs+1, jobs), b.secondWorker().Await(t, jobs-quickJobs-1))
	close(g.pass)
	b.awaitAcked(jobs)
	require.Equal(t, []int{quickJobs}, g.entered.All())
	require.Empty(t, b.shutDown())
}

func TestTwoWorkersShareSlowJobsOneAtATime(t *testing.T) {
	const jobs = 6
	b := newBench(t)
	consumers := []jetstream.Consumer{b.consumer(jetstream.ConsumerConfig{}), must(b.admin.Consumer(b.ctx, "ORDERS", "C"))}
	b.store(0, jobs, 0)
	var done [2]testkit.Log[int]
	for i, consumer := range consumers {
		must(jetstream.Work(consumer, func(_ context.Context, m *hawser.Msg) error {
			time.Sleep(time.Second) // the job's length is what is under test
			done[i].Add(jobOf(m))
			return nil
		}))
	}
	b.awaitAcked(jobs)
	require.GreaterOrEqual(t, min(len(done[0].All()), len(done[1].All())), jobs/2-1)
}

func TestStopHandsBackWhatIsFetchedAheadWhileAHandlerRuns(t *testing.T) {
	const jobs = 100
	b, g := newBench(t), newGate()
	w := b.stuckAhead(jobs, g)
	verdicts := b.verdicts()
	held := b.info().NumAckPending
	w.Stop()
	verdicts.Await(t, held-1)
	require.ElementsMatch(t, upTo(quickJobs+1, jobs), b.secondWorker().Await(t, jobs-quickJobs-1))
	close(g.pass)
	testkit.Receive(t, w.Done())
	require.Equal(t, []int{quickJobs}, g.entered.All())
}

func TestADrainDoesNotWorkOffJobsThatHaveTurnedSlow(t *testing.T) {
	b, g := newBench(t), newGate()
	w := b.stuckAhead(100, g)
	verdicts := b.verdicts()
	w.Drain()
	testkit.Eventually(t, "all but the running one are handed back", func() bool {
		naks := slices.DeleteFunc(verdicts.All(), func(v verdict) bool { return v.body != "-NAK" })
		return len(naks) == b.info().NumAckPending-1
	})
	close(g.pass)
	testkit.Receive(t, w.Done())
	require.Equal(t, []int{quickJobs}, g.entered.All())
}

func TestStopKeepsAKeysOrderWithJobsOnTheirWay(t *testing.T) {
	const jobs = 1200
	b := newBench(t)
	b.store(0, jobs, 0)
	b.proxy.Delay(hawsertest.Both, 20*time.Millisecond)
	var (
		first   testkit.Log[int]
		lastAck string
		started = make(chan *jetstream.Worker, 1)
	)
	pulls := b.pulls()
	oneKey := concurrently(1, hawser.OrderBy(func(*hawser.Msg) string { return "" }))
	stop := sync.OnceFunc(func() { (<-started).Stop() })
	w := must(jetstream.Work(b.consumer(jetstream.ConsumerConfig{}), func(_ context.Context, m *hawser.Msg) error {
		first.Add(jobOf(m))
		if jobOf(m) == 400 {
			pulls.Await(t, 3)
			lastAck = m.Reply
			stop()
		}
		return nil
	}, oneKey))
	started <- w
	testkit.Receive(t, w.Done())
	must(b.RequestWithContext(b.ctx, lastAck, nil)) // once it confirms this, the consumer has taken the naks
	require.Equal(t, upTo(0, 401), first.All())
	require.Equal(t, upTo(401, jobs), b.secondWorker(oneKey).Await(t, jobs-401))
}

func TestJobsThatAreFetchedAheadOfACrashBecomeNoLetters(t *testing.T) {
	const jobs, poison = 100, 10
	b := newBench(t)
	b.letterBox(jetstream.StreamConfig{})
	b.consumer(jetstream.ConsumerConfig{AckWait: 200 * time.Millisecond})
	b.store(0, jobs, 0)
	var done testkit.Log[int]
	isOver := func() bool {
		info := b.info()
		return info.NumPending == 0 && info.NumAckPending == 0
	}
	for crashes := 0; !isOver(); crashes++ {
		require.Less(t, crashes, 6)
		nc := testkit.Connect(t, b.server.URL())
		w := must(jetstream.Work(must(must(jetstream.New(nc.Conn)).Consumer(b.ctx, "ORDERS", "C")), func(_ context.Context, m *hawser.Msg) error {
			if jobOf(m) == poison {
				nc.Close()
			} else {
				done.Add(jobOf(m))
			}
			return nil
		}, jetstream.WorkDeadLetter("dead.a", 1)))
		testkit.Eventually(t, "it has crashed, or has nothing left", func() bool { return nc.IsClosed() || isOver() })
		w.Drain()
		testkit.Receive(t, w.Done())
	}
	require.Len(t, slices.Compact(slices.Sorted(slices.Values(done.All()))), jobs-1)
	letters := b.letters()
	require.Len(t, letters, 1)
	require.Equal(t, poison, jobOf(letters[0].Msg))
}

func TestAJobWhoseDeliveriesWereLostStillHasItsAttempts(t *testing.T) {
	for _, lost := range []int{0, 1, 2, 4, 6} {
		t.Run(strconv.Itoa(lost), func(t *testing.T) {
			b := newBench(t)
			b.letterBox(jetstream.StreamConfig{})
			consumer := b.consumer(jetstream.ConsumerConfig{})
			var calls [2]atomic.Int32
			b.store(0, 2, 0)
			for range lost {
				msgs := []jetstream.Msg{must(consumer.Next()), must(consumer.Next())}
				require.NoError(t, errors.Join(msgs[0].Nak(), msgs[1].Nak()))
			}
			must(jetstream.Work(consumer, func(_ context.Context, m *hawser.Msg) error {
				if calls[jobOf(m)].Add(1) == 3 && jobOf(m) == 0 {
					return nil
				}
				return errJob
			}, jetstream.WorkBackoff(0), jetstream.WorkDeadLetter("dead.a", 3)))
			testkit.Eventually(t, "both have had their attempts", func() bool { return calls[0].Load()+calls[1].Load() == 6 })
			require.Len(t, b.shutDown(), 5)
			letters := b.letters()
			require.Len(t, letters, 1)
			require.Equal(t, 1, jobOf(letters[0].Msg))
		})
	}
}

func TestADrainHandsBackTheJobsThatWaitForALastTry(t *testing.T) {
	b, g := newBench(t), newGate()
	b.letterBox(jetstream.StreamConfig{})
	consumer := b.consumer(jetstream.ConsumerConfig{})
	b.store(0, 3, 0)
	for range 4 {
		msgs := []jetstream.Msg{must(consumer.Next()), must(consumer.Next()), must(consumer.Next())}
		require.NoError(t, errors.Join(msgs[0].Nak(), msgs[1].Nak(), msgs[2].Nak()))
	}
	w := must(jetstream.Work(consumer, g.handle, concurrently(3), jetstream.WorkDeadLetter("dead.a", 1)))
	g.entered.Await(t, 1)
	w.Drain()
	close(g.pass)
	testkit.Receive(t, w.Done())
	require.Len(t, g.entered.All(), 1)
	require.Empty(t, b.letters())
}

// Each worker ends just as it has asked for more, while the server is sending that.
func TestWorkersThatEndInMidBatchKeepAKeysOrder(t *testing.T) {
	t.Parallel()
	const jobs, each = 2500, 255
	ctx := testkit.Context(t)
	url := hawsertest.NewCluster(t, 3, hawsertest.JetStream()).URL()
	js := must(jetstream.New(testkit.Connect(t, url).Conn))
	cfg := orders()
	cfg.Replicas, cfg.Storage = 3, jetstream.MemoryStorage
	consumer := must(must(js.CreateStream(ctx, cfg)).CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: "C", AckWait: time.Hour}))
	for i := range jobs {
		must(js.PublishAsync("orders.a", []byte(strconv.Itoa(i))))
	}
	testkit.Receive(t, js.PublishAsyncComplete())

	var done testkit.Log[int]
	for range 6 {
		started, calls := make(chan *jetstream.Worker, 1), 0
		var lastAck string
		w := must(jetstream.Work(consumer, func(_ context.Context, m *hawser.Msg) error {
			done.Add(jobOf(m))
			calls++
			if calls == each {
				lastAck = m.Reply
				(<-started).Stop()
			}
			return nil
		}, concurrently(1, hawser.OrderBy(func(*hawser.Msg) string { return "" }))))
		started <- w
		testkit.Receive(t, w.Done())
		must(js.Conn().RequestWithContext(ctx, lastAck, nil)) // once it confirms this, the consumer has taken the naks
	}
	require.Equal(t, upTo(0, 6*each), done.All())
}

func TestStopDoesNotWaitForAStalledLink(t *testing.T) {
	b := newBench(t)
	w := must(jetstream.Work(b.consumer(jetstream.ConsumerConfig{}), failWith(nil), byParity(1)))
	b.awaitWaiting(1)
	b.proxy.Swallow(hawsertest.Both)
	w.Stop()
	testkit.Receive(t, w.Done())
	require.Zero(t, b.Stats().Reconnects)
	require.True(t, b.IsConnected())
}
