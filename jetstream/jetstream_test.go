package jetstream_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/jetstream"
)

func TestDomainAndPrefixChooseTheAPI(t *testing.T) {
	plain, _ := start(t, hawsertest.Config("jetstream { domain: hub }"))
	nc := plain.Conn()
	require.Equal(t, jetstream.JetStreamOptions{DefaultTimeout: 5 * time.Second}, plain.Options())

	var traced []string
	trace := jetstream.WithClientTrace(&jetstream.ClientTrace{
		RequestSent: func(subj string, payload []byte) {
			require.Contains(t, string(payload), `"name":"ORDERS"`)
			traced = append(traced, "sent "+subj)
		},
		ResponseReceived: func(subj string, payload []byte, _ hawser.Header) {
			require.Contains(t, string(payload), `"created"`)
			traced = append(traced, "received "+subj)
		},
	})
	for _, js := range []jetstream.JetStream{
		must(jetstream.NewWithDomain(nc, "hub", trace)),
		must(jetstream.NewWithAPIPrefix(nc, "$JS.hub.API", trace)),
		must(jetstream.NewWithAPIPrefix(nc, "$JS.hub.API.", trace)),
	} {
		traced = nil
		must(js.CreateStream(t.Context(), orders()))
		require.Equal(t, "hub", must(js.Publish(t.Context(), "orders.new", nil)).Domain)
		require.Equal(t, []string{"sent $JS.hub.API.STREAM.CREATE.ORDERS", "received $JS.hub.API.STREAM.CREATE.ORDERS"}, traced)
	}

	other := must(jetstream.NewWithDomain(nc, "other", jetstream.WithClientTrace(&jetstream.ClientTrace{})))
	require.Equal(t, "other", other.Options().Domain)
	_, err := other.CreateStream(t.Context(), orders())
	require.Same(t, hawser.ErrNoResponders, err)
}

func TestNewRefusesBadArguments(t *testing.T) {
	nc := connect(t, hawsertest.NewServer(t).URL())
	_, err := jetstream.New(nil)
	require.Same(t, hawser.ErrInvalidConnection, err)
	_, err = jetstream.New(nc, jetstream.WithDefaultTimeout(0))
	require.ErrorIs(t, err, jetstream.ErrInvalidOption)
	_, err = jetstream.NewWithDomain(nc, "")
	require.EqualError(t, err, "domain cannot be empty")
	_, err = jetstream.NewWithDomain(nc, "a b")
	require.ErrorIs(t, err, jetstream.ErrInvalidOption)
	_, err = jetstream.NewWithAPIPrefix(nc, "")
	require.EqualError(t, err, "API prefix cannot be empty")
	_, err = jetstream.NewWithAPIPrefix(nc, "a.>")
	require.ErrorIs(t, err, jetstream.ErrInvalidOption)
}

func TestDefaultTimeoutYieldsToADeadline(t *testing.T) {
	js, server := start(t)
	hasty := must(jetstream.New(js.Conn(), jetstream.WithDefaultTimeout(time.Nanosecond)))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	must(hasty.CreateStream(ctx, orders()))
	must(hasty.Publish(ctx, "orders.new", nil))

	require.NoError(t, server.Freeze())
	_, err := hasty.CreateStream(t.Context(), orders())
	require.Equal(t, context.DeadlineExceeded, err)
	_, err = hasty.Publish(t.Context(), "orders.new", nil)
	require.Equal(t, context.DeadlineExceeded, err)
	require.NoError(t, server.Thaw())
}

func TestRepliesThatAreNotJetStreams(t *testing.T) {
	nc := connect(t, hawsertest.NewServer(t).URL())
	js := must(jetstream.NewWithAPIPrefix(nc, "impostor"))
	for _, reply := range []string{"", "+OK", "{}", "null", "[]", `{"error":1}`} {
		sub := must(nc.Subscribe("impostor.>", func(m *hawser.Msg) { _ = m.Respond([]byte(reply)) }))
		_, err := js.CreateStream(t.Context(), orders())
		require.ErrorIs(t, err, jetstream.ErrInvalidJetStreamResponse, reply)
		_, err = js.Publish(t.Context(), "impostor.new", nil)
		require.Same(t, jetstream.ErrInvalidJSAck, err, reply)
		require.NoError(t, sub.Unsubscribe())
	}
}
