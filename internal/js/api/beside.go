package api

import (
	"sync"

	"github.com/hawser/hawser/internal/workers"
)

// An Answer is the result of a request that runs beside its caller's.
type Answer[T any] struct {
	done      chan struct{} // closed once the fields below are set
	panics    chan any
	abandoned chan struct{}
	abandon   sync.Once

	value T
	err   error
}

// Beside makes a request on another goroutine, so that it shares a round trip with the caller's
// next one. Wait or Abandon must follow.
//
// A server works on API requests in parallel, so either may take effect first, whichever was
// sent or answered first. A proof may rely only on both having begun after what came before them.
func Beside[T any](request func() (T, error)) *Answer[T] {
	a := &Answer[T]{done: make(chan struct{}), panics: make(chan any), abandoned: make(chan struct{}), err: workers.ErrGoexit}
	go func() {
		defer close(a.done)
		defer func() {
			if value := recover(); value != nil {
				a.passOn(value)
			}
		}()
		a.value, a.err = request()
	}()
	return a
}

// passOn gives the panic of a middleware or a ClientTrace to the caller, who may recover from it.
func (a *Answer[T]) passOn(value any) {
	select {
	case a.panics <- value:
	case <-a.abandoned:
		panic(value)
	}
}

// Wait returns the request's result. It may be called again.
func (a *Answer[T]) Wait() (T, error) {
	select {
	case <-a.done:
		return a.value, a.err
	case value := <-a.panics:
		panic(value)
	}
}

// Abandon leaves the request to end by itself. It does nothing after Wait, or on nil.
func (a *Answer[T]) Abandon() {
	if a != nil {
		a.abandon.Do(func() { close(a.abandoned) })
	}
}
