package jetstream_test

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

// A bufferedReader makes the consumer C, and reads it through a buffer that takes all that there is.
// It acks each message after handle.
type bufferedReader func(b *bench, cfg jetstream.ConsumerConfig, handle func(int)) (stop func())

func acking(handle func(int)) jetstream.MessageHandler {
	return func(m jetstream.Msg) {
		handle(numberOf(m))
		_ = m.Ack() // the tests look at the consumer
	}
}

var bufferedReaders = map[string]bufferedReader{
	"Consume": func(b *bench, cfg jetstream.ConsumerConfig, handle func(int)) func() {
		return must(b.consumer(cfg).Consume(acking(handle), jetstream.PullMaxMessages(100))).Stop
	},
	"ConsumeView": func(b *bench, cfg jetstream.ConsumerConfig, handle func(int)) func() {
		return must(jetstream.ConsumeView(b.consumer(cfg), func(v *jetstream.MsgView) { acking(handle)(v.Msg()) }, jetstream.PullMaxMessages(100))).Stop
	},
	"Messages": func(b *bench, cfg jetstream.ConsumerConfig, handle func(int)) func() {
		it := must(b.consumer(cfg).Messages(jetstream.PullMaxBytes(1 << 20)))
		go func() {
			for m, err := it.Next(); err == nil; m, err = it.Next() {
				acking(handle)(m)
			}
		}()
		return it.Stop
	},
	"push": func(b *bench, cfg jetstream.ConsumerConfig, handle func(int)) func() {
		return must(b.push(cfg).Consume(acking(handle))).Stop
	},
	"older push": func(b *bench, cfg jetstream.ConsumerConfig, handle func(int)) func() {
		b.push(cfg)
		sub := must(must(b.JetStream()).Subscribe("", func(m *hawser.Msg) { handle(numberIn(m.Data)) }, hawser.Bind("ORDERS", "C")))
		return func() { _ = sub.Unsubscribe() } // it may have ended
	},
}

// acks logs the stream sequences of the client's acks that have the given body.
func (b *bench) acks(body string) *testkit.Log[string] {
	log := new(testkit.Log[string])
	b.proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool {
		if strings.HasPrefix(f.Subject, "$JS.ACK.") && string(f.Data) == body {
			log.Add(strings.Split(f.Subject, ".")[5])
		}
		return true
	})
	return log
}

// holdAtFirst starts read, whose handler stays in the first message until the test ends.
// It returns when count messages have reached the client.
func (b *bench) holdAtFirst(read bufferedReader, cfg jetstream.ConsumerConfig, count int) (stop func()) {
	b.store(0, count, 0)
	var begun testkit.Log[int]
	stop = read(b, cfg, func(n int) {
		begun.Add(n)
		<-b.ctx.Done()
	})
	b.t.Cleanup(stop)
	begun.Await(b.t, 1)
	testkit.Eventually(b.t, "all are delivered", func() bool { return b.info().Delivered.Stream == uint64(count) })
	testkit.FlushStream(b.t, b.Conn, "orders.a")
	require.NoError(b.t, b.Flush())
	return stop
}

func TestBufferedMessagesDoNotUseUpTheirAckWait(t *testing.T) {
	const count, ackWait = 50, 2 * time.Second
	for name, read := range bufferedReaders {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			b.store(0, count, 0)
			var got testkit.Log[int]
			defer read(b, jetstream.ConsumerConfig{AckWait: ackWait}, func(n int) {
				time.Sleep(2 * ackWait / count) // the handler's work
				got.Add(n)
			})()
			require.Equal(t, upTo(0, count), got.Await(t, count))
			require.EqualValues(t, count, b.info().Delivered.Consumer)
		})
	}
}

func TestAStuckHandlerGivesUpItsBufferAndItsMessageIsNeverExtended(t *testing.T) {
	for name, read := range bufferedReaders {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			extended, deliveries := b.acks("+WPI"), new(testkit.Log[string])
			b.proxy.Filter(hawsertest.ToClient, func(f hawsertest.Frame) bool {
				if tokens := strings.Split(f.Reply, "."); len(tokens) == 9 {
					deliveries.Add(tokens[5] + " in delivery " + tokens[4])
				}
				return true
			})
			b.holdAtFirst(read, jetstream.ConsumerConfig{AckWait: time.Second, MaxDeliver: 2}, 3)
			deliveries.Until(t, func(all []string) bool { return slices.Contains(all, "3 in delivery 2") })
			require.Contains(t, extended.All(), "3")
			require.Equal(t, []string{"2", "3"}, extended.All()[:2], "1 is in the handler")
		})
	}
}

