package watch

import (
	"context"
	"errors"
	"time"

	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/ordered"
)

const (
	// maxPollPause is the longest pause between two looks at a watcher that is behind.
	maxPollPause = 250 * time.Millisecond
	// stuckAfter is how long a consumer may send nothing of what the leader has for it. Then it
	// is replaced: it is gone, or on a replica that lags, and heartbeats show that late or never.
	stuckAfter = 2 * time.Second
)

// A Confirmer proves that a watcher has sent all that its bucket holds. Heartbeats do not:
// a consumer goes on sending them from a replica that is cut off. It is for one goroutine.
type Confirmer struct{ *remover }

// A Confirmation describes the bucket and its watcher at the end of Confirm.
type Confirmation struct {
	Stream  *ordered.Stream
	Markers int // the deleted keys that the watcher remembers
}

// Confirmer needs a watcher that delivers deletes, and that may ask for stream info.
func (w *Watcher[T]) Confirmer() (*Confirmer, error) {
	if w.remover == nil {
		return nil, ordered.ErrStreamHidden
	}
	return &Confirmer{w.remover}, nil
}

// Confirm returns once the watcher's channel has taken, of each key, the entry that was the last
// when Confirm began, or a later one, or a marker if the key was gone. It is for after the
// initial entries, and ctx must end with the watcher.
func (c *Confirmer) Confirm(ctx context.Context) (Confirmation, error) {
	start, err := c.place(ctx)
	if err != nil {
		return Confirmation{}, err
	}
	state, err := c.reachEnd(ctx, start)
	if err != nil {
		return Confirmation{}, err
	}
	if err := c.revertExpired(ctx, start.replaced, state); err != nil {
		return Confirmation{}, err
	}
	markers, err := c.markRemoved(ctx, start, state)
	return Confirmation{state, markers}, err
}

// A place is how far a watcher has come.
type place struct {
	passed   uint64 // the sequence up to which each entry is sent, left out or gone
	received uint64 // how many entries were sent
	replaced int    // how often the bucket was
	live     bool   // it has a consumer
	idle     bool   // the server had nothing more for it at the last entry
}

// continues reports whether the sequences of p and start are those of one bucket.
func (p place) continues(start place) bool {
	return start.live && p.live && p.replaced == start.replaced
}

func (c *Confirmer) place(ctx context.Context) (place, error) {
	var p place
	live := c.source.IsLive() // so any reset is queued ahead of the callback
	err := c.inOrder(ctx, func() {
		p = place{passed: c.position, received: c.received, replaced: c.replaced, live: live, idle: c.source.Pending() == 0}
		c.queue.Lock()
		defer c.queue.Unlock()
		if c.queue.WaitingLocked().Msgs == 0 {
			p.passed = max(p.passed, c.source.Engine().Passed())
		}
	})
	if err != nil {
		return place{}, err
	}
	return p, nil
}

// reachEnd asks where the bucket ends, and waits for the watcher to come there. That is no proof
// if it skips a sequence on the way: the entry that has replaced that one lies beyond the end.
// So it asks again, until nothing is skipped or left. A filter on a busy bucket allows neither,
// and there the last round is the one after the consumer has had nothing more to send.
func (c *Confirmer) reachEnd(ctx context.Context, start place) (*ordered.Stream, error) {
	for before, isLast := start, false; ; {
		asking, cancel := c.leader.Client.Bound(ctx)
		state, err := c.source.Engine().Look(asking)
		cancel()
		if err != nil {
			return nil, err
		}
		now, nothingLeft, err := c.reach(ctx, start, state.Last)
		if err != nil {
			return nil, err
		}
		unbroken := before.passed >= state.Last || now.passed-before.passed == now.received-before.received
		if nothingLeft || unbroken || isLast {
			return state, nil
		}
		before, isLast = now, now.idle
	}
}

// reach waits until the watcher has passed a sequence, or the leader has nothing left for it.
// No delivery shows that, where the last entries are filtered out or removed.
func (c *Confirmer) reach(ctx context.Context, start place, sequence uint64) (_ place, nothingLeft bool, _ error) {
	var before place
	var movedAt time.Time
	var askAfter time.Duration // of standing still; an answer carries a whole value, so few are asked for
	for pause := time.Duration(0); ; pause = min(max(2*pause, time.Millisecond), maxPollPause) {
		sleep(ctx, pause)
		now, err := c.place(ctx)
		switch {
		case err != nil:
			return now, false, err
		case !now.continues(start):
			return now, false, errResetting
		case now.passed >= sequence:
			return now, false, nil
		case now != before:
			before, movedAt = now, time.Now()
			askAfter = maxPollPause
			if now.idle {
				askAfter = 0
			}
			continue
		case time.Since(movedAt) < askAfter:
			continue
		}
		still := time.Since(movedAt) // the answer, and the next place, come after what is on the link
		switch err := c.askNext(ctx, now.passed); {
		case errors.Is(err, c.leader.Client.Err.MsgNotFound):
			return now, true, nil
		case err != nil: // after a denial, a heartbeat moves the watcher on
		case still < stuckAfter:
			askAfter = stuckAfter
		default:
			if after, err := c.place(ctx); err == nil && after == now {
				c.source.Engine().Break(nil)
				return now, false, errResetting
			}
		}
	}
}

// askNext returns nil if the leader has an entry for the watcher after a sequence.
func (c *Confirmer) askNext(ctx context.Context, after uint64) (err error) {
	ctx, cancel := c.leader.Client.Bound(ctx)
	defer cancel()
	for _, filter := range c.leader.Filters {
		_, err = c.stream.GetFromLeader(ctx, api.GetRequest{Sequence: after + 1, NextFor: filter})
		if !errors.Is(err, c.leader.Client.Err.MsgNotFound) {
			break
		}
	}
	return err
}

// markRemoved is the remover's check, for a watcher that has reached state.
func (c *Confirmer) markRemoved(ctx context.Context, start place, state *ordered.Stream) (int, error) {
	var needed bool
	var markers int
	err := c.ifContinues(ctx, start.replaced, func() {
		c.checkedTo = max(c.checkedTo, state.Last)
		needed = len(c.keys) > 0 && !c.removedNothing(state) && !c.hasAllSubjects(state)
		markers = c.countMarkers()
	})
	if err != nil {
		return 0, err
	}
	if !needed {
		return markers, nil
	}
	listed, err := c.list(ctx, c.leader.Client.Timeout, state)
	if err != nil {
		return 0, err
	}
	// A key that had gone may be listed for an entry that is still on its way.
	if _, _, err := c.reach(ctx, start, listed.last); err != nil {
		return 0, err
	}
	err = c.ifContinues(ctx, start.replaced, func() {
		c.markMissing(listed.subjects, state)
		markers = c.countMarkers()
	})
	if err != nil {
		return 0, err
	}
	return markers, nil
}

func (c *Confirmer) countMarkers() (markers int) {
	for _, key := range c.keys {
		if !key.live {
			markers++
		}
	}
	return markers
}
