package jetstream_test

import (
	"context"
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

func TestPublishIsSafeToRepeatAfterALostAck(t *testing.T) {
	proxy := hawsertest.NewProxy(t, hawsertest.NewServer(t, hawsertest.JetStream()).URL())
	js := must(jetstream.New(connect(t, proxy.URL())))
	must(js.CreateStream(t.Context(), orders()))

	lost := proxy.DropNext(hawsertest.ToClient, func(f hawsertest.Frame) bool { return f.Op == "MSG" })
	go func() {
		<-lost
		proxy.Cut()
	}()
	_, err := js.Publish(t.Context(), "orders.new", nil, jetstream.WithMsgID("a"), jetstream.WithRetryAttempts(0))
	require.Same(t, hawser.ErrDisconnected, err)
	require.True(t, hawser.Retryable(err))

	ack := must(js.Publish(t.Context(), "orders.new", nil, jetstream.WithMsgID("a")))
	require.Equal(t, &jetstream.PubAck{Stream: "ORDERS", Sequence: 1, Duplicate: true}, ack)
}

func TestExpectations(t *testing.T) {
	js, _ := start(t)
	must(js.CreateStream(t.Context(), orders()))
	publish := func(subject string, opts ...jetstream.PublishOpt) error {
		_, err := js.Publish(t.Context(), subject, nil, opts...)
		return err
	}
	require.NoError(t, publish("orders.a", jetstream.WithExpectLastSequence(0), jetstream.WithMsgID("first")))

	requireCode(t, 10060, publish("orders.b", jetstream.WithExpectStream("OTHER")))
	requireCode(t, 10070, publish("orders.b", jetstream.WithExpectLastMsgID("other")))
	requireCode(t, 10071, publish("orders.b", jetstream.WithExpectLastSequence(0)))
	requireCode(t, 10071, publish("orders.a", jetstream.WithExpectLastSequencePerSubject(0)))

	require.NoError(t, publish("orders.b", jetstream.WithExpectStream("ORDERS"), jetstream.WithExpectLastMsgID("first"),
		jetstream.WithExpectLastSequence(1), jetstream.WithExpectLastSequencePerSubject(0)))
}

func TestPublishMsgLeavesItsArgumentAlone(t *testing.T) {
	js, _ := start(t)
	must(js.CreateStream(t.Context(), orders()))
	stored := must(js.Conn().SubscribeOrderedSync(t.Context(), hawser.OrderedConfig{Stream: "ORDERS"}))

	order := func() *hawser.Msg {
		return &hawser.Msg{Subject: "orders.new", Data: []byte("tea"), Header: hawser.Header{"Shop": {"a", "b"}, "Nats-Msg-Id": {"old"}}}
	}
	msg := order()
	must(js.PublishMsg(t.Context(), msg, jetstream.WithMsgID("new")))
	require.Equal(t, order(), msg)
	got := must(stored.NextMsg(10 * time.Second))
	require.Equal(t, hawser.Header{"Shop": {"a", "b"}, "Nats-Msg-Id": {"new"}}, got.Header)
	require.Equal(t, "tea", string(got.Data))

	bare := &hawser.Msg{Subject: "orders.new"}
	must(js.PublishMsg(t.Context(), bare, jetstream.WithMsgID("bare")))
	require.Nil(t, bare.Header)
}

func TestScheduledMessageIsDelivered(t *testing.T) {
	js, _ := start(t, hawsertest.Version("v2.15.3"))
	cfg := orders()
	cfg.AllowMsgSchedules, cfg.AllowMsgTTL = true, true
	must(js.CreateStream(t.Context(), cfg))
	due := must(js.Conn().SubscribeOrderedSync(t.Context(), hawser.OrderedConfig{Subjects: []string{"orders.due"}}))

	_, err := js.Publish(t.Context(), "orders.plan", nil, jetstream.WithScheduleAt(time.Now()))
	require.ErrorIs(t, err, jetstream.ErrScheduleTargetInvalid)
	must(js.Publish(t.Context(), "orders.plan", []byte("tea"),
		jetstream.WithScheduleAt(time.Now()), jetstream.WithScheduleTarget("orders.due"), jetstream.WithScheduleTTL(time.Hour)))
	got := must(due.NextMsg(10 * time.Second))
	require.Equal(t, "tea", string(got.Data))
	require.Equal(t, "orders.plan", got.Header.Get(jetstream.SchedulerHeader))
	require.Equal(t, "1h0m0s", got.Header.Get(jetstream.MsgTTLHeader))
}

func TestOptionsOnTheWire(t *testing.T) {
	nc := connect(t, hawsertest.NewServer(t, hawsertest.Version("v2.15.3")).URL())
	js := must(jetstream.New(nc))
	seen := make(chan hawser.Header, 1)
	must(nc.Subscribe("spy", func(m *hawser.Msg) {
		seen <- m.Header
		_ = m.Respond([]byte(`{"stream":"SPY","seq":1}`))
	}))
	expect := func(want hawser.Header, opts ...jetstream.PublishOpt) {
		t.Helper()
		must(js.Publish(t.Context(), "spy", nil, opts...))
		require.Equal(t, want, <-seen)
	}
	expect(nil, jetstream.WithMsgID(""), jetstream.WithMsgTTL(0), jetstream.WithExpectStream(""))
	expect(hawser.Header{"Nats-TTL": {"1m30s"}}, jetstream.WithMsgTTL(90*time.Second))
	expect(hawser.Header{"Nats-Expected-Last-Subject-Sequence": {"3"}, "Nats-Expected-Last-Subject-Sequence-Subject": {"a.*"}},
		jetstream.WithExpectLastSequenceForSubject(3, "a.*"))
	expect(hawser.Header{"Nats-Schedule": {"@at 2030-01-02T02:04:06Z"}},
		jetstream.WithScheduleAt(time.Date(2030, 1, 2, 3, 4, 5, 6, time.FixedZone("", 3600))))
	expect(hawser.Header{"Nats-Schedule": {"@every 1m0s"}, "Nats-Schedule-TTL": {"never"}, "Nats-Schedule-Source": {"a"}},
		jetstream.WithScheduleEvery(time.Minute), jetstream.WithScheduleTTLNever(), jetstream.WithScheduleSource("a"))
	expect(hawser.Header{"Nats-Schedule": {"@daily"}, "Nats-Schedule-Time-Zone": {"UTC"}, "Nats-Schedule-Rollup": {"sub"}},
		jetstream.WithScheduleCron(jetstream.ScheduleDaily), jetstream.WithScheduleTimeZone("UTC"), jetstream.WithScheduleRollup())
}

func TestBadPublishSendsNothing(t *testing.T) {
	nc := connect(t, hawsertest.NewServer(t).URL())
	js := must(jetstream.New(nc))
	for i, opt := range []jetstream.PublishOpt{
		jetstream.WithRetryAttempts(-1), jetstream.WithRetryWait(0), jetstream.WithExpectLastSequenceForSubject(1, ""),
		jetstream.WithScheduleEvery(time.Millisecond), jetstream.WithScheduleTTL(0), jetstream.WithScheduleCron(""),
		jetstream.WithScheduleTarget(""), jetstream.WithScheduleSource(""), jetstream.WithScheduleTimeZone(""),
		jetstream.WithStallWait(0),
	} {
		_, err := js.Publish(t.Context(), "orders.new", nil, opt)
		require.ErrorIs(t, err, jetstream.ErrInvalidOption, i)
		_, err = js.PublishAsync("orders.new", nil, opt)
		require.ErrorIs(t, err, jetstream.ErrInvalidOption, i)
	}
	_, err := js.Publish(t.Context(), "orders new", nil)
	require.Same(t, hawser.ErrBadSubject, err)
	_, err = js.PublishMsg(t.Context(), nil)
	require.Same(t, hawser.ErrInvalidMsg, err)
	var noContext context.Context
	_, err = js.Publish(noContext, "orders.new", nil)
	require.Same(t, hawser.ErrInvalidContext, err)
	_, err = js.Publish(t.Context(), "orders.new", nil, jetstream.WithStallWait(time.Second))
	require.EqualError(t, err, "nats: invalid jetstream option: stall wait cannot be set to sync publish")

	_, err = js.PublishAsync("orders new", nil)
	require.Same(t, hawser.ErrBadSubject, err)
	_, err = js.PublishAsync("orders.new", make([]byte, nc.MaxPayload()+1))
	require.Same(t, hawser.ErrMaxPayload, err)
	_, err = js.PublishMsgAsync(nil)
	require.Same(t, hawser.ErrInvalidMsg, err)
	_, err = js.PublishMsgAsync(&hawser.Msg{Subject: "orders.new", Reply: "mine"})
	require.Same(t, jetstream.ErrAsyncPublishReplySubjectSet, err)
	_, err = jetstream.New(nc, jetstream.WithPublishAsyncMaxPending(0))
	require.ErrorIs(t, err, jetstream.ErrInvalidOption)
	requireWindowEmpty(t, js)
	require.Zero(t, nc.Stats().OutMsgs)
}

func TestPublishRetriesWhileNoStreamListens(t *testing.T) {
	direct, server := start(t)
	proxy := hawsertest.NewProxy(t, server.URL())
	js := must(jetstream.New(connect(t, proxy.URL())))
	var attempts atomic.Int32
	proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool {
		if f.Subject == "orders.new" && attempts.Add(1) == 6 {
			must(direct.CreateStream(t.Context(), orders()))
		}
		return true
	})
	soon := jetstream.WithRetryWait(time.Millisecond)

	_, err := js.Publish(t.Context(), "orders.new", nil, soon)
	require.Same(t, jetstream.ErrNoStreamResponse, err)
	require.EqualValues(t, 1+jetstream.DefaultPubRetryAttempts, attempts.Load())

	_, err = js.Publish(t.Context(), "orders.new", nil, jetstream.WithRetryAttempts(0))
	require.Same(t, jetstream.ErrNoStreamResponse, err)
	require.EqualValues(t, 4, attempts.Load())

	require.EqualValues(t, 1, must(js.Publish(t.Context(), "orders.new", nil, soon)).Sequence)
	require.EqualValues(t, 6, attempts.Load())
}

