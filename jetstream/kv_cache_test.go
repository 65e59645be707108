package jetstream_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

// neverStale leaves all confirmations to CatchUp.
var neverStale = jetstream.CacheStaleAfter(math.MaxInt64)

// A cacheRig has the bucket "B" of numbers, which the administrator writes past the client's proxy.
type cacheRig struct {
	*bench
	kv, direct jetstream.KeyValue
}

func newCacheRig(t *testing.T, cfg jetstream.KeyValueConfig) *cacheRig {
	r := &cacheRig{bench: newBench(t)}
	r.kv, r.direct = r.counters(cfg)
	return r
}

func (r *cacheRig) set(key string, n int) { must(r.direct.PutString(r.ctx, key, strconv.Itoa(n))) }

func (r *cacheRig) cache(filter string, opts ...jetstream.CacheOpt) *jetstream.Cache[int] {
	r.t.Helper()
	c, err := jetstream.NewCache[int](r.ctx, r.kv, filter, append([]jetstream.CacheOpt{neverStale}, opts...)...)
	require.NoError(r.t, err)
	return c
}

// requireHolds catches up, and compares the whole cache.
func requireHolds(t *testing.T, c *jetstream.Cache[int], want map[string]int) {
	t.Helper()
	require.NoError(t, c.CatchUp(testkit.Context(t)))
	entries, _ := c.Entries() // a short CacheStaleAfter may have passed again
	got := map[string]int{}
	for _, e := range entries {
		require.NoError(t, e.Err)
		got[e.Key] = e.Value
	}
	require.Equal(t, want, got)
}

func TestCacheIsCompleteWhenItReturns(t *testing.T) {
	r := newCacheRig(t, jetstream.KeyValueConfig{History: 3})
	const keys = 600 // more than a watcher's channel takes
	for i := range keys {
		r.set(fmt.Sprintf("in.%03d", i), i)
	}
	r.set("in.000", -1)
	require.NoError(t, r.direct.Delete(r.ctx, "in.001"))
	require.NoError(t, r.direct.Purge(r.ctx, "in.002"))
	r.set("out", 1)

	setUp, cancel := context.WithCancel(context.Background())
	c := must(jetstream.NewCache[int](setUp, r.kv, "in.*", neverStale, nil, jetstream.ValueOpt(nil)))
	cancel()
	entries := must(c.Entries())
	require.Len(t, entries, keys-2)
	require.Equal(t, []jetstream.CacheEntry[int]{{Key: "in.000", Value: -1, Revision: keys + 1}, {Key: "in.003", Value: 3, Revision: 4}}, entries[:2])
	require.Equal(t, keys-1, must(c.Get("in.599")))
	for _, key := range []string{"in.001", "in.002", "in.never"} {
		require.Equal(t, jetstream.ErrKeyNotFound, errorOf(c.Get(key)), key)
	}
	for _, key := range []string{"", "in.*", "in.a b", "in.a:b", "in."} {
		require.Equal(t, jetstream.ErrInvalidKey, errorOf(c.Get(key)), key)
	}
	outside := errorOf(c.Get("out"))
	require.ErrorIs(t, outside, jetstream.ErrInvalidKey)
	require.ErrorContains(t, outside, `"in.*"`)

	require.Equal(t, jetstream.ErrKeyNotFound, errorOf(r.cache("in.>").Get("in.a.b")))
	require.ErrorIs(t, errorOf(r.cache("in.>").Get("in")), jetstream.ErrInvalidKey)

	r.set("in.new", 7) // it outlasts its context, and needs no CatchUp
	testkit.Eventually(t, "the change arrives", func() bool { return errorOf(c.Get("in.new")) == nil })
	require.Empty(t, r.shutDown())
}

