package jetstream_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

func TestKVBadInputFailsAtTheCall(t *testing.T) {
	r, ctx := newKVRig(t), t.Context()
	sent := r.nc.Stats().OutMsgs
	for _, key := range []string{"", ".", "a.", ".a", "a..b", "a b", "a\r\nPUB x 0", "a*", ">.a", "a.>.>", ".>", "é"} {
		for _, err := range []error{
			errorOf(r.kv.Get(ctx, key)), errorOf(r.kv.Put(ctx, key, nil)), errorOf(r.kv.Create(ctx, key, nil)),
			errorOf(r.kv.Update(ctx, key, nil, 1)), r.kv.Delete(ctx, key), r.kv.Purge(ctx, key),
			errorOf(r.kv.Watch(ctx, key)), errorOf(r.kv.History(ctx, key)), errorOf(r.kv.ListKeysFiltered(ctx, "a", key)),
		} {
			require.ErrorIs(t, err, jetstream.ErrInvalidKey, "%q", key)
		}
	}
	require.Equal(t, jetstream.ErrInvalidKey, r.kv.Purge(ctx, ">"))
	for _, name := range []string{"", "a.b", "a b", "*", strings.Repeat("x", 253)} {
		require.Equal(t, jetstream.ErrInvalidBucketName, errorOf(r.js.KeyValue(ctx, name)))
		require.Equal(t, jetstream.ErrInvalidBucketName, errorOf(r.js.CreateOrUpdateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: name})))
		require.Equal(t, jetstream.ErrInvalidBucketName, r.js.DeleteKeyValue(ctx, name))
	}
	require.ErrorIs(t, errorOf(r.kv.Keys(ctx, jetstream.UpdatesOnly())), jetstream.ErrInvalidOption)
	require.ErrorIs(t, errorOf(r.kv.Create(ctx, "k", nil, jetstream.KeyTTL(-1))), jetstream.ErrInvalidOption)
	require.Equal(t, sent, r.nc.Stats().OutMsgs)
}

func TestKVMirrorsAndSources(t *testing.T) {
	r, ctx := newKVRig(t), testkit.Context(t)
	origin := &jetstream.StreamSource{Name: "b"}
	mirror := must(r.js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "mirror", Mirror: origin}))
	merged := must(r.js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "merged", Sources: []*jetstream.StreamSource{origin}}))
	require.Equal(t, jetstream.StreamSource{Name: "b"}, *origin)
	must(mirror.PutString(ctx, "k", "v"))
	for _, kv := range []jetstream.KeyValue{mirror, r.kv, merged} { // the mirror answers gets for its origin too
		testkit.Eventually(t, "the key is copied", func() bool { return must(kv.Status(ctx)).Values() == 1 })
		require.Equal(t, "v", string(must(kv.Get(ctx, "k")).Value()))
		require.Equal(t, []string{"k"}, must(kv.Keys(ctx)))
	}
}

func TestKVInADomainAndWithoutDirectGet(t *testing.T) {
	server := hawsertest.NewServer(t, hawsertest.Config("jetstream { domain: hub }"))
	nc, ctx := connect(t, server.URL()), t.Context()
	js := must(jetstream.NewWithDomain(nc, "hub"))
	must(js.CreateStream(ctx, jetstream.StreamConfig{Name: "KV_old", Subjects: []string{"$KV.old.>"}, MaxMsgsPerSubject: 1}))
	kv := must(js.KeyValue(ctx, "old"))
	must(kv.PutString(ctx, "k", "v"))
	require.NoError(t, kv.Delete(ctx, "k"))
	require.Equal(t, jetstream.ErrKeyNotFound, errorOf(kv.Get(ctx, "k")))
	require.EqualValues(t, 3, must(kv.Create(ctx, "k", []byte("w"))))
	require.Equal(t, "w", string(must(kv.Get(ctx, "k")).Value()))
	require.Equal(t, []string{"k"}, must(kv.Keys(ctx)))
}

func TestKVPurgeDeletesSparesALaterPut(t *testing.T) {
	r, ctx := newKVRig(t), t.Context()
	require.NoError(t, r.kv.Delete(ctx, "k"))
	js := must(jetstream.New(r.nc.Conn, jetstream.WithClientTrace(&jetstream.ClientTrace{RequestSent: func(subject string, _ []byte) {
		if strings.Contains(subject, "STREAM.PURGE") {
			must(r.kv.PutString(ctx, "k", "back"))
		}
	}})))
	require.NoError(t, must(js.KeyValue(ctx, "b")).PurgeDeletes(ctx, jetstream.DeleteMarkersOlderThan(-1)))
	require.Equal(t, "back", string(must(r.kv.Get(ctx, "k")).Value()))
}

