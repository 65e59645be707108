package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/jetstream"
)

const objectBucket, objectName = "bench", "large"

var transfers = []workload{
	{name: "object", title: "1 GiB object", kind: storing, size: 128 << 10, messages: 8 << 10,
		probe: workload.transfer, figures: []string{"ms to put", "peak KiB in put", "ms to get", "peak KiB in put and get"}},
}

// An objectClient moves one object in and out of a new bucket.
type objectClient struct {
	put          func(io.Reader) error
	get          func() (io.ReadCloser, error)
	deleteBucket func() error
}

func (c *client) createObjectBucket(ctx context.Context) (*objectClient, error) {
	switch nc := c.conn.(type) {
	case *hawser.Conn:
		js, err := jetstream.New(nc)
		if err != nil {
			return nil, err
		}
		store, err := js.CreateObjectStore(ctx, jetstream.ObjectStoreConfig{Bucket: objectBucket})
		return &objectClient{
			put:          func(r io.Reader) error { return errorOf(store.Put(ctx, jetstream.ObjectMeta{Name: objectName}, r)) },
			get:          func() (io.ReadCloser, error) { return store.Get(ctx, objectName) },
			deleteBucket: func() error { return js.DeleteObjectStore(ctx, objectBucket) },
		}, err
	case *nats.Conn:
		js, err := natsjs.New(nc)
		if err != nil {
			return nil, err
		}
		store, err := js.CreateObjectStore(ctx, natsjs.ObjectStoreConfig{Bucket: objectBucket})
		return &objectClient{
			put:          func(r io.Reader) error { return errorOf(store.Put(ctx, natsjs.ObjectMeta{Name: objectName}, r)) },
			get:          func() (io.ReadCloser, error) { return store.Get(ctx, objectName) },
			deleteBucket: func() error { return js.DeleteObjectStore(ctx, objectBucket) },
		}, err
	}
	return nil, errors.New("this contender has no object stores")
}

// repeated yields its bytes over and over.
type repeated []byte

func (r repeated) Read(p []byte) (int, error) { return copy(p, r), nil }

// transfer takes as its peak all that the runtime has ever had from the system.
func (w workload) transfer(r *rig) (figures []float64, err error) {
	c, err := r.connect()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	objects, err := c.createObjectBucket(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, objects.deleteBucket()) }()

	size, began := int64(w.messages)*int64(w.size), time.Now()
	record := func() {
		var memory runtime.MemStats
		runtime.ReadMemStats(&memory)
		figures, began = append(figures, time.Since(began).Seconds()*1e3, float64(memory.Sys>>10)), time.Now()
	}
	if err := objects.put(io.LimitReader(repeated(w.payload()), size)); err != nil {
		return nil, err
	}
	record()
	object, err := objects.get()
	if err != nil {
		return nil, err
	}
	defer object.Close()
	n, err := io.Copy(io.Discard, object)
	if err == nil && n != size {
		err = fmt.Errorf("short count: %d of %d bytes were read", n, size)
	}
	record()
	return figures, err
}
