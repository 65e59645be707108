package test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
)

// cancelledFetch gives up a fetch whose deliveries 0, 1 and 2 are on their way, and lets them arrive.
func (r *streamRig) cancelledFetch(sub *hawser.Subscription) {
	r.store("s.a", 0, 3, 0)
	r.proxy.Stall(hawsertest.ToClient)
	ctx, cancel := context.WithCancel(testkit.Context(r.t))
	fetched := async(func() error { return errOf(sub.Fetch(3, hawser.Context(ctx))) })
	admin := must(r.witness.JetStream())
	testkit.Eventually(r.t, "they are sent", func() bool { return must(admin.ConsumerInfo("S", "C")).Delivered.Consumer == 3 })
	testkit.FlushStream(r.t, r.witness.Conn, "s.a")
	cancel()
	require.Equal(r.t, context.Canceled, testkit.Receive(r.t, fetched))
	r.proxy.Resume()
	r.Settle(r.t)
}

func TestFetchTakesWhatACancelledOneLeft(t *testing.T) {
	r := newStreamRig(t, "")
	sub := must(r.js().PullSubscribe("s.a", "C", hawser.AckWait(time.Hour)))
	r.cancelledFetch(sub)
	r.store("s.a", 3, 4, 0)
	require.Equal(t, 3, must(sub.QueuedMsgs()))
	for _, want := range [][]int{{0, 1}, {2}, {3}} {
		require.Equal(t, want, numbers(must(sub.Fetch(2))))
	}
}

func TestUnsubscribeReportsKeptMessagesThatWillNotComeAgain(t *testing.T) {
	r := newStreamRig(t, "")
	sub := must(r.js().PullSubscribe("s.a", "C", hawser.AckNone()))
	r.cancelledFetch(sub)
	require.NoError(t, sub.Unsubscribe())
	require.ErrorContains(t, r.AwaitError(t, hawser.ErrSlowConsumer).Err, "3 came after")
}

func TestACancelledFetchIsServedNoMore(t *testing.T) {
	r := newStreamRig(t, "")
	js := r.js()
	sub := must(js.PullSubscribe("s.a", "C", hawser.AckWait(time.Hour)))
	ctx, cancel := context.WithCancel(testkit.Context(t))
	fetched := async(func() error { return errOf(sub.Fetch(1, hawser.Context(ctx))) })
	testkit.Eventually(t, "it waits", func() bool { return must(sub.ConsumerInfo()).NumWaiting == 1 })
	cancel()
	require.Equal(t, context.Canceled, testkit.Receive(t, fetched))
	r.Settle(t)
	r.store("s.a", 0, 1, 0)
	require.Equal(t, []int{0}, numbers(must(must(js.PullSubscribe("s.a", "C")).Fetch(1))))
}

func TestConcurrentFetchesGetEachMessageOnce(t *testing.T) {
	const count = 2000
	r := newStreamRig(t, "")
	r.store("s.a", 0, count, 0)
	sub := must(r.js().PullSubscribe("s.a", "C", hawser.AckWait(time.Hour)))
	var got testkit.Log[*hawser.Msg]
	var callers sync.WaitGroup
	for i := range 8 {
		callers.Go(func() {
			for sub.IsValid() {
				ctx, cancel := context.WithTimeout(t.Context(), time.Duration(1+i*i)*time.Millisecond)
				msgs, _ := sub.Fetch(1+i, hawser.Context(ctx)) // many run out of time
				for _, m := range msgs {
					got.Add(m)
				}
				cancel()
			}
		})
	}
	got.Await(t, count)
	require.NoError(t, sub.Unsubscribe())
	callers.Wait()
	require.Equal(t, span(0, count), slices.Sorted(slices.Values(numbers(got.All()))))
}

func TestShortFetchesLearnThatTheConsumerIsGone(t *testing.T) {
	r := newStreamRig(t, "")
	sub := must(r.js().PullSubscribe("s.a", "C"))
	r.api("CONSUMER.DELETE.S.C", "")
	var err error
	testkit.Eventually(t, "a fetch says so", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		_, err = sub.Fetch(1, hawser.Context(ctx))
		return err != context.DeadlineExceeded
	})
	require.Contains(t, []error{hawser.ErrConsumerDeleted, hawser.ErrNoResponders}, err) // the first from a 2.10 server
}

