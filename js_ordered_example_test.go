package hawser_test

import (
	"context"
	"fmt"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/jetstream"
)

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
