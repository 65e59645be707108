package jetstream_test

import (
	"context"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

// A bench has the stream ORDERS, a client behind a fault proxy, and an
// administrator straight on the server.
type bench struct {
	*testkit.Client
	t         *testing.T
	ctx       context.Context
	js, admin jetstream.JetStream
	server    *hawsertest.Server
	proxy     *hawsertest.Proxy
}

func newBench(t *testing.T, opts ...hawsertest.Option) *bench {
	t.Parallel()
	b := &bench{t: t, ctx: testkit.Context(t), server: hawsertest.NewServer(t, append(opts, hawsertest.JetStream())...)}
	b.proxy = hawsertest.NewProxy(t, b.server.URL())
	b.Client = testkit.Connect(t, b.proxy.URL())
	b.js, b.admin = must(jetstream.New(b.Conn)), must(jetstream.New(testkit.Connect(t, b.server.URL()).Conn))
	must(b.admin.CreateStream(b.ctx, orders()))
	return b
}

// store publishes the numbers from..to-1, padded to size.
func (b *bench) store(from, to, size int) {
	for i := from; i < to; i++ {
		number := strconv.Itoa(i)
		must(b.admin.Publish(b.ctx, "orders.a", []byte(number+strings.Repeat(" ", max(size-len(number), 0)))))
	}
}

func (b *bench) consumer(cfg jetstream.ConsumerConfig) jetstream.Consumer {
	cfg.Durable = "C"
	return must(b.js.CreateConsumer(b.ctx, "ORDERS", cfg))
}

func (b *bench) ordered(cfg jetstream.OrderedConsumerConfig) jetstream.Consumer {
	return must(b.js.OrderedConsumer(b.ctx, "ORDERS", cfg))
}

// shutDown is Finish that lets the handlers and their acks finish.
func (b *bench) shutDown() []testkit.Report {
	require.NoError(b.t, b.Shutdown(b.ctx))
	return b.Finish(b.t)
}

func (b *bench) restart() {
	admin := b.admin.Conn()
	back := admin.StatusChanged(hawser.CONNECTED)
	require.NoError(b.t, b.server.Restart())
	testkit.Receive(b.t, back)
}

func (b *bench) info() *jetstream.ConsumerInfo {
	c, err := b.admin.Consumer(b.ctx, "ORDERS", "C")
	if err == jetstream.ErrNotPullConsumer {
		return must(b.admin.PushConsumer(b.ctx, "ORDERS", "C")).CachedInfo()
	}
	return must(c, err).CachedInfo()
}

func (b *bench) awaitWaiting(n int) {
	testkit.Eventually(b.t, "the pulls wait", func() bool { return b.info().NumWaiting == n })
}

func (b *bench) awaitConsumers(n int) {
	testkit.Eventually(b.t, "the consumers are gone", func() bool {
		return must(b.admin.Stream(b.ctx, "ORDERS")).CachedInfo().State.Consumers == n
	})
}

// pulls logs the bodies of the client's pull requests.
func (b *bench) pulls() *testkit.Log[string] {
	log := new(testkit.Log[string])
	b.proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool {
		if strings.Contains(f.Subject, ".MSG.NEXT.") {
			log.Add(string(f.Data))
		}
		return true
	})
	return log
}

func (b *bench) drop(n int) {
	b.proxy.DropNext(hawsertest.ToClient, func(f hawsertest.Frame) bool {
		return strings.HasPrefix(f.Reply, "$JS.ACK.") && strings.TrimSpace(string(f.Data)) == strconv.Itoa(n)
	})
}

func numberOf(m jetstream.Msg) int { return must(strconv.Atoi(strings.TrimSpace(string(m.Data())))) }

func upTo(from, to int) []int {
	ns := []int{}
	for i := from; i < to; i++ {
		ns = append(ns, i)
	}
	return ns
}

// fetched acks and returns a batch's numbers, and its error.
func fetched(batch jetstream.MessageBatch, err error) ([]int, error) {
	if err != nil {
		return nil, err
	}
	ns := []int{}
	for m := range batch.Messages() {
		ns = append(ns, numberOf(m))
		_ = m.Ack() // tests that care look at the consumer
	}
	return ns, batch.Error()
}

func failure[T any](_ T, err error) error { return err }

// A tally is the handler and the error handler of one Consume.
type tally struct {
	jetstream.ConsumeContext
	got  testkit.Log[int]
	errs testkit.Log[error]
}

func (c *tally) handle(m jetstream.Msg) {
	_ = m.Ack() // tests that care look at the consumer
	c.got.Add(numberOf(m))
}

func (c *tally) onError() jetstream.ConsumeErrHandler {
	return func(_ jetstream.ConsumeContext, err error) { c.errs.Add(err) }
}

func consume(t *testing.T, consumer jetstream.Consumer, opts ...jetstream.PullConsumeOpt) *tally {
	c := new(tally)
	c.ConsumeContext = must(consumer.Consume(c.handle, append(opts, c.onError())...))
	t.Cleanup(c.Stop)
	return c
}

func (c *tally) expect(t *testing.T, want []int) {
	t.Helper()
	require.Equal(t, want, c.got.Await(t, len(want)))
}

// awaitSent returns when n deliveries of the consumer C have left the server.
func (b *bench) awaitSent(n int) {
	testkit.Eventually(b.t, "they are delivered", func() bool { return b.info().Delivered.Consumer == uint64(n) })
	testkit.FlushStream(b.t, b.admin.Conn(), "orders.a")
}
