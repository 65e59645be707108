package jetstream_test

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

var quickBeat = jetstream.PullHeartbeat(200 * time.Millisecond)

func TestOrderedConsumeSurvivesEveryFault(t *testing.T) {
	b := newBench(t)
	c := b.ordered(jetstream.OrderedConsumerConfig{NamePrefix: "reader", Metadata: map[string]string{"k": "v"}})
	require.Equal(t, []string{"reader_1", "v"}, []string{c.CachedInfo().Name, c.CachedInfo().Config.Metadata["k"]})
	got := consume(t, c, quickBeat, jetstream.PullMaxMessages(8))
	for i, fault := range []func(){
		func() { b.drop(5) },
		func() { b.drop(39) }, // the tail
		b.proxy.Cut,
		b.restart,
		func() { require.NoError(t, b.admin.DeleteConsumer(b.ctx, "ORDERS", must(c.Info(b.ctx)).Name)) },
	} {
		fault()
		b.store(i*20, i*20+20, 0)
		got.expect(t, upTo(0, i*20+20))
	}
	require.NoError(t, b.Shutdown(b.ctx))
	b.awaitConsumers(0)
}

func TestOrderedCallGoesOnAfterTheOneBefore(t *testing.T) {
	b := newBench(t)
	b.store(0, 100, 0)
	c := b.ordered(jetstream.OrderedConsumerConfig{})
	for i := 0; i < 100; i += 10 {
		it := must(c.Messages())
		require.Equal(t, jetstream.ErrOrderedConsumerConcurrentRequests, failure(c.Messages()))
		for _, want := range upTo(i, i+10) {
			require.Equal(t, want, numberOf(must(it.Next())))
		}
		it.Stop()
	}
	require.Equal(t, jetstream.ErrOrderConsumerUsedAsConsume, failure(c.Next()))
	b.awaitConsumers(0)
}

func TestOrderedFetchNeitherRepeatsNorSkips(t *testing.T) {
	b := newBench(t)
	c := b.ordered(jetstream.OrderedConsumerConfig{InactiveThreshold: time.Hour})
	b.store(0, 30, 0)
	b.drop(3)
	require.Equal(t, upTo(0, 10), must(fetched(c.Fetch(10))))
	b.drop(19) // the last of its batch
	require.Equal(t, upTo(10, 20), must(fetched(c.FetchNoWait(10))))
	b.drop(29) // the last of the stream
	require.Equal(t, upTo(20, 30), must(fetched(c.FetchNoWait(100))))

	waiting := must(c.Fetch(2))
	require.Equal(t, jetstream.ErrOrderedConsumerConcurrentRequests, failure(c.Fetch(1)))
	b.restart()
	b.store(30, 33, 0)
	require.Equal(t, upTo(30, 32), must(fetched(waiting, nil)))
	require.Equal(t, 32, numberOf(must(c.Next())))
	require.Equal(t, hawser.ErrTimeout, failure(c.Next(briefly)))
	require.Equal(t, jetstream.ErrOrderConsumerUsedAsFetch, failure(c.Messages()))
	b.awaitConsumers(1)
}

func TestOrderedStartPositions(t *testing.T) {
	b := newBench(t)
	b.store(1, 3, 0)
	mid := time.Now()
	must(b.admin.Publish(b.ctx, "orders.b", []byte("3")))
	b.store(4, 6, 0)
	starts := map[*jetstream.OrderedConsumerConfig][]int{
		{DeliverPolicy: jetstream.DeliverNewPolicy}:                             {6},
		{DeliverPolicy: jetstream.DeliverLastPolicy}:                            {5, 6},
		{DeliverPolicy: jetstream.DeliverLastPerSubjectPolicy}:                  {3, 5, 6},
		{DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: 4}: {4, 5, 6},
		{DeliverPolicy: jetstream.DeliverByStartTimePolicy, OptStartTime: &mid}: {3, 4, 5, 6},
		{FilterSubjects: []string{"orders.b", "orders.c"}}:                      {3},
	}
	consumers := map[jetstream.Consumer][]int{}
	for cfg, want := range starts {
		consumers[b.ordered(*cfg)] = want
	}
	b.restart() // each is made anew before its first message
	must(b.admin.Publish(b.ctx, "orders.d", []byte("6")))
	require.NoError(t, b.Flush())
	for c, want := range consumers {
		got := must(fetched(c.Fetch(1)))
		require.Equal(t, want, append(got, must(fetched(c.FetchNoWait(10)))...))
	}

	require.Empty(t, must(b.ordered(jetstream.OrderedConsumerConfig{HeadersOnly: true}).Next()).Data())
	require.ErrorIs(t, failure(b.js.OrderedConsumer(b.ctx, "ORDERS", jetstream.OrderedConsumerConfig{DeliverPolicy: jetstream.DeliverByStartTimePolicy})), jetstream.ErrInvalidOption)
	require.Equal(t, jetstream.ErrStreamNotFound, failure(b.js.OrderedConsumer(b.ctx, "NONE", jetstream.OrderedConsumerConfig{})))
}

