package jetstream_test

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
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

var cacheQuorum = flag.Bool("cache-quorum", false, "wait for a cache's bucket to lose its quorum and to regain it")

var soonStale = jetstream.CacheStaleAfter(300 * time.Millisecond)

// awaitStale returns the first result of Get that says so.
func awaitStale(t *testing.T, c *jetstream.Cache[int], key string) (n int, err error) {
	t.Helper()
	testkit.Eventually(t, "the cache is stale", func() bool {
		n, err = c.Get(key)
		return errors.Is(err, jetstream.ErrCacheStale)
	})
	return n, err
}

func awaitCurrent(t *testing.T, c *jetstream.Cache[int], key string, want int) {
	t.Helper()
	testkit.Eventually(t, "the cache is current", func() bool {
		n, err := c.Get(key)
		return err == nil && n == want
	})
}

// requireNoCatchUp expects CatchUp to wait.
func requireNoCatchUp(t *testing.T, c *jetstream.Cache[int]) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, c.CatchUp(ctx), context.DeadlineExceeded)
}

func TestCacheSaysThatItIsStaleAndRecovers(t *testing.T) {
	for name, fault := range map[string]func(*hawsertest.Proxy) (heal func()){
		"outage": func(p *hawsertest.Proxy) func() {
			p.Refuse(true)
			p.Cut()
			return func() { p.Refuse(false) }
		},
		"silent link": func(p *hawsertest.Proxy) func() {
			p.Stall(hawsertest.ToClient)
			return p.Resume
		},
		// As from a replica that lags: the link and the leader are well, and the consumer sends nothing.
		"silent consumer": func(p *hawsertest.Proxy) func() {
			p.Filter(hawsertest.ToClient, func(f hawsertest.Frame) bool {
				return !strings.HasPrefix(f.Reply, "$JS.ACK.") && !strings.Contains(string(f.Header), "Heartbeat")
			})
			return func() { p.Filter(hawsertest.ToClient, nil) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newCacheRig(t, jetstream.KeyValueConfig{})
			r.set("a", 1)
			must(r.direct.PutString(r.ctx, "bad", "{"))
			c := r.cache(">", soonStale)
			heal := fault(r.proxy)
			r.set("a", 2)
			time.Sleep(300 * time.Millisecond) // the promise itself: from now on, not the old value in silence
			n, err := c.Get("a")
			require.Equal(t, 1, n)
			require.ErrorIs(t, err, jetstream.ErrCacheStale)
			require.NotErrorIs(t, err, jetstream.ErrKeyNotFound)
			require.True(t, hawser.Retryable(err))
			require.ErrorIs(t, errorOf(c.Get("none")), jetstream.ErrCacheStale)
			require.ErrorIs(t, errorOf(c.Get("none")), jetstream.ErrKeyNotFound)
			require.ErrorIs(t, errorOf(c.Get("bad")), jetstream.ErrCacheStale)
			require.ErrorAs(t, errorOf(c.Get("bad")), new(*json.SyntaxError))
			require.ErrorIs(t, errorOf(c.Entries()), jetstream.ErrCacheStale)
			r.AwaitError(t, jetstream.ErrCacheStale)
			requireNoCatchUp(t, c)
			heal()
			awaitCurrent(t, c, "a", 2)
		})
	}
}

// heldCodec is JSON that waits at the value 2.
type heldCodec struct {
	hexCodec
	release chan struct{}
}

func (c heldCodec) Unmarshal(data []byte, v any) error {
	if string(data) == "2" {
		<-c.release
	}
	return json.Unmarshal(data, v)
}

func TestCacheIsStaleBehindItsOwnBacklog(t *testing.T) {
	r := newCacheRig(t, jetstream.KeyValueConfig{})
	r.set("a", 1)
	codec := heldCodec{release: make(chan struct{})}
	c := r.cache(">", soonStale, jetstream.WithCodec(codec))
	r.set("a", 2)
	r.set("b", 3)
	requireNoCatchUp(t, c)
	n, _ := awaitStale(t, c, "a")
	require.Equal(t, 1, n)
	close(codec.release)
	requireHolds(t, c, map[string]int{"a": 2, "b": 3})
}

func TestCacheOfADeletedBucketIsStale(t *testing.T) {
	r := newCacheRig(t, jetstream.KeyValueConfig{})
	r.set("a", 1)
	c := r.cache(">", soonStale)
	require.NoError(t, r.admin.DeleteKeyValue(r.ctx, "B"))
	require.ErrorIs(t, c.CatchUp(r.ctx), jetstream.ErrBucketNotFound)
	n, err := awaitStale(t, c, "a")
	require.Equal(t, 1, n)
	require.ErrorIs(t, err, jetstream.ErrBucketNotFound)
	_, r.direct = r.counters(jetstream.KeyValueConfig{})
	r.set("b", 2)
	awaitCurrent(t, c, "b", 2)
}

// No delivery or heartbeat shows that such a cache is current.
func TestCacheStaysCurrentOnAQuietFilterAcrossAFarLink(t *testing.T) {
	r := newCacheRig(t, jetstream.KeyValueConfig{})
	r.set("in.a", 1)
	r.proxy.Delay(hawsertest.Both, 10*time.Millisecond)
	began := time.Now()
	c := r.cache("in.*", jetstream.CacheStaleAfter(time.Second))
	testkit.Eventually(t, "it is current, well after the confirmation of its start", func() bool {
		r.set("out", 1)
		return time.Since(began) > 1500*time.Millisecond && errorOf(c.Get("in.a")) == nil
	})
}

