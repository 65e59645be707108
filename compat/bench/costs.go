package main

import (
	"errors"
	"time"
)

var (
	perMessage      = []string{"CPU ns/message"}
	perRequest      = []string{"CPU ns/request"}
	perSubscription = []string{"CPU ns/subscription"}
)

// costs make the second table.
var costs = []workload{
	{name: "mem-conn", title: "idle connection", kind: probing, connections: 100,
		probe: workload.idleConnections, figures: []string{"bytes", "goroutines"}},
	{name: "mem-subs", title: "100,000 idle subscriptions", kind: probing, subjects: 100_000,
		probe: workload.idleSubscriptions, figures: []string{"bytes each", "goroutines in all"}},
	{name: "mem-kept", title: "keeping 1 message in 1,000", kind: receiving, size: 128, messages: 128 * batchMsgs,
		probe: workload.keptMessages, figures: []string{"bytes per Msg", "live bytes per Msg", "bytes per Data alone", "live bytes per Data alone"}},
	{name: "mem-burst", title: "burst of 32 MiB in 1 KiB messages", kind: probing, size: 1 << 10, messages: 32 << 10, calm: 6 * time.Second,
		probe: workload.burst, figures: []string{"KiB before", "KiB with all of it pending", "KiB once handled", "KiB 6 s later"}},
	{name: "busy-1k", title: "1,000 busy subscriptions", kind: receiving, size: 128, subjects: 1000, subscribeEach: true, figures: perMessage},
	{name: "busy-10k", title: "10,000 busy subscriptions", kind: receiving, size: 128, subjects: 10_000, subscribeEach: true, figures: perMessage},
	{name: "flight-64", title: "64 requests in flight", kind: requesting, size: 128, goroutines: 64, figures: perRequest},
	{name: "flight-640", title: "640 requests in flight", kind: requesting, size: 128, goroutines: 640, figures: perRequest},
	{name: "subscribe-10k", title: "subscribing 10,000 times", kind: probing, subjects: 10_000,
		probe: workload.subscribing, figures: perSubscription},
	{name: "subscribe-100k", title: "subscribing 100,000 times", kind: probing, subjects: 100_000,
		probe: workload.subscribing, figures: perSubscription},
}

// subscribing measures the CPU time of a subscription, until the server has it.
func (w workload) subscribing(r *rig) ([]float64, error) {
	c, err := r.connect()
	if err != nil {
		return nil, err
	}
	subjects := w.subjectNames()
	before, errBefore := cpuTime()
	err = c.listenToAll(subjects)
	after, errAfter := cpuTime()
	return []float64{float64(after-before) / float64(len(subjects))}, errors.Join(errBefore, err, errAfter)
}

func (c *client) listenToAll(subjects []string) error {
	for _, subject := range subjects {
		if err := c.listen(subject); err != nil {
			return err
		}
	}
	return c.FlushTimeout(patience)
}
