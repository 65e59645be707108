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
	return w.timeCalls(r, requester.request), nil
}

// prepareCall has the server answer: with an ack, or with the value of a key.
func (w workload) prepareCall(r *rig) (work, error) {
	c, err := r.connectJetStream()
	if err != nil {
		return nil, err
	}
	if !w.keys {
		return w.timeCalls(r, func(data []byte) ([]byte, error) { return data, c.publish(data) }), nil
	}
	get, err := c.openKey()
	return w.timeCalls(r, func([]byte) ([]byte, error) { return get() }), err
}

// timeCalls records the latency of call, whose reply must be as long as its data.
func (w workload) timeCalls(r *rig, call func(data []byte) ([]byte, error)) work {
	data, epoch := w.payload(), time.Now()
	request := func() error {
		start := time.Since(epoch) // reads one clock, where time.Now reads two
		reply, err := call(data)
		r.latency.add(time.Since(epoch) - start)
		if err == nil && len(reply) != len(data) {
			return fmt.Errorf("a reply has %d bytes, not %d", len(reply), len(data))
		}
		return err
	}
	return func(d time.Duration) (int, error) { return repeat(w.goroutines, d, request) }
}
