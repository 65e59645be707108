package jetstream_test

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

var routineCheck = flag.Bool("routine-check", false, "wait a minute for a watcher's routine check")

// erase deletes keys, and leaves no marker.
func (r *kvRig) erase(keys ...string) {
	for _, key := range keys {
		require.NoError(r.t, r.direct.Delete(r.t.Context(), key))
	}
	require.NoError(r.t, r.direct.PurgeDeletes(r.t.Context(), jetstream.DeleteMarkersOlderThan(-1)))
}

func (r *kvRig) expectMarker(w jetstream.KeyWatcher, key string, revision uint64) {
	r.t.Helper()
	e := testkit.Receive(r.t, w.Updates())
	require.NotNil(r.t, e)
	require.Equal(r.t, []any{"b", key, jetstream.KeyValuePurge, revision}, []any{e.Bucket(), e.Key(), e.Operation(), e.Revision()})
}

// countListings counts the requests for subjects that pass the proxy.
func (r *kvRig) countListings() *atomic.Int64 {
	listings := new(atomic.Int64)
	r.proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool {
		if bytes.Contains(f.Data, []byte("subjects_filter")) {
			listings.Add(1)
		}
		return true
	})
	return listings
}

func TestKVWatcherGetsAMarkerThatWasPurgedInAnOutage(t *testing.T) {
	r := newKVRig(t)
	ctx := t.Context()
	r.put("other")
	watchers := []jetstream.KeyWatcher{must(r.kv.WatchAll(ctx, jetstream.UpdatesOnly()))}
	for _, w := range []jetstream.KeyWatcher{
		must(r.kv.Watch(ctx, "k.*")),
		must(r.kv.WatchFiltered(ctx, []string{"k.gone", "k.back", "k.new"}, jetstream.MetaOnly())),
		must(r.kv.WatchAll(ctx, jetstream.ResumeFromRevision(2))),
	} {
		r.expect(w, "")
		watchers = append(watchers, w)
	}
	for _, w := range []jetstream.KeyWatcher{must(r.kv.WatchAll(ctx)), must(r.kv.WatchAll(ctx, jetstream.IncludeHistory()))} {
		r.expect(w, "other", "")
		watchers = append(watchers, w)
	}
	ignoring := must(r.kv.Watch(ctx, "k.*", jetstream.IgnoreDeletes()))
	older := must(must(must(r.nc.JetStream()).KeyValue("b")).Watch("k.gone", hawser.UpdatesOnly()))
	r.put("k.back", "k.gone")
	for _, w := range watchers {
		r.expect(w, "k.gone", "k.back")
	}
	r.expect(ignoring, "", "k.gone", "k.back")
	require.Equal(t, hawser.KeyValuePut, testkit.Receive(t, older.Updates()).Operation())

	var last uint64
	r.outage(func() {
		r.erase("k.gone", "k.back")
		r.put("k.back")
		last = must(r.direct.Put(ctx, "k.new", nil)) // so the bucket has as many keys as before
	})
	for _, w := range watchers {
		r.expect(w, "k.back", "k.new")
		r.expectMarker(w, "k.gone", last)
	}
	require.Equal(t, hawser.KeyValuePurge, testkit.Receive(t, older.Updates()).Operation())
	r.put("k.gone")
	for _, w := range watchers {
		r.expect(w, "k.gone")
	}
	r.expect(ignoring, "k.back", "k.new", "k.gone")
}

func TestKVWatcherGetsAMarkerThatWasPurgedAheadOfIt(t *testing.T) {
	r := newKVRig(t)
	r.put("k.gone")
	watchers := []jetstream.KeyWatcher{must(r.kv.WatchAll(t.Context())), must(r.kv.Watch(t.Context(), "k.*"))}
	for _, w := range watchers {
		r.expect(w, "k.gone", "")
	}
	keys, value := kvKeys(1000), make([]byte, 16<<10) // beyond the channel and the server's window
	for _, key := range keys {
		must(r.direct.Put(t.Context(), key, value))
	}
	r.erase("k.gone")
	for _, w := range watchers {
		r.expect(w, keys...)
		r.expectMarker(w, "k.gone", uint64(1+len(keys)))
	}
}

func TestKVWatcherGetsMarkersForTheKeysThatANewBucketLacks(t *testing.T) {
	r := newKVRig(t)
	r.put("deleted", "kept", "old")
	require.NoError(t, r.direct.Delete(t.Context(), "deleted"))
	w := must(r.kv.WatchAll(t.Context()))
	r.expect(w, "kept", "old", "deleted", "")
	allowRecreating(t, r.directJS)
	replace := func(keys ...string) {
		r.outage(func() {
			require.NoError(t, r.directJS.DeleteKeyValue(t.Context(), "b"))
			// In memory, since files can outlast a second deletion.
			must(r.directJS.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "b", Storage: jetstream.MemoryStorage}))
			r.put(keys...)
		})
	}
	replace("kept", "new")
	r.expect(w, "new", "kept")
	r.expectMarker(w, "old", 2)
	replace()
	r.expectMarker(w, "kept", 0)
	r.expectMarker(w, "new", 0)
}

