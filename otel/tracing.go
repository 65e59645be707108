package otel

import (
	"errors"
	"fmt"
	"slices"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.44.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/hawser/hawser"
)

// TracingOption configures [Tracing].
type TracingOption func(*tracing) error

type tracing struct {
	provider    trace.TracerProvider
	tracer      trace.Tracer
	propagator  propagation.TextMapPropagator
	templates   patterns
	ignored     patterns
	intoBuckets bool
	bodySize    bool
	isInbox     func(subject string) bool
}

// Tracing gives a span to every send that has a context, and to every call of a [hawser.HandlerFunc]:
// in Handle, in a micro endpoint, or in a JetStream worker or follower. The trace travels in the W3C
// headers, written in lower case and read in any. Sends without a context, such as Publish, Request and
// PublishAsync, carry none, and nor does a jetstream.BulkPublisher.
//
// A subject may hold an id, so it is an attribute and not part of a span's name. A send is named
// "publish", or "request" if it awaits a reply or a stream's ack, and then its template if
// [WithSubjects] gives one. A stream's refusal marks it as failed. A handler's span is named "process",
// and then the template, or else the stream or the subject that was subscribed to, unless that is an
// inbox.
//
// Calls to JetStream's API and to service discovery are not traced, nor are the requests of
// jetstream.Lead. A write to a key-value bucket or an object store has a span, but no
// headers; see [WithBucketHeaders]. Each message of jetstream.PublishBatch has a span, and that of the
// last, which waits for the ack, has messaging.batch.message_count.
func Tracing(opts ...TracingOption) hawser.Option {
	return func(o *hawser.Options) error {
		t := &tracing{
			provider:   otel.GetTracerProvider(),
			propagator: propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{}),
			ignored:    slices.Clone(ownSubjects),
			isInbox:    inboxTest(o),
		}
		if err := apply(t, opts); err != nil {
			return err
		}
		t.tracer = t.provider.Tracer(scope, trace.WithSchemaURL(semconv.SchemaURL))
		return errors.Join(hawser.Incoming(t.incoming)(o), hawser.Outgoing(t.outgoing)(o))
	}
}

// apply skips nil options, as Connect does.
func apply[Config any, Option ~func(*Config) error](config *Config, opts []Option) error {
	for _, opt := range opts {
		if opt == nil {
			continue
		}
		if err := opt(config); err != nil {
			return err
		}
	}
	return nil
}

// required sets *field to v, unless v is nil.
func required[Interface comparable](field *Interface, v Interface, option string) error {
	var none Interface
	if v == none {
		return fmt.Errorf("%w: otel: %s was given nil", hawser.ErrInvalidArg, option)
	}
	*field = v
	return nil
}

// WithTracerProvider replaces the global provider.
func WithTracerProvider(p trace.TracerProvider) TracingOption {
	return func(t *tracing) error { return required(&t.provider, p, "WithTracerProvider") }
}

// WithPropagator replaces W3C trace context and baggage. The global propagator
// is not the default, since it carries nothing until it is set.
func WithPropagator(p propagation.TextMapPropagator) TracingOption {
	return func(t *tracing) error { return required(&t.propagator, p, "WithPropagator") }
}

// WithSubjects names a span after the first template that matches its subject,
// such as "orders.place" or "users.*.updated".
func WithSubjects(templates ...string) TracingOption {
	return func(t *tracing) error { return t.templates.add(templates) }
}

// WithoutSubjects leaves the messages that match a pattern alone: they get no
// span and no header. Use it for health checks, or a JetStream API prefix of your own.
func WithoutSubjects(patterns ...string) TracingOption {
	return func(t *tracing) error { return t.ignored.add(patterns) }
}

// WithBucketHeaders stores the trace's headers with each entry of a key-value bucket, and
// with each object's info. They count against a bucket's MaxValueSize.
func WithBucketHeaders() TracingOption {
	return func(t *tracing) error {
		t.intoBuckets = true
		return nil
	}
}

// WithBodySize adds messaging.message.body.size to each span. The conventions leave it out by default.
func WithBodySize() TracingOption {
	return func(t *tracing) error {
		t.bodySize = true
		return nil
	}
}
