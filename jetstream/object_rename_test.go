package jetstream_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

func isPurge(subject string) bool { return strings.Contains(subject, "STREAM.PURGE") }

// contents reads every object that the bucket lists.
func (r *objectRig) contents(t *testing.T) map[string]string {
	t.Helper()
	all := map[string]string{}
	infos, err := r.direct.List(t.Context())
	if err != jetstream.ErrNoObjectsFound {
		require.NoError(t, err)
	}
	versions := map[string]*jetstream.ObjectInfo{}
	for _, info := range infos {
		versions[info.NUID] = info
		all[info.Name], err = r.direct.GetString(t.Context(), info.Name)
		require.NoError(t, err, info.Name)
	}
	r.requireOnlyChunksOf(t, slices.Collect(maps.Values(versions))...)
	return all
}

func TestARenameYieldsToAWriteBetweenItsSteps(t *testing.T) {
	for name, c := range map[string]struct {
		rival func(*testing.T, jetstream.ObjectStore) error
		err   error
		want  map[string]string
	}{
		"put": {
			func(t *testing.T, s jetstream.ObjectStore) error {
				return errorOf(s.PutString(t.Context(), "a", "new"))
			},
			nil, map[string]string{"b": "new"},
		},
		"update": {
			func(t *testing.T, s jetstream.ObjectStore) error {
				return s.UpdateMeta(t.Context(), "a", jetstream.ObjectMeta{Name: "a", Description: "d"})
			},
			nil, map[string]string{"b": "old"},
		},
		"delete": {
			func(t *testing.T, s jetstream.ObjectStore) error { return s.Delete(t.Context(), "a") },
			jetstream.ErrUpdateMetaDeleted, map[string]string{},
		},
		"rename": {
			func(t *testing.T, s jetstream.ObjectStore) error {
				return s.UpdateMeta(t.Context(), "a", jetstream.ObjectMeta{Name: "c"})
			},
			jetstream.ErrUpdateMetaDeleted, map[string]string{"c": "old"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var r *objectRig
			var once sync.Once
			r = newObjectRig(t, jetstream.WithClientTrace(&jetstream.ClientTrace{RequestSent: func(subject string, _ []byte) {
				if isPurge(subject) {
					once.Do(func() { require.NoError(t, c.rival(t, r.direct)) })
				}
			}}))
			must(r.direct.PutString(t.Context(), "a", "old"))
			require.Equal(t, c.err, r.proxied.UpdateMeta(testkit.Context(t), "a", jetstream.ObjectMeta{Name: "b"}))
			require.Equal(t, c.want, r.contents(t))
		})
	}
}

// The purge that is sent again finds nothing, which must not be taken for a rival's work.
func TestARenameSurvivesTheLossOfItsLastReply(t *testing.T) {
	t.Parallel()
	r := newObjectRig(t)
	must(r.direct.PutString(t.Context(), "a", "data"))
	lost := r.proxy.DropNext(hawsertest.ToClient, func(f hawsertest.Frame) bool {
		if !strings.Contains(string(f.Data), "stream_purge_response") {
			return false
		}
		r.proxy.Cut()
		return true
	})
	require.NoError(t, r.proxied.UpdateMeta(t.Context(), "a", jetstream.ObjectMeta{Name: "b"}))
	testkit.Receive(t, lost)
	require.Equal(t, map[string]string{"b": "data"}, r.contents(t))
}

func TestAHalfDoneRenameSaysSo(t *testing.T) {
	t.Parallel()
	server := hawsertest.NewServer(t, hawsertest.JetStream(), hawsertest.Config(
		`authorization { users: [{user: u, password: p, permissions: {publish: {deny: "$JS.API.STREAM.PURGE.>"}}}] }`))
	js := must(jetstream.New(testkit.Connect(t, server.URL(), hawser.UserInfo("u", "p")).Conn))
	store := must(js.CreateObjectStore(t.Context(), jetstream.ObjectStoreConfig{Bucket: "files"}))
	must(store.PutString(t.Context(), "a", "data"))
	err := store.UpdateMeta(t.Context(), "a", jetstream.ObjectMeta{Name: "b"})
	require.ErrorIs(t, err, hawser.ErrPermissionViolation)
	require.ErrorContains(t, err, `"a" and "b" may share`)
}

