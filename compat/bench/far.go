package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/jetstream"
)

// farLinks run across a link with a round trip of twice oneWay.
var farLinks = []workload{
	{name: "far-work", title: "far link: Work / Consume with acks, 100 µs jobs", kind: far, size: 128, goroutines: 1,
		fill: workload.fillJobs, start: workload.startWork},
	{name: "far-work-8", title: "far link: the same with 8 handlers", kind: far, size: 128, goroutines: 8,
		fill: workload.fillJobs, start: workload.startWork},
	{name: "far-group", title: "far link: JoinGroup / one message in flight, 8 partitions", kind: far, size: 128,
		fill: workload.fillJobs, start: workload.startGroup},
	{name: "far-project", title: "far link: Project / ordered Consume in batches, 1 ms commits", kind: far, size: 128,
		fill: workload.fillStream, start: workload.startProject},
	{name: "far-object-put", title: "far link: put of a 1 KiB object", kind: far, size: 1 << 10, goroutines: 1,
		fill: workload.fillObjects, start: workload.startObjectPut},
	{name: "far-object-get", title: "far link: get of a 1 KiB object", kind: far, size: 1 << 10, goroutines: 1,
		fill: workload.fillObjects, start: workload.startObjectGet},
	{name: "far-keys", title: "far link: Keys of 20", kind: far, entries: 20, goroutines: 1,
		fill: workload.fillSettings, start: workload.startKeys},
	{name: "far-kv-absent", title: "far link: KV get of an absent key", kind: far, entries: 20, goroutines: 1,
		fill: workload.fillSettings, start: workload.startAbsentGet},
	{name: "far-cache-load", title: "far link: NewCache / a watcher and a map, 1,000 keys", kind: far, entries: 1000, goroutines: 1,
		fill: workload.fillSettings, start: workload.startCacheLoad},
	{name: "far-cache-get", title: "far link: Cache.Get / that map under an RWMutex, 8 goroutines", kind: far, entries: 1000, goroutines: 8,
		fill: workload.fillSettings, start: workload.startCacheGet},
	{name: "far-cache-write", title: "far link: Put and CatchUp / Put and waiting for that map", kind: far, entries: 1000, goroutines: 1,
		fill: workload.fillSettings, start: workload.startCacheWrite},
}

// A farClient is what those need of either library.
type farClient struct {
	// work and joinGroup run jobs until they are stopped. The latter keeps the order of each subject.
	work      func(ctx context.Context, handlers int, handle func(data []byte)) (stop func(), err error)
	joinGroup func(ctx context.Context, handle func(data []byte)) (stop func(), err error)
	// project hands payloads on in batches of up to maxBatch, each followed by a commit.
	project streamReader

	openObjects  func(ctx context.Context) (*objects, error)
	openSettings func(ctx context.Context) (*settingsBucket, error)
}

type objects struct {
	put func(name string, data []byte) error
	get func(name string) ([]byte, error)
}

type settingsBucket struct {
	keys     func() ([]string, error)
	isAbsent func(key string) (bool, error)
	put      func(key string, value []byte) (revision uint64, err error)
	cache    func() (*settingsCache, error)
}

type settingsCache struct {
	get     func(key string) (setting, error)
	catchUp func(revision uint64) error
	stop    func()
}

type setting struct {
	Enabled bool
	Percent int
}

func settingKey(i int) string { return fmt.Sprintf("flags.%04d", i) }

// startFarServer returns a filled server, whose endpoint lies across a link.
func (w workload) startFarServer(d time.Duration) (_ *server, err error) {
	s, err := startPlainServer(hawsertest.JetStream())
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			s.Close()
		}
	}()
	nc, err := hawser.Connect(s.Addr())
	if err != nil {
		return nil, err
	}
	defer nc.Close()
	js, err := jetstream.New(nc)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	if err := w.fill(w, ctx, js, d); err != nil {
		return nil, err
	}
	if s.link, err = startLink(s.Addr()); err != nil {
		return nil, err
	}
	s.endpoint.Addr = s.link.Addr().String()
	s.roundTrip, err = s.link.roundTrip()
	if err != nil {
		return nil, err
	}
	return s, nil
}

func (w workload) prepareFar(r *rig) (work, error) {
	c, err := r.connect()
	if err != nil {
		return nil, err
	}
	var client *farClient
	switch nc := c.conn.(type) {
	case *hawser.Conn:
		client, err = hawserFar(nc)
	case *nats.Conn:
		client, err = natsFar(nc)
	}
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	return w.start(w, ctx, r, client)
}

