package chaos_test

import (
	"context"
	"io"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/jetstream"
)

// The types here give nc.JetStream() the shape of package jetstream, so that the
// same loads and checks run through both.

// inBothAPIs returns the kinds of call, and then the same of the older API.
func inBothAPIs(kinds ...string) []string {
	for _, kind := range kinds {
		kinds = append(kinds, "older "+kind)
	}
	return kinds
}

// callThrough names a call by the API that its bucket or store belongs to.
func callThrough[Handle any](handle Handle, w workload, kind string) call {
	switch any(handle).(type) {
	case olderBucket, olderStore:
		kind = "older " + kind
	}
	return call{w.stream(), kind}
}

type olderBucket struct{ kv hawser.KeyValue }

// olderEntry has the type of operation that a jetstream.KeyValueEntry must have.
type olderEntry struct{ hawser.KeyValueEntry }

func (e olderEntry) Operation() jetstream.KeyValueOp {
	return jetstream.KeyValueOp(e.KeyValueEntry.Operation())
}

func asEntry(e hawser.KeyValueEntry) jetstream.KeyValueEntry {
	if e == nil {
		return nil
	}
	return olderEntry{e}
}

func (r *round) olderBucket(js jetstream.JetStream, name string) (bucket, error) {
	kv, err := r.older[js].KeyValue(name)
	return olderBucket{kv}, err
}

func (b olderBucket) Get(_ context.Context, key string) (jetstream.KeyValueEntry, error) {
	e, err := b.kv.Get(key)
	return asEntry(e), ignore(err, hawser.ErrKeyNotFound)
}

func (b olderBucket) PutString(_ context.Context, key, value string) (uint64, error) {
	return b.kv.PutString(key, value)
}

func (b olderBucket) Create(_ context.Context, key string, value []byte, _ ...jetstream.KVCreateOpt) (uint64, error) {
	return b.kv.Create(key, value)
}

func (b olderBucket) Update(_ context.Context, key string, value []byte, last uint64) (uint64, error) {
	return b.kv.Update(key, value, last)
}

func (b olderBucket) Delete(_ context.Context, key string, _ ...jetstream.KVDeleteOpt) error {
	return b.kv.Delete(key)
}

func (b olderBucket) Keys(context.Context, ...jetstream.WatchOpt) ([]string, error) {
	keys, err := b.kv.Keys()
	return keys, ignore(err, hawser.ErrNoKeysFound)
}

func (b olderBucket) History(_ context.Context, key string, _ ...jetstream.WatchOpt) (entries []jetstream.KeyValueEntry, _ error) {
	older, err := b.kv.History(key)
	for _, e := range older {
		entries = append(entries, asEntry(e))
	}
	return entries, ignore(err, hawser.ErrKeyNotFound)
}

type olderWatcher struct {
	hawser.KeyWatcher
	updates chan jetstream.KeyValueEntry
}

func (w olderWatcher) Updates() <-chan jetstream.KeyValueEntry { return w.updates }

func (b olderBucket) Watch(_ context.Context, filter string, _ ...jetstream.WatchOpt) (jetstream.KeyWatcher, error) {
	older, err := b.kv.Watch(filter)
	if err != nil {
		return nil, err
	}
	w := olderWatcher{older, make(chan jetstream.KeyValueEntry)}
	go func() {
		defer close(w.updates)
		for e := range older.Updates() {
			w.updates <- asEntry(e)
		}
	}()
	return w, nil
}

type olderStore struct{ store hawser.ObjectStore }

func (r *round) olderStore(js jetstream.JetStream, name string) (store, error) {
	s, err := r.older[js].ObjectStore(name)
	return olderStore{s}, err
}

func (s olderStore) Put(_ context.Context, meta jetstream.ObjectMeta, data io.Reader) (*jetstream.ObjectInfo, error) {
	_, err := s.store.Put(&hawser.ObjectMeta{Name: meta.Name, Description: meta.Description, Opts: &hawser.ObjectMetaOptions{ChunkSize: meta.Opts.ChunkSize}}, data)
	return nil, err
}

func (s olderStore) GetString(_ context.Context, name string, _ ...jetstream.GetObjectOpt) (string, error) {
	data, err := s.store.GetString(name)
	switch err {
	case hawser.ErrObjectNotFound:
		err = jetstream.ErrObjectNotFound
	case hawser.ErrDigestMismatch:
		err = jetstream.ErrDigestMismatch
	}
	return data, err
}

func (s olderStore) List(context.Context, ...jetstream.ListObjectsOpt) (infos []*jetstream.ObjectInfo, _ error) {
	older, err := s.store.List()
	for _, info := range older {
		infos = append(infos, &jetstream.ObjectInfo{ObjectMeta: jetstream.ObjectMeta{Name: info.Name, Description: info.Description}})
	}
	return infos, ignore(err, hawser.ErrNoObjectsFound)
}

// olderReader ends a subscription to a consumer that it has not created, which cannot fail.
type olderReader struct {
	sub      *hawser.Subscription
	fetching group
}

func (r *olderReader) Stop() {
	_ = r.sub.Unsubscribe()
	r.fetching.Wait()
}
func (r *olderReader) Drain() {
	_ = r.sub.Drain()
	r.fetching.Wait()
}

func subscribeOlder(js hawser.JetStreamContext, stream, durable string, handle hawser.MsgHandler) (_ reader, err error) {
	r := new(olderReader)
	if durable == "push" {
		r.sub, err = js.QueueSubscribe("", durable, handle, hawser.Bind(stream, durable))
		return r, err
	}
	if r.sub, err = js.PullSubscribe("", durable, hawser.Bind(stream, durable)); err != nil {
		return nil, err
	}
	r.fetching.Go(func() {
		for r.sub.IsValid() && !r.sub.IsDraining() {
			msgs, _ := r.sub.Fetch(50, hawser.MaxWait(300*time.Millisecond)) // the next one tries again
			for _, m := range msgs {
				handle(m)
				_ = m.Ack() // without it the message comes again
			}
			time.Sleep(10 * time.Millisecond)
		}
	})
	return r, nil
}
