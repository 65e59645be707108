package jetstream_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

// kvRig is the bucket "b", seen through a proxy and directly.
type kvRig struct {
	t        *testing.T
	server   *hawsertest.Server
	proxy    *hawsertest.Proxy
	nc       *testkit.Client
	js       jetstream.JetStream
	kv       jetstream.KeyValue
	directJS jetstream.JetStream
	direct   jetstream.KeyValue
}

func newKVRig(t *testing.T) *kvRig {
	t.Parallel()
	r := &kvRig{t: t, server: hawsertest.NewServer(t, hawsertest.JetStream())}
	r.proxy = hawsertest.NewProxy(t, r.server.Addr())
	r.nc = testkit.Connect(t, r.proxy.URL())
	r.js, r.directJS = must(jetstream.New(r.nc.Conn)), must(jetstream.New(testkit.Connect(t, r.server.URL()).Conn))
	r.kv = must(r.js.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "b"}))
	r.direct = must(r.directJS.KeyValue(t.Context(), "b"))
	return r
}

// beyondWindow is so many keys that flow control holds the last ones back
// from a listing that nobody reads.
const beyondWindow = 30_000

// kvKeys returns sorted keys.
func kvKeys(n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = fmt.Sprintf("k.%05d", i)
	}
	return keys
}

func (r *kvRig) put(keys ...string) {
	for batch := range slices.Chunk(keys, 1000) {
		for _, key := range batch[1:] {
			require.NoError(r.t, r.directJS.Conn().Publish("$KV.b."+key, nil))
		}
		must(r.direct.Put(testkit.Context(r.t), batch[0], nil))
	}
}

// outage runs during while the proxied connection is down.
func (r *kvRig) outage(during func()) {
	seen := len(r.nc.Disconnects.All())
	r.proxy.Refuse(true)
	r.proxy.Cut()
	r.nc.Disconnects.Await(r.t, seen+1)
	during()
	r.proxy.Refuse(false)
}

// interrupt lets n entries through, then calls f and drops all later ones.
func (r *kvRig) interrupt(n int, f func()) {
	r.proxy.Filter(hawsertest.ToClient, func(frame hawsertest.Frame) bool {
		if !strings.HasPrefix(frame.Subject, "$KV.") {
			return true
		}
		n--
		if n == -1 {
			f()
		}
		return n >= 0
	})
}

// expect reads entries, with "" for the marker.
func (r *kvRig) expect(w jetstream.KeyWatcher, keys ...string) {
	r.t.Helper()
	for _, want := range keys {
		got := ""
		if e := testkit.Receive(r.t, w.Updates()); e != nil {
			got = e.Key()
		}
		require.NoError(r.t, jetstream.WatchErr(w))
		require.Equal(r.t, want, got)
	}
}

func restOfKeys(l jetstream.KeyLister) (keys []string) {
	for key := range l.Keys() {
		keys = append(keys, key)
	}
	return keys
}

func TestKVWatcherSurvivesARestart(t *testing.T) {
	r := newKVRig(t)
	read, unread := must(r.kv.WatchAll(t.Context())), must(r.kv.WatchAll(t.Context()))
	keys := kvKeys(600) // more than a channel holds
	r.expect(read, "")
	for _, key := range keys {
		r.put(key)
		r.expect(read, key)
	}
	// As if JetStream were not up yet: requests go unanswered.
	refused := r.proxy.DropNext(hawsertest.ToServer, func(f hawsertest.Frame) bool { return strings.Contains(f.Subject, "CONSUMER.CREATE") })
	require.NoError(t, r.server.Restart())
	testkit.Receive(t, refused)
	require.NoError(t, r.directJS.Conn().Flush())
	r.put("after")
	r.expect(read, "after")
	r.expect(unread, slices.Concat([]string{""}, keys, []string{"after"})...)

	r.nc.Close()
	require.Nil(t, testkit.Receive(t, read.Updates()))
	require.Equal(t, hawser.ErrConnectionClosed, jetstream.WatchErr(read))
}