func TestCacheCatchesUpWithOneRequest(t *testing.T) {
	r := newCacheRig(t, jetstream.KeyValueConfig{})
	var requests atomic.Int64
	js := must(jetstream.New(r.Conn, jetstream.WithClientTrace(&jetstream.ClientTrace{RequestSent: func(string, []byte) { requests.Add(1) }})))
	r.kv = must(js.KeyValue(r.ctx, "B"))
	c := r.cache(">")
	fewest := int64(100) // a request may be repeated on a loaded machine
	for i := range 10 {
		r.set("a", i)
		before := requests.Load()
		requireHolds(t, c, map[string]int{"a": i})
		fewest = min(fewest, requests.Load()-before)
	}
	require.EqualValues(t, 1, fewest)
}

func TestCacheEndsWhenStreamInfoIsDenied(t *testing.T) {
	users := func(deny string) hawsertest.Option {
		return hawsertest.Config(fmt.Sprintf(`no_auth_user: u
			authorization { users: [{user: u, password: p, permissions: {publish: {deny: %q}}}] }`, deny))
	}
	r := &cacheRig{bench: newBench(t, users("nothing"))}
	r.kv, r.direct = r.counters(jetstream.KeyValueConfig{})
	c := r.cache(">")
	require.NoError(t, r.server.Reload(users("$JS.API.STREAM.INFO.>")))
	require.ErrorIs(t, c.CatchUp(r.ctx), hawser.ErrPermissionViolation)
	testkit.Receive(t, c.Done())
	require.ErrorIs(t, c.Err(), hawser.ErrPermissionViolation)
	err := errorOf(jetstream.NewCache[int](r.ctx, r.kv, ">"))
	require.ErrorIs(t, err, hawser.ErrPermissionViolation)
	require.ErrorContains(t, err, "stream info")
}

func TestCacheOfAMirrorShowsWritesToItsOrigin(t *testing.T) {
	for name, source := range map[string]*jetstream.StreamSource{
		"whole":  {},
		"filter": {FilterSubject: "$KV.B.in.*"},
		"rename": {SubjectTransforms: []jetstream.SubjectTransformConfig{{Source: "$KV.B.in.*", Destination: "$KV.M.in.{{wildcard(1)}}"}}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newCacheRig(t, jetstream.KeyValueConfig{})
			r.set("in.a", -1)
			source.Name = "B"
			r.kv = must(r.js.CreateKeyValue(r.ctx, jetstream.KeyValueConfig{Bucket: "M", Mirror: source}))
			c := r.cache("in.*")
			require.Equal(t, -1, must(c.Get("in.a")))
			for i := range 10 {
				must(r.kv.PutString(r.ctx, "in.a", fmt.Sprint(i)))
				r.set("out", i)
				requireHolds(t, c, map[string]int{"in.a": i})
			}
			require.NoError(t, r.admin.DeleteKeyValue(r.ctx, "B"))
			requireHolds(t, c, map[string]int{"in.a": 9}) // a mirror outlives its origin

			_, r.direct = r.counters(jetstream.KeyValueConfig{})
			r.set("in.a", 100) // which the mirror takes for one that it has
			requireNoCatchUp(t, c)
		})
	}
}

func TestCacheOnThreeReplicas(t *testing.T) {
	t.Parallel()
	ctx, cluster := testkit.Context(t), hawsertest.NewCluster(t, 3, hawsertest.JetStream())
	admin := must(jetstream.New(testkit.Connect(t, cluster.URL()).Conn))
	must(admin.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "B", Replicas: 3}))
	leader, followers := placeOf(t, cluster, admin, "KV_B")
	bucketOn := func(s *hawsertest.Server) (kv jetstream.KeyValue) {
		js := must(jetstream.New(testkit.Connect(t, s.URL()).Conn))
		testkit.Eventually(t, "the node knows the bucket", func() bool {
			kv, _ = js.KeyValue(ctx, "B")
			return kv != nil
		})
		return kv
	}
	writer := bucketOn(followers[1])
	must(writer.PutString(ctx, "in.gone", "0"))
	caches := []*jetstream.Cache[int]{
		must(jetstream.NewCache[int](ctx, bucketOn(followers[0]), ">", neverStale)),
		must(jetstream.NewCache[int](ctx, bucketOn(leader), "in.*", jetstream.CacheStaleAfter(time.Second))),
	}
	require.NoError(t, writer.Delete(ctx, "in.gone"))
	for i := range 20 {
		must(writer.PutString(ctx, "in.a", fmt.Sprint(i)))
		for _, c := range caches {
			requireHolds(t, c, map[string]int{"in.a": i})
		}
	}
	if !*cacheQuorum {
		return
	}
	// The consumer is on the leader, which goes on sending heartbeats.
	for _, s := range followers {
		require.NoError(t, s.Kill())
	}
	time.Sleep(5 * time.Second) // until then no other leader can have been elected
	requireNoCatchUp(t, caches[1])
	_, err := awaitStale(t, caches[1], "in.a")
	t.Log(err)
	for _, s := range followers {
		require.NoError(t, s.Restart())
	}
	awaitCurrent(t, caches[1], "in.a", 19)
	requireHolds(t, caches[0], map[string]int{"in.a": 19})
}
