package jetstream_test

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

func numberInView(v *jetstream.MsgView) int {
	return must(strconv.Atoi(strings.TrimSpace(string(v.Data()))))
}

// wrappedConsumer is a user's own type of Consumer.
type wrappedConsumer struct{ jetstream.Consumer }

func TestViewsAreAcknowledgedAsMessagesAre(t *testing.T) {
	for name, wrap := range map[string]func(jetstream.Consumer) jetstream.Consumer{
		"ours":    func(c jetstream.Consumer) jetstream.Consumer { return c },
		"wrapped": func(c jetstream.Consumer) jetstream.Consumer { return wrappedConsumer{c} },
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			for i := range 4 {
				must(b.admin.PublishMsg(b.ctx, &hawser.Msg{Subject: "orders.a", Header: hawser.Header{"K": {"v"}}, Data: []byte(strconv.Itoa(i))}))
			}
			var got testkit.Log[int]
			var later testkit.Log[jetstream.Msg]
			consuming := must(jetstream.ConsumeView(wrap(b.consumer(jetstream.ConsumerConfig{AckWait: time.Hour})), func(v *jetstream.MsgView) {
				n, meta := numberInView(v), must(v.Metadata())
				defer got.Add(n)
				assert.Equal(t, "orders.a v", string(v.Subject())+" "+string(v.Header("K")))
				assert.EqualValues(t, n+1, meta.Sequence.Stream)
				assert.NoError(t, v.InProgress())
				switch {
				case n == 0 && meta.NumDelivered == 1:
					assert.NoError(t, v.Nak())
				case n == 1:
					assert.NoError(t, v.Term())
				case n == 2:
					later.Add(v.Msg())
					return
				default:
					assert.NoError(t, v.Ack())
				}
				assert.ErrorIs(t, v.Ack(), jetstream.ErrMsgAlreadyAckd)
				assert.ErrorIs(t, v.Msg().Ack(), jetstream.ErrMsgAlreadyAckd)
			}))
			defer consuming.Stop()
			require.ElementsMatch(t, []int{0, 0, 1, 2, 3}, got.Await(t, 5))
			testkit.Eventually(t, "one is left", func() bool { return b.info().NumAckPending == 1 })
			kept := later.All()[0]
			require.Equal(t, 2, numberOf(kept))
			require.NoError(t, kept.DoubleAck(b.ctx))
			testkit.Eventually(t, "none is left", func() bool { return b.info().NumAckPending == 0 })
			require.Empty(t, b.Reports.All())
		})
	}
}

func TestConsumeViewNeedsAConsumerAndAHandler(t *testing.T) {
	b := newBench(t)
	require.ErrorIs(t, errorOf(jetstream.ConsumeView(b.consumer(jetstream.ConsumerConfig{}), nil)), jetstream.ErrHandlerRequired)
	require.ErrorIs(t, errorOf(jetstream.ConsumeView(nil, func(*jetstream.MsgView) {})), jetstream.ErrInvalidOption)
}

func TestShutdownWaitsForViewsAndTheirAcks(t *testing.T) {
	b := newBench(t)
	b.store(0, 50, 0)
	var got testkit.Log[int]
	gate := make(chan struct{})
	must(jetstream.ConsumeView(b.consumer(jetstream.ConsumerConfig{}), func(v *jetstream.MsgView) {
		<-gate
		got.Add(numberInView(v))
		assert.NoError(t, v.Ack())
	}, jetstream.PullMaxMessages(50)))
	b.awaitSent(50)
	done := make(chan error)
	go func() { done <- b.Shutdown(b.ctx) }()
	testkit.Eventually(t, "the drain has begun", b.IsDraining)
	close(gate)
	require.NoError(t, testkit.Receive(t, done))
	require.Equal(t, upTo(0, 50), got.All())
	testkit.Eventually(t, "the acks have arrived", func() bool { return b.info().NumAckPending == 0 })
}

func TestOrderedConsumerHandsOverBetweenViewsAndMessages(t *testing.T) {
	b := newBench(t)
	b.store(0, 300, 500)
	b.drop(150)
	consumer := b.ordered(jetstream.OrderedConsumerConfig{})
	var got testkit.Log[int]
	for _, upTo := range []int{20, 40, 200, 300} {
		started := make(chan jetstream.ConsumeContext, 1)
		take := func(n int) {
			got.Add(n)
			if n == upTo-1 {
				(<-started).Stop()
			}
		}
		var consuming jetstream.ConsumeContext
		if upTo == 40 {
			consuming = must(consumer.Consume(func(m jetstream.Msg) { take(numberOf(m)) }))
		} else {
			consuming = must(jetstream.ConsumeView(consumer, func(v *jetstream.MsgView) { take(numberInView(v)) }))
		}
		started <- consuming
		testkit.Receive(t, consuming.Closed())
	}
	require.Equal(t, upTo(0, 300), got.All())
}

func TestConsumeViewKeepsItsPin(t *testing.T) {
	b := newBench(t)
	var got testkit.Log[int]
	holder := must(jetstream.ConsumeView(b.grouped("C", jetstream.PriorityPolicyPinned), func(v *jetstream.MsgView) {
		got.Add(numberInView(v))
	}, jetstream.PullPriorityGroup("A"), jetstream.PullMaxMessages(2)))
	defer holder.Stop()
	b.store(0, 10, 0)
	require.Equal(t, upTo(0, 10), got.Await(t, 10))
}