func TestKVWatcherSurvivesAReplacedBucket(t *testing.T) {
	r := newKVRig(t)
	r.put("b", "a")
	w := must(r.kv.WatchAll(t.Context()))
	r.expect(w, "a", "b", "")
	allowRecreating(t, r.directJS)
	r.outage(func() {
		require.NoError(t, r.directJS.DeleteKeyValue(t.Context(), "b"))
		require.ErrorIs(t, errorOf(r.direct.WatchAll(t.Context())), jetstream.ErrBucketNotFound)
		must(r.directJS.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "b"}))
		r.put("new")
	})
	r.expect(w, "new")
	r.nc.AwaitError(t, hawser.ErrStreamReplaced)
}

func TestKVWatcherReportsOnlyUpdatesThatItMissed(t *testing.T) {
	r := newKVRig(t)
	r.put("k")
	r.put("k")
	all, other := must(r.kv.WatchAll(t.Context(), jetstream.ResumeFromRevision(1))), must(r.kv.Watch(t.Context(), "other"))
	r.expect(all, "k", "")
	r.expect(other, "")
	r.outage(func() { r.put("k") }) // replaces what was seen
	r.expect(all, "k")
	r.outage(func() { r.put("k", "k") }) // revision 4 is replaced unseen, which is no loss
	r.expect(all, "k")
	r.put("other")
	r.expect(other, "other")
	r.expect(all, "other")
	r.outage(func() {
		r.put("k")
		require.NoError(t, must(r.directJS.Stream(t.Context(), "KV_b")).Purge(t.Context()))
	})
	// The filtered watcher cannot know that it has missed nothing.
	r.nc.Reports.Until(t, func(all []testkit.Report) bool { return len(testkit.OfType[*hawser.SequencesGoneError](all)) == 2 })
	require.ElementsMatch(t, []*hawser.SequencesGoneError{{Stream: "KV_b", First: 7, Last: 7}, {Stream: "KV_b", First: 7, Last: 7, Uncertain: true}},
		testkit.OfType[*hawser.SequencesGoneError](r.nc.Finish(t)))
}

func TestKVListingCutShortIsAnError(t *testing.T) {
	r := newKVRig(t)
	r.put(kvKeys(10_000)...)
	for name, list := range map[string]func(context.Context, jetstream.KeyValue) error{
		"Keys":    func(ctx context.Context, kv jetstream.KeyValue) error { return errorOf(kv.Keys(ctx)) },
		"History": func(ctx context.Context, kv jetstream.KeyValue) error { return errorOf(kv.History(ctx, ">")) },
		"ListKeys": func(ctx context.Context, kv jetstream.KeyValue) error {
			l, err := kv.ListKeys(ctx)
			if err != nil {
				return err
			}
			restOfKeys(l)
			return jetstream.WatchErr(l)
		},
	} {
		ctx, cancel := context.WithCancel(t.Context())
		nc := testkit.Connect(t, r.proxy.URL())
		kv := must(must(jetstream.New(nc.Conn)).KeyValue(ctx, "b"))
		var closing sync.WaitGroup
		r.interrupt(5000, cancel)
		require.Equal(t, context.Canceled, list(ctx, kv), name)
		r.proxy.Cut() // with what the server still had to send
		nc.Reconnects.Await(t, 1)
		closing.Add(1)
		r.interrupt(5000, func() {
			go func() {
				defer closing.Done()
				nc.Close()
			}()
		})
		require.Equal(t, hawser.ErrConnectionClosed, list(t.Context(), kv), name)
		closing.Wait()
	}
	l := must(r.direct.ListKeys(t.Context()))
	require.NoError(t, l.Stop())
	require.ErrorIs(t, jetstream.WatchErr(l), jetstream.ErrIncompleteList)
}

func TestKVListingEndsWithoutAServer(t *testing.T) {
	r := newKVRig(t)
	r.put(kvKeys(10)...)
	ctx := testkit.Context(t) // whose deadline keeps the short timeout from the set-up
	kv := must(must(jetstream.New(r.nc.Conn, jetstream.WithDefaultTimeout(time.Second))).KeyValue(ctx, "b"))
	r.interrupt(5, func() {})
	l := must(kv.ListKeys(ctx))
	require.NoError(t, r.server.Kill())
	restOfKeys(l)
	require.ErrorIs(t, jetstream.WatchErr(l), jetstream.ErrIncompleteList)
}