func TestPauseBetweenRetriesEndsOnCancelAndOnClose(t *testing.T) {
	nc := connect(t, hawsertest.NewServer(t).URL())
	js := must(jetstream.New(nc, jetstream.WithDefaultTimeout(time.Hour)))
	interrupt := func(ctx context.Context, stop func()) error {
		received := nc.Stats().InMsgs
		result := make(chan error, 1)
		go func() {
			_, err := js.Publish(ctx, "nowhere", nil, jetstream.WithRetryWait(time.Hour))
			result <- err
		}()
		for nc.Stats().InMsgs == received { // until "no responders" has come
			require.NoError(t, nc.Flush())
		}
		stop()
		return <-result
	}
	ctx, cancel := context.WithCancel(t.Context())
	require.Equal(t, context.Canceled, interrupt(ctx, cancel))
	require.Same(t, hawser.ErrConnectionClosed, interrupt(t.Context(), nc.Close))
}

// It takes a server before 2.11.7 to fail this.
func TestExpectationIsCheckedWhateverOtherHeadersSay(t *testing.T) {
	t.Parallel()
	js, _ := start(t)
	must(js.CreateStream(t.Context(), orders()))
	const key = jetstream.ExpectedLastSubjSeqHeader
	msg := &hawser.Msg{Subject: "orders.a", Header: hawser.Header{
		"X-" + key: {"1"}, "Note": {"see " + key}, jetstream.ExpectedLastSubjSeqSubjHeader: {"orders.*"},
	}}
	for i := range 50 {
		requireCode(t, jetstream.JSErrCodeStreamWrongLastSequence, errorOf(js.PublishMsg(t.Context(), msg,
			jetstream.WithExpectLastSequencePerSubject(9), jetstream.WithMsgID(key+strconv.Itoa(i)))))
	}
}

func TestDuplicateOfAMessageThatIsNotStoredIsNoAck(t *testing.T) {
	t.Parallel()
	nc := testkit.Connect(t, hawsertest.NewServer(t).URL())
	_, err := nc.Subscribe("orders", func(m *hawser.Msg) { _ = m.Respond([]byte(`{"stream":"S","seq":0,"duplicate": true}`)) })
	require.NoError(t, err)
	js, err := jetstream.New(nc.Conn)
	require.NoError(t, err)
	_, err = js.Publish(t.Context(), "orders", nil, jetstream.WithMsgID("1"), jetstream.WithRetryAttempts(1))
	require.ErrorContains(t, err, "in process")
	require.True(t, hawser.Retryable(err))
}
