package jetstream_test

import (
	"context"
	"fmt"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/jetstream"
)

// With an id of your own, a batch is stored once, however often it is published.
func ExamplePublishBatch() {
	server := must(hawsertest.StartServer(hawsertest.JetStream(), hawsertest.Version("v2.15.3"))) // it needs 2.12.1
	defer server.Close()
	nc := must(hawser.Connect(server.URL()))
	defer nc.Close()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	js := must(jetstream.New(nc))
	must(js.CreateStream(ctx, jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.>"}, AllowAtomicPublish: true}))

	events := []*hawser.Msg{
		{Subject: "orders.17", Data: []byte("placed"), Header: hawser.Header{jetstream.MsgIDHeader: {"order-17"}}},
		{Subject: "orders.17", Data: []byte("paid")},
	}
	for range 2 {
		ack := must(jetstream.PublishBatch(ctx, js, events))
		fmt.Println(ack.Count, "messages up to sequence", ack.Sequence, "duplicate:", ack.Duplicate)
	}
	// Output:
	// 2 messages up to sequence 2 duplicate: false
	// 2 messages up to sequence 2 duplicate: true
}
