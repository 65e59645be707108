package jetstream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hawser/hawser"
)

// A release is a version of the server, and the API level that it began with.
type release struct{ minor, level int }

var (
	release2_11 = release{minor: 11, level: 1}
	release2_12 = release{minor: 12, level: 2}
	release2_14 = release{minor: 14, level: 4}
)

// A requirement names a setting, an option or a call that is newer than server
// 2.10. An older server may drop such a setting or option without a word, and
// leave such a call unanswered. The zero value requires nothing.
type requirement struct {
	name string
	release
}

// A learntLevel is the API level as it was on one link.
type learntLevel struct {
	level      int
	reconnects uint64
}

// checkLevel fails with errors.ErrUnsupported if the API's level is too low for
// any of needs, or else with the error of learn. It calls that once per link. Only
// a level that suffices is believed, so an upgrade shows at once.
func (js *client) checkLevel(needs []requirement, learn func() (level int, err error)) error {
	needed := 0
	for _, r := range needs {
		needed = max(needed, r.level)
	}
	if needed == 0 {
		return nil
	}
	reconnects := js.nc.Stats().Reconnects
	if known := js.level.Load(); known != nil && known.reconnects == reconnects && known.level >= needed {
		return nil
	}
	level, err := learn()
	if err != nil {
		return err
	}
	if level >= needed {
		js.level.Store(&learntLevel{level, reconnects})
		return nil
	}
	var lacking []string
	for _, r := range needs {
		if r.level > level {
			lacking = append(lacking, fmt.Sprintf("%s (needs 2.%d)", r.name, r.minor))
		}
	}
	return fmt.Errorf("nats: %w: the server is too old for %s", errors.ErrUnsupported, strings.Join(lacking, ", "))
}

// askLevel asks the API, since the connected server need not be one that runs it.
func (js *client) askLevel(ctx context.Context) (int, error) {
	info, err := js.AccountInfo(ctx)
	if err != nil {
		return 0, err
	}
	return info.API.Level, nil
}

// checkSupported is checkLevel for an API call. An account may be allowed the
// call and not its account info, so without an answer the call goes ahead, and
// checkKept has the last word.
func (js *client) checkSupported(ctx context.Context, needs ...requirement) error {
	err := js.checkLevel(needs, func() (int, error) {
		ctx, cancel := js.boundToHalf(ctx)
		defer cancel()
		return js.askLevel(ctx)
	})
	if errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil
}

// checkPublishable is checkLevel for a publish, whose ack would not show that an
// option was ignored. So for a client that may publish without having the API,
// the connected server's version decides.
func (js *client) checkPublishable(ctx context.Context, need requirement) error {
	return js.checkLevel([]requirement{need}, func() (int, error) {
		level, err := js.askLevel(ctx)
		switch {
		case err == ErrJetStreamNotEnabled, err == ErrJetStreamNotEnabledForAccount, errors.Is(err, hawser.ErrPermissionViolation):
			if version := js.nc.ConnectedServerVersion(); version != "" {
				return levelOfVersion(version), nil
			}
			return 0, hawser.ErrDisconnected
		case err == context.DeadlineExceeded && ctx.Err() == nil: // not a deadline that the caller knows of
			return 0, fmt.Errorf("nats: asking whether the server supports %s: %w", need.name, err)
		}
		return level, err
	})
}

// levelOfVersion returns the level of the latest known release that version includes.
func levelOfVersion(version string) int {
	var major, minor int
	if _, err := fmt.Sscanf(version, "%d.%d", &major, &minor); err != nil {
		return 0
	}
	for _, r := range slices.Backward([]release{release2_11, release2_12, release2_14}) {
		if major > 2 || major == 2 && minor >= r.minor {
			return r.level
		}
	}
	return 0
}