func TestStopHandsTheBufferBack(t *testing.T) {
	for name, read := range bufferedReaders {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			naks, isPush := b.acks("-NAK"), strings.HasSuffix(name, "push")
			b.holdAtFirst(read, jetstream.ConsumerConfig{AckWait: time.Hour, MaxDeliver: 2}, 4)()
			switch {
			case isPush && !b.server.AtLeast("2.15"):
				require.NoError(t, b.Flush())
				require.NoError(t, b.Flush())
				require.Empty(t, naks.All(), "such a server might drop what it sends next")
			case isPush:
				require.Equal(t, []string{"2", "3", "4"}, naks.Await(t, 3))
			default:
				naks.Await(t, 3)
				require.ElementsMatch(t, upTo(1, 4), must(fetched(must(b.admin.Consumer(b.ctx, "ORDERS", "C")).Fetch(3))))
			}
			require.Empty(t, b.Finish(t))
		})
	}
}

func TestStopReportsWhatWillNotComeAgain(t *testing.T) {
	for name, read := range bufferedReaders {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			b.holdAtFirst(read, jetstream.ConsumerConfig{AckWait: time.Hour, MaxDeliver: 1}, 4)()
			require.ErrorContains(t, b.AwaitError(t, hawser.ErrSlowConsumer).Err, "3 were not handled in the last delivery that MaxDeliver allows, from sequence 2 to 4")
		})
	}
}

func TestStopHandsBackWhatIsOnItsWay(t *testing.T) {
	b := newBench(t)
	got := consume(t, b.consumer(jetstream.ConsumerConfig{AckWait: time.Hour}), jetstream.PullMaxMessages(10))
	b.awaitWaiting(1)
	b.proxy.Stall(hawsertest.ToClient)
	b.store(0, 3, 0)
	b.awaitSent(3)
	got.Stop()
	testkit.Receive(t, got.Closed())
	b.proxy.Resume()
	require.ElementsMatch(t, upTo(0, 3), must(fetched(must(b.admin.Consumer(b.ctx, "ORDERS", "C")).Fetch(3))))
	require.Empty(t, got.got.All())
}

func TestDefaultBufferFollowsTheHandlersRate(t *testing.T) {
	for name, c := range map[string]struct {
		count       int
		work        time.Duration
		least, most int // of the largest request
	}{
		"slow": {10, 300 * time.Millisecond, 1, 15},
		"fast": {3000, 0, 100, jetstream.DefaultMaxMessages},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			for i := range c.count {
				must(b.admin.PublishAsync("orders.a", fmt.Append(nil, i)))
			}
			testkit.Receive(t, b.admin.PublishAsyncComplete())
			consumer, pulls := b.consumer(jetstream.ConsumerConfig{MaxDeliver: 1}), b.pulls()
			var got testkit.Log[int]
			defer must(consumer.Consume(acking(func(n int) {
				time.Sleep(c.work)
				got.Add(n)
			}))).Stop()
			require.Equal(t, upTo(0, c.count), got.Await(t, c.count))
			largest := 0
			for _, body := range pulls.All() {
				largest = max(largest, decodePull(body).Batch)
			}
			require.Equal(t, 1, decodePull(pulls.All()[0]).Batch, "the rate is not known yet")
			require.GreaterOrEqual(t, largest, c.least)
			require.LessOrEqual(t, largest, c.most)
		})
	}
}

// nats.go keeps such a consumer alive by the request for its 500 messages.
func TestEphemeralConsumerOutlivesASlowHandler(t *testing.T) {
	const threshold = time.Second
	b := newBench(t)
	b.store(0, 2, 0)
	got := new(tally)
	defer must(must(b.js.CreateConsumer(b.ctx, "ORDERS", jetstream.ConsumerConfig{InactiveThreshold: threshold})).Consume(func(m jetstream.Msg) {
		got.handle(m)
		if numberOf(m) == 0 {
			time.Sleep(4 * threshold) // a server adds up to a second
		}
	}, got.onError())).Stop()
	got.expect(t, upTo(0, 2))
	require.Empty(t, got.errs.All())
}

// cancelledFetch gives up a fetch whose messages are on their way, and leaves the proxy stalled.
func (b *bench) cancelledFetch(c jetstream.Consumer, count int) {
	b.store(0, count, 0)
	b.proxy.Stall(hawsertest.ToClient)
	ctx, cancel := context.WithCancel(b.ctx)
	batch := must(c.Fetch(count, jetstream.FetchContext(ctx)))
	b.awaitSent(count)
	cancel()
	require.Equal(b.t, context.Canceled, failure(fetched(batch, nil)))
}

