package jetstream_test

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

// objectRig is the bucket "files", reached directly and through a proxy.
type objectRig struct {
	js      jetstream.JetStream
	server  *hawsertest.Server
	proxy   *hawsertest.Proxy
	direct  jetstream.ObjectStore
	proxied jetstream.ObjectStore
	stream  jetstream.Stream
}

func newObjectRig(t *testing.T, proxied ...jetstream.JetStreamOpt) *objectRig {
	t.Helper()
	r := new(objectRig)
	r.js, r.server = start(t)
	r.direct = must(r.js.CreateObjectStore(t.Context(), jetstream.ObjectStoreConfig{Bucket: "files"}))
	r.stream = must(r.js.Stream(t.Context(), "OBJ_files"))
	r.proxy = hawsertest.NewProxy(t, r.server.URL())
	js := must(jetstream.New(testkit.Connect(t, r.proxy.URL()).Conn, proxied...))
	r.proxied = must(js.ObjectStore(testkit.Context(t), "files"))
	return r
}

// requireOnlyChunksOf checks that the bucket holds the chunks of these versions and no others.
func (r *objectRig) requireOnlyChunksOf(t *testing.T, infos ...*jetstream.ObjectInfo) {
	t.Helper()
	held := must(r.stream.Info(t.Context(), jetstream.WithSubjectFilter("$O.files.C.>"))).State.Subjects
	require.Len(t, held, len(infos))
	for _, info := range infos {
		require.EqualValues(t, info.Chunks, held["$O.files.C."+info.NUID])
	}
}

// forge stores an info as any writer could.
func (r *objectRig) forge(t *testing.T, info jetstream.ObjectInfo) {
	t.Helper()
	must(r.js.Publish(t.Context(), "$O.files.M."+base64.URLEncoding.EncodeToString([]byte(info.Name)), must(json.Marshal(info))))
}

func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	must(rand.NewChaCha8([32]byte{seed}).Read(data))
	return data
}

func inChunksOf(size uint32, name string) jetstream.ObjectMeta {
	return jetstream.ObjectMeta{Name: name, Opts: &jetstream.ObjectMetaOptions{ChunkSize: size}}
}

func TestObjectsOfEverySizeRoundTripWithProgress(t *testing.T) {
	t.Parallel()
	r := newObjectRig(t)
	const chunk = 128 << 10
	for _, size := range []int{0, 1, chunk - 1, chunk, chunk + 1, 40 * chunk} {
		var steps []uint64
		ctx := jetstream.WithObjectProgress(t.Context(), func(done, total uint64) {
			require.EqualValues(t, size, total)
			steps = append(steps, done)
		})
		var want []uint64
		for done := 0; done < size; done += chunk {
			want = append(want, uint64(min(done+chunk, size)))
		}
		data := noise(1, size)
		info := must(r.direct.PutBytes(ctx, "a *.> é", data))
		require.Equal(t, want, steps)
		require.Len(t, want, int(info.Chunks))

		steps = nil
		require.True(t, bytes.Equal(data, must(r.direct.GetBytes(ctx, "a *.> é"))))
		require.Equal(t, want, steps)
	}
	data := noise(2, 3<<20)
	info := must(r.direct.Put(t.Context(), inChunksOf(1<<31, "a *.> é"), bytes.NewReader(data)))
	require.EqualValues(t, 3, info.Chunks, "chunks are cut to max_payload")
	require.True(t, bytes.Equal(data, must(r.direct.GetBytes(t.Context(), info.Name))))
	r.requireOnlyChunksOf(t, info)
}

func TestBadObjectNamesFailAtTheCall(t *testing.T) {
	t.Parallel()
	r, ctx := newObjectRig(t), t.Context()
	sent := r.js.Conn().Stats().OutMsgs
	for _, bucket := range []string{"", "a.b", "*", "a b", strings.Repeat("a", 252)} {
		require.Equal(t, jetstream.ErrInvalidStoreName, errorOf(r.js.ObjectStore(ctx, bucket)))
		require.Equal(t, jetstream.ErrInvalidStoreName, errorOf(r.js.CreateObjectStore(ctx, jetstream.ObjectStoreConfig{Bucket: bucket})))
		require.Equal(t, jetstream.ErrInvalidStoreName, r.js.DeleteObjectStore(ctx, bucket))
	}
	require.Equal(t, jetstream.ErrBadObjectMeta, errorOf(r.direct.PutString(ctx, "", "x")))
	require.ErrorIs(t, errorOf(r.direct.PutString(ctx, "\xff", "x")), jetstream.ErrBadObjectMeta)
	require.Equal(t, jetstream.ErrNameRequired, errorOf(r.direct.Get(ctx, "")))
	require.Equal(t, jetstream.ErrNameRequired, r.direct.Delete(ctx, ""))
	require.Equal(t, sent, r.js.Conn().Stats().OutMsgs)

	require.ErrorIs(t, errorOf(r.direct.PutString(ctx, strings.Repeat("a", 4000), "x")), hawser.ErrMaxControlLine)
	r.requireOnlyChunksOf(t)
}

