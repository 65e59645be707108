package jetstream_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

func TestConsumersComeBackAfterTheirInboxIsRefused(t *testing.T) {
	for name, start := range map[string]func(*bench, *tally) (jetstream.ConsumeContext, error){
		"pull": func(b *bench, c *tally) (jetstream.ConsumeContext, error) {
			return b.consumer(jetstream.ConsumerConfig{}).Consume(c.handle, c.onError())
		},
		"ordered": func(b *bench, c *tally) (jetstream.ConsumeContext, error) {
			return b.ordered(jetstream.OrderedConsumerConfig{}).Consume(c.handle, c.onError())
		},
		"push": func(b *bench, c *tally) (jetstream.ConsumeContext, error) {
			return b.push(jetstream.ConsumerConfig{}).Consume(c.handle, c.onError())
		},
	} {
		for _, room := range []int{1, 2} { // without and with the reply inbox
			t.Run(fmt.Sprint(name, "/", room), func(t *testing.T) {
				b, got := newBench(t), new(tally)
				rival := must(b.SubscribeSync("rival"))
				defer must(start(b, got)).Stop()
				b.proxy.Refuse(true)
				b.proxy.Cut()
				back := b.admin.Conn().StatusChanged(hawser.CONNECTED)
				require.NoError(t, b.server.Restart(hawsertest.Config(fmt.Sprint("max_subscriptions: ", room))))
				testkit.Receive(t, back)
				b.proxy.Refuse(false)
				got.errs.Until(t, func(errs []error) bool {
					return slices.ContainsFunc(errs, func(err error) bool { return errors.Is(err, hawser.ErrMaxSubscriptionsExceeded) })
				})

				require.NoError(t, rival.Unsubscribe())
				if room == 1 {
					require.NoError(t, b.server.Restart(hawsertest.Config("")))
					testkit.Receive(t, back)
				}
				b.store(0, 3, 0)
				got.expect(t, upTo(0, 3))
			})
		}
	}
}

func TestFetchWhoseInboxIsRefusedSaysSo(t *testing.T) {
	b := newBench(t, hawsertest.Config("max_subscriptions: 1"))
	require.ErrorIs(t, failure(fetched(b.consumer(jetstream.ConsumerConfig{}).Fetch(1))), hawser.ErrMaxSubscriptionsExceeded)
}

func TestPushBufferIsBoundedInMemory(t *testing.T) {
	b, heavy := newBench(t), hawser.Header{}
	for i := range 5000 { // over 1 MiB once decoded, and under 50 KB on the wire
		heavy.Set(fmt.Sprint(i), "")
	}
	for range 150 {
		must(b.admin.PublishMsg(b.ctx, &hawser.Msg{Subject: "orders.a", Header: heavy}))
	}
	got, resume := new(tally), make(chan struct{})
	defer close(resume)
	defer must(b.push(jetstream.ConsumerConfig{}).Consume(func(jetstream.Msg) { <-resume }, got.onError())).Stop()
	require.Equal(t, hawser.ErrSlowConsumer, got.errs.Await(t, 1)[0])
}
