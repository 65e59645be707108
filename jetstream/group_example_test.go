package jetstream_test

import (
	"context"
	"fmt"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/jetstream"
)

func ExampleJoinGroup() {
	server := must(hawsertest.StartServer(hawsertest.JetStream()))
	defer server.Close()
	nc := must(hawser.Connect(server.URL()))
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	defer func() { _ = nc.Shutdown(ctx) }()
	js := must(jetstream.New(nc))
	must(js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "leases"}))
	// The server hashes each customer to one of two partitions.
	must(js.CreateStream(ctx, jetstream.StreamConfig{
		Name: "ORDERS", Subjects: []string{"orders.*"},
		SubjectTransform: &jetstream.SubjectTransformConfig{Source: "orders.*", Destination: "orders.{{partition(2,1)}}.{{wildcard(1)}}"},
	}))

	steps := make(chan string)
	group := jetstream.GroupConfig{Stream: "ORDERS", Name: "payments", Partitions: []string{"orders.0.*", "orders.1.*"}, Bucket: "leases"}
	must(jetstream.JoinGroup(ctx, js, group, func(_ context.Context, msg *hawser.Msg) error {
		steps <- string(msg.Data)
		return nil
	}, jetstream.WorkWith(hawser.Concurrency(8))))

	for _, step := range []string{"placed", "paid", "refunded"} {
		must(js.Publish(ctx, "orders.ada", []byte(step)))
	}
	fmt.Println(<-steps, <-steps, <-steps)
	// Output: placed paid refunded
}
