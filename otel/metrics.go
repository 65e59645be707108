package otel

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.44.0"

	"github.com/hawser/hawser"
)

// MetricsOption configures [Metrics] and [HandlerMetrics].
type MetricsOption func(*metricsConfig) error

type metricsConfig struct {
	provider  metric.MeterProvider
	attrs     []attribute.KeyValue
	lags      []lagSource
	templates patterns
}

// WithMeterProvider replaces the global provider.
func WithMeterProvider(p metric.MeterProvider) MetricsOption {
	return func(c *metricsConfig) error { return required(&c.provider, p, "WithMeterProvider") }
}

// WithMetricAttributes adds attributes to every measurement.
func WithMetricAttributes(attrs ...attribute.KeyValue) MetricsOption {
	return func(c *metricsConfig) error {
		c.attrs = append(c.attrs, attrs...)
		return nil
	}
}

// WithMetricSubjects has [HandlerMetrics] label each send with the first template that matches
// its subject, such as "users.*.updated". A subject itself may hold an id, and is never a label.
func WithMetricSubjects(templates ...string) MetricsOption {
	return func(c *metricsConfig) error { return c.templates.add(templates) }
}

// serverOf describes the server that nc has a link to, if any.
func serverOf(nc *hawser.Conn) []attribute.KeyValue {
	server, err := url.Parse(nc.ConnectedUrl())
	if err != nil || server.Host == "" {
		return nil
	}
	attrs := []attribute.KeyValue{semconv.ServerAddress(exportable(server.Hostname()))}
	if port, err := strconv.Atoi(server.Port()); err == nil {
		attrs = append(attrs, semconv.ServerPort(port))
	}
	return attrs
}

