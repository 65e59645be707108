package jetstream_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/jetstream"
)

func TestConsumerLifecycle(t *testing.T) {
	js, _ := start(t)
	ctx, cfg := t.Context(), jetstream.ConsumerConfig{Durable: "worker"}
	require.Same(t, jetstream.ErrStreamNotFound, errorOf(js.CreateConsumer(ctx, "ORDERS", cfg)))
	require.Same(t, jetstream.ErrStreamNotFound, errorOf(js.Consumer(ctx, "ORDERS", "worker")))

	s := filledOrders(t, js, orders(), "a", "b")
	require.Same(t, jetstream.ErrConsumerNotFound, errorOf(s.Consumer(ctx, "worker")))
	require.ErrorIs(t, errorOf(s.UpdateConsumer(ctx, cfg)), jetstream.ErrConsumerDoesNotExist)
	require.EqualValues(t, 2, must(s.CreateConsumer(ctx, cfg)).CachedInfo().NumPending)
	require.NoError(t, errorOf(s.CreateConsumer(ctx, cfg)), "the same again")

	cfg.Description = "updated"
	require.ErrorIs(t, errorOf(s.CreateConsumer(ctx, cfg)), jetstream.ErrConsumerExists)
	require.Equal(t, "updated", must(s.UpdateConsumer(ctx, cfg)).CachedInfo().Config.Description)
	cfg.Description = "again"
	must(s.CreateOrUpdateConsumer(ctx, cfg))
	require.Equal(t, "again", must(s.Consumer(ctx, "worker")).CachedInfo().Config.Description)
	require.Same(t, jetstream.ErrNotPushConsumer, errorOf(s.PushConsumer(ctx, "worker")))

	require.NoError(t, s.DeleteConsumer(ctx, "worker"))
	require.Same(t, jetstream.ErrConsumerNotFound, s.DeleteConsumer(ctx, "worker"))

	unnamed := func() string {
		return must(s.CreateOrUpdateConsumer(ctx, jetstream.ConsumerConfig{})).CachedInfo().Name
	}
	require.NotEqual(t, unnamed(), unnamed())
}

func TestPushConsumerLifecycle(t *testing.T) {
	js, _ := start(t)
	ctx, cfg := t.Context(), jetstream.ConsumerConfig{Durable: "worker"}
	s := filledOrders(t, js, orders())
	require.Same(t, jetstream.ErrNotPushConsumer, errorOf(s.CreatePushConsumer(ctx, cfg)))

	cfg.DeliverSubject = "deliveries"
	require.ErrorIs(t, errorOf(s.UpdatePushConsumer(ctx, cfg)), jetstream.ErrConsumerDoesNotExist)
	must(s.CreatePushConsumer(ctx, cfg))
	cfg.Description = "updated"
	require.ErrorIs(t, errorOf(s.CreatePushConsumer(ctx, cfg)), jetstream.ErrConsumerExists)
	require.Equal(t, "updated", must(s.UpdatePushConsumer(ctx, cfg)).CachedInfo().Config.Description)
	cfg.Description = "again"
	must(s.CreateOrUpdatePushConsumer(ctx, cfg))
	require.Equal(t, "again", must(s.PushConsumer(ctx, "worker")).CachedInfo().Config.Description)
	require.Same(t, jetstream.ErrNotPullConsumer, errorOf(s.Consumer(ctx, "worker")))
}

func TestConsumerFilters(t *testing.T) {
	plain, _ := start(t)
	var asked string
	js := must(jetstream.New(plain.Conn(), jetstream.WithClientTrace(&jetstream.ClientTrace{
		RequestSent: func(subj string, _ []byte) { asked = subj },
	})))
	s := filledOrders(t, js, orders())
	create := func(one string, many ...string) error {
		return errorOf(s.CreateConsumer(t.Context(), jetstream.ConsumerConfig{FilterSubject: one, FilterSubjects: many}))
	}
	require.NoError(t, create("orders.*"))
	require.True(t, strings.HasSuffix(asked, ".orders.*"), "permissions cannot see the filter in %s", asked)
	require.ErrorIs(t, create("orders.a", "orders.b"), jetstream.ErrDuplicateFilterSubjects)
	require.ErrorIs(t, create("", "orders.*", "orders.b"), jetstream.ErrOverlappingFilterSubjects)
	require.ErrorIs(t, create("", "orders.a", ""), jetstream.ErrEmptyFilter)
}

