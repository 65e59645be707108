package jetstream_test

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

const slowestLink = 32 << 10

// A flow control window of 2 MiB takes over a minute here, and must not come
// ahead of the replies that set the consumer up.
func TestOrderedStartsAndResumesOnTheSlowestLink(t *testing.T) {
	b := newBench(t)
	b.store(0, 400, 8<<10)
	b.proxy.Throttle(hawsertest.ToClient, slowestLink)
	var got testkit.Log[*hawser.Msg]
	must(b.SubscribeOrdered(context.Background(), hawser.OrderedConfig{Stream: "ORDERS"}, got.Add))
	got.Await(t, 2)
	b.proxy.Cut()
	b.Reconnects.Await(t, 1)
	for i, m := range got.Await(t, len(got.All())+2) {
		require.EqualValues(t, i+1, must(m.Metadata()).Sequence.Stream)
	}
	require.Empty(t, testkit.Matching(b.Reports.All(), context.DeadlineExceeded))
}

// Each message takes twice the default timeout to cross the link.
func TestCallsOutlastTheirTimeoutWhileTheirDataCrossesTheSlowestLink(t *testing.T) {
	value := make([]byte, 2*slowestLink)
	for name, call := range map[string]func(context.Context, jetstream.JetStream) error{
		"Publish": func(ctx context.Context, js jetstream.JetStream) error {
			return failure(js.Publish(ctx, "orders.a", value))
		},
		"Get": func(ctx context.Context, js jetstream.JetStream) error {
			return failure(must(js.KeyValue(ctx, "b")).Get(ctx, "key"))
		},
		"History": func(ctx context.Context, js jetstream.JetStream) error {
			return failure(must(js.KeyValue(ctx, "b")).History(ctx, "key"))
		},
		"object": func(ctx context.Context, js jetstream.JetStream) error {
			return failure(must(js.ObjectStore(ctx, "o")).GetBytes(ctx, "name"))
		},
		"Next": func(ctx context.Context, js jetstream.JetStream) error {
			return failure(must(js.CreateConsumer(ctx, "KV_b", jetstream.ConsumerConfig{})).Next(jetstream.FetchMaxWait(500 * time.Millisecond)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			must(must(b.admin.CreateKeyValue(b.ctx, jetstream.KeyValueConfig{Bucket: "b"})).Put(b.ctx, "key", value))
			must(must(b.admin.CreateObjectStore(b.ctx, jetstream.ObjectStoreConfig{Bucket: "o"})).PutBytes(b.ctx, "name", value))
			b.proxy.Throttle(hawsertest.Both, slowestLink)
			require.NoError(t, call(t.Context(), must(jetstream.New(b.Conn, jetstream.WithDefaultTimeout(time.Second)))))
		})
	}
}

func TestDefaultPullsAreBoundedInBytes(t *testing.T) {
	const n = 40
	for name, read := range map[string]func(*bench) []int{
		"Consume": func(b *bench) []int { return consume(b.t, b.consumer(jetstream.ConsumerConfig{})).got.Await(b.t, n) },
		"ordered": func(b *bench) []int {
			return consume(b.t, b.ordered(jetstream.OrderedConsumerConfig{})).got.Await(b.t, n)
		},
		"Fetch": func(b *bench) []int { return must(fetched(b.consumer(jetstream.ConsumerConfig{}).Fetch(n))) },
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t, hawsertest.Config("max_payload: 6MB\nmax_pending: 16MB"))
			b.store(0, 3, 100)
			b.store(3, 5, 6_000_000) // larger than any window
			b.store(5, n, 1_000_000)
			pulls := b.pulls()
			b.proxy.Throttle(hawsertest.ToClient, 40<<20)
			require.Equal(t, upTo(0, n), read(b))
			require.Empty(t, b.Reports.All())
			for _, text := range pulls.All() {
				body := decodePull(text)
				require.True(t, body.Batch == 1 || 0 < body.MaxBytes && body.MaxBytes <= 4<<20, body)
			}
		})
	}
}

// A request whose bytes are used up exactly ends without a word from the server.
func TestPullGoesOnAfterAWindowThatIsFilledExactly(t *testing.T) {
	b := newBench(t)
	b.store(0, 9, 100)
	m := must(b.consumer(jetstream.ConsumerConfig{}).Next())
	size := len(m.Subject()) + len(m.Reply()) + len(m.Data())
	got := consume(t, must(b.js.CreateConsumer(b.ctx, "ORDERS", jetstream.ConsumerConfig{Durable: "D", MaxRequestMaxBytes: 2 * size})))
	got.expect(t, upTo(0, 9))
	require.Empty(t, got.errs.All())
}

