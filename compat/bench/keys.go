package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/jetstream"
)

const keysBucket = "bench"

var perListing = []string{"ms", "peak KiB from the system"}

var listings = []workload{
	{name: "kv-keys", title: "Keys of 100,000", kind: probing, size: 128, subjects: 100_000, keys: true,
		probe: workload.allKeys, figures: perListing},
	{name: "kv-list", title: "ListKeys of 100,000", kind: probing, size: 128, subjects: 100_000, keys: true,
		probe: workload.streamedKeys, figures: perListing},
}

// startBucketServer returns a server whose bucket has a key for each subject of w.
func (w workload) startBucketServer() (*server, error) {
	s, err := startStreamServer(0, w.size)
	if err != nil {
		return nil, err
	}
	if err := w.fillBucket(s.endpoint); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (w workload) fillBucket(at endpoint) error {
	nc, err := hawser.Connect(at.Addr)
	if err != nil {
		return err
	}
	defer nc.Close()
	js, err := jetstream.New(nc)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	if _, err := js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: keysBucket}); err != nil {
		return err
	}
	keys, value, sent := w.subjectNames(), w.payload(), 0
	return publishInWindow(
		func(data []byte) (jetstream.PubAckFuture, error) {
			return js.PublishAsync("$KV."+keysBucket+"."+keys[sent-1], data)
		},
		func(ack *jetstream.PubAck) uint64 { return ack.Sequence },
	)(ctx, func() []byte {
		if sent == len(keys) {
			return nil
		}
		sent++
		return value
	})
}

// A keyCounter lists a bucket, with ListKeys if streamed and otherwise with Keys.
type keyCounter func(ctx context.Context, streamed bool) (int, error)

func counterOf[Opt any, Lister interface{ Keys() <-chan string }](kv interface {
	Keys(context.Context, ...Opt) ([]string, error)
	ListKeys(context.Context, ...Opt) (Lister, error)
},
) keyCounter {
	return func(ctx context.Context, streamed bool) (n int, _ error) {
		if !streamed {
			keys, err := kv.Keys(ctx)
			return len(keys), err
		}
		lister, err := kv.ListKeys(ctx)
		if err != nil {
			return 0, err
		}
		for range lister.Keys() {
			n++
		}
		return n, nil
	}
}

func (c *client) openBucket(ctx context.Context) (keyCounter, error) {
	switch nc := c.conn.(type) {
	case *hawser.Conn:
		js, err := jetstream.New(nc)
		if err != nil {
			return nil, err
		}
		kv, err := js.KeyValue(ctx, keysBucket)
		return counterOf(kv), err
	case *nats.Conn:
		js, err := natsjs.New(nc)
		if err != nil {
			return nil, err
		}
		kv, err := js.KeyValue(ctx, keysBucket)
		return counterOf(kv), err
	}
	return nil, errors.New("this contender has no buckets")
}

func (w workload) allKeys(r *rig) ([]float64, error)      { return w.listKeys(r, false) }
func (w workload) streamedKeys(r *rig) ([]float64, error) { return w.listKeys(r, true) }

// listKeys takes as its peak all that the runtime has ever had from the system.
func (w workload) listKeys(r *rig, streamed bool) ([]float64, error) {
	c, err := r.connect()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	count, err := c.openBucket(ctx)
	if err != nil {
		return nil, err
	}
	began := time.Now()
	n, err := count(ctx, streamed)
	took := time.Since(began)
	if err == nil && n != w.subjects {
		err = fmt.Errorf("short count: %d of %d keys were listed", n, w.subjects)
	}
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	return []float64{took.Seconds() * 1e3, float64(memory.Sys >> 10)}, err
}
