package chaos_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/hawser/hawser/jetstream"
)

// fillerPrefix starts the keys that only serve to make a follower fall behind.
const fillerPrefix = "filler."

// A bucket is what the loads need of a jetstream.KeyValue.
type bucket interface {
	Get(context.Context, string) (jetstream.KeyValueEntry, error)
	PutString(context.Context, string, string) (uint64, error)
	Create(context.Context, string, []byte, ...jetstream.KVCreateOpt) (uint64, error)
	Update(context.Context, string, []byte, uint64) (uint64, error)
	Delete(context.Context, string, ...jetstream.KVDeleteOpt) error
	Keys(context.Context, ...jetstream.WatchOpt) ([]string, error)
	History(context.Context, string, ...jetstream.WatchOpt) ([]jetstream.KeyValueEntry, error)
	Watch(context.Context, string, ...jetstream.WatchOpt) (jetstream.KeyWatcher, error)
}

func newerBucket(js jetstream.JetStream, name string) (bucket, error) {
	return js.KeyValue(context.Background(), name)
}

// bucketLoad puts and deletes keys, and lists and watches them.
type bucketLoad struct {
	*round
	layout
	log     writeLog
	handles map[jetstream.JetStream][]bucket
}

func (b *bucketLoad) stream() string { return "KV_" + b.name }

func (b *bucketLoad) kinds() []string {
	if b.volatile() {
		return inBothAPIs("key Put", "key Delete", "Watch")
	}
	return inBothAPIs("key Put", "key Delete", "Watch", "Keys", "History")
}

// depth is the bucket's history. The server reads one of 1 in another way.
func (b *bucketLoad) depth() int {
	if b.storage == jetstream.MemoryStorage {
		return 1
	}
	return 5
}

func (b *bucketLoad) declare(ctx context.Context, js jetstream.JetStream) error {
	_, err := js.CreateOrUpdateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: b.name, Replicas: b.replicas, Storage: b.storage, History: uint8(b.depth())})
	return err
}

// openAll gives each client a handle on a bucket through each API.
func openAll[T any](r *round, name string, opens ...func(jetstream.JetStream, string) (T, error)) map[jetstream.JetStream][]T {
	handles := map[jetstream.JetStream][]T{}
	for _, js := range slices.Concat(r.clients, r.volatiles) {
		handles[js] = make([]T, len(opens))
		for i, open := range opens {
			r.must(retry(func(context.Context) (err error) {
				handles[js][i], err = open(js, name)
				return err
			}))
		}
	}
	return handles
}

func (b *bucketLoad) handle(rng *rand.Rand) bucket {
	return pick(rng, b.handles[b.client(b.layout, rng)]...)
}

func (b *bucketLoad) start() {
	b.handles = openAll(b.round, b.name, newerBucket, b.olderBucket)
	b.repeat(&b.writers, 100*time.Millisecond, func(rng *rand.Rand) { b.write(rng, b.nextKey(rng), rng.IntN(5) == 0) })
	// This key is always there, and is often rewritten in the middle of a listing.
	b.repeat(&b.writers, 20*time.Millisecond, func(rng *rand.Rand) { b.write(rng, "a.hot", false) })
	for range 3 {
		b.repeat(&b.readers, 300*time.Millisecond, b.watch)
	}
	if !b.volatile() {
		b.repeat(&b.readers, 200*time.Millisecond, b.listKeys)
		b.repeat(&b.readers, 200*time.Millisecond, b.readHistory)
	}
}

func (b *bucketLoad) write(rng *rand.Rand, key string, remove bool) {
	kv, ctx := b.handle(rng), context.Background()
	if remove {
		_ = b.log.record(b.history, callThrough(kv, b, "key Delete"), key, "", func() (uint64, error) { return 0, kv.Delete(ctx, key) }) // the log has the outcome
		return
	}
	value := b.newValue()
	_ = b.log.record(b.history, callThrough(kv, b, "key Put"), key, value, func() (uint64, error) { return kv.PutString(ctx, key, value) })
}

