package jetstream

import (
	"context"
	"fmt"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/codec"
	"github.com/hawser/hawser/internal/js/cache"
)

var (
	// ErrCacheStale says that a [Cache] has not been known to be current for the time of
	// [CacheStaleAfter], or has ended. It comes with the last known value.
	ErrCacheStale = cache.ErrStale
	// ErrCacheFull fails [NewCache], or ends a [Cache], whose keys pass [CacheMaxBytes].
	ErrCacheFull = cache.ErrFull
	// ErrCacheStopped is why a [Cache] has ended after Stop.
	ErrCacheStopped = cache.ErrStopped
)

const (
	defaultCacheStaleAfter = 30 * time.Second
	minCacheStaleAfter     = 100 * time.Millisecond
	defaultCacheMaxBytes   = 64 << 20
)

// CacheOpt configures [NewCache]. Each [ValueOpt], such as [WithCodec], is one too.
type CacheOpt interface {
	configureCache(*cacheOpts)
}

type cacheOpts struct {
	values     []ValueOpt
	staleAfter time.Duration
	maxBytes   int64
}

type cacheOpt func(*cacheOpts)

func (f cacheOpt) configureCache(o *cacheOpts) { f(o) }

func (f ValueOpt) configureCache(o *cacheOpts) { o.values = append(o.values, f) }

// CacheStaleAfter sets how far behind its bucket a [Cache] may be without an error: 30 seconds
// by default, and at least 100 ms. The cache asks the bucket's leader six times in that time.
// Allow twenty round trips or more, and on a cluster 20 seconds, which outlasts an election.
func CacheStaleAfter(d time.Duration) CacheOpt {
	return cacheOpt(func(o *cacheOpts) { o.staleAfter = d })
}

// CacheMaxBytes bounds the memory of a [Cache], to 64 MiB by default. A key counts with its
// name, its value as it is stored, and 256 bytes; the decoded value may take more or less.
// A deleted key counts 256 bytes for as long as the bucket has its marker.
//
// A cache never evicts. Past the bound NewCache fails, or the cache ends, with [ErrCacheFull].
// Before it ends, it drops the keys that the bucket no longer has, such as after a purge.
// While it checks for those, it can take up to twice the bound.
func CacheMaxBytes(n int64) CacheOpt {
	return cacheOpt(func(o *cacheOpts) { o.maxBytes = n })
}

// A Cache holds the values of a bucket in memory, and follows its changes. It is safe for
// concurrent use. All callers get the same value of a key, so none may change a map, a slice
// or anything else that the value points to.
type Cache[T any] struct{ engine *cache.Cache[T] }

// A CacheEntry is a key of a [Cache].
type CacheEntry[T any] struct {
	Key      string
	Value    T // zero if Err is set
	Revision uint64
	// Err says why the value does not decode. For [Cache.OnChange] it is [ErrKeyNotFound]
	// if the key has been deleted, purged or has expired.
	Err error
}

// NewCache loads the keys that match filter, or with [AllKeys] all, and returns once it has each
// of them. Values are JSON, unless [WithCodec] says otherwise. ctx bounds only the set-up, which
// without a deadline fails when nothing has arrived for 30 seconds, or when it has been
// impossible for that long to confirm that the cache is current.
//
// The cache follows the bucket through outages and elections, until Stop or the end of the
// connection. If the bucket is deleted, the cache goes stale, and if it is created again, the
// cache takes the new one's keys.
//
// It needs the permissions of a watcher, including stream info. A mirror counts as current only when it
// has copied what its origin holds, so that takes the origin's stream info too, and it goes stale while
// the origin is out of reach. One that has been promoted counts as an ordinary bucket. A bucket with
// sources is not compared with them. The right to STREAM.MSG.GET spares a cache with a filter the wait
// for a heartbeat, and a bucket with both key TTLs and history needs it.
//
// kv must be a bucket of this package: see "Wrappers and mocks" in docs/jetstream.md.
func NewCache[T any](ctx context.Context, kv KeyValue, filter string, opts ...CacheOpt) (*Cache[T], error) {
	o := cacheOpts{staleAfter: defaultCacheStaleAfter, maxBytes: defaultCacheMaxBytes}
	for _, opt := range opts {
		if opt != nil {
			opt.configureCache(&o)
		}
	}
	values, err := valueOptions(o.values)
	own, ours := kv.(keyValue)
	switch {
	case err != nil:
		return nil, err
	case o.staleAfter < minCacheStaleAfter:
		return nil, fmt.Errorf("%w: CacheStaleAfter must be at least %v", ErrInvalidOption, minCacheStaleAfter)
	case o.maxBytes <= 0:
		return nil, fmt.Errorf("%w: CacheMaxBytes must be positive", ErrInvalidOption)
	case ctx == nil:
		return nil, hawser.ErrInvalidContext
	case kv == nil:
		return nil, ErrBucketRequired
	case !ours:
		return nil, fmt.Errorf("nats: NewCache cannot use %T: %w", kv, wrapperLacks("a way to ask the bucket's leader whether a watcher is current"))
	}
	engine, err := cache.Start(ctx, own.bucket, cache.Config[T]{
		Filter: filter, StaleAfter: o.staleAfter, MaxBytes: o.maxBytes,
		Decode: func(data []byte) (value T, err error) {
			err = recovering(func() (err error) {
				value, err = codec.Decode[T](values.codec, data)
				return err
			})
			return value, err
		},
	})
	if err != nil {
		return nil, err
	}
	return &Cache[T]{engine}, nil
}

