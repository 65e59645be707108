package jetstream_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

// lagRig is a bucket on a cluster. Its proxy can answer direct gets as a replica that lags.
type lagRig struct {
	nc      *testkit.Client
	js      jetstream.JetStream
	kv      jetstream.KeyValue
	name    string
	subject string // of the key "k"
	admin   *hawser.Conn

	stale      atomic.Pointer[hawser.Msg]
	staleLeft  atomic.Int32
	leaderless atomic.Bool
	asked      atomic.Int32 // the leader
}

func newLagRig(t *testing.T, server *hawsertest.Server, user, bucket string) *lagRig {
	proxy := hawsertest.NewProxy(t, server.URL())
	r := &lagRig{name: bucket, subject: "$KV." + bucket + ".k", admin: connect(t, server.URL())}
	r.nc = testkit.Connect(t, proxy.URL(), hawser.UserInfo(user, "p"), hawser.IgnoreDiscoveredServers())
	r.js = must(jetstream.New(r.nc.Conn))
	r.create(t)
	proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool {
		switch {
		case strings.Contains(f.Subject, "MSG.GET"):
			r.asked.Add(1)
			return !r.leaderless.Load()
		case strings.Contains(f.Subject, "DIRECT.GET") && r.staleLeft.Add(-1) >= 0:
			stale := r.stale.Load()
			return r.admin.PublishMsg(&hawser.Msg{Subject: f.Reply, Header: stale.Header, Data: stale.Data}) != nil
		}
		return true
	})
	return r
}

func (r *lagRig) create(t *testing.T) {
	r.kv = must(r.js.CreateKeyValue(testkit.Context(t), jetstream.KeyValueConfig{Bucket: r.name, Storage: jetstream.MemoryStorage}))
	testkit.Eventually(t, "the meta leader knows the bucket", func() bool { return errorOf(r.js.StreamNameBySubject(t.Context(), r.subject)) == nil })
	testkit.Eventually(t, "the bucket answers", func() bool { return errorOf(r.kv.Get(t.Context(), "none")) == jetstream.ErrKeyNotFound })
}

// lag answers the next direct gets with what the key holds now.
func (r *lagRig) lag(gets int32) {
	r.stale.Store(must(r.admin.Request("$JS.API.DIRECT.GET.KV_"+r.name+"."+r.subject, nil, testkit.Patience)))
	r.staleLeft.Store(gets)
}

// value returns that of the key, or "none".
func (r *lagRig) value(t *testing.T) string {
	entry, err := r.kv.Get(testkit.Context(t), "k")
	if err == jetstream.ErrKeyNotFound {
		return "none"
	}
	require.NoError(t, err)
	return string(entry.Value())
}

