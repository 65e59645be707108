package jetstream_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

var errJob = errors.New("the job failed")

// verdict is something that a worker says about a delivery.
type verdict struct {
	job  int // the stream sequence, less one
	body string
}

// verdicts logs what the client sends to ack subjects.
func (b *bench) verdicts() *testkit.Log[verdict] {
	log := new(testkit.Log[verdict])
	b.proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool {
		if strings.HasPrefix(f.Subject, "$JS.ACK.") {
			tokens := strings.Split(f.Subject, ".")
			log.Add(verdict{must(strconv.Atoi(tokens[len(tokens)-4])) - 1, string(f.Data)})
		}
		return true
	})
	return log
}

func renewed(times int, jobs ...int) func([]verdict) bool {
	return func(all []verdict) bool {
		counts := map[verdict]int{}
		for _, v := range all {
			counts[v]++
		}
		return !slices.ContainsFunc(jobs, func(job int) bool { return counts[verdict{job, "+WPI"}] < times })
	}
}

func (b *bench) awaitAcked(n uint64) {
	testkit.Eventually(b.t, "the messages are acknowledged", func() bool { return b.info().AckFloor.Stream == n })
}

func jobOf(msg *hawser.Msg) int { return must(strconv.Atoi(string(msg.Data))) }

func concurrently(n int, more ...hawser.HandleOption) jetstream.WorkOpt {
	return jetstream.WorkWith(append(more, hawser.Concurrency(n))...)
}

// A gate is a handler that lets a job finish for each value that it is sent.
type gate struct {
	entered testkit.Log[int]
	pass    chan struct{}
}

func newGate() *gate { return &gate{pass: make(chan struct{})} }

