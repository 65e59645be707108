package hawser_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nkeys"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/jetstream"
)

func ExampleConnect() {
	server := must(hawsertest.StartServer())
	defer server.Close()

	nc := must(hawser.Connect(server.URL(), hawser.Name("example")))
	defer nc.Close()
	sub := must(nc.SubscribeSync("greet.*"))
	if err := nc.Publish("greet.joe", []byte("hello")); err != nil {
		panic(err)
	}
	m := must(sub.NextMsg(time.Minute))
	fmt.Println(m.Subject, string(m.Data))
	// Output: greet.joe hello
}

func ExampleNkey() {
	key := must(nkeys.CreateUser())
	public := must(key.PublicKey())
	server := must(hawsertest.StartServer(hawsertest.NKeys(hawsertest.NKey{Public: public})))
	defer server.Close()

	_, err := hawser.Connect(server.URL())
	fmt.Println("refused without the key:", errors.Is(err, hawser.ErrAuthorization))

	nc := must(hawser.Connect(server.URL(), hawser.Nkey(public, key.Sign)))
	defer nc.Close()
	fmt.Println(nc.Status())
	// Output:
	// refused without the key: true
	// CONNECTED
}

func ExampleFromEnv() {
	// The URL and the token serve in development. In production, NATS_URL and
	// NATS_CREDS replace them.
	nc, err := hawser.Connect(hawser.DefaultURL, hawser.Token("dev"), hawser.FromEnv())
	if err != nil {
		log.Fatal(err)
	}
	defer nc.Close()
	log.Print(nc) // shows no secret
}

func ExampleFromCLIContext() {
	server := must(hawsertest.StartServer(hawsertest.Token("s3cret")))
	defer server.Close()

	// This stands in for "nats context add staging", in a folder of its own.
	config := must(os.MkdirTemp("", "config"))
	defer os.RemoveAll(config)
	folder := filepath.Join(config, "nats", "context")
	if err := os.MkdirAll(folder, 0o700); err != nil {
		panic(err)
	}
	saved := fmt.Appendf(nil, `{"url": %q, "token": "s3cret"}`, server.URL())
	if err := os.WriteFile(filepath.Join(folder, "staging.json"), saved, 0o600); err != nil {
		panic(err)
	}
	defer os.Setenv("XDG_CONFIG_HOME", os.Getenv("XDG_CONFIG_HOME"))
	os.Setenv("XDG_CONFIG_HOME", config)

	nc := must(hawser.Connect("", hawser.FromCLIContext("staging")))
	defer nc.Close()
	fmt.Println(nc.Status())
	// Output: CONNECTED
}

func ExampleConn_Subscribe() {
	server := must(hawsertest.StartServer())
	defer server.Close()
	nc := must(hawser.Connect(server.URL()))

	must(nc.Subscribe("orders.*", func(m *hawser.Msg) { fmt.Println(m.Subject, string(m.Data)) }))
	for _, subject := range []string{"orders.new", "invoices.new", "orders.paid"} {
		if err := nc.Publish(subject, []byte("tea")); err != nil {
			panic(err)
		}
	}
	fmt.Println("shut down:", nc.Shutdown(context.Background()))
	// Output:
	// orders.new tea
	// orders.paid tea
	// shut down: <nil>
}

// Each message goes to only one of the group's three members.
func ExampleConn_QueueSubscribe() {
	server := must(hawsertest.StartServer())
	defer server.Close()
	nc := must(hawser.Connect(server.URL()))

	var handled atomic.Int64
	for range 3 {
		must(nc.QueueSubscribe("jobs", "packers", func(*hawser.Msg) { handled.Add(1) }))
	}
	for range 10 {
		if err := nc.Publish("jobs", nil); err != nil {
			panic(err)
		}
	}
	if err := nc.Shutdown(context.Background()); err != nil {
		panic(err)
	}
	fmt.Println("handled:", handled.Load())
	// Output: handled: 10
}

func ExampleConn_PublishMsg() {
	server := must(hawsertest.StartServer())
	defer server.Close()
	nc := must(hawser.Connect(server.URL()))
	defer nc.Close()
	sub := must(nc.SubscribeSync("orders.new"))

	order := hawser.NewMsg("orders.new")
	order.Header.Set("Tenant", "acme")
	order.Data = []byte("tea")
	if err := nc.PublishMsg(order); err != nil {
		panic(err)
	}

	m := must(sub.NextMsg(time.Minute))
	fmt.Println(m.Header.Get("Tenant"), string(m.Data))
	// Output: acme tea
}

