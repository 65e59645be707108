package jetstream_test

import (
	"context"
	"fmt"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/jetstream"
)

func ExampleConsumeView() {
	server := must(hawsertest.StartServer(hawsertest.JetStream()))
	defer server.Close()
	nc := must(hawser.Connect(server.URL()))
	defer nc.Close()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	js := must(jetstream.New(nc))
	must(js.CreateStream(ctx, jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.>"}}))
	must(js.Publish(ctx, "orders.new", []byte("tea")))
	must(js.Publish(ctx, "orders.paid", []byte("milk")))
	consumer := must(js.CreateConsumer(ctx, "ORDERS", jetstream.ConsumerConfig{Durable: "billing"}))

	consuming := must(jetstream.ConsumeView(consumer, func(v *jetstream.MsgView) {
		// v and its slices are valid only until this returns.
		fmt.Printf("%s %s, ack: %v\n", v.Subject(), v.Data(), v.Ack())
	}, jetstream.StopAfter(2)))
	<-consuming.Closed()
	fmt.Println("ended:", jetstream.ConsumeErr(consuming))
	// Output:
	// orders.new tea, ack: <nil>
	// orders.paid milk, ack: <nil>
	// ended: <nil>
}

func ExampleOrderedConsumerConfig() {
	server := must(hawsertest.StartServer(hawsertest.JetStream()))
	defer server.Close()
	nc := must(hawser.Connect(server.URL()))
	defer nc.Close()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	js := must(jetstream.New(nc))
	must(js.CreateStream(ctx, jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.>"}}))
	for _, subject := range []string{"orders.new", "orders.paid", "orders.new"} {
		must(js.Publish(ctx, subject, nil))
	}

	consumer := must(js.OrderedConsumer(ctx, "ORDERS", jetstream.OrderedConsumerConfig{FilterSubjects: []string{"orders.new"}}))
	batch := must(consumer.Fetch(2))
	for m := range batch.Messages() { // they need no ack
		fmt.Println(must(m.Metadata()).Sequence.Stream, m.Subject())
	}
	fmt.Println(batch.Error())
	// Output:
	// 1 orders.new
	// 3 orders.new
	// <nil>
}
