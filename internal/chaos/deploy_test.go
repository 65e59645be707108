package chaos_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/internal/wait"
	"github.com/hawser/hawser/jetstream"
)

// The calls of a service that is shut down.
var (
	drainedHandler = call{"RESULTS", "handler in a drain"}
	drainedPublish = call{"RESULTS", "PublishAsync in a drain"}
)

// deploy shuts a service down while its handlers read the stores and publish, and
// perhaps cuts its link as well. The drain must fail no handler, and each async
// publish must be acknowledged or else counted and handed back.
func (r *round) deploy(jobs int) {
	began := r.now()
	ctx, cancel := context.WithTimeout(context.Background(), testkit.Patience)
	defer cancel()
	proxy, name := pick(r.rng, r.proxies...), layouts[0].name
	var accepted, acked, failed, failedInDrain atomic.Uint64
	nc := r.connect(proxy.URL(), false).Conn()
	js, err := jetstream.New(nc,
		jetstream.WithPublishAsyncAckHandler(func(jetstream.JetStream, *hawser.Msg, *jetstream.PubAck) {
			acked.Add(1)
			r.count(drainedPublish, began, nil)
		}),
		jetstream.WithPublishAsyncErrHandler(func(_ jetstream.JetStream, m *hawser.Msg, err error) {
			r.count(drainedPublish, began, err)
			failed.Add(1)
			if string(m.Data) == "in the drain" {
				failedInDrain.Add(1)
			}
		}))
	r.must(err)
	var kv jetstream.KeyValue
	var store jetstream.ObjectStore
	r.must(retry(func(ctx context.Context) (err error) {
		if _, err = js.CreateStream(ctx, jetstream.StreamConfig{Name: "RESULTS", Replicas: 3}); err == nil {
			kv, err = js.KeyValue(ctx, name)
		}
		if err == nil {
			store, err = js.ObjectStore(ctx, name)
		}
		return err
	}))

	var started sync.WaitGroup
	started.Add(1)
	first := sync.OnceFunc(started.Done)
	_, err = nc.Handle("job", func(ctx context.Context, _ *hawser.Msg) error {
		first()
		_, listErr := kv.Keys(ctx)
		infos, err := store.List(ctx)
		if err == nil {
			_, err = store.GetBytes(ctx, infos[0].Name)
		}
		result := map[bool]string{false: "before", true: "in the drain"}[nc.IsDraining()]
		_, publishErr := js.PublishAsync("RESULTS", []byte(result))
		if publishErr == nil {
			accepted.Add(1)
		}
		err = errors.Join(listErr, err, publishErr)
		r.count(drainedHandler, began, err)
		if errors.Is(err, hawser.ErrConnectionDraining) || errors.Is(err, hawser.ErrBadSubscription) {
			r.violate(r.now(), "the drain failed a handler: %v", err)
		}
		return nil
	}, hawser.Concurrency(3))
	r.must(err)
	for range jobs {
		r.must(nc.Publish("job", nil))
	}
	started.Wait()
	if r.rng.IntN(2) == 0 && !wait.IsClosed(r.faultsEnded) {
		defer time.AfterFunc(upTo(r.rng, 200*time.Millisecond), proxy.Cut).Stop()
	}

	err = nc.Shutdown(ctx)
	if accepted.Load() != acked.Load()+failed.Load() || nc.Health().Lost < failed.Load() || err == nil && failedInDrain.Load() > 0 {
		r.violate(r.now(), "of %d async publishes, %d were acknowledged and %d failed; Health counts %d lost, and Shutdown returned %v",
			accepted.Load(), acked.Load(), failed.Load(), nc.Health().Lost, err)
	}
}
