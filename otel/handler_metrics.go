package otel

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.44.0"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/jetstream"
)

// durationBounds are those that the conventions advise, in seconds.
var durationBounds = []float64{0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10}

type handlerMetrics struct {
	metricsConfig
	isInbox                                                 func(string) bool
	processing, sending                                     metric.Float64Histogram
	consumed, sent, redelivered, redriven, lettered, stalls metric.Int64Counter
}

// HandlerMetrics measures every call of a [hawser.HandlerFunc], by the subject that was
// subscribed to or by stream and consumer:
//
//	messaging.process.duration          with error.type if the handler returned an error
//	messaging.client.consumed.messages
//	hawser.messages.redelivered
//	hawser.messages.redriven            with error.type too
//	hawser.messages.dead_lettered
//	hawser.consumer.stalls              each [jetstream.StallError], also of Consume, with its reason
//
// It also measures the sends that have a context, but not those of JetStream's API, of service
// discovery or of jetstream.Lead. They have error.type if they fail, and see [WithMetricSubjects]:
//
//	messaging.client.sent.messages
//	messaging.client.operation.duration  until the reply or the stream's ack, if one is awaited
//
// All have the server.address and server.port of the connection's link, while it has one. The two
// durations are histograms in seconds, and the rest are counters. A message counts as redelivered if
// the server had delivered it before, as redriven for each call with a letter, and as dead-lettered
// once a stream has acknowledged its letter. A stall's reason is in messaging.nats.stall.reason, and
// the ErrorHandler still gets the error.
func HandlerMetrics(opts ...MetricsOption) hawser.Option {
	return func(o *hawser.Options) error {
		c := metricsConfig{provider: otel.GetMeterProvider(), attrs: []attribute.KeyValue{systemNATS}}
		if err := apply(&c, opts); err != nil {
			return err
		}
		if len(c.lags) > 0 {
			return fmt.Errorf("%w: otel: lag is reported by Metrics, not by HandlerMetrics", hawser.ErrInvalidArg)
		}
		meter := c.provider.Meter(scope, metric.WithSchemaURL(semconv.SchemaURL))
		var err error
		duration := func(name, description string) metric.Float64Histogram {
			made, failure := meter.Float64Histogram(name, metric.WithUnit("s"), metric.WithDescription(description), metric.WithExplicitBucketBoundaries(durationBounds...))
			err = errors.Join(err, failure)
			return made
		}
		counter := func(name, unit, description string) metric.Int64Counter {
			made, failure := meter.Int64Counter(name, metric.WithUnit(unit), metric.WithDescription(description))
			err = errors.Join(err, failure)
			return made
		}
		m := &handlerMetrics{
			metricsConfig: c, isInbox: inboxTest(o),
			processing:  duration("messaging.process.duration", "Duration of processing operation."),
			sending:     duration("messaging.client.operation.duration", "Duration of messaging operation initiated by a producer or consumer client."),
			consumed:    counter("messaging.client.consumed.messages", "{message}", "Number of messages that were delivered to the application."),
			sent:        counter("messaging.client.sent.messages", "{message}", "Number of messages producer attempted to send to the broker."),
			redelivered: counter("hawser.messages.redelivered", "{message}", "Messages that a handler got after an earlier delivery"),
			redriven:    counter("hawser.messages.redriven", "{message}", "Calls of a handler with a dead letter that was sent back"),
			lettered:    counter("hawser.messages.dead_lettered", "{message}", "Dead letters that a stream has acknowledged"),
			stalls:      counter("hawser.consumer.stalls", "{stall}", "Times that a consumer delivered nothing although messages waited"),
		}
		return errors.Join(err, hawser.Incoming(m.incoming)(o), hawser.Outgoing(m.outgoing)(o), hawser.ObserveErrors(m.reported)(o))
	}
}

// describe returns the attributes of a measurement. Those of the user come last, and so prevail.
func (m *handlerMetrics) describe(nc *hawser.Conn, operation string, own ...attribute.KeyValue) []attribute.KeyValue {
	return slices.Concat(own, serverOf(nc), []attribute.KeyValue{semconv.MessagingOperationName(operation)}, m.attrs)
}

func (m *handlerMetrics) incoming(next hawser.HandlerFunc) hawser.HandlerFunc {
	return func(ctx context.Context, msg *hawser.Msg) error {
		subscribed, meta, attrs := sourceOf(ctx, msg, m.isInbox)
		if subscribed != "" {
			attrs = append(attrs, semconv.MessagingDestinationTemplate(subscribed))
		}
		attrs = m.describe(hawser.ConnOf(ctx), "process", attrs...)
		source := metric.WithAttributes(attrs...)
		m.consumed.Add(ctx, 1, source)
		redriven := meta != nil && meta.Sequence.Consumer == 0 && hawser.OperationOf(ctx) == hawser.OpWork
		if meta != nil && meta.NumDelivered > 1 && !redriven {
			m.redelivered.Add(ctx, 1, source)
		}
		began := time.Now()
		err := next(ctx, msg)
		if err != nil {
			source = metric.WithAttributes(append(attrs, errorType(err))...)
		}
		m.processing.Record(ctx, time.Since(began).Seconds(), source)
		if redriven {
			m.redriven.Add(ctx, 1, source)
		}
		return err
	}
}

func (m *handlerMetrics) outgoing(next hawser.HandlerFunc) hawser.HandlerFunc {
	return func(ctx context.Context, msg *hawser.Msg) error {
		nc, op := hawser.ConnOf(ctx), hawser.OperationOf(ctx)
		if op == hawser.OpLease || ownSubjects.match(msg.Subject) != "" {
			return next(ctx, msg)
		}
		stream, consumer := msg.Header.Get(jetstream.LetterStreamHeader), msg.Header.Get(jetstream.LetterConsumerHeader)
		attrs := []attribute.KeyValue{semconv.MessagingOperationTypeSend}
		if template := m.templates.match(msg.Subject); template != "" {
			attrs = append(attrs, semconv.MessagingDestinationTemplate(template))
		}
		attrs = m.describe(nc, op.String(), attrs...)
		began := time.Now()
		err := next(ctx, msg)
		if err != nil {
			attrs = append(attrs, errorType(err))
		}
		outcome := metric.WithAttributes(attrs...)
		m.sending.Record(ctx, time.Since(began).Seconds(), outcome)
		m.sent.Add(ctx, 1, outcome)
		if err == nil && stream != "" && op == hawser.OpRequest {
			m.lettered.Add(ctx, 1, metric.WithAttributes(m.describe(nc, "process",
				streamKey.String(exportable(stream)), semconv.MessagingConsumerGroupName(exportable(consumer)))...))
		}
		return err
	}
}

func (m *handlerMetrics) reported(nc *hawser.Conn, _ *hawser.Subscription, err error) {
	if stall, ok := errors.AsType[*jetstream.StallError](err); ok {
		m.stalls.Add(context.Background(), 1, metric.WithAttributes(m.describe(nc, "process",
			streamKey.String(exportable(stall.Stream)), semconv.MessagingConsumerGroupName(exportable(stall.Consumer)), stallKey.String(stall.Reason.String()))...))
	}
}
