package main

import (
	"context"
	"crypto/sha256"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	nats "github.com/hawser/hawser"
)

// filledBucket has a at revisions 1 and 2, b.c at 3, and d deleted at 5.
func (r *run) filledBucket() nats.KeyValue {
	kv := must(admin.CreateKeyValue(&nats.KeyValueConfig{Bucket: "B", History: 5, Storage: nats.MemoryStorage}))
	for _, key := range []string{"a", "a", "b.c", "d"} {
		must(kv.PutString(key, "v"))
	}
	check(kv.Delete("d"))
	defer r.forget()
	return must(r.js.KeyValue("B"))
}

func kvStatus(s nats.KeyValueStatus) []any {
	return results(s.Bucket(), s.Values(), s.History(), s.TTL(), s.BackingStore(), s.Bytes(), s.IsCompressed(), s.Config(), s.(*nats.KeyValueBucketStatus).StreamInfo().Config)
}

// initial returns what a watcher delivers before its first nil.
func initial[T comparable](updates <-chan T) (all []any) {
	var end T
	for entry := <-updates; entry != end; entry = <-updates {
		all = append(all, entry)
	}
	return all
}

var watchOpts = map[string][]nats.WatchOpt{
	"nothing": nil, "IgnoreDeletes": {nats.IgnoreDeletes()}, "IncludeHistory": {nats.IncludeHistory()}, "MetaOnly": {nats.MetaOnly()}, "a context": {within(time.Hour)},
}

