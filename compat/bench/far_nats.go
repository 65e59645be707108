package main

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// This file has what a user of nats.go would write in place of Work, JoinGroup, Project and NewCache.

func natsFar(nc *nats.Conn) (*farClient, error) {
	js, err := jetstream.New(nc)
	if err != nil {
		return nil, err
	}
	return &farClient{
		work: func(ctx context.Context, handlers int, handle func([]byte)) (func(), error) {
			return natsWork(ctx, js, jetstream.ConsumerConfig{}, handlers, handle)
		},
		// Only one message in flight for each partition keeps the order through a failure.
		joinGroup: func(ctx context.Context, handle func([]byte)) (func(), error) {
			var stops []func()
			for _, filter := range partitionFilters() {
				stop, err := natsWork(ctx, js, jetstream.ConsumerConfig{FilterSubject: filter, MaxAckPending: 1}, 1, handle)
				if err != nil {
					return nil, err
				}
				stops = append(stops, stop)
			}
			return func() {
				for _, stop := range stops {
					stop()
				}
			}, nil
		},
		project: natsProject(js),
		openObjects: func(ctx context.Context) (*objects, error) {
			store, err := js.ObjectStore(ctx, objectBucket)
			return &objects{
				put: func(name string, data []byte) error { return errorOf(store.PutBytes(context.Background(), name, data)) },
				get: func(name string) ([]byte, error) { return store.GetBytes(context.Background(), name) },
			}, err
		},
		openSettings: func(ctx context.Context) (*settingsBucket, error) {
			kv, err := js.KeyValue(ctx, keysBucket)
			return natsSettings(kv), err
		},
	}, nil
}

// natsWork runs one handler in the callback of Consume, and has that feed several.
func natsWork(ctx context.Context, js jetstream.JetStream, cfg jetstream.ConsumerConfig, handlers int, handle func([]byte)) (stop func(), _ error) {
	consumer, err := js.CreateConsumer(ctx, jobStream, cfg)
	if err != nil {
		return nil, err
	}
	run := func(m jetstream.Msg) {
		handle(m.Data())
		_ = m.Ack() // a failure would stall the consumer
	}
	take, jobs, stopped := run, make(chan jetstream.Msg), make(chan struct{})
	if handlers > 1 {
		take = func(m jetstream.Msg) {
			select {
			case jobs <- m:
			case <-stopped:
			}
		}
	}
	consuming, err := consumer.Consume(take)
	if err != nil {
		return nil, err
	}
	var pool sync.WaitGroup
	for i := 0; handlers > 1 && i < handlers; i++ {
		pool.Go(func() {
			for {
				select {
				case m := <-jobs:
					run(m)
				case <-stopped:
					return
				}
			}
		})
	}
	return func() {
		consuming.Stop()
		close(stopped)
		pool.Wait()
	}, nil
}

// natsProject commits whatever has gathered during the commit before.
func natsProject(js jetstream.JetStream) streamReader {
	return func(ctx context.Context, handle func([]byte)) (func() error, error) {
		consumer, err := js.OrderedConsumer(ctx, stream, jetstream.OrderedConsumerConfig{})
		if err != nil {
			return nil, err
		}
		gathered, stopped := make(chan []byte, maxBatch), make(chan struct{})
		consuming, err := consumer.Consume(func(m jetstream.Msg) {
			select {
			case gathered <- m.Data():
			case <-stopped:
			}
		})
		if err != nil {
			return nil, err
		}
		go func() {
			for batch := make([][]byte, 0, maxBatch); ; batch = batch[:0] {
				select {
				case data := <-gathered:
					batch = append(batch, data)
				case <-stopped:
					return
				}
				for len(gathered) > 0 && len(batch) < maxBatch {
					batch = append(batch, <-gathered)
				}
				time.Sleep(commitTime)
				for _, data := range batch {
					handle(data)
				}
			}
		}()
		return func() error {
			consuming.Stop()
			close(stopped)
			return nil
		}, nil
	}
}

func natsSettings(kv jetstream.KeyValue) *settingsBucket {
	ctx := context.Background()
	return &settingsBucket{
		keys: func() ([]string, error) { return kv.Keys(ctx) },
		isAbsent: func(key string) (bool, error) {
			_, err := kv.Get(ctx, key)
			if errors.Is(err, jetstream.ErrKeyNotFound) {
				return true, nil
			}
			return false, err
		},
		put: func(key string, value []byte) (uint64, error) { return kv.Put(ctx, key, value) },
		cache: func() (*settingsCache, error) {
			watcher, err := kv.WatchAll(ctx)
			if err != nil {
				return nil, err
			}
			m := &watchedMap{values: map[string]setting{}, changed: make(chan struct{}, 1)}
			for e := <-watcher.Updates(); e != nil; e = <-watcher.Updates() {
				m.apply(e)
			}
			go func() {
				for e := range watcher.Updates() {
					m.apply(e)
				}
			}()
			return &settingsCache{get: m.get, catchUp: m.await, stop: func() { _ = watcher.Stop() }}, nil // a failure shows in LastError
		},
	}
}

// A watchedMap cannot tell whether it is current.
type watchedMap struct {
	mu       sync.RWMutex
	values   map[string]setting
	revision uint64
	changed  chan struct{}
}

func (m *watchedMap) apply(e jetstream.KeyValueEntry) {
	var value setting
	err := json.Unmarshal(e.Value(), &value)
	m.mu.Lock()
	if err == nil {
		m.values[e.Key()] = value
	} else { // as for a marker
		delete(m.values, e.Key())
	}
	m.revision = e.Revision()
	m.mu.Unlock()
	select {
	case m.changed <- struct{}{}:
	default:
	}
}

func (m *watchedMap) get(key string) (setting, error) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	value, found := m.values[key]
	if !found {
		return value, jetstream.ErrKeyNotFound
	}
	return value, nil
}

// await serves one caller at a time.
func (m *watchedMap) await(revision uint64) error {
	for timeout := time.After(patience); ; {
		m.mu.RLock()
		reached := m.revision >= revision
		m.mu.RUnlock()
		if reached {
			return nil
		}
		select {
		case <-m.changed:
		case <-timeout:
			return errors.New("short count: a write never reached the map")
		}
	}
}
