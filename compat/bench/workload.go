package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser/jetstream"
)

const subject = "bench.data"

type kind int

const (
	publishing kind = iota // to a subject with no subscriber
	receiving              // in a handler, from the parent process
	requesting             // with the responder on a second connection of the same process
	calling                // JetStream, one call at a time
	storing                // in a stream, with async publishes
	replaying              // a stream that the parent process has filled
	probing                // with no help from the parent process
	paced                  // as publishing, with pauses
	far                    // across a link that delays
)

// A workload is one row of the first table, or a few of the second.
type workload struct {
	name, title string
	kind        kind
	size        int // of the payload
	header      map[string][]string
	goroutines  int // that publish or request
	subjects    int // distinct ones, if more than the usual one
	tls         bool
	keys        bool                             // the subjects are the keys of a bucket
	reader      func(*streamClient) streamReader // that replays
	writer      func(*streamClient) streamWriter // that stores
	views       bool                             // Hawser receives by SubscribeView
	replicated  bool                             // the stream has three replicas, on a cluster

	subscribeEach bool          // subject, in place of one wildcard
	connections   int           // that idle
	messages      int           // that a probe handles
	calm          time.Duration // that follows a burst

	pause time.Duration // from one paced message to the next

	// Across a far link, fill prepares the server for measurements of length d, and start one measurement.
	fill    func(_ workload, _ context.Context, _ jetstream.JetStream, d time.Duration) error
	start   func(workload, context.Context, *rig, *farClient) (work, error)
	entries int // of the bucket

	// figures titles its rows in the second table, and probe measures them.
	// Without a probe, the one figure is the CPU time per message.
	figures []string
	probe   func(workload, *rig) ([]float64, error)
}

const traceKey = "Trace-Id"

var twoHeaders = map[string][]string{"Content-Type": {"application/json"}, traceKey: {"4bf92f3577b34da6"}}

var workloads = slices.Concat(throughputs, ordinaryRates, farLinks, costs, listings, transfers)

// throughputs make the first table, with ordinaryRates and farLinks.
var throughputs = []workload{
	{name: "pub", title: "publish, 1 goroutine", kind: publishing, size: 128, goroutines: 1},
	{name: "pub-8", title: "publish, 8 goroutines", kind: publishing, size: 128, goroutines: 8},
	{name: "pub-subjects", title: "publish over 10,000 subjects", kind: publishing, size: 128, goroutines: 1, subjects: 10_000},
	{name: "pub-16k", title: "publish 16 KiB", kind: publishing, size: 16 << 10, goroutines: 1},
	{name: "pub-headers", title: "publish with 2 headers", kind: publishing, size: 128, header: twoHeaders, goroutines: 1},
	{name: "recv", title: "receive", kind: receiving, size: 128},
	{name: "recv-headers", title: "receive with 2 headers", kind: receiving, size: 128, header: twoHeaders},
	{name: "recv-view", title: "receive by view", kind: receiving, size: 128, views: true},
	{name: "recv-view-headers", title: "receive by view with 2 headers", kind: receiving, size: 128, header: twoHeaders, views: true},
	{name: "recv-subjects", title: "receive over 10,000 subjects", kind: receiving, size: 128, subjects: 10_000},
	{name: "recv-tls", title: "receive over TLS", kind: receiving, size: 128, tls: true},
	{name: "req", title: "request and reply, serial", kind: requesting, size: 128, goroutines: 1},
	{name: "req-64", title: "request and reply, 64 callers", kind: requesting, size: 128, goroutines: 64},
	{name: "js-sync", title: "JetStream sync publish", kind: calling, size: 128, goroutines: 1},
	{name: "kv-get", title: "KV get", kind: calling, size: 128, goroutines: 1, keys: true},
	{name: "js-pub", title: "JetStream async publish", kind: storing, size: 128,
		writer: func(c *streamClient) streamWriter { return c.publishAll }},
	{name: "js-bulk", title: "BulkPublisher / PublishAsync", kind: storing, size: 128, writer: bulk},
	{name: "js-bulk-r3", title: "BulkPublisher / PublishAsync, 3 replicas", kind: storing, size: 128, writer: bulk, replicated: true},
	{name: "js-bulk-orbit", title: "BulkPublisher / orbit.go's FastPublisher", kind: storing, size: 128, writer: fastIngest},
	{name: "js-bulk-orbit-r3", title: "BulkPublisher / orbit.go's FastPublisher, 3 replicas", kind: storing, size: 128, writer: fastIngest, replicated: true},
	{name: "js-ordered-sub", title: "ordered replay, subscription", kind: replaying, size: 128,
		reader: func(c *streamClient) streamReader { return c.subscribeOrdered }},
	{name: "js-ordered-view", title: "ordered replay by view", kind: replaying, size: 128,
		reader: func(c *streamClient) streamReader { return c.viewOrdered }},
	{name: "js-ordered-consume", title: "ordered replay, Consume", kind: replaying, size: 128,
		reader: func(c *streamClient) streamReader { return c.consumeOrdered }},
	{name: "js-consume", title: "Consume with acks", kind: replaying, size: 128,
		reader: func(c *streamClient) streamReader { return c.consumeAndAck }},
	{name: "js-consume-view", title: "ConsumeView with acks", kind: replaying, size: 128,
		reader: func(c *streamClient) streamReader { return c.viewAndAck }},
	{name: "older-pub", title: "nc.JetStream: async publish", kind: storing, size: 128,
		writer: func(c *streamClient) streamWriter { return c.older.publishAll }},
	{name: "older-push", title: "nc.JetStream: Subscribe with acks", kind: replaying, size: 128,
		reader: func(c *streamClient) streamReader { return c.older.push }},
	{name: "older-fetch", title: "nc.JetStream: Fetch of 100 with acks", kind: replaying, size: 128,
		reader: func(c *streamClient) streamReader { return c.older.fetch(100) }},
	{name: "older-fetch-10", title: "nc.JetStream: Fetch of 10 with acks", kind: replaying, size: 128,
		reader: func(c *streamClient) streamReader { return c.older.fetch(10) }},
	{name: "older-ordered", title: "nc.JetStream: ordered replay", kind: replaying, size: 128,
		reader: func(c *streamClient) streamReader { return c.older.ordered }},
}