func TestAutoUnsubscribeCountsFetchedMessages(t *testing.T) {
	r := newStreamRig(t, "")
	r.store("s.a", 0, 9, 0)
	sub := must(r.js().PullSubscribe("s.a", "C"))
	require.NoError(t, sub.AutoUnsubscribe(5))
	require.Equal(t, span(0, 3), numbers(must(sub.Fetch(3))))
	require.Equal(t, span(3, 5), numbers(must(sub.Fetch(3))))
	require.ErrorIs(t, errOf(sub.Fetch(3)), hawser.ErrBadSubscription)
}

func TestFetchWaitsForMessagesThatCrossASlowLink(t *testing.T) {
	r := newStreamRig(t, "")
	r.store("s.a", 0, 10, 20<<10)
	sub := must(r.js().PullSubscribe("s.a", "C", hawser.AckWait(time.Hour)))
	r.proxy.Throttle(hawsertest.ToClient, 100<<10)
	require.Equal(t, span(0, 10), numbers(must(sub.Fetch(10, hawser.MaxWait(500*time.Millisecond)))))
	require.Empty(t, r.Finish(t))
}

func TestAForbiddenFetchIsReported(t *testing.T) {
	r := newStreamRig(t, "", permissions(`publish: {deny: "$JS.API.CONSUMER.MSG.NEXT.>"}`))
	require.Equal(t, hawser.ErrTimeout, errOf(must(r.js().PullSubscribe("s.a", "C")).Fetch(1, hawser.MaxWait(time.Millisecond))))
	require.ErrorContains(t, r.AwaitError(t, hawser.ErrPermissionViolation).Err, "MSG.NEXT")
}

func TestFetchBatchAddsToKeptMessages(t *testing.T) {
	r := newStreamRig(t, "")
	sub := must(r.js().PullSubscribe("s.a", "C", hawser.AckWait(time.Hour)))
	r.cancelledFetch(sub)
	r.store("s.a", 3, 9, 0)
	require.Equal(t, span(0, 5), numbers(take(t, must(sub.FetchBatch(5)).Messages(), 5)))
}

func TestKeptMessagesRespectPullMaxBytes(t *testing.T) {
	r := newStreamRig(t, "")
	sub := must(r.js().PullSubscribe("s.a", "C", hawser.AckWait(time.Hour)))
	r.cancelledFetch(sub)
	_, size, err := sub.Pending()
	require.NoError(t, err)
	require.Equal(t, span(0, 2), numbers(must(sub.Fetch(9, hawser.PullMaxBytes(size-1)))))
}

func TestKeptMessagesReachAFetchThatWaits(t *testing.T) {
	r := newStreamRig(t, "")
	sub := must(r.js().PullSubscribe("s.a", "C", hawser.AckNone()))
	awaitWaiting := func(n int) {
		testkit.Eventually(t, "they wait", func() bool { return must(sub.ConsumerInfo()).NumWaiting == n })
	}
	ctx, cancel := context.WithCancel(testkit.Context(t))
	first := async(func() error { return errOf(sub.Fetch(1, hawser.Context(ctx))) })
	awaitWaiting(1)
	second := must(sub.FetchBatch(1, hawser.MaxWait(time.Hour)))
	awaitWaiting(2)
	cancel()
	require.Equal(t, context.Canceled, testkit.Receive(t, first))
	r.store("s.a", 0, 1, 0)
	require.Equal(t, []int{0}, numbers(take(t, second.Messages(), 1)))
}

func TestFetchReturnsWhatAnAbandonedRequestBrings(t *testing.T) {
	r := newStreamRig(t, "")
	sub := must(r.js().PullSubscribe("s.a", "C", hawser.MaxDeliver(1)))
	awaitWaiting := func(n int) {
		testkit.Eventually(t, "they wait", func() bool { return must(sub.ConsumerInfo()).NumWaiting == n })
	}
	ctx, cancel := context.WithCancel(testkit.Context(t))
	first := async(func() error { return errOf(sub.Fetch(5, hawser.Context(ctx))) })
	awaitWaiting(1)
	cancel()
	require.Equal(t, context.Canceled, testkit.Receive(t, first))
	second := async(func() error { return errOf(sub.Fetch(5, hawser.MaxWait(time.Hour))) })
	awaitWaiting(2)
	r.store("s.a", 0, 1, 0)
	require.NoError(t, testkit.Receive(t, second))
}

func TestKeptMessagesCanBeFetchedDuringADrain(t *testing.T) {
	r := newStreamRig(t, "")
	sub := must(r.js().PullSubscribe("s.a", "C", hawser.AckNone()))
	r.cancelledFetch(sub)
	closed := sub.StatusChanged(hawser.SubscriptionClosed)
	require.NoError(t, sub.Drain())
	r.Settle(t)
	require.True(t, sub.IsDraining())
	require.Equal(t, span(0, 3), numbers(must(sub.Fetch(9))))
	require.Equal(t, hawser.SubscriptionClosed, testkit.Receive(t, closed))
	require.False(t, sub.IsValid())
	r.awaitConsumers(0)
}

