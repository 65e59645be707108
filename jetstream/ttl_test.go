package jetstream_test

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

const fractionalTTL = 1999 * time.Millisecond

// startWithTTLs runs a server that is new enough for every kind of TTL.
func startWithTTLs(t *testing.T) jetstream.JetStream {
	t.Parallel()
	js, _ := start(t, hawsertest.Version("v2.15.3"))
	return js
}

func TestKeyTTLIsNeverCutShort(t *testing.T) {
	js, ctx := startWithTTLs(t), testkit.Context(t)
	kv := must(js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "b", LimitMarkerTTL: time.Minute}))
	watcher := must(kv.WatchAll(ctx, jetstream.UpdatesOnly()))
	must(kv.Create(ctx, "forever", nil, jetstream.KeyTTL(math.MaxInt64)))
	must(kv.Create(ctx, "lock", nil, jetstream.KeyTTL(fractionalTTL)))

	testkit.Receive(t, watcher.Updates())
	taken, expired := testkit.Receive(t, watcher.Updates()), testkit.Receive(t, watcher.Updates())
	require.Equal(t, []string{"lock", "lock"}, []string{taken.Key(), expired.Key()})
	require.GreaterOrEqual(t, expired.Created().Sub(taken.Created()), fractionalTTL)
	must(kv.Get(ctx, "forever"))
}

func TestEveryTTLIsRoundedUp(t *testing.T) {
	js, ctx := startWithTTLs(t), testkit.Context(t)
	const asked, rounded = time.Hour + time.Millisecond, "1h0m1s"
	cfg := orders()
	cfg.AllowMsgTTL, cfg.AllowMsgSchedules = true, true
	s := must(js.CreateStream(ctx, cfg))
	must(js.Publish(ctx, "orders.a", nil, jetstream.WithMsgTTL(asked), jetstream.WithScheduleTTL(asked),
		jetstream.WithScheduleAt(time.Now().Add(time.Hour)), jetstream.WithScheduleTarget("orders.b")))
	header := must(s.GetMsg(ctx, 1)).Header
	require.Equal(t, rounded, header.Get(jetstream.MsgTTLHeader))
	require.Equal(t, rounded, header.Get(jetstream.ScheduleTTLHeader))
	requireCode(t, 10165, errorOf(js.Publish(ctx, "orders.c", nil, jetstream.WithMsgTTL(time.Millisecond))))

	kv := must(js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "b", LimitMarkerTTL: asked}))
	require.Equal(t, rounded, must(kv.Status(ctx)).LimitMarkerTTL().String())
	require.NoError(t, kv.Purge(ctx, "k", jetstream.PurgeTTL(asked)))
	require.Equal(t, rounded, must(must(js.Stream(ctx, "KV_b")).GetMsg(ctx, 1)).Header.Get(jetstream.MsgTTLHeader))
	must(js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "b", LimitMarkerTTL: asked}))
}

func TestStreamThatExistsWithAFractionalMarkerTTLCanBeCreatedAgain(t *testing.T) {
	js := startWithTTLs(t)
	must(js.Conn().Request("$JS.API.STREAM.CREATE.S",
		[]byte(`{"name":"S","allow_msg_ttl":true,"subject_delete_marker_ttl":1999000000}`), testkit.Patience))
	cfg := jetstream.StreamConfig{Name: "S", AllowMsgTTL: true, SubjectDeleteMarkerTTL: fractionalTTL}
	require.Equal(t, fractionalTTL, must(js.CreateStream(t.Context(), cfg)).CachedInfo().Config.SubjectDeleteMarkerTTL)
	require.Equal(t, 2*time.Second, must(js.CreateOrUpdateStream(t.Context(), cfg)).CachedInfo().Config.SubjectDeleteMarkerTTL)
}

func TestTTLThatABucketWithHistoryWouldRaiseIsRefused(t *testing.T) {
	js, ctx := startWithTTLs(t), testkit.Context(t)
	cfg := jetstream.KeyValueConfig{Bucket: "b", History: 2, LimitMarkerTTL: time.Minute}
	kv := must(js.CreateKeyValue(ctx, cfg))
	mirror := must(js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "m", Mirror: &jetstream.StreamSource{Name: "b"}}))
	for _, bucket := range []jetstream.KeyValue{kv, mirror} {
		for _, err := range []error{
			errorOf(bucket.Create(ctx, "k", nil, jetstream.KeyTTL(time.Second))), bucket.Purge(ctx, "k", jetstream.PurgeTTL(time.Second)),
		} {
			require.ErrorIs(t, err, jetstream.ErrInvalidOption)
			require.ErrorContains(t, err, "raise the TTL of 1s to its LimitMarkerTTL of 1m0s")
		}
	}
	require.EqualValues(t, 1, must(kv.Create(ctx, "k", nil, jetstream.KeyTTL(time.Minute))))

	cfg.History = 1
	must(js.UpdateKeyValue(ctx, cfg))
	must(kv.Create(ctx, "other", nil, jetstream.KeyTTL(time.Second)))
}