func TestAnObjectInfoIsNotTrusted(t *testing.T) {
	t.Parallel()
	r, ctx := newObjectRig(t), t.Context()
	good := must(r.direct.Put(ctx, inChunksOf(2, "good"), strings.NewReader("abcdef")))
	forge := func(change func(*jetstream.ObjectInfo)) {
		info := *good
		info.Name = "bad"
		change(&info)
		r.forge(t, info)
	}
	for _, nuid := range []string{">", "*", "", "a b"} {
		forge(func(i *jetstream.ObjectInfo) { i.NUID = nuid })
		require.ErrorIs(t, errorOf(r.direct.Get(ctx, "bad")), jetstream.ErrBadObjectMeta)
		require.NoError(t, r.direct.Delete(ctx, "bad"))
		forge(func(i *jetstream.ObjectInfo) { i.NUID = nuid })
		must(r.direct.PutString(ctx, "bad", ""))
		r.requireOnlyChunksOf(t, good)
	}
	for _, c := range []struct {
		change func(*jetstream.ObjectInfo)
		want   error
	}{
		{func(i *jetstream.ObjectInfo) { i.Size = 1 << 62 }, jetstream.ErrDigestMismatch},
		{func(i *jetstream.ObjectInfo) { i.Size = 1 }, jetstream.ErrDigestMismatch},
		{func(i *jetstream.ObjectInfo) { i.Chunks = 2 }, jetstream.ErrDigestMismatch},
		{func(i *jetstream.ObjectInfo) { i.Chunks = 4 }, jetstream.ErrDigestMismatch},
		{func(i *jetstream.ObjectInfo) { i.Chunks = 0 }, jetstream.ErrBadObjectMeta},
		{func(i *jetstream.ObjectInfo) { i.Digest = "SHA-256=YQ==" }, jetstream.ErrDigestMismatch},
		{func(i *jetstream.ObjectInfo) { i.Digest = "" }, jetstream.ErrInvalidDigestFormat},
		{func(i *jetstream.ObjectInfo) {
			i.Opts = &jetstream.ObjectMetaOptions{Link: &jetstream.ObjectLink{Bucket: "files", Name: "bad"}}
		}, jetstream.ErrBadObjectMeta},
		{func(i *jetstream.ObjectInfo) {
			i.Opts = &jetstream.ObjectMetaOptions{Link: &jetstream.ObjectLink{Bucket: ">", Name: "good"}}
		}, jetstream.ErrInvalidStoreName},
	} {
		forge(c.change)
		require.ErrorIs(t, errorOf(r.direct.GetBytes(ctx, "bad")), c.want)
	}

	must(r.js.Publish(ctx, "$O.files.M.YmFk", []byte("no JSON")))
	require.Equal(t, jetstream.ErrBadObjectMeta, errorOf(r.direct.GetInfo(ctx, "bad")))
	require.Len(t, must(r.proxied.List(ctx)), 1)
	must(r.direct.PutString(ctx, "bad", "mended"))
	require.Equal(t, "mended", must(r.direct.GetString(ctx, "bad")))
}

func TestGetFileReplacesAFileOnlyWithVerifiedData(t *testing.T) {
	t.Parallel()
	r, ctx, dir := newObjectRig(t), t.Context(), t.TempDir()
	path := filepath.Join(dir, "file")
	require.NoError(t, os.WriteFile(path, noise(1, 300<<10), 0o640))
	mode := must(os.Stat(path)).Mode()
	info := must(r.direct.PutFile(ctx, path))
	require.NoError(t, os.WriteFile(path, []byte("old"), 0o640))

	corrupt := *info
	corrupt.Name, corrupt.Digest = "corrupt", "SHA-256=YQ=="
	r.forge(t, corrupt)
	require.Equal(t, jetstream.ErrDigestMismatch, r.direct.GetFile(ctx, "corrupt", path))
	require.Equal(t, jetstream.ErrObjectNotFound, r.direct.GetFile(ctx, "missing", path))
	require.Equal(t, "old", string(must(os.ReadFile(path))))
	require.Len(t, must(os.ReadDir(dir)), 1)

	require.NoError(t, r.direct.GetFile(ctx, path, path))
	require.Equal(t, noise(1, 300<<10), must(os.ReadFile(path)))
	require.Equal(t, mode, must(os.Stat(path)).Mode())
}

