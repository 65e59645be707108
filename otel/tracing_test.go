package otel_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
	"github.com/hawser/hawser/micro"
	"github.com/hawser/hawser/otel"
)

const (
	foreignTrace  = "4bf92f3577b34da6a3ce929d0e0e4736"
	foreignParent = "00-" + foreignTrace + "-00f067aa0ba902b7-01"
)

// A lab is a server, and an SDK that records the spans of all its clients.
type lab struct {
	t        *testing.T
	ctx      context.Context
	url      string
	recorder *tracetest.SpanRecorder
	provider *sdktrace.TracerProvider
}

func newLab(t *testing.T) *lab {
	t.Parallel()
	l := &lab{t: t, ctx: testkit.Context(t), url: hawsertest.NewServer(t, hawsertest.JetStream()).URL(), recorder: tracetest.NewSpanRecorder()}
	l.provider = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(l.recorder))
	return l
}

func (l *lab) connect(opts ...otel.TracingOption) *testkit.Client {
	return testkit.Connect(l.t, l.url, otel.Tracing(append(opts, otel.WithTracerProvider(l.provider))...))
}

// spans shuts the clients down, so that every span has ended.
func (l *lab) spans(clients ...*testkit.Client) []sdktrace.ReadOnlySpan {
	for _, c := range clients {
		require.NoError(l.t, c.Shutdown(l.ctx))
	}
	require.Len(l.t, l.recorder.Ended(), len(l.recorder.Started()))
	return l.recorder.Ended()
}

func names(spans []sdktrace.ReadOnlySpan) (all []string) {
	for _, s := range spans {
		all = append(all, s.Name())
	}
	return all
}

func attributes(s sdktrace.ReadOnlySpan) map[string]string {
	all := map[string]string{}
	for _, a := range s.Attributes() {
		all[string(a.Key)] = fmt.Sprint(a.Value.AsInterface())
	}
	return all
}

func ignore(context.Context, *hawser.Msg) error { return nil }

func TestOneTraceCrossesTwoServicesAndAStream(t *testing.T) {
	l := newLab(t)
	subjects := otel.WithSubjects("orders.place", "stock.*", "placed.*", "shipped")
	customer, orders, stock, shipping := l.connect(subjects), l.connect(subjects), l.connect(), l.connect()
	shipped := customer.Record(t, "shipped")

	must(stock.Handle("stock.*", hawser.Typed(func(context.Context, int) (bool, error) { return true, nil }), hawser.InQueue("clerks")))
	require.NoError(t, stock.Flush())

	js := must(jetstream.New(orders.Conn))
	must(js.CreateStream(l.ctx, jetstream.StreamConfig{Name: "PLACED", Subjects: []string{"placed.*"}}))
	service := must(micro.AddService(orders.Conn, micro.Config{Name: "orders", Version: "1.0.0"}))
	require.NoError(t, service.AddGroup("orders").AddEndpoint("place", micro.Func(hawser.Typed(func(ctx context.Context, item string) (uint64, error) {
		must(hawser.Call[bool](ctx, orders.Conn, "stock."+item, 1))
		must(js.AccountInfo(ctx))
		return must(js.Publish(ctx, "placed.42", []byte(item), jetstream.WithMsgID("42"))).Sequence, nil
	}))))
	require.NoError(t, orders.Flush())

	consumer := must(must(jetstream.New(shipping.Conn)).CreateConsumer(l.ctx, "PLACED", jetstream.ConsumerConfig{Durable: "shipping"}))
	must(jetstream.Work(consumer, func(ctx context.Context, _ *hawser.Msg) error {
		tenant := baggage.FromContext(ctx).Member("tenant").Value()
		return shipping.PublishContext(ctx, &hawser.Msg{Subject: "shipped", Data: []byte(tenant)})
	}))

	ctx, root := l.provider.Tracer("test").Start(baggage.ContextWithBaggage(l.ctx, must(baggage.Parse("tenant=acme"))), "checkout")
	must(hawser.Call[uint64](ctx, customer.Conn, "orders.place", "tea"))
	root.End()
	require.Equal(t, "acme", string(shipped.Await(t, 1)[0].Data))

	spans := l.spans(customer, orders, stock, shipping)
	byName, nameOf, parents := map[string]sdktrace.ReadOnlySpan{}, map[trace.SpanID]string{}, map[string]string{}
	for _, s := range spans {
		require.Equal(t, root.SpanContext().TraceID(), s.SpanContext().TraceID(), s.Name())
		require.Equal(t, codes.Unset, s.Status().Code, s.Name())
		byName[s.Name()], nameOf[s.SpanContext().SpanID()] = s, s.Name()
	}
	for _, s := range spans {
		parents[s.Name()] = nameOf[s.Parent().SpanID()]
	}
	require.Equal(t, map[string]string{
		"checkout":             "",
		"request orders.place": "checkout",
		"process orders.place": "request orders.place",
		"request stock.*":      "process orders.place",
		"process stock.*":      "request stock.*",
		"request placed.*":     "process orders.place",
		"process PLACED":       "request placed.*",
		"publish":              "process PLACED",
	}, parents)
	require.Len(t, spans, len(parents))

	send, work := byName["request placed.*"], byName["process PLACED"]
	require.Equal(t, trace.SpanKindProducer, send.SpanKind())
	require.Equal(t, map[string]string{
		"messaging.system": "nats", "messaging.operation.type": "send", "messaging.operation.name": "request",
		"messaging.destination.name": "placed.42", "messaging.destination.template": "placed.*",
		"messaging.message.id": "42",
	}, attributes(send))
	require.Equal(t, trace.SpanKindConsumer, work.SpanKind())
	require.Equal(t, send.SpanContext().SpanID(), work.Links()[0].SpanContext.SpanID())
	require.Equal(t, map[string]string{
		"messaging.system": "nats", "messaging.operation.type": "process", "messaging.operation.name": "process",
		"messaging.destination.name": "placed.42", "messaging.consumer.group.name": "shipping",
		"messaging.message.id": "42", "messaging.nats.stream.name": "PLACED",
		"messaging.nats.message.sequence": "1", "messaging.nats.message.delivery_count": "1",
	}, attributes(work))
	require.Equal(t, "clerks", attributes(byName["process stock.*"])["messaging.consumer.group.name"])
}

