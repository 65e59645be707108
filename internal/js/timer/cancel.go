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
func Cancel(ctx context.Context, js *api.Client, subject string) (cancelled bool, _ error) {
	ctx, cancel := js.Bound(ctx)
	defer cancel()
	t, err := open(ctx, js, subject)
	if err != nil {
		return false, err
	}
	for { // again if another call has replaced it
		old, err := t.read(ctx)
		if err != nil || !old.isSchedule {
			return cancelled && err == nil, err
		}
		if due, err := t.hasCome(ctx, old.due); due || err != nil {
			return false, err
		}
		removed, unanswered, err := t.remove(ctx, old)
		if err != nil && !unanswered {
			return false, err
		}
		if err == nil && (removed || unanswered) {
			err = t.checkInTime(ctx, old)
		}
		if err != nil {
			return false, fmt.Errorf("%w: %s: %v", ErrCancelOutcomeUnknown, subject, err) //nolint:errorlint // it is not the outcome
		}
		if removed {
			return true, nil
		}
		cancelled = cancelled || unanswered
	}
}

// remove purges no later message, so a request that arrives late does no harm. It also reports
// whether one had no answer, and so may have been the one to remove old.
func (t *timer) remove(ctx context.Context, old stored) (removed, unanswered bool, _ error) {
	err := t.ask(ctx, func(ctx context.Context) error {
		count, err := t.stream().Purge(ctx, api.PurgeRequest{Subject: t.subject, Sequence: old.sequence + 1})
		removed = count > 0
		mayHaveActed := err != nil && !t.js.Err.IsRefusal(err) && !t.js.Err.WasUnheard(err) && !errors.Is(err, core.ErrNoResponders)
		unanswered = unanswered || mayHaveActed
		return err
	})
	return removed, unanswered, err
}

// checkInTime fails unless old, which is gone, went before the server could pick it.
func (t *timer) checkInTime(ctx context.Context, old stored) error {
	due, err := t.hasCome(ctx, old.due)
	if due {
		return errors.New("it became due while it was being removed")
	}
	return err
}
