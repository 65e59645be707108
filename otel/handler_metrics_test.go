package otel_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
	"github.com/hawser/hawser/otel"
)

func newReader() (sdkmetric.Reader, otel.MetricsOption) {
	reader := sdkmetric.NewManualReader()
	return reader, otel.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)))
}

func TestSendsAreCountedAndTimed(t *testing.T) {
	reader, provider := newReader()
	ctx, js, _ := withStream(t, otel.HandlerMetrics(provider, otel.WithMetricSubjects("s.*")))
	must(js.Publish(ctx, "s.a", nil))
	_, err := js.Publish(ctx, "s.b", nil, jetstream.WithExpectLastSequence(9))
	require.Error(t, err)
	require.NoError(t, js.Conn().PublishContext(ctx, hawser.NewMsg("other")))
	for _, name := range []string{"messaging.client.sent.messages ", "messaging.client.operation.duration "} {
		require.Subset(t, totals(t, reader, "messaging.operation.name"), map[string]float64{name + "request": 2, name + "publish": 1})
		require.Subset(t, totals(t, reader, "messaging.operation.type"), map[string]float64{name + "send": 3})
		require.Subset(t, totals(t, reader, "messaging.destination.template"), map[string]float64{name + "s.*": 2, name: 1})
		require.Subset(t, totals(t, reader, "error.type"), map[string]float64{name + "10071": 1, name: 2})
	}
	_, err = otel.Metrics(js.Conn(), otel.WithMetricSubjects("s.*"))
	require.ErrorIs(t, err, hawser.ErrInvalidArg)
}

func TestMetricsNameTheServerOfThePresentLink(t *testing.T) {
	t.Parallel()
	reader, provider := newReader()
	server := hawsertest.NewServer(t, hawsertest.UserInfo("user", "secret"))
	first := hawsertest.NewProxy(t, server.URL())
	urls := "user:secret@" + first.Addr() + ",user:secret@" + strings.Replace(server.Addr(), "127.0.0.1", "localhost", 1)
	nc := testkit.Connect(t, urls, hawser.DontRandomize(), otel.HandlerMetrics(provider))
	must(nc.Handle("a", func(_ context.Context, m *hawser.Msg) error { return m.Respond(nil) }))
	must(nc.RequestWithContext(t.Context(), "a", nil))
	first.Close()
	nc.Reconnects.Await(t, 1)
	must(nc.RequestWithContext(t.Context(), "a", nil))
	require.Subset(t, totals(t, reader, "server.address"), map[string]float64{
		"messaging.client.sent.messages 127.0.0.1": 1, "messaging.client.consumed.messages 127.0.0.1": 1,
		"messaging.client.sent.messages localhost": 1, "messaging.client.consumed.messages localhost": 1,
	})
	unregister := must(otel.Metrics(nc.Conn, provider))
	require.Contains(t, totals(t, reader, "server.address"), "hawser.connection.rtt localhost")
	require.NoError(t, unregister())
}

func TestRedrivesAreCountedByOutcome(t *testing.T) {
	reader, provider := newReader()
	ctx, js, stream := withStream(t, otel.HandlerMetrics(provider))
	must(js.Publish(ctx, "s.a", nil))
	var calls atomic.Int32
	givenUp := make(chan struct{}, 3)
	must(jetstream.Work(must(stream.CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: "C", FilterSubject: "s.a"})), func(context.Context, *hawser.Msg) error {
		if calls.Add(1) < 3 {
			return &hawser.ServiceError{Code: 409}
		}
		return nil
	}, jetstream.WorkDeadLetter("s.dead", 1), jetstream.WorkOnLastFailure(func(context.Context, *hawser.Msg, error) { givenUp <- struct{}{} })))
	testkit.Receive(t, givenUp)
	_, err := jetstream.Redrive(ctx, js, "S", "s.dead")
	require.Error(t, err)
	require.Equal(t, 1, must(jetstream.Redrive(ctx, js, "S", "s.dead")))
	require.Subset(t, totals(t, reader, "error.type"), map[string]float64{"hawser.messages.redriven 409": 1, "hawser.messages.redriven ": 1})
	byConsumer := totals(t, reader, "messaging.consumer.group.name")
	require.Subset(t, byConsumer, map[string]float64{"hawser.messages.redriven C": 2, "messaging.client.sent.messages ": 2})
	require.NotContains(t, byConsumer, "hawser.messages.redelivered C")
}

func TestAStallIsCountedBesideAnErrorHandlerThatIsSetLater(t *testing.T) {
	reader, provider := newReader()
	ctx, js, stream := withStream(t, otel.HandlerMetrics(provider))
	var stalls testkit.Log[*jetstream.StallError]
	js.Conn().SetErrorHandler(func(_ *hawser.Conn, _ *hawser.Subscription, err error) {
		if stall, ok := errors.AsType[*jetstream.StallError](err); ok {
			stalls.Add(stall)
		}
	})
	must(js.Publish(ctx, "s.a", nil))
	must(js.Publish(ctx, "s.a", nil))
	consumer := must(stream.CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: "C", MaxAckPending: 1, AckWait: time.Second}))
	defer must(consumer.Consume(func(jetstream.Msg) {})).Stop()
	stalls.Await(t, 1)
	require.EqualValues(t, 1, totals(t, reader, "messaging.consumer.group.name")["hawser.consumer.stalls C"])
	require.EqualValues(t, 1, totals(t, reader, "messaging.nats.stream.name")["hawser.consumer.stalls S"])
	require.EqualValues(t, 1, totals(t, reader, "messaging.nats.stall.reason")["hawser.consumer.stalls max_ack_pending"])
}

func TestSpansHaveABatchsCountAndOnRequestTheBodySize(t *testing.T) {
	t.Parallel()
	spans, tracing := recordedTracing(otel.WithBodySize())
	server := hawsertest.NewServer(t, hawsertest.JetStream())
	ctx, js := testkit.Context(t), must(jetstream.New(testkit.Connect(t, server.URL(), tracing).Conn))
	require.NoError(t, js.Conn().PublishContext(ctx, &hawser.Msg{Subject: "a", Data: []byte("123")}))
	require.Equal(t, "3", attributes(spans.Ended()[0])["messaging.message.body.size"])

	_, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: "S", Subjects: []string{"s.*"}, AllowAtomicPublish: true})
	if !server.AtLeast("2.12") {
		require.ErrorIs(t, err, errors.ErrUnsupported)
		return
	}
	must(jetstream.PublishBatch(ctx, js, []*hawser.Msg{{Subject: "s.a"}, {Subject: "s.b"}, {Subject: "s.c"}}))
	var counts []string
	for _, span := range spans.Ended() {
		counts = append(counts, attributes(span)["messaging.batch.message_count"])
	}
	require.Equal(t, []string{"", "", "", "3"}, counts)
}