func ExampleConn_SubscribeView() {
	server := must(hawsertest.StartServer())
	defer server.Close()
	nc := must(hawser.Connect(server.URL()))

	var total int
	var longest *hawser.Msg
	must(nc.SubscribeView("words", func(v *hawser.MsgView) {
		total += len(v.Data())
		if longest == nil || len(v.Data()) > len(longest.Data) {
			longest = v.Msg() // a copy, since v is valid only until this returns
		}
	}))
	for _, word := range []string{"rope", "anchor", "sail"} {
		if err := nc.Publish("words", []byte(word)); err != nil {
			panic(err)
		}
	}
	if err := nc.Shutdown(context.Background()); err != nil {
		panic(err)
	}
	fmt.Println(total, "bytes; the longest is", string(longest.Data))
	// Output: 14 bytes; the longest is anchor
}

func ExampleConn_Request() {
	server := must(hawsertest.StartServer())
	defer server.Close()
	nc := must(hawser.Connect(server.URL()))
	defer nc.Close()

	must(nc.Subscribe("upper", func(m *hawser.Msg) {
		if err := m.Respond([]byte(strings.ToUpper(string(m.Data)))); err != nil {
			fmt.Println(err)
		}
	}))
	fmt.Println(string(must(nc.Request("upper", []byte("hello"), time.Minute)).Data))

	_, err := nc.Request("nobody", nil, time.Minute)
	fmt.Println(err, "- retryable:", hawser.Retryable(err))
	// Output:
	// HELLO
	// nats: no responders available for request - retryable: true
}

func ExampleConn_Handle() {
	server := must(hawsertest.StartServer())
	defer server.Close()
	nc := must(hawser.Connect(server.URL()))

	// Up to 16 orders at once, but the events of each order one by one.
	must(nc.Handle("orders.*", func(_ context.Context, msg *hawser.Msg) error {
		fmt.Println(msg.Subject, string(msg.Data))
		return nil
	},
		hawser.InQueue("billing"),
		hawser.Concurrency(16),
		hawser.OrderBy(func(msg *hawser.Msg) string { return msg.Subject }),
	))

	for _, event := range []string{"placed", "paid", "shipped"} {
		if err := nc.Publish("orders.17", []byte(event)); err != nil {
			panic(err)
		}
	}
	fmt.Println("shut down:", nc.Shutdown(context.Background()))
	// Output:
	// orders.17 placed
	// orders.17 paid
	// orders.17 shipped
	// shut down: <nil>
}

func ExampleCall() {
	server := must(hawsertest.StartServer())
	defer server.Close()
	nc := must(hawser.Connect(server.URL(), hawser.ErrorHandler(func(*hawser.Conn, *hawser.Subscription, error) {})))
	defer nc.Close()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	type Order struct{ Item string }
	type Quote struct{ Cents int }
	must(nc.Handle("quote", hawser.Typed(func(_ context.Context, order Order) (Quote, error) {
		if order.Item != "rope" {
			return Quote{}, &hawser.ServiceError{Code: 404, Description: "no such item"}
		}
		return Quote{Cents: 1250}, nil
	})))

	quote, err := hawser.Call[Quote](ctx, nc, "quote", Order{Item: "rope"})
	fmt.Println(quote.Cents, err)

	_, err = hawser.Call[Quote](ctx, nc, "quote", Order{Item: "anchor"})
	if refusal, ok := errors.AsType[*hawser.ServiceError](err); ok {
		fmt.Println(refusal.Code, refusal.Description, "- retryable:", hawser.Retryable(err))
	}
	// Output:
	// 1250 <nil>
	// 404 no such item - retryable: false
}

func ExampleMiddleware() {
	server := must(hawsertest.StartServer())
	defer server.Close()

	// Carry a tenant from the sender's context to the handler's.
	type tenantKey struct{}
	send := func(next hawser.HandlerFunc) hawser.HandlerFunc {
		return func(ctx context.Context, msg *hawser.Msg) error {
			if tenant, ok := ctx.Value(tenantKey{}).(string); ok {
				msg.Header.Set("Tenant", tenant)
			}
			return next(ctx, msg)
		}
	}
	receive := func(next hawser.HandlerFunc) hawser.HandlerFunc {
		return func(ctx context.Context, msg *hawser.Msg) error {
			return next(context.WithValue(ctx, tenantKey{}, msg.Header.Get("Tenant")), msg)
		}
	}
	nc := must(hawser.Connect(server.URL(), hawser.Outgoing(send), hawser.Incoming(receive)))

	must(nc.Handle("audit", func(ctx context.Context, msg *hawser.Msg) error {
		fmt.Println(ctx.Value(tenantKey{}), string(msg.Data))
		return nil
	}))
	ctx := context.WithValue(context.Background(), tenantKey{}, "acme")
	if err := nc.PublishContext(ctx, &hawser.Msg{Subject: "audit", Data: []byte("signed in")}); err != nil {
		panic(err)
	}
	if err := nc.Shutdown(ctx); err != nil {
		panic(err)
	}
	// Output: acme signed in
}

