package jetstream_test

import (
	"context"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

func (s *setting) pushConsumer() {
	must(s.admin.CreatePushConsumer(s.ctx, "ORDERS", jetstream.ConsumerConfig{Durable: "C", DeliverSubject: "to", AckWait: faceTimeout}))
}

// withheld returns the errors of async publishes that have reached a subscriber who does not answer.
func (s *setting) withheld(n int) (failed []<-chan error) {
	arrived := s.Record(s.t, "silent")
	for range n {
		failed = append(failed, s.publishAsync("silent"))
	}
	arrived.Await(s.t, n)
	return failed
}

func (s *setting) requireAllFail(failed []<-chan error, want error) {
	testkit.Receive(s.t, s.complete())
	require.Len(s.t, s.asyncFailed.All(), len(failed), "the handler runs first")
	for _, ch := range failed {
		require.Equal(s.t, want, testkit.Receive(s.t, ch))
		require.Empty(s.t, ch)
	}
}

var consumerCases = map[string]func(*testing.T, *setting){
	"Shutdown waits for handlers and their acks": func(t *testing.T, s *setting) {
		s.pushConsumer()
		s.store(0, 50, 0)
		var got testkit.Log[int]
		draining, before := s.StatusChanged(hawser.DRAINING_SUBS), s.Stats().InMsgs
		must(s.face.push(func(n int) {
			if n == 0 {
				<-draining
			}
			got.Add(n)
		}))
		testkit.Eventually(t, "all have arrived", func() bool { return s.Stats().InMsgs > before+50 })
		require.NoError(t, s.Shutdown(s.ctx))
		require.Equal(t, upTo(0, 50), got.All()[:50])
		testkit.Eventually(t, "all are acknowledged", func() bool {
			return must(s.admin.PushConsumer(s.ctx, "ORDERS", "C")).CachedInfo().AckFloor.Stream == 50
		})
	},
	"Shutdown with a stuck handler times out": func(t *testing.T, s *setting) {
		s.pushConsumer()
		s.store(0, 1, 0)
		ctx, cancel := context.WithCancel(s.ctx)
		entered := make(chan int, 10)
		must(s.face.push(func(n int) {
			entered <- n
			<-s.Closed
		}))
		testkit.Receive(t, entered)
		cancel()
		require.ErrorIs(t, s.Shutdown(ctx), hawser.ErrDrainTimeout)
	},
	"a push consumer resumes after a restart": func(t *testing.T, s *setting) {
		s.pushConsumer()
		var got testkit.Log[int]
		must(s.face.push(got.Add))
		s.restart()
		s.store(0, 3, 0)
		got.Until(t, func(ns []int) bool { return slices.Contains(ns, 0) && slices.Contains(ns, 2) })
	},
	"a push consumer that is gone after an outage is reported": func(t *testing.T, s *setting) {
		s.pushConsumer()
		must(s.face.push(func(int) {}))
		require.NoError(t, s.admin.DeleteConsumer(s.ctx, "ORDERS", "C"))
		s.proxy.Cut()
		s.Reports.Until(t, func(all []testkit.Report) bool {
			return slices.ContainsFunc(all, func(r testkit.Report) bool { return strings.HasSuffix(r.Err.Error(), "consumer deleted") })
		})
	},
	"a handler may stop its consumer, publish and shut down": func(t *testing.T, s *setting) {
		s.pushConsumer()
		stop, done := make(chan func(), 1), make(chan error, 1)
		stop <- must(s.face.push(func(int) {
			(<-stop)()
			s.publishAsync("orders.b")
			done <- s.Shutdown(s.ctx)
		}))
		s.store(0, 1, 0)
		require.NoError(t, testkit.Receive(t, done))
		testkit.Receive(t, s.Closed)
	},
	"fetches resume after a restart": func(t *testing.T, s *setting) {
		s.consumer(jetstream.ConsumerConfig{})
		fetch := s.puller()
		s.restart()
		s.store(0, 1, 0)
		testkit.Eventually(t, "the message is fetched", func() bool {
			got, _ := fetch(1, 0, faceBeat) // it fails until the link is back
			return len(got) == 1
		})
	},
	"a message over the limit in bytes is named": func(t *testing.T, s *setting) {
		s.consumer(jetstream.ConsumerConfig{})
		s.store(0, 1, 2000)
		pulls := s.pulls()
		require.Regexp(t, "(?i)exceeds max ?bytes", failure(s.puller()(5, 1000, testkit.Patience)))
		require.Len(t, pulls.All(), 1)
	},
	"a fetch whose link ends is an error": func(t *testing.T, s *setting) {
		s.consumer(jetstream.ConsumerConfig{})
		fetch, failed := s.puller(), make(chan error)
		go func() { failed <- failure(fetch(2, 0, testkit.Patience)) }()
		s.awaitWaiting(1)
		s.proxy.Cut()
		require.Equal(t, s.errDisconnected, testkit.Receive(t, failed))
		s.Reconnects.Await(t, 1)
		pulls := s.pulls()
		go func() { failed <- failure(fetch(2, 0, testkit.Patience)) }()
		pulls.Await(t, 1)
		s.Close()
		require.Equal(t, hawser.ErrConnectionClosed, testkit.Receive(t, failed))
	},
	"a fetch from a deleted consumer is an error": func(t *testing.T, s *setting) {
		s.consumer(jetstream.ConsumerConfig{})
		fetch := s.puller()
		require.NoError(t, s.admin.DeleteConsumer(s.ctx, "ORDERS", "C"))
		require.Error(t, failure(fetch(2, 0, faceBeat)))
	},
	"fetches leave nothing behind": func(t *testing.T, s *setting) {
		s.consumer(jetstream.ConsumerConfig{})
		s.store(0, 200, 0)
		var open atomic.Int64
		fetch := s.puller()
		s.proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool {
			open.Add(map[string]int64{"SUB": 1, "UNSUB": -1}[f.Op])
			return true
		})
		for i := range 200 {
			require.Equal(t, []int{i}, must(fetch(1, 0, testkit.Patience)))
		}
		require.NoError(t, s.Shutdown(s.ctx))
		require.Zero(t, open.Load())
	},
	"futures resolve without an ack": func(_ *testing.T, s *setting) { s.requireAllFail(s.withheld(3), s.errAsyncTimeout) },
	"futures resolve when the link ends": func(_ *testing.T, s *setting) {
		failed := s.withheld(3)
		s.proxy.Cut()
		s.requireAllFail(failed, hawser.ErrDisconnected)
	},
	"futures resolve on Close": func(_ *testing.T, s *setting) {
		failed := s.withheld(3)
		s.Close()
		s.requireAllFail(failed, hawser.ErrConnectionClosed)
	},
	"Shutdown returns the async publishes that fail": func(t *testing.T, s *setting) {
		s.withheld(3)
		var loss *hawser.LossError
		require.ErrorAs(t, s.Shutdown(s.ctx), &loss)
		require.Len(t, loss.Unconfirmed, 3)
	},
}

