package otel_test

import (
	"context"
	"fmt"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/otel"
)

func ExampleTracing() {
	server := must(hawsertest.StartServer())
	defer server.Close()
	spans := tracetest.NewSpanRecorder() // a program would have an exporter
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))

	nc := must(hawser.Connect(server.URL(), otel.Tracing(otel.WithTracerProvider(provider), otel.WithSubjects("greet.*"))))
	defer nc.Close()
	must(nc.Handle("greet.*", hawser.Typed(func(_ context.Context, name string) (string, error) {
		return "hello, " + name, nil
	})))
	must(hawser.Call[string](context.Background(), nc, "greet.en", "Ada"))

	for _, span := range spans.Started() {
		fmt.Printf("%s (has a parent: %t)\n", span.Name(), span.Parent().IsValid())
	}
	// Output:
	// request greet.* (has a parent: false)
	// process greet.* (has a parent: true)
}

func ExampleMetrics() {
	server := must(hawsertest.StartServer())
	defer server.Close()
	reader := sdkmetric.NewManualReader() // a program would have an exporter
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))

	nc := must(hawser.Connect(server.URL(), hawser.Name("billing")))
	defer nc.Close()
	unregister := must(otel.Metrics(nc, otel.WithMeterProvider(provider)))

	values, attributes := collect(reader)
	fmt.Println("up:", values["hawser.connection.up"], attributes)
	fmt.Println(unregister())
	// Output:
	// up: 1 messaging.client.id=billing,messaging.system=nats
	// <nil>
}

func ExampleHandlerMetrics() {
	server := must(hawsertest.StartServer())
	defer server.Close()
	reader := sdkmetric.NewManualReader() // a program would have an exporter
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))

	nc := must(hawser.Connect(server.URL(), otel.HandlerMetrics(otel.WithMeterProvider(provider))))
	defer nc.Close()
	must(nc.Handle("greet", hawser.Typed(func(_ context.Context, name string) (string, error) {
		return "hello, " + name, nil
	})))
	must(hawser.Call[string](context.Background(), nc, "greet", "Ada"))

	values, _ := collect(reader)
	fmt.Println("consumed:", values["messaging.client.consumed.messages"])
	// Output: consumed: 1
}
