package jetstream_test

import (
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

// awaitMirrorAnswer waits until a direct get on the bucket "b" is answered by its mirror "m".
func awaitMirrorAnswer(t *testing.T, js jetstream.JetStream, sequence uint64) {
	t.Helper()
	origin := must(js.Stream(t.Context(), "KV_b"))
	testkit.Eventually(t, "the mirror answers for its origin", func() bool {
		m, err := origin.GetMsg(t.Context(), sequence)
		return err == nil && m.Header.Get(jetstream.StreamHeader) == "KV_m"
	})
}

func TestKVMirrorHidesNoKeyOfItsOrigin(t *testing.T) {
	for name, cfg := range map[string]jetstream.KeyValueConfig{
		"filter": {Mirror: &jetstream.StreamSource{FilterSubject: "$KV.b.eu"}},
		"rename": {Mirror: &jetstream.StreamSource{SubjectTransforms: []jetstream.SubjectTransformConfig{{Source: "$KV.b.>", Destination: "$KV.m.>"}}}},
		"start":  {Mirror: &jetstream.StreamSource{OptStartSeq: 3}},
		"limits": {Mirror: &jetstream.StreamSource{}, History: 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			js, _ := start(t)
			ctx := t.Context()
			kv := must(js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "b", History: 2}))
			for _, key := range []string{"us", "us", "eu"} {
				must(kv.PutString(ctx, key, "v"))
			}
			cfg.Bucket, cfg.Mirror.Name = "m", "b"
			must(js.CreateKeyValue(ctx, cfg))
			awaitMirrorAnswer(t, js, 3)
			for range 40 {
				require.NoError(t, errorOf(kv.Get(ctx, "us")))
				require.NoError(t, errorOf(kv.GetRevision(ctx, "us", 1)))
				require.Equal(t, jetstream.ErrKeyNotFound, errorOf(kv.Get(ctx, "none")))
			}
		})
	}
}

func TestKVMirrorRevivesNoExpiredKey(t *testing.T) {
	t.Parallel()
	js, _ := start(t)
	ctx := t.Context()
	kv := must(js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "b"}))
	must(kv.PutString(ctx, "k", "v"))
	mirror := must(js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "m", Mirror: &jetstream.StreamSource{Name: "b"}}))
	awaitMirrorAnswer(t, js, 1)
	kv = must(js.UpdateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "b", TTL: 200 * time.Millisecond}))
	testkit.Eventually(t, "the key expires", func() bool { return must(kv.Status(ctx)).Values() == 0 })
	for range 40 {
		require.Equal(t, jetstream.ErrKeyNotFound, errorOf(kv.Get(ctx, "k")))
	}
	require.NoError(t, errorOf(mirror.Get(ctx, "k")))
}

func TestKVMissesReachAClustersLeaderOnlyBesideAMirror(t *testing.T) {
	t.Parallel()
	cluster, ctx := hawsertest.NewCluster(t, 3, hawsertest.JetStream()), testkit.Context(t)
	var asked atomic.Int32
	js := must(jetstream.New(connect(t, cluster.URL()), jetstream.WithClientTrace(&jetstream.ClientTrace{RequestSent: func(subject string, _ []byte) {
		if strings.Contains(subject, "MSG.GET") {
			asked.Add(1)
		}
	}})))
	kv := must(js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "b"}))
	testkit.Eventually(t, "the bucket answers", func() bool { return errorOf(kv.Get(ctx, "none")) == jetstream.ErrKeyNotFound })
	require.Zero(t, asked.Load())

	must(kv.PutString(ctx, "us", "v"))
	must(kv.PutString(ctx, "eu", "v"))
	must(js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "m", Mirror: &jetstream.StreamSource{Name: "b", FilterSubject: "$KV.b.eu"}}))
	testkit.Eventually(t, "the mirror is noticed", func() bool { return errorOf(kv.Get(ctx, "none")) != nil && asked.Load() > 0 })
	var handles []jetstream.KeyValue
	for _, server := range cluster.Servers() { // each prefers its own responder
		handles = append(handles, must(must(jetstream.New(connect(t, server.URL()))).KeyValue(ctx, "b")))
	}
	testkit.Eventually(t, "the mirror answers for its origin", func() bool {
		for _, server := range cluster.Servers() {
			nc := connect(t, server.URL())
			reply := must(nc.RequestWithContext(ctx, "$JS.API.DIRECT.GET.KV_b.$KV.b.eu", nil))
			nc.Close()
			if reply.Header.Get(jetstream.StreamHeader) == "KV_m" {
				return true
			}
		}
		return false
	})
	for i := range 90 {
		require.NoError(t, errorOf(handles[i%3].Get(ctx, "us")))
	}
}

