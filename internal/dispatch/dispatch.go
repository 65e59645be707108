// Package dispatch runs a function on items, a bounded number at a time, and
// those that share a key one after another.
//
// Items that wait take no goroutine and no slot, so a busy key holds no other
// back. How many may wait is for the owner to bound: a subscription does it with
// its pending limits, a JetStream worker with what it pulls.
package dispatch

import (
	"sync"

	"github.com/hawser/hawser/internal/fifo"
	"github.com/hawser/hawser/internal/workers"
)

// Pool runs items. Its methods never block and may be called under any lock.
// An idle Pool has no goroutine, and so needs no closing.
type Pool[T any] struct {
	limit int
	spawn func(func())
	run   func(T)
	work  func() // p.drain, bound once

	mu      sync.Mutex
	workers int
	ready   fifo.Queue[task[T]]
	lanes   map[string]*lane[T] // of the keys that have an item ready or running
	batches fifo.Queue[*batch]  // ended by After and not yet done, oldest first
	batch   *batch              // the one that new items join
}

type task[T any] struct {
	item  T
	lane  *lane[T] // nil without a key
	batch *batch
}

// A lane holds the items that wait for an earlier one with their key.
type lane[T any] struct {
	key     string
	waiting fifo.Queue[task[T]]
}

// A batch is the items added between two calls of After.
type batch struct {
	left int
	then func()
}

// New returns a Pool that calls run for at most limit items at once, which must
// be positive. spawn runs a function on another goroutine, without blocking.
func New[T any](limit int, spawn func(func()), run func(T)) *Pool[T] {
	p := &Pool[T]{limit: limit, spawn: spawn, run: run, lanes: make(map[string]*lane[T]), batch: new(batch)}
	p.work = p.drain
	return p
}

// Add queues an item that may run beside any other.
func (p *Pool[T]) Add(item T) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.start(p.enlist(item))
}

// AddKeyed queues an item that runs after all earlier ones with the same key.
func (p *Pool[T]) AddKeyed(key string, item T) {
	p.mu.Lock()
	defer p.mu.Unlock()
	t := p.enlist(item)
	if t.lane = p.lanes[key]; t.lane != nil {
		t.lane.waiting.Push(t)
		return
	}
	t.lane = &lane[T]{key: key}
	p.lanes[key] = t.lane
	p.start(t)
}

// After spawns f once all items added so far have run. Later ones do not wait for it.
func (p *Pool[T]) After(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.batch.then = f
	p.batches.Push(p.batch)
	p.batch = new(batch)
	p.settle()
}

func (p *Pool[T]) drain() {
	p.mu.Lock()
	for p.ready.Len() > 0 {
		t := p.ready.Pop()
		p.mu.Unlock()
		workers.Guard(func() { p.run(t.item) }, func() {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.finish(t)
			p.spawn(p.work)
		})
		p.mu.Lock()
		p.finish(t)
	}
	p.workers--
	p.mu.Unlock()
}

// The methods below need p.mu.

func (p *Pool[T]) enlist(item T) task[T] {
	p.batch.left++
	return task[T]{item: item, batch: p.batch}
}

func (p *Pool[T]) start(t task[T]) {
	p.ready.Push(t)
	if p.workers < p.limit {
		p.workers++
		p.spawn(p.work)
	}
}

func (p *Pool[T]) finish(t task[T]) {
	switch {
	case t.lane == nil:
	case t.lane.waiting.Len() > 0:
		p.ready.Push(t.lane.waiting.Pop()) // at the back, so that keys take turns
	default:
		delete(p.lanes, t.lane.key)
	}
	t.batch.left--
	p.settle()
}

func (p *Pool[T]) settle() {
	for p.batches.Len() > 0 && p.batches.Items()[0].left == 0 {
		p.spawn(p.batches.Pop().then)
	}
}
