package main

import (
	"context"
	"strconv"
	"time"

	nats "github.com/hawser/hawser"
	"github.com/hawser/hawser/jetstream"
)

func buckets(url string) {
	withStream(url, func(ctx context.Context, js jetstream.JetStream, _ jetstream.Stream) {
		try("watcher in a drain", func() []any {
			kv := must(js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "B"}))
			defer func() { check(js.DeleteKeyValue(ctx, "B")) }()
			return drainedWatcher(ctx, url, kv)
		})

		store := must(js.CreateObjectStore(ctx, jetstream.ObjectStoreConfig{Bucket: "O"}))
		try("put of a nil reader", func() []any { return results(must(store.Put(ctx, jetstream.ObjectMeta{Name: "a"}, nil)).Digest) })
		try("object watch from a revision", func() []any {
			must(store.PutString(ctx, "b", ""))
			watcher := must(store.Watch(ctx, jetstream.ResumeFromRevision(2)))
			return results((<-watcher.Updates()).Name, watcher.Stop())
		})
		check(js.DeleteObjectStore(ctx, "O"))
		try("info from a deleted bucket", func() []any { return results(errOf(store.GetInfo(ctx, "a"))) })
	})
}

// drainedWatcher drains a connection whose watcher has more entries than its
// channel holds. It tells whether the drain ends while nobody reads, and what
// a late reader finds.
func drainedWatcher(ctx context.Context, url string, kv jetstream.KeyValue) []any {
	const entries = 400
	closed := make(chan struct{})
	nc := connect(url, nats.ClosedHandler(func(*nats.Conn) { close(closed) }))
	defer nc.Close()
	watcher := must(must(must(jetstream.New(nc, jetstream.WithDefaultTimeout(patience))).KeyValue(ctx, kv.Bucket())).WatchAll(ctx))
	<-watcher.Updates() // the nil that ends the initial values
	before := nc.Stats().InMsgs
	for i := range entries {
		must(kv.Put(ctx, strconv.Itoa(i), nil))
	}
	for nc.Stats().InMsgs < before+entries {
		check(nc.Flush())
	}
	check(nc.Drain())
	outcome := "the drain ends"
	select {
	case <-closed:
	case <-time.After(brief):
		outcome = "the drain waits"
	}
	for got := 0; ; got++ {
		select {
		case _, open := <-watcher.Updates():
			if !open {
				return results(outcome, "the channel is closed")
			}
		case <-time.After(brief):
			return results(outcome, "the channel stays open", got)
		}
	}
}
