package timer

import (
	"context"
	"errors"
	"fmt"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
)

// ErrCancelOutcomeUnknown is jetstream.ErrCancelOutcomeUnknown.
var ErrCancelOutcomeUnknown = errors.New("nats: the timer may or may not be cancelled")

// Cancel is jetstream.CancelSchedule.
//
// A purge that counts no message may still have removed the timer: an earlier attempt can act
// whatever it was answered, and two leaders in turn can carry out one request. So the outcome
// is that the timer is gone before it was due, whoever has removed it.
func Cancel(ctx context.Context, js *api.Client, subject string) (cancelled bool, _ error) {
	ctx, cancel := js.Bound(ctx)
	defer cancel()
	t, err := open(ctx, js, subject)
	if err != nil {
		return false, err
	}
	for { // again if another call has replaced it
		old, err := t.read(ctx)
		if err != nil && cancelled {
			return false, t.unknown(err)
		}
		if err != nil || !old.isSchedule {
			return cancelled, err
		}
		if due, err := t.hasCome(ctx, old.due); due || err != nil {
			return false, err
		}
		removed, err := t.remove(ctx, old)
		if err != nil {
			return false, err
		}
		if err := t.checkInTime(ctx, old); err != nil {
			return false, t.unknown(err)
		}
		if removed {
			return true, nil
		}
		cancelled = true
	}
}

func (t *timer) unknown(cause error) error {
	return fmt.Errorf("%w: %s: %v", ErrCancelOutcomeUnknown, t.subject, cause) //nolint:errorlint // it is not the outcome
}

// remove purges no later message, so a request that arrives late does no harm. Without an
// error old is gone, and removed says that the last purge has counted it.
func (t *timer) remove(ctx context.Context, old stored) (removed bool, _ error) {
	mayHaveActed := false
	err := t.ask(ctx, func(ctx context.Context) error {
		count, err := t.stream().Purge(ctx, api.PurgeRequest{Subject: t.subject, Sequence: old.sequence + 1})
		removed = count > 0
		refused := t.js.Err.IsRefusal(err) || t.js.Err.WasUnheard(err) || errors.Is(err, core.ErrNoResponders)
		mayHaveActed = mayHaveActed || !refused
		return err
	})
	if err != nil && mayHaveActed {
		return false, t.unknown(err)
	}
	return removed, err
}

// checkInTime fails unless old, which is gone, went before the server could pick it.
func (t *timer) checkInTime(ctx context.Context, old stored) error {
	due, err := t.hasCome(ctx, old.due)
	if due {
		return errors.New("it became due while it was being removed")
	}
	return err
}
