package jetstream_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

var briefly = jetstream.FetchMaxWait(200 * time.Millisecond)

func TestFetchInEveryForm(t *testing.T) {
	b := newBench(t)
	c := b.consumer(jetstream.ConsumerConfig{})
	b.store(0, 20, 1000)
	require.Equal(t, upTo(0, 5), must(fetched(c.Fetch(5))))
	require.Equal(t, upTo(5, 7), must(fetched(c.FetchBytes(2500))))
	require.Equal(t, upTo(7, 10), must(fetched(c.Fetch(100, jetstream.FetchMaxBytes(3500)))))
	require.Equal(t, upTo(10, 11), must(fetched(c.Fetch(1, jetstream.FetchMaxBytes(3500)))))
	require.Equal(t, jetstream.ErrMaxBytesExceeded, failure(fetched(c.FetchBytes(500))))
	require.Equal(t, 11, numberOf(must(c.Next())))
	require.Equal(t, upTo(12, 20), must(fetched(c.FetchNoWait(100))))
	require.Empty(t, must(fetched(c.FetchNoWait(100))))
	require.Empty(t, must(fetched(c.Fetch(5, briefly))))
	require.Equal(t, hawser.ErrTimeout, failure(c.Next(briefly)))

	b.store(20, 22, 0)
	ctx, cancel := context.WithTimeout(b.ctx, 3*time.Second)
	defer cancel()
	require.Equal(t, upTo(20, 22), must(fetched(c.Fetch(5, jetstream.FetchContext(ctx)))))
	ctx, cancel = context.WithCancel(t.Context())
	batch := must(c.Fetch(5, jetstream.FetchContext(ctx)))
	cancel()
	require.Equal(t, context.Canceled, failure(fetched(batch, nil)))
	require.Empty(t, b.Finish(t))
}

func TestBadConsumingOptionsFailAtTheCall(t *testing.T) {
	b := newBench(t)
	c, handler := b.consumer(jetstream.ConsumerConfig{}), func(jetstream.Msg) {}
	for i, err := range []error{
		failure(c.Fetch(0)), failure(c.FetchBytes(-1)), failure(c.Next(jetstream.FetchMaxBytes(1))),
		failure(c.Fetch(1, briefly, jetstream.FetchContext(b.ctx))), failure(c.Fetch(1, briefly, jetstream.FetchHeartbeat(time.Second))),
		failure(c.Fetch(1, jetstream.FetchPriorityGroup("A"))), failure(c.Fetch(1, jetstream.FetchMinPending(1))),
		failure(c.Consume(handler, jetstream.PullMaxMessages(1), jetstream.PullMaxBytes(1))),
		failure(c.Consume(handler, jetstream.PullExpiry(time.Millisecond))), failure(c.Consume(handler, jetstream.PullThresholdBytes(1))),
		failure(c.Messages(jetstream.StopAfter(0))), failure(c.Messages(jetstream.PullPrioritized(1))),
		failure(must(c.Messages()).Next(jetstream.NextMaxWait(1), jetstream.NextContext(b.ctx))),
	} {
		require.ErrorIs(t, err, jetstream.ErrInvalidOption, "case %d", i)
	}
	require.Equal(t, jetstream.ErrHandlerRequired, failure(c.Consume(nil)))
}

