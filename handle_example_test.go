package hawser_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
)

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