func TestTraceHeadersAreReadInAnyCase(t *testing.T) {
	l := newLab(t)
	nc := l.connect()
	must(nc.Handle("a", ignore))
	for _, key := range []string{"traceparent", "Traceparent", "TRACEPARENT"} {
		require.NoError(t, nc.PublishMsg(&hawser.Msg{Subject: "a", Header: hawser.Header{key: {foreignParent}}}))
	}
	require.NoError(t, nc.PublishMsg(&hawser.Msg{Subject: "a", Header: hawser.Header{"traceparent": {"junk"}}}))
	require.NoError(t, nc.Publish("a", nil))

	spans := l.spans(nc)
	require.Len(t, spans, 5)
	for _, s := range spans[:3] {
		require.Equal(t, foreignTrace, s.SpanContext().TraceID().String())
	}
	for _, s := range spans[3:] {
		require.False(t, s.Parent().IsValid())
		require.Empty(t, s.Links())
	}
}

func TestAForwardedMessageCarriesOnlyTheNewTrace(t *testing.T) {
	l := newLab(t)
	nc := l.connect()
	got := nc.Record(t, "a")
	header := hawser.Header{"Traceparent": {foreignParent}, "Tracestate": {"old=1"}, "Other": {"kept"}}
	require.NoError(t, nc.PublishContext(l.ctx, &hawser.Msg{Subject: "a", Header: header}))

	sent := l.spans(nc)[0].SpanContext()
	want := hawser.Header{"traceparent": {fmt.Sprintf("00-%s-%s-%s", sent.TraceID(), sent.SpanID(), sent.TraceFlags())}, "Other": {"kept"}}
	require.Equal(t, want, got.Await(t, 1)[0].Header)
	require.Equal(t, foreignParent, header.Get("Traceparent"), "the caller's header is untouched")
}

func TestIDsAndInboxesStayOutOfSpanNames(t *testing.T) {
	l := newLab(t)
	nc := testkit.Connect(t, l.url,
		otel.Tracing(otel.WithTracerProvider(l.provider), otel.WithSubjects("devices.*", "logs.>")), hawser.CustomInboxPrefix("mine"))
	inbox, custom := hawser.NewInbox(), nc.NewInbox()
	for _, subject := range []string{"users.*", "devices.7", inbox, custom} {
		must(nc.Handle(subject, ignore))
	}
	for _, subject := range []string{"users.42", "devices.7", inbox, custom, "devices.7.on", "logs", "logs.a.b"} {
		require.NoError(t, nc.PublishContext(l.ctx, &hawser.Msg{Subject: subject}))
	}

	spans := l.spans(nc)
	require.ElementsMatch(t, []string{
		"publish", "process users.*", "publish devices.*", "process devices.*", "publish", "process", "publish", "process",
		"publish", "publish", "publish logs.>",
	}, names(spans))
	for _, s := range spans {
		attrs := attributes(s)
		subject := attrs["messaging.destination.name"]
		require.Equal(t, subject == inbox || subject == custom, attrs["messaging.destination.temporary"] == "true", subject)
	}
}

