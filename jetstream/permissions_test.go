package jetstream_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

func TestDeniedRequestsOfTheLibrarysOwnAreNotReported(t *testing.T) {
	t.Parallel()
	server := hawsertest.NewServer(t, hawsertest.JetStream(), hawsertest.Config(`authorization { users: [{user: u, password: p,
		permissions: {publish: {deny: ["$JS.API.INFO", "$JS.API.STREAM.INFO.>", "$JS.API.STREAM.MSG.GET.>", "$JS.API.CONSUMER.INFO.>"]}}}] }`))
	ctx, nc := testkit.Context(t), testkit.Connect(t, server.URL(), hawser.UserInfo("u", "p"))
	js := must(jetstream.New(nc.Conn))

	cfg := orders()
	cfg.AllowMsgTTL = server.AtLeast("2.11")
	s := must(js.CreateOrUpdateStream(ctx, cfg))
	if cfg.AllowMsgTTL {
		must(js.Publish(ctx, "orders.a", nil, jetstream.WithMsgTTL(time.Hour)))
	}
	if server.AtLeast("2.14") {
		must(s.CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: "C"}))
		must(s.ResetConsumer(ctx, "C"))
	}

	kv := must(js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "b"}))
	require.Equal(t, jetstream.ErrKeyNotFound, failure(kv.Get(ctx, "none")))
	store := must(js.CreateObjectStore(ctx, jetstream.ObjectStoreConfig{Bucket: "o"}))
	must(store.PutString(ctx, "name", "data"))
	must(store.GetInfo(ctx, "name"))

	gone := must(js.CreateConsumer(ctx, "ORDERS", jetstream.ConsumerConfig{Durable: "gone"}))
	require.NoError(t, s.DeleteConsumer(ctx, "gone"))
	consume(t, gone, quickBeat).errs.Await(t, 1) // it has asked why the pull failed

	require.Empty(t, nc.Finish(t))
	require.NoError(t, nc.LastError())
}

func TestAWatcherWithoutStreamInfoCallsNoHandlerWrittenForNatsGo(t *testing.T) {
	t.Parallel()
	server := hawsertest.NewServer(t, hawsertest.JetStream(), hawsertest.Config(`authorization { users: [{user: u, password: p,
		permissions: {publish: {deny: "$JS.API.STREAM.INFO.>"}}}] }`))
	ctx, nc := testkit.Context(t), testkit.Connect(t, server.URL(), hawser.UserInfo("u", "p"), hawser.CompatibleErrors(true))
	kv := must(must(jetstream.New(nc.Conn)).CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "b"}))
	require.Nil(t, testkit.Receive(t, must(kv.WatchAll(ctx)).Updates()))
	require.Empty(t, nc.Finish(t))
}

func TestAnObjectsInfoIsReadWhereOnlyDirectGetsAreImported(t *testing.T) {
	t.Parallel()
	server := hawsertest.NewServer(t, hawsertest.JetStream(), hawsertest.Config(`accounts {
		OWNER: {jetstream: enabled, users: [{user: owner, password: p}], exports: [{service: "$JS.API.>"}]}
		READER: {users: [{user: reader, password: p}], imports: [
			{service: {account: OWNER, subject: "$JS.API.STREAM.INFO.OBJ_o"}, to: "far.STREAM.INFO.OBJ_o"}
			{service: {account: OWNER, subject: "$JS.API.DIRECT.GET.OBJ_o.>"}, to: "far.DIRECT.GET.OBJ_o.>"}]}}`))
	ctx := testkit.Context(t)
	owner := must(jetstream.New(testkit.Connect(t, server.URL(), hawser.UserInfo("owner", "p")).Conn))
	must(must(owner.CreateObjectStore(ctx, jetstream.ObjectStoreConfig{Bucket: "o"})).PutString(ctx, "name", "data"))

	reader := must(jetstream.NewWithAPIPrefix(testkit.Connect(t, server.URL(), hawser.UserInfo("reader", "p")).Conn, "far"))
	require.EqualValues(t, 4, must(must(reader.ObjectStore(ctx, "o")).GetInfo(ctx, "name")).Size)
}

func TestADenialThatComesAfterItsCheckHasEndedIsNotReported(t *testing.T) {
	t.Parallel()
	server := hawsertest.NewServer(t, hawsertest.JetStream(), hawsertest.Config(`authorization { users: [{user: u, password: p,
		permissions: {publish: {deny: ["$JS.API.STREAM.MSG.GET.>"]}}}] }`))
	proxy := hawsertest.NewProxy(t, server.URL())
	ctx, nc := testkit.Context(t), testkit.Connect(t, proxy.URL(), hawser.UserInfo("u", "p"))
	const subject = "$JS.API.STREAM.MSG.GET.S"
	seen, release := make(chan struct{}, 2), make(chan struct{})
	proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool {
		if f.Subject == subject {
			seen <- struct{}{}
			<-release
		}
		return true
	})
	call := must(core.Of(nc.Conn).Start(ctx, core.Msg{Subject: subject}, core.CallOptions{Origin: core.ByLibrary}, func(core.Msg, error) {}))
	testkit.Receive(t, seen)
	call.Cancel()
	close(release)
	require.NoError(t, nc.Flush())
	require.NoError(t, nc.LastError())

	require.NoError(t, nc.Publish(subject, nil))
	require.NoError(t, nc.Flush())
	require.Len(t, nc.Finish(t), 1, "the program's own")
}

func TestADenialThatComesDuringCloseIsNotReported(t *testing.T) {
	t.Parallel()
	server := hawsertest.NewServer(t, hawsertest.Config(`authorization { users: [{user: u, password: p, permissions: {publish: {deny: check}}}] }`))
	proxy := hawsertest.NewProxy(t, server.URL())
	nc := testkit.Connect(t, proxy.URL(), hawser.UserInfo("u", "p"))
	proxy.Stall(hawsertest.ToServer)
	resume := func(core.Msg, error) { proxy.Resume() }
	must(core.Of(nc.Conn).Start(t.Context(), core.Msg{Subject: "check"}, core.CallOptions{Origin: core.ByLibrary}, resume))
	require.NoError(t, nc.Publish("a", nil)) // Close reads the link until this is confirmed
	nc.Close()
	for _, report := range nc.Finish(t) {
		require.NotErrorIs(t, report.Err, hawser.ErrPermissionViolation)
	}
}
