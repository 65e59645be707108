// Package workers runs user code. A [Pool] supplies the goroutines, [Keyed] bounds
// how many items run at once, and [Serial] runs callbacks one at a time.
package workers

import (
	"sync"

	"github.com/hawser/hawser/internal/fifo"
)

// maxIdle bounds the workers that stay parked when there is nothing to do.
const maxIdle = 16

// Task is work for a Pool.
type Task interface{ Run() }

// Func makes a function a Task.
type Func func()

// Run calls f.
func (f Func) Run() { f() }

// Pool runs tasks that may block, without a goroutine start for each. The zero
// value is ready for use.
//
// No task waits for another: whenever one is queued, a worker is on its way to
// take it. Yet short tasks share a worker, so a burst over many subscriptions
// costs few wake-ups, and idle subscriptions cost no goroutine.
type Pool struct {
	mu       sync.Mutex
	tasks    fifo.Queue[Task]
	idle     []chan struct{} // parked workers, the most recent last
	roused   bool            // a worker is on its way to tasks
	released bool            // workers end instead of parking
	members  map[Identity]struct{}
}

// Go runs t on a worker. It never blocks and may be called under any lock.
func (p *Pool) Go(t Task) {
	p.mu.Lock()
	p.tasks.Push(t)
	p.rouse()
	p.mu.Unlock()
}

// Release lets each worker end once it is idle. Go keeps working.
func (p *Pool) Release() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.released = true
	for _, wake := range p.idle {
		close(wake)
	}
	p.idle = nil
}

// Inside reports whether the caller runs in one of the pool's tasks, and so
// must not wait for them all. It is slow.
func (p *Pool) Inside() bool {
	id := Current()
	p.mu.Lock()
	defer p.mu.Unlock()
	_, ok := p.members[id]
	return ok
}

// Enter makes Inside true for the calling goroutine, until it calls leave.
func (p *Pool) Enter() (leave func()) {
	id := Current()
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, inside := p.members[id]; inside {
		return func() {}
	}
	if p.members == nil {
		p.members = make(map[Identity]struct{})
	}
	p.members[id] = struct{}{}
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.members, id)
	}
}

func (p *Pool) rouse() {
	if p.roused {
		return
	}
	p.roused = true
	if last := len(p.idle) - 1; last >= 0 {
		p.idle[last] <- struct{}{}
		p.idle = p.idle[:last]
		return
	}
	go p.work()
}

func (p *Pool) work() {
	defer p.Enter()()
	wake := make(chan struct{}, 1)

	p.mu.Lock()
	for {
		p.roused = false
		for p.tasks.Len() > 0 {
			t := p.tasks.Pop()
			if p.tasks.Len() > 0 {
				p.rouse() // t may block
			}
			p.mu.Unlock()
			t.Run()
			p.mu.Lock()
		}
		if p.released || len(p.idle) == maxIdle {
			p.mu.Unlock()
			return
		}
		p.idle = append(p.idle, wake)
		p.mu.Unlock()
		if _, ok := <-wake; !ok {
			return
		}
		p.mu.Lock()
	}
}
