package jetstream_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/jetstream"
)

func TestAMessageOfABatchCanBePassedOn(t *testing.T) {
	b := newBatchBench(t)
	older, msgs := must(b.JetStream()), events(0, 2)
	for _, m := range msgs {
		m.Header.Set("Customer", "ann")
	}
	must(jetstream.PublishBatch(b.ctx, b.js, msgs))
	inBulk := func(m *hawser.Msg) {
		bulk := must(jetstream.NewBulkPublisher(b.ctx, b.js, m.Subject))
		require.NoError(t, bulk.PublishMsg(b.ctx, m))
		require.NoError(t, bulk.Close(b.ctx))
	}
	for name, publish := range map[string]func(*hawser.Msg){
		"SYNC":        func(m *hawser.Msg) { must(b.js.PublishMsg(b.ctx, m)) },
		"ASYNC":       func(m *hawser.Msg) { must(awaitFuture(t, must(b.js.PublishMsgAsync(m)))) },
		"OLDER":       func(m *hawser.Msg) { must(older.PublishMsg(m)) },
		"OLDER_ASYNC": func(m *hawser.Msg) { must(older.PublishMsgAsync(m)); <-older.PublishAsyncComplete() },
		"BULK":        inBulk,
		"FAST":        inBulk,
	} {
		audit := must(b.admin.CreateStream(b.ctx, jetstream.StreamConfig{Name: name, AllowBatchPublish: name == "FAST"}))
		for sequence := uint64(1); sequence <= 2; sequence++ {
			stored := must(b.orders().GetMsg(b.ctx, sequence))
			publish(&hawser.Msg{Subject: name, Header: stored.Header, Data: stored.Data})
			require.Contains(t, stored.Header, "Nats-Batch-Id", "the caller's header is left alone")

			passed := must(audit.GetMsg(b.ctx, sequence)).Header
			passed.Del(jetstream.MsgIDHeader)
			require.Equal(t, hawser.Header{"Customer": {"ann"}}, passed, name)
		}
	}
}