func TestObjectWatcherGetsTheMarkersThatItsBucketLacks(t *testing.T) {
	r := newKVRig(t)
	ctx := t.Context()
	store := must(r.directJS.CreateObjectStore(ctx, jetstream.ObjectStoreConfig{Bucket: "o"}))
	must(store.PutString(ctx, "old name?", "data"))
	w := must(must(r.js.ObjectStore(ctx, "o")).Watch(ctx))
	older := must(must(must(r.nc.JetStream()).ObjectStore("o")).Watch())
	expect := func(name string, deleted bool) {
		t.Helper()
		info, olderInfo := testkit.Receive(t, w.Updates()), testkit.Receive(t, older.Updates())
		require.Equal(t, []any{"o", name, deleted}, []any{info.Bucket, info.Name, info.Deleted})
		require.Equal(t, []any{"o", name, deleted}, []any{olderInfo.Bucket, olderInfo.Name, olderInfo.Deleted})
	}
	expect("old name?", false)
	require.Nil(t, testkit.Receive(t, w.Updates()))
	require.Nil(t, testkit.Receive(t, older.Updates()))

	r.outage(func() { require.NoError(t, store.UpdateMeta(ctx, "old name?", jetstream.ObjectMeta{Name: "new"})) })
	expect("new", false)
	expect("old name?", true)
	r.outage(func() {
		require.NoError(t, r.directJS.DeleteObjectStore(ctx, "o"))
		must(r.directJS.CreateObjectStore(ctx, jetstream.ObjectStoreConfig{Bucket: "o"}))
	})
	expect("new", true)
}

func TestKVWatcherNoticesAnEntryThatExpiresAheadOfOlderOnes(t *testing.T) {
	r := newKVRig(t)
	ctx := t.Context()
	_, err := r.directJS.UpdateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "b", History: 3, LimitMarkerTTL: time.Second})
	if !r.server.AtLeast("2.11") {
		require.ErrorIs(t, err, jetstream.ErrLimitMarkerTTLNotSupported)
		return
	}
	require.NoError(t, err)
	r.direct = must(r.directJS.KeyValue(ctx, "b"))
	first := must(r.direct.PutString(ctx, "reverts", "old"))
	require.NoError(t, r.direct.Delete(ctx, "lock"))
	lock, whole, meta := must(r.kv.Watch(ctx, "lock")), must(r.kv.Watch(ctx, "reverts")), must(r.kv.Watch(ctx, "reverts", jetstream.MetaOnly()))
	r.expect(lock, "lock", "")
	r.expect(whole, "reverts", "")
	r.expect(meta, "reverts", "")
	locked := must(r.direct.Create(ctx, "lock", []byte("mine"), jetstream.KeyTTL(2*time.Second)))
	must(r.directJS.Publish(ctx, "$KV.b.reverts", []byte("new"), jetstream.WithMsgTTL(2*time.Second)))
	r.expect(lock, "lock")
	r.expect(whole, "reverts")
	r.expect(meta, "reverts")

	r.outage(func() { // which calls for a check sooner than the routine one
		testkit.Eventually(t, "the entries expire", func() bool {
			return errorOf(r.direct.Get(ctx, "lock")) != nil && must(r.direct.Get(ctx, "reverts")).Revision() == first
		})
	})
	r.expectMarker(lock, "lock", locked)
	for value, w := range map[string]jetstream.KeyWatcher{"old": whole, "": meta} {
		e := testkit.Receive(t, w.Updates())
		require.Equal(t, []any{jetstream.KeyValuePut, first, value}, []any{e.Operation(), e.Revision(), string(e.Value())})
	}
}

func TestKVWatcherListsItsBucketOnlyIfAKeyMayBeGone(t *testing.T) {
	for filter, meanwhile := range map[string]string{"k.*": "k.new", ">": "k.kept"} {
		t.Run(filter, func(t *testing.T) {
			r := newKVRig(t)
			r.put("k.kept", "k.gone")
			w, listings := must(r.kv.Watch(t.Context(), filter)), r.countListings()
			r.expect(w, "k.gone", "k.kept", "")
			r.outage(func() { r.put(meanwhile) })
			r.expect(w, meanwhile)
			require.Never(t, func() bool { return listings.Load() > 0 }, 500*time.Millisecond, 10*time.Millisecond)
			r.outage(func() { r.erase("k.gone") })
			r.expectMarker(w, "k.gone", 3)
			require.Positive(t, listings.Load())
		})
	}
}

func TestKVWatcherChecksAgainAfterARequestIsLost(t *testing.T) {
	r := newKVRig(t)
	r.put("gone")
	kv := must(must(jetstream.New(r.nc.Conn, jetstream.WithDefaultTimeout(time.Second))).KeyValue(testkit.Context(t), "b"))
	w := must(kv.WatchAll(testkit.Context(t)))
	r.expect(w, "gone", "")
	dropped := r.proxy.DropNext(hawsertest.ToServer, func(f hawsertest.Frame) bool { return bytes.Contains(f.Data, []byte("subjects_filter")) })
	r.outage(func() { r.erase("gone") })
	testkit.Receive(t, dropped)
	r.expectMarker(w, "gone", 1)
}

