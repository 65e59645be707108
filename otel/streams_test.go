package otel_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
	"github.com/hawser/hawser/otel"
)

// withStream returns a client of the stream S on "s.*".
func withStream(t *testing.T, opts ...hawser.Option) (context.Context, jetstream.JetStream, jetstream.Stream) {
	t.Parallel()
	ctx, js := testkit.Context(t), must(jetstream.New(testkit.Connect(t, hawsertest.NewServer(t, hawsertest.JetStream()).URL(), opts...).Conn))
	return ctx, js, must(js.CreateStream(ctx, jetstream.StreamConfig{Name: "S", Subjects: []string{"s.*"}}))
}

func recordedTracing(opts ...otel.TracingOption) (*tracetest.SpanRecorder, hawser.Option) {
	spans := tracetest.NewSpanRecorder()
	return spans, otel.Tracing(append(opts, otel.WithTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))))...)
}

func TestAWriteThatIsRefusedHasAFailedSpan(t *testing.T) {
	spans, tracing := recordedTracing()
	ctx, js, _ := withStream(t, tracing)
	kv := must(js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "B"}))
	_, err := js.Publish(ctx, "s.a", nil, jetstream.WithExpectLastSequence(9))
	require.ErrorContains(t, err, "wrong last sequence")
	_, err = kv.Update(ctx, "k", nil, 9)
	require.ErrorIs(t, err, jetstream.ErrKeyRevisionMismatch)
	require.Len(t, spans.Ended(), 2)
	for _, span := range spans.Ended() {
		require.Equal(t, codes.Error, span.Status().Code)
		require.Contains(t, span.Attributes(), attribute.String("error.type", "10071"))
	}
}

func TestBucketsGetNoHeadersUnlessAskedFor(t *testing.T) {
	for name, opt := range map[string]otel.TracingOption{"default": nil, "asked for": otel.WithBucketHeaders()} {
		t.Run(name, func(t *testing.T) {
			spans, tracing := recordedTracing(opt)
			ctx, js, _ := withStream(t, tracing)
			_, err := must(js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "B", MaxValueSize: 64})).PutString(ctx, "k", "hello")
			require.Equal(t, opt == nil, err == nil, err)
			require.Len(t, spans.Ended(), 1)
			must(must(js.CreateObjectStore(ctx, jetstream.ObjectStoreConfig{Bucket: "O"})).PutString(ctx, "o", "hello"))
			info := must(must(js.Stream(ctx, "OBJ_O")).GetLastMsgForSubject(ctx, "$O.O.M.>"))
			require.Equal(t, opt == nil, info.Header.Get("traceparent") == "")
		})
	}
}

func TestADeadLetterCarriesTheTraceOn(t *testing.T) {
	spans, tracing := recordedTracing()
	ctx, js, stream := withStream(t, tracing)
	must(js.Publish(ctx, "s.a", nil))
	must(jetstream.Work(must(stream.CreateConsumer(ctx, jetstream.ConsumerConfig{FilterSubject: "s.a"})),
		func(context.Context, *hawser.Msg) error { return errors.New("no") }, jetstream.WorkDeadLetter("s.dead", 1)))
	testkit.Eventually(t, "the letter is stored", func() bool { return len(spans.Ended()) >= 3 })
	sent, handled, lettered := spans.Ended()[0], spans.Ended()[1], spans.Ended()[2]
	require.Equal(t, handled.SpanContext(), lettered.Parent())
	require.Contains(t, must(stream.GetLastMsgForSubject(ctx, "s.dead")).Header.Get("traceparent"), sent.SpanContext().TraceID().String())
}

// totals sums each instrument by the value of one attribute. A histogram gives its count.
func totals(t *testing.T, reader sdkmetric.Reader, by attribute.Key) map[string]float64 {
	var collected metricdata.ResourceMetrics
	require.NoError(t, reader.Collect(t.Context(), &collected))
	all := map[string]float64{}
	for _, m := range collected.ScopeMetrics[0].Metrics {
		add := func(attrs attribute.Set, n float64) {
			value, _ := attrs.Value(by)
			all[m.Name+" "+value.AsString()] += n
		}
		switch data := m.Data.(type) {
		case metricdata.Sum[int64]:
			for _, p := range data.DataPoints {
				add(p.Attributes, float64(p.Value))
			}
		case metricdata.Gauge[float64]:
			for _, p := range data.DataPoints {
				add(p.Attributes, p.Value)
			}
		case metricdata.Histogram[float64]:
			for _, p := range data.DataPoints {
				add(p.Attributes, float64(p.Count))
			}
		}
	}
	return all
}

func TestHandlerMetricsCountErrorsRedeliveriesAndLetters(t *testing.T) {
	reader := sdkmetric.NewManualReader()
	ctx, js, stream := withStream(t, otel.HandlerMetrics(otel.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)))))
	must(js.Publish(ctx, "s.a", nil))
	must(js.Publish(ctx, "s.a", []byte("bad")))
	givenUp := make(chan struct{})
	must(jetstream.Work(must(stream.CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: "C", FilterSubject: "s.a"})), func(_ context.Context, m *hawser.Msg) error {
		if len(m.Data) > 0 {
			return &hawser.ServiceError{Code: 409}
		}
		return nil
	}, jetstream.WorkBackoff(0), jetstream.WorkDeadLetter("s.dead", 3), jetstream.WorkOnLastFailure(func(context.Context, *hawser.Msg, error) { close(givenUp) })))
	testkit.Receive(t, givenUp)
	require.Equal(t, map[string]float64{
		"messaging.process.duration C": 4, "messaging.client.consumed.messages C": 4, "hawser.messages.redelivered C": 2, "hawser.messages.dead_lettered C": 1,
		"messaging.client.sent.messages ": 3, "messaging.client.operation.duration ": 3,
	}, totals(t, reader, "messaging.consumer.group.name"))
	require.EqualValues(t, 3, totals(t, reader, "error.type")["messaging.process.duration 409"])
}

func TestLagCountsWhatIsNotFinished(t *testing.T) {
	ctx, js, stream := withStream(t)
	for range 3 {
		must(js.Publish(ctx, "s.a", nil))
	}
	consumer := must(stream.CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: "C"}))
	must(consumer.Next())
	follower := must(jetstream.Follow(ctx, js, "S", func(ctx context.Context, _ *hawser.Msg) error {
		<-ctx.Done()
		return ctx.Err()
	}))
	reader := sdkmetric.NewManualReader()
	must(otel.Metrics(js.Conn(), otel.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))),
		otel.WithConsumerLag(consumer), otel.WithFollowerLag("view", follower)))
	testkit.Eventually(t, "both lag by three", func() bool {
		got := totals(t, reader, "messaging.consumer.group.name")
		return got["hawser.consumer.lag C"] == 3 && got["hawser.consumer.lag view"] == 3
	})
	follower.Stop()
	require.NotContains(t, totals(t, reader, "messaging.consumer.group.name"), "hawser.consumer.lag view")
	require.ErrorIs(t, otel.HandlerMetrics(otel.WithConsumerLag(consumer))(new(hawser.Options)), hawser.ErrInvalidArg)
}
