package jetstream_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/jetstream"
)

func TestAccountInfo(t *testing.T) {
	server := hawsertest.NewServer(t, hawsertest.JetStream(), hawsertest.Config(`accounts {
		SHOP { jetstream { max_streams: 3 }, users: [{user: shop, password: secret}] }
		BARE { users: [{user: bare, password: secret}] }
	}`))
	as := func(user string) jetstream.JetStream {
		return must(jetstream.New(connect(t, "nats://"+user+":secret@"+server.Addr())))
	}
	js := as("shop")
	filledOrders(t, js, orders(), "a")
	info := must(js.AccountInfo(t.Context()))
	require.Equal(t, 1, info.Streams)
	require.Equal(t, 3, info.Limits.MaxStreams)
	require.Positive(t, info.Store)
	require.Equal(t, server.AtLeast("2.11"), info.API.Level > 0)

	require.Same(t, jetstream.ErrJetStreamNotEnabledForAccount, errorOf(as("bare").AccountInfo(t.Context())))
	without := must(jetstream.New(connect(t, hawsertest.NewServer(t).URL())))
	require.Same(t, jetstream.ErrJetStreamNotEnabled, errorOf(without.AccountInfo(t.Context())))
}

// managementCalls holds a call for each endpoint whose reply has contents to check.
func managementCalls(ctx context.Context, js jetstream.JetStream, s jetstream.Stream) []func() error {
	return []func() error{
		func() error { return errorOf(s.Info(ctx)) },
		func() error { return errorOf(js.UpdateStream(ctx, s.CachedInfo().Config)) },
		func() error { return errorOf(s.GetMsg(ctx, 1)) },
		func() error { return errorOf(s.GetLastMsgForSubject(ctx, "orders.b")) },
		func() error { return s.DeleteMsg(ctx, 1) },
		func() error { return s.Purge(ctx) },
		func() error { return errorOf(s.CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: "worker"})) },
		func() error { return errorOf(s.Consumer(ctx, "worker")) },
		func() error { return s.DeleteConsumer(ctx, "worker") },
		func() error { return js.DeleteStream(ctx, "ORDERS") },
	}
}

func TestManagementThroughAnImportedAPI(t *testing.T) {
	server := hawsertest.NewServer(t, hawsertest.JetStream(), hawsertest.Config(`accounts {
		SHOP { jetstream: enabled, users: [{user: shop, password: secret}], exports: [{service: "$JS.API.>"}] }
		GUEST { users: [{user: guest, password: secret}], imports: [{service: {account: SHOP, subject: "$JS.API.>"}, to: "shop.>"}] }
	}`))
	owner := must(jetstream.New(connect(t, "nats://shop:secret@"+server.Addr())))
	js := must(jetstream.NewWithAPIPrefix(connect(t, "nats://guest:secret@"+server.Addr()), "shop"))
	requireManages(t, owner, js)
}

func TestManagementThroughADomain(t *testing.T) {
	owner, _ := start(t, hawsertest.Config("jetstream { domain: hub }"))
	js := must(jetstream.NewWithDomain(owner.Conn(), "hub"))
	require.Equal(t, "hub", must(js.AccountInfo(t.Context())).Domain)
	requireManages(t, owner, js)
}

func requireManages(t *testing.T, owner, js jetstream.JetStream) {
	t.Helper()
	allowRecreating(t, owner)
	for _, direct := range []bool{false, true} {
		cfg := orders()
		cfg.AllowDirect = direct
		filledOrders(t, owner, cfg, "a", "b")
		require.Equal(t, "ORDERS", must(js.StreamNameBySubject(t.Context(), "orders.a")))
		for i, call := range managementCalls(t.Context(), js, must(js.Stream(t.Context(), "ORDERS"))) {
			require.NoError(t, call(), "call %d", i)
		}
	}
}

func TestManagementRefusesRepliesThatAreNotJetStreams(t *testing.T) {
	nc := connect(t, hawsertest.NewServer(t).URL())
	js := must(jetstream.New(nc))
	answer := func(reply string) *hawser.Subscription {
		return must(nc.Subscribe("$JS.API.>", func(m *hawser.Msg) { _ = m.Respond([]byte(reply)) }))
	}
	for _, config := range []string{`{"name":"ORDERS"}`, `{"name":"ORDERS","allow_direct":true}`} {
		sub := answer(`{"config":` + config + `}`)
		s := must(js.Stream(t.Context(), "ORDERS"))
		require.NoError(t, sub.Unsubscribe())

		for _, reply := range []string{"", "{}", "null", "[]", `{"message":null,"config":null}`} {
			sub := answer(reply)
			for i, call := range managementCalls(t.Context(), js, s) {
				if err := call(); err != jetstream.ErrConsumerCreationResponseEmpty {
					require.ErrorIs(t, err, jetstream.ErrInvalidJetStreamResponse, "call %d, reply %s", i, reply)
				}
			}
			require.NoError(t, sub.Unsubscribe())
		}
	}
}

