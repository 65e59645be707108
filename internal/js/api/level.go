package api

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/wire"
)

// A Release is a version of the server, and the API level that it began with.
type Release struct{ minor, Level int }

// The releases that brought features.
var (
	Release2_11 = Release{minor: 11, Level: 1}
	Release2_12 = Release{minor: 12, Level: 2}
	Release2_14 = Release{minor: 14, Level: 4}
)

// A Requirement names a setting, an option or a call that is newer than server
// 2.10. An older server may drop such a setting or option without a word, and
// leave such a call unanswered. The zero value requires nothing.
type Requirement struct {
	Name string
	Release
}

// A knownLevel is the API level as it was on one link.
type knownLevel struct {
	level      int
	reconnects uint64
}

// checkLevel fails with errors.ErrUnsupported if the API's level is too low for
// any of needs, or else with the error of learn. It calls that once per link. Only
// a level that suffices is believed, so an upgrade shows at once.
func (c *Client) checkLevel(needs []Requirement, learn func() (level int, err error)) error {
	needed := 0
	for _, r := range needs {
		needed = max(needed, r.Level)
	}
	if needed == 0 {
		return nil
	}
	reconnects := c.Conn.Reconnects()
	if known := c.level.Load(); known != nil && known.reconnects == reconnects && known.level >= needed {
		return nil
	}
	level, err := learn()
	if err != nil {
		return err
	}
	if level >= needed {
		c.level.Store(&knownLevel{level, reconnects})
		return nil
	}
	var lacking []string
	for _, r := range needs {
		if r.Level > level {
			lacking = append(lacking, fmt.Sprintf("%s (needs 2.%d)", r.Name, r.minor))
		}
	}
	return fmt.Errorf("nats: %w: the server is too old for %s", errors.ErrUnsupported, strings.Join(lacking, ", "))
}

// askLevel asks the API, since the connected server need not be one that runs it.
func (c *Client) askLevel(ctx context.Context) (int, error) {
	info, err := AccountInfo[struct{ API struct{ Level int } }](ctx, c.Unreported())
	if err != nil {
		return 0, err
	}
	return info.API.Level, nil
}

// checkSupported is checkLevel for an API call. An account may be allowed the
// call and not its account info, so without an answer the call goes ahead, and
// checkKept has the last word.
func (c *Client) checkSupported(ctx context.Context, needs ...Requirement) error {
	err := c.checkLevel(needs, func() (int, error) {
		ctx, cancel := c.BoundToHalf(ctx)
		defer cancel()
		return c.askLevel(ctx)
	})
	if errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil
}

// CheckPublishable is checkLevel for a publish, whose ack would not show that an
// option was ignored. So for a client that may publish without having the API,
// the connected server's version decides.
func (c *Client) CheckPublishable(ctx context.Context, need Requirement) error {
	return c.checkLevel([]Requirement{need}, func() (int, error) {
		level, err := c.askLevel(ctx)
		switch {
		case err == c.Err.JetStreamNotEnabled, err == c.Err.JetStreamNotEnabledForAccount, errors.Is(err, core.ErrPermissionViolation):
			if version := c.Conn.Link().ServerVersion; version != "" {
				return levelOfVersion(version), nil
			}
			return 0, core.ErrDisconnected
		case err == context.DeadlineExceeded && ctx.Err() == nil: // not a deadline that the caller knows of
			return 0, fmt.Errorf("nats: asking whether the server supports %s: %w", need.Name, err)
		}
		return level, err
	})
}

// levelOfVersion returns the level of the latest known release that version includes.
func levelOfVersion(version string) int {
	for _, r := range slices.Backward([]Release{Release2_11, Release2_12, Release2_14}) {
		if !wire.IsBefore(version, 2, r.minor) {
			return r.Level
		}
	}
	return 0
}

// A feature is a setting of a stream or a consumer that is newer than server 2.10.
type feature struct {
	name  string
	since Release
	asked bool // the caller uses it
	kept  bool // it is in the config that the server returned
}

// streamFeatures compares two configs. Before there is a reply, got is asked.
func streamFeatures(asked, got *StreamSettings) []feature {
	return []feature{
		{"AllowMsgTTL", Release2_11, asked.AllowMsgTTL, got.AllowMsgTTL},
		{"SubjectDeleteMarkerTTL", Release2_11, asked.SubjectDeleteMarkerTTL != 0, got.SubjectDeleteMarkerTTL != 0},
		{"AllowMsgCounter", Release2_12, asked.AllowMsgCounter, got.AllowMsgCounter},
		{"AllowAtomicPublish", Release2_12, asked.AllowAtomicPublish, got.AllowAtomicPublish},
		{"AllowMsgSchedules", Release2_12, asked.AllowMsgSchedules, got.AllowMsgSchedules},
		{"PersistMode", Release2_12, asked.PersistMode != "", got.PersistMode == asked.PersistMode},
		{"AllowBatchPublish", Release2_14, asked.AllowBatchPublish, got.AllowBatchPublish},
		{"StreamSource.Consumer", Release2_14, asked.copiesThroughConsumer(), got.copiesThroughConsumer()},
	}
}

// consumerFeatures is streamFeatures for a consumer.
func consumerFeatures(asked, got *ConsumerSettings) []feature {
	// A pause that is over asks for nothing, so a config can be read and written back.
	pauses := asked.PauseUntil != nil && time.Until(*asked.PauseUntil) > 0
	// An existing consumer keeps what its operator has chosen, so the question is only
	// whether its server knows of pauses. Each that does records its level.
	knowsPauses := got.PauseUntil != nil || got.Metadata["_nats.level"] != ""
	policySince := Release2_11
	if asked.PriorityPolicy == "prioritized" {
		policySince = Release2_12
	}
	return []feature{
		{"PauseUntil", Release2_11, pauses, knowsPauses},
		{"PriorityPolicy", policySince, asked.PriorityPolicy != "", got.PriorityPolicy == asked.PriorityPolicy},
		{"PinnedTTL", Release2_11, asked.PinnedTTL != 0, got.PinnedTTL != 0},
		{"PriorityGroups", Release2_11, len(asked.PriorityGroups) > 0, len(got.PriorityGroups) > 0},
		{"AckFlowControlPolicy", Release2_14, asked.AckPolicy == "flow_control", got.AckPolicy == asked.AckPolicy},
	}
}

// inUse returns what the features that the caller uses require.
func inUse(features []feature) (needs []Requirement) {
	for _, f := range features {
		if f.asked {
			needs = append(needs, Requirement{f.name, f.since})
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