func keyValues() {
	for name, cfg := range sorted(map[string]*nats.KeyValueConfig{
		"nothing": {Bucket: "B"}, "no config": nil, "no name": {}, "a bad name": {Bucket: "a.b"}, "a long history": {Bucket: "B", History: 65},
		"everything": {Bucket: "B", Description: "d", MaxValueSize: 99, History: 3, TTL: time.Minute, MaxBytes: 9000, Replicas: 1, Compression: true, RePublish: &nats.RePublish{Source: ">", Destination: "v.>"}},
		"memory":     {Bucket: "B", Storage: nats.MemoryStorage}, "a mirror": {Bucket: "B", Mirror: &nats.StreamSource{Name: "A"}},
		"a far mirror": {Bucket: "B", Mirror: &nats.StreamSource{Name: "A", Domain: "d"}}, "sources": {Bucket: "B", Sources: []*nats.StreamSource{{Name: "A"}, {Name: "KV_C"}}},
	}) {
		try("bucket with "+name, func(r *run) []any {
			kv, err := r.js.CreateKeyValue(cfg)
			if err != nil {
				return results(err)
			}
			return results(kv.Bucket(), kvStatus(must(kv.Status())), errOf(r.js.CreateKeyValue(cfg)))
		})
	}
	try("bucket lifecycle", func(r *run) []any {
		kv := r.filledBucket()
		must(admin.AddStream(&nats.StreamConfig{Name: "KV_BAD"}))
		return results(errOf(r.js.KeyValue("A")), errOf(r.js.KeyValue("")), errOf(r.js.KeyValue("BAD")), errOf(r.js.CreateKeyValue(&nats.KeyValueConfig{Bucket: "B"})),
			gather(r.js.KeyValueStoreNames()), kvStatus(gather(r.js.KeyValueStores())[0]), r.js.DeleteKeyValue("B"), r.js.DeleteKeyValue("B"), r.js.DeleteKeyValue("a b"),
			errOf(kv.Get("a")), errOf(kv.Status()), errOf(kv.Put("a", nil)))
	})
	try("reads of a deleted bucket", func(r *run) []any {
		kv := r.filledBucket()
		check(admin.DeleteKeyValue("B"))
		return results(errOf(kv.WatchAll()), errOf(kv.Keys()), errOf(kv.History("a")))
	})
	try("gets", func(r *run) []any {
		kv := r.filledBucket()
		return results(results(kv.Get("a")), results(kv.GetRevision("a", 1)), results(kv.GetRevision("a", 3)), results(kv.GetRevision("d", 5)), results(kv.Get("d")), results(kv.Get("a b")), results(kv.Get("*")))
	})
	try("get of an unknown key", func(r *run) []any { return results(r.filledBucket().Get("x")) })
	try("writes", func(r *run) []any {
		kv := r.filledBucket()
		return results(results(kv.Put("x", []byte("1"))), results(kv.Put("", nil)), results(kv.PutString(".a", "")), results(kv.Create("y", nil)), results(kv.Create("d", nil)), results(kv.Create("a", nil)),
			results(kv.Update("a", nil, 1)), results(kv.Update("a", nil, 2)), results(kv.Update("z", nil, 0)),
			kv.Delete("a", nats.LastRevision(1)), kv.Purge("a", nats.LastRevision(1)), kv.Delete("a b"), kv.Delete("b.c", nats.LastRevision(3)), kv.Purge("a"),
			results(must(admin.KeyValue("B")).History(">")))
	})
	try("unanswered bucket", func(r *run) []any {
		r.filledBucket()
		kv := must(must(r.nc.JetStream(nats.MaxWait(5 * short))).KeyValue("B"))
		check(admin.DeleteKeyValue("B"))
		must(r.nc.Subscribe("$KV.>", ignore))
		must(r.nc.Subscribe("$JS.API.DIRECT.>", ignore))
		return results(errOf(kv.Get("a")), errOf(kv.Put("a", nil)), errOf(kv.Update("a", nil, 1)), errOf(kv.Create("a", nil)), kv.Delete("a"))
	})
	for name, opts := range sorted(watchOpts) {
		try("watch with "+name, func(r *run) []any {
			kv := r.filledBucket()
			w := must(kv.WatchAll(opts...))
			all := initial(w.Updates())
			must(kv.PutString("e", "new"))
			return results(all, take(w.Updates(), 1), w.Context() != nil, w.Stop(), len(gather(w.Updates())), gather(w.Error()))
		})
		try("listings with "+name, func(r *run) []any {
			kv := r.filledBucket()
			lister := must(kv.ListKeys(opts...))
			return results(results(kv.Keys(opts...)), slices.Compact(gather(lister.Keys())), gather(lister.Error()), results(kv.History("a", opts...)), results(kv.History("d", opts...)), results(kv.History("x", opts...)))
		})
	}
	try("watch of filters", func(r *run) []any {
		kv := r.filledBucket()
		later := must(kv.Watch("a", nats.UpdatesOnly()))
		all := results(initial(must(kv.Watch("b.*")).Updates()), initial(must(kv.WatchFiltered([]string{"a", "d"})).Updates()), initial(must(kv.WatchFiltered(nil)).Updates()))
		must(kv.PutString("a", "new"))
		return append(all, take(later.Updates(), 1), errOf(kv.Watch("")), errOf(kv.Watch("a b")), errOf(kv.WatchFiltered([]string{"a", "*"})),
			errOf(kv.WatchAll(nats.UpdatesOnly(), nats.IncludeHistory())), errOf(kv.WatchAll(nats.IncludeHistory(), nats.UpdatesOnly())), errOf(kv.WatchAll(cancelled())), errOf(kv.Keys(cancelled())))
	})
	try("watch stopped twice", func(r *run) []any {
		w := must(r.filledBucket().WatchAll())
		other := must(must(r.js.KeyValue("B")).WatchAll())
		stops := results(w.Stop(), w.Stop())
		r.nc.Close()
		return append(stops, other.Stop())
	})
	try("watch whose context ends", func(r *run) []any {
		ctx, cancel := context.WithCancel(context.Background())
		w := must(r.filledBucket().WatchAll(nats.Context(ctx)))
		initial(w.Updates())
		cancel()
		return results(len(gather(w.Updates())), w.Context().Err(), gather(w.Error()))
	})
	try("empty bucket", func(r *run) []any {
		kv := must(r.js.CreateKeyValue(&nats.KeyValueConfig{Bucket: "B"}))
		return results(results(kv.Keys()), gather(must(kv.ListKeys()).Keys()), initial(must(kv.WatchAll()).Updates()), kv.PurgeDeletes())
	})
	try("purge of deletes", func(r *run) []any {
		kv := r.filledBucket()
		left := func() uint64 { return must(admin.StreamInfo("KV_B")).State.Msgs }
		return results(kv.PurgeDeletes(within(patience)), left(), kv.PurgeDeletes(nats.DeleteMarkersOlderThan(time.Hour)), left(), kv.PurgeDeletes(nats.DeleteMarkersOlderThan(-1)), left())
	})
}

// filledStore has the object a, and d which is deleted.
func (r *run) filledStore() nats.ObjectStore {
	store := must(admin.CreateObjectStore(&nats.ObjectStoreConfig{Bucket: "O", Storage: nats.MemoryStorage}))
	must(store.PutString("a", "data"))
	must(store.PutString("d", "data"))
	check(store.Delete("d"))
	defer r.forget()
	return must(r.js.ObjectStore("O"))
}

func storeStatus(s nats.ObjectStoreStatus) []any {
	return results(s.Bucket(), s.Description(), s.TTL(), s.Storage(), s.Replicas(), s.Sealed(), s.Size() > 0, s.BackingStore(), s.Metadata()["k"], s.IsCompressed(), s.(*nats.ObjectBucketStatus).StreamInfo().Config)
}