func TestOrderedReportsAReplacedOrTrimmedStream(t *testing.T) {
	b := newBench(t)
	allowRecreating(t, b.admin)
	b.store(0, 5, 0)
	c := b.ordered(jetstream.OrderedConsumerConfig{})
	got := consume(t, c, quickBeat)
	got.expect(t, upTo(0, 5))
	require.NoError(t, b.admin.DeleteStream(b.ctx, "ORDERS"))
	cfg := orders()
	cfg.MaxMsgs, cfg.ConsumerLimits.InactiveThreshold = 3, time.Minute
	must(b.admin.CreateStream(b.ctx, cfg))
	b.store(5, 7, 0)
	got.expect(t, upTo(0, 7))
	require.Contains(t, got.errs.All(), hawser.ErrStreamReplaced)
	got.Stop()

	b.store(7, 12, 0)
	got = consume(t, c)
	got.expect(t, upTo(9, 12))
	require.Equal(t, []error{&hawser.SequencesGoneError{Stream: "ORDERS", First: 3, Last: 4}}, got.errs.All())
}

// Each consumer here stands for a run of a program, which leaves its own behind.
func TestOrderedPassesOverNamesThatAreTaken(t *testing.T) {
	b := newBench(t)
	b.store(0, 3, 0)
	for i, run := range []struct {
		policy jetstream.DeliverPolicy
		first  string
	}{{jetstream.DeliverAllPolicy, "0"}, {jetstream.DeliverLastPolicy, "2"}, {jetstream.DeliverAllPolicy, "0"}} {
		c, err := b.js.OrderedConsumer(b.ctx, "ORDERS", jetstream.OrderedConsumerConfig{NamePrefix: "app", DeliverPolicy: run.policy})
		require.NoError(t, err)
		require.Equal(t, "app_"+strconv.Itoa(i+1), c.CachedInfo().Name)
		require.Equal(t, run.first, string(must(c.Next()).Data()))
	}
}

func TestOrderedGivesUpAfterMaxResetAttempts(t *testing.T) {
	b := newBench(t)
	got := consume(t, b.ordered(jetstream.OrderedConsumerConfig{MaxResetAttempts: 3}), quickBeat)
	require.NoError(t, b.admin.DeleteStream(b.ctx, "ORDERS"))
	testkit.Receive(t, got.Closed())
	errs := slices.DeleteFunc(got.errs.All(), func(err error) bool { return !errors.Is(err, jetstream.ErrStreamNotFound) })
	require.Len(t, errs, 3)
	require.ErrorContains(t, errs[2], "failed 3 times")
}

func TestOrderedCarriesOnWithoutStreamInfo(t *testing.T) {
	b := newBench(t, hawsertest.Config(`no_auth_user: u
		authorization { users: [{user: u, password: p, permissions: {publish: {deny: "$JS.API.STREAM.INFO.>"}}}] }`))
	got := consume(t, b.ordered(jetstream.OrderedConsumerConfig{}))
	b.drop(2)
	b.store(0, 10, 0)
	got.expect(t, upTo(0, 10))
	require.Empty(t, got.errs.All())
	reports := b.Finish(t)
	require.Len(t, reports, 1)
	require.ErrorContains(t, reports[0].Err, "will go unnoticed")
}

