package roundtrips

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/require"

	nats "github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

func init() {
	on("jetstream", jsOf((*rig).withStream), map[string]func(*rig, jetstream.JetStream) error{
		"Ready": func(r *rig, js jetstream.JetStream) error { return jetstream.Ready(r.ctx, js, "S") },
		"Follow, to the first message": func(r *rig, js jetstream.JetStream) error {
			handle, first := handler()
			r.later(must(jetstream.Follow(r.ctx, js, "S", handle)).Stop)
			receive(r, first)
			return nil
		},
		"Project, to the first message": func(r *rig, js jetstream.JetStream) error {
			handle, first := signal[[]*nats.Msg]()
			r.later(must(jetstream.Project(r.ctx, js, "S", func(_ context.Context, msgs []*nats.Msg, _, _ jetstream.Checkpoint) error {
				handle(msgs)
				return nil
			})).Stop)
			receive(r, first)
			return nil
		},
		"NewBulkPublisher": func(r *rig, js jetstream.JetStream) error { return errorOf(jetstream.NewBulkPublisher(r.ctx, js, "S")) },
	})

	on("jetstream", jsOf((*rig).withLetter), map[string]func(*rig, jetstream.JetStream) error{
		"Letters, of one": func(r *rig, js jetstream.JetStream) error {
			found := 0
			for _, err := range jetstream.Letters(r.ctx, js, "S", "s.dead") {
				require.NoError(r.t, err)
				found++
			}
			require.Equal(r.t, 1, found)
			return nil
		},
		"Redrive, of one": func(r *rig, js jetstream.JetStream) error {
			require.Equal(r.t, 1, must(jetstream.Redrive(r.ctx, js, "S", "s.dead")))
			return nil
		},
	})

	on("jetstream", jsOf((*rig).withTimers), map[string]func(*rig, jetstream.JetStream) error{
		"Schedule": func(r *rig, js jetstream.JetStream) error {
			return jetstream.Schedule(r.ctx, js, "s.timer.new", time.Now().Add(time.Hour), nats.NewMsg("s.job"))
		},
		"CancelSchedule": func(r *rig, js jetstream.JetStream) error {
			return errorOf(jetstream.CancelSchedule(r.ctx, js, "s.timer.set"))
		},
		"PublishBatch": func(r *rig, js jetstream.JetStream) error {
			return errorOf(jetstream.PublishBatch(r.ctx, js, []*nats.Msg{nats.NewMsg("s.a"), nats.NewMsg("s.b"), nats.NewMsg("s.c")}))
		},
	})

	on("jetstream", func(r *rig) jetstream.JetStream { return r.withStream().withBucket().js }, map[string]func(*rig, jetstream.JetStream) error{
		"Lead, to its function": func(r *rig, js jetstream.JetStream) error {
			ctx, cancel := context.WithCancel(r.ctx)
			lead, leads := signal[uint64]()
			var running sync.WaitGroup
			r.later(running.Wait)
			r.later(cancel)
			running.Go(func() {
				_ = jetstream.Lead(ctx, js, "B", "leader", time.Minute, func(ctx context.Context, fence uint64) error {
					lead(fence)
					<-ctx.Done()
					return nil
				})
			})
			receive(r, leads)
			return nil
		},
		"JoinGroup": func(r *rig, js jetstream.JetStream) error {
			handle, _ := handler()
			r.later(must(jetstream.JoinGroup(r.ctx, js, jetstream.GroupConfig{Stream: "S", Name: "G", Bucket: "B"}, handle)).Stop)
			return nil
		},
	})

	on("jetstream", pullConsumer, map[string]func(*rig, jetstream.Consumer) error{
		"Work, to the first message": func(r *rig, c jetstream.Consumer) error {
			handle, first := handler()
			r.later(must(jetstream.Work(c, handle)).Stop)
			receive(r, first)
			return nil
		},
		"ConsumeView, to the first message": func(r *rig, c jetstream.Consumer) error {
			handle, first := signal[*jetstream.MsgView]()
			r.later(must(jetstream.ConsumeView(c, handle)).Stop)
			receive(r, first)
			return nil
		},
	})

	on("jetstream", bucket, map[string]func(*rig, jetstream.KeyValue) error{
		"NewCache": func(r *rig, kv jetstream.KeyValue) error { return just(func() { cacheOf(r, kv) }) },
		"Modify": func(r *rig, kv jetstream.KeyValue) error {
			return errorOf(jetstream.Modify(r.ctx, kv, "k1", func(n int, _ bool) (int, error) { return n + 1, nil }))
		},
	})

	on("jetstream.Cache", func(r *rig) *jetstream.Cache[int] { return cacheOf(r, bucket(r)) }, map[string]func(*rig, *jetstream.Cache[int]) error{
		"Get":     func(_ *rig, c *jetstream.Cache[int]) error { return errorOf(c.Get("k1")) },
		"CatchUp": func(r *rig, c *jetstream.Cache[int]) error { return c.CatchUp(r.ctx) },
	})

	on("jetstream.Follower", follower, map[string]func(*rig, *jetstream.Follower) error{
		"CatchUp": func(r *rig, f *jetstream.Follower) error { return f.CatchUp(r.ctx) },
		"WaitFor": func(r *rig, f *jetstream.Follower) error { return f.WaitFor(r.ctx, 3) },
	})

	on("jetstream.BulkPublisher", bulkPublisher, map[string]func(*rig, *jetstream.BulkPublisher) error{
		"Publish":    func(r *rig, p *jetstream.BulkPublisher) error { return p.Publish(r.ctx, "s.a", small) },
		"PublishMsg": func(r *rig, p *jetstream.BulkPublisher) error { return p.PublishMsg(r.ctx, nats.NewMsg("s.a")) },
		"Flush, after one": func(r *rig, p *jetstream.BulkPublisher) error {
			return errors.Join(p.Publish(r.ctx, "s.a", small), p.Flush(r.ctx))
		},
		"Close, after one": func(r *rig, p *jetstream.BulkPublisher) error {
			return errors.Join(p.Publish(r.ctx, "s.a", small), p.Close(r.ctx))
		},
	})

	on("older.Conn", func(r *rig) *nats.Conn { return r.withStream().nc }, map[string]func(*rig, *nats.Conn) error{
		"SubscribeOrdered, to the first message": func(r *rig, nc *nats.Conn) error {
			handle, first := signal[*nats.Msg]()
			must(nc.SubscribeOrdered(r.ctx, nats.OrderedConfig{Stream: "S"}, handle))
			receive(r, first)
			return nil
		},
		"SubscribeOrderedView, to the first message": func(r *rig, nc *nats.Conn) error {
			handle, first := signal[*nats.MsgView]()
			must(nc.SubscribeOrderedView(r.ctx, nats.OrderedConfig{Stream: "S"}, handle))
			receive(r, first)
			return nil
		},
		"SubscribeOrderedSync, to the first message": func(r *rig, nc *nats.Conn) error {
			return errorOf(must(nc.SubscribeOrderedSync(r.ctx, nats.OrderedConfig{Stream: "S"})).NextMsg(patience))
		},
	})
}