// readInOrder logs what an ordered read delivers.
func (s *setting) readInOrder(from jetstream.DeliverPolicy) (_ *tally, stop func()) {
	got := new(tally)
	return got, must(s.face.ordered(from, got.got.Add))
}

// failCreates swallows the next n requests for a consumer, and logs them.
func (s *setting) failCreates(n int) *testkit.Log[string] {
	log := new(testkit.Log[string])
	s.proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool {
		fails := strings.Contains(f.Subject, "CONSUMER.CREATE") && len(log.All()) < n
		if fails {
			log.Add(f.Subject)
		}
		return !fails
	})
	return log
}

var orderedCases = map[string]func(*testing.T, *setting){
	"an ordered read survives every fault": func(t *testing.T, s *setting) {
		got, _ := s.readInOrder(jetstream.DeliverAllPolicy)
		for i, fault := range []func(){func() { s.drop(5) }, func() { s.drop(39) }, s.proxy.Cut, s.restart} {
			fault()
			s.store(i*20, i*20+20, 0)
			got.expect(t, upTo(0, i*20+20))
		}
		require.NoError(t, s.Shutdown(s.ctx))
		s.awaitConsumers(0)
	},
	"a paused ordered handler misses nothing": func(t *testing.T, s *setting) {
		got, resume := new(tally), make(chan struct{})
		must(s.face.ordered(jetstream.DeliverAllPolicy, func(n int) {
			<-resume
			got.got.Add(n)
		}))
		s.store(0, 1000, 0)
		close(resume)
		got.expect(t, upTo(0, 1000))
	},
	"a stop that races a reset leaves no consumer": func(t *testing.T, s *setting) {
		for i := range 10 {
			_, stop := s.readInOrder(jetstream.DeliverAllPolicy)
			s.proxy.Cut()
			s.Reconnects.Await(t, i+1)
			stop()
		}
		s.awaitConsumers(0)
	},
	"a failed recreation is reported and retried": func(t *testing.T, s *setting) {
		got, _ := s.readInOrder(jetstream.DeliverAllPolicy)
		s.store(0, 3, 0)
		got.expect(t, upTo(0, 3))
		s.failCreates(1)
		s.restart()
		s.store(3, 6, 0)
		got.expect(t, upTo(0, 6))
		s.AwaitError(t, context.DeadlineExceeded)
	},
	"an ordered read stops while its server is dead": func(t *testing.T, s *setting) {
		_, stop := s.readInOrder(jetstream.DeliverAllPolicy)
		creates := s.failCreates(math.MaxInt)
		s.proxy.Cut()
		creates.Await(t, 1)
		require.NoError(t, s.server.Kill())
		stop()
		require.Empty(t, testkit.Matching(s.Finish(t), context.Canceled))
	},
	"last per subject survives a reset in its snapshot": func(t *testing.T, s *setting) {
		for i := range 15 {
			must(s.admin.Publish(s.ctx, "orders."+strconv.Itoa(i%5), []byte(strconv.Itoa(i))))
		}
		s.drop(12)
		got, _ := s.readInOrder(jetstream.DeliverLastPerSubjectPolicy)
		got.expect(t, upTo(10, 15))
	},
	"deliver new survives a reset before its first message": func(t *testing.T, s *setting) {
		s.store(0, 5, 0)
		got, _ := s.readInOrder(jetstream.DeliverNewPolicy)
		s.proxy.Refuse(true)
		s.proxy.Cut()
		s.store(5, 8, 0)
		s.proxy.Refuse(false)
		got.expect(t, upTo(5, 8))
	},
	"a replaced stream is reported and read": func(t *testing.T, s *setting) {
		got, _ := s.readInOrder(jetstream.DeliverAllPolicy)
		s.store(0, 100, 0)
		got.expect(t, upTo(0, 100))
		require.NoError(t, s.admin.DeleteStream(s.ctx, "ORDERS"))
		must(s.admin.CreateStream(s.ctx, orders()))
		s.store(100, 105, 0)
		got.expect(t, upTo(0, 105))
		s.AwaitError(t, hawser.ErrStreamReplaced)
	},
	"ordered consumers do not pile up": func(_ *testing.T, s *setting) {
		for range 100 {
			_, stop := s.readInOrder(jetstream.DeliverAllPolicy)
			stop()
		}
		s.awaitConsumers(0)
	},
	"deleted messages are no gap": func(t *testing.T, s *setting) {
		s.store(0, 5, 0)
		require.NoError(t, must(s.admin.Stream(s.ctx, "ORDERS")).DeleteMsg(s.ctx, 3))
		got, _ := s.readInOrder(jetstream.DeliverAllPolicy)
		got.expect(t, []int{0, 1, 3, 4})
		require.Empty(t, s.Finish(t))
	},
}