func TestShutdownDoesNotWaitForKeptMessages(t *testing.T) {
	r := newStreamRig(t, "")
	r.cancelledFetch(must(r.js().PullSubscribe("s.a", "C", hawser.AckNone())))
	require.NoError(t, r.Shutdown(testkit.Context(t)))
	r.AwaitError(t, hawser.ErrSlowConsumer)
}

func TestCancelledFetchesLoseNothingWithoutAcks(t *testing.T) {
	const count = 3000
	r := newStreamRig(t, "")
	r.store("s.a", 0, count, 0)
	sub := must(r.js().PullSubscribe("s.a", "C", hawser.AckNone()))
	var got []*hawser.Msg
	for deadline := testkit.Context(t); len(got) < count && deadline.Err() == nil; {
		ctx, cancel := context.WithCancel(deadline)
		time.AfterFunc(time.Duration(len(got)%300)*time.Microsecond, cancel)
		msgs, _ := sub.Fetch(50, hawser.Context(ctx)) // many are cancelled
		got = append(got, msgs...)
	}
	require.Equal(t, span(0, count), numbers(got))
}

func TestFetchLearnsOfANewLimit(t *testing.T) {
	r := newStreamRig(t, "")
	js := r.js()
	r.store("s.a", 0, 5, 0)
	sub := must(js.PullSubscribe("s.a", "C"))
	cfg := must(js.ConsumerInfo("S", "C")).Config
	cfg.MaxRequestMaxBytes = 4096
	must(js.UpdateConsumer("S", &cfg))
	require.Equal(t, span(0, 5), numbers(must(sub.Fetch(5))))
}

func TestFetchAssumesLittleOfAConsumerThatItHasNotLookedUp(t *testing.T) {
	r := newStreamRig(t, "")
	js := r.js()
	for i := range 12 {
		r.store(fmt.Sprint("s.", i), i, i+1, 300<<10)
	}
	must(js.AddConsumer("S", &hawser.ConsumerConfig{
		Durable: "C", FilterSubject: "s.>", DeliverPolicy: hawser.DeliverLastPerSubjectPolicy,
		AckPolicy: hawser.AckExplicitPolicy, MaxRequestMaxBytes: 1 << 19,
	}))
	sub := must(js.PullSubscribe("", "", hawser.Bind("S", "C"), hawser.SkipConsumerLookup()))
	require.Equal(t, span(0, 12), numbers(take(t, must(sub.FetchBatch(12)).Messages(), 12)))
}

func TestAnyGoroutineMayFetchUntilTheHandlersHaveFinished(t *testing.T) {
	r := newStreamRig(t, "")
	r.store("s.a", 0, 1, 0)
	sub := must(r.js().PullSubscribe("s.a", "C"))
	entered, proceed := make(chan struct{}), make(chan struct{})
	must(r.Subscribe("go", func(*hawser.Msg) {
		close(entered)
		<-proceed
	}))
	require.NoError(t, r.Publish("go", nil))
	testkit.Receive(t, entered)
	require.NoError(t, r.Drain())
	require.Equal(t, []int{0}, numbers(must(sub.Fetch(1))))
	require.Equal(t, hawser.ErrConnectionDraining, errOf(r.js().PullSubscribe("s.a", "D")))
	waiting := must(sub.FetchBatch(1, hawser.MaxWait(time.Hour)))
	close(proceed)
	testkit.Receive(t, r.Closed)
	testkit.Receive(t, waiting.Done())
	require.Equal(t, hawser.ErrBadSubscription, waiting.Error())
	require.Empty(t, r.Finish(t))
}

func TestAFetchAfterDrainSaysThatTheSubscriptionIsClosed(t *testing.T) {
	r := newStreamRig(t, "")
	sub := must(r.js().PullSubscribe("s.a", "C"))
	r.proxy.Stall(hawsertest.ToClient) // so that the drain cannot end
	defer r.proxy.Resume()
	require.NoError(t, sub.Drain())
	for _, err := range []error{errOf(sub.Fetch(1)), errOf(sub.FetchBatch(1))} {
		require.ErrorIs(t, err, hawser.ErrSubscriptionClosed)
		require.ErrorIs(t, err, hawser.ErrBadSubscription)
	}
}
