package jetstream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/hawser/hawser"
)

// A release is a version of the server, and the API level that it began with.
type release struct{ minor, level int }

var (
	release2_11 = release{minor: 11, level: 1}
	release2_12 = release{minor: 12, level: 2}
	release2_14 = release{minor: 14, level: 4}
)

// A requirement names an option that servers ignore before some release. The
// zero value requires nothing.
type requirement struct {
	option string
	release
}

// newIn marks opt as unknown to servers before r. These would store its header,
// acknowledge the message and do nothing, so the client has to check.
func newIn(r release, option string, opt PublishOpt) PublishOpt {
	return func(o *pubOpts) error {
		if r.level > o.needs.level {
			o.needs = requirement{option, r}
		}
		return opt(o)
	}
}

// levelCache holds the API level that was last learnt.
type levelCache = atomic.Pointer[learntLevel]

type learntLevel struct {
	level      int
	reconnects uint64 // the link for which it holds
}

// checkLevel fails if the servers would ignore an option. It costs one request
// per link. Only a level that suffices is believed, so an upgrade shows at once.
func (js *client) checkLevel(ctx context.Context, needs requirement) error {
	if needs.level == 0 {
		return nil
	}
	reconnects := js.nc.Stats().Reconnects
	if known := js.pub.level.Load(); known != nil && known.reconnects == reconnects && known.level >= needs.level {
		return nil
	}
	level, err := js.askLevel(ctx)
	switch {
	case err == context.DeadlineExceeded && ctx.Err() == nil: // not a deadline that the caller knows of
		return fmt.Errorf("nats: asking whether the server supports %s: %w", needs.option, err)
	case err != nil:
		return err
	case level < needs.level:
		return fmt.Errorf("nats: %w: the server is too old for %s (needs 2.%d)", errors.ErrUnsupported, needs.option, needs.minor)
	}
	js.pub.level.Store(&learntLevel{level, reconnects})
	return nil
}

// askLevel prefers the API's word, since the connected server need not be one
// that holds streams. A client may be able to publish without having the API,
// though, and then that server's version is all there is to go by.
func (js *client) askLevel(ctx context.Context) (int, error) {
	info, err := js.AccountInfo(ctx)
	switch {
	case err == nil:
		return info.API.Level, nil
	case err == ErrJetStreamNotEnabled, err == ErrJetStreamNotEnabledForAccount, errors.Is(err, hawser.ErrPermissionViolation):
		if version := js.nc.ConnectedServerVersion(); version != "" {
			return levelOfVersion(version), nil
		}
		return 0, hawser.ErrDisconnected
	}
	return 0, err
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