func TestIgnoredSubjectsGetNoSpanAndNoHeader(t *testing.T) {
	l := newLab(t)
	nc := l.connect(otel.WithoutSubjects("health.>"))
	got := nc.Record(t, "health.db")
	must(nc.Handle("health.db", ignore))
	must(micro.AddService(nc.Conn, micro.Config{Name: "s", Version: "1.0.0"}))

	require.NoError(t, nc.PublishContext(l.ctx, &hawser.Msg{Subject: "health.db"}))
	must(nc.RequestWithContext(l.ctx, "$SRV.PING", nil))
	must(must(jetstream.New(nc.Conn)).AccountInfo(l.ctx))
	require.Empty(t, got.Await(t, 1)[0].Header)
	require.Empty(t, names(l.spans(nc)))
}

func TestAFailureMarksItsSpans(t *testing.T) {
	l := newLab(t)
	nc := l.connect(otel.WithSubjects("refuse", "panic", "late", "nobody"))
	must(nc.Handle("refuse", func(context.Context, *hawser.Msg) error {
		return &hawser.ServiceError{Code: 404, Description: "no tea"}
	}))
	must(nc.Handle("panic", func(context.Context, *hawser.Msg) error { panic(errors.New("no tea")) }))
	must(nc.Handle("late", func(context.Context, *hawser.Msg) error { return hawser.ErrTimeout }))
	for _, subject := range []string{"refuse", "panic", "late", "nobody"} {
		_, err := hawser.Call[int](l.ctx, nc.Conn, subject, 1)
		require.Error(t, err)
	}

	kinds := map[string]string{}
	for _, s := range l.spans(nc) {
		require.Equal(t, codes.Error, s.Status().Code, s.Name())
		kinds[s.Name()] = attributes(s)["error.type"]
	}
	require.Equal(t, map[string]string{
		"request refuse": "404", "process refuse": "404", "request panic": "500", "process panic": "*hawser.PanicError",
		"process late": "timeout", "request late": "503", "request nobody": "no_responders",
	}, kinds)
}

func TestWithPropagatorChoosesTheHeaders(t *testing.T) {
	l := newLab(t)
	nc := l.connect(otel.WithPropagator(propagation.Baggage{}))
	got := nc.Record(t, "a")
	ctx := baggage.ContextWithBaggage(l.ctx, must(baggage.Parse("tenant=acme")))
	require.NoError(t, nc.PublishContext(ctx, &hawser.Msg{Subject: "a"}))
	require.Equal(t, hawser.Header{"baggage": {"tenant=acme"}}, got.Await(t, 1)[0].Header)
}

func TestBadTracingOptionsFailConnect(t *testing.T) {
	l := newLab(t)
	for cause, opt := range map[string]otel.TracingOption{
		"WithTracerProvider": otel.WithTracerProvider(nil),
		"WithPropagator":     otel.WithPropagator(nil),
		`"a..b"`:             otel.WithSubjects("a..b"),
		`"a b"`:              otel.WithSubjects("a b"),
		`"a."`:               otel.WithSubjects("a."),
		`""`:                 otel.WithSubjects(""),
		`">.b"`:              otel.WithoutSubjects(">.b"),
	} {
		_, err := hawser.Connect(l.url, otel.Tracing(opt))
		require.ErrorContains(t, err, cause)
	}
}

// An exporter refuses a whole batch of spans for one string that is not UTF-8.
func TestAPeersBytesReachASpanOnlyAsUTF8(t *testing.T) {
	l := newLab(t)
	nc := l.connect()
	must(nc.Handle("a.*", func(_ context.Context, m *hawser.Msg) error {
		return &hawser.ServiceError{Code: 400, Description: string(m.Data)}
	}))
	require.NoError(t, nc.PublishMsg(&hawser.Msg{Subject: "a.\xff", Header: hawser.Header{"Nats-Msg-Id": {"id\xff"}}, Data: []byte("bad\xff")}))
	spans := l.spans(nc)
	require.Len(t, spans, 1)
	require.Equal(t, "a.\uFFFD", attributes(spans[0])["messaging.destination.name"])
	require.Equal(t, "id\uFFFD", attributes(spans[0])["messaging.message.id"])
	require.Equal(t, "nats: service error 400: bad\uFFFD", spans[0].Status().Description)
}

func TestAMessageThatMiddlewareMadeWithoutAHeaderIsTraced(t *testing.T) {
	l := newLab(t)
	replace := hawser.Outgoing(func(next hawser.HandlerFunc) hawser.HandlerFunc {
		return func(ctx context.Context, m *hawser.Msg) error { return next(ctx, &hawser.Msg{Subject: m.Subject}) }
	})
	nc := testkit.Connect(t, l.url, replace, otel.Tracing(otel.WithTracerProvider(l.provider)))
	got := nc.Record(t, "a")
	require.NoError(t, nc.PublishContext(l.ctx, &hawser.Msg{Subject: "a"}))
	require.NotEmpty(t, got.Await(t, 1)[0].Header.Get("traceparent"))
}