// Each writer adds to a count of its own inside one value, so that a lost
// increment cannot hide behind another writer's doubtful one.
func TestKVCountersSurviveTheLeadersDeath(t *testing.T) {
	t.Parallel()
	const writers, each = 4, 30
	cluster, ctx := hawsertest.NewCluster(t, 3, hawsertest.JetStream()), testkit.Context(t)
	js := must(jetstream.New(testkit.Connect(t, cluster.URL()).Conn, jetstream.WithDefaultTimeout(time.Second)))
	kv := must(js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "b", Replicas: 3}))
	must(kv.Create(ctx, "n", make([]byte, writers)))
	leader := must(kv.Status(ctx)).(*jetstream.KeyValueBucketStatus).StreamInfo().Cluster.Leader

	// add reports whether a failure leaves the outcome in doubt.
	add := func(writer int, by byte) (counts []byte, inDoubt bool, err error) {
		unbounded := context.WithoutCancel(ctx) // so that the default timeout holds
		e, err := kv.Get(unbounded, "n")
		if err != nil {
			return nil, false, err
		}
		counts = e.Value()
		counts[writer] += by
		_, err = kv.Update(unbounded, "n", counts, e.Revision())
		return counts, errors.Is(err, hawser.ErrDisconnected) || errors.Is(err, context.DeadlineExceeded), err
	}
	var acked, doubtful [writers]int
	var total atomic.Int64
	var killErr error
	var wg sync.WaitGroup
	for w := range writers {
		wg.Go(func() {
			for acked[w] < each && ctx.Err() == nil {
				switch _, inDoubt, err := add(w, 1); {
				case inDoubt:
					doubtful[w]++
				case err == nil:
					acked[w]++
					if total.Add(1) == writers*each/3 {
						killErr = cluster.Server(leader).Kill()
					}
				}
			}
		})
	}
	wg.Wait()
	require.NoError(t, killErr)
	var counts []byte
	testkit.Eventually(t, "a write proves a read current", func() bool {
		var err error
		counts, _, err = add(0, 0)
		return err == nil
	})
	for w, count := range counts {
		require.Equal(t, each, acked[w])
		require.GreaterOrEqual(t, int(count), each)
		require.LessOrEqual(t, int(count), each+doubtful[w])
	}
}

func TestKVCreateTakesADeletedKeyWhateverBecomesOfItsMarker(t *testing.T) {
	r, ctx := newKVRig(t), testkit.Context(t)
	for key, change := range map[string]func(key string) error{
		"removed":  func(string) error { return r.direct.PurgeDeletes(ctx, jetstream.DeleteMarkersOlderThan(-1)) },
		"replaced": func(key string) error { return r.direct.Purge(ctx, key) },
	} {
		for _, afterRead := range []bool{false, true} {
			var once sync.Once
			interfere := func(subject string, due bool) {
				if due && strings.Contains(subject, "DIRECT.GET") {
					once.Do(func() { require.NoError(t, change(key)) })
				}
			}
			js := must(jetstream.New(r.nc.Conn, jetstream.WithClientTrace(&jetstream.ClientTrace{
				RequestSent:      func(subject string, _ []byte) { interfere(subject, !afterRead) },
				ResponseReceived: func(subject string, _ []byte, _ hawser.Header) { interfere(subject, afterRead) },
			})))
			require.NoError(t, r.direct.Delete(ctx, key))
			require.NoError(t, errorOf(must(js.KeyValue(ctx, "b")).Create(ctx, key, []byte("v"))), "%s, after the read: %v", key, afterRead)
		}
	}
}

func TestKVCreateDoesNotBelieveAReplicaThatLags(t *testing.T) {
	r, ctx := newKVRig(t), testkit.Context(t)
	must(r.direct.PutString(ctx, "k", "old"))
	stale := must(r.directJS.Conn().RequestWithContext(ctx, "$JS.API.DIRECT.GET.KV_b.$KV.b.k", nil))
	require.NoError(t, r.direct.Delete(ctx, "k"))
	answered := r.proxy.DropNext(hawsertest.ToServer, func(f hawsertest.Frame) bool {
		return strings.Contains(f.Subject, "DIRECT.GET") &&
			r.directJS.Conn().PublishMsg(&hawser.Msg{Subject: f.Reply, Header: stale.Header, Data: stale.Data}) == nil
	})
	require.NoError(t, errorOf(r.kv.Create(ctx, "k", []byte("new"))))
	testkit.Receive(t, answered)
	require.ErrorIs(t, errorOf(r.kv.Create(ctx, "k", nil)), jetstream.ErrKeyExists)
}

