package cache

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/hawser/hawser/internal/js/kv"
	"github.com/hawser/hawser/internal/wire"
)

// keyOverhead is about what the cache and its watcher need for a key, beside its text and value.
const keyOverhead = 256

// Entry is a key with what Get returns for it while the cache is current.
type Entry[T any] struct {
	Key      string
	Value    T
	Revision uint64
	Err      error
}

// An entry never changes once it is stored.
type entry[T any] struct {
	Entry[T]
	staleErr error // Err for a cache that is stale, if Err is set
	size     int64
	order    uint64 // of its arrival; revisions start over with the bucket
}

// Get takes no lock and allocates nothing, so each error that it returns was made before.
func (c *Cache[T]) Get(key string) (value T, _ error) {
	s := c.status.Load() // first, since it vouches only for the entries before it
	current := c.isCurrent(s)
	e := c.load(key)
	switch {
	case e != nil && current:
		return e.Value, e.Err
	case e != nil:
		return e.Value, cmp.Or(e.staleErr, s.stale)
	case !kv.IsKey(key):
		return value, c.js.Err.InvalidKey
	case !c.covers(key):
		return value, c.outside
	case current:
		return value, c.js.Err.KeyNotFound
	}
	return value, s.staleAbsent
}

// covers reports whether the filter matches a valid key. Most filters are a prefix, which is quicker to compare.
func (c *Cache[T]) covers(key string) bool {
	prefix, isOpen := strings.CutSuffix(c.cfg.Filter, ">")
	return isOpen && strings.HasPrefix(key, prefix) || wire.Matches(c.cfg.Filter, key)
}

func (c *Cache[T]) load(key string) *entry[T] {
	found, _ := c.entries.Load(key)
	e, _ := found.(*entry[T])
	return e
}

// Entries returns the entries of one moment, sorted by key.
func (c *Cache[T]) Entries() ([]Entry[T], error) {
	s := c.status.Load()
	c.mu.Lock()
	held := c.allLocked()
	c.mu.Unlock()
	all := make([]Entry[T], len(held))
	for i, e := range held {
		all[i] = e.Entry
	}
	slices.SortFunc(all, func(a, b Entry[T]) int { return strings.Compare(a.Key, b.Key) })
	if !c.isCurrent(s) {
		return all, s.stale
	}
	return all, nil
}

func (c *Cache[T]) allLocked() (all []*entry[T]) {
	for _, found := range c.entries.Range {
		e, _ := found.(*entry[T])
		all = append(all, e)
	}
	return all
}

// apply fails if the cache has no room for update.
func (c *Cache[T]) apply(update *kv.Entry) error {
	order := c.applied.Add(1)
	old, removed := c.load(update.Key), update.Op != kv.OpPut
	if old == nil && removed {
		return c.noteMarker()
	}
	e := &entry[T]{order: order, size: int64(keyOverhead + len(update.Key) + len(update.Value))}
	e.Key, e.Revision = strings.Clone(update.Key), update.Revision // without a copy, it would keep its message alive
	if old != nil {
		c.bytes -= old.size
	}
	if removed {
		e.Err = c.js.Err.KeyNotFound
		_ = c.noteMarker() // it takes less than its value did
	} else {
		if err := c.checkGrowth(e.size, 0); err != nil {
			return err
		}
		c.bytes += e.size
		c.decode(e, update.Value)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if removed {
		c.entries.Delete(e.Key)
	} else {
		c.entries.Store(e.Key, e)
	}
	for _, l := range c.listeners {
		l.addLocked(change[T]{entry: e, added: old == nil, removed: removed})
	}
	return nil
}

func (c *Cache[T]) decode(e *entry[T], data []byte) {
	value, err := c.cfg.Decode(bytes.Clone(data)) // a codec may keep its input
	if err == nil {
		e.Value = value
		return
	}
	e.Err = fmt.Errorf("nats: cannot decode revision %d of key %q in bucket %q: %w", e.Revision, e.Key, c.bucket.Name, err)
	e.staleErr = fmt.Errorf("%w: %w", ErrStale, e.Err)
	c.js.Conn.Report(e.Err)
}

// noteMarker keeps what the watcher remembers of deleted keys within the bound.
func (c *Cache[T]) noteMarker() error {
	c.markers++
	return c.checkGrowth(0, c.markers)
}

// checkGrowth is checkRoom for an entry. After the initial ones the counts can be too high: a marker
// may repeat a key, and keys may have expired or belong to a bucket that has been replaced. So a
// round decides, and until then the values may take twice the bound.
func (c *Cache[T]) checkGrowth(more int64, markers int) error {
	err := c.checkRoom(more, markers)
	if err == nil || !c.loaded || c.bytes+more-c.cfg.MaxBytes > c.cfg.MaxBytes {
		return err
	}
	c.rounds.join()
	return nil
}

// checkRoom fails if so many more bytes, and so many deleted keys, would pass the bound.
func (c *Cache[T]) checkRoom(more int64, markers int) error {
	if c.bytes+more+int64(markers)*keyOverhead <= c.cfg.MaxBytes {
		return nil
	}
	err := fmt.Errorf("%w: the keys that match %q in bucket %q take more than the %d bytes of CacheMaxBytes", ErrFull, c.cfg.Filter, c.bucket.Name, c.cfg.MaxBytes)
	if markers > 0 {
		err = fmt.Errorf("%w, counting %d deleted ones that PurgeDeletes would remove", err, markers)
	}
	return err
}
