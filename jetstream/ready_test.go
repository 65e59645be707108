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

func readyWithin(t *testing.T, d time.Duration, js jetstream.JetStream, streams ...string) error {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	defer cancel()
	return jetstream.Ready(ctx, js, streams...)
}

func TestReadyNeedsTheConnectionAndEachStream(t *testing.T) {
	b := newBench(t)
	require.NoError(t, jetstream.Ready(b.ctx, b.js))
	require.NoError(t, jetstream.Ready(t.Context(), wrapped{b.js}, "ORDERS"))
	err := jetstream.Ready(b.ctx, b.js, "ORDERS", "NONE")
	require.ErrorIs(t, err, jetstream.ErrStreamNotFound)
	require.ErrorContains(t, err, `"NONE"`)
	require.NotContains(t, err.Error(), "ORDERS")
	require.ErrorIs(t, jetstream.Ready(b.ctx, b.js, "a.b"), jetstream.ErrInvalidStreamName)

	b.proxy.DropNext(hawsertest.ToServer, func(f hawsertest.Frame) bool { return f.Subject == "$JS.API.STREAM.INFO.ORDERS" })
	require.NoError(t, jetstream.Ready(b.ctx, b.js, "ORDERS"))

	b.proxy.Stall(hawsertest.ToClient)
	require.ErrorIs(t, readyWithin(t, 50*time.Millisecond, b.js), context.DeadlineExceeded)
	require.ErrorIs(t, readyWithin(t, 50*time.Millisecond, b.js, "ORDERS"), context.DeadlineExceeded)
	b.proxy.Resume()

	require.NoError(t, b.server.Stop())
	testkit.Eventually(t, "the link is gone", b.IsReconnecting)
	require.Equal(t, hawser.ErrDisconnected, jetstream.Ready(b.ctx, b.js, "ORDERS"))
	b.Close()
	require.Equal(t, hawser.ErrConnectionClosed, jetstream.Ready(b.ctx, b.js))
}

func TestReadyFailsWhileTheConnectionDrains(t *testing.T) {
	b := newBench(t)
	result, draining := make(chan error), make(chan struct{})
	must(b.Subscribe("probe", func(*hawser.Msg) {
		<-draining
		result <- jetstream.Ready(b.ctx, b.js, "ORDERS")
	}))
	require.NoError(t, b.Publish("probe", nil))
	require.NoError(t, b.Drain())
	close(draining)
	require.Equal(t, hawser.ErrConnectionDraining, testkit.Receive(t, result))
}

func TestReadyNamesWhatTheServerWithholds(t *testing.T) {
	t.Parallel()
	server := hawsertest.NewServer(t, hawsertest.Config(
		`authorization { users: [{user: u, password: p, permissions: {publish: {deny: "$JS.API.STREAM.INFO.SECRET"}}}] }`))
	client := testkit.Connect(t, server.URL(), hawser.UserInfo("u", "p"))
	js := must(jetstream.New(client.Conn))
	require.ErrorIs(t, jetstream.Ready(t.Context(), js, "SECRET"), hawser.ErrPermissionViolation)
	require.ErrorIs(t, jetstream.Ready(t.Context(), js, "ORDERS"), jetstream.ErrJetStreamNotEnabled)
	require.Empty(t, client.Finish(t))
}

// The survivor leads the stream at the end, and goes on saying so for seconds.
func TestReadyOutlastsOneNodeOfThreeAndNotTwo(t *testing.T) {
	t.Parallel()
	cluster, ctx := hawsertest.NewCluster(t, 3, hawsertest.JetStream()), testkit.Context(t)
	js := must(jetstream.New(testkit.Connect(t, cluster.URL()).Conn))
	cfg := orders()
	cfg.Replicas = 3
	var stream jetstream.Stream
	testkit.Eventually(t, "the stream is made", func() bool {
		stream, _ = js.CreateStream(ctx, cfg)
		return stream != nil
	})
	require.NoError(t, jetstream.Ready(ctx, js, "ORDERS"))
	group := must(stream.Info(ctx)).Cluster
	js = must(jetstream.New(testkit.Connect(t, cluster.Server(group.Leader).URL()).Conn))

	require.NoError(t, cluster.Server(group.Replicas[0].Name).Kill())
	must(js.Publish(ctx, "orders.a", nil)) // which the longest silence follows
	require.NoError(t, jetstream.Ready(ctx, js, "ORDERS"))

	require.NoError(t, cluster.Server(group.Replicas[1].Name).Kill())
	err := readyWithin(t, 4*time.Second, js, "ORDERS")
	require.ErrorIs(t, err, jetstream.ErrNoStreamLeader)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.ErrorIs(t, readyWithin(t, 100*time.Millisecond, js, "ORDERS"), jetstream.ErrNoStreamLeader)
}
