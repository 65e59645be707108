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

// A service reads its flags from memory, and knows when they may be out of date.
func ExampleNewCache() {
	server := must(hawsertest.StartServer(hawsertest.JetStream()))
	defer server.Close()
	nc := must(hawser.Connect(server.URL()))
	defer nc.Close()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	js := must(jetstream.New(nc))
	kv := must(js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "settings"}))
	must(kv.PutString(ctx, "flags.checkout", `{"Percent": 10}`))

	type rollout struct{ Percent int }
	flags := must(jetstream.NewCache[rollout](ctx, kv, "flags.>"))
	show := func(key string) {
		switch flag, err := flags.Get(key); {
		case err == nil:
			fmt.Println(key, "is at", flag.Percent)
		case errors.Is(err, jetstream.ErrKeyNotFound):
			fmt.Println(key, "is not set")
		case errors.Is(err, jetstream.ErrCacheStale):
			fmt.Println(key, "was last at", flag.Percent)
		default:
			fmt.Println(err)
		}
	}
	show("flags.checkout")
	show("flags.search")

	must(kv.PutString(ctx, "flags.checkout", `{"Percent": 50}`))
	if err := flags.CatchUp(ctx); err != nil { // to read its own write
		fmt.Println(err)
	}
	show("flags.checkout")

	flags.Stop()
	show("flags.checkout")
	// Output:
	// flags.checkout is at 10
	// flags.search is not set
	// flags.checkout is at 50
	// flags.checkout was last at 50
}
