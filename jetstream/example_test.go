package jetstream_test

import (
	"context"
	"fmt"
	"log"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/jetstream"
)

// A message with an id is stored once, however often it is published.
func Example() {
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

	ctx := context.Background()
	js, err := jetstream.New(nc)
	if err != nil {
		log.Panic(err)
	}
	if _, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.>"}}); err != nil {
		log.Panic(err)
	}
	for _, id := range []string{"order-1", "order-2", "order-1"} {
		ack, err := js.Publish(ctx, "orders.new", []byte("tea"), jetstream.WithMsgID(id))
		if err != nil {
			log.Panic(err)
		}
		fmt.Println(id, "has sequence", ack.Sequence, "duplicate:", ack.Duplicate)
	}

	// Output:
	// order-1 has sequence 1 duplicate: false
	// order-2 has sequence 2 duplicate: false
	// order-1 has sequence 1 duplicate: true
}