func TestManagementRefusesBadArgumentsUnsent(t *testing.T) {
	js, _ := start(t)
	ctx := t.Context()
	s := filledOrders(t, js, orders())
	sent := js.Conn().Stats().OutMsgs

	for _, name := range []string{"a.b", "a b", "*", "a\r\nPING"} {
		for _, err := range []error{
			errorOf(js.Stream(ctx, name)),
			errorOf(js.UpdateStream(ctx, jetstream.StreamConfig{Name: name})),
			errorOf(js.CreateConsumer(ctx, name, jetstream.ConsumerConfig{})),
			js.DeleteStream(ctx, name),
		} {
			require.ErrorIs(t, err, jetstream.ErrInvalidStreamName)
		}
		for _, err := range []error{
			errorOf(s.CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: name})),
			errorOf(s.Consumer(ctx, name)),
			errorOf(s.ResumeConsumer(ctx, name)),
			errorOf(s.ResetConsumer(ctx, name)),
			s.UnpinConsumer(ctx, name, "jobs"),
			s.DeleteConsumer(ctx, name),
		} {
			require.ErrorIs(t, err, jetstream.ErrInvalidConsumerName)
		}
	}
	for _, subject := range []string{"a b", "a.", ">.a", "a\r\nPING", "a.\xff"} {
		names := js.StreamNames(ctx, jetstream.WithStreamListSubject(subject))
		require.Empty(t, readAll(names.Name()))
		for _, err := range []error{
			names.Err(),
			errorOf(js.StreamNameBySubject(ctx, subject)),
			errorOf(s.Info(ctx, jetstream.WithSubjectFilter(subject))),
			errorOf(s.GetMsg(ctx, 1, jetstream.WithGetMsgSubject(subject))),
			errorOf(s.GetLastMsgForSubject(ctx, subject)),
			errorOf(s.CreateConsumer(ctx, jetstream.ConsumerConfig{FilterSubject: subject})),
			s.Purge(ctx, jetstream.WithPurgeSubject(subject)),
		} {
			require.ErrorIs(t, err, jetstream.ErrInvalidSubject)
		}
	}
	require.Same(t, jetstream.ErrStreamNameRequired, js.DeleteStream(ctx, ""))
	require.ErrorIs(t, s.DeleteConsumer(ctx, ""), jetstream.ErrInvalidConsumerName)
	require.ErrorIs(t, errorOf(s.GetLastMsgForSubject(ctx, "")), jetstream.ErrInvalidSubject)
	require.ErrorIs(t, s.Purge(ctx, jetstream.WithPurgeKeep(1), jetstream.WithPurgeSequence(2)), jetstream.ErrInvalidOption)

	var none context.Context
	require.Same(t, hawser.ErrInvalidContext, errorOf(s.ResetConsumer(none, "worker")))
	list := js.ListStreams(none)
	require.Empty(t, readAll(list.Info()))
	require.Same(t, hawser.ErrInvalidContext, list.Err())
	require.Equal(t, sent, js.Conn().Stats().OutMsgs)
}

// Servers accept all of these, and make a stream or a consumer that cannot work.
func TestConfigsWithUnusableNamesAndSubjectsAreRefused(t *testing.T) {
	js, _ := start(t)
	s := filledOrders(t, js, orders())
	const notUTF8 = "a\xff" // JSON would turn it into another name
	type transform = jetstream.SubjectTransformConfig
	for name, test := range map[string]struct {
		cfg  jetstream.StreamConfig
		want error
	}{
		"subject":   {jetstream.StreamConfig{Subjects: []string{notUTF8}}, jetstream.ErrInvalidSubject},
		"transform": {jetstream.StreamConfig{SubjectTransform: &transform{Source: "transform", Destination: notUTF8}}, jetstream.ErrInvalidSubject},
		"republish": {jetstream.StreamConfig{RePublish: &jetstream.RePublish{Source: "republish", Destination: notUTF8}}, jetstream.ErrInvalidSubject},
		"filter":    {jetstream.StreamConfig{Mirror: &jetstream.StreamSource{Name: "FAR", FilterSubject: notUTF8}}, jetstream.ErrInvalidSubject},
		"rewrite": {jetstream.StreamConfig{Sources: []*jetstream.StreamSource{
			{Name: "FAR", SubjectTransforms: []transform{{Source: notUTF8}}},
		}}, jetstream.ErrInvalidSubject},
		"origin": {jetstream.StreamConfig{Mirror: &jetstream.StreamSource{Name: "a.b c", Domain: "hub"}}, jetstream.ErrInvalidStreamName},
	} {
		test.cfg.Name = name
		t.Run(name, func(t *testing.T) { require.ErrorIs(t, errorOf(js.CreateStream(t.Context(), test.cfg)), test.want) })
	}
	for name, test := range map[string]struct {
		cfg  jetstream.ConsumerConfig
		want error
	}{
		"name":    {jetstream.ConsumerConfig{Name: notUTF8}, jetstream.ErrInvalidConsumerName},
		"filters": {jetstream.ConsumerConfig{FilterSubjects: []string{"orders." + notUTF8}}, jetstream.ErrInvalidSubject},
		"deliver": {jetstream.ConsumerConfig{DeliverSubject: notUTF8}, jetstream.ErrInvalidSubject},
		"group":   {jetstream.ConsumerConfig{DeliverSubject: "d", DeliverGroup: "a b"}, hawser.ErrBadQueueName},
	} {
		t.Run(name, func(t *testing.T) { require.ErrorIs(t, errorOf(s.CreateConsumer(t.Context(), test.cfg)), test.want) })
	}
}
