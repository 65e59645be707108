package hawser_test

import (
	"context"
	"slices"
	"strings"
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
	for _, want := range [][]int{{0, 1}, {2}, {3}} {
		require.Equal(t, want, numbers(must(sub.Fetch(2))))
	}
}

func TestUnsubscribeReportsLeftoversThatWillNotComeAgain(t *testing.T) {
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

func TestFetchFailsAtOnceIfItIsForbidden(t *testing.T) {
	r := newStreamRig(t, "", permissions(`publish: {deny: "$JS.API.CONSUMER.MSG.NEXT.>"}`))
	err := errOf(must(r.js().PullSubscribe("s.a", "C")).Fetch(1))
	require.ErrorIs(t, err, hawser.ErrPermissionViolation)
	require.True(t, strings.Contains(err.Error(), "MSG.NEXT"), err)
}