func TestObjectWatchSurvivesARestart(t *testing.T) {
	t.Parallel()
	r, ctx := newObjectRig(t), testkit.Context(t)
	must(r.direct.PutString(ctx, "a", "1"))
	w := must(r.proxied.Watch(ctx, jetstream.MetaOnly()))
	require.Equal(t, must(r.direct.GetInfo(ctx, "a")), testkit.Receive(t, w.Updates()))
	require.Nil(t, testkit.Receive(t, w.Updates()))

	require.NoError(t, r.server.Restart())
	testkit.Eventually(t, "a reconnect", func() bool { return r.js.Conn().Stats().Reconnects > 0 })
	require.NoError(t, r.direct.Delete(ctx, "a"))
	require.True(t, testkit.Receive(t, w.Updates()).Deleted)
	require.NoError(t, w.Stop())
	require.NoError(t, jetstream.WatchErr(w))
	r.requireOnlyChunksOf(t)
}

func TestObjectsNeedOnlyDirectGets(t *testing.T) {
	t.Parallel()
	server := hawsertest.NewServer(t, hawsertest.JetStream(), hawsertest.Config(
		`authorization { users: [{user: u, password: p, permissions: {publish: {deny: "$JS.API.STREAM.MSG.GET.>"}}}] }`))
	js := must(jetstream.New(testkit.Connect(t, server.URL(), hawser.UserInfo("u", "p")).Conn))
	store := must(js.CreateObjectStore(t.Context(), jetstream.ObjectStoreConfig{Bucket: "files"}))
	must(store.PutString(t.Context(), "a", "data"))
	require.Equal(t, "data", must(store.GetString(t.Context(), "a")))
}

func TestAnObjectReadEndsWithCloseOrItsContext(t *testing.T) {
	t.Parallel()
	r := newObjectRig(t)
	must(r.direct.PutBytes(t.Context(), "a", noise(1, 1<<20)))
	ctx, cancel := context.WithCancel(t.Context())
	cancelled, closed := must(r.direct.Get(ctx, "a")), must(r.direct.Get(t.Context(), "a"))
	cancel()
	require.NoError(t, closed.Close())
	r.awaitNoConsumers(t)
	require.Equal(t, context.Canceled, errorOf(io.ReadAll(cancelled)))
	require.Equal(t, context.Canceled, cancelled.Error())
	require.Equal(t, io.ErrClosedPipe, errorOf(io.ReadAll(closed)))
	require.NoError(t, closed.Error())
}

func (r *objectRig) awaitNoConsumers(t *testing.T) {
	t.Helper()
	testkit.Eventually(t, "no consumers", func() bool { return must(r.stream.Info(t.Context())).State.Consumers == 0 })
}

// An errgroup gives its context the first error as the cause, which may be any.
func TestAContextsCauseDoesNotPassForTheEndOfAnObject(t *testing.T) {
	t.Parallel()
	r := newObjectRig(t)
	must(r.direct.PutBytes(t.Context(), "a", noise(1, 1<<20)))
	path := filepath.Join(t.TempDir(), "file")
	for _, cause := range []error{io.EOF, io.ErrClosedPipe} {
		ctx, cancel := context.WithCancelCause(t.Context())
		ctx = jetstream.WithObjectProgress(ctx, func(_, _ uint64) { cancel(cause) })
		result := must(r.direct.Get(ctx, "a"))
		require.Equal(t, context.Canceled, r.direct.GetFile(ctx, "a", path))
		require.NoFileExists(t, path)
		require.Equal(t, context.Canceled, result.Error())
	}
}

func TestARefusedReadGivesTheServersError(t *testing.T) {
	t.Parallel()
	r := newObjectRig(t)
	limited := r.stream.CachedInfo().Config
	limited.Name = "OBJ_limited"
	limited.Subjects = []string{"$O.limited.>"}
	limited.MaxConsumers = 1
	must(must(r.js.CreateStream(t.Context(), limited)).CreateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: "only"}))
	store := must(r.js.ObjectStore(t.Context(), "limited"))
	must(store.Put(t.Context(), inChunksOf(2, "a"), strings.NewReader("data")))
	requireCode(t, jetstream.JSErrCodeMaximumConsumersLimit, errorOf(store.Get(t.Context(), "a")))
}
