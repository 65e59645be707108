package cache

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/hawser/hawser/internal/workers"
)

// maxWaitingBytes is how many changes may wait for a listener before those of one key are merged.
const maxWaitingBytes = 4 << 20

// A change is a key's new entry. Its listeners take an added key for absent until then.
type change[T any] struct {
	entry          *entry[T]
	added, removed bool
}

// A listener calls a function for each change, and never holds the cache up. Guarded by Cache.mu.
type listener[T any] struct {
	calls  workers.Serial[*entry[T]]
	bytes  int64                // of the entries in calls
	merged map[string]change[T] // the latest of each key since calls was full; they follow when it is empty
}

// OnChange has f called for each entry, and then for each change. f returns a panic as an error.
func (c *Cache[T]) OnChange(f func(Entry[T]) error) error {
	l := &listener[T]{merged: map[string]change[T]{}}
	report := func(e *entry[T], err error) {
		c.js.Conn.Report(fmt.Errorf("nats: handling a change of key %q in bucket %q: %w", e.Key, c.bucket.Name, err))
	}
	l.calls.Mu = &c.mu
	l.calls.Go = func(run func()) {
		c.tasks.Add(1)
		c.js.Conn.Workers().Go(func() {
			defer c.tasks.Done()
			run()
		})
	}
	l.calls.Run = func(e *entry[T]) {
		if c.ending.Err() != nil {
			return
		}
		if err := f(e.Entry); err != nil {
			report(e, err)
		}
	}
	l.calls.Done = func(e *entry[T], goexit bool) {
		if goexit {
			report(e, workers.ErrGoexit)
		}
		l.doneLocked(e)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ending.Err() != nil {
		return context.Cause(c.ending)
	}
	c.listeners = append(c.listeners, l)
	l.pushLocked(c.allLocked())
	return nil
}

func (l *listener[T]) addLocked(next change[T]) {
	key := next.entry.Key
	if l.bytes < maxWaitingBytes && len(l.merged) == 0 {
		l.pushLocked([]*entry[T]{next.entry})
		return
	}
	if earlier, waits := l.merged[key]; waits {
		next.added = earlier.added
	}
	if next.added && next.removed { // or keys that come and go would pile up
		delete(l.merged, key)
	} else {
		l.merged[key] = next
	}
}

func (l *listener[T]) doneLocked(e *entry[T]) {
	l.bytes -= e.size
	if l.bytes > 0 {
		return
	}
	var entries []*entry[T]
	for _, merged := range l.merged {
		entries = append(entries, merged.entry)
	}
	clear(l.merged)
	l.pushLocked(entries)
}

// pushLocked queues entries of different keys, the oldest first.
func (l *listener[T]) pushLocked(entries []*entry[T]) {
	slices.SortFunc(entries, func(a, b *entry[T]) int { return cmp.Compare(a.order, b.order) })
	for _, e := range entries {
		l.bytes += e.size
		l.calls.PushLocked(e)
	}
}
