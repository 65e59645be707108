package main

import (
	"errors"
	"fmt"
	"time"
)

func (w workload) prepareRequest(r *rig) (work, error) {
	responder, err := r.connect()
	if err != nil {
		return nil, err
	}
	if err := errors.Join(responder.echo(), responder.FlushTimeout(patience)); err != nil {
		return nil, err
	}
	requester, err := r.connect()
	if err != nil {
		return nil, err
	}
	data, epoch := w.payload(), time.Now()
	request := func() error {
		start := time.Since(epoch) // reads one clock, where time.Now reads two
		reply, err := requester.request(data)
		r.latency.add(time.Since(epoch) - start)
		if err == nil && len(reply) != len(data) {
			return fmt.Errorf("a reply has %d bytes, not %d", len(reply), len(data))
		}
		return err
	}
	return func(d time.Duration) (int, error) { return repeat(w.goroutines, d, request) }, nil
}
