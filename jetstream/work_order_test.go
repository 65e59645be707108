package jetstream_test

import (
	"context"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

func byParity(n int) jetstream.WorkOpt {
	return concurrently(n, hawser.OrderBy(func(m *hawser.Msg) string { return strconv.Itoa(jobOf(m) % 2) }))
}

// failingJob returns a handler that fails job 0 while broken is set, and logs the jobs that succeed.
func failingJob(broken *atomic.Bool, done *testkit.Log[int]) hawser.HandlerFunc {
	broken.Store(true)
	return func(_ context.Context, m *hawser.Msg) error {
		if jobOf(m) == 0 && broken.Load() {
			m.Data[0] = '9' // which the next attempt must not see
			return errJob
		}
		done.Add(jobOf(m))
		return nil
	}
}

func TestAFailingKeyWaitsAndOtherKeysGoOn(t *testing.T) {
	for _, n := range []int{1, 4} {
		t.Run(strconv.Itoa(n), func(t *testing.T) {
			b := newBench(t)
			b.store(0, 10, 0)
			var broken atomic.Bool
			var done testkit.Log[int]
			must(jetstream.Work(b.consumer(jetstream.ConsumerConfig{}), failingJob(&broken, &done), byParity(n), jetstream.WorkBackoff(time.Millisecond)))
			require.Equal(t, []int{1, 3, 5, 7, 9}, done.Await(t, 5))
			broken.Store(false)
			require.Equal(t, []int{0, 2, 4, 6, 8}, done.Await(t, 10)[5:])
			require.EqualValues(t, 10, b.info().Delivered.Consumer)
		})
	}
}

func TestWhatWaitsForAFailingKeyIsBounded(t *testing.T) {
	b := newBench(t)
	for range 1100 {
		must(b.admin.PublishAsync("orders.a", []byte("0")))
	}
	testkit.Receive(t, b.admin.PublishAsyncComplete())
	must(jetstream.Work(b.consumer(jetstream.ConsumerConfig{MaxAckPending: -1}), failWith(errJob), byParity(2), jetstream.WorkBackoff(time.Hour)))
	testkit.Eventually(t, "it has asked for all that it may", func() bool { return b.info().NumAckPending >= 1002 })
	require.NoError(t, b.Flush())
	require.Equal(t, 1002, b.info().NumAckPending)
}

func TestAttemptsInPlaceCountTowardTheLetter(t *testing.T) {
	b := newBench(t)
	b.letterBox(jetstream.StreamConfig{})
	b.store(0, 3, 0)
	var done testkit.Log[int]
	must(jetstream.Work(b.consumer(jetstream.ConsumerConfig{}), failingJob(new(atomic.Bool), &done), byParity(2),
		jetstream.WorkBackoff(0), jetstream.WorkDeadLetter("dead.a", 3)))
	require.ElementsMatch(t, []int{1, 2}, done.Await(t, 2))
	letters := b.letters()
	require.Len(t, letters, 1)
	require.EqualValues(t, 3, letters[0].Deliveries)
	require.Len(t, b.shutDown(), 3)
}

func TestAttemptsInPlaceCountTowardMaxDeliver(t *testing.T) {
	b := newBench(t)
	advisories := b.Record(t, "$JS.EVENT.ADVISORY.CONSUMER.MAX_DELIVERIES.>")
	b.store(0, 3, 0)
	var done testkit.Log[int]
	must(jetstream.Work(b.consumer(jetstream.ConsumerConfig{MaxDeliver: 3}), failingJob(new(atomic.Bool), &done), byParity(2), jetstream.WorkBackoff(0)))
	require.ElementsMatch(t, []int{1, 2}, done.Await(t, 2))
	advisories.Await(t, 1)
	require.Len(t, testkit.Matching(b.shutDown(), errJob), 3)
}

func TestShutdownHandsAFailingKeyBackInOrder(t *testing.T) {
	b := newBench(t)
	b.store(0, 8, 0)
	var done testkit.Log[int]
	must(jetstream.Work(b.consumer(jetstream.ConsumerConfig{}), failingJob(new(atomic.Bool), &done), byParity(2), jetstream.WorkBackoff(time.Hour)))
	done.Await(t, 4)
	require.NoError(t, b.Shutdown(b.ctx))
	require.Equal(t, []int{1, 3, 5, 7}, done.All())
	next := consume(t, must(b.admin.Consumer(b.ctx, "ORDERS", "C")))
	require.Equal(t, []int{0, 2, 4, 6}, next.got.Await(t, 4))
}

func TestOrderByReportsASecondInstanceOnce(t *testing.T) {
	b := newBench(t)
	must(jetstream.Work(b.consumer(jetstream.ConsumerConfig{}), failWith(nil), byParity(1)))
	must(jetstream.Work(must(b.admin.Consumer(b.ctx, "ORDERS", "C")), failWith(nil)))
	for i := range 20 {
		b.awaitWaiting(2)
		b.store(i, i+1, 0)
		b.awaitAcked(uint64(i + 1))
		if i == 9 {
			b.AwaitError(t, jetstream.ErrConsumerShared)
		}
	}
	require.Len(t, b.shutDown(), 1)
}

func TestALostDeliveryIsNoSecondInstance(t *testing.T) {
	b := newBench(t)
	var looks testkit.Log[string]
	b.proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool {
		looks.Add(f.Subject)
		return true
	})
	b.drop(1)
	b.store(0, 4, 0)
	var done testkit.Log[int]
	must(jetstream.Work(b.consumer(jetstream.ConsumerConfig{AckWait: time.Second}), func(_ context.Context, m *hawser.Msg) error {
		done.Add(jobOf(m))
		return nil
	}, byParity(4)))
	looks.Until(t, func(all []string) bool { return slices.Contains(all, "$JS.API.CONSUMER.INFO.ORDERS.C") })
	done.Await(t, 4)
	b.awaitSettled()
	require.Empty(t, testkit.Matching(b.shutDown(), jetstream.ErrConsumerShared))
}

func TestAKeyThatHasRecoveredIsFetchedForNoMoreThanAnother(t *testing.T) {
	b, g := newBench(t), newGate()
	b.store(0, 4, 0)
	var broken atomic.Bool
	var done testkit.Log[int]
	early := failingJob(&broken, &done)
	nothingAhead := jetstream.ConsumerConfig{MaxDeliver: 1_000_000}
	must(jetstream.Work(b.consumer(nothingAhead), func(ctx context.Context, m *hawser.Msg) error {
		if jobOf(m) == 0 {
			return early(ctx, m)
		}
		return g.handle(ctx, m)
	}, concurrently(1, hawser.OrderBy(func(*hawser.Msg) string { return "" })), jetstream.WorkBackoff(time.Millisecond)))
	testkit.Eventually(t, "all wait for the first", func() bool { return b.info().NumAckPending == 4 })
	broken.Store(false)
	g.entered.Await(t, 1)
	b.store(4, 20, 0)
	require.NoError(t, b.Flush())
	require.LessOrEqual(t, b.info().Delivered.Stream, uint64(8))
	close(g.pass)
	b.awaitAcked(20)
}
