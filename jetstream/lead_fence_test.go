package jetstream_test

import (
	"context"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

const (
	leaseSubject = "$KV.LEASES.job"
	fenceHeader  = "Hawser-Fence"
)

// leadOnce returns the fence of one short term.
func (b *bench) leadOnce(ttl time.Duration) (fence uint64) {
	require.NoError(b.t, jetstream.Lead(b.ctx, b.js, "LEASES", "job", ttl, func(_ context.Context, given uint64) error {
		fence = given
		return nil
	}))
	return fence
}

func (b *bench) storedLease() *jetstream.RawStreamMsg {
	return must(must(b.admin.Stream(b.ctx, "KV_LEASES")).GetLastMsgForSubject(b.ctx, leaseSubject))
}

func (b *bench) storeLease(data string, header hawser.Header) uint64 {
	return must(b.admin.PublishMsg(b.ctx, &hawser.Msg{Subject: leaseSubject, Header: header, Data: []byte(data)})).Sequence
}

func (b *bench) startLeasesOver() {
	require.NoError(b.t, b.admin.DeleteKeyValue(b.ctx, "LEASES"))
	b.leases(jetstream.KeyValueConfig{})
}

func TestTheFenceRisesWhenTheBucketStartsOver(t *testing.T) {
	b := newBench(t)
	b.leases(jetstream.KeyValueConfig{})
	first, second := b.leadOnce(time.Minute), b.leadOnce(time.Minute)
	require.Greater(t, second, first)
	b.startLeasesOver()
	third := b.leadOnce(time.Minute)
	require.Greater(t, third, second)
	require.Less(t, third, uint64(1)<<53, "JSON numbers hold it exactly")
	require.Empty(t, b.Finish(t))
}

func TestTheFenceRisesWhenTheClockHasGoneBack(t *testing.T) {
	b := newBench(t)
	b.leases(jetstream.KeyValueConfig{})
	ahead := uint64(time.Now().Add(time.Hour).UnixMicro())
	b.storeLease(`{"id":"crashed","ttl_ms":100}`, hawser.Header{fenceHeader: {fmt.Sprint(ahead)}})
	afterCrash := b.leadOnce(time.Minute)
	require.Greater(t, afterCrash, ahead)
	require.Greater(t, b.leadOnce(time.Minute), afterCrash, "after a release")
}

func TestALeaderFromBeforeTheBucketStartedOverIsReplaced(t *testing.T) {
	b := newBench(t)
	b.leases(jetstream.KeyValueConfig{})
	c := b.stand(b.js, time.Second)
	held := c.terms.Await(t, 1)[0]

	// It renews without a look at whose revision it replaces, and stops at a marker.
	stale := &hawser.Msg{Subject: leaseSubject, Header: hawser.Header{fenceHeader: {fmt.Sprint(held.fence - 1)}}, Data: []byte(`{"id":"stale","ttl_ms":500}`)}
	revision := b.storeLease(string(stale.Data), stale.Header)
	testkit.Eventually(t, "its renewal is refused", func() bool {
		ack, err := b.admin.PublishMsg(b.ctx, stale, jetstream.WithExpectLastSequencePerSubject(revision))
		if err == nil {
			revision = ack.Sequence
		}
		return err != nil
	})
	require.Greater(t, c.terms.Await(t, 2)[1].fence, held.fence)
}

func TestAFirstClaimIsNotTakenForAStaleLeader(t *testing.T) {
	b := newBench(t)
	b.leases(jetstream.KeyValueConfig{})
	c := b.stand(b.js, time.Second)
	c.terms.Await(t, 1)
	var markers testkit.Log[hawsertest.Frame]
	b.proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool {
		if f.Subject == leaseSubject && len(f.Data) == 0 {
			markers.Add(f)
		}
		return true
	})
	b.storeLease(`{"id":"new","ttl_ms":500}`, hawser.Header{fenceHeader: {"1"}})
	c.terms.Await(t, 2)
	require.Empty(t, markers.All())
}

