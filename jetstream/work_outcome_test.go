package jetstream_test

import (
	"context"
	"errors"
	"slices"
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

func TestAHandlersOwnAnswerStands(t *testing.T) {
	b := newBench(t)
	verdicts := b.verdicts()
	b.store(0, 5, 0)
	var kept testkit.Log[*hawser.Msg]
	w := must(jetstream.Work(b.consumer(jetstream.ConsumerConfig{}), func(_ context.Context, m *hawser.Msg) error {
		defer kept.Add(m)
		switch copied := *m; jobOf(m) {
		case 0:
			return m.NakWithDelay(time.Hour)
		case 1:
			return errors.Join(copied.Ack(), errJob)
		case 2:
			return errors.Join(m.Term(), errJob)
		case 3:
			refused := m.NakWithDelay(time.Hour, hawser.AckWait(time.Second), hawser.Context(b.ctx))
			assert.Equal(t, hawser.ErrContextAndTimeout, refused)
		}
		return nil
	}))
	for _, m := range kept.Await(t, 5)[:4] {
		require.Equal(t, hawser.ErrMsgAlreadyAckd, m.Ack())
	}
	w.Drain()
	testkit.Receive(t, w.Done())
	reports := testkit.OfType[*jetstream.HandlerError](b.shutDown())
	later := `-NAK {"delay":3600000000000}`
	require.Equal(t, []verdict{{0, later}, {1, "+ACK"}, {2, "+TERM"}, {3, later}, {4, "+ACK"}}, verdicts.All())
	require.Len(t, reports, 2)
	require.Equal(t, []bool{false, true}, []bool{reports[0].GivenUp, reports[1].GivenUp})
}

func TestNoExtensionUndoesAHandlersOwnDelay(t *testing.T) {
	b, g := newBench(t), newGate()
	verdicts := b.verdicts()
	b.store(0, 2, 0)
	must(jetstream.Work(b.consumer(jetstream.ConsumerConfig{AckWait: time.Second}), func(ctx context.Context, m *hawser.Msg) error {
		if jobOf(m) == 0 {
			require.NoError(t, m.NakWithDelay(time.Hour))
		}
		return g.handle(ctx, m)
	}, concurrently(2)))
	g.entered.Await(t, 2)
	require.NoError(t, b.Flush())
	before := len(verdicts.All())
	verdicts.Until(t, func(all []verdict) bool { return renewed(2, 1)(all[before:]) })
	require.NotContains(t, verdicts.All()[before:], verdict{0, "+WPI"})
	close(g.pass)
}

func TestAReplyToAJobIsAnErrorAndNoAck(t *testing.T) {
	b := newBench(t)
	verdicts := b.verdicts()
	b.store(0, 2, 0)
	must(jetstream.Work(b.consumer(jetstream.ConsumerConfig{}), func(_ context.Context, m *hawser.Msg) error {
		if jobOf(m) == 0 {
			return m.Respond(nil)
		}
		return m.RespondMsg(new(hawser.Msg))
	}, jetstream.WorkBackoff(time.Hour)))
	later := `-NAK {"delay":3600000000000}`
	require.Equal(t, []verdict{{0, later}, {1, later}}, verdicts.Await(t, 2))
	b.AwaitError(t, hawser.ErrMsgNoReply)
}

func TestRetryAfterHoldsTheWorkerBackAndCountsTowardNothing(t *testing.T) {
	b := newBench(t)
	box := b.letterBox(jetstream.StreamConfig{})
	b.store(0, 5, 0)
	var down atomic.Bool
	down.Store(true)
	var calls testkit.Log[int]
	must(jetstream.Work(b.consumer(jetstream.ConsumerConfig{}), func(_ context.Context, m *hawser.Msg) error {
		defer calls.Add(jobOf(m))
		if down.Load() {
			return jetstream.RetryAfter([]error{errJob, nil}[jobOf(m)], time.Millisecond)
		}
		return nil
	}, concurrently(2), jetstream.WorkDeadLetter("dead.a", 1)))
	calls.Until(t, func(all []int) bool { return len(all) > 20 && slices.Contains(all, 0) && slices.Contains(all, 1) })
	require.EqualValues(t, 2, b.info().Delivered.Consumer)
	down.Store(false)
	b.awaitAcked(5)
	require.EqualValues(t, 5, b.info().Delivered.Consumer)
	require.Zero(t, must(box.Info(b.ctx)).State.LastSeq)
	reports := b.shutDown()
	require.NotEmpty(t, reports)
	require.Len(t, testkit.Matching(reports, errJob), len(reports))
}

func TestTheOuterAdviceCounts(t *testing.T) {
	require.False(t, jetstream.IsPermanent(jetstream.RetryAfter(jetstream.Permanent(errJob), 0)))
	require.True(t, jetstream.IsPermanent(jetstream.Permanent(jetstream.RetryAfter(errJob, 0))))
	require.True(t, hawser.Retryable(jetstream.RetryAfter(nil, 0)))
}

func TestFollowWaitsAsRetryAfterSays(t *testing.T) {
	b := newBench(t)
	b.store(0, 1, 0)
	var calls testkit.Log[time.Time]
	must(jetstream.Follow(b.ctx, b.js, "ORDERS", func(context.Context, *hawser.Msg) error {
		calls.Add(time.Now())
		return jetstream.RetryAfter(errJob, 300*time.Millisecond)
	}))
	at := calls.Await(t, 2)
	require.GreaterOrEqual(t, at[1].Sub(at[0]), 300*time.Millisecond)
	require.Equal(t, "0", string(testkit.OfType[*jetstream.HandlerError]([]testkit.Report{b.AwaitError(t, errJob)})[0].Msg.Data))
}

func TestAMessageThatComesAgainWhileItIsHeldRunsOnce(t *testing.T) {
	b, g := newBench(t), newGate()
	b.proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool { return string(f.Data) != "+WPI" })
	b.store(0, 1, 0)
	must(jetstream.Work(b.consumer(jetstream.ConsumerConfig{AckWait: 50 * time.Millisecond}), g.handle, concurrently(2)))
	testkit.Eventually(t, "it has come again", func() bool { return b.info().Delivered.Consumer > 2 })
	require.Equal(t, []int{0}, g.entered.All())
	close(g.pass)
	b.awaitAcked(1)
}

