package jetstream_test

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/jetstream"
)

// Two instances compete for one key. They lead one after the other, each with a larger fence.
func ExampleLead() {
	server := must(hawsertest.StartServer(hawsertest.JetStream()))
	defer server.Close()
	nc := must(hawser.Connect(server.URL()))
	defer nc.Close()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	js := must(jetstream.New(nc))
	must(js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "leases"}))

	fences := make(chan uint64, 2)
	var instances sync.WaitGroup
	for range 2 {
		instances.Go(func() {
			err := jetstream.Lead(ctx, js, "leases", "reports", 10*time.Second, func(_ context.Context, fence uint64) error {
				fences <- fence // a service works here until its context ends
				return nil      // which releases the key
			})
			if err != nil {
				panic(err)
			}
		})
	}
	instances.Wait()
	first, second := <-fences, <-fences
	fmt.Println("the second fence is larger:", second > first)
	// Output: the second fence is larger: true
}
