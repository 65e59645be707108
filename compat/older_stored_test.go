package compat_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	ours "github.com/hawser/hawser/jetstream"
)

// A storage is one of the three APIs that users mix: it fills the buckets of a name, and describes them.
type storage struct {
	write func(name string)
	read  func(name string) []string
}

const storedMeta = `{"name":"é/.*","description":"d","headers":{"a":["1","2"]},"metadata":{"k":"v"},"options":{"max_chunk_size":1000}}`

// The types are those of either library's older API.
func writeOlder[Meta, Info, Opt, DeleteOpt any](kv interface {
	Put(string, []byte) (uint64, error)
	Delete(string, ...DeleteOpt) error
	Purge(string, ...DeleteOpt) error
}, store interface {
	Put(*Meta, io.Reader, ...Opt) (*Info, error)
	PutString(string, string, ...Opt) (*Info, error)
	AddLink(string, *Info) (*Info, error)
	Delete(string) error
},
) {
	for _, key := range []string{"a.b", "a.b", "deleted", "purged"} {
		got(kv.Put(key, []byte("\x00\r\n\xff")))
	}
	got(0, errors.Join(kv.Delete("deleted"), kv.Purge("purged")))
	got(store.AddLink("link", got(store.Put(fromJSON[*Meta](storedMeta), bytes.NewReader(largeObject)))))
	got(store.PutString("deleted", "x"))
	got(0, store.Delete("deleted"))
}

func describeStored[Op fmt.Stringer, E kvEntry[Op], Info any](entries []E, infos []*Info, data []byte) (log []string) {
	for _, e := range entries {
		log = append(log, fmt.Sprintf("%s %s %q %d %d %v", e.Bucket(), e.Key(), e.Value(), e.Revision(), e.Created().UnixNano(), e.Operation()))
	}
	for _, info := range infos {
		log = append(log, kvJSON(info))
	}
	return append(log, fmt.Sprint(bytes.Equal(data, largeObject)))
}

func TestBucketsReadTheSameThroughEveryAPI(t *testing.T) {
	p := newKVPair(t)
	our, their := got(p.ours.Conn().JetStream()), got(p.theirs.Conn().JetStream())
	apis := map[string]storage{
		"older": {
			func(name string) {
				writeOlder(got(our.CreateKeyValue(&hawser.KeyValueConfig{Bucket: name, History: 5})), got(our.CreateObjectStore(&hawser.ObjectStoreConfig{Bucket: name})))
			},
			func(name string) []string {
				store := got(our.ObjectStore(name))
				return describeStored(got(got(our.KeyValue(name)).History(">")), got(store.List(hawser.ListObjectsShowDeleted())), got(store.GetBytes("link")))
			},
		},
		"natsgo": {
			func(name string) {
				writeOlder(got(their.CreateKeyValue(&nats.KeyValueConfig{Bucket: name, History: 5})), got(their.CreateObjectStore(&nats.ObjectStoreConfig{Bucket: name})))
			},
			func(name string) []string {
				store := got(their.ObjectStore(name))
				return describeStored(got(got(their.KeyValue(name)).History(">")), got(store.List(nats.ListObjectsShowDeleted())), got(store.GetBytes("link")))
			},
		},
		"jetstream": {
			func(name string) {
				kv := got(p.ours.CreateKeyValue(p.ctx, ours.KeyValueConfig{Bucket: name, History: 5}))
				store := got(p.ours.CreateObjectStore(p.ctx, ours.ObjectStoreConfig{Bucket: name}))
				for _, key := range []string{"a.b", "a.b", "deleted", "purged"} {
					got(kv.Put(p.ctx, key, []byte("\x00\r\n\xff")))
				}
				got(store.AddLink(p.ctx, "link", got(store.Put(p.ctx, fromJSON[ours.ObjectMeta](storedMeta), bytes.NewReader(largeObject)))))
				got(store.PutString(p.ctx, "deleted", "x"))
				got(0, errors.Join(kv.Delete(p.ctx, "deleted"), kv.Purge(p.ctx, "purged"), store.Delete(p.ctx, "deleted")))
			},
			func(name string) []string {
				store := got(p.ours.ObjectStore(p.ctx, name))
				return describeStored(got(got(p.ours.KeyValue(p.ctx, name)).History(p.ctx, ">")),
					got(store.List(p.ctx, ours.ListObjectsShowDeleted())), got(store.GetBytes(p.ctx, "link")))
			},
		},
	}
	for name, writer := range apis {
		writer.write(name)
		want := apis["natsgo"].read(name)
		require.Len(t, want, 5+3+1)
		require.Equal(t, "true", want[8])
		for readerName, reader := range apis {
			require.Equal(t, want, reader.read(name), "written through %s, read through %s", name, readerName)
		}
	}
}
