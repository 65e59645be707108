package jetstream_test

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser/hawsertest"
	"github.com/hawser/hawser/jetstream"
)

// A sample is a config, with the first server that takes it.
type sample[Config any] struct {
	since string
	cfg   Config
}

var sampleTime = time.Date(2100, 1, 2, 3, 4, 5, 6, time.UTC)

func streamSamples() []sample[jetstream.StreamConfig] {
	transform := jetstream.SubjectTransformConfig{Source: "orders.>", Destination: "orders.eu.>"}
	return []sample[jetstream.StreamConfig]{
		{"2.10", jetstream.StreamConfig{
			Name: "ORDERS", Description: `"quoted" <text>`, Subjects: []string{"orders.>"},
			Retention: jetstream.InterestPolicy, Discard: jetstream.DiscardNew, DiscardNewPerSubject: true,
			MaxConsumers: 3, MaxMsgs: 100, MaxBytes: 1 << 20, MaxAge: time.Hour, MaxMsgsPerSubject: 5, MaxMsgSize: 1024,
			Replicas: 1, Duplicates: time.Minute, DenyDelete: true, AllowRollup: true, AllowDirect: true,
			Compression: jetstream.S2Compression, FirstSeq: 10, SubjectTransform: &transform,
			RePublish:      &jetstream.RePublish{Source: ">", Destination: "audit.>", HeadersOnly: true},
			ConsumerLimits: jetstream.StreamConsumerLimits{InactiveThreshold: time.Minute, MaxAckPending: 7},
			Metadata:       map[string]string{"team": "shop"},
		}},
		{"2.10", jetstream.StreamConfig{
			Name: "MIRROR", Storage: jetstream.MemoryStorage, NoAck: true, DenyPurge: true, MirrorDirect: true,
			Placement: &jetstream.Placement{Cluster: "east", Tags: []string{"ssd"}},
			Mirror:    &jetstream.StreamSource{Name: "ORDERS", OptStartSeq: 3, FilterSubject: "orders.a"},
		}},
		{"2.10", jetstream.StreamConfig{Name: "MERGED", Sources: []*jetstream.StreamSource{{
			Name: "FAR", OptStartTime: &sampleTime, SubjectTransforms: []jetstream.SubjectTransformConfig{transform},
			External: &jetstream.ExternalStream{APIPrefix: "far.api", DeliverPrefix: "far.deliver"},
		}}}},
		{"2.10", jetstream.StreamConfig{Name: "SEALED", Sealed: true}},
		{"2.11", jetstream.StreamConfig{Name: "TTL", AllowMsgTTL: true, SubjectDeleteMarkerTTL: time.Minute}},
		{"2.12", jetstream.StreamConfig{Name: "COUNTER", AllowMsgCounter: true, PersistMode: jetstream.AsyncPersistMode}},
		{"2.12", jetstream.StreamConfig{Name: "ATOMIC", AllowAtomicPublish: true, AllowMsgSchedules: true}},
		{"2.14", jetstream.StreamConfig{Name: "BATCH", AllowBatchPublish: true, Sources: []*jetstream.StreamSource{{
			Name: "ORDERS", Consumer: &jetstream.StreamConsumerSource{Name: "copier", DeliverSubject: "copies"},
		}}}},
	}
}

func consumerSamples() []sample[jetstream.ConsumerConfig] {
	return []sample[jetstream.ConsumerConfig]{
		{"2.10", jetstream.ConsumerConfig{
			Name: "pull", Durable: "pull", Description: `"quoted" <text>`,
			DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: 3,
			AckPolicy: jetstream.AckAllPolicy, AckWait: time.Second, MaxDeliver: 5, BackOff: []time.Duration{time.Second, time.Minute},
			FilterSubject: "orders.*", ReplayPolicy: jetstream.ReplayOriginalPolicy, SampleFrequency: "10%",
			MaxWaiting: 7, MaxAckPending: 8, HeadersOnly: true,
			MaxRequestBatch: 9, MaxRequestExpires: time.Minute, MaxRequestMaxBytes: 1024,
			InactiveThreshold: time.Hour, Replicas: 1, MemoryStorage: true, Metadata: map[string]string{"team": "shop"},
		}},
		{"2.10", jetstream.ConsumerConfig{
			Durable: "push", DeliverPolicy: jetstream.DeliverByStartTimePolicy, OptStartTime: &sampleTime,
			FilterSubjects: []string{"orders.a", "orders.b"}, RateLimit: 1 << 20,
			DeliverSubject: "deliveries", DeliverGroup: "workers", FlowControl: true, IdleHeartbeat: time.Minute,
		}},
		{"2.10", jetstream.ConsumerConfig{Durable: "last", DeliverPolicy: jetstream.DeliverLastPolicy, AckPolicy: jetstream.AckNonePolicy}},
		{"2.11", jetstream.ConsumerConfig{
			Durable: "pinned", PauseUntil: &sampleTime,
			PriorityPolicy: jetstream.PriorityPolicyPinned, PinnedTTL: time.Minute, PriorityGroups: []string{"jobs"},
		}},
		{"2.11", jetstream.ConsumerConfig{Durable: "overflow", PriorityPolicy: jetstream.PriorityPolicyOverflow, PriorityGroups: []string{"jobs"}}},
		{"2.12", jetstream.ConsumerConfig{Durable: "ranked", PriorityPolicy: jetstream.PriorityPolicyPrioritized, PriorityGroups: []string{"jobs"}}},
		{"2.14", jetstream.ConsumerConfig{Durable: "copier", AckPolicy: jetstream.AckFlowControlPolicy, DeliverSubject: "copies"}},
	}
}

