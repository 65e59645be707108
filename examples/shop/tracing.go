package main

import (
	"context"
	"net/http"
	"os"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/exporters/stdout/stdouttrace"
	"go.opentelemetry.io/otel/propagation"
	sdk "go.opentelemetry.io/otel/sdk/trace"
)

// startTracing stands in for a service's own set-up, which would export to a collector.
func startTracing() (flush func(context.Context) error, _ error) {
	provider := sdk.NewTracerProvider()
	otel.SetTracerProvider(provider)
	if *traces {
		exporter, err := stdouttrace.New(stdouttrace.WithWriter(os.Stderr))
		if err != nil {
			return nil, err
		}
		provider.RegisterSpanProcessor(sdk.NewBatchSpanProcessor(exporter))
	}
	return provider.Shutdown, nil
}

// traced gives each request a span, in its client's trace.
func traced(h http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, span := otel.Tracer("shop").Start(withTrace(r.Context(), r.Header.Get("Traceparent")), r.Pattern)
		defer span.End()
		h(w, r.WithContext(ctx))
	}
}

// traceOf and withTrace carry a trace through the outbox. Hawser carries it through NATS.
func traceOf(ctx context.Context) string {
	fields := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, fields)
	return fields["traceparent"]
}

func withTrace(ctx context.Context, trace string) context.Context {
	return propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{"traceparent": trace})
}
