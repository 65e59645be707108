package jetstream_test

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/internal/wait"
	"github.com/hawser/hawser/jetstream"
)

// asyncRig is a publisher behind a proxy, and a server with the stream ORDERS.
type asyncRig struct {
	jetstream.JetStream
	conn   *testkit.Client
	proxy  *hawsertest.Proxy
	direct jetstream.JetStream
}

func newAsyncRig(t *testing.T, opts ...jetstream.JetStreamOpt) *asyncRig {
	t.Helper()
	direct, server := start(t)
	must(direct.CreateStream(t.Context(), orders()))
	proxy := hawsertest.NewProxy(t, server.URL())
	conn := testkit.Connect(t, proxy.URL())
	return &asyncRig{must(jetstream.New(conn.Conn, opts...)), conn, proxy, direct}
}

func (r *asyncRig) withholdAcks() {
	r.proxy.Filter(hawsertest.ToClient, func(f hawsertest.Frame) bool { return f.Op != "MSG" })
}

// publishUnheard returns a future that waits for its retry.
func (r *asyncRig) publishUnheard(t *testing.T, wait time.Duration) jetstream.PubAckFuture {
	t.Helper()
	f := must(r.PublishAsync("unheard", nil, jetstream.WithRetryWait(wait), jetstream.WithRetryAttempts(1_000_000)))
	require.NoError(t, r.conn.Flush()) // "no responders" comes ahead of the PONG
	return f
}

// awaitFuture also checks that f yields nothing more.
func awaitFuture(t *testing.T, f jetstream.PubAckFuture) (ack *jetstream.PubAck, err error) {
	t.Helper()
	select {
	case ack = <-f.Ok():
	case err = <-f.Err():
	case <-time.After(testkit.Patience):
		t.Fatal("the future did not resolve")
	}
	require.Empty(t, f.Ok())
	require.Empty(t, f.Err())
	return ack, err
}

func futureError(t *testing.T, f jetstream.PubAckFuture) error {
	t.Helper()
	_, err := awaitFuture(t, f)
	return err
}

func requireWindowEmpty(t *testing.T, js jetstream.JetStream) {
	t.Helper()
	require.Zero(t, js.PublishAsyncPending())
	require.True(t, wait.IsClosed(js.PublishAsyncComplete()))
}

func TestAsyncAcksReachFuturesAndHandlerInOrder(t *testing.T) {
	const count = 2000
	var handled []uint64 // unguarded: handlers run one at a time
	js := newAsyncRig(t, jetstream.WithPublishAsyncMaxPending(64),
		jetstream.WithPublishAsyncAckHandler(func(_ jetstream.JetStream, m *hawser.Msg, ack *jetstream.PubAck) {
			assert.Equal(t, strconv.FormatUint(ack.Sequence, 10), string(m.Data))
			handled = append(handled, ack.Sequence)
		}))
	var futures []jetstream.PubAckFuture
	for i := range count {
		futures = append(futures, must(js.PublishAsync("orders.new", []byte(strconv.Itoa(i+1)), jetstream.WithStallWait(testkit.Patience))))
		require.LessOrEqual(t, js.PublishAsyncPending(), 64)
	}
	testkit.Receive(t, js.PublishAsyncComplete())
	require.Len(t, handled, count)
	require.IsIncreasing(t, handled)
	for i, f := range futures {
		require.Equal(t, &jetstream.PubAck{Stream: "ORDERS", Sequence: uint64(i + 1)}, must(awaitFuture(t, f)))
	}
	require.Empty(t, js.conn.Finish(t))
}

func TestAsyncDedupeAndExpectations(t *testing.T) {
	js := newAsyncRig(t)
	msg := &hawser.Msg{Subject: "orders.new", Data: []byte("tea")}
	first := must(js.PublishMsgAsync(msg, jetstream.WithMsgID("a"), jetstream.WithExpectStream("ORDERS")))
	require.False(t, must(awaitFuture(t, first)).Duplicate)
	require.Nil(t, msg.Header)

	again := must(js.PublishMsgAsync(first.Msg()))
	require.Same(t, first.Msg(), again.Msg())
	require.Equal(t, &jetstream.PubAck{Stream: "ORDERS", Sequence: 1, Duplicate: true}, must(awaitFuture(t, again)))

	requireCode(t, 10071, futureError(t, must(js.PublishMsgAsync(msg, jetstream.WithExpectLastSequence(0)))))
	must(js.conn.Subscribe("junk", func(m *hawser.Msg) { _ = m.Respond([]byte("junk")) }))
	require.Same(t, jetstream.ErrInvalidJSAck, futureError(t, must(js.PublishAsync("junk", nil))))
}

