package jetstream_test

import (
	"context"
	"errors"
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

// An orderedReader reads ORDERS in order, and leaves its errors to the connection's ErrorHandler.
type orderedReader func(b *bench, filter string, handle func(sequence uint64))

func filtersOf(filter string) []string { return strings.Fields(filter) }

func sequenceOf(m *hawser.Msg) uint64 { return must(m.Metadata()).Sequence.Stream }

var orderedReaders = map[string]orderedReader{
	"push": func(b *bench, filter string, handle func(uint64)) {
		must(b.SubscribeOrdered(b.ctx, hawser.OrderedConfig{Stream: "ORDERS", Subjects: filtersOf(filter)}, func(m *hawser.Msg) { handle(sequenceOf(m)) }))
	},
	"pull": func(b *bench, filter string, handle func(uint64)) {
		c := b.ordered(jetstream.OrderedConsumerConfig{FilterSubjects: filtersOf(filter)})
		must(c.Consume(func(m jetstream.Msg) { handle(must(m.Metadata()).Sequence.Stream) }, jetstream.PullMaxMessages(10)))
	},
}

func (b *bench) reconfigure(change func(*jetstream.StreamConfig)) {
	cfg := orders()
	change(&cfg)
	allowRecreating(b.t, b.admin)
	require.NoError(b.t, b.admin.DeleteStream(b.ctx, "ORDERS"))
	must(b.admin.CreateStream(b.ctx, cfg))
}

// storePairs stores n times a large message on orders.a, and then a small one on orders.b.
func (b *bench) storePairs(n int) (last uint64) {
	for range n {
		last = must(b.admin.Publish(b.ctx, "orders.a", make([]byte, 200<<10))).Sequence
		must(b.admin.Publish(b.ctx, "orders.b", nil))
	}
	return last
}

func (b *bench) duringOutage(change func()) {
	links := len(b.Reconnects.All())
	b.proxy.Refuse(true)
	b.proxy.Cut()
	change()
	b.proxy.Refuse(false)
	b.Reconnects.Await(b.t, links+1)
}

func (b *bench) losses() []*hawser.SequencesGoneError {
	return testkit.OfType[*hawser.SequencesGoneError](b.Reports.All())
}

// heldReader starts read, and returns once its handler is in the first message, where it stays until release.
func (b *bench) heldReader(read orderedReader, filter string, then func()) (got *testkit.Log[uint64], release func()) {
	got, gate := new(testkit.Log[uint64]), make(chan struct{})
	read(b, filter, func(sequence uint64) {
		got.Add(sequence)
		select {
		case <-gate:
		case <-b.ctx.Done():
		}
	})
	then()
	got.Await(b.t, 1)
	return got, func() { close(gate) }
}

// requireAccounted waits until each message of orders.a up to last is handled or reported.
func (b *bench) requireAccounted(got *testkit.Log[uint64], last uint64) {
	handled := got.Until(b.t, func(all []uint64) bool { return slices.Contains(all, last) })
	require.Less(b.t, len(slices.DeleteFunc(slices.Clone(handled), func(s uint64) bool { return s%2 == 0 })), int(last+1)/2, "nothing was missed")
	for sequence := uint64(1); sequence <= last; sequence += 2 {
		covers := func(gone *hawser.SequencesGoneError) bool { return gone.First <= sequence && sequence <= gone.Last }
		testkit.Eventually(b.t, "a report covers "+strconv.FormatUint(sequence, 10), func() bool {
			return slices.Contains(handled, sequence) || slices.ContainsFunc(b.losses(), covers)
		})
	}
}

func forEachOrderedReader(t *testing.T, filters []string, run func(b *bench, read orderedReader, filter string)) {
	for name, read := range orderedReaders {
		for _, filter := range filters {
			t.Run(name+" "+filter, func(t *testing.T) { run(newBench(t), read, filter) })
		}
	}
}

func TestASlowOrderedReaderReportsWhatIsRemovedAheadOfIt(t *testing.T) {
	for name, remove := range map[string]func(*bench){
		"limit":  func(b *bench) { b.storePairs(30) },
		"delete": func(b *bench) { require.NoError(b.t, b.orders().DeleteMsg(b.ctx, 55)) },
		"hidden delete": func(b *bench) {
			require.NoError(b.t, b.orders().Purge(b.ctx, jetstream.WithPurgeSequence(3)))
			require.NoError(b.t, b.orders().DeleteMsg(b.ctx, 55))
			b.storePairs(1)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			forEachOrderedReader(t, []string{"", "orders.a"}, func(b *bench, read orderedReader, filter string) {
				b.reconfigure(func(cfg *jetstream.StreamConfig) { cfg.MaxMsgs = 60 })
				b.storePairs(30)
				got, release := b.heldReader(read, filter, func() {})
				remove(b)
				last := b.orders().CachedInfo().State.LastSeq - 1
				release()
				b.requireAccounted(got, last)
				require.False(b.t, b.losses()[0].Uncertain)
			})
		})
	}
}

