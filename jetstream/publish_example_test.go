package jetstream_test

import (
	"context"
	"fmt"
	"log"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/jetstream"
)

// Messages go out without waiting for each other's acks. Here the stream is
// full after two of them.
func ExamplePublisher_async() {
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

	js, err := jetstream.New(nc, jetstream.WithPublishAsyncErrHandler(func(_ jetstream.JetStream, msg *hawser.Msg, err error) {
		fmt.Printf("%s failed: %v\n", msg.Data, err)
	}))
	if err != nil {
		log.Panic(err)
	}
	cfg := jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.>"}, MaxMsgs: 2, Discard: jetstream.DiscardNew}
	if _, err := js.CreateStream(context.Background(), cfg); err != nil {
		log.Panic(err)
	}
	for _, item := range []string{"tea", "milk", "sugar"} {
		if _, err := js.PublishAsync("orders.new", []byte(item)); err != nil {
			log.Panic(err)
		}
	}
	<-js.PublishAsyncComplete()
	fmt.Println("pending:", js.PublishAsyncPending())

	// Output:
	// sugar failed: nats: API error: code=503 err_code=10077 description=maximum messages exceeded
	// pending: 0
}
