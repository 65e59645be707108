// Package otel connects Hawser to OpenTelemetry: [Tracing] carries traces
// through messages, [Metrics] reports the health of a connection, and
// [HandlerMetrics] measures its handlers and sends.
//
// It is a module of its own, so that a program without it does not depend on
// OpenTelemetry. Spans and metrics follow version 1.44.0 of the messaging conventions.
package otel

import semconv "go.opentelemetry.io/otel/semconv/v1.44.0"

const scope = "github.com/hawser/hawser/otel"

var systemNATS = semconv.MessagingSystemKey.String("nats")