func TestNextCallTakesWhatACancelledFetchLeft(t *testing.T) {
	for name, read := range map[string]func(*testing.T, jetstream.Consumer) []int{
		"Fetch": func(_ *testing.T, c jetstream.Consumer) []int {
			return slices.Concat(must(fetched(c.Fetch(2))), must(fetched(c.FetchBytes(1))), must(fetched(c.Fetch(2))))
		},
		"Consume": func(t *testing.T, c jetstream.Consumer) []int { return consume(t, c).got.Await(t, 5) },
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			c := b.consumer(jetstream.ConsumerConfig{MaxDeliver: 1})
			b.cancelledFetch(c, 4)
			b.store(4, 5, 0)
			time.AfterFunc(50*time.Millisecond, b.proxy.Resume) // the next call has begun by then, or finds them there
			require.Equal(t, upTo(0, 5), read(t, c))
		})
	}
}

func TestShutdownGivesUpWhatACancelledFetchLeft(t *testing.T) {
	for want, cfg := range map[string]jetstream.ConsumerConfig{
		"":                   {AckWait: time.Hour},
		"3 were not handled": {MaxDeliver: 1},
		"3 came after":       {AckPolicy: jetstream.AckNonePolicy},
	} {
		t.Run(want, func(t *testing.T) {
			b := newBench(t)
			b.cancelledFetch(b.consumer(cfg), 3)
			b.proxy.Resume()
			require.NoError(t, b.Shutdown(b.ctx))
			if want != "" {
				require.ErrorContains(t, b.AwaitError(t, hawser.ErrSlowConsumer).Err, want)
				return
			}
			require.ElementsMatch(t, upTo(0, 3), must(fetched(must(b.admin.Consumer(b.ctx, "ORDERS", "C")).Fetch(3))))
		})
	}
}

func TestStopReportsALastDeliveryThatIsOnItsWay(t *testing.T) {
	for name, read := range bufferedReaders {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			stop := b.holdAtFirst(read, jetstream.ConsumerConfig{MaxDeliver: 1}, 1)
			b.proxy.Stall(hawsertest.ToClient)
			b.store(1, 2, 0)
			b.awaitSent(2)
			stop()
			b.proxy.Resume()
			require.ErrorContains(t, b.AwaitError(t, hawser.ErrSlowConsumer).Err, "from sequence 2 to 2")
		})
	}
}

func TestEachCallerOfASharedIteratorGetsAMessage(t *testing.T) {
	const callers = 8
	b := newBench(t)
	it := must(b.consumer(jetstream.ConsumerConfig{}).Messages())
	defer it.Stop()
	var got testkit.Log[jetstream.Msg]
	for range callers {
		go func() {
			m, _ := it.Next() // nil fails below
			got.Add(m)
		}()
	}
	b.awaitWaiting(1)
	b.store(0, callers, 0)
	require.NotContains(t, got.Await(t, callers), nil)
}

func TestExtensionsDoNotPileUpOnALinkThatCannotCarryThem(t *testing.T) {
	const count, ackWait = 5000, 200 * time.Millisecond
	b := newBench(t)
	for range count {
		must(b.admin.PublishAsync("orders.a", []byte("0"), jetstream.WithStallWait(time.Minute)))
	}
	testkit.Receive(t, b.admin.PublishAsyncComplete())
	nc := testkit.Connect(t, b.proxy.URL(), hawser.SetCustomDialer(dialFunc(func(network, address string) (net.Conn, error) {
		conn, err := net.Dial(network, address)
		return slowWriter{conn}, err
	})))
	cfg := jetstream.ConsumerConfig{Durable: "C", DeliverSubject: "deliver", AckWait: ackWait, MaxAckPending: -1, MaxDeliver: 1}
	var queued testkit.Log[int]
	must(must(must(jetstream.New(nc.Conn)).CreatePushConsumer(b.ctx, "ORDERS", cfg)).Consume(func(jetstream.Msg) {
		time.Sleep(ackWait / 10)
		queued.Add(nc.Health().QueuedBytes)
	}))
	require.Less(t, slices.Max(queued.Await(t, 100)), 512<<10)
}

// A slowWriter sends 1 MB a second. Socket buffers would hide a proxy's limit from the client.
type slowWriter struct{ net.Conn }

func (w slowWriter) Write(b []byte) (int, error) {
	time.Sleep(time.Duration(len(b)) * time.Microsecond)
	return w.Conn.Write(b)
}