// A rename goes by the count in a purge's reply, which each kind of store makes in its own way.
func TestARenameWorksOnEveryKindOfBucket(t *testing.T) {
	t.Parallel()
	cluster, ctx := hawsertest.NewCluster(t, 3, hawsertest.JetStream()), testkit.Context(t)
	js := must(jetstream.New(testkit.Connect(t, cluster.URL()).Conn))
	for _, storage := range []jetstream.StorageType{jetstream.FileStorage, jetstream.MemoryStorage} {
		for _, replicas := range []int{1, 3} {
			bucket := fmt.Sprintf("%v-%d", storage, replicas)
			store := must(js.CreateObjectStore(ctx, jetstream.ObjectStoreConfig{Bucket: bucket, Storage: storage, Replicas: replicas}))
			for _, data := range []string{"", "data"} { // the info of the first is sequence 1
				must(store.PutString(ctx, "a", data))
				for _, names := range [][2]string{{"a", "b"}, {"b", "a"}, {"a", "c"}} {
					require.NoError(t, store.UpdateMeta(ctx, names[0], jetstream.ObjectMeta{Name: names[1]}), bucket)
					require.Equal(t, jetstream.ErrObjectNotFound, errorOf(store.GetInfo(ctx, names[0])), bucket)
					require.EqualValues(t, len(data), must(store.GetInfo(ctx, names[1])).Size, bucket)
				}
				require.NoError(t, store.Delete(ctx, "c"))
			}
		}
	}
}

// cutRename leaves both names, as a client that dies before the last step does.
func (r *objectRig) cutRename(t *testing.T, from, to string) {
	t.Helper()
	nc := connect(t, r.server.URL())
	js := must(jetstream.New(nc, jetstream.WithClientTrace(&jetstream.ClientTrace{RequestSent: func(subject string, _ []byte) {
		if isPurge(subject) {
			nc.Close()
		}
	}})))
	err := must(js.ObjectStore(t.Context(), "files")).UpdateMeta(t.Context(), from, jetstream.ObjectMeta{Name: to})
	require.ErrorContains(t, err, "half done")
}

func TestNamesThatARenameLeftKeepTheirDataToTheLast(t *testing.T) {
	t.Parallel()
	r, ctx := newObjectRig(t), t.Context()
	for _, script := range []string{
		"delete a, delete a, delete b",
		"delete b, delete b, delete a",
		"put a, put b",
		"put b, put a",
		"describe a, describe b, delete a",
		"describe a, describe b, delete b",
		"rename b c, delete a, delete c",
		"rename a c, put b, delete c",
		"delete a, rename b c, delete a, delete c",
		"cut b c, delete b, delete a, delete c",
		"cut a c, delete a, put c, delete b",
	} {
		require.NoError(t, r.stream.Purge(ctx))
		must(r.direct.PutString(ctx, "a", "data"))
		r.cutRename(t, "a", "b")
		want := map[string]string{"a": "data", "b": "data"}
		for line := range strings.SplitSeq(script, ", ") {
			switch words := strings.Fields(line); words[0] {
			case "delete":
				require.NoError(t, r.direct.Delete(ctx, words[1]))
				delete(want, words[1])
			case "put":
				must(r.direct.PutString(ctx, words[1], line))
				want[words[1]] = line
			case "describe":
				require.NoError(t, r.direct.UpdateMeta(ctx, words[1], jetstream.ObjectMeta{Name: words[1], Description: "d"}))
			case "rename":
				require.NoError(t, r.direct.UpdateMeta(ctx, words[1], jetstream.ObjectMeta{Name: words[2]}))
				want[words[2]] = want[words[1]]
				delete(want, words[1])
			case "cut":
				r.cutRename(t, words[1], words[2])
				want[words[2]] = want[words[1]]
			}
			require.Equal(t, want, r.contents(t), "%s: after %s", script, line)
		}
	}
}