func TestKVListingUnderWritesHasEachKeyOnce(t *testing.T) {
	for _, reset := range []bool{false, true} {
		t.Run(fmt.Sprint("reset=", reset), func(t *testing.T) {
			r, keys := newKVRig(t), kvKeys(beyondWindow)
			r.put(keys...)
			l, w := must(r.kv.ListKeys(t.Context())), must(r.kv.WatchAll(t.Context()))
			// Keys that were delivered come again, ahead of those that were not yet.
			rewrite := func() { r.put(slices.Concat(keys[:1000], keys[len(keys)-1000:])...) }
			if reset {
				r.outage(rewrite)
			} else {
				rewrite()
			}
			listed := restOfKeys(l)
			require.NoError(t, jetstream.WatchErr(l))
			slices.Sort(listed)
			require.True(t, slices.Equal(keys, listed), "listed %d keys", len(listed))

			seen := map[string]uint64{}
			for e := testkit.Receive(t, w.Updates()); e != nil; e = testkit.Receive(t, w.Updates()) {
				seen[e.Key()] = e.Revision()
			}
			require.Equal(t, len(keys), len(seen))
			require.Greater(t, seen[keys[len(keys)-1]], uint64(len(keys)), "the rewrite came too late to test anything")
			require.Empty(t, testkit.OfType[*hawser.SequencesGoneError](r.nc.Finish(t)))
		})
	}
}

func TestKVListingEndsWhenEntriesVanish(t *testing.T) {
	r := newKVRig(t)
	r.put(kvKeys(beyondWindow)...)
	l := must(r.kv.ListKeys(t.Context()))
	require.NoError(t, must(r.directJS.Stream(t.Context(), "KV_b")).Purge(t.Context()))
	require.Less(t, len(restOfKeys(l)), beyondWindow)
	require.NoError(t, jetstream.WatchErr(l))
}

// TestMain finds a goroutine that stays.
func TestKVUnreadWatcherEnds(t *testing.T) {
	r := newKVRig(t)
	r.put(kvKeys(1000)...)
	filters := []string{"*.*", "x"}
	stopped, left := must(r.kv.WatchFiltered(t.Context(), filters)), must(r.kv.WatchAll(t.Context()))
	testkit.Eventually(t, "both channels are full", func() bool {
		return len(stopped.Updates())+len(left.Updates()) == 2*cap(left.Updates())
	})
	awaitConsumers := func(n int) {
		testkit.Eventually(t, "the consumer is gone", func() bool {
			return must(r.directJS.Stream(t.Context(), "KV_b")).CachedInfo().State.Consumers == n
		})
	}
	require.NoError(t, stopped.Stop())
	require.NoError(t, jetstream.WatchErr(stopped))
	require.Equal(t, []string{"*.*", "x"}, filters)
	awaitConsumers(1)

	require.NoError(t, r.nc.Shutdown(testkit.Context(t)))
	require.Equal(t, hawser.ErrConnectionDraining, jetstream.WatchErr(left))
	awaitConsumers(0)
}

func TestKVKeysAreWholeBesideABusyWriter(t *testing.T) {
	r, keys := newKVRig(t), kvKeys(200)
	r.put(keys...)
	ctx, stop := context.WithCancel(t.Context())
	var writer sync.WaitGroup
	defer writer.Wait()
	defer stop()
	writer.Go(func() {
		for i := 0; ctx.Err() == nil; i++ {
			_, _ = r.direct.Put(ctx, keys[i*7%len(keys)], nil) // the last one is cancelled
		}
	})
	for range 40 {
		listed := must(r.kv.Keys(ctx))
		require.True(t, slices.Equal(keys, listed), "listed %d keys", len(listed))
	}
}

