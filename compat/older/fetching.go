package main

import (
	"context"
	"strings"
	"time"

	nats "github.com/hawser/hawser"
)

// fetches has both ways to fetch, with one shape of result.
var fetches = map[string]func(*nats.Subscription, int, ...nats.PullOpt) []any{
	"Fetch": func(sub *nats.Subscription, n int, opts ...nats.PullOpt) []any { return results(sub.Fetch(n, opts...)) },
	"FetchBatch": func(sub *nats.Subscription, n int, opts ...nats.PullOpt) []any {
		batch, err := sub.FetchBatch(n, opts...)
		if err != nil {
			return results("at once", err)
		}
		msgs := gather(batch.Messages())
		<-batch.Done()
		return results(msgs, batch.Error())
	},
}

// whileWaiting calls f once the consumer has a pull, unless the scenario ends first.
func (r *run) whileWaiting(f func()) {
	r.helpers.Go(func() {
		waiting := func() bool {
			info, err := admin.ConsumerInfo("S", "C") // a cluster may not have it yet
			return err == nil && info.NumWaiting > 0
		}
		until(func() bool { return r.ended.Load() || waiting() })
		if !r.ended.Load() {
			f()
		}
	})
}

func fetching() {
	const wait, long = nats.MaxWait(5 * short), nats.MaxWait(patience)
	for form, fetch := range sorted(fetches) {
		try(form, func(r *run) []any {
			sub := must(r.js.PullSubscribe("s.*", "C"))
			return results(fetch(sub, 1), fetch(sub, 5, wait), fetch(sub, 1, wait), fetch(sub, 5, wait), fetch(sub, 5, within(5*short)), results(sub.Pending()))
		})
		try(form+" with bad options", func(r *run) (all []any) {
			sub := must(r.js.PullSubscribe("s.x", "C"))
			for _, opts := range [][]nats.PullOpt{
				{wait, within(patience)}, {nats.Context(context.Background())}, {cancelled()}, {within(-1)}, {nats.PullHeartbeat(0)}, {wait, nats.PullHeartbeat(3 * short)},
				{within(5 * short), nats.PullHeartbeat(3 * short)}, {nats.MaxWait(-1)},
			} {
				all = append(all, fetch(sub, 1, opts...))
			}
			return append(all, fetch(sub, 0), fetch(must(r.js.SubscribeSync("s.a")), 1), fetch(nil, 1), errOf(sub.NextMsg(short)), errOf(sub.NextMsgWithContext(within(short))))
		})
		try(form+" with a context that has no deadline", func(r *run) []any {
			ctx, cancel := context.WithCancel(context.Background())
			sub := must(must(r.nc.JetStream(wait)).PullSubscribe("s.b", "C"))
			all := results(fetch(sub, 1, nats.Context(ctx)), fetch(sub, 1, nats.Context(ctx)), fetch(sub, 1, nats.MaxWait(0)))
			time.AfterFunc(short, cancel)
			return append(all, fetch(sub, 1, nats.Context(ctx)))
		})
		try(form+" of bytes", func(r *run) []any {
			sub := must(r.js.PullSubscribe("s.*", "C"))
			return results(fetch(sub, 3, nats.PullMaxBytes(100), wait), fetch(sub, 1, nats.PullMaxBytes(9000), wait))
		})
		try(form+" of too few bytes", func(r *run) []any { return fetch(must(r.js.PullSubscribe("s.*", "C")), 3, nats.PullMaxBytes(10), wait) })
		try(form+" beyond a limit", func(r *run) []any {
			return fetch(must(r.js.PullSubscribe("s.*", "C", nats.MaxRequestBatch(2))), 3, wait)
		})
		try(form+" with heartbeats", func(r *run) []any {
			return fetch(must(r.js.PullSubscribe("s.x", "C")), 2, wait, nats.PullHeartbeat(short))
		})
		try(form+" at MaxAckPending", func(r *run) []any {
			sub := must(r.js.PullSubscribe("s.*", "C", nats.MaxAckPending(2)))
			return results(fetch(sub, 3, wait), fetch(sub, 3, wait))
		})
		try(form+" from a deleted consumer", func(r *run) []any {
			sub := must(r.js.PullSubscribe("s.x", "C"))
			check(admin.DeleteConsumer("S", "C"))
			return fetch(sub, 2, wait)
		})
		for name, event := range sorted(map[string]func(*run, *nats.Subscription){
			"a message comes":         func(*run, *nats.Subscription) { must(admin.Publish("s.x", []byte("late"))) },
			"the consumer is deleted": func(*run, *nats.Subscription) { check(admin.DeleteConsumer("S", "C")) },
			"the link ends":           func(r *run, _ *nats.Subscription) { r.cut() },
			"it is unsubscribed":      func(_ *run, sub *nats.Subscription) { check(sub.Unsubscribe()) },
			"it is drained":           func(_ *run, sub *nats.Subscription) { check(sub.Drain()) },
			"the connection closes":   func(r *run, _ *nats.Subscription) { r.nc.Close() },
		}) {
			try(form+" while "+name, func(r *run) []any {
				must(admin.AddConsumer("S", &nats.ConsumerConfig{Durable: "C", AckPolicy: nats.AckExplicitPolicy, FilterSubject: "s.x"}))
				sub := must(r.js.PullSubscribe("s.x", "C"))
				r.whileWaiting(func() { event(r, sub) })
				return fetch(sub, 1, long/10)
			})
		}
	}
	try("fetch after Drain", func(r *run) []any {
		sub := must(r.js.PullSubscribe("s.x", "C"))
		defer r.forget()
		defer until(func() bool { return must(admin.StreamInfo("S")).State.Consumers == 0 })
		return results(sub.Drain(), errOf(sub.Fetch(1)), errOf(sub.FetchBatch(1)))
	})
	try("subject of a pull subscription", func(r *run) []any {
		sub := must(r.js.PullSubscribe("s.a", "C"))
		must(sub.Fetch(1))
		r.mu.Lock()
		defer r.mu.Unlock()
		return results(sub.Subject, strings.Contains(r.sent.String(), "SUB "+sub.Subject))
	})
	try("Fetch returns what it has", func(r *run) []any {
		sub := must(r.js.PullSubscribe("s.*", "C"))
		began := time.Now()
		some := results(sub.Fetch(5, long))
		return results(some, time.Since(began) < patience/2)
	})
	try("Fetch that had to wait", func(r *run) []any {
		sub := must(r.js.PullSubscribe("s.x", "C"))
		r.whileWaiting(func() { must(admin.Publish("s.x", nil)) })
		began := time.Now()
		return results(results(sub.Fetch(5, long/10)), time.Since(began) < patience/20)
	})
	try("fetched message", func(r *run) []any {
		sub := must(r.js.PullSubscribe("s.*", "C"))
		m := must(sub.Fetch(1))[0]
		return results(m.Sub == sub, m.Size(), results(m.Metadata()), m.AckSync(), m.Ack(), must(sub.ConsumerInfo()).AckFloor)
	})
}
