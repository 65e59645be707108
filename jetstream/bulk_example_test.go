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

func ExampleBulkPublisher() {
	server := must(hawsertest.StartServer(hawsertest.JetStream()))
	defer server.Close()
	nc := must(hawser.Connect(server.URL()))
	defer nc.Close()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	js := must(jetstream.New(nc))
	// On server 2.14 or later, add AllowBatchPublish for fast ingest.
	stream := must(js.CreateStream(ctx, jetstream.StreamConfig{Name: "READINGS", Subjects: []string{"readings.>"}, MaxMsgSize: 16}))

	bulk := must(jetstream.NewBulkPublisher(ctx, js, "READINGS"))
	for _, reading := range []string{"20.5", "this one is too long for the stream", "21.0"} {
		if err := bulk.Publish(ctx, "readings.boiler", []byte(reading)); err != nil {
			panic(err)
		}
	}
	if loss, ok := errors.AsType[*hawser.LossError](bulk.Close(ctx)); ok {
		fmt.Println("not stored:", string(loss.Unsent[0].Data))
	}
	fmt.Println("stored:", must(stream.Info(ctx)).State.Msgs)
	// Output:
	// not stored: this one is too long for the stream
	// stored: 2
}
