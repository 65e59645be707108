package jetstream_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"strings"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/jetstream"
)

func ExampleObjectStore() {
	server, err := hawsertest.StartServer(hawsertest.JetStream())
	if err != nil {
		log.Panic(err)
	}
	defer server.Close()
	nc, err := hawser.Connect(server.URL())
	if err != nil {
		log.Panic(err)
	}
	defer nc.Close()
	js, err := jetstream.New(nc)
	if err != nil {
		log.Panic(err)
	}

	ctx := context.Background()
	store, err := js.CreateOrUpdateObjectStore(ctx, jetstream.ObjectStoreConfig{Bucket: "reports"})
	if err != nil {
		log.Panic(err)
	}
	reporting := jetstream.WithObjectProgress(ctx, func(done, _ uint64) { fmt.Println("stored", done, "bytes") })
	if _, err := store.Put(reporting, jetstream.ObjectMeta{Name: "q3.csv"}, strings.NewReader("tea,42\n")); err != nil {
		log.Panic(err)
	}

	report, err := store.Get(ctx, "q3.csv")
	if err != nil {
		log.Panic(err)
	}
	defer report.Close()
	if _, err := io.Copy(os.Stdout, report); err != nil {
		log.Panic(err)
	}
	// Output:
	// stored 7 bytes
	// tea,42
}
