package main

import (
	"context"
	"errors"
	"fmt"
	"io"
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
// channel holds. It reports whether the drain ends while nobody reads, and what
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

// fill gives a site's bucket so many keys.
func (s *site) fill(keys int) {
	for i := range keys {
		must(s.admin.PublishAsync(fmt.Sprint("$KV.", s.name, ".", i), nil, jetstream.WithStallWait(patience)))
	}
	<-s.admin.PublishAsyncComplete()
}

func bucketFaults(s servers) {
	atSite("bucket of an old client", s.old, func(s *site) []any {
		s.bucket(jetstream.KeyValueConfig{})
		cfg := must(s.js.Stream(background, "KV_"+s.name)).CachedInfo().Config
		cfg.AllowDirect, cfg.Discard = false, jetstream.DiscardOld
		must(s.js.UpdateStream(background, cfg))
		return results(errOf(s.js.CreateKeyValue(background, jetstream.KeyValueConfig{Bucket: s.name, Storage: jetstream.MemoryStorage})) == nil)
	})
	atSite("missing key", s.plain, func(s *site) []any {
		return results(errOf(s.bucket(jetstream.KeyValueConfig{}).Get(background, "none")) == jetstream.ErrKeyNotFound, s.has("STREAM.MSG.GET"))
	})
	atSite("key that only a mirror has", s.plain, func(s *site) []any {
		kv := s.bucket(jetstream.KeyValueConfig{})
		must(kv.Put(background, "k", nil))
		must(s.js.CreateKeyValue(background, jetstream.KeyValueConfig{Bucket: s.name + "-m", Mirror: &jetstream.StreamSource{Name: s.name}, Storage: jetstream.MemoryStorage}))
		origin := must(s.admin.Stream(background, "KV_"+s.name))
		comes(patience, func() bool {
			m, err := origin.GetMsg(background, 1)
			return err == nil && m.Header.Get(jetstream.StreamHeader) == "KV_"+s.name+"-m"
		})
		check(origin.Purge(background))
		found := false
		for range 40 {
			found = found || errOf(kv.Get(background, "k")) == nil
		}
		return results(found)
	})
	atSite("filtered mirror of another domain", s.plain, func(s *site) []any {
		s.bucket(jetstream.KeyValueConfig{Mirror: &jetstream.StreamSource{Name: "far", Domain: "far", FilterSubject: "$KV.far.a"}})
		return results(s.has(`"mirror_direct":true`))
	})
	atSite("key TTL under the marker's", s.plain, func(s *site) []any {
		kv := s.bucket(jetstream.KeyValueConfig{History: 2, LimitMarkerTTL: time.Minute})
		return results(errOf(kv.Create(background, "k", nil, jetstream.KeyTTL(time.Second))))
	})
	atSite("key that changes during a listing", s.plain, func(s *site) []any {
		const keys = 40_000 // so that flow control holds the last ones back
		kv := s.bucket(jetstream.KeyValueConfig{})
		s.fill(keys)
		lister := must(kv.ListKeys(background))
		first, times := <-lister.Keys(), 1
		must(kv.Put(background, first, nil))
		must(kv.Put(background, strconv.Itoa(keys-1), nil))
		for key := range lister.Keys() {
			if key == first {
				times++
			}
		}
		return results(times)
	})
	atSite("listing that is cut short", s.plain, func(s *site) []any {
		kv := s.bucket(jetstream.KeyValueConfig{})
		s.fill(1000)
		ctx, cancel := context.WithCancel(background)
		lister := must(kv.ListKeys(ctx))
		cancel()
		for key := range lister.Keys() {
			must(strconv.Atoi(key))
		}
		if failed, ok := lister.(interface{ Err() error }); ok {
			return results(failed.Err())
		}
		return results("no way to know")
	})
	atSite("slow object transfer", s.plain, func(s *site) []any {
		must(s.objects().PutString(background, "a", "text"))
		store := must(must(jetstream.New(s.nc)).ObjectStore(background, s.name))
		object := must(store.Get(background, "a"))
		time.Sleep(6 * time.Second)
		return results(errOf(io.ReadAll(object)))
	})
	atSite("source of an object's info", s.plain, func(s *site) []any {
		return results(errOf(s.objects().GetInfo(background, "a")) == jetstream.ErrObjectNotFound, s.has("DIRECT.GET"))
	})
	atSite("watched key without a marker", s.plain, func(s *site) []any {
		kv := s.bucket(jetstream.KeyValueConfig{})
		watcher := must(kv.WatchAll(background, jetstream.UpdatesOnly()))
		must(kv.Put(background, "a", nil))
		<-watcher.Updates()
		s.outage(func() { check(must(s.admin.Stream(background, "KV_"+s.name)).Purge(background)) })
		entry, _ := briefly(watcher.Updates()).(jetstream.KeyValueEntry)
		return results(entry != nil && entry.Operation() == jetstream.KeyValuePurge)
	})
	atSite("watched rename", s.plain, func(s *site) []any {
		store := s.objects()
		must(store.PutString(background, "old", "text"))
		watcher := must(store.Watch(background, jetstream.UpdatesOnly()))
		check(store.UpdateMeta(background, "old", jetstream.ObjectMeta{Name: "new"}))
		return results((<-watcher.Updates()).Name, watcher.Stop())
	})
	atSite("object read past its deadline", s.plain, func(s *site) []any {
		store := s.objects()
		must(store.PutString(background, "a", "text"))
		ctx, cancel := context.WithTimeout(background, 5*time.Second)
		defer cancel()
		object := must(store.Get(ctx, "a"))
		<-ctx.Done()
		return results(errors.Is(errOf(io.ReadAll(object)), nats.ErrTimeout))
	})
}