func TestSamplesSetEveryConfigField(t *testing.T) {
	// Domain is sent as External, and Template is gone from current servers. Each has its own test.
	require.Equal(t, []string{"StreamConfig.Template", "StreamSource.Domain"}, unsetFields(streamSamples()))
	require.Empty(t, unsetFields(consumerSamples()))
}

func TestStreamConfigRoundTrips(t *testing.T) {
	js, server := start(t)
	for _, sample := range streamSamples() {
		t.Run(sample.cfg.Name, func(t *testing.T) {
			if !server.AtLeast(sample.since) {
				t.Skip("needs server", sample.since)
			}
			unsealed := sample.cfg
			unsealed.Sealed = false // only an update can seal
			requireKept(t, unsealed, must(js.CreateStream(t.Context(), unsealed)).CachedInfo().Config)
			must(js.UpdateStream(t.Context(), sample.cfg))
			requireKept(t, sample.cfg, must(js.Stream(t.Context(), sample.cfg.Name)).CachedInfo().Config)
		})
	}
}

func TestConsumerConfigRoundTrips(t *testing.T) {
	js, server := start(t)
	s := filledOrders(t, js, orders())
	for _, sample := range consumerSamples() {
		t.Run(sample.cfg.Durable, func(t *testing.T) {
			if !server.AtLeast(sample.since) {
				t.Skip("needs server", sample.since)
			}
			requireKept(t, sample.cfg, must(s.CreateConsumer(t.Context(), sample.cfg)).CachedInfo().Config)
			updated := must(s.UpdateConsumer(t.Context(), sample.cfg))
			requireKept(t, sample.cfg, must(updated.Info(t.Context())).Config)
		})
	}
}

func TestTemplateIsRefusedByName(t *testing.T) {
	for _, version := range []string{"v2.10.27", "v2.15.3"} {
		js, _ := start(t, hawsertest.Version(version))
		require.ErrorContains(t, errorOf(js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "S", Template: "T"})), "template")
	}
}

// requireKept compares the fields that are set in want. The server fills in the rest.
func requireKept[Config any](t *testing.T, want, got Config) {
	t.Helper()
	for field, value := range reflect.ValueOf(want).Fields() {
		kept := reflect.ValueOf(got).FieldByName(field.Name).Interface()
		if metadata, ok := kept.(map[string]string); ok {
			maps.DeleteFunc(metadata, func(key, _ string) bool { return strings.HasPrefix(key, "_nats.") })
		}
		if !value.IsZero() {
			require.Equal(t, value.Interface(), kept, field.Name)
		}
	}
}

// unsetFields names the fields, at any depth, that are zero in all samples.
func unsetFields[Config any](samples []sample[Config]) (unset []string) {
	isSet := map[string]bool{}
	var walk func(reflect.Value)
	walk = func(v reflect.Value) {
		v = reflect.Indirect(v)
		switch {
		case v.Kind() == reflect.Slice:
			for _, element := range v.Seq2() {
				walk(element)
			}
		case v.Kind() == reflect.Struct && v.Type() != reflect.TypeFor[time.Time]():
			for field, value := range v.Fields() {
				name := v.Type().Name() + "." + field.Name
				isSet[name] = isSet[name] || !value.IsZero()
				walk(value)
			}
		}
	}
	for _, sample := range samples {
		walk(reflect.ValueOf(sample.cfg))
	}
	maps.DeleteFunc(isSet, func(_ string, set bool) bool { return set })
	return slices.Sorted(maps.Keys(isSet))
}
