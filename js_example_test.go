package hawser_test

import (
	"fmt"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
)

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
