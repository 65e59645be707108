package workers

import (
	"sync"

	"github.com/hawser/hawser/internal/fifo"
)

// Serial runs a callback on items one at a time, in order, on a goroutine that it
// has only while there are any. It goes on after a callback's runtime.Goexit.
//
// Its owner sets the exported fields before use, guards it with Mu, and bounds it.
type Serial[T any] struct {
	Mu *sync.Mutex
	// Go runs a function on another goroutine, without blocking.
	Go func(func())
	// Run calls user code, without Mu.
	Run func(T)
	// Done runs under Mu after each item. It may push more.
	Done func(item T, goexit bool)
	// Overflow, which may be nil, is asked under Mu before each item and after the
	// last. What it returns runs next: a count of the items that found no room.
	Overflow func() (T, bool)

	queue   fifo.Queue[T]
	running bool
	runner  Identity // of the goroutine, once it has begun
}

// PushLocked queues an item. It never blocks.
func (s *Serial[T]) PushLocked(item T) {
	s.queue.Push(item)
	if !s.running {
		s.running = true
		s.Go(s.runAll)
	}
}

// WaitingLocked returns the items that have not begun, oldest first. The slice is
// valid until the next push, or until Mu is released.
func (s *Serial[T]) WaitingLocked() []T { return s.queue.Items() }

// InsideLocked reports whether the caller runs in a callback, and so must not wait
// for the queue. It releases Mu while it finds out, which is slow.
func (s *Serial[T]) InsideLocked() bool {
	runner := s.runner
	if runner == "" {
		return false
	}
	s.Mu.Unlock()
	defer s.Mu.Lock()
	return runner == Current()
}

func (s *Serial[T]) runAll() {
	self := Current()
	s.Mu.Lock()
	s.runner = self
	for {
		item, ok := s.nextLocked()
		if !ok {
			break
		}
		s.Mu.Unlock()
		Guard(func() { s.Run(item) }, func() {
			s.Mu.Lock()
			defer s.Mu.Unlock()
			s.runner = ""
			s.Done(item, true)
			s.Go(s.runAll)
		})
		s.Mu.Lock()
		s.Done(item, false)
	}
	s.running, s.runner = false, ""
	s.Mu.Unlock()
}

func (s *Serial[T]) nextLocked() (item T, ok bool) {
	if s.Overflow != nil {
		item, ok = s.Overflow()
	}
	if !ok && s.queue.Len() > 0 {
		return s.queue.Pop(), true
	}
	return item, ok
}
