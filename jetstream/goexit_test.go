package jetstream_test

import (
	"context"
	"errors"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/internal/workers"
	"github.com/hawser/hawser/jetstream"
)

// Each case arranges for calls of a callback, of which the first ends its
// goroutine. The later ones must still come, and nothing may hold Shutdown up.
func TestGoexitInACallbackWedgesNothing(t *testing.T) {
	work := func(b *bench, h hawser.HandlerFunc, opts ...jetstream.WorkOpt) {
		must(jetstream.Work(b.consumer(jetstream.ConsumerConfig{}), h, append(opts, jetstream.WorkBackoff(0))...))
	}
	succeed := func(context.Context, *hawser.Msg) error { return nil }
	for name, c := range map[string]struct {
		calls   int
		arrange func(b *bench, callback func())
	}{
		"Consume": {3, func(b *bench, callback func()) {
			must(b.consumer(jetstream.ConsumerConfig{}).Consume(func(jetstream.Msg) { callback() }))
		}},
		"Work, whose message comes again": {4, func(b *bench, callback func()) {
			work(b, func(context.Context, *hawser.Msg) error {
				callback()
				return nil
			})
		}},
		"the key of Work": {4, func(b *bench, callback func()) {
			work(b, succeed, jetstream.WorkWith(hawser.OrderBy(func(*hawser.Msg) string {
				callback()
				return ""
			})))
		}},
		"WorkOnLastFailure": {3, func(b *bench, callback func()) {
			work(b, func(context.Context, *hawser.Msg) error { return jetstream.Permanent(errors.New("no")) },
				jetstream.WorkOnLastFailure(func(context.Context, *hawser.Msg, error) { callback() }))
		}},
		"ConsumeErrHandler": {1, func(b *bench, callback func()) {
			must(b.consumer(jetstream.ConsumerConfig{}).Consume(func(jetstream.Msg) {}, jetstream.PullMaxBytes(10),
				jetstream.ConsumeErrHandler(func(jetstream.ConsumeContext, error) { callback() })))
		}},
		"ack handler": {3, func(b *bench, callback func()) {
			js := must(jetstream.New(b.Conn, jetstream.WithPublishAsyncAckHandler(func(jetstream.JetStream, *hawser.Msg, *jetstream.PubAck) { callback() })))
			for range 3 {
				must(js.PublishAsync("orders.b", nil))
			}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			b.store(0, 3, 0)
			var calls testkit.Log[time.Time]
			var exited atomic.Bool
			c.arrange(b, func() {
				calls.Add(time.Now())
				if !exited.Swap(true) {
					runtime.Goexit()
				}
			})
			calls.Await(t, c.calls)
			b.AwaitError(t, workers.ErrGoexit)
			require.NoError(t, b.Shutdown(b.ctx))
		})
	}
}

func TestGoexitInATraceCutsAListShort(t *testing.T) {
	b := newBench(t)
	js := must(jetstream.New(b.Conn, jetstream.WithClientTrace(&jetstream.ClientTrace{RequestSent: func(string, []byte) { runtime.Goexit() }})))
	names := js.StreamNames(b.ctx)
	require.Empty(t, testkit.Receive(t, names.Name()))
	require.ErrorIs(t, names.Err(), jetstream.ErrIncompleteList)
}
