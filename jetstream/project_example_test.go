package jetstream_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/jetstream"
)

func ExampleProject() {
	server := must(hawsertest.StartServer(hawsertest.JetStream()))
	defer server.Close()
	nc := must(hawser.Connect(server.URL(), hawser.ErrorHandler(func(*hawser.Conn, *hawser.Subscription, error) {})))
	defer nc.Close()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	js := must(jetstream.New(nc))
	must(js.CreateStream(ctx, jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.>"}}))
	for _, item := range []string{"tea", "milk", "rope"} {
		must(js.Publish(ctx, "orders.new", []byte(item)))
	}

	var db struct { // stands for a database, and each call of apply for a transaction
		orders     int
		checkpoint jetstream.Checkpoint
	}
	apply := func(_ context.Context, msgs []*hawser.Msg, from, to jetstream.Checkpoint) error {
		if db.checkpoint.Sequence != from.Sequence {
			return jetstream.ResumeAt(db.checkpoint)
		}
		db.orders += len(msgs)
		db.checkpoint = to
		if from.Sequence == 0 {
			return errors.New("the commit has succeeded, but its answer was lost")
		}
		return nil
	}
	follower := must(jetstream.Project(ctx, js, "ORDERS", apply, jetstream.FollowFrom(db.checkpoint)))
	fmt.Println("caught up:", follower.CatchUp(ctx))
	follower.Stop()
	fmt.Println(db.orders, "orders up to sequence", db.checkpoint.Sequence)
	// Output:
	// caught up: <nil>
	// 3 orders up to sequence 3
}
