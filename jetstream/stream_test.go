package jetstream_test

import (
	"encoding/json"
	"errors"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/jetstream"
)

func TestCreateStreamCarriesTheConfigBothWays(t *testing.T) {
	js, _ := start(t)
	cfg := jetstream.StreamConfig{
		Name: "ORDERS", Description: `"quoted" <text>`, Subjects: []string{"orders.>"},
		Retention: jetstream.InterestPolicy, Discard: jetstream.DiscardNew, DiscardNewPerSubject: true,
		MaxConsumers: 3, MaxMsgs: 100, MaxBytes: 1 << 20, MaxAge: time.Hour, MaxMsgsPerSubject: 5, MaxMsgSize: 1024,
		Replicas: 1, Duplicates: time.Minute, DenyDelete: true, AllowRollup: true, AllowDirect: true,
		Compression: jetstream.S2Compression, FirstSeq: 10,
		SubjectTransform: &jetstream.SubjectTransformConfig{Source: "orders.>", Destination: "orders.eu.>"},
		RePublish:        &jetstream.RePublish{Source: ">", Destination: "audit.>", HeadersOnly: true},
		ConsumerLimits:   jetstream.StreamConsumerLimits{InactiveThreshold: time.Minute, MaxAckPending: 7},
		Metadata:         map[string]string{"team": "shop"},
	}
	info := must(js.CreateStream(t.Context(), cfg)).CachedInfo()
	maps.DeleteFunc(info.Config.Metadata, func(key, _ string) bool { return strings.HasPrefix(key, "_nats.") })
	require.Equal(t, cfg, info.Config)
	require.EqualValues(t, 9, info.State.LastSeq)
	require.False(t, info.Created.IsZero())
}

func TestCreateStreamErrors(t *testing.T) {
	js, _ := start(t)
	create := func(cfg jetstream.StreamConfig) error {
		_, err := js.CreateStream(t.Context(), cfg)
		return err
	}
	require.NoError(t, create(orders()))
	require.NoError(t, create(orders()), "the same again")
	require.Same(t, jetstream.ErrStreamNameAlreadyInUse, create(jetstream.StreamConfig{Name: "ORDERS"}))
	requireCode(t, 10065, create(jetstream.StreamConfig{Name: "OVERLAP", Subjects: []string{"orders.*"}}))

	sent := js.Conn().Stats().OutMsgs
	require.Same(t, jetstream.ErrStreamNameRequired, create(jetstream.StreamConfig{}))
	for _, name := range []string{"a.b", "a b", ">", "a\r\nPING"} {
		require.ErrorIs(t, create(jetstream.StreamConfig{Name: name}), jetstream.ErrInvalidStreamName)
	}
	require.ErrorContains(t, create(jetstream.StreamConfig{Name: "S", Storage: 9}), "9 is not a valid jetstream.StorageType")
	require.ErrorContains(t, create(jetstream.StreamConfig{Name: "S", Sources: []*jetstream.StreamSource{nil}}), "source 0 is nil")
	both := &jetstream.StreamSource{Name: "A", Domain: "hub", External: &jetstream.ExternalStream{}}
	require.ErrorContains(t, create(jetstream.StreamConfig{Name: "S", Mirror: both}), "both set")
	require.Equal(t, sent, js.Conn().Stats().OutMsgs)
}

func TestSourceDomainBecomesExternal(t *testing.T) {
	js, _ := start(t)
	want := &jetstream.ExternalStream{APIPrefix: "$JS.hub.API"}
	sources := []*jetstream.StreamSource{{Name: "ORDERS", Domain: "hub"}}

	merged := must(js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "MERGED", Sources: sources}))
	require.Equal(t, want, merged.CachedInfo().Config.Sources[0].External)
	mirror := must(js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "MIRROR", Mirror: sources[0]}))
	require.Equal(t, want, mirror.CachedInfo().Config.Mirror.External)
	require.Nil(t, sources[0].External, "the caller's source was changed")
}

func TestSettingsThatTheServerDropsAreAnError(t *testing.T) {
	cfg := orders()
	cfg.AllowMsgTTL, cfg.PersistMode = true, jetstream.AsyncPersistMode

	current, _ := start(t, hawsertest.Version("v2.15.3"))
	require.True(t, must(current.CreateStream(t.Context(), cfg)).CachedInfo().Config.AllowMsgTTL)

	old, _ := start(t, hawsertest.Version("v2.10.27"))
	_, err := old.CreateStream(t.Context(), cfg)
	require.ErrorIs(t, err, errors.ErrUnsupported)
	require.ErrorContains(t, err, "ignored AllowMsgTTL, PersistMode")
}

func TestPoliciesInTextAndJSON(t *testing.T) {
	requireSpelling(t, jetstream.WorkQueuePolicy, "WorkQueue", `"workqueue"`)
	requireSpelling(t, jetstream.DiscardNew, "DiscardNew", `"new"`)
	requireSpelling(t, jetstream.MemoryStorage, "Memory", `"memory"`)
	requireSpelling(t, jetstream.S2Compression, "S2", `"s2"`)
	requireSpelling(t, jetstream.AsyncPersistMode, "Async", `"async"`)

	require.Equal(t, "Unknown Storage Type", jetstream.StorageType(-1).String())
	require.ErrorContains(t, json.Unmarshal([]byte(`"tape"`), new(jetstream.StorageType)), `"tape" is not a valid`)
}

func requireSpelling[E interface{ String() string }](t *testing.T, value E, name, word string) {
	t.Helper()
	require.Equal(t, name, value.String())
	require.Equal(t, word, string(must(json.Marshal(value))))
	var decoded E
	require.NoError(t, json.Unmarshal([]byte(word), &decoded))
	require.Equal(t, value, decoded)
}
