package main

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"time"
)

// keepOneIn is how sparsely keptMessages keeps them.
const keepOneIn = 1000

// A footprint is what this process holds.
type footprint struct {
	memory     float64 // bytes of heap in use, and of stacks
	live       float64 // bytes of objects, without the free slots between them
	goroutines float64
}

func readFootprint() footprint {
	runtime.GC()
	runtime.GC() // a sync.Pool outlasts one collection
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return footprint{float64(m.HeapInuse + m.StackInuse), float64(m.HeapAlloc), float64(runtime.NumGoroutine())}
}

func (f footprint) minus(g footprint) footprint {
	return footprint{f.memory - g.memory, f.live - g.live, f.goroutines - g.goroutines}
}

// idleConnections takes the mean of many, since the heap grows by whole spans.
func (w workload) idleConnections(r *rig) ([]float64, error) {
	var before footprint
	for i := range 1 + w.connections {
		c, err := r.connect()
		if err != nil {
			return nil, err
		}
		if err := c.FlushTimeout(patience); err != nil {
			return nil, err
		}
		if i == 0 { // which paid for what a process sets up once
			before = readFootprint()
		}
	}
	grown, n := readFootprint().minus(before), float64(w.connections)
	return []float64{grown.memory / n, grown.goroutines / n}, nil
}

func (w workload) idleSubscriptions(r *rig) ([]float64, error) {
	c, err := r.connect()
	if err != nil {
		return nil, err
	}
	subjects := w.subjectNames()
	defer runtime.KeepAlive(subjects) // so that they count on neither side
	before := readFootprint()
	err = c.listenToAll(subjects)
	grown := readFootprint().minus(before)
	return []float64{grown.memory / float64(len(subjects)), grown.goroutines}, err
}

// keptMessages measures what is freed by letting go of the messages kept. A
// Msg may pin far more than its Data does, so it measures both.
func (w workload) keptMessages(r *rig) ([]float64, error) {
	c, err := r.connect()
	if err != nil {
		return nil, err
	}
	batches := make(chan struct{}, 1)
	count := 0 // owned by the handler
	payloads := make([][]byte, 0, w.messages/keepOneIn)
	release, err := c.sample(func(data []byte) bool {
		count++
		keep := count%keepOneIn == 0
		if keep {
			payloads = append(payloads, data)
		}
		if count%batchMsgs == 0 {
			batches <- struct{}{}
		}
		return keep
	})
	if err := errors.Join(err, c.FlushTimeout(patience)); err != nil {
		return nil, err
	}
	for range w.messages / batchMsgs {
		if _, err := askFor(0, patience, askParent, batches); err != nil {
			return nil, err
		}
	}
	withMsgs := readFootprint()
	release()
	withData := readFootprint()
	clear(payloads)
	bare := readFootprint()
	msgs, data, n := withMsgs.minus(bare), withData.minus(bare), float64(len(payloads))
	return []float64{msgs.memory / n, msgs.live / n, data.memory / n, data.live / n}, nil
}

// A shelf keeps messages alive. It is safe for concurrent use.
type shelf[Msg any] struct {
	mu   sync.Mutex
	msgs []*Msg
}

func (s *shelf[Msg]) offer(m *Msg, data []byte, keep func([]byte) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if keep(data) {
		s.msgs = append(s.msgs, m)
	}
}

func (s *shelf[Msg]) clear() {
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.msgs)
}

// burst publishes to the connection's own handler, which is held up until all
// has arrived. Its figures are the growth since before connecting.
func (w workload) burst(r *rig) ([]float64, error) {
	var figures []float64
	start := readFootprint()
	record := func() { figures = append(figures, readFootprint().minus(start).memory/(1<<10)) }

	c, err := r.connect()
	if err != nil {
		return nil, err
	}
	arrived, handled := make(chan struct{}), make(chan struct{})
	count := 0 // owned by the handler
	err = c.subscribe(subject, func(map[string][]string, []byte) {
		<-arrived
		count++
		if count == w.messages {
			close(handled)
		}
	})
	if err := errors.Join(err, c.FlushTimeout(patience)); err != nil {
		return nil, err
	}
	record()

	data := w.payload()
	for i := 0; i < w.messages && err == nil; i++ {
		err = c.Publish(subject, data)
	}
	err = errors.Join(err, c.FlushTimeout(patience))
	record()
	close(arrived)
	if err != nil {
		return nil, err
	}

	select {
	case <-handled:
	case <-time.After(patience):
		return nil, fmt.Errorf("short count: fewer than %d messages arrived", w.messages)
	}
	record()

	// A buffer may shrink only upon a read. The second round trip shows that
	// the reader is done with the first.
	time.Sleep(w.calm)
	err = errors.Join(c.FlushTimeout(patience), c.FlushTimeout(patience))
	record()
	return figures, err
}