func ExampleConn_RequestMany() {
	server := must(hawsertest.StartServer())
	defer server.Close()
	nc := must(hawser.Connect(server.URL()))
	defer nc.Close()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	must(nc.Handle("words", func(_ context.Context, msg *hawser.Msg) error {
		for word := range strings.FieldsSeq(string(msg.Data)) {
			if err := msg.Respond([]byte(word)); err != nil {
				return err
			}
		}
		return msg.Respond(nil)
	}))

	request := &hawser.Msg{Subject: "words", Data: []byte("make fast")}
	isEmpty := func(reply *hawser.Msg) bool { return len(reply.Data) == 0 }
	for reply, err := range nc.RequestMany(ctx, request, hawser.EndMarker(isEmpty)) {
		if err != nil {
			panic(err)
		}
		fmt.Println(string(reply.Data))
	}
	// Output:
	// make
	// fast
}

func ExamplePropagateDeadlines() {
	server := must(hawsertest.StartServer())
	defer server.Close()
	// The caller and the service both need the option. Here they share a connection.
	nc := must(hawser.Connect(server.URL(), hawser.PropagateDeadlines()))
	defer nc.Close()

	must(nc.Handle("time.left", hawser.Typed(func(ctx context.Context, _ struct{}) (time.Duration, error) {
		deadline, _ := ctx.Deadline()
		return time.Until(deadline).Round(time.Minute), nil
	})))

	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	fmt.Println("the handler had", must(hawser.Call[time.Duration](ctx, nc, "time.left", struct{}{})))
	// Output: the handler had 5m0s
}

func ExampleConn_Shutdown() {
	server := must(hawsertest.StartServer())
	defer server.Close()
	nc := must(hawser.Connect(server.URL()))

	must(nc.Subscribe("jobs", func(m *hawser.Msg) { fmt.Println("handled", string(m.Data)) }))
	if err := nc.Publish("jobs", []byte("the last job")); err != nil {
		panic(err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	fmt.Println("shut down:", nc.Shutdown(ctx))
	// Output:
	// handled the last job
	// shut down: <nil>
}

func ExampleLossError() {
	server := must(hawsertest.StartServer())
	defer server.Close()
	down, closed := make(chan struct{}), make(chan struct{})
	nc := must(hawser.Connect(server.URL(),
		hawser.DisconnectErrHandler(func(*hawser.Conn, error) { close(down) }),
		hawser.ClosedHandler(func(*hawser.Conn) { close(closed) }),
		hawser.ErrorHandler(func(_ *hawser.Conn, _ *hawser.Subscription, err error) {
			if loss, ok := errors.AsType[*hawser.LossError](err); ok {
				fmt.Printf("%v\nnever sent: %s\n", loss, loss.Unsent[0].Data)
			}
		})))

	if err := server.Kill(); err != nil {
		panic(err)
	}
	<-down
	fmt.Println("publish:", nc.Publish("orders", []byte("order 1")))
	nc.Close()
	<-closed
	// Output:
	// publish: <nil>
	// nats: publishes lost (0 unconfirmed, 1 unsent): nats: connection closed
	// never sent: order 1
}

func ExampleConn_JetStream() {
	check := func(err error) {
		if err != nil {
			panic(err)
		}
	}
	server, err := hawsertest.StartServer(hawsertest.JetStream())
	check(err)
	defer server.Close()
	nc, err := hawser.Connect(server.URL())
	check(err)
	defer nc.Close()

	js, err := nc.JetStream()
	check(err)
	_, err = js.AddStream(&hawser.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.>"}})
	check(err)
	for _, order := range []string{"rope", "anchor"} {
		_, err = js.Publish("orders.new", []byte(order))
		check(err)
	}

	sub, err := js.PullSubscribe("orders.new", "packing")
	check(err)
	msgs, err := sub.Fetch(10)
	check(err)
	for _, m := range msgs {
		fmt.Println(string(m.Data))
		check(m.Ack())
	}

	// Output:
	// rope
	// anchor
}

func ExampleConn_SubscribeOrdered() {
	check := func(err error) {
		if err != nil {
			panic(err)
		}
	}
	ctx := context.Background()
	server, err := hawsertest.StartServer(hawsertest.JetStream())
	check(err)
	defer server.Close()
	nc, err := hawser.Connect(server.URL())
	check(err)
	defer nc.Close()

	js, err := jetstream.New(nc)
	check(err)
	_, err = js.CreateStream(ctx, jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.>"}})
	check(err)
	for _, order := range []string{"rope", "anchor", "sail"} {
		_, err = js.Publish(ctx, "orders.new", []byte(order))
		check(err)
	}

	caughtUp := make(chan struct{})
	cfg := hawser.OrderedConfig{Stream: "ORDERS", Start: hawser.FromSequence(2)}
	sub, err := nc.SubscribeOrdered(ctx, cfg, func(m *hawser.Msg) {
		meta, err := m.Metadata()
		check(err)
		fmt.Println(meta.Sequence.Stream, string(m.Data))
		if meta.Sequence.Stream == 3 {
			close(caughtUp)
		}
	})
	check(err)
	<-caughtUp
	check(sub.Unsubscribe())

	// Output:
	// 2 anchor
	// 3 sail
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
