package jetstream_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/roundtrip"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

// farFrom returns a proxy whose round trip is at least 2 ms.
func farFrom(t *testing.T, server *hawsertest.Server) *hawsertest.Proxy {
	proxy := hawsertest.NewProxy(t, server.URL())
	proxy.Delay(hawsertest.Both, time.Millisecond)
	return proxy
}

func TestKVMissTakesOneRoundTripWhereItIsLikely(t *testing.T) {
	t.Parallel()
	admin, server := start(t)
	ctx := testkit.Context(t)
	must(must(admin.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "b"})).Put(ctx, "k", nil))
	for misses, addr := range map[int]string{1: farFrom(t, server).Addr(), 2: server.Addr()} {
		link := roundtrip.NewLink(t, addr)
		js := must(jetstream.New(connect(t, link.URL())))
		link.Expect(t, 1, func() func() {
			kv := must(js.KeyValue(ctx, "b"))
			miss := func() { require.Equal(t, jetstream.ErrKeyNotFound, errorOf(kv.Get(ctx, "none"))) }
			for range misses {
				miss()
			}
			return miss
		})
	}
}

func TestKVMissThatIsCheckedBesideItsGetIsNoMirrors(t *testing.T) {
	t.Parallel()
	js, _ := start(t)
	ctx := testkit.Context(t)
	kv := must(js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "b"}))
	must(kv.Put(ctx, "us", nil))
	must(kv.Put(ctx, "eu", nil))
	must(js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "m", Mirror: &jetstream.StreamSource{Name: "b", FilterSubject: "$KV.b.eu"}}))
	awaitMirrorAnswer(t, js, 2)
	for range 40 {
		require.Equal(t, jetstream.ErrKeyNotFound, errorOf(kv.Get(ctx, "none")))
		require.Equal(t, jetstream.ErrKeyNotFound, errorOf(kv.GetRevision(ctx, "us", 9)))
		require.NoError(t, errorOf(kv.Get(ctx, "us")))
	}
}

func TestKVHitsStopAskingTheLeader(t *testing.T) {
	t.Parallel()
	admin, server := start(t)
	ctx, proxy := testkit.Context(t), farFrom(t, server)
	direct := must(admin.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "b"}))
	must(direct.Put(ctx, "small", nil))
	// askedBy returns how often use has the leader asked.
	askedBy := func(use func(get func(key string))) int {
		var asked atomic.Int32
		nc := testkit.Connect(t, proxy.URL())
		kv := must(must(jetstream.New(nc.Conn, jetstream.WithClientTrace(&jetstream.ClientTrace{RequestSent: func(subject string, _ []byte) {
			if strings.Contains(subject, "MSG.GET") {
				asked.Add(1)
			}
		}}))).KeyValue(ctx, "b"))
		use(func(key string) { require.Equal(t, key == "none", errorOf(kv.Get(ctx, key)) != nil) })
		require.Empty(t, nc.Finish(t))
		return int(asked.Load())
	}
	require.Zero(t, askedBy(func(get func(string)) { get("small") }))
	require.LessOrEqual(t, askedBy(func(get func(string)) {
		get("none")
		for range 80 {
			get("small")
		}
	}), 1+64)

	must(direct.Put(ctx, "large", make([]byte, 64<<10)))
	require.Equal(t, 3, askedBy(func(get func(string)) {
		for range 3 {
			get("large")
			get("none")
		}
	}), "a large value is not fetched twice")
}

func TestKVCheckBesideAGetHoldsUpNeitherAHitNorACancel(t *testing.T) {
	t.Parallel()
	_, server := start(t)
	ctx, proxy := testkit.Context(t), farFrom(t, server)
	nc := testkit.Connect(t, proxy.URL())
	kv := must(must(jetstream.New(nc.Conn, jetstream.WithDefaultTimeout(time.Hour))).CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "b"}))
	must(kv.Put(ctx, "k", nil))
	require.Equal(t, jetstream.ErrKeyNotFound, errorOf(kv.Get(ctx, "none")))
	var asked, missed testkit.Log[string]
	proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool {
		if strings.Contains(f.Subject, "MSG.GET") {
			asked.Add(f.Subject)
			return false
		}
		return true
	})
	proxy.Filter(hawsertest.ToClient, func(f hawsertest.Frame) bool {
		if strings.Contains(string(f.Header), " 404 ") {
			missed.Add(f.Subject)
		}
		return true
	})
	must(kv.Get(t.Context(), "k"))
	asked.Await(t, 1)

	waiting, cancel := context.WithCancel(t.Context())
	failed := make(chan error)
	go func() { failed <- errorOf(kv.Get(waiting, "none")) }()
	missed.Await(t, 1)
	require.NoError(t, nc.Flush())
	cancel()
	require.Equal(t, context.Canceled, testkit.Receive(t, failed))
	require.Empty(t, nc.Finish(t))
}