func TestAsyncRetriesWhileNoStreamListens(t *testing.T) {
	js := newAsyncRig(t)
	var attempts testkit.Log[string]
	js.proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool {
		if f.Subject == "late" {
			attempts.Add(string(f.Header) + string(f.Data))
			if len(attempts.All()) == 6 {
				must(js.direct.CreateStream(t.Context(), jetstream.StreamConfig{Name: "LATE", Subjects: []string{"late"}}))
			}
		}
		return true
	})
	publish := func() jetstream.PubAckFuture {
		return must(js.PublishAsync("late", []byte("tea"), jetstream.WithMsgID("a"), jetstream.WithRetryWait(time.Millisecond)))
	}
	require.Same(t, jetstream.ErrNoStreamResponse, futureError(t, publish()))
	require.Len(t, attempts.All(), 1+jetstream.DefaultPubRetryAttempts)
	require.Equal(t, "LATE", must(awaitFuture(t, publish())).Stream)
	for _, sent := range attempts.Await(t, 6) {
		require.Equal(t, "NATS/1.0\r\nNats-Msg-Id: a\r\n\r\ntea", sent)
	}
}

func TestAsyncFuturesResolveOnceWithoutAnAck(t *testing.T) {
	for name, tc := range map[string]struct {
		timeout time.Duration
		end     func(*asyncRig)
		want    error
	}{
		"timeout":    {50 * time.Millisecond, func(*asyncRig) {}, jetstream.ErrAsyncPublishTimeout},
		"disconnect": {-1, func(r *asyncRig) { r.proxy.Cut() }, hawser.ErrDisconnected},
		"close":      {-1, func(r *asyncRig) { r.conn.Close() }, hawser.ErrConnectionClosed},
		"cleanup":    {-1, func(r *asyncRig) { r.CleanupPublisher() }, jetstream.ErrJetStreamPublisherClosed},
	} {
		t.Run(name, func(t *testing.T) {
			const count = 10
			var failed testkit.Log[*hawser.Msg]
			proceed := make(chan struct{})
			js := newAsyncRig(t, jetstream.WithPublishAsyncTimeout(tc.timeout),
				jetstream.WithPublishAsyncErrHandler(func(_ jetstream.JetStream, m *hawser.Msg, err error) {
					assert.Same(t, tc.want, err)
					<-proceed
					failed.Add(m)
				}))
			js.withholdAcks()
			var futures []jetstream.PubAckFuture
			var sent []*hawser.Msg
			for i := range count {
				f := must(js.PublishAsync("orders.new", []byte{byte(i)}))
				futures, sent = append(futures, f), append(sent, f.Msg())
			}
			require.NoError(t, js.conn.Flush())
			complete := js.PublishAsyncComplete()

			tc.end(js)
			for _, f := range futures {
				require.Same(t, tc.want, futureError(t, f))
			}
			require.Zero(t, js.PublishAsyncPending())
			require.False(t, wait.IsClosed(complete), "the handlers have not returned")
			close(proceed)
			testkit.Receive(t, complete)
			require.ElementsMatch(t, sent, failed.All())

			require.Empty(t, testkit.OfType[*jetstream.AsyncPublishError](js.conn.Finish(t)))
			requireWindowEmpty(t, js)
			require.Len(t, failed.All(), count)
		})
	}
}

func TestAsyncWindowStallsAndIsUsableAfterCleanup(t *testing.T) {
	js := newAsyncRig(t, jetstream.WithPublishAsyncMaxPending(2))
	js.withholdAcks()
	paused := js.publishUnheard(t, time.Hour)
	unacked := must(js.PublishAsync("orders.new", nil))
	_, err := js.PublishAsync("orders.new", nil, jetstream.WithStallWait(time.Millisecond))
	require.Same(t, jetstream.ErrTooManyStalledMsgs, err)
	require.Equal(t, 2, js.PublishAsyncPending())
	require.NoError(t, js.conn.Flush()) // the clean-up withdraws what has yet to be sent

	js.CleanupPublisher()
	requireWindowEmpty(t, js)
	require.Same(t, jetstream.ErrJetStreamPublisherClosed, futureError(t, paused))
	require.Same(t, jetstream.ErrJetStreamPublisherClosed, futureError(t, unacked))
	js.proxy.Filter(hawsertest.ToClient, nil)
	require.EqualValues(t, 2, must(awaitFuture(t, must(js.PublishAsync("orders.new", nil)))).Sequence)
}