// Get returns the value of key. It does no I/O, takes no lock and allocates nothing.
//
// Without an error, the value is no older than the time of [CacheStaleAfter], and usually no older than
// a trip from the server. A key that leaves the bucket without a marker, as by a purge of its stream,
// stays for up to a sixth of that time, or about a second if the bucket's TTL has removed it. The error
// is
//
//   - [ErrKeyNotFound] if the key is absent, deleted or expired;
//   - one that matches [ErrInvalidKey] if it is no key, or the cache's filter leaves it out;
//   - the codec's, wrapped, if its value does not decode. The ErrorHandler receives that too;
//   - one that matches [ErrCacheStale], together with the last known value, if the cache has not
//     been known to be current for that time, or has ended. If the key was absent or did not
//     decode, the error matches that as well. The ErrorHandler receives it when that time passes.
func (c *Cache[T]) Get(key string) (T, error) { return c.engine.Get(key) }

// Entries returns the keys that the cache holds at one moment, sorted. If the cache is stale,
// they come together with an error that matches [ErrCacheStale].
func (c *Cache[T]) Entries() ([]CacheEntry[T], error) {
	held, err := c.engine.Entries()
	entries := make([]CacheEntry[T], len(held))
	for i, e := range held {
		entries[i] = CacheEntry[T](e)
	}
	return entries, err
}

// OnChange has f called for each key that the cache holds, and then for each change, until the
// cache ends. The calls come one at a time, in order, on another goroutine, and Get already
// shows the change or a later one. f may call any method. Its panic goes to the ErrorHandler.
// OnChange fails only without f, or on a cache that has ended.
//
// A slow f does not hold the cache up. Once 4 MiB of changes wait for it, it gets only the
// latest of each key, as does any watcher that falls behind a bucket without history.
func (c *Cache[T]) OnChange(f func(CacheEntry[T])) error {
	if f == nil {
		return ErrHandlerRequired
	}
	return c.engine.OnChange(func(e cache.Entry[T]) error {
		return recovering(func() error {
			f(CacheEntry[T](e))
			return nil
		})
	})
}

// CatchUp returns once Get shows all that the bucket held when CatchUp was called, or something
// later: call it after a write, to read that. It usually takes one round trip. With a filter it
// takes a few, and lists the filter's keys if any entry of the bucket has been replaced or
// removed. It does not wait for the functions of OnChange.
//
// It goes on through outages and elections until ctx ends. It fails with [ErrBucketNotFound]
// while the bucket is deleted, and with what Err will say once the cache is ending.
func (c *Cache[T]) CatchUp(ctx context.Context) error { return c.engine.CatchUp(ctx) }

// Stop ends the cache, and waits until the functions of OnChange have returned, unless one of
// them calls it. Get goes on returning the last values, with [ErrCacheStale].
func (c *Cache[T]) Stop() { c.engine.Stop() }

// Done returns a channel that is closed when the cache has ended.
func (c *Cache[T]) Done() <-chan struct{} { return c.engine.Done() }

// Err is nil until the cache has ended, and then says why: [ErrCacheStopped],
// [hawser.ErrConnectionDraining], [hawser.ErrConnectionClosed], or a failure such as
// [ErrCacheFull] that the ErrorHandler has received too. A drain ends the cache only after
// the connection's handlers and followers have finished.
func (c *Cache[T]) Err() error { return c.engine.Err() }
