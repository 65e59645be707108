package jetstream_test

import (
	"context"
	"errors"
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

// useDeliveries hands the consumer's first messages back, so many times each.
func useDeliveries(t *testing.T, c jetstream.Consumer, messages, times int) {
	for range messages * times {
		require.NoError(t, must(c.Next()).Nak())
	}
}

func TestAHealthyJobIsHandledHoweverManyDeliveriesItHasLost(t *testing.T) {
	for _, c := range []struct{ lost, maxDeliver, lettersEver int }{{2, 0, 0}, {3, 0, 1}, {20, 0, 1}, {1, 2, 1}} {
		t.Run(strconv.Itoa(c.lost), func(t *testing.T) {
			b := newBench(t)
			box, consumer := b.letterBox(jetstream.StreamConfig{}), b.consumer(jetstream.ConsumerConfig{MaxDeliver: c.maxDeliver})
			b.store(0, 1, 0)
			useDeliveries(t, consumer, 1, c.lost)
			g := newGate()
			close(g.pass)
			must(jetstream.Work(consumer, g.handle, jetstream.WorkDeadLetter("dead.a", 1)))
			g.entered.Await(t, 1)
			require.NoError(t, b.Shutdown(b.ctx))
			state := must(box.Info(b.ctx)).State
			require.Zero(t, state.Msgs)
			require.EqualValues(t, c.lettersEver, state.LastSeq)
			b.awaitSettled()
			require.Empty(t, b.Reports.All())
		})
	}
}

func TestAJobThatCrashesTheProcessBecomesALetterAndItsNeighbourDoesNot(t *testing.T) {
	b := newBench(t)
	b.letterBox(jetstream.StreamConfig{})
	b.consumer(jetstream.ConsumerConfig{AckWait: 200 * time.Millisecond})
	b.store(0, 2, 0)
	var crashes int
	var healthyDone atomic.Bool
	for !healthyDone.Load() || b.info().NumAckPending > 0 {
		nc := testkit.Connect(t, b.server.URL())
		healthyMayFinish := crashes >= 3 // until then it dies with the other
		w := must(jetstream.Work(must(must(jetstream.New(nc.Conn)).Consumer(b.ctx, "ORDERS", "C")), func(ctx context.Context, m *hawser.Msg) error {
			if jobOf(m) == 1 && healthyMayFinish {
				healthyDone.Store(true)
				return nil
			}
			if jobOf(m) == 0 {
				crashes++
				nc.Close()
			}
			<-ctx.Done()
			return ctx.Err()
		}, concurrently(2), jetstream.WorkDeadLetter("dead.a", 1)))
		testkit.Eventually(t, "it has crashed, or has nothing left", func() bool { return nc.IsClosed() || healthyDone.Load() && b.info().NumAckPending == 0 })
		w.Drain()
		testkit.Receive(t, w.Done())
	}
	require.LessOrEqual(t, crashes, 4)
	letters := b.letters()
	require.Len(t, letters, 1)
	require.Equal(t, 0, jobOf(letters[0].Msg))
	require.Equal(t, jetstream.ErrTooManyDeliveries.Error(), letters[0].Error)
}

func TestAJobThatPutsItselfOffOutlastsItsDeliveries(t *testing.T) {
	b := newBench(t)
	box := b.letterBox(jetstream.StreamConfig{})
	b.store(0, 1, 0)
	var calls testkit.Log[int]
	must(jetstream.Work(b.consumer(jetstream.ConsumerConfig{}), func(_ context.Context, m *hawser.Msg) error {
		defer calls.Add(0)
		if len(calls.All()) < 7 {
			return m.NakWithDelay(time.Millisecond)
		}
		return nil
	}, jetstream.WorkDeadLetter("dead.a", 1)))
	calls.Await(t, 8)
	require.NoError(t, b.Shutdown(b.ctx))
	require.Zero(t, must(box.Info(b.ctx)).State.Msgs)
	require.Empty(t, b.Reports.All())
}

func TestWorkRefusesASetUpThatWouldNotKeepAWholeLetter(t *testing.T) {
	b := newBench(t)
	work := func(cfg jetstream.ConsumerConfig) error {
		return failure(jetstream.Work(must(b.js.CreateConsumer(b.ctx, "ORDERS", cfg)), failWith(nil), jetstream.WorkDeadLetter("dead.a", 1)))
	}
	require.ErrorContains(t, work(jetstream.ConsumerConfig{HeadersOnly: true}), "HeadersOnly")
	for setting, cfg := range map[string]jetstream.StreamConfig{
		"Retention": {Retention: jetstream.InterestPolicy}, "MaxMsgsPerSubject": {MaxMsgsPerSubject: 1}, "NoAck": {NoAck: true}, "Sealed": {},
	} {
		b.letterBox(cfg)
		if setting == "Sealed" {
			b.letterBox(jetstream.StreamConfig{Sealed: true})
		}
		err := work(jetstream.ConsumerConfig{})
		require.ErrorIs(t, err, jetstream.ErrInvalidOption)
		require.ErrorContains(t, err, setting)
		require.NoError(t, b.admin.DeleteStream(b.ctx, "DEAD"))
	}
}

func TestAnInterestStreamThatIsMadeLaterTakesNoJob(t *testing.T) {
	b := newBench(t)
	must(jetstream.Work(b.consumer(jetstream.ConsumerConfig{}), failWith(errJob), jetstream.WorkDeadLetter("dead.a", 1)))
	box := b.letterBox(jetstream.StreamConfig{Retention: jetstream.InterestPolicy})
	b.store(0, 1, 0)
	require.ErrorContains(t, b.AwaitError(t, jetstream.ErrInvalidOption).Err, "Retention")
	require.NoError(t, b.Shutdown(b.ctx))
	require.Equal(t, 1, b.info().NumAckPending)
	require.EqualValues(t, 1, must(box.Info(b.ctx)).State.LastSeq)
}

func TestALetterIsStoredAgainIfOnlyItsIDIsRemembered(t *testing.T) {
	b := newBench(t)
	box := b.letterBox(jetstream.StreamConfig{})
	b.store(0, 1, 0)
	for range 3 {
		w := must(jetstream.Work(b.consumer(jetstream.ConsumerConfig{}), failWith(errJob), jetstream.WorkDeadLetter("dead.a", 1)))
		b.awaitLetters(box, 1)
		w.Drain()
		testkit.Receive(t, w.Done())
		require.NoError(t, box.Purge(b.ctx))
		require.NoError(t, b.admin.DeleteConsumer(b.ctx, "ORDERS", "C"))
	}
}

func TestAJobThatIsHandedBackOnItsLastDeliveryIsKeptAsALetter(t *testing.T) {
	b := newBench(t)
	b.letterBox(jetstream.StreamConfig{})
	c := b.consumer(jetstream.ConsumerConfig{MaxDeliver: 2})
	b.store(0, 3, 0)
	for round := range 2 {
		w := must(jetstream.Work(c, failWith(jetstream.RetryAfter(nil, time.Hour)), byParity(4), jetstream.WorkDeadLetter("dead.a", 1)))
		b.awaitSent(3 * (round + 1))
		w.Drain()
		testkit.Receive(t, w.Done())
	}
	require.Len(t, b.letters(), 3)
}

func TestDeliveriesThatComeDuringACallCountTowardTheLetter(t *testing.T) {
	b, g := newBench(t), newGate()
	box := b.letterBox(jetstream.StreamConfig{})
	b.proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool { return string(f.Data) != "+WPI" })
	advisories := b.Record(t, "$JS.EVENT.ADVISORY.CONSUMER.MAX_DELIVERIES.>")
	b.store(0, 1, 0)
	must(jetstream.Work(b.consumer(jetstream.ConsumerConfig{MaxDeliver: 3, AckWait: 100 * time.Millisecond}), func(ctx context.Context, m *hawser.Msg) error {
		return errors.Join(g.handle(ctx, m), errJob)
	}, concurrently(2), jetstream.WorkDeadLetter("dead.a", 2)))
	advisories.Await(t, 1)
	close(g.pass)
	b.awaitLetters(box, 1)
}

func TestALetterThatIsStoredAheadIsNotRedrivenDuringItsCall(t *testing.T) {
	b, g := newBench(t), newGate()
	box, c := b.letterBox(jetstream.StreamConfig{}), b.consumer(jetstream.ConsumerConfig{})
	b.store(0, 1, 0)
	useDeliveries(t, c, 1, 3)
	b.startWorker(c, g.handle, concurrently(2))
	g.entered.Await(t, 1)
	require.ErrorContains(t, failure(jetstream.Redrive(b.ctx, b.admin, "DEAD", "")), "running its job already")
	close(g.pass)
	b.awaitLetters(box, 0)
	require.Len(t, g.entered.All(), 1)
}