func TestFetchOnADeadConsumerOrLinkIsAnError(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		fault func(*bench)
		opts  []jetstream.FetchOpt
		want  error
	}{
		"cut":       {func(b *bench) { b.proxy.Cut() }, nil, hawser.ErrDisconnected},
		"closed":    {func(b *bench) { b.Close() }, nil, hawser.ErrConnectionClosed},
		"draining":  {func(b *bench) { _ = b.Drain() }, nil, hawser.ErrConnectionDraining},
		"deleted":   {func(b *bench) { _ = b.admin.DeleteConsumer(b.ctx, "ORDERS", "C") }, nil, jetstream.ErrConsumerDeleted},
		"swallowed": {func(b *bench) { b.proxy.Swallow(hawsertest.Both) }, []jetstream.FetchOpt{jetstream.FetchHeartbeat(200 * time.Millisecond)}, jetstream.ErrNoHeartbeat},
		"no word":   {func(b *bench) { b.proxy.Swallow(hawsertest.Both) }, []jetstream.FetchOpt{jetstream.FetchMaxWait(2 * time.Second)}, jetstream.ErrNoHeartbeat},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			consumer := b.consumer(jetstream.ConsumerConfig{})
			batch := must(consumer.Fetch(5, append([]jetstream.FetchOpt{jetstream.FetchMaxWait(time.Hour)}, c.opts...)...))
			b.awaitWaiting(1)
			c.fault(b)
			require.Equal(t, c.want, failure(fetched(batch, nil)))
			if name == "deleted" {
				require.Equal(t, hawser.ErrNoResponders, failure(consumer.Next()))
			}
		})
	}
}

func TestFetchBegunInAnOutageWaitsForTheLink(t *testing.T) {
	b := newBench(t)
	c := b.consumer(jetstream.ConsumerConfig{})
	b.store(0, 3, 0)
	b.proxy.Refuse(true)
	b.proxy.Cut()
	b.Disconnects.Await(t, 1)
	require.Equal(t, hawser.ErrDisconnected, failure(c.Next(briefly)))
	batch := must(c.Fetch(3))
	b.proxy.Refuse(false)
	require.Equal(t, upTo(0, 3), must(fetched(batch, nil)))
}

func TestEveryKindOfAck(t *testing.T) {
	b := newBench(t)
	c := b.consumer(jetstream.ConsumerConfig{AckWait: time.Hour})
	must(b.admin.PublishMsg(b.ctx, &hawser.Msg{Subject: "orders.a", Header: hawser.Header{"Status": {"404"}}, Data: []byte("0")}))
	terminated := b.Record(t, "$JS.EVENT.ADVISORY.CONSUMER.MSG_TERMINATED.>")
	acks := b.Record(t, "$JS.ACK.>")

	m := must(c.Next())
	require.Equal(t, []string{"orders.a", "404"}, []string{m.Subject(), m.Headers().Get("Status")})
	require.NoError(t, m.InProgress())
	require.NoError(t, m.Nak())
	require.Equal(t, jetstream.ErrMsgAlreadyAckd, m.Ack())
	require.Equal(t, jetstream.ErrMsgAlreadyAckd, m.InProgress())
	require.Equal(t, "+WPI", string(acks.Await(t, 1)[0].Data))
	require.NoError(t, must(c.Next()).NakWithDelay(100*time.Millisecond))
	require.Equal(t, `-NAK {"delay":100000000}`, string(acks.Await(t, 3)[2].Data))
	m = must(c.Next())
	meta := must(m.Metadata())
	require.Equal(t, []uint64{3, 3, 1}, []uint64{meta.NumDelivered, meta.Sequence.Consumer, meta.Sequence.Stream})
	require.NoError(t, m.TermWithReason("bad\r\norder"))
	require.Contains(t, string(terminated.Await(t, 1)[0].Data), `bad\r\norder`)

	b.store(1, 4, 0)
	require.NoError(t, must(c.Next()).Term())
	require.NoError(t, must(c.Next()).Ack())
	m = must(c.Next())
	expired, cancel := context.WithCancel(b.ctx)
	cancel()
	require.Equal(t, context.Canceled, m.DoubleAck(expired))
	require.NoError(t, m.DoubleAck(b.ctx))
	testkit.Eventually(t, "all are settled", func() bool { return b.info().NumAckPending == 0 })
}

func TestFetchNoWaitAtMaxAckPendingIsEmpty(t *testing.T) {
	b := newBench(t)
	c := b.consumer(jetstream.ConsumerConfig{MaxAckPending: 1})
	b.store(0, 2, 0)
	must(c.Next())
	require.Empty(t, must(fetched(c.FetchNoWait(1))))
}