func TestNewCacheRefusesBadArguments(t *testing.T) {
	r := newCacheRig(t, jetstream.KeyValueConfig{})
	for _, opt := range []jetstream.CacheOpt{
		jetstream.WithCodec(nil), jetstream.CacheStaleAfter(0), jetstream.CacheStaleAfter(30), jetstream.CacheMaxBytes(0), jetstream.CacheMaxBytes(-1),
	} {
		require.ErrorIs(t, errorOf(jetstream.NewCache[int](r.ctx, r.kv, ">", opt)), jetstream.ErrInvalidOption)
	}
	for _, filter := range []string{"", "a b", ">.a"} {
		require.ErrorIs(t, errorOf(jetstream.NewCache[int](r.ctx, r.kv, filter)), jetstream.ErrInvalidKey)
	}
	var none context.Context
	require.Equal(t, hawser.ErrInvalidContext, errorOf(jetstream.NewCache[int](none, r.kv, ">")))
	require.Equal(t, jetstream.ErrBucketRequired, errorOf(jetstream.NewCache[int](r.ctx, nil, ">")))
	type wrapper struct{ jetstream.KeyValue }
	err := errorOf(jetstream.NewCache[int](r.ctx, wrapper{r.kv}, ">"))
	require.ErrorIs(t, err, errors.ErrUnsupported)
	require.ErrorContains(t, err, "jetstream_test.wrapper")
	ended, cancel := context.WithCancel(r.ctx)
	cancel()
	require.Equal(t, context.Canceled, errorOf(jetstream.NewCache[int](ended, r.kv, ">")))

	c := r.cache(">")
	require.Equal(t, hawser.ErrInvalidContext, c.CatchUp(none))
	require.Equal(t, jetstream.ErrHandlerRequired, c.OnChange(nil))
	c.Stop()
	require.NoError(t, r.admin.DeleteKeyValue(r.ctx, "B"))
	require.ErrorIs(t, errorOf(jetstream.NewCache[int](r.ctx, r.kv, ">")), jetstream.ErrBucketNotFound)
	require.Empty(t, r.shutDown(), "nothing is left for the drain to wait for")
}

type panickyCodec struct{ hexCodec }

func (c panickyCodec) Unmarshal(data []byte, v any) error {
	if string(data) == "boom" {
		panic("boom")
	}
	return c.hexCodec.Unmarshal(data, v)
}

func TestCacheKeepsAValueThatDoesNotDecodeAsItsKeysError(t *testing.T) {
	r := newCacheRig(t, jetstream.KeyValueConfig{})
	r.set("good", 1)
	r.set("bad", 2)
	c := r.cache(">")
	must(r.direct.PutString(r.ctx, "bad", "{"))
	require.NoError(t, c.CatchUp(r.ctx))
	n, err := c.Get("bad")
	require.Zero(t, n)
	require.ErrorAs(t, err, new(*json.SyntaxError))
	require.ErrorContains(t, err, `revision 3 of key "bad" in bucket "B"`)
	require.Equal(t, err, must(c.Entries())[0].Err)
	require.Equal(t, 1, must(c.Get("good")))
	r.set("bad", 3)
	requireHolds(t, c, map[string]int{"good": 1, "bad": 3})
	require.Equal(t, []testkit.Report{{Err: err}}, r.shutDown())
}

func TestCacheUsesItsCodecAndOutlastsItsPanic(t *testing.T) {
	r := newCacheRig(t, jetstream.KeyValueConfig{})
	must(r.direct.PutString(r.ctx, "a", "boom"))
	must(r.direct.PutString(r.ctx, "b", "ff"))
	c := must(jetstream.NewCache[*int](r.ctx, r.kv, ">", neverStale, jetstream.WithCodec(panickyCodec{})))
	require.ErrorAs(t, errorOf(c.Get("a")), new(*hawser.PanicError))
	require.Equal(t, 255, *must(c.Get("b")))
	require.Len(t, testkit.OfType[*hawser.PanicError](r.shutDown()), 1)
}

// Writers that share keys make the server skip entries, which have been replaced by later ones.
func TestCacheCatchUpShowsEachWriteOnABusyBucket(t *testing.T) {
	for _, filter := range []string{">", "in.*"} {
		t.Run(filter, func(t *testing.T) {
			r := newCacheRig(t, jetstream.KeyValueConfig{})
			c := r.cache(filter)
			revisionOf := func(key string) uint64 {
				for _, e := range must(c.Entries()) {
					if e.Key == key {
						return e.Revision
					}
				}
				return 0
			}
			var writers sync.WaitGroup
			for w := range 6 {
				writers.Go(func() {
					for i := range 25 {
						key := fmt.Sprint("in.", w%3)
						revision := must(r.direct.PutString(r.ctx, key, "1"))
						r.set("out", i)
						assert.NoError(t, c.CatchUp(r.ctx))
						assert.GreaterOrEqual(t, revisionOf(key), revision)
					}
				})
			}
			writers.Wait()
			require.Empty(t, r.shutDown())
		})
	}
}

