package jetstream_test

import (
	"context"
	"fmt"
	"log"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/jetstream"
)

// A service can declare its stream and its consumers each time that it starts.
func ExampleStreamManager() {
	server, err := hawsertest.StartServer(hawsertest.JetStream())
	if err != nil {
		log.Panic(err)
	}
	defer server.Close()
	nc, err := hawser.Connect(server.URL())
	if err != nil {
		log.Panic(err)
	}
	defer nc.Close()
	js, err := jetstream.New(nc)
	if err != nil {
		log.Panic(err)
	}

	ctx := context.Background()
	stream, err := js.CreateOrUpdateStream(ctx, jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.>"}})
	if err != nil {
		log.Panic(err)
	}
	for _, name := range []string{"shipping", "billing"} {
		if _, err := stream.CreateOrUpdateConsumer(ctx, jetstream.ConsumerConfig{Durable: name}); err != nil {
			log.Panic(err)
		}
	}
	if _, err := js.Publish(ctx, "orders.new", []byte("tea")); err != nil {
		log.Panic(err)
	}

	last, err := stream.GetLastMsgForSubject(ctx, "orders.new")
	if err != nil {
		log.Panic(err)
	}
	fmt.Printf("order %d is %s\n", last.Sequence, last.Data)

	consumers := stream.ConsumerNames(ctx)
	for name := range consumers.Name() {
		fmt.Println("read by", name)
	}
	if err := consumers.Err(); err != nil {
		log.Panic(err)
	}

	// Output:
	// order 1 is tea
	// read by billing
	// read by shipping
}
