package hawser_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
)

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