func TestCacheDropsKeysHoweverTheyLeave(t *testing.T) {
	for _, filter := range []string{">", "in.*"} {
		t.Run(filter, func(t *testing.T) {
			r := newCacheRig(t, jetstream.KeyValueConfig{History: 2})
			for i, key := range []string{"in.deleted", "in.purged", "in.erased", "in.kept"} {
				r.set(key, i)
			}
			c := r.cache(filter)
			require.NoError(t, r.direct.Delete(r.ctx, "in.deleted"))
			require.NoError(t, r.direct.Purge(r.ctx, "in.purged"))
			requireHolds(t, c, map[string]int{"in.erased": 2, "in.kept": 3})

			stream := must(r.admin.Stream(r.ctx, "KV_B"))
			require.NoError(t, stream.Purge(r.ctx, jetstream.WithPurgeSubject("$KV.B.in.erased")))
			r.set("in.added", 4) // so that the number of keys stays
			requireHolds(t, c, map[string]int{"in.kept": 3, "in.added": 4})
			require.NoError(t, stream.Purge(r.ctx))
			requireHolds(t, c, map[string]int{})
		})
	}
}

func TestCacheDropsAKeyAtTheBucketsTTLWithoutBeingAsked(t *testing.T) {
	r := newCacheRig(t, jetstream.KeyValueConfig{})
	r.set("a", 1)
	c := r.cache(">")
	var changes testkit.Log[jetstream.CacheEntry[int]]
	require.NoError(t, c.OnChange(changes.Add))
	// The TTL comes only now, or on a slow machine the key could expire unseen.
	must(r.admin.UpdateKeyValue(r.ctx, jetstream.KeyValueConfig{Bucket: "B", TTL: 500 * time.Millisecond}))
	require.NoError(t, c.CatchUp(r.ctx))
	require.Equal(t, jetstream.ErrKeyNotFound, changes.Await(t, 2)[1].Err)
	require.Equal(t, jetstream.ErrKeyNotFound, errorOf(c.Get("a")))
}

func TestCacheDropsAKeyAtItsOwnTTL(t *testing.T) {
	r := &cacheRig{bench: newBench(t)}
	cfg := jetstream.KeyValueConfig{History: 3, LimitMarkerTTL: time.Second}
	if !r.server.AtLeast("2.11") {
		cfg.Bucket = "B"
		require.ErrorIs(t, errorOf(r.admin.CreateKeyValue(r.ctx, cfg)), jetstream.ErrLimitMarkerTTLNotSupported)
		return
	}
	r.kv, r.direct = r.counters(cfg)
	r.set("again", 1) // a key with older entries expires without a marker
	require.NoError(t, r.direct.Delete(r.ctx, "again"))
	r.set("reverts", 1)
	c := r.cache(">")
	for _, key := range []string{"again", "new"} {
		must(r.direct.Create(r.ctx, key, []byte("2"), jetstream.KeyTTL(time.Second)))
	}
	must(r.admin.Publish(r.ctx, "$KV.B.reverts", []byte("2"), jetstream.WithMsgTTL(time.Second)))
	testkit.Eventually(t, "the entries expire", func() bool {
		return errorOf(r.direct.Get(r.ctx, "again")) != nil && errorOf(r.direct.Get(r.ctx, "new")) != nil &&
			string(must(r.direct.Get(r.ctx, "reverts")).Value()) == "1"
	})
	requireHolds(t, c, map[string]int{"reverts": 1})
}

func TestCacheTakesUpABucketThatIsCreatedAgain(t *testing.T) {
	r := newCacheRig(t, jetstream.KeyValueConfig{})
	r.set("old", 1)
	r.set("both", 1)
	c := r.cache(">")
	replace := func() {
		require.NoError(t, r.admin.DeleteKeyValue(r.ctx, "B"))
		_, r.direct = r.counters(jetstream.KeyValueConfig{Storage: jetstream.MemoryStorage}) // files can outlast a second deletion
	}
	replace() // with as many entries, so that no sequence shows it
	r.set("both", 2)
	r.set("new", 2)
	requireHolds(t, c, map[string]int{"both": 2, "new": 2})
	r.AwaitError(t, hawser.ErrStreamReplaced)
	replace()
	requireHolds(t, c, map[string]int{})
}

