package otel

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	semconv "go.opentelemetry.io/otel/semconv/v1.44.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/jetstream"
)

// The conventions have no names for these.
const (
	streamKey     = attribute.Key("messaging.nats.stream.name")
	sequenceKey   = attribute.Key("messaging.nats.message.sequence")
	deliveriesKey = attribute.Key("messaging.nats.message.delivery_count")
	stallKey      = attribute.Key("messaging.nats.stall.reason")
)

func (t *tracing) outgoing(next hawser.HandlerFunc) hawser.HandlerFunc {
	return func(ctx context.Context, msg *hawser.Msg) error {
		if t.ignored.match(msg.Subject) != "" || hawser.OperationOf(ctx) == hawser.OpLease {
			return next(ctx, msg)
		}
		operation, template := hawser.OperationOf(ctx).String(), t.templates.match(msg.Subject)
		ctx, span := t.tracer.Start(ctx, spanName(operation, template), trace.WithSpanKind(trace.SpanKindProducer),
			trace.WithAttributes(semconv.MessagingOperationTypeSend), trace.WithAttributes(t.describe(operation, template, msg)...))
		defer span.End()
		if count := batchCount(msg); count > 0 {
			span.SetAttributes(semconv.MessagingBatchMessageCount(count))
		}
		if !t.intoBuckets && isBucketWrite(msg.Subject) {
			return record(span, next(ctx, msg))
		}
		if msg.Header == nil { // an earlier middleware has put a message of its own in place
			msg.Header = hawser.Header{}
		}
		if span.SpanContext().IsValid() {
			carrier(msg.Header).remove("tracestate") // a forwarded message has that of another trace
		}
		t.propagator.Inject(ctx, carrier(msg.Header))
		return record(span, next(ctx, msg))
	}
}

// batchCount returns the size of the atomic batch that msg commits, or 0.
func batchCount(msg *hawser.Msg) int {
	if msg.Header.Get("Nats-Batch-Commit") != "1" {
		return 0
	}
	count, _ := strconv.Atoi(msg.Header.Get("Nats-Batch-Sequence"))
	return count
}

// isBucketWrite also knows the subjects with a domain or an API prefix.
func isBucketWrite(subject string) bool {
	return strings.Contains("."+subject, ".$KV.") || strings.Contains("."+subject, ".$O.")
}

func (t *tracing) incoming(next hawser.HandlerFunc) hawser.HandlerFunc {
	return func(ctx context.Context, msg *hawser.Msg) error {
		if t.ignored.match(msg.Subject) != "" {
			return next(ctx, msg)
		}
		subscribed, meta, source := sourceOf(ctx, msg, t.isInbox)
		stream := ""
		if meta != nil {
			stream = meta.Stream
			source = append(source, sequenceKey.Int64(int64(meta.Sequence.Stream)), deliveriesKey.Int64(int64(meta.NumDelivered)))
		}
		template := cmp.Or(t.templates.match(msg.Subject), subscribed)
		ctx = t.propagator.Extract(ctx, carrier(msg.Header))
		// The conventions ask for a link to the sender. As the parent too, it keeps the trace whole.
		ctx, span := t.tracer.Start(ctx, spanName("process", cmp.Or(template, stream)),
			trace.WithSpanKind(trace.SpanKindConsumer), trace.WithLinks(trace.LinkFromContext(ctx)),
			trace.WithAttributes(semconv.MessagingOperationTypeProcess), trace.WithAttributes(source...),
			trace.WithAttributes(t.describe("process", template, msg)...))
		defer span.End()
		return record(span, next(ctx, msg))
	}
}

// sourceOf describes the subscription or the stream that delivered msg, in attributes of few values.
func sourceOf(ctx context.Context, msg *hawser.Msg, isInbox func(string) bool) (subscribed string, meta *hawser.MsgMetadata, attrs []attribute.KeyValue) {
	if op := hawser.OperationOf(ctx); op == hawser.OpWork || op == hawser.OpFollow {
		meta, err := msg.Metadata()
		if err != nil {
			return "", nil, nil
		}
		attrs = append(attrs, streamKey.String(meta.Stream))
		if op == hawser.OpWork { // a follower's consumers come and go
			attrs = append(attrs, semconv.MessagingConsumerGroupName(meta.Consumer))
		}
		return "", meta, attrs
	}
	if msg.Sub == nil { // an earlier middleware has put a message of its own in place
		return "", nil, nil
	}
	if msg.Sub.Queue != "" {
		attrs = append(attrs, semconv.MessagingConsumerGroupName(msg.Sub.Queue))
	}
	if isInbox(msg.Sub.Subject) {
		return "", nil, attrs
	}
	return msg.Sub.Subject, nil, attrs
}

func (t *tracing) describe(operation, template string, msg *hawser.Msg) []attribute.KeyValue {
	attrs := []attribute.KeyValue{
		systemNATS, semconv.MessagingOperationName(operation),
		semconv.MessagingDestinationName(exportable(msg.Subject)),
	}
	if t.bodySize {
		attrs = append(attrs, semconv.MessagingMessageBodySize(len(msg.Data)))
	}
	if template != "" {
		attrs = append(attrs, semconv.MessagingDestinationTemplate(template))
	}
	if t.isInbox(msg.Subject) {
		attrs = append(attrs, semconv.MessagingDestinationTemporary(true))
	}
	if id := msg.Header.Get("Nats-Msg-Id"); id != "" {
		attrs = append(attrs, semconv.MessagingMessageID(exportable(id)))
	}
	return attrs
}

// inboxTest may be called once all of a connection's options have been applied.
func inboxTest(o *hawser.Options) func(subject string) bool {
	prefix := sync.OnceValue(func() string { return o.InboxPrefix })
	return func(subject string) bool {
		custom := prefix()
		return strings.HasPrefix(subject, hawser.InboxPrefix) || custom != "" && strings.HasPrefix(subject, custom+".")
	}
}

// exportable mends text that a peer may have chosen. OTLP cannot encode a batch
// of spans in which one string is not UTF-8.
func exportable(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }

func spanName(operation, destination string) string {
	if destination == "" {
		return operation
	}
	return operation + " " + destination
}

// record returns err, after marking span with it.
func record(span trace.Span, err error) error {
	if err != nil {
		span.SetAttributes(errorType(err))
		span.SetStatus(codes.Error, exportable(err.Error()))
	}
	return err
}

// errorType names the common failures, whose Go types would not distinguish them.
func errorType(err error) attribute.KeyValue {
	if refusal, ok := errors.AsType[*jetstream.APIError](err); ok {
		return semconv.ErrorTypeKey.String(strconv.Itoa(int(refusal.ErrorCode)))
	}
	if refusal, ok := errors.AsType[*hawser.APIError](err); ok {
		return semconv.ErrorTypeKey.String(strconv.Itoa(int(refusal.ErrorCode)))
	}
	switch refusal, _ := errors.AsType[*hawser.ServiceError](err); {
	case refusal != nil && refusal.Code != 0:
		return semconv.ErrorTypeKey.String(strconv.Itoa(refusal.Code))
	case errors.Is(err, hawser.ErrNoResponders):
		return semconv.ErrorTypeKey.String("no_responders")
	case errors.Is(err, hawser.ErrTimeout), errors.Is(err, context.DeadlineExceeded):
		return semconv.ErrorTypeKey.String("timeout")
	}
	return semconv.ErrorType(err)
}
