package jetstream_test

import (
	"encoding/json"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

// failOwnReplica replaces the first ack with the answer of a leader that stops between
// replicating a write and storing it. No real server can be stopped at that moment.
func (b *bench) failOwnReplica(proxy *hawsertest.Proxy) *atomic.Bool {
	const answer = `{"error":{"code":503,"err_code":10077,"description":"store is closed"},"stream":%q,"seq":0}`
	replaced := new(atomic.Bool)
	proxy.Filter(hawsertest.ToClient, func(f hawsertest.Frame) bool {
		if !isPubAck(f) || replaced.Swap(true) {
			return true
		}
		var ack jetstream.PubAck
		assert.NoError(b.t, json.Unmarshal(f.Data, &ack))
		assert.NoError(b.t, b.admin.Conn().Publish(f.Subject, fmt.Appendf(nil, answer, ack.Stream)))
		return false
	})
	return replaced
}

func TestAPublishWithAnIDOutlastsALeaderThatStopsInIt(t *testing.T) {
	b := newBench(t)
	inEachForm(b, jetstream.StreamConfig{}, testkit.Patience, func(t *testing.T, r *resendRig) {
		r.msg.Header.Set(jetstream.ExpectedLastSeqHeader, "0")
		replaced := b.failOwnReplica(r.proxy)
		sequence, err := r.publish(r.msg, -1)
		require.NoError(t, err)
		require.EqualValues(t, 1, sequence)
		require.True(t, replaced.Load())
		r.requireStored(t, 1)
	})
}

func TestABatchOutlastsALeaderThatStopsInIt(t *testing.T) {
	t.Parallel()
	for name, count := range map[string]int{"one message": 1, "three": 3} {
		t.Run(name, func(t *testing.T) {
			b := newBatchBench(t)
			replaced := b.failOwnReplica(b.proxy)
			require.Equal(t, count, must(jetstream.PublishBatch(b.ctx, b.js, events(0, count))).Count)
			require.True(t, replaced.Load())
			require.Equal(t, upTo(0, count), b.stored())
		})
	}
}

func TestModifyOutlastsALeaderThatStopsInIt(t *testing.T) {
	b := newBench(t)
	bucket := must(b.js.CreateKeyValue(b.ctx, jetstream.KeyValueConfig{Bucket: "B"}))
	replaced := b.failOwnReplica(b.proxy)
	require.Equal(t, 1, must(jetstream.Modify(b.ctx, bucket, "k", addOne)))
	require.True(t, replaced.Load())
	require.EqualValues(t, 1, must(bucket.Get(b.ctx, "k")).Revision())
}

func TestBulkDoesNotCallUnsentWhatAStoppingLeaderFailedIn(t *testing.T) {
	b := newBench(t)
	l := &loader{bench: b, bulk: must(jetstream.NewBulkPublisher(b.ctx, b.js, "ORDERS"))}
	b.failOwnReplica(b.proxy)
	l.load(0, 1, 0)
	loss := lossIn(t, l.bulk.Close(b.ctx))
	require.Empty(t, loss.Unsent)
	require.Equal(t, []int{0}, numbersIn(loss.Unconfirmed))
}

func TestShutdownDoesNotCallUnsentWhatAStoppingLeaderFailedIn(t *testing.T) {
	b := newBench(t)
	b.failOwnReplica(b.proxy)
	b.proxy.Stall(hawsertest.ToClient)
	must(b.js.PublishAsync("orders.a", nil))
	draining := b.StatusChanged(hawser.DRAINING_SUBS)
	go func() {
		<-draining
		b.proxy.Resume()
	}()
	loss := lossIn(t, b.Shutdown(b.ctx))
	require.Empty(t, loss.Unsent)
	require.Len(t, loss.Unconfirmed, 1)
}

func TestALetterThatIsStoredAheadGoesThoughALeaderStoppedInIt(t *testing.T) {
	b := newBench(t)
	box := b.letterBox(jetstream.StreamConfig{})
	c := b.consumer(jetstream.ConsumerConfig{})
	b.store(0, 1, 0)
	useDeliveries(t, c, 1, 3)
	replaced := b.failOwnReplica(b.proxy)
	var done testkit.Log[int]
	b.startWorker(c, noting(&done))
	done.Await(t, 1)
	require.NoError(t, b.Shutdown(b.ctx))
	require.True(t, replaced.Load())
	state := must(box.Info(b.ctx)).State
	require.EqualValues(t, 1, state.LastSeq)
	require.Zero(t, state.Msgs)
}

func TestAFailureOfTheLeadersReplicaIsRetryable(t *testing.T) {
	require.True(t, hawser.Retryable(&jetstream.APIError{Code: 503, ErrorCode: 10077, Description: "store is closed"}))
}
