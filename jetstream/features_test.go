package jetstream_test

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/jetstream"
)

// newerStreams and newerConsumers change a config in each way that 2.10 lacks.
var newerStreams = map[string]func(*jetstream.StreamConfig){
	"AllowMsgTTL":            func(c *jetstream.StreamConfig) { c.AllowMsgTTL = true },
	"SubjectDeleteMarkerTTL": func(c *jetstream.StreamConfig) { c.SubjectDeleteMarkerTTL = time.Minute },
	"AllowMsgCounter":        func(c *jetstream.StreamConfig) { c.AllowMsgCounter = true },
	"AllowAtomicPublish":     func(c *jetstream.StreamConfig) { c.AllowAtomicPublish = true },
	"AllowMsgSchedules":      func(c *jetstream.StreamConfig) { c.AllowMsgSchedules = true },
	"PersistMode":            func(c *jetstream.StreamConfig) { c.PersistMode = jetstream.AsyncPersistMode },
	"AllowBatchPublish":      func(c *jetstream.StreamConfig) { c.AllowBatchPublish = true },
	"StreamSource.Consumer": func(c *jetstream.StreamConfig) {
		c.Sources = []*jetstream.StreamSource{{Name: "A", Consumer: &jetstream.StreamConsumerSource{Name: "c", DeliverSubject: "d"}}}
	},
}

var newerConsumers = map[string]func(*jetstream.ConsumerConfig){
	"PauseUntil":     func(c *jetstream.ConsumerConfig) { c.PauseUntil = new(time.Now().Add(time.Hour)) },
	"PriorityPolicy": func(c *jetstream.ConsumerConfig) { c.PriorityPolicy = jetstream.PriorityPolicyOverflow },
	"PinnedTTL":      func(c *jetstream.ConsumerConfig) { c.PinnedTTL = time.Minute },
	"PriorityGroups": func(c *jetstream.ConsumerConfig) { c.PriorityGroups = []string{"jobs"} },
}

func requireUnsupported(t *testing.T, text string, err error) {
	t.Helper()
	require.ErrorIs(t, err, errors.ErrUnsupported, text)
	require.ErrorContains(t, err, text)
	require.False(t, hawser.Retryable(err))
}

// requireNewerSettingsFail tries each newer setting in a create and an update.
// The stream ORDERS and its consumer "worker" exist.
func requireNewerSettingsFail(t *testing.T, js jetstream.JetStream, verdict string) {
	t.Helper()
	ctx := t.Context()
	for name, set := range newerStreams {
		// In memory, since server 2.10 is still removing a deleted stream's files when it answers.
		fresh, existing := jetstream.StreamConfig{Name: "FRESH", Storage: jetstream.MemoryStorage}, orders()
		existing.Description = "changed"
		set(&fresh)
		set(&existing)
		requireUnsupported(t, verdict+name, errorOf(js.CreateStream(ctx, fresh)))
		requireUnsupported(t, verdict+name, errorOf(js.UpdateStream(ctx, existing)))
		requireUnsupported(t, verdict+name, errorOf(js.CreateOrUpdateStream(ctx, existing)))
		if verdict == "ignored " {
			require.NoError(t, js.DeleteStream(ctx, "FRESH"))
		}
	}
	for name, set := range newerConsumers {
		fresh, existing := jetstream.ConsumerConfig{Durable: name}, jetstream.ConsumerConfig{Durable: "worker", Description: "changed"}
		set(&fresh)
		set(&existing)
		requireUnsupported(t, verdict+name, errorOf(js.CreateConsumer(ctx, "ORDERS", fresh)))
		requireUnsupported(t, verdict+name, errorOf(js.UpdateConsumer(ctx, "ORDERS", existing)))
	}
}

func TestOldServerRefusesNewerFeaturesUnchanged(t *testing.T) {
	js, _ := start(t, hawsertest.Version("v2.10.27"))
	ctx := t.Context()
	s := filledOrders(t, js, orders())
	c := must(s.CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: "worker"}))

	requireNewerSettingsFail(t, js, "too old for ")
	requireUnsupported(t, "AckFlowControlPolicy (needs 2.14)", errorOf(s.CreateConsumer(ctx, jetstream.ConsumerConfig{AckPolicy: jetstream.AckFlowControlPolicy})))
	requireUnsupported(t, "PriorityPolicy (needs 2.12)", errorOf(s.CreateConsumer(ctx, jetstream.ConsumerConfig{PriorityPolicy: jetstream.PriorityPolicyPrioritized})))
	requireUnsupported(t, "PauseConsumer", errorOf(s.PauseConsumer(ctx, "worker", time.Now())))
	requireUnsupported(t, "ResumeConsumer", errorOf(s.ResumeConsumer(ctx, "worker")))
	requireUnsupported(t, "UnpinConsumer", s.UnpinConsumer(ctx, "worker", "jobs"))
	requireUnsupported(t, "ResetConsumer", errorOf(s.ResetConsumer(ctx, "worker")))

	require.Equal(t, []string{"ORDERS"}, readAll(js.StreamNames(ctx).Name()))
	require.Equal(t, []string{"worker"}, readAll(s.ConsumerNames(ctx).Name()))
	require.Empty(t, must(s.Info(ctx)).Config.Description)
	require.Empty(t, must(c.Info(ctx)).Config.Description)
}

func TestWithoutAccountInfoTheReturnedConfigDecides(t *testing.T) {
	connectTo := func(version string) jetstream.JetStream {
		server := hawsertest.NewServer(t, hawsertest.JetStream(), hawsertest.Version(version), hawsertest.Config(
			`authorization { users: [{user: shop, password: secret, permissions: {publish: {deny: "$JS.API.INFO"}}}] }`))
		nc := must(hawser.Connect(server.URL(), hawser.UserInfo("shop", "secret"),
			hawser.ErrorHandler(func(*hawser.Conn, *hawser.Subscription, error) {})))
		t.Cleanup(nc.Close)
		return must(jetstream.New(nc))
	}
	old := connectTo("v2.10.27")
	must(filledOrders(t, old, orders()).CreateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: "worker"}))
	requireNewerSettingsFail(t, old, "ignored ")

	current := must(connectTo("v2.15.3").CreateStream(t.Context(), jetstream.StreamConfig{Name: "S", AllowMsgTTL: true}))
	require.True(t, current.CachedInfo().Config.AllowMsgTTL)
}