func objects() {
	for name, cfg := range sorted(map[string]*nats.ObjectStoreConfig{
		"nothing": {Bucket: "O"}, "no config": nil, "no name": {}, "a bad name": {Bucket: "a.b"},
		"everything": {Bucket: "O", Description: "d", TTL: time.Hour, MaxBytes: 9000, Replicas: 1, Compression: true, Metadata: map[string]string{"k": "v"}},
	}) {
		try("store with "+name, func(r *run) []any {
			store, err := r.js.CreateObjectStore(cfg)
			if err != nil {
				return results(err)
			}
			return results(storeStatus(must(store.Status())), errOf(r.js.CreateObjectStore(cfg)))
		})
	}
	try("store lifecycle", func(r *run) []any {
		store := r.filledStore()
		return results(errOf(r.js.ObjectStore("A")), errOf(r.js.ObjectStore("")), errOf(r.js.CreateObjectStore(&nats.ObjectStoreConfig{Bucket: "O", TTL: time.Hour})),
			gather(r.js.ObjectStoreNames()), gather(r.js.ObjectStoreNames(cancelled())), storeStatus(gather(r.js.ObjectStores(within(patience)))[0]), store.Seal(), must(store.Status()).Sealed(),
			r.js.DeleteObjectStore("O"), r.js.DeleteObjectStore("O"), errOf(store.Status()), errOf(store.GetInfo("a")))
	})
	try("object puts", func(r *run) []any {
		store := r.filledStore()
		meta := &nats.ObjectMeta{Name: "b", Description: "d", Headers: nats.Header{"H": {"v"}}, Metadata: map[string]string{"k": "v"}, Opts: &nats.ObjectMetaOptions{ChunkSize: 2}}
		return results(results(store.Put(meta, strings.NewReader("hello"), within(patience))), results(store.PutBytes("a", nil)), results(store.GetString("b")),
			errOf(store.Put(nil, nil)), errOf(store.PutString("", "")), errOf(store.PutString("c", "x", cancelled())), errOf(store.PutString("c", "x", within(-1))),
			errOf(store.Put(&nats.ObjectMeta{Name: "l", Opts: &nats.ObjectMetaOptions{Link: &nats.ObjectLink{Bucket: "O"}}}, nil)))
	})
	try("object gets", func(r *run) []any {
		store := r.filledStore()
		result := must(store.Get("a", within(patience)))
		return results(string(must(io.ReadAll(result))), results(result.Info()), result.Error(), result.Close(), results(store.GetBytes("a")), errOf(store.Get("x")), errOf(store.Get("")), errOf(store.Get("d")),
			results(store.GetString("d", nats.GetObjectShowDeleted())), errOf(store.GetBytes("a", cancelled())), errOf(store.GetBytes("a", within(-1))))
	})
	try("object infos", func(r *run) []any {
		store := r.filledStore()
		return results(results(store.GetInfo("a", within(patience))), errOf(store.GetInfo("d")), results(store.GetInfo("d", nats.GetObjectInfoShowDeleted())), errOf(store.GetInfo("")), errOf(store.GetInfo("x")))
	})
	try("object files", func(r *run) []any {
		store, folder := r.filledStore(), must(os.MkdirTemp("", ""))
		defer os.RemoveAll(folder)
		file := filepath.Join(folder, "f")
		return results(store.GetFile("a", file), must(store.PutFile(file)).Size, results(store.GetString(file)), store.GetFile("x", file+"x"), errOf(store.PutFile("missing")))
	})
	try("object updates", func(r *run) []any {
		store := r.filledStore()
		must(store.PutString("b", ""))
		return results(store.UpdateMeta("a", &nats.ObjectMeta{Name: "c", Description: "d"}), results(store.GetInfo("c")), errOf(store.GetInfo("a")), store.UpdateMeta("c", &nats.ObjectMeta{Name: "b"}),
			store.UpdateMeta("d", &nats.ObjectMeta{Name: "d"}), store.UpdateMeta("x", &nats.ObjectMeta{Name: "x"}), store.UpdateMeta("c", nil), store.Delete("c"), store.Delete("c"), store.Delete("x"), store.Delete(""))
	})
	try("object links", func(r *run) []any {
		store := r.filledStore()
		target := must(store.GetInfo("a"))
		link := must(store.AddLink("l", target))
		return results(link, results(store.GetString("l")), errOf(store.AddLink("m", link)), errOf(store.AddLink("", target)), errOf(store.AddLink("m", nil)), errOf(store.AddLink("a", target)),
			errOf(store.AddLink("m", must(store.GetInfo("d", nats.GetObjectInfoShowDeleted())))), results(store.AddBucketLink("b", store)), errOf(store.Get("b")),
			errOf(store.AddBucketLink("n", nil)), errOf(store.AddBucketLink("n", struct{ nats.ObjectStore }{store})))
	})
	try("object lists", func(r *run) []any {
		store := r.filledStore()
		return results(results(store.List(within(patience))), len(must(store.List(nats.ListObjectsShowDeleted()))), store.Delete("a"), errOf(store.List()))
	})
	for name, opts := range sorted(watchOpts) {
		try("object watch with "+name, func(r *run) []any {
			store := r.filledStore()
			w := must(store.Watch(opts...))
			all := initial(w.Updates())
			must(store.PutString("e", ""))
			return results(all, take(w.Updates(), 1), w.Stop())
		})
	}
	try("digests", func(*run) []any {
		digest := nats.GetObjectDigestValue(sha256.New())
		return results(digest, results(nats.DecodeObjectDigest(digest)), errOf(nats.DecodeObjectDigest("x")))
	})
}
