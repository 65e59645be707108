package jetstream_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

func addOne(n int, _ bool) (int, error) { return n + 1, nil }

// counters creates the bucket "B", and returns the client's handle and the administrator's.
func (b *bench) counters(cfg jetstream.KeyValueConfig) (own, admin jetstream.KeyValue) {
	cfg.Bucket = "B"
	admin = must(b.admin.CreateKeyValue(b.ctx, cfg))
	return must(b.js.KeyValue(b.ctx, "B")), admin
}

func TestModifyTakesAMarkerForNoValue(t *testing.T) {
	b := newBench(t)
	cfg := jetstream.KeyValueConfig{}
	if b.server.AtLeast("2.11") {
		cfg.LimitMarkerTTL = time.Minute
	}
	kv, _ := b.counters(cfg)
	requireStartsOver := func(key string) {
		t.Helper()
		for want := range 2 {
			require.Equal(t, want+1, must(jetstream.Modify(b.ctx, kv, key, func(n int, exists bool) (int, error) {
				require.Equal(t, want > 0, exists)
				return n + 1, nil
			})))
		}
		require.Equal(t, "2", string(must(kv.Get(b.ctx, key)).Value()))
	}
	requireStartsOver("k")
	require.NoError(t, kv.Delete(b.ctx, "k"))
	requireStartsOver("k")
	require.NoError(t, kv.Purge(b.ctx, "k"))
	requireStartsOver("k")
	if cfg.LimitMarkerTTL > 0 {
		must(kv.Create(b.ctx, "brief", []byte("7"), jetstream.KeyTTL(time.Second)))
		testkit.Eventually(t, "it expires", func() bool { return failure(kv.Get(b.ctx, "brief")) == jetstream.ErrKeyNotFound })
		requireStartsOver("brief")
	}
	require.Empty(t, b.Finish(t))
}

// hexCodec takes and gives a *int.
type hexCodec struct{}

func (hexCodec) Marshal(v any) ([]byte, error) { return fmt.Appendf(nil, "%x", *v.(*int)), nil }
func (hexCodec) Unmarshal(data []byte, v any) error {
	return failure(fmt.Sscanf(string(data), "%x", v))
}

func TestModifyUsesItsCodec(t *testing.T) {
	b := newBench(t)
	kv, _ := b.counters(jetstream.KeyValueConfig{})
	must(kv.PutString(b.ctx, "k", "fe"))
	got := must(jetstream.Modify(b.ctx, kv, "k", func(n *int, _ bool) (*int, error) { return new(*n + 1), nil }, jetstream.WithCodec(hexCodec{})))
	require.Equal(t, 255, *got)
	require.Equal(t, "ff", string(must(kv.Get(b.ctx, "k")).Value()))
}

func TestAModifyThatFailsStoresNothing(t *testing.T) {
	b := newBench(t)
	kv, _ := b.counters(jetstream.KeyValueConfig{MaxValueSize: 200})
	revision := must(kv.PutString(b.ctx, "k", `"text"`))
	set := func(s string, err error) func(string, bool) (string, error) {
		return func(string, bool) (string, error) { return s, err }
	}
	requireKnown := func(target, err error) {
		t.Helper()
		require.ErrorIs(t, err, target)
		require.NotErrorIs(t, err, jetstream.ErrModifyOutcomeUnknown)
	}
	require.Equal(t, jetstream.ErrKeyExists, failure(jetstream.Modify(b.ctx, kv, "k", set("", jetstream.ErrKeyExists))), "f's error is no conflict")
	require.ErrorContains(t, failure(jetstream.Modify(b.ctx, kv, "k", addOne)), `cannot decode the value of key "k"`)
	require.ErrorContains(t, failure(jetstream.Modify(b.ctx, kv, "new", func(func(), bool) (func(), error) { return nil, nil })), "cannot encode")
	requireKnown(&jetstream.APIError{ErrorCode: 10054}, failure(jetstream.Modify(b.ctx, kv, "k", set(strings.Repeat("x", 200), nil))))
	requireKnown(hawser.ErrMaxPayload, failure(jetstream.Modify(b.ctx, kv, "k", set(strings.Repeat("x", 2<<20), nil))))
	requireKnown(jetstream.ErrInvalidKey, failure(jetstream.Modify(b.ctx, kv, "k.*", addOne)))
	requireKnown(jetstream.ErrInvalidOption, failure(jetstream.Modify(b.ctx, kv, "k", addOne, jetstream.WithCodec(nil))))
	requireKnown(jetstream.ErrHandlerRequired, failure(jetstream.Modify[int](b.ctx, kv, "k", nil)))
	requireKnown(jetstream.ErrBucketRequired, failure(jetstream.Modify(b.ctx, nil, "k", addOne)))
	ctx, cancel := context.WithCancel(b.ctx)
	requireKnown(context.Canceled, failure(jetstream.Modify(ctx, kv, "k", func(string, bool) (string, error) {
		cancel()
		return "", nil
	})))
	require.Equal(t, revision, must(b.admin.Stream(b.ctx, "KV_B")).CachedInfo().State.LastSeq)

	requireKnown(jetstream.ErrStreamNotFound, failure(jetstream.Modify(b.ctx, kv, "k", func(string, bool) (string, error) {
		return "", b.admin.DeleteKeyValue(b.ctx, "B")
	})))
}