// handler is signal for a HandlerFunc.
func handler() (nats.HandlerFunc, <-chan *nats.Msg) {
	handle, first := signal[*nats.Msg]()
	return func(_ context.Context, m *nats.Msg) error {
		handle(m)
		return nil
	}, first
}

// follower has caught up.
func follower(r *rig) *jetstream.Follower {
	handle, _ := handler()
	f := must(jetstream.Follow(r.ctx, r.withStream().js, "S", handle))
	r.later(f.Stop)
	require.NoError(r.t, f.CatchUp(r.ctx))
	return f
}

func cacheOf(r *rig, kv jetstream.KeyValue) *jetstream.Cache[int] {
	cache := must(jetstream.NewCache[int](r.ctx, kv, ">"))
	r.later(cache.Stop)
	return cache
}

func bulkPublisher(r *rig) *jetstream.BulkPublisher {
	return must(jetstream.NewBulkPublisher(r.ctx, r.withStream().js, "S"))
}

// withTimers has the timer s.timer.set, and allows atomic batches.
func (r *rig) withTimers() *rig {
	r.needs("2.12")
	cfg := streamS
	cfg.AllowMsgSchedules = true
	cfg.AllowAtomicPublish = true
	must(r.admin.CreateStream(r.ctx, cfg))
	require.NoError(r.t, jetstream.Schedule(r.ctx, r.admin, "s.timer.set", time.Now().Add(time.Hour), nats.NewMsg("s.job")))
	return r
}

// withLetter has one dead letter on s.dead, and a worker that now succeeds with its job.
func (r *rig) withLetter() *rig {
	stream := must(r.admin.CreateStream(r.ctx, streamS))
	cfg := pullC
	cfg.FilterSubject = "s.a"
	var failed atomic.Bool
	worker := must(jetstream.Work(must(stream.CreateConsumer(r.ctx, cfg)), func(context.Context, *nats.Msg) error {
		if !failed.Swap(true) {
			return jetstream.Permanent(errors.New("not yet"))
		}
		return nil
	}, jetstream.WorkDeadLetter("s.dead", 1)))
	r.later(func() {
		worker.Stop()
		<-worker.Done()
	})
	must(r.admin.Publish(r.ctx, "s.a", small))
	testkit.Eventually(r.t, "the letter is stored", func() bool { return errorOf(stream.GetLastMsgForSubject(r.ctx, "s.dead")) == nil })
	return r
}
