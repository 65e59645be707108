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

// This worker discards what it gives up. To keep that, see WorkDeadLetter.
func ExampleWork() {
	server := must(hawsertest.StartServer(hawsertest.JetStream()))
	defer server.Close()
	nc := must(hawser.Connect(server.URL()))
	defer nc.Close()
	ctx, js := context.Background(), must(jetstream.New(nc))
	stream := must(js.CreateStream(ctx, jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.>"}}))
	for _, order := range []string{"tea", "unicorn", "milk"} {
		must(js.Publish(ctx, "orders.new", []byte(order)))
	}
	consumer := must(stream.CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: "packing", MaxDeliver: 2}))

	pack := func(_ context.Context, msg *hawser.Msg) error {
		fmt.Println("packing", string(msg.Data))
		switch string(msg.Data) {
		case "unicorn":
			return jetstream.Permanent(errors.New("no such thing"))
		case "milk":
			return errors.New("out of stock")
		}
		return nil
	}
	givenUp := make(chan struct{}, 2)
	must(jetstream.Work(consumer, pack,
		jetstream.WorkBackoff(10*time.Millisecond),
		jetstream.WorkOnLastFailure(func(_ context.Context, msg *hawser.Msg, err error) {
			fmt.Printf("giving up on %s: %v\n", msg.Data, err)
			givenUp <- struct{}{}
		})))

	<-givenUp
	<-givenUp
	fmt.Println("shutdown:", nc.Shutdown(ctx))
	// Output:
	// packing tea
	// packing unicorn
	// giving up on unicorn: no such thing
	// packing milk
	// packing milk
	// giving up on milk: out of stock
	// shutdown: <nil>
}
