package otel_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
	"github.com/hawser/hawser/otel"
)

// collect returns the measurements by name, and the attributes of the counters.
func collect(reader sdkmetric.Reader) (values map[string]float64, attrs string) {
	var all metricdata.ResourceMetrics
	if err := reader.Collect(context.Background(), &all); err != nil {
		panic(err)
	}
	values = map[string]float64{}
	for _, scope := range all.ScopeMetrics {
		for _, m := range scope.Metrics {
			switch data := m.Data.(type) {
			case metricdata.Sum[int64]:
				values[m.Name], attrs = float64(data.DataPoints[0].Value), data.DataPoints[0].Attributes.Encoded(attribute.DefaultEncoder())
			case metricdata.Gauge[float64]:
				values[m.Name] = data.DataPoints[0].Value
			}
		}
	}
	return values, attrs
}

func TestMetricsFollowTheConnection(t *testing.T) {
	proxy := hawsertest.NewProxy(t, hawsertest.NewServer(t).URL())
	nc, reader := testkit.Connect(t, proxy.URL(), hawser.Name("billing")), sdkmetric.NewManualReader()
	unregister := must(otel.Metrics(nc.Conn,
		otel.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))), otel.WithMetricAttributes(attribute.Int("shard", 7))))
	value := func(name string) float64 {
		values, _ := collect(reader)
		require.Contains(t, values, name)
		return values[name]
	}

	require.NoError(t, must(nc.SubscribeSync("heard")).SetPendingLimits(1, -1))
	for _, subject := range []string{"heard", "heard", "heard", "unheard"} {
		require.NoError(t, nc.Publish(subject, []byte("12345")))
	}
	require.NoError(t, nc.Flush())
	values, attrs := collect(reader)
	require.Equal(t, "messaging.client.id=billing,messaging.system=nats,shard=7", attrs)
	require.Subset(t, values, map[string]float64{
		"hawser.messages.sent": 4, "hawser.io.sent": 20, "hawser.messages.received": 3, "hawser.io.received": 15,
		"hawser.messages.dropped": 2, "hawser.messages.lost": 0, "hawser.connection.up": 1, "hawser.connection.reconnects": 0,
	})
	require.Positive(t, values["hawser.connection.rtt"])

	proxy.Swallow(hawsertest.ToServer)
	require.NoError(t, nc.Publish("unheard", nil))
	testkit.Eventually(t, "the publish is written", func() bool { return value("hawser.outbound.unconfirmed") > 0 })
	proxy.Refuse(true)
	proxy.Cut()
	require.Len(t, testkit.AwaitType[*hawser.LossError](t, nc).Unconfirmed, 1)
	nc.Disconnects.Await(t, 1)
	require.NoError(t, nc.Publish("unheard", nil))
	require.Zero(t, value("hawser.connection.up"))
	require.EqualValues(t, 1, value("hawser.messages.lost"))
	require.Positive(t, value("hawser.outbound.queued"))
	require.Positive(t, value("hawser.connection.silence"))

	proxy.Refuse(false)
	nc.Reconnects.Await(t, 1)
	require.EqualValues(t, 1, value("hawser.connection.reconnects"))

	require.NoError(t, unregister())
	values, _ = collect(reader)
	require.Empty(t, values)
}

func TestMetricsCountAConnectionOnceForEachProvider(t *testing.T) {
	nc := testkit.Connect(t, hawsertest.NewServer(t, hawsertest.JetStream()).URL())
	js := must(jetstream.New(nc.Conn))
	must(js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "S"}))
	consumer := must(js.CreateConsumer(t.Context(), "S", jetstream.ConsumerConfig{Durable: "C"}))
	require.NoError(t, must(nc.SubscribeSync("a")).SetPendingLimits(1, -1))
	require.NoError(t, errors.Join(nc.Publish("a", nil), nc.Publish("a", nil), nc.Flush()))

	reader, otherReader := sdkmetric.NewManualReader(), sdkmetric.NewManualReader()
	provider := otel.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)))
	first, second := must(otel.Metrics(nc.Conn, provider)), must(otel.Metrics(nc.Conn, provider, otel.WithConsumerLag(consumer)))
	other := must(otel.Metrics(nc.Conn, otel.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(otherReader)))))
	for _, unregister := range []func() error{first, second} {
		values, _ := collect(reader)
		require.Subset(t, values, map[string]float64{"hawser.messages.dropped": 1, "hawser.consumer.lag": 0})
		values, _ = collect(otherReader)
		require.Subset(t, values, map[string]float64{"hawser.messages.dropped": 1})
		require.NoError(t, unregister())
	}
	values, _ := collect(reader)
	require.Empty(t, values)
	require.NoError(t, other())
}

func TestMetricsRefusesNil(t *testing.T) {
	_, err := otel.Metrics(nil)
	require.ErrorIs(t, err, hawser.ErrInvalidConnection)
	_, err = otel.Metrics(testkit.Connect(t, hawsertest.NewServer(t).URL()).Conn, otel.WithMeterProvider(nil))
	require.ErrorContains(t, err, "WithMeterProvider")
}
