package workers

import (
	"slices"
	"sync"

	"github.com/hawser/hawser/internal/fifo"
)

// Keyed runs a function on items, a bounded number at a time, and those that
// share a key one after another.
//
// Items that wait take no goroutine and no slot, so a busy key holds no other
// back. How many may wait is for the owner to bound: a subscription does it with
// its pending limits, a JetStream worker with what it pulls.
//
// Except for Pause, its methods never block and may be called under any lock.
// An idle Keyed has no goroutine, and so needs no closing.
type Keyed[T any] struct {
	limit int
	spawn func(func())
	run   func(T)
	work  func() // k.runReady, bound once

	mu      sync.Mutex
	running int // goroutines
	ready   fifo.Queue[keyedItem[T]]
	keys    map[string]*keyQueue[T] // of the keys that have an item ready or running
	batches fifo.Queue[*batch]      // ended by After and not yet done, oldest first
	batch   *batch                  // the one that new items join
}

type keyedItem[T any] struct {
	item  T
	queue *keyQueue[T] // nil without a key
	batch *batch
	// resume, if set, takes the place of the rest. Closing it gives a slot to a paused item.
	resume chan struct{}
}

// A keyQueue holds the items that wait for an earlier one with their key.
type keyQueue[T any] struct {
	key     string
	waiting fifo.Queue[keyedItem[T]]
}

// A batch is the items added between two calls of After.
type batch struct {
	left int
	then func()
}

// NewKeyed returns a Keyed that calls run for at most limit items at once, which must
// be positive. spawn runs a function on another goroutine, without blocking.
func NewKeyed[T any](limit int, spawn func(func()), run func(T)) *Keyed[T] {
	k := &Keyed[T]{limit: limit, spawn: spawn, run: run, keys: make(map[string]*keyQueue[T]), batch: new(batch)}
	k.work = k.runReady
	return k
}

// Add queues an item that may run beside any other.
func (k *Keyed[T]) Add(item T) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.startLocked(k.newItemLocked(item))
}

// AddKeyed queues an item that runs after all earlier ones with the same key.
func (k *Keyed[T]) AddKeyed(key string, item T) {
	k.mu.Lock()
	defer k.mu.Unlock()
	t := k.newItemLocked(item)
	t.queue = k.keys[key]
	if t.queue != nil {
		t.queue.waiting.Push(t)
		return
	}
	t.queue = &keyQueue[T]{key: key}
	k.keys[key] = t.queue
	k.startLocked(t)
}

// Waiting returns how many items wait for an earlier one with the key.
func (k *Keyed[T]) Waiting(key string) int {
	k.mu.Lock()
	defer k.mu.Unlock()
	if queue := k.keys[key]; queue != nil {
		return queue.waiting.Len()
	}
	return 0
}

// Pause lets another item have the caller's slot while wait runs, and then waits for a slot.
// Only run may call it. The item's key stays taken.
func (k *Keyed[T]) Pause(wait func()) {
	k.spawn(k.work)
	wait()
	resume := make(chan struct{})
	k.mu.Lock()
	k.startLocked(keyedItem[T]{resume: resume})
	k.mu.Unlock()
	<-resume
}

// RunNow has the items that match run one after another, without waiting for a slot. It is for
// items that run only has to turn away. match is called under the lock.
func (k *Keyed[T]) RunNow(match func(T) bool) {
	k.spawn(func() {
		t, found := k.takeReady(match)
		if !found {
			return
		}
		defer k.RunNow(match)
		defer func() {
			k.mu.Lock()
			defer k.mu.Unlock()
			k.finishLocked(t)
			k.addRunnerLocked() // for the next of its key
		}()
		k.run(t.item)
	})
}

func (k *Keyed[T]) takeReady(match func(T) bool) (t keyedItem[T], found bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	ready := k.ready.Items()
	i := slices.IndexFunc(ready, func(t keyedItem[T]) bool { return t.resume == nil && match(t.item) })
	if i < 0 {
		return t, false
	}
	t = ready[i]
	copy(ready[1:], ready[:i])
	k.ready.Pop()
	return t, true
}

// After spawns f once all items added so far have run. Later ones do not wait for it.
func (k *Keyed[T]) After(f func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.batch.then = f
	k.batches.Push(k.batch)
	k.batch = new(batch)
	k.endBatchesLocked()
}

func (k *Keyed[T]) runReady() {
	k.mu.Lock()
	for k.ready.Len() > 0 {
		t := k.ready.Pop()
		k.mu.Unlock()
		if t.resume != nil {
			close(t.resume)
			return
		}
		Guard(func() { k.run(t.item) }, func() {
			k.mu.Lock()
			defer k.mu.Unlock()
			k.finishLocked(t)
			k.spawn(k.work)
		})
		k.mu.Lock()
		k.finishLocked(t)
	}
	k.running--
	k.mu.Unlock()
}

func (k *Keyed[T]) newItemLocked(item T) keyedItem[T] {
	k.batch.left++
	return keyedItem[T]{item: item, batch: k.batch}
}

func (k *Keyed[T]) startLocked(t keyedItem[T]) {
	k.ready.Push(t)
	k.addRunnerLocked()
}

func (k *Keyed[T]) addRunnerLocked() {
	if k.running < k.limit {
		k.running++
		k.spawn(k.work)
	}
}

func (k *Keyed[T]) finishLocked(t keyedItem[T]) {
	switch {
	case t.queue == nil:
	case t.queue.waiting.Len() > 0:
		k.ready.Push(t.queue.waiting.Pop()) // at the back, so that keys take turns
	default:
		delete(k.keys, t.queue.key)
	}
	t.batch.left--
	k.endBatchesLocked()
}

func (k *Keyed[T]) endBatchesLocked() {
	for k.batches.Len() > 0 && k.batches.Items()[0].left == 0 {
		k.spawn(k.batches.Pop().then)
	}
}
