// Package workers runs user code. A [Pool] supplies the goroutines, [Keyed] bounds
// how many items run at once, and [Serial] runs callbacks one at a time.
//
// A connection keeps up to 16 idle goroutines. Each ends within 100 ms of its last work.
//
// # Goroutine ids
//
// A handler's signature carries no context, so only its goroutine's id shows that a call comes from
// inside it. Ids serve one purpose, that nobody waits for itself, and are read once for each goroutine
// that runs user code:
//
//   - Conn.Shutdown from a handler waits only for the pool's other tasks, except those of GoLoop, which
//     may outlast the caller.
//   - In a drain, a handler can unsubscribe the sync subscription that it reads, for which the drain
//     would wait.
//   - The loop of RequestMany counts as a handler, since a drain waits for it.
//   - A callback that closes the connection, or publishes into a full window, does not wait for the
//     [Serial] that runs it.
//   - Follower.Stop from the follower's handler does not wait for that handler, nor Cache.Stop for a
//     function of OnChange that calls it.
package workers

import (
	"slices"
	"sync"
	"time"

	"github.com/hawser/hawser/internal/fifo"
	"github.com/hawser/hawser/internal/wait"
)

const (
	// maxIdle bounds the workers that stay parked when there is nothing to do.
	maxIdle = 16
	// sweepInterval is how often those end that have been parked since the time before.
	// It is well within the wait of a test's check for leaked goroutines.
	sweepInterval = 50 * time.Millisecond
)

// Task is work for a Pool.
type Task interface{ Run() }

type funcTask func()

func (f funcTask) Run() { f() }

type loopTask func()

func (f loopTask) Run() { f() }

func isAwaited(t Task) bool {
	_, loops := t.(loopTask)
	return !loops
}

// Pool runs tasks that may block, without a goroutine start for each. The zero
// value is ready for use.
//
// No task waits for another: whenever one is queued, a worker is on its way to
// take it. Yet short tasks share a worker, so a burst over many subscriptions
// costs few wake-ups, and idle subscriptions cost no goroutine.
type Pool struct {
	mu       sync.Mutex
	tasks    fifo.Queue[Task]
	roused   bool // a worker is on its way to tasks
	released bool // workers end instead of parking
	members  map[Identity]*member

	idle     []chan struct{} // parked workers, the most recent last
	unused   int             // how many of those have been parked since the last sweep
	sweeper  *time.Timer
	sweepDue bool

	awaited int           // tasks that are queued or running, for WhenOthersDone
	done    chan struct{} // closed when awaited reaches 0
}

// A member is a goroutine that is inside the pool.
type member struct {
	awaited bool // it runs a task that counts in Pool.awaited; guarded by Pool.mu
}

// Go runs f on a worker. It never blocks and may be called under any lock.
func (p *Pool) Go(f func()) { p.Start(funcTask(f)) }

// GoLoop is Go for what lasts as long as what it serves, such as a consumer's fetch
// loop. It may outlast any handler, so [Pool.WhenOthersDone] does not wait for it.
func (p *Pool) GoLoop(f func()) { p.Start(loopTask(f)) }

// Start is Go without the allocation of a closure.
func (p *Pool) Start(t Task) {
	p.mu.Lock()
	p.tasks.Push(t)
	if isAwaited(t) {
		p.awaited++
	}
	p.rouse()
	p.mu.Unlock()
}

// Release lets each worker end once it is idle. Go keeps working.
func (p *Pool) Release() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.released = true
	p.endIdleLocked(len(p.idle))
	if p.sweeper != nil {
		p.sweeper.Stop()
	}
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
func (p *Pool) Enter() (leave func()) { return p.enter(new(member)) }

func (p *Pool) enter(m *member) (leave func()) {
	id := Current()
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, inside := p.members[id]; inside {
		return func() {}
	}
	if p.members == nil {
		p.members = make(map[Identity]*member)
	}
	p.members[id] = m
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.stopAwaitingLocked(m) // its task has called runtime.Goexit
		delete(p.members, id)
	}
}

// WhenOthersDone returns a channel that is closed once no task is queued or running,
// other than loops and the tasks that wait here too. The caller must be Inside, and
// must call resume when it has stopped waiting.
func (p *Pool) WhenOthersDone() (done <-chan struct{}, resume func()) {
	id := Current()
	p.mu.Lock()
	defer p.mu.Unlock()
	m := p.members[id]
	wasAwaited := m.awaited
	p.stopAwaitingLocked(m)
	return wait.Signal(p.awaited == 0, &p.done), func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if wasAwaited {
			m.awaited = true
			p.awaited++
		}
	}
}

func (p *Pool) stopAwaitingLocked(m *member) {
	if !m.awaited {
		return
	}
	m.awaited = false
	p.awaited--
	if p.awaited == 0 && p.done != nil {
		close(p.done)
		p.done = nil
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
		p.unused = min(p.unused, last)
		return
	}
	go p.work()
}

func (p *Pool) work() {
	self := new(member)
	defer p.enter(self)()
	wake := make(chan struct{}, 1)

	p.mu.Lock()
	for {
		p.roused = false
		for p.tasks.Len() > 0 {
			t := p.tasks.Pop()
			if p.tasks.Len() > 0 {
				p.rouse() // t may block
			}
			self.awaited = isAwaited(t)
			p.mu.Unlock()
			t.Run()
			p.mu.Lock()
			p.stopAwaitingLocked(self)
		}
		if p.released || len(p.idle) == maxIdle {
			p.mu.Unlock()
			return
		}
		p.idle = append(p.idle, wake)
		p.scheduleSweepLocked()
		p.mu.Unlock()
		if _, ok := <-wake; !ok {
			return
		}
		p.mu.Lock()
	}
}

// scheduleSweepLocked keeps one timer for all workers, so that parking sets none.
func (p *Pool) scheduleSweepLocked() {
	if p.sweepDue || len(p.idle) == 0 {
		return
	}
	p.sweepDue, p.unused = true, len(p.idle)
	if p.sweeper == nil {
		p.sweeper = time.AfterFunc(sweepInterval, p.sweep)
	} else {
		p.sweeper.Reset(sweepInterval)
	}
}

func (p *Pool) sweep() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sweepDue = false
	p.endIdleLocked(p.unused)
	p.scheduleSweepLocked()
}

// endIdleLocked ends the n workers that have been parked longest.
func (p *Pool) endIdleLocked(n int) {
	for _, wake := range p.idle[:n] {
		close(wake)
	}
	p.idle, p.unused = slices.Delete(p.idle, 0, n), 0
}
