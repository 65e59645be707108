package jetstream_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

// A replicated consumer sends the status of a request ahead of its messages. With
// MaxDeliver 1, a message that a client drops is gone.
func TestEveryWayToPullGetsEachMessageOfAReplicatedConsumer(t *testing.T) {
	t.Parallel()
	const count = 100
	ctx, cluster := testkit.Context(t), hawsertest.NewCluster(t, 3, hawsertest.JetStream())
	nc := testkit.Connect(t, cluster.URL())
	js, cfg := must(jetstream.New(nc.Conn)), orders()
	cfg.Replicas = 3
	stream := must(js.CreateStream(ctx, cfg))
	for i := range count {
		must(js.Publish(ctx, "orders.a", []byte(strconv.Itoa(i))))
	}

	wait := jetstream.FetchMaxWait(20 * time.Second)
	repeat := func(t *testing.T, fetch func() ([]int, error)) (all []int) {
		for len(all) < count {
			got, err := fetch()
			require.NoError(t, err)
			require.NotEmpty(t, got, "after %v", all)
			all = append(all, got...)
		}
		return all
	}
	consuming := func(opts ...jetstream.PullConsumeOpt) func(*testing.T, jetstream.Consumer) []int {
		return func(t *testing.T, c jetstream.Consumer) []int {
			got := consume(t, c, opts...)
			defer func() { require.Empty(t, got.errs.All()) }()
			return got.got.Await(t, count)
		}
	}
	older := func(fetch func(*hawser.Subscription) ([]*hawser.Msg, error)) func(*testing.T, jetstream.Consumer) []int {
		return func(t *testing.T, c jetstream.Consumer) []int {
			sub := must(must(nc.JetStream(hawser.MaxWait(20*time.Second))).PullSubscribe("", "", hawser.Bind("ORDERS", c.CachedInfo().Name)))
			return repeat(t, func() (ns []int, _ error) {
				msgs, err := fetch(sub)
				for _, m := range msgs {
					ns = append(ns, numberIn(m.Data))
				}
				require.Zero(t, must(sub.QueuedMsgs()), "more came than was asked for")
				return ns, err
			})
		}
	}
	for name, read := range map[string]func(*testing.T, jetstream.Consumer) []int{
		"Fetch": func(t *testing.T, c jetstream.Consumer) []int {
			return repeat(t, func() ([]int, error) { // a new handle has no kept messages to hide a surplus
				return fetched(must(stream.Consumer(ctx, c.CachedInfo().Name)).Fetch(10, wait))
			})
		},
		"FetchNoWait": func(t *testing.T, c jetstream.Consumer) []int {
			return repeat(t, func() ([]int, error) { return fetched(c.FetchNoWait(7)) })
		},
		"FetchBytes": func(t *testing.T, c jetstream.Consumer) []int {
			return repeat(t, func() ([]int, error) { return fetched(c.FetchBytes(500, jetstream.FetchMaxWait(2*time.Second))) })
		},
		"FetchMaxBytes": func(t *testing.T, c jetstream.Consumer) []int {
			return repeat(t, func() ([]int, error) { return fetched(c.Fetch(4, jetstream.FetchMaxBytes(5000), wait)) })
		},
		"Consume":         consuming(),
		"PullMaxMessages": consuming(jetstream.PullMaxMessages(10)),
		"PullMaxBytes":    consuming(jetstream.PullMaxBytes(500)),
		"BytesLimit":      consuming(jetstream.PullMaxMessagesWithBytesLimit(20, 300)),
		"StopAfter":       consuming(jetstream.PullMaxMessages(30), jetstream.StopAfter(count)),
		"olderFetch":      older(func(sub *hawser.Subscription) ([]*hawser.Msg, error) { return sub.Fetch(10) }),
		"olderMaxBytes":   older(func(sub *hawser.Subscription) ([]*hawser.Msg, error) { return sub.Fetch(50, hawser.PullMaxBytes(500)) }),
		"olderFetchBatch": older(func(sub *hawser.Subscription) (msgs []*hawser.Msg, _ error) {
			batch := must(sub.FetchBatch(10))
			for m := range batch.Messages() {
				msgs = append(msgs, m)
			}
			return msgs, batch.Error()
		}),
	} {
		t.Run(name, func(t *testing.T) {
			c := must(stream.CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: name, MaxDeliver: 1}))
			testkit.Eventually(t, "the consumer is ready", func() bool {
				ctx, cancel := context.WithTimeout(ctx, time.Second)
				defer cancel()
				info, err := c.Info(ctx)
				return err == nil && info.NumPending == count
			})
			require.Equal(t, upTo(0, count), read(t, c))
		})
	}
	require.Empty(t, nc.Finish(t))
}