func TestKVGetIsNeverBehindItsConnection(t *testing.T) {
	t.Parallel()
	const always = 1 << 30
	cluster := hawsertest.NewCluster(t, 3, hawsertest.JetStream(), hawsertest.Config(`no_auth_user: all
		authorization { users: [{user: all, password: p},
			{user: direct, password: p, permissions: {publish: {deny: "$JS.API.STREAM.MSG.GET.>"}}}] }`))
	server, ctx, value := cluster.Servers()[0], testkit.Context(t), []byte("new")

	t.Run("each kind of write", func(t *testing.T) {
		r := newLagRig(t, server, "all", "kinds")
		var older hawser.KeyValue
		var stream jetstream.Stream
		for name, c := range map[string]struct {
			want  string
			write func(over uint64) error
		}{
			"put":           {"new", func(uint64) error { return errorOf(r.kv.Put(ctx, "k", value)) }},
			"older API":     {"new", func(uint64) error { return errorOf(older.Put("k", value)) }},
			"update":        {"new", func(over uint64) error { return errorOf(r.kv.Update(ctx, "k", value, over)) }},
			"create":        {"new", func(uint64) error { return errors.Join(older.Delete("k"), errorOf(r.kv.Create(ctx, "k", value))) }},
			"delete":        {"none", func(uint64) error { return r.kv.Delete(ctx, "k") }},
			"purge":         {"none", func(uint64) error { return r.kv.Purge(ctx, "k") }},
			"subject purge": {"none", func(uint64) error { return stream.Purge(ctx, jetstream.WithPurgeSubject(r.subject)) }},
			"stream purge":  {"none", func(uint64) error { return stream.Purge(ctx) }},
			"async publish": {"new", func(uint64) error {
				testkit.Receive(t, must(r.js.PublishAsync(r.subject, value)).Ok())
				return nil
			}},
			"bulk publish": {"new", func(uint64) error {
				bulk := must(jetstream.NewBulkPublisher(ctx, r.js, "KV_"+r.name))
				return errors.Join(bulk.Publish(ctx, r.subject, value), bulk.Close(ctx))
			}},
		} {
			// Each has its own bucket, so that no earlier write covers for it.
			r.name = strings.ReplaceAll(name, " ", "_")
			r.subject = "$KV." + r.name + ".k"
			r.staleLeft.Store(0)
			r.create(t)
			older, stream = must(must(r.nc.JetStream()).KeyValue(r.name)), must(r.js.Stream(ctx, "KV_"+r.name))
			old := must(r.kv.PutString(ctx, "k", "old"))
			r.lag(always)
			require.NoError(t, c.write(old), name)
			require.Equal(t, c.want, r.value(t), name)
			require.Equal(t, jetstream.ErrKeyNotFound, errorOf(r.kv.GetRevision(ctx, "k", old)), name)
		}
	})

	t.Run("three replicas", func(t *testing.T) {
		must(must(jetstream.New(connect(t, server.URL()))).CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "three", Replicas: 3}))
		for _, server := range cluster.Servers() {
			for _, user := range []string{"all", "direct"} {
				kv := must(must(jetstream.New(testkit.Connect(t, server.URL(), hawser.UserInfo(user, "p")).Conn)).KeyValue(ctx, "three"))
				testkit.Eventually(t, "the bucket answers", func() bool { return errorOf(kv.Get(ctx, "none")) == jetstream.ErrKeyNotFound })
				for i := range 30 {
					key := fmt.Sprint(user, i/2)
					revision := must(kv.Put(ctx, key, nil))
					require.Equal(t, revision, must(kv.GetRevision(ctx, key, revision*uint64(i%3/2))).Revision())
				}
			}
		}
	})

	t.Run("recreated", func(t *testing.T) {
		r := newLagRig(t, server, "all", "again")
		for range 3 {
			must(r.kv.PutString(ctx, "k", "old"))
			require.Equal(t, "old", r.value(t))
		}
		require.Zero(t, r.asked.Load(), "an answer that is not behind needs no leader")
		require.NoError(t, r.js.DeleteKeyValue(ctx, r.name))
		r.create(t)
		getTwice := func(want string) {
			require.Equal(t, want, r.value(t))
			require.Positive(t, r.asked.Swap(0)) // more than once while the cluster has yet to learn of the bucket
			require.Equal(t, want, r.value(t))
			require.Zero(t, r.asked.Load(), "the leader's answer is remembered")
		}
		getTwice("none")
		must(r.kv.Put(ctx, "k", value))
		getTwice("new")
	})

	t.Run("no leader", func(t *testing.T) {
		r := newLagRig(t, server, "all", "leaderless")
		must(r.kv.PutString(ctx, "k", "old"))
		r.lag(always)
		must(r.kv.Put(ctx, "k", value))
		r.leaderless.Store(true)
		short, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
		defer cancel()
		require.ErrorIs(t, errorOf(r.kv.Get(short, "k")), context.DeadlineExceeded)

		r.staleLeft.Store(0)
		require.Equal(t, "new", r.value(t))
	})

	t.Run("denied", func(t *testing.T) {
		r := newLagRig(t, server, "direct", "denied")
		must(r.kv.PutString(ctx, "k", "old"))
		r.lag(5)
		must(r.kv.Put(ctx, "k", value))
		require.Equal(t, "new", r.value(t))

		require.NoError(t, r.js.DeleteKeyValue(ctx, r.name))
		r.create(t)
		require.Equal(t, "none", r.value(t))
		require.EqualValues(t, 2, r.asked.Load(), "each handle remembers the denial")
		require.Empty(t, r.nc.Finish(t))
	})
}

func TestKVMirrorRevivesNoPurgedKey(t *testing.T) {
	t.Parallel()
	js, server := start(t)
	ctx := t.Context()
	must(must(js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "b"})).PutString(ctx, "k", "v"))
	must(js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "m", Mirror: &jetstream.StreamSource{Name: "b"}}))
	awaitMirrorAnswer(t, js, 1)
	require.NoError(t, must(js.Stream(ctx, "KV_b")).Purge(ctx))
	other := must(jetstream.New(connect(t, server.URL())))
	kv := must(other.KeyValue(ctx, "b"))
	for range 40 {
		require.Equal(t, jetstream.ErrKeyNotFound, errorOf(kv.Get(ctx, "k")))
		require.Equal(t, jetstream.ErrKeyNotFound, errorOf(kv.GetRevision(ctx, "k", 1)))
	}
	require.NoError(t, errorOf(must(other.KeyValue(ctx, "m")).Get(ctx, "k")))
}

func TestKVMirrorsHandleReadsItsOwnWrites(t *testing.T) {
	t.Parallel()
	js, _ := start(t)
	ctx := t.Context()
	must(js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "b"}))
	mirror := must(js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "m", Mirror: &jetstream.StreamSource{Name: "b"}}))
	for range 100 {
		revision := must(mirror.Put(ctx, "k", nil))
		require.Equal(t, revision, must(mirror.Get(ctx, "k")).Revision())
	}
}