func TestCacheEndsAtItsBound(t *testing.T) {
	r := newCacheRig(t, jetstream.KeyValueConfig{})
	const twoKeys = 2 * (256 + len("a") + len("1"))
	bound := jetstream.CacheMaxBytes(int64(twoKeys))
	r.set("a", 1)
	r.set("b", 2)
	c := r.cache(">", bound)
	for i := range 10 {
		r.set("a", i) // a new value takes the place of the old
	}
	requireHolds(t, c, map[string]int{"a": 9, "b": 2})
	r.set("c", 3)
	testkit.Receive(t, c.Done())
	require.ErrorIs(t, c.Err(), jetstream.ErrCacheFull)
	require.ErrorContains(t, c.Err(), "CacheMaxBytes")
	for _, key := range []string{"a", "c"} {
		require.ErrorIs(t, errorOf(c.Get(key)), jetstream.ErrCacheStale)
		require.ErrorIs(t, errorOf(c.Get(key)), jetstream.ErrCacheFull)
	}
	require.ErrorIs(t, errorOf(jetstream.NewCache[int](r.ctx, r.kv, ">", bound)), jetstream.ErrCacheFull)

	require.NoError(t, r.direct.Delete(r.ctx, "c"))
	require.ErrorContains(t, errorOf(jetstream.NewCache[int](r.ctx, r.kv, ">", bound)), "PurgeDeletes")
	require.NoError(t, r.direct.PurgeDeletes(r.ctx, jetstream.DeleteMarkersOlderThan(-1)))
	requireHolds(t, r.cache(">", bound), map[string]int{"a": 9, "b": 2})
	reports := r.shutDown()
	require.Len(t, reports, 1, "what NewCache returns is not reported as well")
	require.ErrorIs(t, reports[0].Err, jetstream.ErrCacheFull)
}

func TestCacheKeepsItsValuesAfterItsEnd(t *testing.T) {
	for want, end := range map[error]func(*cacheRig, *jetstream.Cache[int]){
		jetstream.ErrCacheStopped:    func(_ *cacheRig, c *jetstream.Cache[int]) { c.Stop() },
		hawser.ErrConnectionClosed:   func(r *cacheRig, _ *jetstream.Cache[int]) { r.Close() },
		hawser.ErrConnectionDraining: func(r *cacheRig, _ *jetstream.Cache[int]) { require.NoError(r.t, r.Drain()) },
	} {
		t.Run(strings.TrimPrefix(want.Error(), "nats: "), func(t *testing.T) {
			r := newCacheRig(t, jetstream.KeyValueConfig{})
			r.set("a", 1)
			c := r.cache(">")
			require.NoError(t, c.Err())
			end(r, c)
			testkit.Receive(t, c.Done())
			c.Stop()
			require.Equal(t, want, c.Err())
			require.Equal(t, want, c.CatchUp(r.ctx))
			require.Equal(t, want, c.OnChange(func(jetstream.CacheEntry[int]) { t.Error("called") }))
			n, err := c.Get("a")
			require.Equal(t, 1, n)
			require.ErrorIs(t, err, jetstream.ErrCacheStale)
			require.ErrorIs(t, err, want)
			require.False(t, hawser.Retryable(err))
			entries, listErr := c.Entries()
			require.Len(t, entries, 1)
			require.Equal(t, err, listErr)
			stream := must(r.admin.Stream(r.ctx, "KV_B"))
			testkit.Eventually(t, "its consumer is deleted", func() bool { return must(stream.Info(r.ctx)).State.Consumers == 0 })
			require.Empty(t, r.Finish(t))
		})
	}
}

