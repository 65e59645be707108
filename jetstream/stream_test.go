package jetstream_test

import (
	"bytes"
	"context"
	"encoding/json"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser/jetstream"
)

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

func TestStreamLifecycle(t *testing.T) {
	js, _ := start(t)
	ctx, cfg := t.Context(), orders()
	require.Same(t, jetstream.ErrStreamNotFound, errorOf(js.Stream(ctx, "ORDERS")))
	require.Same(t, jetstream.ErrStreamNotFound, errorOf(js.UpdateStream(ctx, cfg)))
	require.Same(t, jetstream.ErrStreamNotFound, errorOf(js.StreamNameBySubject(ctx, "orders.new")))

	s := must(js.CreateOrUpdateStream(ctx, cfg))
	cfg.MaxMsgs = 5
	require.EqualValues(t, 5, must(js.CreateOrUpdateStream(ctx, cfg)).CachedInfo().Config.MaxMsgs)
	cfg.MaxMsgs = 6
	require.EqualValues(t, 6, must(js.UpdateStream(ctx, cfg)).CachedInfo().Config.MaxMsgs)
	require.EqualValues(t, 6, must(js.Stream(ctx, "ORDERS")).CachedInfo().Config.MaxMsgs)
	require.Equal(t, "ORDERS", must(js.StreamNameBySubject(ctx, "orders.*")))

	require.EqualValues(t, -1, s.CachedInfo().Config.MaxMsgs)
	must(s.Info(ctx))
	require.EqualValues(t, 6, s.CachedInfo().Config.MaxMsgs)

	require.NoError(t, js.DeleteStream(ctx, "ORDERS"))
	require.Same(t, jetstream.ErrStreamNotFound, js.DeleteStream(ctx, "ORDERS"))
	require.Same(t, jetstream.ErrStreamNotFound, errorOf(s.Info(ctx)))
	require.ErrorIs(t, s.Purge(ctx), jetstream.ErrStreamNotFound)
}

func TestCreateOrUpdateStreamSurvivesARival(t *testing.T) {
	rival, _ := start(t)
	js := must(jetstream.New(rival.Conn(), jetstream.WithClientTrace(&jetstream.ClientTrace{
		RequestSent: func(subj string, _ []byte) {
			if strings.Contains(subj, ".CREATE.") {
				must(rival.CreateStream(t.Context(), jetstream.StreamConfig{Name: "ORDERS"}))
			}
		},
	})))
	require.Equal(t, orders().Subjects, must(js.CreateOrUpdateStream(t.Context(), orders())).CachedInfo().Config.Subjects)
}

func TestStreamInfoDetails(t *testing.T) {
	js, _ := start(t)
	s := filledOrders(t, js, orders(), "a", "b", "a", "c")
	require.NoError(t, s.DeleteMsg(t.Context(), 2))

	state := must(s.Info(t.Context())).State
	require.Empty(t, state.Subjects)
	require.Empty(t, state.Deleted)
	state = must(s.Info(t.Context(), jetstream.WithSubjectFilter("orders.a"), jetstream.WithDeletedDetails(true))).State
	require.Equal(t, map[string]uint64{"orders.a": 2}, state.Subjects)
	require.Equal(t, []uint64{2}, state.Deleted)
	require.Nil(t, s.CachedInfo().State.Subjects)
}

func TestStreamInfoSubjectsPastOnePage(t *testing.T) {
	const subjects = 100_010
	js, _ := start(t)
	cfg := orders()
	cfg.Storage = jetstream.MemoryStorage
	s := must(js.CreateStream(t.Context(), cfg))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for i := 1; i <= subjects; i++ {
		subject := "orders." + strconv.Itoa(i)
		if i%5000 == 0 || i == subjects { // keeps the server's queue short
			must(js.Publish(ctx, subject, nil))
		} else {
			require.NoError(t, js.Conn().Publish(subject, nil))
		}
	}
	// More subjects leave the first page than it has in common with the second.
	remove := sync.OnceFunc(func() {
		require.NoError(t, s.Purge(ctx, jetstream.WithPurgeSequence(1112)))
	})
	traced := must(jetstream.New(js.Conn(), jetstream.WithClientTrace(&jetstream.ClientTrace{RequestSent: func(_ string, body []byte) {
		if bytes.Contains(body, []byte("offset")) {
			remove()
		}
	}})))
	require.Equal(t, subjects, len(must(must(traced.Stream(ctx, cfg.Name)).Info(ctx, jetstream.WithSubjectFilter(">"))).State.Subjects))
}

func TestMirrorsAndSourcesCopy(t *testing.T) {
	js, _ := start(t)
	filledOrders(t, js, orders(), "a", "b", "a")
	origin := &jetstream.StreamSource{Name: "ORDERS", FilterSubject: "orders.a"}
	mirror := must(js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "MIRROR", Mirror: origin}))
	merged := must(js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "MERGED", Sources: []*jetstream.StreamSource{origin}}))

	for s, lastSeq := range map[jetstream.Stream]uint64{mirror: 3, merged: 2} {
		require.Eventually(t, func() bool { return must(s.Info(t.Context())).State.Msgs == 2 }, 20*time.Second, 10*time.Millisecond)
		require.Equal(t, lastSeq, must(s.GetLastMsgForSubject(t.Context(), "orders.a")).Sequence)
	}
	require.Equal(t, "ORDERS", mirror.CachedInfo().Mirror.Name)
	require.Equal(t, "orders.a", merged.CachedInfo().Sources[0].FilterSubject)
}

func TestPoliciesInTextAndJSON(t *testing.T) {
	requireSpelling(t, jetstream.WorkQueuePolicy, "WorkQueue", `"workqueue"`)
	requireSpelling(t, jetstream.DiscardNew, "DiscardNew", `"new"`)
	requireSpelling(t, jetstream.MemoryStorage, "Memory", `"memory"`)
	requireSpelling(t, jetstream.S2Compression, "S2", `"s2"`)
	requireSpelling(t, jetstream.AsyncPersistMode, "Async", `"async"`)
	requireSpelling(t, jetstream.DeliverLastPerSubjectPolicy, "last_per_subject", `"last_per_subject"`)
	requireSpelling(t, jetstream.AckFlowControlPolicy, "AckFlowControl", `"flow_control"`)
	requireSpelling(t, jetstream.ReplayOriginalPolicy, "original", `"original"`)

	cfg := jetstream.ConsumerConfig{DeliverPolicy: jetstream.DeliverNewPolicy, PriorityPolicy: jetstream.PriorityPolicyPinned}
	require.NoError(t, json.Unmarshal([]byte(`{"deliver_policy":"undefined","priority_policy":"none"}`), &cfg))
	require.Zero(t, cfg)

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
