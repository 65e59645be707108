package jetstream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// A feature is a setting or a call that is newer than server 2.10. An older
// server may drop such a setting without a word, and leave such a call unanswered.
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

// checkSupported fails if the API's level is too low for a feature in use. It
// asks the API, since the connected server need not be the one that runs it.
//
// An account may be allowed a call and not its account info. Without an answer
// the call goes ahead, and checkKept has the last word.
func (js *client) checkSupported(ctx context.Context, features ...feature) error {
	if !slices.ContainsFunc(features, func(f feature) bool { return f.asked }) {
		return nil
	}
	ctx, cancel := js.boundToHalf(ctx)
	defer cancel()
	account, err := js.AccountInfo(ctx)
	if err != nil {
		return nil
	}
	var lacking []string
	for _, f := range features {
		if f.asked && f.since.level > account.API.Level {
			lacking = append(lacking, fmt.Sprintf("%s (needs 2.%d)", f.name, f.since.minor))
		}
	}
	if lacking == nil {
		return nil
	}
	return fmt.Errorf("nats: %w: the server is too old for %s", errors.ErrUnsupported, strings.Join(lacking, ", "))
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
