package jetstream_test

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

func TestPublishOptionThatAnOldServerIgnoresIsAnError(t *testing.T) {
	js, _ := start(t, hawsertest.Version("v2.10.27"))
	must(js.CreateStream(t.Context(), orders()))
	for name, opt := range map[string]jetstream.PublishOpt{
		"WithMsgTTL":                       jetstream.WithMsgTTL(time.Minute),
		"WithExpectLastSequenceForSubject": jetstream.WithExpectLastSequenceForSubject(0, "orders.*"),
		"WithScheduleAt":                   jetstream.WithScheduleAt(time.Now()),
		"WithScheduleEvery":                jetstream.WithScheduleEvery(time.Minute),
		"WithScheduleCron":                 jetstream.WithScheduleCron(jetstream.ScheduleDaily),
		"WithScheduleTimeZone":             jetstream.WithScheduleTimeZone("UTC"),
		"WithScheduleTarget":               jetstream.WithScheduleTarget("orders.due"),
		"WithScheduleSource":               jetstream.WithScheduleSource("orders.old"),
		"WithScheduleTTL":                  jetstream.WithScheduleTTL(time.Minute),
		"WithScheduleTTLNever":             jetstream.WithScheduleTTLNever(),
		"WithScheduleRollup":               jetstream.WithScheduleRollup(),
	} {
		_, err := js.Publish(t.Context(), "orders.new", nil, opt)
		require.ErrorIs(t, err, errors.ErrUnsupported, name)
		require.ErrorContains(t, err, name+" (needs 2.1")
		_, asyncErr := js.PublishAsync("orders.new", nil, opt)
		require.Equal(t, err, asyncErr)
	}
	require.EqualValues(t, 1, must(js.Publish(t.Context(), "orders.new", nil, jetstream.WithMsgTTL(0))).Sequence)
}

func TestPublishAsksForTheAPILevelOncePerLink(t *testing.T) {
	direct, server := start(t)
	if !server.AtLeast("2.11") {
		t.Skip("message TTLs need server 2.11")
	}
	cfg := orders()
	cfg.AllowMsgTTL = true
	must(direct.CreateStream(t.Context(), cfg))
	stored := must(direct.Conn().SubscribeOrderedSync(t.Context(), hawser.OrderedConfig{Stream: "ORDERS"}))
	conn, answered := testkit.Connect(t, server.URL()), 0
	js := must(jetstream.New(conn.Conn, jetstream.WithClientTrace(&jetstream.ClientTrace{
		ResponseReceived: func(string, []byte, hawser.Header) { answered++ },
	})))
	must(js.Publish(t.Context(), "orders.new", nil, jetstream.WithMsgID("plain")))
	must(stored.NextMsg(testkit.Patience))
	require.Zero(t, answered)

	for links := 1; links <= 2; links++ {
		must(awaitFuture(t, must(js.PublishAsync("orders.new", nil, jetstream.WithMsgTTL(time.Hour)))))
		must(js.Publish(t.Context(), "orders.new", nil, jetstream.WithMsgTTL(time.Hour)))
		for range 2 {
			require.Equal(t, "1h0m0s", must(stored.NextMsg(testkit.Patience)).Header.Get(jetstream.MsgTTLHeader))
		}
		require.Equal(t, links, answered)
		require.NoError(t, conn.ForceReconnect())
		conn.Reconnects.Await(t, links)
	}
}

func TestPublishWithoutTheAPIGoesByTheServersVersion(t *testing.T) {
	server := hawsertest.NewServer(t, hawsertest.JetStream(), hawsertest.Config(`
		no_auth_user: writer
		authorization { users: [{user: writer, password: x, permissions: {publish: {deny: "$JS.API.INFO"}}}] }`))
	js := must(jetstream.New(testkit.Connect(t, server.URL()).Conn))
	cfg := orders()
	cfg.AllowMsgTTL = server.AtLeast("2.11")
	must(js.CreateStream(t.Context(), cfg))

	_, err := js.Publish(t.Context(), "orders.new", nil, jetstream.WithMsgTTL(time.Hour))
	if cfg.AllowMsgTTL {
		require.NoError(t, err)
	} else {
		require.ErrorIs(t, err, errors.ErrUnsupported)
	}
}