func bulk(c *streamClient) streamWriter       { return c.bulk }
func fastIngest(c *streamClient) streamWriter { return c.fastIngest }

// work keeps a prepared workload busy for about d, and returns once all its
// messages, at least one, have got through.
type work func(d time.Duration) (messages int, err error)

func (w workload) prepare(r *rig) (work, error) {
	switch {
	case r.Contender == bareSocket:
		return w.prepareSocket(r)
	case w.kind == publishing:
		return w.preparePublish(r)
	case w.kind == paced:
		return w.preparePaced(r)
	case w.kind == far:
		return w.prepareFar(r)
	case w.kind == receiving:
		return w.prepareReceive(r)
	case w.kind == calling:
		return w.prepareCall(r)
	case w.kind == storing:
		return w.prepareStore(r)
	case w.kind == replaying:
		return w.prepareReplay(r)
	}
	return w.prepareRequest(r)
}

func (w workload) payload() []byte { return bytes.Repeat([]byte{'x'}, w.size) }

// subjectNames returns the workload's subjects, which are all of one length.
func (w workload) subjectNames() []string {
	if w.subjects == 0 {
		return []string{subject}
	}
	names := make([]string, w.subjects)
	for i := range names {
		names[i] = fmt.Sprintf("%s.%06d", subject, i)
	}
	return names
}

// repeat calls step over and over from each of so many goroutines until d has
// passed, and returns the number of calls.
func repeat(goroutines int, d time.Duration, step func() error) (int, error) {
	var stop atomic.Bool
	defer time.AfterFunc(d, func() { stop.Store(true) }).Stop()
	var total atomic.Int64
	errs := make([]error, goroutines)
	var wg sync.WaitGroup
	for i := range goroutines {
		wg.Go(func() {
			var calls int64
			var err error
			for ; err == nil && (calls == 0 || !stop.Load()); calls++ {
				err = step()
			}
			total.Add(calls)
			errs[i] = err
		})
	}
	wg.Wait()
	return int(total.Load()), errors.Join(errs...)
}
