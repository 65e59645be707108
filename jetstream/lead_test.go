package jetstream_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

// A candidate leads for as long as it is allowed to.
type candidate struct {
	terms  testkit.Log[term]
	result chan error
	cancel context.CancelFunc
}

type term struct {
	ctx   context.Context
	fence uint64
}

func (b *bench) leases(cfg jetstream.KeyValueConfig) jetstream.KeyValue {
	cfg.Bucket = "LEASES"
	return must(b.admin.CreateKeyValue(b.ctx, cfg))
}

// stand fails the test if a term begins while one of the rivals' has not ended.
func (b *bench) stand(js jetstream.JetStream, ttl time.Duration, rivals ...*candidate) *candidate {
	ctx, cancel := context.WithCancel(b.ctx)
	c, done := &candidate{result: make(chan error, 1), cancel: cancel}, make(chan struct{})
	b.t.Cleanup(func() {
		cancel()
		<-done
	})
	go func() {
		defer close(done)
		c.result <- jetstream.Lead(ctx, js, "LEASES", "job", ttl, func(ctx context.Context, fence uint64) error {
			for _, rival := range rivals {
				for _, other := range rival.terms.All() {
					if other.ctx.Err() == nil || other.fence >= fence {
						b.t.Errorf("term %d begins during or after term %d", fence, other.fence)
					}
				}
			}
			c.terms.Add(term{ctx, fence})
			<-ctx.Done()
			return ctx.Err()
		})
	}()
	return c
}

func TestShutdownAndCancellingHandTheLeadOverAtOnce(t *testing.T) {
	for name, cfg := range map[string]jetstream.KeyValueConfig{"plain": {}, "history and TTL": {History: 5, TTL: 30 * time.Minute}} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			kv := b.leases(cfg)
			first := b.stand(b.js, time.Hour)
			first.terms.Await(t, 1)
			require.Regexp(t, `^{"id":"\w+","ttl_ms":(3600000|1800000)}$`, string(must(kv.Get(b.ctx, "job")).Value()))
			second := b.stand(wrapped{b.admin}, time.Hour, first)
			require.NoError(t, b.Shutdown(b.ctx))
			require.Equal(t, hawser.ErrConnectionDraining, testkit.Receive(t, first.result))
			second.terms.Await(t, 1)
			second.cancel()
			require.Equal(t, context.Canceled, testkit.Receive(t, second.result))
			require.ErrorIs(t, failure(kv.Get(b.ctx, "job")), jetstream.ErrKeyNotFound)
			require.Empty(t, b.Finish(t))
		})
	}
}

func TestALeaderThatIsCutOffEndsBeforeItsRivalBegins(t *testing.T) {
	for name, cfg := range map[string]jetstream.KeyValueConfig{"plain": {}, "a TTL below the lease's": {TTL: 500 * time.Millisecond}} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			b.leases(cfg)
			first := b.stand(b.js, 2*time.Second)
			held := first.terms.Await(t, 1)[0]
			b.proxy.Stall(hawsertest.ToServer)
			second := b.stand(b.admin, 200*time.Millisecond, first) // which has to go by the holder's TTL
			second.terms.Await(t, 1)
			require.Equal(t, jetstream.ErrLeaseLost, context.Cause(held.ctx))
			b.AwaitError(t, jetstream.ErrLeaseLost)
			second.cancel()
			require.Equal(t, context.Canceled, testkit.Receive(t, second.result))
			before := len(first.terms.All())
			b.proxy.Resume()
			require.Greater(t, first.terms.Await(t, before+1)[before].fence, second.terms.All()[0].fence)
		})
	}
}

