package consume

import (
	"context"

	"github.com/hawser/hawser/internal/js/ordered"
)

// This file has what a Feed tells its reader beside the messages.

// Engine returns the state machine behind f.
func (f *Feed) Engine() *ordered.Engine { return f.engine }

// Pending returns what the server last said that it has yet to send.
func (f *Feed) Pending() uint64 { return f.unsent.Load() }

// Began returns the sequence before the first that f could deliver, and the state of the
// stream at that time, which is nil if stream info is denied.
func (f *Feed) Began() (uint64, *ordered.Stream) {
	f.queue.Lock()
	defer f.queue.Unlock()
	return f.began, f.first
}

// IsLive reports whether f has a consumer, as far as it knows.
func (f *Feed) IsLive() bool { return f.liveFilter() != nil }

func (f *Feed) liveFilter() *orderedFilter {
	f.queue.Lock()
	defer f.queue.Unlock()
	if d := f.current; d != nil && d.live && d.endErr == nil {
		return d
	}
	return nil
}

// Lost returns the first proven loss, if there has been one.
func (f *Feed) Lost() ordered.Gone {
	f.queue.Lock()
	defer f.queue.Unlock()
	return f.lost
}

// Pass moves on to a sequence, up to which the stream's leader has said that it has no more
// messages for f. That answer can overtake a delivery of one that is gone by now, so the
// consumer is asked how many it has sent. If that fails, a heartbeat will do the same.
func (f *Feed) Pass(ctx context.Context, sequence uint64) {
	d := f.liveFilter()
	if d == nil {
		return
	}
	info, err := f.infoOf(ctx, f.live.Load())
	f.queue.Lock()
	defer f.queue.Unlock()
	if err == nil && f.current == d {
		f.engine.Pass(info.Delivered.Consumer, info.NumPending, sequence)
		f.announceLocked()
		f.queue.WakeLocked()
	}
}

// Settle is ordered.Engine.Settle, and queues its report before it returns.
func (f *Feed) Settle(counted, last uint64) {
	f.engine.Settle(counted, last)
	f.announce()
}

// queueResetLocked queues the call of onReset, or joins one that is still the newest entry.
func (f *Feed) queueResetLocked(reset *ordered.Reset) {
	if f.lost == (ordered.Gone{}) && !reset.Gone.Uncertain {
		f.lost = reset.Gone
	}
	if f.onReset == nil {
		return
	}
	if last := f.lastReset; last != nil {
		switch {
		case last.Reason == ordered.ErrStreamReplaced || reset.Reason == ordered.ErrStreamReplaced:
			*last = ordered.Reset{Reason: ordered.ErrStreamReplaced}
		case last.Gone == ordered.Gone{}:
			*last = *reset
		case reset.Gone != ordered.Gone{}:
			last.Gone = ordered.Join(last.Gone, reset.Gone)
			last.Reason = f.Client.Err.SequencesGone(f.StreamName, last.Gone)
		}
		last.Next = reset.Next
		return
	}
	f.lastReset, f.lastPassed = reset, nil
	f.queue.PushCallbackLocked(func() {
		f.queue.Lock()
		if f.lastReset == reset {
			f.lastReset = nil
		}
		f.queue.Unlock()
		f.onReset(*reset)
	})
}

// markGoneLocked comes ahead of the message at next.
func (f *Feed) markGoneLocked(next uint64) {
	if gone := f.engine.TakeGone(); gone != (ordered.Gone{}) {
		reset := f.engine.ReportGone(gone)
		reset.Next = next
		f.queueResetLocked(&reset)
	}
}

// markPassedLocked queues the call of onPassed, or joins one that is still the newest entry.
func (f *Feed) markPassedLocked() {
	if f.onPassed == nil {
		return
	}
	passed := f.engine.Passed()
	switch {
	case passed <= f.passed:
	case f.lastPassed != nil:
		*f.lastPassed = passed
	default:
		upTo := new(passed)
		f.lastPassed = upTo
		f.queue.PushCallbackLocked(func() {
			f.queue.Lock()
			if f.lastPassed == upTo {
				f.lastPassed = nil
			}
			f.queue.Unlock()
			f.onPassed(*upTo)
		})
	}
	f.passed = passed
}

func (f *Feed) markCaughtUpLocked() {
	if tell := f.onCaughtUp; tell != nil {
		if progress := f.engine.Progress(); progress != ordered.Behind {
			f.onCaughtUp, f.lastReset = nil, nil
			f.queue.PushCallbackLocked(func() { tell(progress) })
		}
	}
}

// announce queues the calls for what the engine has learned without a delivery.
func (f *Feed) announce() {
	f.queue.Lock()
	defer f.queue.Unlock()
	f.announceLocked()
	f.queue.WakeLocked()
}

func (f *Feed) announceLocked() {
	f.markGoneLocked(f.engine.Passed() + 1)
	f.markPassedLocked()
	f.markCaughtUpLocked()
}