func TestKVMissStandsForAUserWhoMayNotAskTheLeader(t *testing.T) {
	t.Parallel()
	server := hawsertest.NewServer(t, hawsertest.JetStream(), hawsertest.Config(
		`authorization { users: [{user: u, password: p, permissions: {publish: {deny: "$JS.API.STREAM.MSG.GET.>"}}}] }`))
	nc := testkit.Connect(t, server.URL(), hawser.UserInfo("u", "p"))
	kv := must(must(jetstream.New(nc.Conn)).CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "b"}))
	before := nc.Stats().OutMsgs
	for range 3 {
		require.Equal(t, jetstream.ErrKeyNotFound, errorOf(kv.Get(t.Context(), "k")))
	}
	require.EqualValues(t, 3+1, nc.Stats().OutMsgs-before, "the leader is asked only once")
	require.NoError(t, kv.Delete(t.Context(), "k"))
	require.NoError(t, kv.PurgeDeletes(t.Context(), jetstream.DeleteMarkersOlderThan(-1)))
	require.Zero(t, must(kv.Status(t.Context())).Values())
	require.Empty(t, nc.Finish(t))
}

func TestKVPartialMirrorOfAnotherDomainIsNotDirect(t *testing.T) {
	t.Parallel()
	r, ctx := newLeafRig(t), t.Context()
	must(r.hub.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "b"}))
	stored := func(bucket string) jetstream.StreamConfig {
		return must(r.leaf.Stream(ctx, "KV_"+bucket)).CachedInfo().Config
	}
	whole := jetstream.KeyValueConfig{Bucket: "whole", Mirror: &jetstream.StreamSource{Name: "b", Domain: "hub"}}
	must(r.leaf.CreateKeyValue(ctx, whole))
	require.True(t, stored("whole").MirrorDirect)

	part := jetstream.KeyValueConfig{Bucket: "part", Mirror: &jetstream.StreamSource{Name: "b", Domain: "hub", FilterSubject: "$KV.b.eu"}}
	must(r.leaf.CreateKeyValue(ctx, part))
	earlier := stored("part")
	require.False(t, earlier.MirrorDirect)

	earlier.MirrorDirect = true // as nats.go makes it
	must(r.leaf.UpdateStream(ctx, earlier))
	must(r.leaf.CreateKeyValue(ctx, part))
	require.True(t, stored("part").MirrorDirect)
	must(r.leaf.CreateOrUpdateKeyValue(ctx, part))
	require.False(t, stored("part").MirrorDirect)

	part.History = 2
	require.ErrorIs(t, errorOf(r.leaf.CreateKeyValue(ctx, part)), jetstream.ErrBucketExists)
}

func TestKVWritesDoNotReachANamesake(t *testing.T) {
	t.Parallel()
	r, ctx, cfg := newLeafRig(t), t.Context(), jetstream.KeyValueConfig{Bucket: "b"}
	buckets := []jetstream.KeyValue{must(r.hubFromLeaf.CreateKeyValue(ctx, cfg)), must(r.leaf.CreateKeyValue(ctx, cfg))}
	r.settle(t)
	for i, kv := range buckets {
		require.NoError(t, kv.Purge(ctx, "k"))
		must(kv.Update(ctx, "k", fmt.Append(nil, i), must(kv.Create(ctx, "k", nil))))
	}
	r.settle(t)
	for i, kv := range buckets {
		entry := must(kv.Get(ctx, "k"))
		require.Equal(t, fmt.Sprint(i), string(entry.Value()))
		require.EqualValues(t, 3, entry.Revision())
	}
}

func TestAMirrorTakesWritesOnceItIsPromoted(t *testing.T) {
	js, server := start(t)
	if !server.AtLeast("2.12") {
		t.Skip("promoting a mirror needs server 2.12")
	}
	ctx := t.Context()
	must(js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "origin"}))
	mirror := must(js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "copy", Mirror: &jetstream.StreamSource{Name: "origin"}}))
	require.NoError(t, js.DeleteKeyValue(ctx, "origin"))
	cfg := must(js.Stream(ctx, "KV_copy")).CachedInfo().Config
	cfg.Mirror = nil
	cfg.MirrorDirect = false
	cfg.Subjects = []string{"$KV.origin.>"}
	must(js.UpdateStream(ctx, cfg))

	must(mirror.PutString(ctx, "key", "value"))
	require.Equal(t, "value", string(must(mirror.Get(ctx, "key")).Value()))
}
