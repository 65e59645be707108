package publish

import "sync"

// A Ticket is a Window's way from a future to its publish. It is guarded by Window.mu.
type Ticket struct {
	pending *pendingPublish // nil once the future has resolved, or has its copy of the message
}

func (t *Ticket) ticket() *Ticket { return t }

// Future holds the outcome of an async publish, with a face's own type of ack. Its
// channels are made when they are asked for, and one that can yield nothing stays nil.
type Future[A any] struct {
	Ticket

	mu     sync.Mutex
	ack    *A // one of ack and err is set, once
	err    error
	acked  chan *A
	failed chan error
}

// Ok yields the ack.
func (f *Future[A]) Ok() <-chan *A {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.acked == nil && f.err == nil {
		f.acked = make(chan *A, 1)
		if f.ack != nil {
			f.acked <- f.ack
		}
	}
	return f.acked
}

// Err yields the error.
func (f *Future[A]) Err() <-chan error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.failed == nil && f.ack == nil {
		f.failed = make(chan error, 1)
		if f.err != nil {
			f.failed <- f.err
		}
	}
	return f.failed
}

// Resolve gives the future its ack.
func (f *Future[A]) Resolve(ack *A) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.ack = ack
	if f.acked != nil {
		f.acked <- ack
	}
}

// Fail gives the future its error. It calls record first, with whether anyone waits for that.
func (f *Future[A]) Fail(err error, record func(awaited bool)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	record(f.failed != nil)
	f.err = err
	if f.failed != nil {
		f.failed <- err
	}
}

// Outcome may be called only once the future has resolved.
func (f *Future[A]) Outcome() (*A, error) { return f.ack, f.err }
