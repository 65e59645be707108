package main

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/jetstream"
)

func hawserFar(nc *hawser.Conn) (*farClient, error) {
	js, err := jetstream.New(nc)
	if err != nil {
		return nil, err
	}
	handler := func(handle func([]byte)) hawser.HandlerFunc {
		return func(_ context.Context, m *hawser.Msg) error {
			handle(m.Data)
			return nil
		}
	}
	stopper := func(w *jetstream.Worker) func() {
		return func() {
			w.Stop()
			<-w.Done()
		}
	}
	return &farClient{
		work: func(ctx context.Context, handlers int, handle func([]byte)) (func(), error) {
			consumer, err := js.CreateConsumer(ctx, jobStream, jetstream.ConsumerConfig{AckPolicy: jetstream.AckExplicitPolicy})
			if err != nil {
				return nil, err
			}
			w, err := jetstream.Work(consumer, handler(handle), jetstream.WorkWith(hawser.Concurrency(handlers)))
			return stopper(w), err
		},
		joinGroup: func(ctx context.Context, handle func([]byte)) (func(), error) {
			cfg := jetstream.GroupConfig{Stream: jobStream, Name: rand.Text(), Partitions: partitionFilters(), Bucket: leaseBucket}
			w, err := jetstream.JoinGroup(ctx, js, cfg, handler(handle))
			return stopper(w), err
		},
		project: func(ctx context.Context, handle func([]byte)) (func() error, error) {
			f, err := jetstream.Project(ctx, js, stream, func(_ context.Context, msgs []*hawser.Msg, _, _ jetstream.Checkpoint) error {
				time.Sleep(commitTime)
				for _, m := range msgs {
					handle(m.Data)
				}
				return nil
			})
			return func() error {
				f.Stop()
				return nil
			}, err
		},
		openObjects: func(ctx context.Context) (*objects, error) {
			store, err := js.ObjectStore(ctx, objectBucket)
			return &objects{
				put: func(name string, data []byte) error { return errorOf(store.PutBytes(context.Background(), name, data)) },
				get: func(name string) ([]byte, error) { return store.GetBytes(context.Background(), name) },
			}, err
		},
		openSettings: func(ctx context.Context) (*settingsBucket, error) {
			kv, err := js.KeyValue(ctx, keysBucket)
			return hawserSettings(kv), err
		},
	}, nil
}

func hawserSettings(kv jetstream.KeyValue) *settingsBucket {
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
			c, err := jetstream.NewCache[setting](ctx, kv, jetstream.AllKeys)
			if err != nil {
				return nil, err
			}
			return &settingsCache{get: c.Get, catchUp: func(uint64) error { return c.CatchUp(ctx) }, stop: c.Stop}, nil
		},
	}
}