// The reader had nothing pending when it stopped, so no count can prove what came and went since.
func TestAFilteredReaderThatWasHeldBackSaysWhatItMayHaveMissed(t *testing.T) {
	forEachOrderedReader(t, []string{"orders.a"}, func(b *bench, read orderedReader, filter string) {
		b.reconfigure(func(cfg *jetstream.StreamConfig) { cfg.MaxMsgs = 20 })
		var last uint64
		got, release := b.heldReader(read, filter, func() { last = b.storePairs(40) })
		time.Sleep(200 * time.Millisecond) // the handler's work
		release()
		b.requireAccounted(got, last)
	})
}

func TestAFilteredReaderOfAStreamWithMaxAgeStaysQuiet(t *testing.T) {
	t.Parallel()
	const maxAge = 4 * time.Second
	forEachOrderedReader(t, []string{"orders.a"}, func(b *bench, read orderedReader, filter string) {
		b.reconfigure(func(cfg *jetstream.StreamConfig) { cfg.MaxAge = maxAge })
		var got testkit.Log[uint64]
		read(b, filter, got.Add)
		b.store(0, 1, 0)
		for range 5 {
			must(b.admin.Publish(b.ctx, "orders.b", nil))
		}
		testkit.Eventually(b.t, "all have expired", func() bool { return b.orders().CachedInfo().State.Msgs == 0 })
		b.duringOutage(func() { b.store(1, 2, 0) })
		require.Equal(b.t, []uint64{1, 7}, got.Await(b.t, 2))
		require.Empty(b.t, b.losses())
	})
}

func TestAnInterestStreamKeepsWhatAnOrderedReaderHasNotHandled(t *testing.T) {
	forEachOrderedReader(t, []string{"", "orders.a"}, func(b *bench, read orderedReader, filter string) {
		b.reconfigure(func(cfg *jetstream.StreamConfig) { cfg.Retention = jetstream.InterestPolicy })
		holds := func() uint64 { return b.orders().CachedInfo().State.Msgs }
		got, release := b.heldReader(read, filter, func() { b.store(0, 1, 0) })
		require.NoError(b.t, b.Flush())
		require.EqualValues(b.t, 1, holds(), "its handler has not returned")
		release()
		testkit.Eventually(b.t, "it is acknowledged", func() bool { return holds() == 0 })

		lost := b.proxy.DropNext(hawsertest.ToClient, func(f hawsertest.Frame) bool { return string(f.Data) == "1" })
		b.store(1, 2, 0)
		testkit.Receive(b.t, lost)
		b.duringOutage(func() { b.store(2, 3, 0) })
		got.Await(b.t, 3)
		b.duringOutage(func() {
			b.restart()
			b.store(3, 4, 0)
		})
		require.Equal(b.t, []uint64{1, 2, 3, 4}, got.Await(b.t, 4))
		b.awaitConsumers(1)
		require.Empty(b.t, b.losses())
		require.NoError(b.t, b.Shutdown(b.ctx))
		b.awaitConsumers(0)
	})
}

func TestAnOrderedReaderSaysThatAnInterestStreamHadNoConsumer(t *testing.T) {
	forEachOrderedReader(t, []string{"", "orders.a"}, func(b *bench, read orderedReader, filter string) {
		b.reconfigure(func(cfg *jetstream.StreamConfig) { cfg.Retention = jetstream.InterestPolicy })
		read(b, filter, func(uint64) {})
		b.awaitConsumers(1) // the first one, made before the read knew the stream, goes in the background
		name := testkit.Receive(b.t, b.orders().ConsumerNames(b.ctx).Name())
		b.duringOutage(func() {
			require.NoError(b.t, b.admin.DeleteConsumer(b.ctx, "ORDERS", name))
			b.store(0, 2, 0)
		})
		want := &hawser.SequencesGoneError{Stream: "ORDERS", First: 1, Last: 2, Uncertain: filter != ""}
		require.Equal(b.t, want, testkit.AwaitType[*hawser.SequencesGoneError](b.t, b.Client))
	})
}

