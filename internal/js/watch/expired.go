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
func (r *remover) revertExpired(ctx context.Context, replaced int, state *ordered.Stream) error {
	if !state.Expires || state.PerSubject == 1 {
		return nil
	}
	due := map[string]uint64{}
	err := r.ifContinues(ctx, replaced, func() {
		now := time.Now().UnixNano()
		for subject, key := range r.keys {
			if key.live && key.expires > 0 && key.expires <= now && key.last <= state.Last {
				due[subject] = key.last
			}
		}
	})
	if err != nil {
		return err
	}
	for subject, revision := range due {
		last, err := ask(ctx, &r.leader, r.leader.Client.Timeout, func(ctx context.Context) (api.StoredMsg, error) {
			return r.stream.GetFromLeader(ctx, api.GetRequest{LastFor: subject})
		})
		if errors.Is(err, r.leader.Client.Err.MsgNotFound) {
			continue // its subject is missing, which a listing finds
		}
		if err != nil {
			return fmt.Errorf("asking whether %q has expired: %w", subject, err)
		}
		err = r.ifContinues(ctx, replaced, func() {
			if key := r.keys[subject]; key != nil && key.last == revision && last.Sequence < revision {
				r.revert(last)
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// revert sends an entry that is its subject's last again. It runs on the watcher's goroutine.
func (w *Watcher[T]) revert(stored api.StoredMsg) {
	m := core.Msg{Subject: stored.Subject, Header: stored.Header}
	if !w.spec.MetaOnly {
		m.Data = stored.Data
	}
	entry, kind := w.spec.Decode(m, api.Ack{StreamSeq: stored.Sequence, UnixNano: uint64(stored.Time.UnixNano())})
	switch kind {
	case Unwanted:
		return
	case Deletion: // with its own revision, a reader could discard it as old
		entry = w.spec.Marker(m.Subject, w.remover.position)
	case Value:
	}
	key := w.remover.keys[m.Subject]
	key.last, key.live = stored.Sequence, kind == Value
	key.expires = expiryOf(m.Header, stored.Time.UnixNano())
	w.send(entry)
}
