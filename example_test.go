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