func TestFollowRefusesAStreamThatKeepsNothingForIt(t *testing.T) {
	for _, retention := range []jetstream.RetentionPolicy{jetstream.InterestPolicy, jetstream.WorkQueuePolicy} {
		t.Run(retention.String(), func(t *testing.T) {
			b := newBench(t)
			b.reconfigure(func(cfg *jetstream.StreamConfig) { cfg.Retention = retention })
			require.ErrorContains(t, failure(jetstream.Follow(b.ctx, b.js, "ORDERS", failWith(nil))), "Retention")
		})
	}
}

func TestAFilteredFollowerEndsAtAProvenLoss(t *testing.T) {
	b := newBench(t)
	b.storePairs(30)
	var f *jetstream.Follower
	got, release := b.heldReader(func(b *bench, filter string, handle func(uint64)) {
		f = must(jetstream.Follow(b.ctx, b.js, "ORDERS", func(_ context.Context, m *hawser.Msg) error {
			handle(sequenceOf(m))
			return nil
		}, jetstream.FollowSubjects(filter)))
	}, "orders.a", func() {})
	require.NoError(t, b.orders().DeleteMsg(b.ctx, 55))
	release()
	gone, ok := errors.AsType[*hawser.SequencesGoneError](f.CatchUp(b.ctx))
	require.True(t, ok && gone.First <= 55 && 55 <= gone.Last && !gone.Uncertain, gone)
	require.Less(t, slices.Max(got.All()), uint64(55))
}

func TestCatchUpWaitsForTheMessageThatReplacedAnother(t *testing.T) {
	const keys = 30
	b := newBench(t)
	b.reconfigure(func(cfg *jetstream.StreamConfig) { cfg.MaxMsgsPerSubject = 1 })
	put := func(key int) { must(b.admin.Publish(b.ctx, "orders."+strconv.Itoa(key), make([]byte, 200<<10))) }
	for key := range keys {
		put(key)
	}
	var subjects testkit.Log[string]
	gate := make(chan struct{})
	f := must(jetstream.Follow(b.ctx, b.js, "ORDERS", func(_ context.Context, m *hawser.Msg) error {
		<-gate
		if sequenceOf(m) > keys {
			time.Sleep(50 * time.Millisecond) // the handler's work
		}
		subjects.Add(m.Subject)
		return nil
	}))
	answered := make(chan struct{}, 9)
	b.proxy.Filter(hawsertest.ToClient, func(f hawsertest.Frame) bool {
		if strings.Contains(string(f.Data), "stream_info_response") {
			answered <- struct{}{}
		}
		return true
	})
	caughtUp := make(chan error)
	go func() { caughtUp <- f.CatchUp(b.ctx) }()
	testkit.Receive(t, answered)
	put(keys - 3)
	put(keys - 2)
	close(gate)
	require.NoError(t, testkit.Receive(t, caughtUp))
	require.Len(t, subjects.All(), keys)
	require.Empty(t, b.Finish(t))
}

// On a cluster, the answer that a message is gone can come before its delivery.
func TestCatchUpWaitsForADeliveryThatIsLate(t *testing.T) {
	b := newBench(t)
	b.reconfigure(func(cfg *jetstream.StreamConfig) { cfg.MaxMsgs = 1 })
	p := b.follow(jetstream.FollowSubjects("orders.a"))
	late := b.proxy.DropNext(hawsertest.ToClient, func(f hawsertest.Frame) bool { return string(f.Data) == "0" })
	b.store(0, 1, 0)
	testkit.Receive(t, late)
	must(b.admin.Publish(b.ctx, "orders.b", nil))
	require.NoError(t, p.CatchUp(b.ctx))
	require.Equal(t, []*hawser.SequencesGoneError{{Stream: "ORDERS", First: 1, Last: 1, Uncertain: true}},
		testkit.OfType[*hawser.SequencesGoneError](b.Finish(t)), "it has waited until the loss showed")
}

func TestWaitForDoesNotTakeANewStreamsSequenceForReached(t *testing.T) {
	b := newBench(t)
	b.store(0, 5, 0)
	p := b.follow()
	require.NoError(t, p.CatchUp(b.ctx))
	b.replaceOrders()
	b.store(0, 1, 0)
	require.Equal(t, hawser.ErrStreamReplaced, p.WaitFor(b.ctx, 1))
}

func TestWhatLimitsRemoveBeforeTheFirstDeliveryIsNoLoss(t *testing.T) {
	b := newBench(t)
	b.reconfigure(func(cfg *jetstream.StreamConfig) { cfg.MaxMsgs = 10 })
	b.store(0, 10, 0)
	c := b.ordered(jetstream.OrderedConsumerConfig{})
	b.store(10, 15, 0)
	b.awaitConsumers(0)
	require.Equal(t, 5, numberOf(must(c.Next())))
	require.Empty(t, b.Finish(t))
}

