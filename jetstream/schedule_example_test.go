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

func ExampleSchedule() {
	server := must(hawsertest.StartServer(hawsertest.JetStream(), hawsertest.Version("v2.15.3")))
	defer server.Close()
	nc := must(hawser.Connect(server.URL()))
	defer nc.Close()
	js := must(jetstream.New(nc))
	ctx := context.Background()
	must(js.CreateStream(ctx, jetstream.StreamConfig{
		Name: "JOBS", Subjects: []string{"jobs.>", "timers.>"}, Retention: jetstream.WorkQueuePolicy, AllowMsgSchedules: true,
	}))

	// Order 41 is paid in time, so its reminder is cancelled.
	tomorrow := time.Now().Add(24 * time.Hour)
	fmt.Println(jetstream.Schedule(ctx, js, "timers.order.41", tomorrow, &hawser.Msg{Subject: "jobs.remind", Data: []byte("41")}))
	err := jetstream.Schedule(ctx, js, "timers.order.41", tomorrow, &hawser.Msg{Subject: "jobs.refund", Data: []byte("41")})
	fmt.Println("taken:", errors.Is(err, jetstream.ErrTimerSet))
	fmt.Println("cancelled:", must(jetstream.CancelSchedule(ctx, js, "timers.order.41")))

	// That of order 42 is due.
	fmt.Println(jetstream.Schedule(ctx, js, "timers.order.42", time.Now().Add(-time.Second), &hawser.Msg{Subject: "jobs.remind", Data: []byte("42")}))
	reminded := make(chan string)
	consumer := must(js.CreateConsumer(ctx, "JOBS", jetstream.ConsumerConfig{Durable: "reminders", FilterSubject: "jobs.remind"}))
	worker := must(jetstream.Work(consumer, func(_ context.Context, msg *hawser.Msg) error {
		reminded <- string(msg.Data)
		return nil
	}))
	fmt.Println("reminder for order", <-reminded)
	worker.Drain()
	<-worker.Done()
	// Output:
	// <nil>
	// taken: true
	// cancelled: true
	// <nil>
	// reminder for order 42
}
