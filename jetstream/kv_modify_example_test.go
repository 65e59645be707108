package jetstream_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/jetstream"
)

// Five buyers race for three seats. No seat is sold twice.
func ExampleModify() {
	server := must(hawsertest.StartServer(hawsertest.JetStream()))
	defer server.Close()
	nc := must(hawser.Connect(server.URL()))
	defer nc.Close()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	js := must(jetstream.New(nc))
	kv := must(js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "shows", History: 64}))

	type show struct{ Sold int }
	errSoldOut := errors.New("sold out")
	var buyers sync.WaitGroup
	for range 5 {
		buyers.Go(func() {
			_, err := jetstream.Modify(ctx, kv, "friday", func(s show, _ bool) (show, error) {
				if s.Sold == 3 {
					return s, errSoldOut
				}
				s.Sold++
				return s, nil
			})
			if err != nil {
				fmt.Println(err)
			}
		})
	}
	buyers.Wait()
	fmt.Println(string(must(kv.Get(ctx, "friday")).Value()))
	// Output:
	// sold out
	// sold out
	// {"Sold":3}
}