func TestCatchUpDoesNotTakeAPurgeForAReplacement(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*jetstream.StreamConfig)
		refill int
	}{
		"per subject": {func(cfg *jetstream.StreamConfig) { cfg.MaxMsgsPerSubject = 1000 }, 0},
		"rollups":     {func(cfg *jetstream.StreamConfig) { cfg.AllowRollup = true }, 60},
	} {
		t.Run(name, func(t *testing.T) {
			b, gate := newBench(t), make(chan struct{})
			b.reconfigure(c.change)
			b.storePairs(30)
			f := must(jetstream.Follow(b.ctx, b.js, "ORDERS", func(context.Context, *hawser.Msg) error {
				<-gate
				return nil
			}))
			require.NoError(t, b.Flush())
			require.NoError(t, b.orders().Purge(b.ctx))
			b.store(0, c.refill, 0)
			close(gate)
			require.ErrorAs(t, f.CatchUp(b.ctx), new(*hawser.SequencesGoneError))
		})
	}
}

func TestARollupIsNoLoss(t *testing.T) {
	b, gate := newBench(t), make(chan struct{})
	b.reconfigure(func(cfg *jetstream.StreamConfig) { cfg.AllowRollup = true })
	b.storePairs(30)
	f := must(jetstream.Follow(b.ctx, b.js, "ORDERS", func(context.Context, *hawser.Msg) error {
		<-gate
		return nil
	}))
	must(b.admin.PublishMsg(b.ctx, &hawser.Msg{Subject: "orders.a", Header: hawser.Header{jetstream.MsgRollup: {jetstream.MsgRollupSubject}}}))
	close(gate)
	require.NoError(t, f.CatchUp(b.ctx))
	require.Empty(t, b.Finish(t))
}

func TestWaitForAHandledMessageDoesNotWaitForTheRest(t *testing.T) {
	b := newBench(t)
	b.reconfigure(func(cfg *jetstream.StreamConfig) { cfg.MaxMsgsPerSubject = 5 })
	b.store(0, 2, 0)
	f := must(jetstream.Follow(b.ctx, b.js, "ORDERS", func(ctx context.Context, m *hawser.Msg) error {
		if sequenceOf(m) == 2 {
			<-ctx.Done()
		}
		return nil
	}))
	require.NoError(t, f.WaitFor(b.ctx, 1))
}

func TestAKeyThatIsReplacedInAnOutageIsNoLossDespiteATTL(t *testing.T) {
	b := newBench(t)
	kv := must(b.admin.CreateKeyValue(b.ctx, jetstream.KeyValueConfig{Bucket: "b", TTL: time.Hour}))
	w := must(must(b.js.KeyValue(b.ctx, "b")).WatchAll(b.ctx, jetstream.UpdatesOnly()))
	b.duringOutage(func() {
		must(kv.PutString(b.ctx, "k", "1"))
		must(kv.PutString(b.ctx, "k", "2"))
	})
	require.Equal(t, "2", string(testkit.Receive(t, w.Updates()).Value()))
	require.Empty(t, testkit.OfType[*hawser.SequencesGoneError](b.Finish(t)))
}

// The front passes the cursor only later, while the next request is open.
func TestAPauseBetweenFetchesIsNotBlamedForWhatGoesAfterIt(t *testing.T) {
	b := newBench(t)
	b.reconfigure(func(cfg *jetstream.StreamConfig) { cfg.MaxMsgs = 3 })
	c := b.ordered(jetstream.OrderedConsumerConfig{FilterSubjects: []string{"orders.a"}, InactiveThreshold: time.Hour})
	b.store(0, 1, 0)
	must(c.Next())
	time.Sleep(300 * time.Millisecond) // the handler's work
	looked := make(chan struct{}, 9)
	b.proxy.Filter(hawsertest.ToClient, func(f hawsertest.Frame) bool {
		if strings.Contains(string(f.Data), "stream_info_response") {
			looked <- struct{}{}
		}
		return true
	})
	batch := must(c.Fetch(1, jetstream.FetchMaxWait(9*time.Second))) // too short for heartbeats
	testkit.Receive(t, looked)
	for range 5 {
		must(b.admin.Publish(b.ctx, "orders.b", nil))
	}
	b.store(1, 2, 0)
	require.Equal(t, []int{1}, must(fetched(batch, nil)))
	require.Empty(t, b.Finish(t))
}
