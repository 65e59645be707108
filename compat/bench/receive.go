package main

import (
	"errors"
	"fmt"
	"time"
)

// A receiver asks for messages in batches, and for no more than feedWindow
// batches ahead. That is far below where a client or the server would drop any.
const (
	feedBatch  = 4096
	feedWindow = 8
)

func (w workload) prepareReceive(r *rig) (work, error) {
	c, err := r.connect()
	if err != nil {
		return nil, err
	}
	batches := make(chan struct{}, feedWindow)
	filter := subject
	if w.subjects > 0 {
		filter += ".*"
	}
	intact := 0 // owned by the handler
	err = c.subscribe(filter, func(header map[string][]string, data []byte) {
		if len(data) != w.size || len(header) != len(w.header) {
			return // shows as a short count
		}
		if intact++; intact%feedBatch == 0 {
			batches <- struct{}{}
		}
	})
	return func(d time.Duration) (int, error) {
		return pace(d, patience, askParent, batches)
	}, errors.Join(err, c.FlushTimeout(patience))
}

// pace keeps the window full for d, and then waits for all that it asked for.
// It fails if no batch is completed within the timeout.
func pace(d, timeout time.Duration, ask func() error, batches <-chan struct{}) (int, error) {
	end := time.Now().Add(d)
	stalled := time.NewTimer(timeout)
	defer stalled.Stop()
	asked := 0
	for done := 0; ; done++ {
		for ; asked < done+feedWindow && (asked == 0 || time.Now().Before(end)); asked++ {
			if err := ask(); err != nil {
				return 0, err
			}
		}
		if done == asked {
			return done * feedBatch, nil
		}
		stalled.Reset(timeout)
		select {
		case <-batches:
		case <-stalled.C:
			return 0, fmt.Errorf("short count: only %d of %d batches arrived whole", done, asked)
		}
	}
}
