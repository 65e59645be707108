package jetstream_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

// These tests are about the put of one chunk, which leaves out the count and the read after the write.

func isProbe(f hawsertest.Frame) bool {
	return strings.HasPrefix(f.Subject, "$O.files.C.") && !isChunk(f)
}

// answer gets a reply to the proxied client ahead of any to later frames.
func (r *objectRig) answer(t *testing.T, f hawsertest.Frame, reply string) {
	assert.NoError(t, r.js.Conn().Publish(f.Reply, []byte(reply)))
	assert.NoError(t, r.js.Conn().Flush())
}

func ackOf(sequence uint64) string { return fmt.Sprintf(`{"stream":"OBJ_files","seq":%d}`, sequence) }

// A namesake without a domain that has had the same writes gives the very acks that the bucket would.
func TestASmallPutTrustsNoAckOfAnIdenticalNamesake(t *testing.T) {
	for name, c := range map[string]struct {
		lost         func(hawsertest.Frame) bool // by the bucket, and acknowledged by the namesake
		sequence     uint64
		answersProbe bool
		err          error
		want         string
	}{
		"of the info":                      {isInfo, 4, true, nil, "new"},
		"of the chunk":                     {isChunk, 3, true, jetstream.ErrObjectIncomplete, "old"},
		"of the chunk, as its only answer": {isChunk, 3, false, jetstream.ErrObjectIncomplete, "old"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newObjectRig(t)
			must(r.direct.PutString(t.Context(), "a", "old"))
			var answered atomic.Bool
			r.proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool {
				if isProbe(f) && c.answersProbe {
					r.answer(t, f, `{"error":{"code":400,"err_code":10060,"description":"expected stream does not match"}}`)
				}
				if !c.lost(f) || answered.Swap(true) {
					return true
				}
				r.answer(t, f, ackOf(c.sequence))
				return false
			})
			require.ErrorIs(t, errorOf(r.proxied.PutString(testkit.Context(t), "a", "new")), c.err)
			require.Equal(t, map[string]string{"a": c.want}, r.contents(t))
		})
	}
}

func TestASmallPutOutlastsAnotherWriteAheadOfItsInfo(t *testing.T) {
	for _, other := range []string{"a", "b"} {
		t.Run(other, func(t *testing.T) {
			t.Parallel()
			r := newObjectRig(t)
			write := sync.OnceFunc(func() { assert.NoError(t, errorOf(r.direct.PutString(t.Context(), other, "other"))) })
			r.proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool {
				if isInfo(f) {
					write()
				}
				return true
			})
			must(r.proxied.PutString(testkit.Context(t), "a", "ours"))
			want := map[string]string{other: "other"}
			want["a"] = "ours"
			require.Equal(t, want, r.contents(t))
		})
	}
}

func TestASmallPutFailsIfItsChunkIsGone(t *testing.T) {
	t.Parallel()
	r := newObjectRig(t)
	purging := jetstream.WithObjectProgress(t.Context(), func(_, _ uint64) { require.NoError(t, r.stream.Purge(t.Context())) })
	require.ErrorIs(t, errorOf(r.direct.PutString(purging, "a", "data")), jetstream.ErrObjectIncomplete)

	for bucket, edit := range map[string]func(*jetstream.StreamConfig){
		"interest": func(cfg *jetstream.StreamConfig) { cfg.Retention = jetstream.InterestPolicy },
		"transform": func(cfg *jetstream.StreamConfig) {
			cfg.SubjectTransform = &jetstream.SubjectTransformConfig{Source: "$O.transform.C.>", Destination: "elsewhere.>"}
		},
	} {
		cfg := r.stream.CachedInfo().Config
		cfg.Name = "OBJ_" + bucket
		cfg.Subjects = []string{"$O." + bucket + ".>"}
		edit(&cfg)
		must(r.js.CreateStream(t.Context(), cfg))
		require.ErrorIs(t, errorOf(must(r.js.ObjectStore(t.Context(), bucket)).PutString(t.Context(), "a", "data")), jetstream.ErrObjectIncomplete, bucket)
	}
}

func TestAPutIntoADeletedBucketSaysOnlyThat(t *testing.T) {
	t.Parallel()
	r := newObjectRig(t)
	require.NoError(t, r.js.DeleteObjectStore(t.Context(), "files"))
	for _, size := range []int{0, 1, 1 << 20} {
		require.Equal(t, jetstream.ErrStreamNotFound, errorOf(r.direct.PutBytes(t.Context(), "a", noise(1, size))))
	}
}

func TestSmallObjectsUnderNarrowPermissions(t *testing.T) {
	t.Parallel()
	server := hawsertest.NewServer(t, hawsertest.JetStream(), hawsertest.Config(`authorization { users: [
		{user: owner, password: p},
		{user: noInfo, password: p, permissions: {publish: {deny: "$JS.API.STREAM.INFO.>"}}},
		{user: noChunks, password: p, permissions: {publish: {deny: "$O.files.C.>"}}},
		{user: noReads, password: p, permissions: {publish: {deny: ["$JS.API.STREAM.MSG.GET.>", "$JS.API.DIRECT.>"]}}}] }`))
	open := func(user string) (jetstream.JetStream, jetstream.ObjectStore, *testkit.Client) {
		nc := testkit.Connect(t, server.URL(), hawser.UserInfo(user, "p"))
		js := must(jetstream.New(nc.Conn))
		return js, must(js.CreateObjectStore(t.Context(), filesBucket)), nc
	}
	owner, _, _ := open("owner")

	_, store, nc := open("noInfo")
	for _, data := range []string{"one", "two"} {
		must(store.PutString(t.Context(), "a", data))
		require.Equal(t, data, must(store.GetString(t.Context(), "a")))
	}
	require.Empty(t, nc.Finish(t))

	_, store, nc = open("noChunks")
	require.NoError(t, store.Delete(t.Context(), "a"))
	require.Empty(t, nc.Finish(t))

	_, store, _ = open("noReads")
	require.ErrorIs(t, errorOf(store.PutString(t.Context(), "a", "data")), hawser.ErrPermissionViolation)
	require.Empty(t, chunkSubjects(t, owner))
}

