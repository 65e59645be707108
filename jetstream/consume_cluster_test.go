package jetstream_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

// The test speaks for a node that has yet to delete an earlier stream of the name, and its consumer.
func TestConsumeOnAClusterEndsOnlyAtTheDeletionOfItsOwnConsumer(t *testing.T) {
	t.Parallel()
	ctx, server := testkit.Context(t), hawsertest.NewCluster(t, 3, hawsertest.JetStream()).Servers()[0]
	proxy := hawsertest.NewProxy(t, server.URL())
	nc := testkit.Connect(t, server.URL()).Conn
	admin, js := must(jetstream.New(nc)), must(jetstream.New(testkit.Connect(t, proxy.URL()).Conn))
	cfg := orders()
	cfg.Replicas = 3
	must(admin.CreateStream(ctx, cfg))
	c := must(js.CreateConsumer(ctx, "ORDERS", jetstream.ConsumerConfig{Durable: "C"}))

	pull := proxy.DropNext(hawsertest.ToServer, func(f hawsertest.Frame) bool { return strings.Contains(f.Subject, ".MSG.NEXT.") })
	got := consume(t, c)
	inbox := testkit.Receive(t, pull).Reply
	require.NoError(t, js.Conn().Flush()) // so that the server has the subscription
	sendStatus(t, server.Addr(), "409 Consumer Deleted", inbox)
	must(admin.Publish(ctx, "orders.a", []byte("7")))
	got.expect(t, []int{7})
	require.Empty(t, got.errs.All())

	testkit.Eventually(t, "a pull waits", func() bool { return must(c.Info(ctx)).NumWaiting > 0 })
	require.NoError(t, admin.DeleteConsumer(ctx, "ORDERS", "C"))
	testkit.Receive(t, got.Closed())
	require.Equal(t, []error{jetstream.ErrConsumerDeleted}, got.errs.All())
}
