package jetstream

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

// A feature is a setting of a stream or a consumer that is newer than server 2.10.
type feature struct {
	name  string
	since release
	asked bool // the caller uses it
	kept  bool // it is in the config that the server returned
}

// streamFeatures compares two configs. Before there is a reply, got is asked.
func streamFeatures(asked, got *StreamConfig) []feature {
	return []feature{
		{"AllowMsgTTL", release2_11, asked.AllowMsgTTL, got.AllowMsgTTL},
		{"SubjectDeleteMarkerTTL", release2_11, asked.SubjectDeleteMarkerTTL != 0, got.SubjectDeleteMarkerTTL != 0},
		{"AllowMsgCounter", release2_12, asked.AllowMsgCounter, got.AllowMsgCounter},
		{"AllowAtomicPublish", release2_12, asked.AllowAtomicPublish, got.AllowAtomicPublish},
		{"AllowMsgSchedules", release2_12, asked.AllowMsgSchedules, got.AllowMsgSchedules},
		{"PersistMode", release2_12, asked.PersistMode != DefaultPersistMode, got.PersistMode == asked.PersistMode},
		{"AllowBatchPublish", release2_14, asked.AllowBatchPublish, got.AllowBatchPublish},
		{"StreamSource.Consumer", release2_14, asked.copiesThroughConsumer(), got.copiesThroughConsumer()},
	}
}

// consumerFeatures is streamFeatures for a consumer.
func consumerFeatures(asked, got *ConsumerConfig) []feature {
	// A pause that is over asks for nothing, so a config can be read and written back.
	pauses := asked.PauseUntil != nil && time.Until(*asked.PauseUntil) > 0
	policySince := release2_11
	if asked.PriorityPolicy == PriorityPolicyPrioritized {
		policySince = release2_12
	}
	return []feature{
		{"PauseUntil", release2_11, pauses, pauses && got.PauseUntil != nil && got.PauseUntil.Equal(*asked.PauseUntil)},
		{"PriorityPolicy", policySince, asked.PriorityPolicy != PriorityPolicyNone, got.PriorityPolicy == asked.PriorityPolicy},
		{"PinnedTTL", release2_11, asked.PinnedTTL != 0, got.PinnedTTL != 0},
		{"PriorityGroups", release2_11, len(asked.PriorityGroups) > 0, len(got.PriorityGroups) > 0},
		{"AckFlowControlPolicy", release2_14, asked.AckPolicy == AckFlowControlPolicy, got.AckPolicy == asked.AckPolicy},
	}
}

// inUse returns what the features that the caller uses require.
func inUse(features []feature) (needs []requirement) {
	for _, f := range features {
		if f.asked {
			needs = append(needs, requirement{f.name, f.since})
		}
	}
	return needs
}

// checkKept fails if the stream or consumer was stored without a feature in use.
func checkKept(kind, name string, features []feature) error {
	var dropped []string
	for _, f := range features {
		if f.asked && !f.kept {
			dropped = append(dropped, f.name)
		}
	}
	if dropped == nil {
		return nil
	}
	return fmt.Errorf("nats: %w: %s %q exists, but its server ignored %s",
		errors.ErrUnsupported, kind, name, strings.Join(dropped, ", "))
}