// A server does not charge the pin that it adds to a message, with or without other headers.
func TestPinnedFetchAsksForNoMoreThanItsBatch(t *testing.T) {
	for name, header := range map[string]hawser.Header{"bare": nil, "headers": {"A": {"b"}}} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			c := b.grouped("C", jetstream.PriorityPolicyPinned)
			for i := range 9 {
				must(b.admin.PublishMsg(b.ctx, &hawser.Msg{Subject: "orders.a", Header: header, Data: fmt.Append(nil, i)}))
			}
			m := must(must(b.js.CreateConsumer(b.ctx, "ORDERS", jetstream.ConsumerConfig{Durable: "D"})).Next())
			cfg := c.CachedInfo().Config
			cfg.MaxRequestMaxBytes = 4 * (&hawser.Msg{Subject: m.Subject(), Reply: m.Reply(), Header: m.Headers(), Data: m.Data()}).Size()
			c = must(b.js.UpdateConsumer(b.ctx, "ORDERS", cfg))
			pulls := b.pulls()
			require.Equal(t, upTo(0, 6), must(fetched(c.Fetch(6, jetstream.FetchPriorityGroup("A")))))
			require.Len(t, pulls.All(), 2)
			require.Equal(t, 2, decodePull(pulls.All()[1]).Batch)
		})
	}
}

// A server drops the last message of a subject if that does not fit a request's max_bytes.
func TestByteLimitsLoseNoLastMessagePerSubject(t *testing.T) {
	const n = 20
	for name, c := range map[string]struct {
		size int
		opt  jetstream.PullConsumeOpt
	}{"default": {400_000, nil}, "PullMaxBytes": {1000, jetstream.PullMaxBytes(2500)}} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			for i := range n {
				must(b.admin.Publish(b.ctx, fmt.Sprint("orders.", i), fmt.Append(nil, i, strings.Repeat(" ", c.size))))
			}
			got := consume(t, b.consumer(jetstream.ConsumerConfig{DeliverPolicy: jetstream.DeliverLastPerSubjectPolicy, FilterSubject: "orders.>"}), c.opt)
			require.Equal(t, upTo(0, n), got.got.Until(t, func(all []int) bool { return len(all) > 0 && all[len(all)-1] == n-1 }))
		})
	}
}

func TestFetchOnAFrozenServerEndsWithItsWait(t *testing.T) {
	for name, open := range map[string]func(*bench) jetstream.Consumer{
		"durable": func(b *bench) jetstream.Consumer { return b.consumer(jetstream.ConsumerConfig{}) },
		"ordered": func(b *bench) jetstream.Consumer { return b.ordered(lasting) },
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			c := open(b)
			require.NoError(t, b.server.Freeze())
			began := time.Now()
			require.ErrorIs(t, failure(c.Next(jetstream.FetchMaxWait(time.Second))), jetstream.ErrNoHeartbeat)
			require.Less(t, time.Since(began), 2500*time.Millisecond) // it is 1.25 s on an idle machine
		})
	}
}

// A reply waits behind all that the server has sent, so the bytes ahead of it measure that wait.
func TestBulkReadsLeaveRoomForReplies(t *testing.T) {
	const n, size, rate = 96, 128 << 10, 2 << 20
	for name, read := range map[string]func(*bench, func(number int)){
		"Follow": func(b *bench, got func(int)) {
			must(jetstream.Follow(b.ctx, b.js, "ORDERS", func(_ context.Context, m *hawser.Msg) error {
				got(must(strconv.Atoi(strings.TrimSpace(string(m.Data)))))
				return nil
			}))
		},
		"Consume": func(b *bench, got func(int)) {
			must(b.ordered(jetstream.OrderedConsumerConfig{}).Consume(func(m jetstream.Msg) { got(numberOf(m)) }))
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			b.store(0, n, size)
			b.proxy.Throttle(hawsertest.ToClient, rate)
			var got testkit.Log[int]
			read(b, got.Add)
			for before := 0; before < n; before = len(got.All()) {
				require.NoError(t, b.Flush())
				ahead := (len(got.All()) - before) * size
				require.LessOrEqual(t, ahead, 2*rate)
				got.Await(t, min(before+1, n))
			}
			require.Equal(t, upTo(0, n), got.All())
			require.Empty(t, b.Reports.All())
		})
	}
}

func TestShortTimeoutsAllowForTheRoundTrip(t *testing.T) {
	b := newBench(t)
	b.proxy.Delay(hawsertest.Both, 200*time.Millisecond)
	far := testkit.Connect(t, b.proxy.URL())
	js := must(jetstream.New(far.Conn, jetstream.WithDefaultTimeout(200*time.Millisecond)))
	c := must(js.CreateConsumer(t.Context(), "ORDERS", jetstream.ConsumerConfig{}))
	require.Empty(t, must(fetched(c.Fetch(1, jetstream.FetchMaxWait(time.Millisecond)))))
	require.Empty(t, far.Reports.All())
}

func TestAsyncPublishesWaitForRoomAcrossAFarLink(t *testing.T) {
	b := newBench(t)
	b.proxy.Delay(hawsertest.Both, 200*time.Millisecond)
	require.NoError(t, b.Flush())
	js := must(jetstream.New(b.Conn, jetstream.WithPublishAsyncMaxPending(1)))
	for range 2 {
		require.NoError(t, failure(js.PublishAsync("orders.a", nil)))
	}
	testkit.Receive(t, js.PublishAsyncComplete())
}
