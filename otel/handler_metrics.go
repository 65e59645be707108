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
	attrs                           []attribute.KeyValue
	isInbox                         func(string) bool
	duration                        metric.Float64Histogram
	consumed, redelivered, lettered metric.Int64Counter
}

// HandlerMetrics measures every call of a [hawser.HandlerFunc], by the subject that was
// subscribed to or by stream and consumer:
//
//	messaging.process.duration          with error.type if the handler failed
//	messaging.client.consumed.messages
//	hawser.messages.redelivered
//	hawser.messages.dead_lettered
func HandlerMetrics(opts ...MetricsOption) hawser.Option {
	return func(o *hawser.Options) error {
		c := metricsConfig{provider: otel.GetMeterProvider(), attrs: []attribute.KeyValue{systemNATS, semconv.MessagingOperationName("process")}}
		if err := apply(&c, opts); err != nil {
			return err
		}
		if len(c.lags) > 0 {
			return fmt.Errorf("%w: otel: lag is reported by Metrics, not by HandlerMetrics", hawser.ErrInvalidArg)
		}
		meter := c.provider.Meter(scope, metric.WithSchemaURL(semconv.SchemaURL))
		duration, err := meter.Float64Histogram("messaging.process.duration", metric.WithUnit("s"),
			metric.WithDescription("Duration of processing operation."), metric.WithExplicitBucketBoundaries(durationBounds...))
		counter := func(name, description string) metric.Int64Counter {
			made, failure := meter.Int64Counter(name, metric.WithUnit("{message}"), metric.WithDescription(description))
			err = errors.Join(err, failure)
			return made
		}
		m := &handlerMetrics{
			attrs: c.attrs, isInbox: inboxTest(o), duration: duration,
			consumed:    counter("messaging.client.consumed.messages", "Number of messages that were delivered to the application."),
			redelivered: counter("hawser.messages.redelivered", "Messages that a handler got after an earlier delivery"),
			lettered:    counter("hawser.messages.dead_lettered", "Dead letters that a stream has acknowledged"),
		}
		return errors.Join(err, hawser.Incoming(m.incoming)(o), hawser.Outgoing(m.outgoing)(o))
	}
}

func (m *handlerMetrics) incoming(next hawser.HandlerFunc) hawser.HandlerFunc {
	return func(ctx context.Context, msg *hawser.Msg) error {
		subscribed, meta, attrs := sourceOf(ctx, msg, m.isInbox)
		attrs = append(attrs, m.attrs...)
		if subscribed != "" {
			attrs = append(attrs, semconv.MessagingDestinationTemplate(subscribed))
		}
		source := metric.WithAttributes(attrs...)
		m.consumed.Add(ctx, 1, source)
		if meta != nil && meta.NumDelivered > 1 {
			m.redelivered.Add(ctx, 1, source)
		}
		began := time.Now()
		err := next(ctx, msg)
		if err != nil {
			source = metric.WithAttributes(append(attrs, errorType(err))...)
		}
		m.duration.Record(ctx, time.Since(began).Seconds(), source)
		return err
	}
}

func (m *handlerMetrics) outgoing(next hawser.HandlerFunc) hawser.HandlerFunc {
	return func(ctx context.Context, msg *hawser.Msg) error {
		stream, consumer := msg.Header.Get(jetstream.LetterStreamHeader), msg.Header.Get(jetstream.LetterConsumerHeader)
		err := next(ctx, msg)
		if err == nil && stream != "" && hawser.OperationOf(ctx) == hawser.OpRequest {
			m.lettered.Add(ctx, 1, metric.WithAttributes(slices.Concat(m.attrs, []attribute.KeyValue{
				streamKey.String(exportable(stream)), semconv.MessagingConsumerGroupName(exportable(consumer)),
			})...))
		}
		return err
	}
}