func TestKVWatcherNoticesAKeyThatLeavesWithoutASign(t *testing.T) {
	if !*routineCheck {
		t.Skip("needs -routine-check")
	}
	r := newKVRig(t)
	r.put("gone")
	w := must(r.kv.WatchAll(t.Context()))
	r.expect(w, "gone", "")
	require.NoError(t, must(r.directJS.Stream(t.Context(), "KV_b")).Purge(t.Context()))
	require.Eventually(t, func() bool { return len(w.Updates()) > 0 }, 90*time.Second, time.Second)
	r.expectMarker(w, "gone", 1)
}

// A keyView is a map built from a watcher.
type keyView struct {
	mu   sync.Mutex
	keys map[string]uint64
}

// follow fails on a marker for a key that is never removed, and on a revision out of order.
func (v *keyView) follow(t *testing.T, w jetstream.KeyWatcher) {
	var revision uint64
	for e := range w.Updates() {
		if e == nil {
			continue
		}
		assert.GreaterOrEqual(t, e.Revision(), revision)
		revision = e.Revision()
		v.mu.Lock()
		if e.Operation() == jetstream.KeyValuePut {
			v.keys[e.Key()] = revision
		} else {
			assert.NotContains(t, e.Key(), "stays")
			delete(v.keys, e.Key())
		}
		v.mu.Unlock()
	}
}

func TestKVWatchersOnABusyClusterEndWithTheKeysOfTheBucket(t *testing.T) {
	t.Parallel()
	ctx, cluster := t.Context(), hawsertest.NewCluster(t, 3, hawsertest.JetStream())
	js := must(jetstream.New(testkit.Connect(t, cluster.URL()).Conn))
	kv := must(js.CreateKeyValue(testkit.Context(t), jetstream.KeyValueConfig{Bucket: "b", Replicas: 3}))
	stream := must(js.Stream(ctx, "KV_b"))
	proxy := hawsertest.NewProxy(t, cluster.Servers()[0].Addr())
	nc := testkit.Connect(t, proxy.URL(), hawser.IgnoreDiscoveredServers())
	watched := must(must(jetstream.New(nc.Conn)).KeyValue(ctx, "b"))

	var running sync.WaitGroup
	defer running.Wait()
	watching, stop := context.WithCancel(ctx)
	defer stop()
	var views []*keyView
	for _, filter := range []string{">", ">", "*.*", "*.*"} {
		w, v := must(watched.Watch(watching, filter)), &keyView{keys: map[string]uint64{}}
		views = append(views, v)
		running.Go(func() { v.follow(t, w) })
	}
	running.Go(func() {
		for i := 0; watching.Err() == nil; i++ {
			_, _ = kv.Put(watching, fmt.Sprint("stays.", i%10), nil) // the last one is cancelled
		}
	})

	random, want := rand.New(rand.NewPCG(1, 2)), map[string]uint64{}
	change := func() {
		for range 30 {
			key := fmt.Sprint("k.", random.IntN(15))
			if random.IntN(2) == 0 {
				want[key] = must(kv.Put(ctx, key, nil))
				continue
			}
			require.NoError(t, kv.Delete(ctx, key))
			require.NoError(t, stream.Purge(ctx, jetstream.WithPurgeSubject("$KV.b."+key)))
			delete(want, key)
		}
	}
	for round := range 3 {
		change()
		proxy.Refuse(true)
		proxy.Cut()
		nc.Disconnects.Await(t, round+1)
		change()
		proxy.Refuse(false)
		testkit.Eventually(t, "each view has the bucket's keys", func() bool {
			return !slices.ContainsFunc(views, func(v *keyView) bool {
				v.mu.Lock()
				got := maps.Clone(v.keys)
				v.mu.Unlock()
				maps.DeleteFunc(got, func(key string, _ uint64) bool { return strings.HasPrefix(key, "stays") })
				return !maps.Equal(got, want)
			})
		})
	}
}

func TestWatcherReportsWithItsSubject(t *testing.T) {
	b := newBench(t)
	type report struct {
		subject string
		err     error
	}
	var reports testkit.Log[report]
	b.SetErrorHandler(func(_ *hawser.Conn, sub *hawser.Subscription, err error) { reports.Add(report{sub.Subject, err}) })
	cfg := jetstream.KeyValueConfig{Bucket: "B"}
	kv := must(b.js.CreateKeyValue(b.ctx, cfg))
	must(kv.Put(b.ctx, "a", nil))
	testkit.Receive(t, must(kv.WatchAll(b.ctx)).Updates())
	require.NoError(t, b.admin.DeleteKeyValue(b.ctx, "B"))
	must(b.admin.CreateKeyValue(b.ctx, cfg))
	require.NoError(t, b.ForceReconnect())
	require.Equal(t, report{"$KV.B.>", hawser.ErrStreamReplaced}, reports.Await(t, 1)[0])
}
