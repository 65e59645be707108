package chaos_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"

	"github.com/hawser/hawser/jetstream"
)

// staleAfter is shorter than most faults, so that caches do go stale.
const staleAfter = 2 * time.Second

// cacheLoad rewrites and deletes a few keys, and reads them from caches. A cache may say that
// it is stale at any time. If it does not, each key must be in a state that it has had since
// staleAfter before the read, or since the start of a NewCache or CatchUp that has succeeded.
type cacheLoad struct {
	*round
	layout
	log     writeLog
	handles map[jetstream.JetStream][]jetstream.KeyValue

	mu       sync.Mutex
	values   map[uint64]string // by revision
	diverged bool              // a revision has had two values
}

func (c *cacheLoad) bucket() string { return "cache_" + c.name }
func (c *cacheLoad) stream() string { return "KV_" + c.bucket() }

func (c *cacheLoad) kinds() []string {
	return []string{"cached key Put", "cached key Delete", "NewCache", "Cache.CatchUp", "Cache.Entries"}
}

// declare keeps one revision, so that a cache that lags has entries replaced ahead of it.
func (c *cacheLoad) declare(ctx context.Context, js jetstream.JetStream) error {
	_, err := js.CreateOrUpdateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: c.bucket(), Replicas: c.replicas, Storage: c.storage})
	return err
}

func (c *cacheLoad) start() {
	c.values = map[uint64]string{}
	c.handles = openAll(c.round, c.bucket(), func(js jetstream.JetStream, name string) (jetstream.KeyValue, error) {
		return js.KeyValue(context.Background(), name)
	})
	c.repeat(&c.writers, 100*time.Millisecond, c.write)
	c.repeat(&c.readers, 300*time.Millisecond, func(rng *rand.Rand) { c.read(rng, true) })
	c.repeat(&c.readers, 300*time.Millisecond, func(rng *rand.Rand) { c.read(rng, false) })
}

func (c *cacheLoad) handle(rng *rand.Rand) jetstream.KeyValue {
	return c.handles[c.client(c.layout, rng)][0]
}

// write leaves each outcome to the log.
func (c *cacheLoad) write(rng *rand.Rand) {
	kv, ctx := c.handle(rng), context.Background()
	key := fmt.Sprint(pick(rng, "a.", "b."), rng.IntN(3))
	if rng.IntN(4) == 0 {
		_ = c.log.record(c.history, call{c.stream(), "cached key Delete"}, key, "", func() (uint64, error) { return 0, kv.Delete(ctx, key) })
		return
	}
	value := c.newValue()
	_ = c.log.record(c.history, call{c.stream(), "cached key Put"}, key, value, func() (uint64, error) {
		revision, err := kv.PutString(ctx, key, strconv.Quote(value))
		if err == nil {
			c.noteRevision(revision, value)
		}
		return revision, err
	})
}

func (c *cacheLoad) noteRevision(revision uint64, value string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	before, known := c.values[revision]
	c.values[revision], c.diverged = value, c.diverged || known && before != value
}

// read keeps a cache for a while. One that never catches up relies on its own confirmations.
func (c *cacheLoad) read(rng *rand.Rand, catchesUp bool) {
	filter, currentAt := pick(rng, "a.>", ">"), c.now()
	ctx, cancel := c.callContext()
	defer cancel()
	cache, err := jetstream.NewCache[string](ctx, c.handle(rng), filter, jetstream.CacheStaleAfter(staleAfter))
	if !c.count(call{c.stream(), "NewCache"}, currentAt, err) {
		return
	}
	defer cache.Stop()
	_ = cache.OnChange(func(e jetstream.CacheEntry[string]) { // it fails only after an end, which is found below
		if e.Err == nil {
			c.noteRevision(e.Revision, e.Value)
		}
	})
	var reading group
	reading.stopped = make(chan struct{})
	reading.Go(func() {
		for {
			c.compare(cache, filter, currentAt)
			if began := c.now(); catchesUp && c.count(call{c.stream(), "Cache.CatchUp"}, began, c.catchUp(cache)) {
				c.compare(cache, filter, began)
			}
			select {
			case <-reading.stopped:
				return
			case <-time.After(200 * time.Millisecond):
			}
		}
	})
	c.linger(rng)
	reading.stop()
	if err := cache.Err(); err != nil {
		c.violate(c.now(), "a cache of %s has ended by itself: %v", c.bucket(), err)
	}
}

func (c *cacheLoad) catchUp(cache *jetstream.Cache[string]) error {
	ctx, cancel := c.callContext()
	defer cancel()
	return cache.CatchUp(ctx)
}

// compare reads a cache that has had all that the bucket held at currentAt.
func (c *cacheLoad) compare(cache *jetstream.Cache[string], filter string, currentAt time.Duration) {
	s := snapshot{what: "a cache of " + filter + " in " + c.bucket(), covers: matcher(filter), values: map[string]string{}}
	began := c.now()
	entries, err := cache.Entries()
	s.span = span{currentAt, c.now()}
	if c.count(call{c.stream(), "Cache.Entries"}, began, err) {
		s.began = max(currentAt, began-staleAfter)
	}
	for _, e := range entries {
		s.values[e.Key] = e.Value
	}
	c.checkLater(func() {
		if !c.isExcused() {
			c.log.checkSnapshot(c.history, s)
		}
	})
}

func (c *cacheLoad) isExcused() bool { return c.diverged && !c.cluster.Servers()[0].AtLeast("2.11") }

func (c *cacheLoad) check() {
	if c.isExcused() {
		c.t.Logf("the replicas of %s have stored different values under one revision", c.stream())
	}
}
