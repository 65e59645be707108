package main

import (
	"slices"
	"time"
)

// ordinaryRates publish as seldom as most services do, so only their CPU time says anything.
var ordinaryRates = []workload{
	{name: "rate-500", title: "publish, 500 a second", kind: paced, size: 128, pause: time.Second / 500},
	{name: "rate-5", title: "publish, 5 a second", kind: paced, size: 128, pause: time.Second / 5},
}

// leastPaced is the fewest messages of a paced measurement, which may thus outlast its duration.
const leastPaced = 5

// preparePaced counts the pause after the last message too, in which Hawser has that confirmed.
func (w workload) preparePaced(r *rig) (work, error) {
	c, err := r.connect()
	if err != nil {
		return nil, err
	}
	r.closers = slices.Insert(r.closers, 0, func() error { return c.FlushTimeout(patience) })
	data := w.payload()
	return func(d time.Duration) (int, error) {
		count, began := max(int(d/w.pause), 1), time.Now()
		if d == r.Duration { // not the warm-up
			count = max(count, leastPaced)
		}
		for i := range count {
			if err := c.Publish(subject, data); err != nil {
				return 0, err
			}
			time.Sleep(time.Until(began.Add(time.Duration(i+1) * w.pause)))
		}
		return count, nil
	}, nil
}