func TestASmallGetChecksItsChunkAndEndsAsALargeOne(t *testing.T) {
	t.Parallel()
	r := newObjectRig(t)
	info := must(r.direct.PutString(t.Context(), "a", "data"))
	must(r.js.Publish(t.Context(), "$O.files.C."+info.NUID, []byte("late")))
	require.Equal(t, "data", must(r.direct.GetString(t.Context(), "a")), "a stray chunk after the object's own")
	require.NoError(t, r.stream.Purge(t.Context(), jetstream.WithPurgeSubject("$O.files.C.>"), jetstream.WithPurgeKeep(1)))
	require.Equal(t, jetstream.ErrDigestMismatch, errorOf(r.direct.GetString(t.Context(), "a")))

	must(r.direct.PutString(t.Context(), "b", "data"))
	ctx, cancel := context.WithCancel(t.Context())
	result := must(r.direct.Get(ctx, "b"))
	cancel()
	require.Equal(t, context.Canceled, errorOf(result.Read(make([]byte, 4))))
}

// Neither server has a domain, and both buckets get every write, so their acks look alike.
func TestASmallPutIntoAFullBucketFailsBesideANamesakeWithRoom(t *testing.T) {
	t.Parallel()
	r, ctx := newLeafRigOf(t, "", ""), testkit.Context(t)
	must(r.hub.CreateObjectStore(ctx, jetstream.ObjectStoreConfig{Bucket: "files", Storage: jetstream.MemoryStorage}))
	store := must(r.leaf.CreateObjectStore(ctx, jetstream.ObjectStoreConfig{Bucket: "files", MaxBytes: 4 << 10}))
	r.settle(t)
	must(store.PutString(ctx, "a", "old"))
	require.Error(t, errorOf(store.PutBytes(ctx, "a", noise(1, 8<<10))))
	require.Equal(t, "old", must(store.GetString(ctx, "a")))
}

// A second copy would expect the sequence of the first, which a namesake that is one message ahead has too.
func TestAnInfoThatIsStoredLateIsNotSentAgain(t *testing.T) {
	t.Parallel()
	server, ctx := hawsertest.NewServer(t, hawsertest.Config("jetstream {domain: hub}")), testkit.Context(t)
	r := &objectRig{js: must(jetstream.New(testkit.Connect(t, server.URL()).Conn)), proxy: hawsertest.NewProxy(t, server.URL())}
	store := must(must(jetstream.New(testkit.Connect(t, r.proxy.URL()).Conn)).CreateObjectStore(ctx, filesBucket))
	var copies atomic.Int32
	var late *hawser.Msg
	r.proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool {
		switch {
		case isInfo(f) && copies.Add(1) == 1:
			late = &hawser.Msg{Subject: f.Subject, Header: must(hawser.DecodeHeadersMsg(f.Header)), Data: f.Data}
			r.answer(t, f, `{"error":{"code":400,"err_code":10071,"description":"wrong last sequence: 2"}}`)
			return false
		case late != nil && strings.Contains(f.Subject, "STREAM.INFO"):
			assert.NoError(t, errorOf(r.js.PublishMsg(ctx, late)))
			late = nil
		}
		return true
	})
	must(store.PutString(ctx, "a", "data"))
	require.EqualValues(t, 1, copies.Load())
	require.Equal(t, "data", must(store.GetString(ctx, "a")))
}

// A server takes a stream's state first, and then counts its subjects. A chunk can be stored in between.
func TestASmallPutExpectsNoSequenceFromBeforeItsChunk(t *testing.T) {
	t.Parallel()
	server, ctx := hawsertest.NewServer(t, hawsertest.Config("jetstream {domain: hub}")), testkit.Context(t)
	r := &objectRig{js: must(jetstream.New(testkit.Connect(t, server.URL()).Conn)), proxy: hawsertest.NewProxy(t, server.URL())}
	store := must(must(jetstream.New(testkit.Connect(t, r.proxy.URL()).Conn)).CreateObjectStore(ctx, filesBucket))
	var copies, looks atomic.Int32
	r.proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool {
		if isInfo(f) {
			copies.Add(1)
		}
		if !strings.Contains(f.Subject, "STREAM.INFO") || looks.Add(1) > 1 {
			return true
		}
		var info string
		for !strings.Contains(info, `"last_seq":1,`) {
			info = string(must(r.js.Conn().RequestWithContext(ctx, f.Subject, f.Data)).Data)
		}
		r.answer(t, f, strings.Replace(info, `"last_seq":1,`, `"last_seq":0,`, 1))
		return false
	})
	must(store.PutString(ctx, "a", "data"))
	require.EqualValues(t, 1, copies.Load())
	require.EqualValues(t, 1, looks.Load())
}
