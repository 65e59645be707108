package roundtrips

import (
	"bytes"
	"io"

	"github.com/stretchr/testify/require"

	nats "github.com/hawser/hawser"
)

func init() {
	on("older.JetStreamContext", olderOf((*rig).empty), map[string]func(*rig, nats.JetStreamContext) error{
		"CreateKeyValue": func(_ *rig, js nats.JetStreamContext) error {
			return errorOf(js.CreateKeyValue(&nats.KeyValueConfig{Bucket: "B", Storage: nats.MemoryStorage}))
		},
		"CreateObjectStore": func(_ *rig, js nats.JetStreamContext) error {
			return errorOf(js.CreateObjectStore(&nats.ObjectStoreConfig{Bucket: "O", Storage: nats.MemoryStorage}))
		},
	})

	on("older.JetStreamContext", olderOf((*rig).withBucket), map[string]func(*rig, nats.JetStreamContext) error{
		"KeyValue":           func(_ *rig, js nats.JetStreamContext) error { return errorOf(js.KeyValue("B")) },
		"DeleteKeyValue":     func(_ *rig, js nats.JetStreamContext) error { return js.DeleteKeyValue("B") },
		"KeyValueStoreNames": func(r *rig, js nats.JetStreamContext) error { return readAll(r, js.KeyValueStoreNames()) },
		"KeyValueStores":     func(r *rig, js nats.JetStreamContext) error { return readAll(r, js.KeyValueStores()) },
	})

	on("older.JetStreamContext", olderOf((*rig).withObjects), map[string]func(*rig, nats.JetStreamContext) error{
		"ObjectStore":       func(_ *rig, js nats.JetStreamContext) error { return errorOf(js.ObjectStore("O")) },
		"DeleteObjectStore": func(_ *rig, js nats.JetStreamContext) error { return js.DeleteObjectStore("O") },
		"ObjectStoreNames":  func(r *rig, js nats.JetStreamContext) error { return readAll(r, js.ObjectStoreNames()) },
		"ObjectStores":      func(r *rig, js nats.JetStreamContext) error { return readAll(r, js.ObjectStores()) },
	})

	on("older.KeyValue", olderBucket, map[string]func(*rig, nats.KeyValue) error{
		"Get":                       func(_ *rig, kv nats.KeyValue) error { return errorOf(kv.Get("k1")) },
		"Get, an absent key":        func(r *rig, kv nats.KeyValue) error { return r.is(nats.ErrKeyNotFound, errorOf(kv.Get("absent"))) },
		"Get, a deleted key":        func(r *rig, kv nats.KeyValue) error { return r.is(nats.ErrKeyNotFound, errorOf(kv.Get("gone"))) },
		"GetRevision":               func(_ *rig, kv nats.KeyValue) error { return errorOf(kv.GetRevision("k2", 2)) },
		"Put":                       func(_ *rig, kv nats.KeyValue) error { return errorOf(kv.Put("k1", small)) },
		"PutString":                 func(_ *rig, kv nats.KeyValue) error { return errorOf(kv.PutString("k1", "2")) },
		"Create":                    func(_ *rig, kv nats.KeyValue) error { return errorOf(kv.Create("new", small)) },
		"Create, a deleted key":     func(_ *rig, kv nats.KeyValue) error { return errorOf(kv.Create("gone", small)) },
		"Create, a key that exists": func(r *rig, kv nats.KeyValue) error { return r.is(nats.ErrKeyExists, errorOf(kv.Create("k1", small))) },
		"Update":                    func(_ *rig, kv nats.KeyValue) error { return errorOf(kv.Update("k1", small, 1)) },
		"Delete":                    func(_ *rig, kv nats.KeyValue) error { return kv.Delete("k1") },
		"Purge":                     func(_ *rig, kv nats.KeyValue) error { return kv.Purge("k1") },
		"PurgeDeletes":              func(_ *rig, kv nats.KeyValue) error { return kv.PurgeDeletes() },
		"Watch, to the end of the initial values": func(r *rig, kv nats.KeyValue) error { return readAll(r, stopLater(r, must(kv.Watch("k1"))).Updates()) },
		"Watch, updates only": func(r *rig, kv nats.KeyValue) error {
			stopLater(r, must(kv.Watch("k1", nats.UpdatesOnly())))
			return nil
		},
		"WatchAll, to the end of the initial values": func(r *rig, kv nats.KeyValue) error { return readAll(r, stopLater(r, must(kv.WatchAll())).Updates()) },
		"WatchFiltered, to the end of the initial values": func(r *rig, kv nats.KeyValue) error {
			return readAll(r, stopLater(r, must(kv.WatchFiltered([]string{"k1", "k2"}))).Updates())
		},
		"Keys":     func(_ *rig, kv nats.KeyValue) error { return errorOf(kv.Keys()) },
		"ListKeys": func(r *rig, kv nats.KeyValue) error { return readAll(r, must(kv.ListKeys()).Keys()) },
		"History":  func(_ *rig, kv nats.KeyValue) error { return errorOf(kv.History("k1")) },
		"Status":   func(_ *rig, kv nats.KeyValue) error { return errorOf(kv.Status()) },
	})

	on("older.KeyValue", func(r *rig) nats.KeyValue {
		kv := olderBucket(r)
		for range 2 {
			require.ErrorIs(r.t, errorOf(kv.Get("absent")), nats.ErrKeyNotFound)
		}
		return kv
	}, map[string]func(*rig, nats.KeyValue) error{
		"Get, a third absent key": func(r *rig, kv nats.KeyValue) error { return r.is(nats.ErrKeyNotFound, errorOf(kv.Get("other"))) },
	})

	on("older.ObjectStore", olderObjects, map[string]func(*rig, nats.ObjectStore) error{
		"Put": func(_ *rig, o nats.ObjectStore) error {
			return errorOf(o.Put(&nats.ObjectMeta{Name: "new"}, bytes.NewReader(small)))
		},
		"Put, a name that exists": func(_ *rig, o nats.ObjectStore) error {
			return errorOf(o.Put(&nats.ObjectMeta{Name: "small"}, bytes.NewReader(small)))
		},
		"Put, empty": func(_ *rig, o nats.ObjectStore) error {
			return errorOf(o.Put(&nats.ObjectMeta{Name: "new"}, bytes.NewReader(nil)))
		},
		"Put, two chunks": func(_ *rig, o nats.ObjectStore) error {
			return errorOf(o.Put(&nats.ObjectMeta{Name: "new"}, bytes.NewReader(large)))
		},
		"PutBytes":                      func(_ *rig, o nats.ObjectStore) error { return errorOf(o.PutBytes("new", small)) },
		"PutString":                     func(_ *rig, o nats.ObjectStore) error { return errorOf(o.PutString("new", "data")) },
		"PutFile":                       func(r *rig, o nats.ObjectStore) error { return errorOf(o.PutFile(r.smallFile())) },
		"Get, to the end":               func(_ *rig, o nats.ObjectStore) error { return readObject(must(o.Get("small"))) },
		"Get, to the end of 48 KiB":     func(_ *rig, o nats.ObjectStore) error { return readObject(must(o.Get("medium"))) },
		"Get, to the end of two chunks": func(_ *rig, o nats.ObjectStore) error { return readObject(must(o.Get("large"))) },
		"GetBytes":                      func(_ *rig, o nats.ObjectStore) error { return errorOf(o.GetBytes("small")) },
		"GetString":                     func(_ *rig, o nats.ObjectStore) error { return errorOf(o.GetString("small")) },
		"GetFile":                       func(r *rig, o nats.ObjectStore) error { return o.GetFile("small", r.smallFile()) },
		"GetInfo":                       func(_ *rig, o nats.ObjectStore) error { return errorOf(o.GetInfo("small")) },
		"GetInfo, an absent name": func(r *rig, o nats.ObjectStore) error {
			return r.is(nats.ErrObjectNotFound, errorOf(o.GetInfo("absent")))
		},
		"UpdateMeta": func(_ *rig, o nats.ObjectStore) error {
			return o.UpdateMeta("small", &nats.ObjectMeta{Name: "small", Description: "d"})
		},
		"UpdateMeta, a new name": func(_ *rig, o nats.ObjectStore) error { return o.UpdateMeta("small", &nats.ObjectMeta{Name: "new"}) },
		"Delete":                 func(_ *rig, o nats.ObjectStore) error { return o.Delete("small") },
		"AddLink": func(_ *rig, o nats.ObjectStore) error {
			return errorOf(o.AddLink("link", &nats.ObjectInfo{Bucket: "O", ObjectMeta: nats.ObjectMeta{Name: "small"}}))
		},
		"AddBucketLink": func(_ *rig, o nats.ObjectStore) error { return errorOf(o.AddBucketLink("link", o)) },
		"Seal":          func(_ *rig, o nats.ObjectStore) error { return o.Seal() },
		"Watch, to the end of the initial values": func(r *rig, o nats.ObjectStore) error { return readAll(r, stopLater(r, must(o.Watch())).Updates()) },
		"List":   func(_ *rig, o nats.ObjectStore) error { return errorOf(o.List()) },
		"Status": func(_ *rig, o nats.ObjectStore) error { return errorOf(o.Status()) },
	})

	on("older.KeyWatcher", func(r *rig) stopper { return must(olderBucket(r).WatchAll()) }, map[string]func(*rig, stopper) error{
		"Stop": func(_ *rig, s stopper) error { return s.Stop() },
	})

	on("older.KeyLister", func(r *rig) stopper { return must(olderBucket(r).ListKeys()) }, map[string]func(*rig, stopper) error{
		"Stop": func(_ *rig, s stopper) error {
			_ = s.Stop() // the listing may be over
			return nil
		},
	})

	on("older.ObjectWatcher", func(r *rig) stopper { return must(olderObjects(r).Watch()) }, map[string]func(*rig, stopper) error{
		"Stop": func(_ *rig, s stopper) error { return s.Stop() },
	})

	on("older.ObjectResult", func(r *rig) io.ReadCloser { return must(olderObjects(r).Get("small")) }, map[string]func(*rig, io.ReadCloser) error{
		"Read":  func(_ *rig, o io.ReadCloser) error { return errorOf(io.ReadAll(o)) },
		"Close": func(_ *rig, o io.ReadCloser) error { return o.Close() },
	})
}

func olderBucket(r *rig) nats.KeyValue { return must(r.withBucket().older.KeyValue("B")) }

func olderObjects(r *rig) nats.ObjectStore { return must(r.withObjects().older.ObjectStore("O")) }
