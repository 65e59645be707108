package hawsertest_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
)

func TestRequestRecordsTheReply(t *testing.T) {
	greet := hawser.Typed(func(ctx context.Context, name string) (string, error) {
		return hawser.MsgOf(ctx).Header.Get("Greeting") + name, nil
	}, hawser.WithHeader(hawser.Header{"Lang": {"en"}}))
	msg, recorder := hawsertest.Request(t, "greet", []byte(`"ada"`))
	msg.Header.Set("Greeting", "hello, ")
	require.Empty(t, recorder.Replies())
	require.NoError(t, greet(t.Context(), msg))
	require.Equal(t, &hawser.Msg{Subject: msg.Reply, Header: hawser.Header{"Lang": {"en"}}, Data: []byte(`"hello, ada"`)}, recorder.Reply())
}

func TestStreamMsgHasItsMetadataAndRecordsAcks(t *testing.T) {
	want := hawser.MsgMetadata{
		Sequence: hawser.SequencePair{Consumer: 2, Stream: 7}, NumDelivered: 3, NumPending: 4,
		Timestamp: time.Unix(5, 6), Stream: "ORDERS", Consumer: "packing", Domain: "hub",
	}
	msg, recorder := hawsertest.StreamMsg(t, "orders.new", nil, want)
	got, err := msg.Metadata()
	require.NoError(t, err)
	require.Equal(t, want, *got)
	require.NoError(t, msg.AckSync())
	require.Equal(t, "+ACK", string(recorder.Reply().Data))

	msg, _ = hawsertest.StreamMsg(t, "orders.new", nil, hawser.MsgMetadata{})
	got, err = msg.Metadata()
	require.NoError(t, err)
	require.Equal(t, []any{"STREAM", uint64(1), ""}, []any{got.Stream, got.NumDelivered, got.Domain})
}
