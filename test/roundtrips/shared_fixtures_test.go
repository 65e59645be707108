package roundtrips

import (
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser/jetstream"
)

var (
	small  = make([]byte, 1<<10)
	medium = make([]byte, 48<<10)
	large  = make([]byte, 200<<10) // two chunks

	streamS  = jetstream.StreamConfig{Name: "S", Subjects: []string{"s.>"}, Storage: jetstream.MemoryStorage}
	pullC    = jetstream.ConsumerConfig{Durable: "C", AckPolicy: jetstream.AckExplicitPolicy}
	pushC    = jetstream.ConsumerConfig{Durable: "C", AckPolicy: jetstream.AckExplicitPolicy, DeliverSubject: "push"}
	bucketB  = jetstream.KeyValueConfig{Bucket: "B", History: 2, Storage: jetstream.MemoryStorage}
	objectsO = jetstream.ObjectStoreConfig{Bucket: "O", Storage: jetstream.MemoryStorage}
)

// These fill the server, without the counted connection, and return the rig.

func (r *rig) empty() *rig { return r }

// withStream has three messages on s.a.
func (r *rig) withStream() *rig {
	must(r.admin.CreateStream(r.ctx, streamS))
	for range 3 {
		must(r.admin.Publish(r.ctx, "s.a", small))
	}
	return r
}

func (r *rig) withPull() *rig {
	must(r.withStream().admin.CreateConsumer(r.ctx, "S", pullC))
	return r
}

func (r *rig) withPush() *rig {
	must(r.withStream().admin.CreatePushConsumer(r.ctx, "S", pushC))
	return r
}

func (r *rig) withPinned() *rig {
	r.needs("2.11")
	cfg := pullC
	cfg.PriorityGroups = []string{"g"}
	cfg.PriorityPolicy = jetstream.PriorityPolicyPinned
	cfg.PinnedTTL = time.Minute
	must(r.withStream().admin.CreateConsumer(r.ctx, "S", cfg))
	return r
}

// withBucket has the keys k1 to k20, at those revisions, and the deleted key "gone".
func (r *rig) withBucket() *rig {
	kv := must(r.admin.CreateKeyValue(r.ctx, bucketB))
	for i := range 20 {
		must(r.admin.PublishAsync("$KV.B.k"+strconv.Itoa(i+1), []byte("1")))
	}
	require.NoError(r.t, kv.Delete(r.ctx, "gone"))
	return r
}

// withObjects has the objects "small", "medium" and "large".
func (r *rig) withObjects() *rig {
	store := must(r.admin.CreateObjectStore(r.ctx, objectsO))
	must(store.PutBytes(r.ctx, "small", small))
	must(store.PutBytes(r.ctx, "medium", medium))
	must(store.PutBytes(r.ctx, "large", large))
	return r
}

func (r *rig) smallFile() string {
	path := filepath.Join(r.t.TempDir(), "small")
	require.NoError(r.t, os.WriteFile(path, small, 0o600))
	return path
}

func (r *rig) withTTLs() *rig {
	r.needs("2.11")
	cfg := streamS
	cfg.AllowMsgTTL = true
	must(r.admin.CreateStream(r.ctx, cfg))
	return r
}
