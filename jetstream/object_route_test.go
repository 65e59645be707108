package jetstream_test

import (
	"bytes"
	"context"
	"fmt"
	"regexp"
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

// leafRig is a hub and a leaf node, each with JetStream in a domain of that name.
type leafRig struct {
	hubConn, leafConn *testkit.Client
	hub, leaf         jetstream.JetStream
	hubFromLeaf       jetstream.JetStream
}

func newLeafRig(t *testing.T) *leafRig {
	t.Helper()
	return newLeafRigOf(t, "domain: hub", "domain: leaf")
}

// newLeafRigOf takes the content of each server's jetstream block.
func newLeafRigOf(t *testing.T, hubSettings, leafSettings string) *leafRig {
	t.Helper()
	hub := hawsertest.NewServer(t, hawsertest.Config("jetstream {"+hubSettings+"}\nleafnodes {host: 127.0.0.1, port: -1}"))
	var addr []string
	testkit.Eventually(t, "the hub listens", func() bool {
		addr = regexp.MustCompile(`leafnode connections on (\S+)`).FindStringSubmatch(hub.Log())
		return addr != nil
	})
	leaf := hawsertest.NewServer(t, hawsertest.Config(fmt.Sprintf("jetstream {%s}\nleafnodes {remotes: [{url: %q}]}", leafSettings, "nats://"+addr[1])))
	r := &leafRig{hubConn: testkit.Connect(t, hub.URL()), leafConn: testkit.Connect(t, leaf.URL())}
	r.hub, r.leaf = must(jetstream.New(r.hubConn.Conn)), must(jetstream.New(r.leafConn.Conn))
	r.hubFromLeaf = must(jetstream.NewWithDomain(r.leafConn.Conn, "hub"))
	r.settle(t)
	return r
}

// settle waits until each server knows what the other listens to.
func (r *leafRig) settle(t *testing.T) {
	t.Helper()
	for from, to := range map[*testkit.Client]*testkit.Client{r.hubConn: r.leafConn, r.leafConn: r.hubConn} {
		subject := hawser.NewInbox()
		to.Echo(t, subject)
		testkit.Eventually(t, "a request crosses the link", func() bool { return errorOf(from.Request(subject, nil, time.Second)) == nil })
	}
}

var filesBucket = jetstream.ObjectStoreConfig{Bucket: "files"}

// useEveryWrite leaves the bucket without an object.
func useEveryWrite(t *testing.T, store jetstream.ObjectStore) {
	t.Helper()
	ctx, data := testkit.Context(t), noise(1, 20<<10)
	must(store.PutString(ctx, "x", "old"))
	info := must(store.Put(ctx, inChunksOf(1<<10, "x"), bytes.NewReader(data)))
	must(store.AddLink(ctx, "link", info))
	require.Equal(t, data, must(store.GetBytes(ctx, "link")))
	require.NoError(t, store.UpdateMeta(ctx, "x", jetstream.ObjectMeta{Name: "y"}))
	require.Equal(t, data, must(store.GetBytes(ctx, "y")))
	require.NoError(t, store.Delete(ctx, "y"))
	require.NoError(t, store.Delete(ctx, "link"))
	require.Equal(t, jetstream.ErrNoObjectsFound, errorOf(store.List(ctx)))
}

func chunkSubjects(t *testing.T, js jetstream.JetStream) map[string]uint64 {
	return must(must(js.Stream(t.Context(), "OBJ_files")).Info(t.Context(), jetstream.WithSubjectFilter("$O.files.C.>"))).State.Subjects
}

func TestObjectWritesReachAnotherDomain(t *testing.T) {
	t.Parallel()
	r := newLeafRig(t)
	store := must(r.hubFromLeaf.CreateObjectStore(t.Context(), filesBucket))
	r.settle(t)
	useEveryWrite(t, store)
	require.Empty(t, chunkSubjects(t, r.hub))
	require.Empty(t, r.leafConn.Finish(t))
}

func TestObjectWritesReachAnotherAccount(t *testing.T) {
	for name, to := range map[string]string{"behind the prefix": "FAR.API.$O.>", "as they are": "$O.>"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := hawsertest.NewServer(t, hawsertest.JetStream(), hawsertest.Config(fmt.Sprintf(`accounts {
				A {jetstream: enabled, users: [{user: a, password: p}], exports: [
					{service: "$JS.API.>", response_type: stream}, {service: "$O.>"}, {service: "$JS.FC.>"}, {stream: "far.>"}]}
				B {jetstream: enabled, users: [{user: b, password: p}], imports: [
					{service: {account: A, subject: "$JS.API.>"}, to: "FAR.API.>"}, {service: {account: A, subject: "$O.>"}, to: %q},
					{service: {account: A, subject: "$JS.FC.>"}}, {stream: {account: A, subject: "far.>"}}]}}`, to)))
			owner := must(jetstream.New(testkit.Connect(t, server.URL(), hawser.UserInfo("a", "p")).Conn))
			must(owner.CreateObjectStore(t.Context(), filesBucket))
			nc := testkit.Connect(t, server.URL(), hawser.UserInfo("b", "p"), hawser.CustomInboxPrefix("far"))
			if to != "$O.>" {
				local := must(jetstream.New(nc.Conn))
				must(local.CreateObjectStore(t.Context(), filesBucket))
				defer func() { require.Zero(t, must(local.Stream(t.Context(), "OBJ_files")).CachedInfo().State.LastSeq) }()
			}
			useEveryWrite(t, must(must(jetstream.NewWithAPIPrefix(nc.Conn, "FAR.API")).ObjectStore(t.Context(), "files")))
			require.Empty(t, chunkSubjects(t, owner))
			require.Empty(t, nc.Reports.All())
		})
	}
}

