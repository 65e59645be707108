package jetstream_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

// lasting is a consumer that the server would not remove by itself in a test's time.
var lasting = jetstream.OrderedConsumerConfig{InactiveThreshold: time.Hour}

// deletions logs the consumers that the client asks to have deleted.
func (b *bench) deletions() *testkit.Log[string] {
	names := new(testkit.Log[string])
	b.proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool {
		if name, ok := strings.CutPrefix(f.Subject, "$JS.API.CONSUMER.DELETE.ORDERS."); ok {
			names.Add(name)
		}
		return true
	})
	return names
}

func TestOrderedConsumeStoppedAtOnceLeavesNothing(t *testing.T) {
	b := newBench(t)
	for range 40 {
		must(b.ordered(lasting).Consume(func(jetstream.Msg) {})).Stop()
	}
	b.awaitConsumers(0)
}

func TestADeletionThatWaitsDoesNotKeepARequestFromPulling(t *testing.T) {
	b := newBench(t)
	b.store(0, 1, 0)
	b.consumer(jetstream.ConsumerConfig{})
	deletion := b.proxy.DropNext(hawsertest.ToServer, func(f hawsertest.Frame) bool { return strings.Contains(f.Subject, ".DELETE.") })
	got := consume(t, b.ordered(lasting))
	got.expect(t, upTo(0, 1))
	got.Stop()
	testkit.Receive(t, deletion)
	pulled, err := b.Request("$JS.API.CONSUMER.MSG.NEXT.ORDERS.C", nil, testkit.Patience)
	require.NoError(t, err)
	require.Equal(t, "0", string(pulled.Data))
}

func TestIdleOrderedConsumerIsDeletedAndGoesOnLater(t *testing.T) {
	b := newBench(t)
	b.store(0, 6, 0)
	deleted, c := b.deletions(), b.ordered(jetstream.OrderedConsumerConfig{})
	require.Equal(t, upTo(0, 2), must(fetched(c.Fetch(2))))
	deleted.Await(t, 1)
	require.EqualValues(t, 4, must(c.Info(b.ctx)).NumPending)
	deleted.Await(t, 2)
	require.Equal(t, upTo(2, 6), must(fetched(c.FetchNoWait(10))))
	require.Empty(t, b.Reports.All())
}

func TestShortOrderedReadsDoNotLockADurableOut(t *testing.T) {
	b := newBench(t)
	require.NoError(t, b.admin.DeleteStream(b.ctx, "ORDERS"))
	cfg := orders()
	cfg.Storage, cfg.MaxConsumers = jetstream.MemoryStorage, 100
	must(b.admin.CreateStream(b.ctx, cfg))
	b.store(0, 1, 0)
	for range 300 {
		must(b.ordered(jetstream.OrderedConsumerConfig{}).Next())
	}
	require.NoError(t, failure(b.js.CreateConsumer(b.ctx, "ORDERS", jetstream.ConsumerConfig{Durable: "C"})))
}

func TestEndOfTheConnectionDeletesOrderedConsumersThatOnlyFetch(t *testing.T) {
	for name, end := range map[string]func(*bench){
		"Close":    func(b *bench) { b.Close() },
		"Shutdown": func(b *bench) { require.NoError(t, b.Shutdown(b.ctx)) },
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			b.ordered(lasting)
			must(b.ordered(lasting).Fetch(1))
			b.awaitConsumers(2)
			end(b)
			b.awaitConsumers(0)
		})
	}
}

func TestDeleteOfAnOrderedConsumerOutlastsItsLink(t *testing.T) {
	b := newBench(t)
	consuming := must(b.ordered(lasting).Consume(func(jetstream.Msg) {}))
	lost := b.proxy.DropNext(hawsertest.ToServer, func(f hawsertest.Frame) bool { return strings.Contains(f.Subject, "CONSUMER.DELETE") })
	consuming.Stop()
	testkit.Receive(t, lost)
	b.proxy.Cut()
	b.awaitConsumers(0)
}
