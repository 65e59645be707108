package watch

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/ordered"
)

// expiryOf returns when the TTL of a message ends, or 0 if it has none. Both times are in Unix nanoseconds.
func expiryOf(h core.Header, stored int64) int64 {
	text := h.Get(api.HeaderTTL)
	if text == "" {
		return 0
	}
	if _, err := strconv.Atoi(text); err == nil {
		text += "s"
	}
	ttl, err := time.ParseDuration(text)
	if err != nil || ttl <= 0 {
		return 0
	}
	return min(stored, time.Now().UnixNano()) + int64(ttl.Truncate(time.Second)) // as a server does
}

// revertExpired finds the entries whose own TTL has ended while the bucket keeps an older one of
// their key. That leaves no marker and no missing subject, and the older one is the last again.
func (c *Confirmer) revertExpired(ctx context.Context, start place, state *ordered.Stream) error {
	if !state.Expires || state.PerSubject == 1 {
		return nil
	}
	due := map[string]uint64{}
	err := c.ifContinues(ctx, start, func() {
		now := time.Now().UnixNano()
		for subject, key := range c.keys {
			if key.live && key.expires > 0 && key.expires <= now && key.last <= state.Last {
				due[subject] = key.last
			}
		}
	})
	if err != nil {
		return err
	}
	for subject, revision := range due {
		last, err := ask(ctx, &c.leader, c.leader.Client.Timeout, func(ctx context.Context) (api.StoredMsg, error) {
			return c.stream.GetFromLeader(ctx, api.GetRequest{LastFor: subject})
		})
		if errors.Is(err, c.leader.Client.Err.MsgNotFound) {
			continue // its subject is missing, which markRemoved finds
		}
		if err != nil {
			return fmt.Errorf("asking whether %q has expired: %w", subject, err)
		}
		err = c.ifContinues(ctx, start, func() {
			if key := c.keys[subject]; key != nil && key.last == revision && last.Sequence < revision {
				c.resend(last)
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// resend runs on the watcher's goroutine.
func (w *Watcher[T]) resend(stored api.StoredMsg) {
	m := core.Msg{Subject: stored.Subject, Header: stored.Header, Data: stored.Data}
	entry, kind := w.spec.Decode(m, api.Ack{StreamSeq: stored.Sequence, UnixNano: uint64(stored.Time.UnixNano())})
	if kind == Unwanted {
		return
	}
	key := w.remover.keys[m.Subject]
	key.last, key.live = stored.Sequence, kind == Value
	key.expires = expiryOf(m.Header, stored.Time.UnixNano())
	w.send(entry)
}