// The nearer bucket mostly answers first, so the second case gets hardly an ack of its own.
func TestObjectWritesBesideANamesake(t *testing.T) {
	for _, name := range []string{"far namesake", "near namesake", "near namesake that refuses"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, ctx := newLeafRig(t), testkit.Context(t)
			ours, theirs := r.hubFromLeaf, r.leaf
			if name == "far namesake" {
				ours, theirs = r.leaf, r.hub
			}
			namesake := must(theirs.CreateObjectStore(ctx, filesBucket))
			must(namesake.PutString(ctx, "a", "theirs")) // at the sequence that our first put will have
			if strings.HasSuffix(name, "refuses") {
				require.NoError(t, namesake.Seal(ctx))
			}
			store := must(ours.CreateObjectStore(ctx, filesBucket))
			r.settle(t)

			for i := range 20 {
				fresh := must(ours.ObjectStore(ctx, "files")) // which has heard of no namesake
				must(fresh.PutString(ctx, "a", fmt.Sprint(i)))
				require.Equal(t, fmt.Sprint(i), must(store.GetString(ctx, "a")))
			}
			require.NoError(t, store.Delete(ctx, "a"))
			useEveryWrite(t, store)
			require.Empty(t, chunkSubjects(t, ours))
			require.Equal(t, "theirs", must(namesake.GetString(ctx, "a")))
			require.Len(t, must(namesake.List(ctx)), 1)

			var wg sync.WaitGroup
			for i := range 3 {
				wg.Go(func() { assert.NoError(t, errorOf(store.PutString(ctx, "race", fmt.Sprint(i)))) })
			}
			wg.Wait()
			require.Len(t, must(store.GetString(ctx, "race")), 1)
			require.Len(t, chunkSubjects(t, ours), 1)
			if name != "far namesake" {
				require.ErrorContains(t, r.leafConn.Reports.Await(t, 1)[0].Err, `another stream receives the writes to object store "files"`)
			}
		})
	}
}

// A real namesake cannot be made to win a race, so here the proxy answers in its place.
func TestNoAnswerToAnInfoOutweighsTheBucketsRecord(t *testing.T) {
	const conflict = `{"error":{"code":400,"err_code":10071,"description":"wrong last sequence: 7"},"stream":"OBJ_files","seq":0}`
	for name, c := range map[string]struct {
		answer    string
		delivered bool
	}{
		"a conflict for what is stored":  {conflict, true},
		"a refusal of what is stored":    {`{"error":{"code":503,"err_code":10077,"description":"maximum bytes exceeded"}}`, true},
		"a stopping leader's failure":    {`{"error":{"code":503,"err_code":10077,"description":"store is closed"}}`, true},
		"that failure, with none stored": {`{"error":{"code":503,"err_code":10077,"description":"store is closed"}}`, false},
		"an ack of what is not":          {`{"stream":"OBJ_files","domain":"hub","seq":9}`, false},
		"the same without a domain":      {`{"stream":"OBJ_files","seq":9}`, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newObjectRig(t)
			must(r.direct.PutString(t.Context(), "a", "old"))
			r.answerFirstInfo(t, c.answer, c.delivered)
			must(r.proxied.PutString(t.Context(), "a", "new"))
			require.Equal(t, map[string]string{"a": "new"}, r.contents(t))
		})
	}
	t.Run("a conflict for what is stored and replaced", func(t *testing.T) {
		t.Parallel()
		var r *objectRig
		var reads atomic.Int32
		r = newObjectRig(t, jetstream.WithClientTrace(&jetstream.ClientTrace{RequestSent: func(subject string, _ []byte) {
			if strings.Contains(subject, "MSG.GET") && reads.Add(1) == 2 { // the one after the write
				testkit.Eventually(t, "the put is stored", func() bool { return must(r.direct.GetInfo(t.Context(), "a")).Size == 6 })
				must(r.direct.PutString(t.Context(), "a", "third"))
			}
		}}))
		must(r.direct.PutString(t.Context(), "a", "first"))
		r.answerFirstInfo(t, conflict, true)
		must(r.proxied.PutString(t.Context(), "a", "second"))
		require.Equal(t, map[string]string{"a": "third"}, r.contents(t))
	})
}

// answerFirstInfo gets an answer to the proxied client ahead of the bucket's.
func (r *objectRig) answerFirstInfo(t *testing.T, answer string, delivered bool) {
	var answered atomic.Bool
	r.proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool {
		if !isInfo(f) || answered.Swap(true) {
			return true
		}
		assert.NoError(t, r.js.Conn().Publish(f.Reply, []byte(answer)))
		assert.NoError(t, r.js.Conn().Flush())
		return delivered
	})
}

func TestAPutWhoseInfoIsRefusedRemovesItsChunks(t *testing.T) {
	t.Parallel()
	r, ctx := newObjectRig(t), context.Background()
	must(r.js.UpdateObjectStore(ctx, jetstream.ObjectStoreConfig{Bucket: "files", MaxBytes: 4 << 10}))
	must(r.direct.PutString(ctx, "a", "old"))
	wordy := jetstream.ObjectMeta{Name: "a", Description: strings.Repeat("x", 8<<10)}
	_, err := r.direct.Put(ctx, wordy, strings.NewReader("new"))
	require.ErrorContains(t, err, "maximum bytes")
	require.NotErrorIs(t, err, jetstream.ErrObjectOutcomeUnknown)
	require.Equal(t, map[string]string{"a": "old"}, r.contents(t))
}