func TestKVKeysOfALargeBusyBucketNeedNoListOfSubjects(t *testing.T) {
	r, keys := newKVRig(t), kvKeys(100_000)
	r.put(keys...)
	l, listings := must(r.kv.ListKeys(t.Context())), r.countListings()
	r.put(keys[len(keys)-10:]...) // flow control holds them back
	listed := restOfKeys(l)
	require.NoError(t, jetstream.WatchErr(l))
	slices.Sort(listed)
	require.True(t, slices.Equal(keys, listed), "listed %d keys", len(listed))
	require.Zero(t, listings.Load())
}

// The replies that the second watcher waits for are queued after the entries of the first.
func TestKVWatcherStartsOnASlowLink(t *testing.T) {
	r := newKVRig(t)
	keys, value := kvKeys(100), make([]byte, 8<<10)
	for _, key := range keys {
		must(r.direct.Put(t.Context(), key, value))
	}
	kv := must(must(jetstream.New(r.nc.Conn, jetstream.WithDefaultTimeout(2*time.Second))).KeyValue(testkit.Context(t), "b"))
	r.proxy.Throttle(hawsertest.ToClient, len(keys)*len(value)/4) // two timeouts
	first := must(kv.WatchAll(t.Context()))
	r.expect(first, keys[0])
	second, err := kv.Watch(t.Context(), keys[0])
	require.NoError(t, err)
	r.expect(second, keys[0], "")
	r.expect(first, append(keys[1:], "")...)
}

// forwardingWatcher is a user's wrapper that passes the error on.
type forwardingWatcher struct{ jetstream.KeyWatcher }

func (w forwardingWatcher) Err() error { return jetstream.WatchErr(w.KeyWatcher) }

func TestAWrapperThatHidesItsErrorIsNotTakenForSuccess(t *testing.T) {
	b := newBench(t)
	watcher := must(must(b.js.CreateKeyValue(b.ctx, jetstream.KeyValueConfig{Bucket: "b"})).WatchAll(b.ctx))
	consuming := struct{ jetstream.ConsumeContext }{must(b.consumer(jetstream.ConsumerConfig{}).Consume(func(jetstream.Msg) {}))}
	require.NoError(t, jetstream.ConsumeErr(consuming), "it has not ended")

	b.Close()
	testkit.Receive(t, consuming.Closed())
	readAll(watcher.Updates())
	require.ErrorIs(t, jetstream.ConsumeErr(consuming), errors.ErrUnsupported)
	require.ErrorIs(t, jetstream.WatchErr(struct{ jetstream.KeyWatcher }{watcher}), errors.ErrUnsupported)
	require.ErrorIs(t, jetstream.WatchErr(forwardingWatcher{watcher}), hawser.ErrConnectionClosed)
}

// A node that restarts makes its consumers again, unseen, and with a later snapshot. Here an administrator does.
func TestWatcherMissesNoUpdateWhenItsConsumerIsMadeAgainBeforeItsFirstDelivery(t *testing.T) {
	t.Parallel()
	ctx := testkit.Context(t)
	proxy := hawsertest.NewProxy(t, hawsertest.NewCluster(t, 3, hawsertest.JetStream()).Servers()[0].URL())
	js := must(jetstream.New(testkit.Connect(t, proxy.URL()).Conn))
	kv := must(js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "B", History: 5}))
	must(kv.PutString(ctx, "k", "unsent"))
	unsent := proxy.DropNext(hawsertest.ToClient, func(f hawsertest.Frame) bool { return string(f.Data) == "unsent" })
	w := must(kv.Watch(ctx, "k"))
	testkit.Receive(t, unsent)
	stream := must(js.Stream(ctx, "KV_B"))
	cfg := must(stream.PushConsumer(ctx, testkit.Receive(t, stream.ConsumerNames(ctx).Name()))).CachedInfo().Config
	require.NoError(t, stream.DeleteConsumer(ctx, cfg.Name))
	must(kv.PutString(ctx, "k", "first"))
	must(kv.PutString(ctx, "k", "second"))
	time.Sleep(time.Second) // as a restart takes
	must(stream.CreatePushConsumer(ctx, cfg))
	var got []string
	for !slices.Contains(got, "second") {
		if e := testkit.Receive(t, w.Updates()); e != nil {
			got = append(got, string(e.Value()))
		}
	}
	require.Equal(t, []string{"first", "second"}, got)
}