func TestOrderedInfoOutlastsResets(t *testing.T) {
	b := newBench(t)
	c := b.ordered(jetstream.OrderedConsumerConfig{})
	got := consume(t, c)
	for i := range 5 {
		b.store(i, i+1, 0)
		got.expect(t, upTo(0, i+1))
		testkit.Eventually(t, "it pulls", func() bool { return must(c.Info(b.ctx)).NumWaiting > 0 })
		before := must(c.Info(b.ctx)).Name
		require.NoError(t, b.admin.DeleteConsumer(b.ctx, "ORDERS", before))
		require.NotEqual(t, before, must(c.Info(b.ctx)).Name)
	}
}

func TestOrderedNeverStallsSilently(t *testing.T) {
	b := newBench(t)
	b.store(0, 3, 2000)
	c := b.ordered(jetstream.OrderedConsumerConfig{})
	got := consume(t, c, jetstream.PullMaxBytes(1000))
	require.Equal(t, jetstream.ErrMaxBytesExceeded, got.errs.Await(t, 2)[1])
	got.Stop()

	it := must(c.Messages())
	require.Equal(t, 0, numberOf(must(it.Next())))
	testkit.Eventually(t, "all are sent", func() bool { return must(c.Info(b.ctx)).NumPending == 0 })
	testkit.FlushStream(t, b.Conn, "orders.a")
	it.Drain()
	require.Equal(t, jetstream.ErrOrderedConsumerConcurrentRequests, failure(c.Messages()), "the drained one is still to be read")
	it.Stop()

	b.proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool { return !strings.Contains(f.Subject, ".NEXT.") })
	got = consume(t, c, quickBeat)
	got.expect(t, upTo(1, 3))
	require.Equal(t, jetstream.ErrNoHeartbeat, got.errs.Await(t, 1)[0])
}

func TestShortOrderedFetchesOutlastTheLongestPauseBetweenAttempts(t *testing.T) {
	b := newBench(t)
	allowRecreating(t, b.admin)
	c := b.ordered(jetstream.OrderedConsumerConfig{})
	require.NoError(t, b.admin.DeleteStream(b.ctx, "ORDERS"))
	fetch := func() []int {
		got, _ := fetched(c.Fetch(1, jetstream.FetchMaxWait(20*time.Millisecond))) // most fail
		return got
	}
	testkit.Eventually(t, "the pause is longer than a fetch", func() bool {
		return len(fetch()) == 0 && len(testkit.Matching(b.Reports.All(), jetstream.ErrStreamNotFound)) >= 6
	})
	must(b.admin.CreateStream(b.ctx, orders()))
	b.store(0, 1, 0)
	testkit.Eventually(t, "a fetch gets the message", func() bool { return len(fetch()) == 1 })
}

// A server drops an entry of a snapshot if the request for it has just expired, and no sequence shows that.
func TestOrderedFetchesThatRunOutOfTimeMissNothingOfASnapshot(t *testing.T) {
	const n = 5000
	b := newBench(t)
	for i := range n {
		must(b.admin.PublishAsync("orders."+strconv.Itoa(i), []byte(strconv.Itoa(i)), jetstream.WithStallWait(time.Minute)))
	}
	testkit.Receive(t, b.admin.PublishAsyncComplete())
	for name, expire := range map[string]bool{"by a short wait": false, "at the server": true} {
		var once sync.Once
		b.proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) (keep bool) {
			keep = true
			if expire && strings.Contains(f.Subject, ".MSG.NEXT.") && decodePull(string(f.Data)).Batch > 500 {
				once.Do(func() {
					keep = false
					body := fmt.Appendf(nil, `{"batch":%d,"expires":300000}`, decodePull(string(f.Data)).Batch)
					_ = b.admin.Conn().PublishRequest(f.Subject, f.Reply, body) // the test fails without it
				})
			}
			return keep
		})
		c := b.ordered(jetstream.OrderedConsumerConfig{DeliverPolicy: jetstream.DeliverLastPerSubjectPolicy, FilterSubjects: []string{"orders.*"}})
		var got []int
		for !slices.Contains(got, n-1) && b.ctx.Err() == nil {
			for m := range must(c.Fetch(n, jetstream.FetchMaxWait(2*time.Millisecond))).Messages() {
				got = append(got, numberOf(m))
			}
		}
		require.True(t, slices.Equal(upTo(0, n), got), "%s: got %d", name, len(got))
	}
}