func TestAsyncPublishInAnOutageIsSentUnlessItTimesOut(t *testing.T) {
	js := newAsyncRig(t)
	hasty := must(jetstream.New(js.Conn(), jetstream.WithPublishAsyncTimeout(time.Millisecond)))
	js.proxy.Refuse(true)
	js.proxy.Cut()
	js.conn.Disconnects.Await(t, 1)

	require.Same(t, jetstream.ErrAsyncPublishTimeout, futureError(t, must(hasty.PublishAsync("orders.new", nil))))
	patient := must(js.PublishAsync("orders.new", nil))
	js.proxy.Refuse(false)
	require.EqualValues(t, 1, must(awaitFuture(t, patient)).Sequence)
}

func TestAsyncOverloadIsARetryableRefusal(t *testing.T) {
	server := hawsertest.NewServer(t, hawsertest.JetStream())
	if !server.AtLeast("2.11") {
		t.Skip("the queue of a stream is bounded from server 2.11")
	}
	server = hawsertest.NewServer(t, hawsertest.Config("jetstream { max_buffered_msgs: 1 }"))
	var failures testkit.Log[error]
	js := must(jetstream.New(connect(t, server.URL()),
		jetstream.WithPublishAsyncErrHandler(func(_ jetstream.JetStream, _ *hawser.Msg, err error) { failures.Add(err) })))
	must(js.CreateStream(t.Context(), orders()))
	testkit.Eventually(t, "a burst overflows the stream's queue", func() bool {
		for range 1000 {
			must(js.PublishAsync("orders.new", nil))
		}
		testkit.Receive(t, js.PublishAsyncComplete())
		return len(failures.All()) > 0
	})
	for _, err := range failures.All() {
		requireCode(t, 10167, err)
		require.True(t, hawser.Retryable(err))
	}
}

func TestAsyncFailureThatNobodyAwaitsIsReported(t *testing.T) {
	js := newAsyncRig(t)
	refused := must(js.PublishAsync("orders.refused", nil, jetstream.WithExpectStream("OTHER")))
	report := testkit.AwaitType[*jetstream.AsyncPublishError](t, js.conn)
	require.Same(t, refused.Msg(), report.Msg)
	require.ErrorContains(t, report, `"orders.refused"`)
	requireCode(t, 10060, report)
	require.Same(t, report.Err, futureError(t, refused))

	js.withholdAcks()
	paused := js.publishUnheard(t, time.Hour)
	must(js.PublishAsync("orders.ignored", nil))
	must(js.PublishAsync("orders.hopeful", nil)).Ok()
	must(js.PublishAsync("orders.awaited", nil)).Err()
	var subjects []string
	for _, e := range testkit.OfType[*jetstream.AsyncPublishError](testkit.Matching(js.conn.Finish(t), hawser.ErrConnectionClosed)) {
		subjects = append(subjects, e.Subject)
	}
	require.ElementsMatch(t, []string{"unheard", "orders.ignored", "orders.hopeful"}, subjects)
	require.Same(t, hawser.ErrConnectionClosed, futureError(t, paused))
}

func TestAsyncHandlerPublishesIntoAContestedWindow(t *testing.T) {
	const publishers, each = 4, 100
	var stored atomic.Int32
	patient := jetstream.WithStallWait(testkit.Patience)
	js := newAsyncRig(t, jetstream.WithPublishAsyncMaxPending(2),
		jetstream.WithPublishAsyncAckHandler(func(jetstream.JetStream, *hawser.Msg, *jetstream.PubAck) { stored.Add(1) }),
		jetstream.WithPublishAsyncErrHandler(func(js jetstream.JetStream, _ *hawser.Msg, _ error) {
			_, err := js.PublishAsync("orders.new", nil, patient)
			assert.NoError(t, err)
			assert.LessOrEqual(t, js.PublishAsyncPending(), 2)
		}))
	var wg sync.WaitGroup
	for range publishers {
		wg.Go(func() {
			for range each {
				must(js.PublishAsync("orders.new", nil, patient, jetstream.WithExpectStream("OTHER")))
			}
		})
	}
	wg.Wait()
	testkit.Receive(t, js.PublishAsyncComplete())
	require.EqualValues(t, publishers*each, stored.Load())
}

