package jetstream_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/jetstream"
)

// Three messages fit. The server answers only if the one that does not is the last.
func TestABatchThatFillsTheStorageSaysThatAPartIsStored(t *testing.T) {
	t.Parallel()
	for _, count := range []int{4, 5} {
		t.Run(strconv.Itoa(count), func(t *testing.T) {
			b := newBatchBench(t, hawsertest.Config("accounts { A { users: [{user: a, password: a}], jetstream { max_file: 10000 } } }\nno_auth_user: a"))
			msgs := events(0, count)
			for _, m := range msgs {
				m.Data = make([]byte, 3000)
			}
			err := failure(jetstream.PublishBatch(b.ctx, b.js, msgs))
			require.ErrorIs(t, err, jetstream.ErrBatchOutcomeUnknown)
			require.ErrorContains(t, err, "has its first message and not its last")
			require.EqualValues(t, 3, must(b.orders().Info(b.ctx)).State.Msgs)

			// Here only the commit is too large, and the server refuses it ahead of the rest.
			msgs[0].Data = nil
			err = failure(jetstream.PublishBatch(b.ctx, b.js, msgs[:2]))
			requireCode(t, 10002, err)
			require.NotErrorIs(t, err, jetstream.ErrBatchOutcomeUnknown)
			require.EqualValues(t, 3, must(b.orders().Info(b.ctx)).State.Msgs)
		})
	}
}

func TestABatchIsSentOnceOnAFarLink(t *testing.T) {
	b := newBatchBench(t)
	must(jetstream.PublishBatch(b.ctx, b.js, events(0, 1))) // which learns the server's level
	b.proxy.Delay(hawsertest.ToClient, 1200*time.Millisecond)
	require.NoError(t, b.Flush()) // which measures the round trip
	ack := must(jetstream.PublishBatch(b.ctx, b.js, []*hawser.Msg{{Subject: "orders.a"}}))
	b.proxy.Delay(hawsertest.ToClient, 0)
	require.Equal(t, &jetstream.BatchAck{Stream: "ORDERS", Sequence: 2, Count: 1}, ack)
}
