package roundtrips

import (
	"bytes"
	"errors"
	"io"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser/jetstream"
)

func init() {
	on("jetstream.JetStream", jsOf((*rig).empty), map[string]func(*rig, jetstream.JetStream) error{
		"CreateKeyValue":              func(r *rig, js jetstream.JetStream) error { return errorOf(js.CreateKeyValue(r.ctx, bucketB)) },
		"CreateOrUpdateKeyValue, new": func(r *rig, js jetstream.JetStream) error { return errorOf(js.CreateOrUpdateKeyValue(r.ctx, bucketB)) },
		"CreateObjectStore":           func(r *rig, js jetstream.JetStream) error { return errorOf(js.CreateObjectStore(r.ctx, objectsO)) },
		"CreateOrUpdateObjectStore, new": func(r *rig, js jetstream.JetStream) error {
			return errorOf(js.CreateOrUpdateObjectStore(r.ctx, objectsO))
		},
	})

	on("jetstream.JetStream", jsOf((*rig).withBucket), map[string]func(*rig, jetstream.JetStream) error{
		"KeyValue":               func(r *rig, js jetstream.JetStream) error { return errorOf(js.KeyValue(r.ctx, "B")) },
		"UpdateKeyValue":         func(r *rig, js jetstream.JetStream) error { return errorOf(js.UpdateKeyValue(r.ctx, bucketB)) },
		"CreateOrUpdateKeyValue": func(r *rig, js jetstream.JetStream) error { return errorOf(js.CreateOrUpdateKeyValue(r.ctx, bucketB)) },
		"DeleteKeyValue":         func(r *rig, js jetstream.JetStream) error { return js.DeleteKeyValue(r.ctx, "B") },
		"KeyValueStoreNames":     func(r *rig, js jetstream.JetStream) error { return readAll(r, js.KeyValueStoreNames(r.ctx).Name()) },
		"KeyValueStores":         func(r *rig, js jetstream.JetStream) error { return readAll(r, js.KeyValueStores(r.ctx).Status()) },
	})

	on("jetstream.JetStream", jsOf((*rig).withObjects), map[string]func(*rig, jetstream.JetStream) error{
		"ObjectStore":       func(r *rig, js jetstream.JetStream) error { return errorOf(js.ObjectStore(r.ctx, "O")) },
		"UpdateObjectStore": func(r *rig, js jetstream.JetStream) error { return errorOf(js.UpdateObjectStore(r.ctx, objectsO)) },
		"CreateOrUpdateObjectStore": func(r *rig, js jetstream.JetStream) error {
			return errorOf(js.CreateOrUpdateObjectStore(r.ctx, objectsO))
		},
		"DeleteObjectStore": func(r *rig, js jetstream.JetStream) error { return js.DeleteObjectStore(r.ctx, "O") },
		"ObjectStoreNames":  func(r *rig, js jetstream.JetStream) error { return readAll(r, js.ObjectStoreNames(r.ctx).Name()) },
		"ObjectStores":      func(r *rig, js jetstream.JetStream) error { return readAll(r, js.ObjectStores(r.ctx).Status()) },
	})

	on("jetstream.KeyValue", bucket, map[string]func(*rig, jetstream.KeyValue) error{
		"Get": func(r *rig, kv jetstream.KeyValue) error { return errorOf(kv.Get(r.ctx, "k1")) },
		"Get, an absent key": func(r *rig, kv jetstream.KeyValue) error {
			return r.is(jetstream.ErrKeyNotFound, errorOf(kv.Get(r.ctx, "absent")))
		},
		"Get, a deleted key": func(r *rig, kv jetstream.KeyValue) error {
			return r.is(jetstream.ErrKeyNotFound, errorOf(kv.Get(r.ctx, "gone")))
		},
		"GetRevision":           func(r *rig, kv jetstream.KeyValue) error { return errorOf(kv.GetRevision(r.ctx, "k2", 2)) },
		"Put":                   func(r *rig, kv jetstream.KeyValue) error { return errorOf(kv.Put(r.ctx, "k1", small)) },
		"PutString":             func(r *rig, kv jetstream.KeyValue) error { return errorOf(kv.PutString(r.ctx, "k1", "2")) },
		"Create":                func(r *rig, kv jetstream.KeyValue) error { return errorOf(kv.Create(r.ctx, "new", small)) },
		"Create, a deleted key": func(r *rig, kv jetstream.KeyValue) error { return errorOf(kv.Create(r.ctx, "gone", small)) },
		"Create, a key that exists": func(r *rig, kv jetstream.KeyValue) error {
			return r.is(jetstream.ErrKeyExists, errorOf(kv.Create(r.ctx, "k1", small)))
		},
		"Update":       func(r *rig, kv jetstream.KeyValue) error { return errorOf(kv.Update(r.ctx, "k1", small, 1)) },
		"Delete":       func(r *rig, kv jetstream.KeyValue) error { return kv.Delete(r.ctx, "k1") },
		"Purge":        func(r *rig, kv jetstream.KeyValue) error { return kv.Purge(r.ctx, "k1") },
		"PurgeDeletes": func(r *rig, kv jetstream.KeyValue) error { return kv.PurgeDeletes(r.ctx) },
		"Watch, to the end of the initial values": func(r *rig, kv jetstream.KeyValue) error {
			return readAll(r, stopLater(r, must(kv.Watch(r.ctx, "k1"))).Updates())
		},
		"Watch, updates only": func(r *rig, kv jetstream.KeyValue) error {
			stopLater(r, must(kv.Watch(r.ctx, "k1", jetstream.UpdatesOnly())))
			return nil
		},
		"WatchAll, to the end of the initial values": func(r *rig, kv jetstream.KeyValue) error {
			return readAll(r, stopLater(r, must(kv.WatchAll(r.ctx))).Updates())
		},
		"WatchFiltered, to the end of the initial values": func(r *rig, kv jetstream.KeyValue) error {
			return readAll(r, stopLater(r, must(kv.WatchFiltered(r.ctx, []string{"k1", "k2"}))).Updates())
		},
		"Keys":     func(r *rig, kv jetstream.KeyValue) error { return errorOf(kv.Keys(r.ctx)) },
		"ListKeys": func(r *rig, kv jetstream.KeyValue) error { return readAll(r, must(kv.ListKeys(r.ctx)).Keys()) },
		"History":  func(r *rig, kv jetstream.KeyValue) error { return errorOf(kv.History(r.ctx, "k1")) },
		"Status":   func(r *rig, kv jetstream.KeyValue) error { return errorOf(kv.Status(r.ctx)) },
		"ListKeysFiltered": func(r *rig, kv jetstream.KeyValue) error {
			return readAll(r, must(kv.ListKeysFiltered(r.ctx, "k1", "k2")).Keys())
		},
	})

	on("jetstream.KeyValue", func(r *rig) jetstream.KeyValue {
		kv := bucket(r)
		for range 2 {
			require.ErrorIs(r.t, errorOf(kv.Get(r.ctx, "absent")), jetstream.ErrKeyNotFound)
		}
		return kv
	}, map[string]func(*rig, jetstream.KeyValue) error{
		"Get, a third absent key": func(r *rig, kv jetstream.KeyValue) error {
			return r.is(jetstream.ErrKeyNotFound, errorOf(kv.Get(r.ctx, "other")))
		},
	})

	on("jetstream.ObjectStore", objects, map[string]func(*rig, jetstream.ObjectStore) error{
		"Put": func(r *rig, o jetstream.ObjectStore) error {
			return errorOf(o.Put(r.ctx, jetstream.ObjectMeta{Name: "new"}, bytes.NewReader(small)))
		},
		"Put, a name that exists": func(r *rig, o jetstream.ObjectStore) error {
			return errorOf(o.Put(r.ctx, jetstream.ObjectMeta{Name: "small"}, bytes.NewReader(small)))
		},
		"Put, empty": func(r *rig, o jetstream.ObjectStore) error {
			return errorOf(o.Put(r.ctx, jetstream.ObjectMeta{Name: "new"}, bytes.NewReader(nil)))
		},
		"Put, two chunks": func(r *rig, o jetstream.ObjectStore) error {
			return errorOf(o.Put(r.ctx, jetstream.ObjectMeta{Name: "new"}, bytes.NewReader(large)))
		},
		"PutBytes":                      func(r *rig, o jetstream.ObjectStore) error { return errorOf(o.PutBytes(r.ctx, "new", small)) },
		"PutString":                     func(r *rig, o jetstream.ObjectStore) error { return errorOf(o.PutString(r.ctx, "new", "data")) },
		"PutFile":                       func(r *rig, o jetstream.ObjectStore) error { return errorOf(o.PutFile(r.ctx, r.smallFile())) },
		"Get, to the end":               func(r *rig, o jetstream.ObjectStore) error { return readObject(must(o.Get(r.ctx, "small"))) },
		"Get, to the end of 48 KiB":     func(r *rig, o jetstream.ObjectStore) error { return readObject(must(o.Get(r.ctx, "medium"))) },
		"Get, to the end of two chunks": func(r *rig, o jetstream.ObjectStore) error { return readObject(must(o.Get(r.ctx, "large"))) },
		"GetBytes":                      func(r *rig, o jetstream.ObjectStore) error { return errorOf(o.GetBytes(r.ctx, "small")) },
		"GetString":                     func(r *rig, o jetstream.ObjectStore) error { return errorOf(o.GetString(r.ctx, "small")) },
		"GetFile":                       func(r *rig, o jetstream.ObjectStore) error { return o.GetFile(r.ctx, "small", r.smallFile()) },
		"GetInfo":                       func(r *rig, o jetstream.ObjectStore) error { return errorOf(o.GetInfo(r.ctx, "small")) },
		"GetInfo, an absent name": func(r *rig, o jetstream.ObjectStore) error {
			return r.is(jetstream.ErrObjectNotFound, errorOf(o.GetInfo(r.ctx, "absent")))
		},
		"UpdateMeta": func(r *rig, o jetstream.ObjectStore) error {
			return o.UpdateMeta(r.ctx, "small", jetstream.ObjectMeta{Name: "small", Description: "d"})
		},
		"UpdateMeta, a new name": func(r *rig, o jetstream.ObjectStore) error {
			return o.UpdateMeta(r.ctx, "small", jetstream.ObjectMeta{Name: "new"})
		},
		"Delete": func(r *rig, o jetstream.ObjectStore) error { return o.Delete(r.ctx, "small") },
		"AddLink": func(r *rig, o jetstream.ObjectStore) error {
			return errorOf(o.AddLink(r.ctx, "link", &jetstream.ObjectInfo{Bucket: "O", ObjectMeta: jetstream.ObjectMeta{Name: "small"}}))
		},
		"AddBucketLink": func(r *rig, o jetstream.ObjectStore) error { return errorOf(o.AddBucketLink(r.ctx, "link", o)) },
		"Seal":          func(r *rig, o jetstream.ObjectStore) error { return o.Seal(r.ctx) },
		"Watch, to the end of the initial values": func(r *rig, o jetstream.ObjectStore) error {
			return readAll(r, stopLater(r, must(o.Watch(r.ctx))).Updates())
		},
		"List":   func(r *rig, o jetstream.ObjectStore) error { return errorOf(o.List(r.ctx)) },
		"Status": func(r *rig, o jetstream.ObjectStore) error { return errorOf(o.Status(r.ctx)) },
	})

	on("jetstream.KeyWatcher", func(r *rig) stopper { return must(bucket(r).WatchAll(r.ctx)) }, map[string]func(*rig, stopper) error{
		"Stop": func(_ *rig, s stopper) error { return s.Stop() },
	})

	on("jetstream.KeyLister", func(r *rig) stopper { return must(bucket(r).ListKeys(r.ctx)) }, map[string]func(*rig, stopper) error{
		"Stop": func(_ *rig, s stopper) error {
			_ = s.Stop() // the listing may be over
			return nil
		},
	})

	on("jetstream.ObjectWatcher", func(r *rig) stopper { return must(objects(r).Watch(r.ctx)) }, map[string]func(*rig, stopper) error{
		"Stop": func(_ *rig, s stopper) error { return s.Stop() },
	})

	on("jetstream.ObjectResult", func(r *rig) io.ReadCloser { return must(objects(r).Get(r.ctx, "small")) }, map[string]func(*rig, io.ReadCloser) error{
		"Read":  func(_ *rig, o io.ReadCloser) error { return errorOf(io.ReadAll(o)) },
		"Close": func(_ *rig, o io.ReadCloser) error { return o.Close() },
	})
}

func bucket(r *rig) jetstream.KeyValue { return must(r.withBucket().js.KeyValue(r.ctx, "B")) }

func objects(r *rig) jetstream.ObjectStore { return must(r.withObjects().js.ObjectStore(r.ctx, "O")) }

type stopper interface{ Stop() error }

func stopLater[S stopper](r *rig, s S) S {
	r.later(func() { _ = s.Stop() })
	return s
}

func readObject(object io.ReadCloser) error {
	return errors.Join(errorOf(io.ReadAll(object)), object.Close())
}