func TestKVCreateEndsOnAMirrorThatNeverGetsTheKey(t *testing.T) {
	r, ctx := newKVRig(t), testkit.Context(t)
	r.put("k")
	mirror := must(r.js.CreateKeyValue(ctx, jetstream.KeyValueConfig{
		Bucket: "mirror", Mirror: &jetstream.StreamSource{Name: "b", FilterSubject: "$KV.b.other"},
	}))
	require.ErrorIs(t, errorOf(mirror.Create(ctx, "k", nil)), jetstream.ErrKeyExists)
}

func TestOnlyAnUpdateChangesAnOlderBucket(t *testing.T) {
	js := must(jetstream.New(testkit.Connect(t, hawsertest.NewServer(t, hawsertest.JetStream()).URL()).Conn))
	ctx, cfg := t.Context(), jetstream.KeyValueConfig{Bucket: "b"}
	must(must(js.CreateKeyValue(ctx, cfg)).PutString(ctx, "k", "kept"))
	older := must(js.Stream(ctx, "KV_b")).CachedInfo().Config
	older.AllowDirect, older.Discard = false, jetstream.DiscardOld
	stream := must(js.UpdateStream(ctx, older))

	require.ErrorIs(t, errorOf(js.CreateKeyValue(ctx, cfg)), jetstream.ErrBucketExists)
	require.False(t, must(stream.Info(ctx)).Config.AllowDirect)

	kv := must(js.CreateOrUpdateKeyValue(ctx, cfg))
	upgraded := must(stream.Info(ctx)).Config
	require.True(t, upgraded.AllowDirect)
	require.Equal(t, jetstream.DiscardNew, upgraded.Discard)
	require.Equal(t, "kept", string(must(kv.Get(ctx, "k")).Value()))
}

func TestKVWriteFailsIfAnotherStreamTakesIt(t *testing.T) {
	r, ctx := newKVRig(t), t.Context()
	allowRecreating(t, r.js)
	require.NoError(t, r.js.DeleteKeyValue(ctx, "b"))
	must(r.js.CreateStream(ctx, jetstream.StreamConfig{Name: "AUDIT", Subjects: []string{"$KV.>"}}))
	for _, err := range []error{errorOf(r.kv.Put(ctx, "a", nil)), errorOf(r.kv.Create(ctx, "b", nil)), r.kv.Delete(ctx, "a")} {
		require.ErrorIs(t, err, jetstream.ErrInvalidJSAck)
		require.ErrorContains(t, err, `"AUDIT"`)
	}
}

func TestKVPurgeDeletesSparesABucketThatReplacedItsOwn(t *testing.T) {
	r, ctx := newKVRig(t), t.Context()
	allowRecreating(t, r.js)
	require.NoError(t, errors.Join(r.kv.Delete(ctx, "first"), r.kv.Delete(ctx, "k")))
	replace := sync.OnceFunc(func() {
		require.NoError(t, r.js.DeleteKeyValue(ctx, "b"))
		must(must(r.js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "b"})).PutString(ctx, "k", "live"))
	})
	js := must(jetstream.New(r.nc.Conn, jetstream.WithClientTrace(&jetstream.ClientTrace{ResponseReceived: func(subject string, _ []byte, _ hawser.Header) {
		if isPurge(subject) {
			replace()
		}
	}})))
	require.NoError(t, must(js.KeyValue(ctx, "b")).PurgeDeletes(ctx, jetstream.DeleteMarkersOlderThan(-1)))
	require.Equal(t, "live", string(must(r.kv.Get(ctx, "k")).Value()))
}

// Server 2.10 reads a purge up to sequence 1 as one without a bound.
func TestKVPurgeDeletesKeepsAYoungMarkerAtRevisionOne(t *testing.T) {
	r, ctx := newKVRig(t), t.Context()
	require.NoError(t, r.kv.Delete(ctx, "k"))
	require.NoError(t, r.kv.PurgeDeletes(ctx))
	require.Len(t, must(r.kv.History(ctx, "k")), 1)
}
