package chaos_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/hawser/hawser/jetstream"
)

const objectChunk = 1 << 10

// A store is what the load needs of a jetstream.ObjectStore.
type store interface {
	Put(context.Context, jetstream.ObjectMeta, io.Reader) (*jetstream.ObjectInfo, error)
	GetString(context.Context, string, ...jetstream.GetObjectOpt) (string, error)
	List(context.Context, ...jetstream.ListObjectsOpt) ([]*jetstream.ObjectInfo, error)
}

func newerStore(js jetstream.JetStream, name string) (store, error) {
	return js.ObjectStore(context.Background(), name)
}

// objectLoad puts objects, each of whose lines repeats its description.
type objectLoad struct {
	*round
	layout
	log     writeLog
	handles map[jetstream.JetStream][]store
}

func (o *objectLoad) stream() string { return "OBJ_" + o.name }

func (o *objectLoad) kinds() []string { return inBothAPIs("object Put", "object Get", "object List") }

func (o *objectLoad) declare(ctx context.Context, js jetstream.JetStream) error {
	_, err := js.CreateOrUpdateObjectStore(ctx, jetstream.ObjectStoreConfig{Bucket: o.name, Replicas: o.replicas, Storage: o.storage})
	return err
}

func (o *objectLoad) handle(rng *rand.Rand) store {
	return pick(rng, o.handles[o.client(o.layout, rng)]...)
}

func (o *objectLoad) start() {
	o.handles = openAll(o.round, o.name, newerStore, o.olderStore)
	for range 2 {
		o.repeat(&o.writers, 500*time.Millisecond, o.put)
	}
	o.repeat(&o.readers, 300*time.Millisecond, func(rng *rand.Rand) { _ = o.get(o.handle(rng), o.nextKey(rng)) })
	o.repeat(&o.readers, 400*time.Millisecond, o.list)
}

func content(value string) (data []byte) {
	for line := range 100 {
		data = fmt.Appendf(data, "%s %d\n", value, line)
	}
	return data
}

func (o *objectLoad) put(rng *rand.Rand) {
	store, name, value := o.handle(rng), o.nextKey(rng), o.newValue()
	meta := jetstream.ObjectMeta{Name: name, Description: value, Opts: &jetstream.ObjectMetaOptions{ChunkSize: objectChunk}}
	err := o.log.record(o.history, callThrough(store, o, "object Put"), name, value, func() (uint64, error) {
		_, err := store.Put(context.Background(), meta, bytes.NewReader(content(value)))
		return 0, err
	})
	if err == nil {
		_ = o.get(o.handle(rng), name) // it records what it finds
	}
}

func (o *objectLoad) get(store store, name string) error {
	s := snapshot{what: "Get from " + o.stream(), covers: func(key string) bool { return key == name }}
	s.began = o.now()
	data, err := store.GetString(context.Background(), name)
	s.ended = o.now()
	value, _, _ := strings.Cut(data, " ")
	if errors.Is(err, jetstream.ErrDigestMismatch) || err == nil && data != string(content(value)) {
		o.violate(s.began, "%s: %s is corrupt: %v", s.what, name, err)
		return nil
	}
	if !errors.Is(err, jetstream.ErrObjectNotFound) { // which reads no chunk
		o.count(callThrough(store, o, "object Get"), s.began, err)
	}
	if err = ignore(err, jetstream.ErrObjectNotFound); err == nil {
		s.values = map[string]string{name: value}
		o.checkLater(func() { o.log.checkSnapshot(o.history, s) })
	}
	return err
}

func (o *objectLoad) list(rng *rand.Rand) {
	s := snapshot{what: "List of " + o.stream(), covers: matcher(">"), values: map[string]string{}}
	store := o.handle(rng)
	s.began = o.now()
	infos, err := store.List(context.Background())
	s.ended = o.now()
	if !o.count(callThrough(store, o, "object List"), s.began, ignore(err, jetstream.ErrNoObjectsFound)) {
		return
	}
	for _, info := range infos {
		s.values[info.Name] = info.Description
	}
	o.checkLater(func() { o.log.checkSnapshot(o.history, s) })
}

// check reads every object once more, after all clean-ups have run.
func (o *objectLoad) check() {
	for name := range o.log.byKey {
		if err := retry(func(context.Context) error { return o.get(o.handles[o.clients[0]][0], name) }); err != nil {
			o.violate(o.now(), "%s: %s cannot be read: %v", o.stream(), name, err)
			return
		}
	}
}
