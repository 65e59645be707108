package jetstream_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

// farClient has a default timeout that is shorter than two of its round trips.
func (b *bench) farClient() jetstream.JetStream {
	b.proxy.Delay(hawsertest.Both, 150*time.Millisecond)
	require.NoError(b.t, b.Flush())
	return must(jetstream.New(b.Conn, jetstream.WithDefaultTimeout(250*time.Millisecond)))
}

func TestALeaseIsWonRenewedAndReleasedOnAFarLink(t *testing.T) {
	b := newBench(t)
	kv := b.leases(jetstream.KeyValueConfig{})
	require.NoError(t, jetstream.Lead(b.ctx, b.farClient(), "LEASES", "job", 3*time.Second, func(ctx context.Context, _ uint64) error {
		claim := b.storedLease().Sequence
		testkit.Eventually(t, "it is renewed", func() bool { return b.storedLease().Sequence > claim })
		return context.Cause(ctx)
	}))
	require.ErrorIs(t, failure(kv.Get(b.ctx, "job")), jetstream.ErrKeyNotFound)
	require.Empty(t, b.Finish(t))
}

func TestATTLThatIsTooShortForTheLinkIsReported(t *testing.T) {
	b := newBench(t)
	b.leases(jetstream.KeyValueConfig{})
	c := b.stand(b.farClient(), 400*time.Millisecond)
	require.ErrorContains(t, b.AwaitError(t, hawser.ErrTimeout).Err, "TTL of 400ms")
	require.Empty(t, c.terms.All())
}

func TestTheLeaderIsAskedAboutAKeyOnASlowLink(t *testing.T) {
	b := newBench(t)
	origin := must(b.admin.CreateKeyValue(b.ctx, jetstream.KeyValueConfig{Bucket: "B"}))
	must(origin.Put(b.ctx, "other", nil))
	// The mirror leaves the key out, so only the origin's leader has it.
	must(b.admin.CreateKeyValue(b.ctx, jetstream.KeyValueConfig{Bucket: "M", Mirror: &jetstream.StreamSource{Name: "B", FilterSubject: "$KV.B.other"}}))
	mirror := must(must(jetstream.New(b.Conn, jetstream.WithDefaultTimeout(time.Second))).KeyValue(b.ctx, "M"))
	revision := must(mirror.Put(b.ctx, "key", make([]byte, 150_000)))
	b.proxy.Throttle(hawsertest.ToClient, 250_000) // the answer takes more than half of the timeout
	require.Equal(t, revision, must(mirror.Get(b.ctx, "key")).Revision())
}
