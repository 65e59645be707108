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

func ExampleWorkDeadLetter() {
	server := must(hawsertest.StartServer(hawsertest.JetStream()))
	defer server.Close()
	nc := must(hawser.Connect(server.URL()))
	defer nc.Close()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	js := must(jetstream.New(nc))
	must(js.CreateStream(ctx, jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.>"}}))
	failed := must(js.CreateStream(ctx, jetstream.StreamConfig{Name: "FAILED", Subjects: []string{"failed.>"}}))
	must(js.Publish(ctx, "orders.new", []byte("milk")))

	consumer := must(js.CreateConsumer(ctx, "ORDERS", jetstream.ConsumerConfig{Durable: "packing"}))
	must(jetstream.Work(consumer, func(context.Context, *hawser.Msg) error { return errors.New("out of stock") },
		jetstream.WorkBackoff(10*time.Millisecond), jetstream.WorkDeadLetter("failed.packing", 3)))

	letters := must(failed.CreateConsumer(ctx, jetstream.ConsumerConfig{}))
	letter := must(letters.Next(jetstream.FetchContext(ctx)))
	fmt.Println(letter.Subject(), string(letter.Data()))
	for _, key := range []string{jetstream.LetterSubjectHeader, jetstream.LetterDeliveriesHeader, jetstream.LetterErrorHeader} {
		fmt.Printf("%s: %s\n", key, letter.Headers().Get(key))
	}
	// Output:
	// failed.packing milk
	// Hawser-Letter-Subject: orders.new
	// Hawser-Letter-Deliveries: 3
	// Hawser-Letter-Error: out of stock
}

func ExampleRedrive() {
	server := must(hawsertest.StartServer(hawsertest.JetStream()))
	defer server.Close()
	nc := must(hawser.Connect(server.URL()))
	defer nc.Close()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	js := must(jetstream.New(nc))
	must(js.CreateStream(ctx, jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.>"}}))
	must(js.CreateStream(ctx, jetstream.StreamConfig{Name: "FAILED", Subjects: []string{"failed.>"}}))
	must(js.Publish(ctx, "orders.new", []byte("milk")))
	consumer := must(js.CreateConsumer(ctx, "ORDERS", jetstream.ConsumerConfig{Durable: "packing"}))

	stock, outcomes := make(chan struct{}, 1), make(chan string, 2)
	pack := func(_ context.Context, msg *hawser.Msg) error {
		select {
		case <-stock:
			outcomes <- "packed " + string(msg.Data)
			return nil
		default:
			return jetstream.Permanent(errors.New("out of stock"))
		}
	}
	must(jetstream.Work(consumer, pack, jetstream.WorkDeadLetter("failed.packing", 3),
		jetstream.WorkOnLastFailure(func(_ context.Context, _ *hawser.Msg, err error) { outcomes <- "dead letter: " + err.Error() })))
	fmt.Println(<-outcomes)

	for letter, err := range jetstream.Letters(ctx, js, "FAILED", "") {
		letter := must(letter, err)
		fmt.Printf("%s on %s failed in %s\n", letter.Msg.Data, letter.Msg.Subject, letter.Consumer)
	}

	stock <- struct{}{} // the cause is fixed
	fmt.Println("done:", must(jetstream.Redrive(ctx, js, "FAILED", "")))
	fmt.Println(<-outcomes)
	// Output:
	// dead letter: out of stock
	// milk on orders.new failed in packing
	// done: 1
	// packed milk
}