// pullOne asks for a message below the Consumer API, and returns whatever comes.
func pullOne(nc *hawser.Conn, request string) *hawser.Msg {
	return must(nc.Request("$JS.API.CONSUMER.MSG.NEXT.ORDERS.worker", []byte(request), 10*time.Second))
}

func TestPauseAndResumeConsumer(t *testing.T) {
	js, server := start(t)
	if !server.AtLeast("2.11") {
		t.Skip("pausing needs server 2.11")
	}
	ctx, cfg, until := t.Context(), jetstream.ConsumerConfig{Durable: "worker"}, time.Now().Add(time.Hour)
	s := filledOrders(t, js, orders(), "a")
	require.Same(t, jetstream.ErrConsumerNotFound, errorOf(s.PauseConsumer(ctx, "worker", until)))
	c := must(s.CreateConsumer(ctx, cfg))

	paused := must(s.PauseConsumer(ctx, "worker", until))
	require.True(t, paused.Paused)
	require.True(t, until.Equal(paused.PauseUntil))
	require.Positive(t, paused.PauseRemaining)
	require.True(t, must(c.Info(ctx)).Paused)

	// A declaration neither moves the pause nor brings it back, and does not fail.
	require.NoError(t, errorOf(s.UpdateConsumer(ctx, must(c.Info(ctx)).Config)))
	cfg.PauseUntil = new(until.Add(time.Hour))
	require.True(t, until.Equal(*must(s.UpdateConsumer(ctx, cfg)).CachedInfo().Config.PauseUntil))
	require.False(t, must(s.ResumeConsumer(ctx, "worker")).Paused)
	require.False(t, must(s.CreateOrUpdateConsumer(ctx, cfg)).CachedInfo().Paused)
	require.Equal(t, "a", string(pullOne(js.Conn(), `{"batch":1}`).Data))
}

func TestUnpinConsumer(t *testing.T) {
	js, server := start(t)
	if !server.AtLeast("2.11") {
		t.Skip("priority groups need server 2.11")
	}
	ctx := t.Context()
	s := filledOrders(t, js, orders(), "a")
	require.Same(t, jetstream.ErrConsumerNotFound, s.UnpinConsumer(ctx, "worker", "jobs"))
	c := must(s.CreateConsumer(ctx, jetstream.ConsumerConfig{
		Durable: "worker", PriorityPolicy: jetstream.PriorityPolicyPinned, PriorityGroups: []string{"jobs"},
	}))
	pin := pullOne(js.Conn(), `{"batch":1,"group":"jobs"}`).Header.Get("Nats-Pin-Id")
	require.NotEmpty(t, pin)
	require.Equal(t, pin, must(c.Info(ctx)).PriorityGroups[0].PinnedClientID)

	requireCode(t, 10160, s.UnpinConsumer(ctx, "worker", "other"))
	require.NoError(t, s.UnpinConsumer(ctx, "worker", "jobs"))
	require.Empty(t, must(c.Info(ctx)).PriorityGroups[0].PinnedClientID)
}

func TestResetConsumer(t *testing.T) {
	js, server := start(t)
	if !server.AtLeast("2.14") {
		t.Skip("resetting needs server 2.14")
	}
	ctx := t.Context()
	next := func() string { return string(pullOne(js.Conn(), `{"batch":1}`).Data) }
	require.Same(t, jetstream.ErrStreamNotFound, errorOf(js.ResetConsumer(ctx, "ORDERS", "worker")))
	s := filledOrders(t, js, orders(), "a", "b", "c")
	require.Same(t, jetstream.ErrConsumerNotFound, errorOf(s.ResetConsumer(ctx, "worker")))

	must(s.CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: "worker"}))
	require.Equal(t, "a", next())
	reset := must(s.ResetConsumer(ctx, "worker"))
	require.EqualValues(t, 1, reset.ResetSeq)
	require.EqualValues(t, 3, reset.NumPending)
	require.Equal(t, "a", next())
	require.EqualValues(t, 3, must(s.ResetConsumerToSequence(ctx, "worker", 3)).ResetSeq)
	require.Equal(t, "c", next())

	must(s.CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: "late", DeliverPolicy: jetstream.DeliverNewPolicy}))
	require.Same(t, jetstream.ErrConsumerInvalidReset, errorOf(s.ResetConsumerToSequence(ctx, "late", 1)))
}
