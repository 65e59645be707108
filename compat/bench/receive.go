package main

import (
	"fmt"
	"sync/atomic"
	"time"
)

// A receiver asks for messages in batches, and for no more than batchWindow
// batches ahead. That is far below where a client or the server would drop any.
const (
	batchMsgs   = 4096
	batchWindow = 8
)

func (w workload) prepareReceive(r *rig) (work, error) {
	c, err := r.connect()
	if err != nil {
		return nil, err
	}
	batches := make(chan struct{}, batchWindow)
	var intact atomic.Int64
	count := func(whole bool) { // one that is not shows as a short count
		if whole && intact.Add(1)%batchMsgs == 0 {
			batches <- struct{}{}
		}
	}
	handle := func(header map[string][]string, data []byte) {
		count(len(data) == w.size && len(header) == len(w.header))
	}
	subscribe := func(filter string) error { return c.subscribe(filter, handle) }
	if w.views {
		subscribe = func(filter string) error {
			return c.look(filter, func(traced bool, data []byte) { count(len(data) == w.size && traced == (w.header != nil)) })
		}
	}
	filters := w.subjectNames()
	if w.subjects > 0 && !w.subscribeEach {
		filters = []string{subject + ".*"}
	}
	for _, filter := range filters {
		if err := subscribe(filter); err != nil {
			return nil, err
		}
	}
	return func(d time.Duration) (int, error) {
		return askFor(d, patience, askParent, batches)
	}, c.FlushTimeout(patience)
}

// askFor keeps the window full for d, and then waits for all that it asked for.
// It fails if no batch is completed within the timeout.
func askFor(d, timeout time.Duration, ask func() error, batches <-chan struct{}) (int, error) {
	end := time.Now().Add(d)
	stalled := time.NewTimer(timeout)
	defer stalled.Stop()
	asked := 0
	for done := 0; ; done++ {
		for ; asked < done+batchWindow && (asked == 0 || time.Now().Before(end)); asked++ {
			if err := ask(); err != nil {
				return 0, err
			}
		}
		if done == asked {
			return done * batchMsgs, nil
		}
		stalled.Reset(timeout)
		select {
		case <-batches:
		case <-stalled.C:
			return 0, fmt.Errorf("short count: only %d of %d batches arrived whole", done, asked)
		}
	}
}