func TestAsyncQueueBehindAStuckHandlerIsBounded(t *testing.T) {
	const limit = 3
	accepted, proceed := make(chan int, 1), make(chan struct{})
	var flood func()
	js := newAsyncRig(t, jetstream.WithPublishAsyncMaxPending(limit),
		jetstream.WithPublishAsyncAckHandler(func(jetstream.JetStream, *hawser.Msg, *jetstream.PubAck) { flood() }))
	fill := func() (count int) {
		for ; count < 100; count++ {
			f, err := js.PublishAsync("orders.new", nil, jetstream.WithStallWait(time.Millisecond))
			if err != nil {
				assert.Same(t, jetstream.ErrTooManyStalledMsgs, err)
				break
			}
			<-f.Ok()
		}
		return count
	}
	flood = sync.OnceFunc(func() {
		<-proceed
		accepted <- fill()
	})
	require.Equal(t, limit, fill())
	close(proceed)
	require.Equal(t, limit, testkit.Receive(t, accepted), "the reserve for handlers")
	testkit.Receive(t, js.PublishAsyncComplete())
}

func TestShutdownWaitsForAsyncRetriesAndHandlers(t *testing.T) {
	entered, proceed := make(chan struct{}), make(chan struct{})
	js := newAsyncRig(t, jetstream.WithPublishAsyncAckHandler(func(js jetstream.JetStream, _ *hawser.Msg, _ *jetstream.PubAck) {
		close(entered)
		<-proceed
		assert.False(t, js.Conn().IsClosed())
	}))
	f := js.publishUnheard(t, 5*time.Millisecond)
	result := make(chan error, 1)
	go func() { result <- js.conn.Shutdown(testkit.Context(t)) }()
	testkit.Eventually(t, "publishing is refused", func() bool { return js.conn.Publish("probe", nil) != nil })
	_, err := js.PublishAsync("orders.new", nil)
	require.Same(t, hawser.ErrConnectionDraining, err)

	must(js.direct.CreateStream(t.Context(), jetstream.StreamConfig{Name: "LATE", Subjects: []string{"unheard"}}))
	require.Equal(t, "LATE", must(awaitFuture(t, f)).Stream)
	testkit.Receive(t, entered)
	require.NoError(t, js.conn.Flush())
	close(proceed)
	require.NoError(t, testkit.Receive(t, result))
	requireWindowEmpty(t, js)
}

func TestShutdownThatGivesUpEndsAsyncRetries(t *testing.T) {
	js := newAsyncRig(t)
	f := js.publishUnheard(t, time.Hour)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, js.conn.Shutdown(ctx), hawser.ErrDrainTimeout)
	require.Same(t, hawser.ErrConnectionClosed, futureError(t, f))
	_, err := js.PublishAsync("orders.new", nil)
	require.Same(t, hawser.ErrConnectionClosed, err)
}

func TestAsyncHandlerMayShutDown(t *testing.T) {
	result := make(chan error, 1)
	js := newAsyncRig(t, jetstream.WithPublishAsyncAckHandler(func(js jetstream.JetStream, _ *hawser.Msg, _ *jetstream.PubAck) {
		result <- js.Conn().Shutdown(testkit.Context(t))
	}))
	must(js.PublishAsync("orders.new", nil))
	require.NoError(t, testkit.Receive(t, result))
	testkit.Receive(t, js.conn.Closed)
	require.Empty(t, js.conn.Reports.All())
}

func TestAsyncResultsAddUpWhenEndingsRace(t *testing.T) {
	var acks, failures, accepted atomic.Int32
	js := newAsyncRig(t, jetstream.WithPublishAsyncMaxPending(16), jetstream.WithPublishAsyncTimeout(time.Millisecond),
		jetstream.WithPublishAsyncAckHandler(func(jetstream.JetStream, *hawser.Msg, *jetstream.PubAck) { acks.Add(1) }),
		jetstream.WithPublishAsyncErrHandler(func(jetstream.JetStream, *hawser.Msg, error) { failures.Add(1) }))
	var futures testkit.Log[jetstream.PubAckFuture]
	var wg sync.WaitGroup
	for _, subject := range []string{"orders.a", "orders.b", "unheard"} {
		wg.Go(func() {
			for {
				f, err := js.PublishAsync(subject, nil, jetstream.WithRetryWait(time.Microsecond), jetstream.WithStallWait(testkit.Patience))
				if errors.Is(err, hawser.ErrConnectionClosed) || !assert.NoError(t, err) {
					return
				}
				futures.Add(f)
				switch n := accepted.Add(1); {
				case n == 3000:
					js.conn.Close()
				case n%1000 == 500:
					js.proxy.Cut()
				case n%50 == 0:
					js.CleanupPublisher()
				}
			}
		})
	}
	wg.Wait()
	testkit.Receive(t, js.PublishAsyncComplete())
	for _, f := range futures.All() {
		if futureError(t, f) == nil {
			acks.Add(-1)
		} else {
			failures.Add(-1)
		}
	}
	require.Zero(t, acks.Load())
	require.Zero(t, failures.Load())
}