func TestCacheServesHandlersDuringAShutdown(t *testing.T) {
	r := newCacheRig(t, jetstream.KeyValueConfig{})
	c := r.cache(">")
	draining, began := r.StatusChanged(hawser.DRAINING_SUBS), make(chan struct{})
	var got int
	must(r.Subscribe("job", func(*hawser.Msg) {
		close(began)
		<-draining
		r.set("a", 1)
		assert.NoError(t, c.CatchUp(r.ctx))
		got = must(c.Get("a"))
	}))
	require.NoError(t, r.Publish("job", nil))
	testkit.Receive(t, began)
	require.Empty(t, r.shutDown())
	require.Equal(t, 1, got)
	require.Equal(t, hawser.ErrConnectionDraining, c.Err())
}

// cacheOfEachCase has keys for each result of Get.
func cacheOfEachCase(tb testing.TB, js jetstream.JetStream) (_ *jetstream.Cache[int], keys map[string]string) {
	kv := must(js.CreateKeyValue(tb.Context(), jetstream.KeyValueConfig{Bucket: "B"}))
	for i := range 1000 {
		must(kv.PutString(tb.Context(), fmt.Sprint("flags.checkout.", i), "1"))
	}
	must(kv.PutString(tb.Context(), "flags.checkout.bad", "{"))
	return must(jetstream.NewCache[int](tb.Context(), kv, "flags.>", neverStale)), map[string]string{
		"present": "flags.checkout.500", "absent": "flags.checkout.none", "undecodable": "flags.checkout.bad", "outside": "limits.checkout", "invalid": "a b",
	}
}

func TestCacheGetAllocatesNothing(t *testing.T) {
	_, server := start(t)
	c, keys := cacheOfEachCase(t, must(jetstream.New(testkit.Connect(t, server.URL()).Conn)))
	for _, state := range []string{"current", "stale"} {
		for name, key := range keys {
			require.Zero(t, testing.AllocsPerRun(1000, func() { _, _ = c.Get(key) }), "%s, %s", name, state)
		}
		c.Stop()
	}
}

// The watcher comes to where the bucket ended without the write, whose successor lies beyond.
func TestCacheCatchUpWaitsForTheSuccessorOfASkippedWrite(t *testing.T) {
	r := newCacheRig(t, jetstream.KeyValueConfig{})
	r.set("a", 0)
	c := r.cache(">")
	withheld := r.proxy.DropNext(hawsertest.ToServer, func(f hawsertest.Frame) bool { return strings.HasPrefix(f.Subject, "$JS.FC.") })
	for i := range 6 { // more than the server sends until its flow control is answered
		must(r.direct.PutString(r.ctx, fmt.Sprint("ballast", i), fmt.Sprintf("%-*d", 512<<10, i)))
	}
	flowControl := testkit.Receive(t, withheld)
	r.set("a", 1)
	r.set("b", 1)

	looked := make(chan struct{})
	noteLook := sync.OnceFunc(func() { close(looked) })
	r.proxy.Filter(hawsertest.ToClient, func(f hawsertest.Frame) bool {
		if bytes.Contains(f.Data, []byte("stream_info_response")) {
			noteLook()
		}
		if f.Subject == "$KV.B.a" && string(f.Data) == "2" {
			time.Sleep(400 * time.Millisecond) // for a CatchUp that does not wait to return
		}
		return true
	})
	got := make(chan int)
	go func() {
		assert.NoError(t, c.CatchUp(r.ctx))
		got <- must(c.Get("a"))
	}()
	testkit.Receive(t, looked)
	r.set("a", 2)
	require.NoError(t, r.admin.Conn().Publish(flowControl.Subject, nil))
	require.Positive(t, testkit.Receive(t, got))
}

func TestCacheCatchUpWaitsForAKeyThatComesBackDuringItsCheck(t *testing.T) {
	r := newCacheRig(t, jetstream.KeyValueConfig{})
	r.set("a", 1)
	c := r.cache(">")
	require.NoError(t, must(r.admin.Stream(r.ctx, "KV_B")).Purge(r.ctx))
	lost := r.proxy.DropNext(hawsertest.ToClient, func(f hawsertest.Frame) bool { return f.Subject == "$KV.B.a" })
	comeBack := sync.OnceFunc(func() { r.set("a", 2) })
	r.proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool {
		if bytes.Contains(f.Data, []byte("subjects_filter")) {
			comeBack() // so the list has the key, and the cache still its old value
		}
		return true
	})
	requireHolds(t, c, map[string]int{"a": 2})
	testkit.Receive(t, lost)
}