func (b *bucketLoad) listKeys(rng *rand.Rand) {
	s := snapshot{what: "Keys of " + b.name, covers: matcher(">"), values: map[string]string{}, keysOnly: true}
	kv := b.handle(rng)
	s.began = b.now()
	keys, err := kv.Keys(context.Background())
	s.ended = b.now()
	if !b.count(callThrough(kv, b, "Keys"), s.began, ignore(err, jetstream.ErrNoKeysFound)) {
		return
	}
	for _, key := range keys {
		s.values[key] = "a value"
	}
	b.checkLater(func() { b.log.checkSnapshot(b.history, s) })
}

// ignore drops an error that is an answer.
func ignore(err, answer error) error {
	if errors.Is(err, answer) {
		return nil
	}
	return err
}

func (b *bucketLoad) readHistory(rng *rand.Rand) {
	key := pick(rng, "a.hot", fmt.Sprint("a.", max(int(b.now()/time.Second)-rng.IntN(3), 0)))
	rd := &reading{what: "History of " + key + " in " + b.name}
	kv := b.handle(rng)
	rd.opened.began = b.now()
	entries, err := kv.History(context.Background(), key)
	rd.opened.ended = b.now()
	if !b.count(callThrough(kv, b, "History"), rd.opened.began, ignore(err, jetstream.ErrKeyNotFound)) {
		return
	}
	s := snapshot{span: rd.opened, what: rd.what, covers: func(k string) bool { return k == key }, values: map[string]string{}}
	for _, e := range entries {
		rd.add(key, string(e.Value()), e.Revision())
		s.values[key] = string(e.Value())
	}
	b.checkLater(func() {
		b.log.checkSnapshot(b.history, s)
		b.log.checkReading(b.history, rd, func(w write) bool { return w.key == key && b.kept(w, s.ended) }, func(w write) bool { return w.key == key })
	})
}

// kept reports whether the bucket still had w at the given time, for certain.
func (b *bucketLoad) kept(w write, until time.Duration) bool {
	later := 0
	for _, other := range slices.Backward(b.log.byKey[w.key]) {
		if other != w && other.ended > w.began && other.began < until {
			later++
			if later == b.depth() {
				return false
			}
		}
	}
	return true
}

func (b *bucketLoad) watch(rng *rand.Rand) {
	filter := pick(rng, "a.>", "b.>", ">")
	if b.layout == layouts[0] && filter == ">" {
		filter = "a.>" // the filler would only slow the test down
	}
	rd := &reading{what: "Watch of " + filter + " in " + b.name}
	kv := b.handle(rng)
	rd.opened.began = b.now()
	watcher, err := kv.Watch(context.Background(), filter)
	rd.opened.ended = b.now()
	if !b.count(callThrough(kv, b, "Watch"), rd.opened.began, err) {
		return
	}
	initial := snapshot{span: span{rd.opened.began, never}, what: "the start of " + rd.what, covers: matcher(filter), values: map[string]string{}}
	marked, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		for e := range watcher.Updates() {
			if e == nil {
				initial.ended = b.now()
				close(marked)
				continue
			}
			rd.add(e.Key(), string(e.Value()), e.Revision())
			if initial.ended == never {
				initial.values[e.Key()] = string(e.Value())
			}
		}
	}()
	b.linger(rng)
	b.awaitNewWrite(rd)
	select {
	case <-marked:
	case <-time.After(time.Minute):
		b.violate(rd.opened.began, "%s never marked the end of its initial entries", rd.what)
	}
	_ = watcher.Stop() // it always succeeds
	<-done
	if stopped := b.now(); !b.volatile() {
		b.checkLater(func() { b.checkWatch(rd, initial, stopped) })
	}
}

func (b *bucketLoad) checkWatch(rd *reading, initial snapshot, stopped time.Duration) {
	b.log.checkSnapshot(b.history, initial)
	b.log.checkReading(b.history, rd,
		func(w write) bool { return initial.covers(w.key) && w.began > rd.opened.ended && b.kept(w, stopped) },
		func(w write) bool {
			return initial.covers(w.key) && (w.ended > rd.opened.began || slices.Contains(b.log.mayHold(w.key, rd.opened), w.value))
		})
}

func (b *bucketLoad) check() {}