func TestModifyReturnsTheRefusalOfAFullBucket(t *testing.T) {
	b := newBench(t)
	kv, _ := b.counters(jetstream.KeyValueConfig{MaxBytes: 200})
	must(kv.Put(b.ctx, "other", make([]byte, 120)))
	err := failure(jetstream.Modify(b.ctx, kv, "k", addOne))
	requireCode(t, 10077, err)
	require.NoError(t, b.ctx.Err())
}

func TestModifyThroughAMirrorSeesItsOrigin(t *testing.T) {
	b := newBench(t)
	_, origin := b.counters(jetstream.KeyValueConfig{})
	// It never gets the key, as if it lagged.
	must(b.admin.CreateKeyValue(b.ctx, jetstream.KeyValueConfig{Bucket: "M", Mirror: &jetstream.StreamSource{Name: "B", FilterSubject: "$KV.B.other"}}))
	mirror := must(b.js.KeyValue(b.ctx, "M"))
	must(origin.PutString(b.ctx, "k", "41"))
	require.Equal(t, 42, must(jetstream.Modify(b.ctx, mirror, "k", addOne)))

	// Its ack is lost, and another write follows.
	ack := b.proxy.DropNext(hawsertest.ToClient, isAckOfB)
	go func() {
		<-ack
		must(origin.PutString(b.ctx, "k", "100"))
		b.proxy.Cut()
	}()
	require.Equal(t, 43, must(jetstream.Modify(b.ctx, mirror, "k", addOne)))
}

func TestModifyIsNotMisledByAReplicaThatLags(t *testing.T) {
	b := newBench(t)
	kv, _ := b.counters(jetstream.KeyValueConfig{})
	var requests testkit.Log[string]
	b.proxy.Filter(hawsertest.ToServer, func(f hawsertest.Frame) bool {
		if f.Reply != "" {
			requests.Add(f.Subject)
		}
		return true
	})
	must(jetstream.Modify(b.ctx, kv, "k", addOne))
	require.Equal(t, []string{"$JS.API.STREAM.MSG.GET.KV_B", "$KV.B.k"}, requests.All(), "only the leader is asked, in two round trips")
}

func TestModifyWorksWithOnlyDirectGets(t *testing.T) {
	b := newBench(t, hawsertest.Config(`no_auth_user: u
		authorization { users: [{user: u, password: p, permissions: {publish: {deny: ["$JS.API.STREAM.MSG.GET.>"]}}}] }`))
	kv, admin := b.counters(jetstream.KeyValueConfig{})
	require.Equal(t, 1, must(jetstream.Modify(b.ctx, kv, "k", addOne)))
	ack := b.proxy.DropNext(hawsertest.ToClient, isAckOfB)
	go func() {
		<-ack
		must(admin.PutString(b.ctx, "k", "100"))
		b.proxy.Cut()
	}()
	require.Equal(t, 2, must(jetstream.Modify(b.ctx, kv, "k", addOne)))
	require.Empty(t, testkit.Matching(b.Finish(t), hawser.ErrPermissionViolation))
}

// A meddlingBucket has another writer come first once, and can lose an ack.
type meddlingBucket struct {
	jetstream.KeyValue
	rival func()
	lose  error
}

func (m *meddlingBucket) Update(ctx context.Context, key string, value []byte, revision uint64) (uint64, error) {
	if m.rival != nil {
		m.rival()
		m.rival = nil
	}
	revision, err := m.KeyValue.Update(ctx, key, value, revision)
	return revision, errors.Join(err, m.lose)
}

func TestAWrappedBucketIsModifiedThroughItsMethods(t *testing.T) {
	b := newBench(t)
	kv, admin := b.counters(jetstream.KeyValueConfig{})
	wrapper := &meddlingBucket{KeyValue: kv, rival: func() { must(admin.PutString(b.ctx, "k", "10")) }}
	require.Equal(t, 1, must(jetstream.Modify(b.ctx, wrapper, "k", addOne)))
	require.Equal(t, 11, must(jetstream.Modify(b.ctx, wrapper, "k", addOne)))
	require.NoError(t, kv.Delete(b.ctx, "k"))
	require.Equal(t, 1, must(jetstream.Modify(b.ctx, wrapper, "k", addOne)))

	wrapper.lose = hawser.ErrDisconnected
	err := failure(jetstream.Modify(b.ctx, wrapper, "k", addOne))
	require.ErrorIs(t, err, jetstream.ErrModifyOutcomeUnknown)
	require.ErrorIs(t, err, errors.ErrUnsupported)
	require.ErrorContains(t, err, "meddlingBucket")
	require.False(t, hawser.Retryable(err))
	require.Equal(t, "2", string(must(kv.Get(b.ctx, "k")).Value()))
}