// These are the bytes that release 8f580e0 stores.
func TestLeasesOfAnOlderReleaseAreHonoured(t *testing.T) {
	const expected = jetstream.ExpectedLastSubjSeqHeader
	t.Run("until they expire", func(t *testing.T) {
		b := newBench(t)
		b.leases(jetstream.KeyValueConfig{})
		began := time.Now()
		oldFence := b.storeLease(`{"id":"Xq3kT0a9ZrW1bN5cVd7mEf","ttl_ms":700}`, hawser.Header{expected: {"0"}})
		require.Greater(t, b.leadOnce(300*time.Millisecond), oldFence)
		require.GreaterOrEqual(t, time.Since(began), 700*time.Millisecond)
	})
	t.Run("until they are released", func(t *testing.T) {
		b := newBench(t)
		b.leases(jetstream.KeyValueConfig{})
		b.storeLease(`{"id":"Xq3kT0a9ZrW1bN5cVd7mEf","ttl_ms":3600000}`, hawser.Header{expected: {"0"}})
		b.storeLease("released", hawser.Header{expected: {"1"}, "KV-Operation": {"DEL"}})
		require.Greater(t, b.leadOnce(time.Hour), uint64(2))
	})
	t.Run("while they are renewed", func(t *testing.T) {
		b := newBench(t)
		b.leases(jetstream.KeyValueConfig{})
		const lease = `{"id":"Xq3kT0a9ZrW1bN5cVd7mEf","ttl_ms":3600000}`
		revision := b.storeLease(lease, hawser.Header{expected: {"0"}})
		var looks testkit.Log[struct{}]
		b.proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool {
			if f.Subject == "$JS.API.STREAM.MSG.GET.KV_LEASES" {
				looks.Add(struct{}{})
			}
			return true
		})
		c := b.stand(b.js, 400*time.Millisecond)
		for n := range 12 {
			looks.Await(t, n+1)
			revision = b.storeLease(lease, hawser.Header{expected: {fmt.Sprint(revision)}})
		}
		require.Empty(t, c.terms.All())
	})
}

// Release 8f580e0 reads the value, the operation and a marker's data, and no other header.
func TestAnOlderReleaseCanReadWhatLeadStores(t *testing.T) {
	b := newBench(t)
	b.leases(jetstream.KeyValueConfig{})
	c := b.stand(b.js, 2*time.Second)
	fence := c.terms.Await(t, 1)[0].fence
	claim := b.storedLease()
	testkit.Eventually(t, "it renews", func() bool { return b.storedLease().Sequence > claim.Sequence })
	renewal := b.storedLease()
	for _, m := range []*jetstream.RawStreamMsg{claim, renewal} {
		require.Regexp(t, `^{"id":"\w{22}","ttl_ms":2000}$`, string(m.Data))
		require.Empty(t, m.Header.Get("KV-Operation"))
	}
	require.Equal(t, strconv.FormatUint(fence, 10), renewal.Header.Get(fenceHeader))

	c.cancel()
	require.Equal(t, context.Canceled, testkit.Receive(t, c.result))
	release := b.storedLease()
	require.Equal(t, "released", string(release.Data))
	require.Equal(t, "DEL", release.Header.Get("KV-Operation"))
}

func TestAFailureThatEndsLeadIsReported(t *testing.T) {
	b := newBench(t)
	b.leases(jetstream.KeyValueConfig{})
	lead := func(bucket string, f func(ctx context.Context, cancel func()) error) error {
		ctx, cancel := context.WithCancel(b.ctx)
		defer cancel()
		return jetstream.Lead(ctx, b.js, bucket, "job", time.Hour, func(ctx context.Context, _ uint64) error { return f(ctx, cancel) })
	}
	require.NoError(t, lead("LEASES", func(context.Context, func()) error { return nil }))
	require.Equal(t, context.Canceled, lead("LEASES", func(ctx context.Context, cancel func()) error {
		cancel()
		return fmt.Errorf("saving: %w", ctx.Err())
	}))
	require.Equal(t, errNoStock, lead("LEASES", func(context.Context, func()) error { return errNoStock }))
	require.Equal(t, errJob, lead("LEASES", func(_ context.Context, cancel func()) error {
		cancel()
		return errJob
	}))
	require.ErrorIs(t, lead("NONE", func(context.Context, func()) error { return nil }), jetstream.ErrBucketNotFound)

	reports := b.Finish(t)
	require.Len(t, reports, 3)
	for i, want := range []error{errNoStock, errJob, jetstream.ErrBucketNotFound} {
		require.ErrorIs(t, reports[i].Err, want)
		require.ErrorContains(t, reports[i].Err, `key "job"`)
	}
}