func TestAHandlerThatHangsIsReportedOnceAndEndedByWorkTimeout(t *testing.T) {
	b, g := newBench(t), newGate()
	b.store(0, 1, 0)
	c := b.consumer(jetstream.ConsumerConfig{AckWait: 200 * time.Millisecond})
	w := must(jetstream.Work(c, g.handle))
	b.AwaitError(t, jetstream.ErrSlowHandler)
	close(g.pass) // the job may come again, if an extension is late
	b.awaitAcked(1)
	w.Stop()
	testkit.Receive(t, w.Done())

	b.store(1, 2, 0)
	must(jetstream.Work(c, func(ctx context.Context, m *hawser.Msg) error {
		if jobOf(m) == 0 {
			return nil
		}
		return jetstream.Permanent(newGate().handle(ctx, m))
	}, jetstream.WorkTimeout(2500*time.Millisecond)))
	b.AwaitError(t, context.DeadlineExceeded)
	require.Len(t, testkit.Matching(b.Reports.All(), jetstream.ErrSlowHandler), 1)
}

func TestAWorkerSaysWhyItHasEnded(t *testing.T) {
	for want, end := range map[error]func(*bench, *jetstream.Worker){
		jetstream.ErrWorkerStopped:   func(_ *bench, w *jetstream.Worker) { w.Stop() },
		hawser.ErrConnectionDraining: func(b *bench, _ *jetstream.Worker) { require.NoError(b.t, b.Shutdown(b.ctx)) },
		hawser.ErrConnectionClosed:   func(b *bench, _ *jetstream.Worker) { b.Close() },
		jetstream.ErrConsumerDeleted: func(b *bench, _ *jetstream.Worker) {
			require.NoError(b.t, b.admin.DeleteConsumer(b.ctx, "ORDERS", "C"))
		},
	} {
		t.Run(want.Error(), func(t *testing.T) {
			b := newBench(t)
			b.store(0, 1, 0)
			// A job that waits for an hour does not keep it.
			w := must(jetstream.Work(b.consumer(jetstream.ConsumerConfig{}), failWith(jetstream.RetryAfter(errJob, time.Hour)), concurrently(3)))
			b.AwaitError(t, errJob)
			b.awaitWaiting(1)
			require.NoError(t, w.Err())
			end(b, w)
			testkit.Receive(t, w.Done())
			require.ErrorIs(t, w.Err(), want)
			require.Equal(t, want == jetstream.ErrWorkerStopped, jetstream.ConsumeErr(w) == nil)
		})
	}
}

func TestAWorkerNeitherRunsNorDeletesASchedule(t *testing.T) {
	t.Parallel()
	for _, retention := range []jetstream.RetentionPolicy{jetstream.LimitsPolicy, jetstream.WorkQueuePolicy, jetstream.InterestPolicy} {
		t.Run(retention.String(), func(t *testing.T) {
			b := newBench(t)
			_, err := b.admin.CreateStream(b.ctx, jetstream.StreamConfig{Name: "JOBS", Subjects: []string{"jobs.>"}, Retention: retention, AllowMsgSchedules: true})
			if !b.server.AtLeast("2.12") {
				require.ErrorIs(t, err, errors.ErrUnsupported)
				return
			}
			require.NoError(t, err)
			var ran testkit.Log[string]
			must(jetstream.Work(must(b.js.CreateConsumer(b.ctx, "JOBS", jetstream.ConsumerConfig{Durable: "C"})), func(_ context.Context, m *hawser.Msg) error {
				ran.Add(m.Subject)
				return nil
			}))
			for _, timer := range []string{"jobs.timer.1", "jobs.timer.2"} {
				must(b.admin.Publish(b.ctx, timer, nil, jetstream.WithScheduleAt(time.Now().Add(2*time.Second)), jetstream.WithScheduleTarget("jobs.due")))
			}
			require.Equal(t, []string{"jobs.due", "jobs.due"}, ran.Await(t, 2))
			require.Len(t, b.shutDown(), min(int(retention), 1))
		})
	}
}

func TestEachCallGetsTheMessageAsItCame(t *testing.T) {
	b := newBench(t)
	b.store(1, 2, 0)
	var calls testkit.Log[int]
	must(jetstream.Work(b.consumer(jetstream.ConsumerConfig{}), func(_ context.Context, m *hawser.Msg) error {
		calls.Add(jobOf(m))
		m.Data[0] = '9'
		return jetstream.RetryAfter(nil, 0)
	}))
	require.Equal(t, []int{1, 1}, calls.Await(t, 2)[:2])
}
