package jetstream_test

import (
	"context"
	"fmt"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/jetstream"
)

func ExampleConsumer() {
	server := must(hawsertest.StartServer(hawsertest.JetStream()))
	defer server.Close()
	nc := must(hawser.Connect(server.URL()))
	defer nc.Close()
	ctx, js := context.Background(), must(jetstream.New(nc))
	stream := must(js.CreateStream(ctx, jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.>"}}))
	for _, order := range []string{"tea", "milk", "bread"} {
		must(js.Publish(ctx, "orders.new", []byte(order)))
	}
	consumer := must(stream.CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: "packing"}))

	batch := must(consumer.Fetch(1))
	for m := range batch.Messages() {
		fmt.Println("fetched", string(m.Data()), m.Ack())
	}
	fmt.Println("batch error:", batch.Error())

	consuming := must(consumer.Consume(func(m jetstream.Msg) {
		fmt.Println("consumed", string(m.Data()), m.Ack())
	}, jetstream.StopAfter(2)))
	<-consuming.Closed()
	// Output:
	// fetched tea <nil>
	// batch error: <nil>
	// consumed milk <nil>
	// consumed bread <nil>
}
