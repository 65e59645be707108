package jetstream_test

import (
	"context"
	"fmt"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/jetstream"
)

func ExampleFollow() {
	server := must(hawsertest.StartServer(hawsertest.JetStream()))
	defer server.Close()
	nc := must(hawser.Connect(server.URL()))
	defer nc.Close()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	js := must(jetstream.New(nc))
	must(js.CreateStream(ctx, jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.>"}}))
	must(js.Publish(ctx, "orders.new", []byte("tea")))
	must(js.Publish(ctx, "orders.new", []byte("milk")))

	apply := func(_ context.Context, msg *hawser.Msg) error {
		fmt.Println("applied", string(msg.Data))
		return nil
	}
	follower := must(jetstream.Follow(ctx, js, "ORDERS", apply))
	fmt.Println("caught up:", follower.CatchUp(ctx))
	follower.Stop()
	checkpoint := follower.Checkpoint() // a program stores this with its state

	// The next run resumes after the checkpoint, and waits for its own write.
	follower = must(jetstream.Follow(ctx, js, "ORDERS", apply, jetstream.FollowFrom(checkpoint)))
	defer follower.Stop()
	ack := must(js.Publish(ctx, "orders.new", []byte("rope")))
	if err := follower.WaitFor(ctx, ack.Sequence); err != nil {
		panic(err)
	}
	fmt.Println("at sequence", follower.Checkpoint().Sequence)
	// Output:
	// applied tea
	// applied milk
	// caught up: <nil>
	// applied rope
	// at sequence 3
}
