package jetstream_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/jetstream"
)

func ExampleKeyValue() {
	server := must(hawsertest.StartServer(hawsertest.JetStream()))
	defer server.Close()
	nc := must(hawser.Connect(server.URL()))
	defer nc.Close()
	js, ctx := must(jetstream.New(nc)), context.Background()

	kv := must(js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "settings"}))
	revision := must(kv.PutString(ctx, "log.level", "info"))

	watcher := must(kv.Watch(ctx, "log.*"))
	defer func() { _ = watcher.Stop() }()
	for entry := range watcher.Updates() {
		if entry == nil {
			break // the initial values are over
		}
		fmt.Printf("%s is %s\n", entry.Key(), entry.Value())
	}

	// Of two updates of one revision, only the first succeeds.
	must(kv.Update(ctx, "log.level", []byte("debug"), revision))
	_, err := kv.Update(ctx, "log.level", []byte("warn"), revision)
	fmt.Println("conflict:", errors.Is(err, jetstream.ErrKeyRevisionMismatch))

	entry := <-watcher.Updates()
	fmt.Printf("%s is now %s\n", entry.Key(), entry.Value())
	// Output:
	// log.level is info
	// conflict: true
	// log.level is now debug
}
