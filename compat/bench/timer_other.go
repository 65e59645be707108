//go:build !linux

package main

import "time"

// A preciseTimer is as precise as the runtime's here. The report gives the round trip that results.
type preciseTimer struct{}

func newPreciseTimer() (*preciseTimer, error) { return new(preciseTimer), nil }

func (*preciseTimer) sleep(d time.Duration) error {
	time.Sleep(d)
	return nil
}

func (*preciseTimer) close() {}