func (w workload) fillObjects(ctx context.Context, js jetstream.JetStream, _ time.Duration) error {
	store, err := js.CreateObjectStore(ctx, jetstream.ObjectStoreConfig{Bucket: objectBucket})
	if err != nil {
		return err
	}
	return errorOf(store.PutBytes(ctx, objectName, w.payload()))
}

// startObjectPut gives each object a new name.
func (w workload) startObjectPut(ctx context.Context, r *rig, c *farClient) (work, error) {
	store, err := c.openObjects(ctx)
	prefix, n := fmt.Sprint(os.Getpid(), "-", time.Now().UnixNano(), "-"), 0
	return w.timeCalls(r, func(data []byte) ([]byte, error) {
		n++
		return data, store.put(fmt.Sprint(prefix, n), data)
	}), err
}

func (w workload) startObjectGet(ctx context.Context, r *rig, c *farClient) (work, error) {
	store, err := c.openObjects(ctx)
	return w.timeCalls(r, func([]byte) ([]byte, error) { return store.get(objectName) }), err
}

func (w workload) fillSettings(ctx context.Context, js jetstream.JetStream, _ time.Duration) error {
	kv, err := js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: keysBucket})
	for i := 0; i < w.entries && err == nil; i++ {
		_, err = kv.Put(ctx, settingKey(i), encodeSetting(i))
	}
	return err
}

func encodeSetting(percent int) []byte {
	data, _ := json.Marshal(setting{true, percent}) // it cannot fail
	return data
}

// timeSteps is timeCalls for a call without a payload.
func (w workload) timeSteps(r *rig, step func() error) work {
	return w.timeCalls(r, func(data []byte) ([]byte, error) { return data, step() })
}

func (w workload) startKeys(ctx context.Context, r *rig, c *farClient) (work, error) {
	kv, err := c.openSettings(ctx)
	return w.timeSteps(r, func() error {
		keys, err := kv.keys()
		if err == nil && len(keys) != w.entries {
			return fmt.Errorf("short count: %d of %d keys were listed", len(keys), w.entries)
		}
		return err
	}), err
}

func (w workload) startAbsentGet(ctx context.Context, r *rig, c *farClient) (work, error) {
	kv, err := c.openSettings(ctx)
	return w.timeSteps(r, func() error {
		absent, err := kv.isAbsent("flags.none")
		if err == nil && !absent {
			return errors.New("a key that nobody wrote was found")
		}
		return err
	}), err
}

// expect fails unless the cache has a value for key.
func (c *settingsCache) expect(key string, percent int) error {
	got, err := c.get(key)
	if err == nil && got.Percent != percent {
		return fmt.Errorf("the cache has %d for %s, not %d", got.Percent, key, percent)
	}
	return err
}

func (w workload) startCacheLoad(ctx context.Context, r *rig, c *farClient) (work, error) {
	kv, err := c.openSettings(ctx)
	return w.timeSteps(r, func() error {
		cache, err := kv.cache()
		if err != nil {
			return err
		}
		defer cache.stop()
		return cache.expect(settingKey(w.entries-1), w.entries-1)
	}), err
}

func (c *farClient) openCache(ctx context.Context, r *rig) (*settingsBucket, *settingsCache, error) {
	kv, err := c.openSettings(ctx)
	if err != nil {
		return nil, nil, err
	}
	cache, err := kv.cache()
	if err != nil {
		return nil, nil, err
	}
	r.stopFirst(cache.stop)
	return kv, cache, nil
}

// startCacheGet has each goroutine read all keys in turn.
func (w workload) startCacheGet(ctx context.Context, r *rig, c *farClient) (work, error) {
	_, cache, err := c.openCache(ctx, r)
	keys := make([]string, w.entries)
	for i := range keys {
		keys[i] = settingKey(i)
	}
	return func(d time.Duration) (int, error) {
		passes, err := repeat(w.goroutines, d, func() error {
			for i, key := range keys {
				if err := cache.expect(key, i); err != nil {
					return err
				}
			}
			return nil
		})
		return passes * len(keys), err
	}, err
}

func (w workload) startCacheWrite(ctx context.Context, r *rig, c *farClient) (work, error) {
	kv, cache, err := c.openCache(ctx, r)
	key, n := settingKey(0), 0
	return w.timeSteps(r, func() error {
		n++
		revision, err := kv.put(key, encodeSetting(n))
		if err != nil {
			return err
		}
		if err := cache.catchUp(revision); err != nil {
			return err
		}
		return cache.expect(key, n)
	}), err
}