func (g *gate) handle(ctx context.Context, msg *hawser.Msg) error {
	g.entered.Add(jobOf(msg))
	select {
	case <-g.pass:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

type lastFailure struct {
	job      int
	delivery uint64
	err      error
}

func logLastFailures(log *testkit.Log[lastFailure]) jetstream.WorkOpt {
	return jetstream.WorkOnLastFailure(func(_ context.Context, msg *hawser.Msg, err error) {
		log.Add(lastFailure{jobOf(msg), must(msg.Metadata()).NumDelivered, err})
	})
}

func TestWorkAcksOnNilWhateverTheHandlerDoesToTheMessage(t *testing.T) {
	b := newBench(t)
	verdicts := b.verdicts()
	b.store(0, 3, 0)
	must(jetstream.Work(b.consumer(jetstream.ConsumerConfig{}), func(_ context.Context, msg *hawser.Msg) error {
		*msg = hawser.Msg{}
		return nil
	}))
	b.awaitAcked(3)
	require.Equal(t, []verdict{{0, "+ACK"}, {1, "+ACK"}, {2, "+ACK"}}, verdicts.All())
	require.Empty(t, b.Finish(t))
}

func TestWorkNaksWithBackoffAndReportsEachFailure(t *testing.T) {
	b := newBench(t)
	verdicts := b.verdicts()
	b.store(0, 1, 0)
	var last testkit.Log[lastFailure]
	must(jetstream.Work(b.consumer(jetstream.ConsumerConfig{}), func(_ context.Context, msg *hawser.Msg) error {
		switch must(msg.Metadata()).NumDelivered {
		case 1, 3:
			return errJob
		case 2:
			panic("the job panicked")
		}
		return nil
	}, jetstream.WorkBackoff(time.Millisecond, 2*time.Millisecond), logLastFailures(&last)))

	b.awaitAcked(1)
	require.Equal(t, []verdict{
		{0, `-NAK {"delay":1000000}`}, {0, `-NAK {"delay":2000000}`}, {0, `-NAK {"delay":2000000}`}, {0, "+ACK"},
	}, verdicts.All())
	reports := b.Finish(t)
	require.Len(t, reports, 3)
	require.Len(t, testkit.Matching(reports, errJob), 2)
	require.Len(t, testkit.OfType[*hawser.PanicError](reports), 1)
	require.EqualError(t, reports[0].Err, `nats: consumer "C" of stream "ORDERS": message 1, delivery 1: the job failed`)
	require.Empty(t, last.All())
}

func TestWorkTerminatesOnAPermanentError(t *testing.T) {
	b := newBench(t)
	verdicts := b.verdicts()
	b.store(0, 3, 0)
	var last testkit.Log[lastFailure]
	must(jetstream.Work(b.consumer(jetstream.ConsumerConfig{}), func(_ context.Context, msg *hawser.Msg) error {
		return []error{fmt.Errorf("wrapped: %w", jetstream.Permanent(errJob)), jetstream.Permanent(nil), errJob}[jobOf(msg)]
	}, logLastFailures(&last)))

	require.Equal(t, []verdict{{0, "+TERM"}, {1, "+ACK"}, {2, `-NAK {"delay":1000000000}`}}, verdicts.Await(t, 3)[:3])
	b.awaitAcked(2)
	require.Len(t, last.All(), 1)
	require.ErrorIs(t, last.All()[0].err, errJob)
	require.ErrorContains(t, b.AwaitError(t, errJob).Err, "wrapped")
	require.False(t, hawser.Retryable(jetstream.Permanent(hawser.ErrTimeout)))
}

func TestWorkShowsTheHookTheLastDeliveryAndLeavesTheAdvisoryToTheServer(t *testing.T) {
	b := newBench(t)
	advisories := b.Record(t, "$JS.EVENT.ADVISORY.CONSUMER.MAX_DELIVERIES.>")
	b.store(0, 1, 0)
	var last testkit.Log[lastFailure]
	must(jetstream.Work(b.consumer(jetstream.ConsumerConfig{MaxDeliver: 3}), func(context.Context, *hawser.Msg) error { return errJob },
		jetstream.WorkBackoff(0, 0, time.Hour), logLastFailures(&last)))
	advisories.Await(t, 1)
	require.Equal(t, []lastFailure{{0, 3, errJob}}, last.All())
}

func TestWorkOutlivesAPanicInTheHookOrTheKey(t *testing.T) {
	b := newBench(t)
	b.store(0, 3, 0)
	key := func(msg *hawser.Msg) string {
		if jobOf(msg) == 1 && must(msg.Metadata()).NumDelivered == 1 {
			panic("key")
		}
		return ""
	}
	must(jetstream.Work(b.consumer(jetstream.ConsumerConfig{}), func(_ context.Context, msg *hawser.Msg) error {
		return []error{jetstream.Permanent(errJob), nil, nil}[jobOf(msg)]
	}, concurrently(2, hawser.OrderBy(key)), jetstream.WorkBackoff(0),
		jetstream.WorkOnLastFailure(func(context.Context, *hawser.Msg, error) { panic("hook") })))
	b.awaitAcked(3)
	require.Len(t, testkit.OfType[*hawser.PanicError](b.Finish(t)), 2)
}

func TestWorkRenewsAMessageThatRunsOrWaitsForItsKey(t *testing.T) {
	for name, cfg := range map[string]jetstream.ConsumerConfig{
		"AckWait": {AckWait: time.Second},
		"BackOff": {BackOff: []time.Duration{time.Hour, time.Second}, MaxDeliver: 5},
	} {
		t.Run(name, func(t *testing.T) {
			b, g := newBench(t), newGate()
			verdicts := b.verdicts()
			b.store(0, 2, 0)
			must(jetstream.Work(b.consumer(cfg), g.handle, concurrently(3, hawser.OrderBy(func(m *hawser.Msg) string { return m.Subject }))))

			verdicts.Until(t, renewed(5, 0, 1))
			require.Equal(t, []int{0}, g.entered.All())
			close(g.pass)
			b.awaitAcked(2)
			require.Equal(t, []int{0, 1}, g.entered.All())
			require.EqualValues(t, 2, b.info().Delivered.Consumer)
		})
	}
}

func TestWithMaxDeliverWorkTakesNoMoreThanItCanWorkOn(t *testing.T) {
	b, g := newBench(t), newGate()
	b.store(0, 20, 0)
	must(jetstream.Work(b.consumer(jetstream.ConsumerConfig{MaxDeliver: 5}), g.handle, concurrently(4)))
	for taken := 4; taken < 8; taken++ {
		require.ElementsMatch(t, upTo(0, taken), g.entered.Await(t, taken))
		require.NoError(t, b.Flush())
		require.EqualValues(t, taken, b.info().Delivered.Consumer)
		g.pass <- struct{}{}
	}
	close(g.pass)
	b.awaitAcked(20)
}

func TestWorkKeepsOneRequestWaitingHoweverManyHandlersAreFree(t *testing.T) {
	b := newBench(t)
	pulls := b.pulls()
	must(jetstream.Work(b.consumer(jetstream.ConsumerConfig{}), func(context.Context, *hawser.Msg) error { return nil }, concurrently(8)))
	b.store(0, 5, 0)
	b.awaitAcked(5)
	require.NoError(t, b.Flush())
	require.Len(t, pulls.All(), 1)
}

func TestTwoWorkersShareJobsThatOutlastAckWaitAndHandleEachOnce(t *testing.T) {
	const jobs, ackWait = 10, time.Second
	b := newBench(t)
	consumers := []jetstream.Consumer{b.consumer(jetstream.ConsumerConfig{AckWait: ackWait}), must(b.admin.Consumer(b.ctx, "ORDERS", "C"))}
	b.store(0, jobs, 0)
	var done [2]testkit.Log[int]
	for i, consumer := range consumers {
		must(jetstream.Work(consumer, func(_ context.Context, msg *hawser.Msg) error {
			time.Sleep(ackWait * 3 / 2) // the server's clock is what is under test
			done[i].Add(jobOf(msg))
			return nil
		}, concurrently(3)))
	}
	b.awaitAcked(jobs)
	require.ElementsMatch(t, upTo(0, jobs), append(done[0].All(), done[1].All()...))
	require.GreaterOrEqual(t, min(len(done[0].All()), len(done[1].All())), 3)
	require.EqualValues(t, jobs, b.info().Delivered.Consumer)
}

func TestEndingAWorkerWaitsForItsHandlersAndTheirAcks(t *testing.T) {
	for name, c := range map[string]struct {
		end     func(*bench, jetstream.ConsumeContext)
		handled int
	}{
		"Stop":             {func(_ *bench, w jetstream.ConsumeContext) { w.Stop() }, 2},
		"Drain":            {func(_ *bench, w jetstream.ConsumeContext) { w.Drain() }, 3},
		"connection drain": {func(b *bench, _ jetstream.ConsumeContext) { require.NoError(b.t, b.Drain()) }, 3},
	} {
		t.Run(name, func(t *testing.T) {
			b, g := newBench(t), newGate()
			verdicts := b.verdicts()
			b.store(0, 10, 0)
			parity := hawser.OrderBy(func(m *hawser.Msg) string { return strconv.Itoa(jobOf(m) % 2) })
			w := must(jetstream.Work(b.consumer(jetstream.ConsumerConfig{AckWait: time.Second}), g.handle, concurrently(3, parity)))
			g.entered.Await(t, 2)
			verdicts.Until(t, renewed(1, 2)) // it waits for its key

			c.end(b, w)
			before := len(verdicts.All())
			verdicts.Until(t, func(all []verdict) bool { return renewed(2, 0, 1)(all[before:]) })
			select {
			case <-w.Closed():
				t.Fatal("closed while handlers run")
			default:
			}
			close(g.pass)
			testkit.Receive(t, w.Closed())
			b.awaitAcked(uint64(c.handled))
			require.ElementsMatch(t, upTo(0, c.handled), g.entered.All())
			require.EqualValues(t, 3, b.info().Delivered.Stream)
			require.Empty(t, b.Finish(t))
		})
	}
}

func TestShutdownWaitsForAWorkerThatCallsIt(t *testing.T) {
	b := newBench(t)
	b.store(0, 1, 0)
	must(jetstream.Work(b.consumer(jetstream.ConsumerConfig{}), func(context.Context, *hawser.Msg) error { return b.Shutdown(b.ctx) }))
	testkit.Receive(t, b.Closed)
	b.awaitAcked(1)
	require.Empty(t, b.Reports.All())
}

func TestShutdownsDeadlineCancelsAWorkersContext(t *testing.T) {
	b, g := newBench(t), newGate()
	b.store(0, 1, 0)
	w := must(jetstream.Work(b.consumer(jetstream.ConsumerConfig{}), g.handle))
	g.entered.Await(t, 1)
	ctx, cancel := context.WithTimeout(b.ctx, 10*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, b.Shutdown(ctx), hawser.ErrDrainTimeout)
	testkit.Receive(t, w.Closed())
	require.Zero(t, b.info().AckFloor.Stream)
}

func TestWorkRunsTheConnectionsMiddlewareAndThenItsOwn(t *testing.T) {
	b := newBench(t)
	var calls testkit.Log[string]
	note := func(name string) hawser.Middleware {
		return func(next hawser.HandlerFunc) hawser.HandlerFunc {
			return func(ctx context.Context, msg *hawser.Msg) error {
				calls.Add(fmt.Sprint(name, " ", hawser.OperationOf(ctx) == hawser.OpWork))
				return next(ctx, msg)
			}
		}
	}
	js := must(jetstream.New(testkit.Connect(t, b.server.URL(), hawser.Incoming(note("connection"))).Conn))
	b.store(0, 1, 0)
	consumer := must(js.CreateConsumer(b.ctx, "ORDERS", jetstream.ConsumerConfig{Durable: "C"}))
	must(jetstream.Work(consumer, func(context.Context, *hawser.Msg) error { return nil }, jetstream.WorkWith(hawser.Use(note("own")))))
	b.awaitAcked(1)
	require.Equal(t, []string{"connection true", "own true"}, calls.All())
}

func TestWorkGoesOnAfterALostLinkAndEndsWithItsConsumer(t *testing.T) {
	b, g := newBench(t), newGate()
	b.store(0, 1, 0)
	w := must(jetstream.Work(b.consumer(jetstream.ConsumerConfig{}), g.handle))
	g.entered.Await(t, 1)
	b.proxy.Cut()
	b.Reconnects.Await(t, 1)
	b.store(1, 3, 0)
	close(g.pass)
	b.awaitAcked(3)
	require.Equal(t, upTo(0, 3), g.entered.All())

	b.awaitWaiting(1)
	require.NoError(t, b.admin.DeleteConsumer(b.ctx, "ORDERS", "C"))
	testkit.Receive(t, w.Closed())
	b.AwaitError(t, jetstream.ErrConsumerDeleted)
}

func TestWorkDropsATypedResultAndKeepsWhatDoesNotDecode(t *testing.T) {
	b := newBench(t)
	verdicts := b.verdicts()
	b.store(0, 1, 0)
	must(b.admin.Publish(b.ctx, "orders.a", []byte("junk")))
	must(jetstream.Work(b.consumer(jetstream.ConsumerConfig{}), hawser.Typed(func(_ context.Context, n int) (int, error) { return n, nil })))
	require.Equal(t, []verdict{{0, "+ACK"}, {1, `-NAK {"delay":60000000000}`}}, verdicts.Await(t, 2)[:2])
}

func TestWorkPullsInAPriorityGroup(t *testing.T) {
	b, g := newBench(t), newGate()
	consumer, err := b.js.CreateConsumer(b.ctx, "ORDERS", jetstream.ConsumerConfig{
		PriorityGroups: []string{"gold"}, PriorityPolicy: jetstream.PriorityPolicyPinned,
	})
	if !b.server.AtLeast("2.11") {
		require.ErrorIs(t, err, errors.ErrUnsupported)
		return
	}
	require.NoError(t, err)
	b.store(0, 2, 0)
	close(g.pass)
	must(jetstream.Work(consumer, g.handle, jetstream.PullPriorityGroup("gold")))
	require.Equal(t, []int{0, 1}, g.entered.Await(t, 2))
}

func TestWorkRefusesWhatItCannotServe(t *testing.T) {
	b := newBench(t)
	h := newGate().handle
	acking := func(policy jetstream.AckPolicy) jetstream.Consumer {
		return must(b.js.CreateConsumer(b.ctx, "ORDERS", jetstream.ConsumerConfig{AckPolicy: policy}))
	}
	good := acking(jetstream.AckExplicitPolicy)
	for cause, err := range map[string]error{
		"ordered":           failure(jetstream.Work(b.ordered(jetstream.OrderedConsumerConfig{}), h)),
		"<nil>":             failure(jetstream.Work(nil, h)),
		"AckNone":           failure(jetstream.Work(acking(jetstream.AckNonePolicy), h)),
		"AckAll":            failure(jetstream.Work(acking(jetstream.AckAllPolicy), h, concurrently(2))),
		"handler":           failure(jetstream.Work(good, nil)),
		"InQueue":           failure(jetstream.Work(good, h, jetstream.WorkWith(hawser.InQueue("q")))),
		"oncurrency":        failure(jetstream.Work(good, h, concurrently(0))),
		"a million":         failure(jetstream.Work(good, h, concurrently(1_000_001))),
		"at least one":      failure(jetstream.Work(good, h, jetstream.WorkBackoff())),
		"negative":          failure(jetstream.Work(good, h, jetstream.WorkBackoff(1, -1))),
		"WorkTimeout":       failure(jetstream.Work(good, h, jetstream.WorkTimeout(0))),
		"WorkOnLastFailure": failure(jetstream.Work(good, h, jetstream.WorkOnLastFailure(nil))),
		`has no "gold"`:     failure(jetstream.Work(good, h, jetstream.PullPriorityGroup("gold"))),
	} {
		require.ErrorContains(t, err, cause)
	}
}

func TestWorkGivesUpWhatTypedCannotDecodeButRetriesADownstreamRefusal(t *testing.T) {
	b := newBench(t)
	b.letterBox(jetstream.StreamConfig{})
	verdicts := b.verdicts()
	b.store(0, 2, 0)
	must(b.Handle("downstream", hawser.Typed(func(context.Context, string) (int, error) { return 0, nil })))
	undecodable := hawser.Typed(func(context.Context, string) (int, error) { return 0, nil })
	passesOn := hawser.Typed(func(ctx context.Context, n int) (int, error) { return hawser.Call[int](ctx, b.Conn, "downstream", n) })
	var last testkit.Log[lastFailure]
	must(jetstream.Work(b.consumer(jetstream.ConsumerConfig{}), func(ctx context.Context, msg *hawser.Msg) error {
		return []hawser.HandlerFunc{undecodable, passesOn}[jobOf(msg)](ctx, msg)
	}, logLastFailures(&last), jetstream.WorkDeadLetter("dead.a", 5)))

	require.Equal(t, []verdict{{0, "+TERM"}, {1, `-NAK {"delay":1000000000}`}}, verdicts.Await(t, 2)[:2])
	require.Len(t, last.All(), 1)
	require.ErrorContains(t, last.All()[0].err, "cannot decode the request")
}