// Metrics reports [hawser.Conn.Health] and [hawser.Conn.Stats] whenever metrics
// are collected, until unregister is called. It adds nothing to the cost of a message.
//
// These are counters:
//
//	hawser.messages.sent, .received, .lost, .dropped
//	hawser.io.sent, .received           in bytes
//	hawser.requests.expired, .rejected  see [hawser.PropagateDeadlines] and [hawser.MaxQueue]
//	hawser.connection.reconnects
//
// And these are gauges:
//
//	hawser.connection.up                  1 or 0
//	hawser.connection.rtt                 seconds of the last round trip
//	hawser.connection.silence             seconds since the server's last byte
//	hawser.outbound.queued, .unconfirmed  in bytes
//	hawser.consumer.lag                   see [WithConsumerLag] and [WithFollowerLag]
//
// The connection's [hawser.Name] is their messaging.client.id; give several connections different
// names, or [WithMetricAttributes]. The round trip has server.address. The totals do not, since they
// outlast a move to another server.
//
// Call it again to add the lag of a later consumer or follower. Calls with the same connection,
// provider and attributes report the connection once, until the last of them is unregistered.
func Metrics(nc *hawser.Conn, opts ...MetricsOption) (unregister func() error, err error) {
	if nc == nil {
		return nil, hawser.ErrInvalidConnection
	}
	c := metricsConfig{provider: otel.GetMeterProvider(), attrs: []attribute.KeyValue{systemNATS}}
	if name := nc.Opts.Name; name != "" {
		c.attrs = append(c.attrs, semconv.MessagingClientID(name))
	}
	if err := apply(&c, opts); err != nil {
		return nil, err
	}
	if len(c.templates) > 0 {
		return nil, fmt.Errorf("%w: otel: WithMetricSubjects is for HandlerMetrics, not for Metrics", hawser.ErrInvalidArg)
	}

	in := instruments{meter: c.provider.Meter(scope, metric.WithSchemaURL(semconv.SchemaURL))}
	var (
		sent          = in.counter("hawser.messages.sent", "{message}", "Messages published")
		received      = in.counter("hawser.messages.received", "{message}", "Messages received")
		lost          = in.counter("hawser.messages.lost", "{message}", "Publishes reported in a LossError")
		dropped       = in.counter("hawser.messages.dropped", "{message}", "Received messages discarded unhandled")
		expired       = in.counter("hawser.requests.expired", "{request}", "Requests skipped, since their callers had given up")
		rejected      = in.counter("hawser.requests.rejected", "{request}", "Requests answered with 503, since too many waited")
		lag           = in.gauge("hawser.consumer.lag", "{message}", "Messages that a consumer or follower has yet to finish")
		sentBytes     = in.counter("hawser.io.sent", "By", "Headers and data published")
		receivedBytes = in.counter("hawser.io.received", "By", "Headers and data received")
		reconnects    = in.counter("hawser.connection.reconnects", "{reconnect}", "Links after the first")
		up            = in.gauge("hawser.connection.up", "", "1 while there is a link, or else 0")
		rtt           = in.gauge("hawser.connection.rtt", "s", "Round trip of the latest PING")
		silence       = in.gauge("hawser.connection.silence", "s", "Time since the latest byte from a server")
		queued        = in.gauge("hawser.outbound.queued", "By", "Accepted and not yet written")
		unconfirmed   = in.gauge("hawser.outbound.unconfirmed", "By", "Written and not yet confirmed")
	)
	if in.err != nil {
		return nil, in.err
	}
	r := &registration{nc: nc, provider: c.provider, attrs: attribute.NewSet(c.attrs...)}
	attrs := metric.WithAttributeSet(r.attrs)
	callback, err := in.meter.RegisterCallback(func(ctx context.Context, o metric.Observer) error {
		observeLags(ctx, c.lags, func(source lagSource, n uint64) {
			o.ObserveFloat64(lag, float64(n), metric.WithAttributes(slices.Concat(c.attrs, source.attrs)...))
		})
		if !r.isFirst() {
			return nil
		}
		stats, health := nc.Stats(), nc.Health()
		links := 0.0
		if nc.IsConnected() {
			links = 1
		}
		o.ObserveInt64(sent, int64(stats.OutMsgs), attrs)
		o.ObserveInt64(received, int64(stats.InMsgs), attrs)
		o.ObserveInt64(lost, int64(health.Lost), attrs)
		o.ObserveInt64(dropped, int64(health.Dropped), attrs)
		o.ObserveInt64(sentBytes, int64(stats.OutBytes), attrs)
		o.ObserveInt64(receivedBytes, int64(stats.InBytes), attrs)
		o.ObserveInt64(reconnects, int64(stats.Reconnects), attrs)
		o.ObserveFloat64(up, links, attrs)
		o.ObserveFloat64(rtt, health.RTT.Seconds(), metric.WithAttributes(append(serverOf(nc), c.attrs...)...))
		o.ObserveFloat64(silence, health.SinceHeard.Seconds(), attrs)
		o.ObserveFloat64(queued, float64(health.QueuedBytes), attrs)
		o.ObserveFloat64(unconfirmed, float64(health.UnconfirmedBytes), attrs)
		o.ObserveInt64(expired, int64(health.Expired), attrs)
		o.ObserveInt64(rejected, int64(health.Rejected), attrs)
		return nil
	}, in.all...)
	if err != nil {
		return nil, err
	}
	r.add()
	return func() error {
		defer r.remove()
		return callback.Unregister()
	}, nil
}

// instruments gathers what a meter makes, and its errors.
type instruments struct {
	meter metric.Meter
	all   []metric.Observable
	err   error
}

func (in *instruments) counter(name, unit, description string) metric.Int64Observable {
	c, err := in.meter.Int64ObservableCounter(name, metric.WithUnit(unit), metric.WithDescription(description))
	in.all, in.err = append(in.all, c), errors.Join(in.err, err)
	return c
}

func (in *instruments) gauge(name, unit, description string) metric.Float64Observable {
	g, err := in.meter.Float64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(description))
	in.all, in.err = append(in.all, g), errors.Join(in.err, err)
	return g
}