func TestALostAckIsNotTakenForARival(t *testing.T) {
	b := newBench(t)
	kv := b.leases(jetstream.KeyValueConfig{})
	isAck := func(f hawsertest.Frame) bool { return strings.HasPrefix(string(f.Data), `{"stream":"KV_LEASES"`) }
	b.proxy.DropNext(hawsertest.ToClient, isAck)
	c := b.stand(must(jetstream.New(b.Conn, jetstream.WithDefaultTimeout(500*time.Millisecond))), 6*time.Second)
	held := c.terms.Await(t, 1)[0]
	require.GreaterOrEqual(t, must(kv.Get(b.ctx, "job")).Revision(), uint64(2), "it has claimed twice")
	testkit.Receive(t, b.proxy.DropNext(hawsertest.ToClient, isAck))
	unacked := must(kv.Get(b.ctx, "job")).Revision()
	testkit.Eventually(t, "it renews again", func() bool { return must(kv.Get(b.ctx, "job")).Revision() > unacked })
	require.NoError(t, held.ctx.Err())
}

func TestAKeyThatSomebodyDeletesGivesNoSecondLeader(t *testing.T) {
	b := newBench(t)
	kv := b.leases(jetstream.KeyValueConfig{})
	first := b.stand(b.js, time.Second)
	first.terms.Await(t, 1)
	b.proxy.Stall(hawsertest.ToServer)
	require.NoError(t, kv.Delete(b.ctx, "job"))
	b.stand(b.admin, time.Second, first).terms.Await(t, 1)
	b.proxy.Resume()
}

func TestTheLeaseIsKeptUntilTheLeaderHasReturned(t *testing.T) {
	b := newBench(t)
	kv := b.leases(jetstream.KeyValueConfig{})
	ctx, cancel := context.WithCancel(b.ctx)
	require.Equal(t, errNoStock, jetstream.Lead(ctx, b.js, "LEASES", "job", time.Second, func(context.Context, uint64) error {
		cancel()
		claim := must(kv.Get(b.ctx, "job")).Revision()
		testkit.Eventually(t, "it is renewed", func() bool { return must(kv.Get(b.ctx, "job")).Revision() > claim })
		return errNoStock
	}))
}

func TestLeadReturnsWhatCannotPass(t *testing.T) {
	b := newBench(t)
	kv := b.leases(jetstream.KeyValueConfig{})
	must(kv.PutString(b.ctx, "data", "keep me"))
	lead := func(bucket, key string, ttl time.Duration, f func() error) error {
		return jetstream.Lead(b.ctx, b.js, bucket, key, ttl, func(context.Context, uint64) error { return f() })
	}
	done := func() error { return nil }
	require.NoError(t, lead("LEASES", "job", time.Hour, done))
	_, panicked := errors.AsType[*hawser.PanicError](lead("LEASES", "job", time.Hour, func() error { panic("boom") }))
	require.True(t, panicked)
	require.ErrorIs(t, lead("NONE", "job", time.Hour, done), jetstream.ErrBucketNotFound)
	require.ErrorIs(t, lead("LEASES", "a b", time.Hour, done), jetstream.ErrInvalidKey)
	require.ErrorIs(t, lead("LEASES", "job", 0, done), jetstream.ErrInvalidOption)
	require.ErrorContains(t, lead("LEASES", "data", time.Hour, done), "not a lease")
	require.Equal(t, "keep me", string(must(kv.Get(b.ctx, "data")).Value()))
	require.Equal(t, hawser.ErrConnectionDraining, lead("LEASES", "job", time.Hour, func() error { return b.Shutdown(b.ctx) }))
}

func TestALostLeaseIsReportedWhileTheLeaderStillRuns(t *testing.T) {
	b := newBench(t)
	kv := b.leases(jetstream.KeyValueConfig{})
	ctx, cancel := context.WithCancel(b.ctx)
	leading, proceed, result := make(chan struct{}), make(chan struct{}), make(chan error, 1)
	go func() {
		result <- jetstream.Lead(ctx, b.js, "LEASES", "job", 2*time.Second, func(context.Context, uint64) error {
			close(leading)
			<-proceed
			return nil
		})
	}()
	testkit.Receive(t, leading)
	cancel()
	require.NoError(t, kv.Delete(b.ctx, "job"))
	b.AwaitError(t, jetstream.ErrLeaseLost)
	close(proceed)
	require.Equal(t, context.Canceled, testkit.Receive(t, result))
	require.Len(t, b.Finish(t), 1)
}
