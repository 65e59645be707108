package jetstream_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

func TestAnAsyncRetrySendsWhatItWasGiven(t *testing.T) {
	b := newBench(t)
	older := must(b.JetStream())
	msg := &hawser.Msg{Subject: "late", Header: hawser.Header{"Name": {"first"}}, Data: []byte("first")}
	must(b.js.PublishMsgAsync(msg, jetstream.WithRetryAttempts(10_000), jetstream.WithRetryWait(5*time.Millisecond)))
	must(older.PublishMsgAsync(msg, hawser.RetryAttempts(10_000), hawser.RetryWait(5*time.Millisecond)))
	require.NoError(t, b.Flush())
	copy(msg.Data, "later")
	msg.Header["Name"][0] = "later"
	msg.Header.Set("More", "later")

	late := must(b.admin.CreateStream(b.ctx, jetstream.StreamConfig{Name: "late"}))
	testkit.Receive(t, b.js.PublishAsyncComplete())
	testkit.Receive(t, older.PublishAsyncComplete())
	for sequence := range uint64(2) {
		stored := must(late.GetMsg(b.ctx, sequence+1))
		require.Equal(t, "first", string(stored.Data))
		require.Equal(t, hawser.Header{"Name": {"first"}}, stored.Header)
	}
}

// Under the race detector, a view's memory is overwritten when its handler returns.
func TestAViewIsPublishedAsyncAndHandedBackWhole(t *testing.T) {
	b := newBench(t)
	var failed testkit.Log[*hawser.Msg]
	js := must(jetstream.New(b.Conn, jetstream.WithPublishAsyncErrHandler(func(_ jetstream.JetStream, m *hawser.Msg, _ error) { failed.Add(m) })))
	older := must(b.JetStream(hawser.PublishAsyncErrHandler(func(_ hawser.JetStream, m *hawser.Msg, _ error) { failed.Add(m) })))
	seenEarly := make(chan *hawser.Msg, 1)
	must(b.SubscribeView("in", func(v *hawser.MsgView) {
		must(js.PublishAsync("nowhere", v.Data(), jetstream.WithRetryWait(20*time.Millisecond)))
		must(older.PublishAsync("nowhere", v.Data(), hawser.RetryAttempts(2), hawser.RetryWait(20*time.Millisecond)))
		seenEarly <- must(js.PublishAsync("nowhere", v.Data(), jetstream.WithRetryWait(20*time.Millisecond))).Msg()
		copy(v.Data(), "later")
	}))
	require.NoError(t, b.Publish("in", []byte("first")))
	early, found := testkit.Receive(t, seenEarly), false
	for _, m := range failed.Await(t, 3) {
		require.Equal(t, "first", string(m.Data))
		found = found || m == early
	}
	require.True(t, found, "the handler is given the future's own message")
}
