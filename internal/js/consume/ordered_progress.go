package consume

import (
	"context"

	"github.com/hawser/hawser/internal/js/ordered"
)

// This file has what an OrderedPush reports to its reader beside the messages.

// Engine returns the state machine behind o.
func (o *OrderedPush) Engine() *ordered.Engine { return o.engine }

// Pending returns what the server last said that it has yet to send.
func (o *OrderedPush) Pending() uint64 { return o.unsent.Load() }

// Began returns the sequence before the first that o could deliver, and the state of the
// stream at that time, which is nil if stream info is denied.
func (o *OrderedPush) Began() (uint64, *ordered.Stream) {
	o.queue.Lock()
	defer o.queue.Unlock()
	return o.began, o.first
}

// Before returns a state of the stream from before all deliveries, which that of Began need
// not be. It is nil if stream info is denied.
func (o *OrderedPush) Before() *ordered.Stream {
	o.queue.Lock()
	defer o.queue.Unlock()
	if o.first == nil {
		return nil
	}
	return o.before
}

// IsLive reports whether o has a consumer, as far as it knows.
func (o *OrderedPush) IsLive() bool { return o.liveFilter() != nil }

func (o *OrderedPush) liveFilter() *orderedFilter {
	o.queue.Lock()
	defer o.queue.Unlock()
	if d := o.current; d != nil && d.live && d.endErr == nil {
		return d
	}
	return nil
}

// Lost returns the first proven loss, if there has been one.
func (o *OrderedPush) Lost() ordered.Gone {
	o.queue.Lock()
	defer o.queue.Unlock()
	return o.lost
}

// Pass moves on to a sequence, up to which the stream's leader has said that it has no more
// messages for o. That answer can overtake a delivery of one that is gone by now, so the
// consumer is asked how many it has sent. If that fails, a heartbeat will do the same.
func (o *OrderedPush) Pass(ctx context.Context, sequence uint64) {
	d := o.liveFilter()
	if d == nil {
		return
	}
	info, err := o.infoOf(ctx, o.live.Load())
	o.queue.Lock()
	defer o.queue.Unlock()
	if err == nil && o.current == d {
		o.engine.Pass(info.Delivered.Consumer, info.NumPending, sequence)
		o.announceLocked()
		o.queue.WakeLocked()
	}
}

// Settle is ordered.Engine.Settle, and queues its report before it returns.
func (o *OrderedPush) Settle(counted, last uint64) {
	o.engine.Settle(counted, last)
	o.announce()
}

// queueResetLocked queues the call of onReset, or joins one that is still the newest entry.
func (o *OrderedPush) queueResetLocked(reset *ordered.Reset) {
	if o.lost == (ordered.Gone{}) && !reset.Gone.Uncertain {
		o.lost = reset.Gone
	}
	if o.onReset == nil {
		return
	}
	if last := o.lastReset; last != nil {
		switch {
		case last.Reason == ordered.ErrStreamReplaced || reset.Reason == ordered.ErrStreamReplaced:
			*last = ordered.Reset{Reason: ordered.ErrStreamReplaced}
		case last.Gone == ordered.Gone{}:
			*last = *reset
		case reset.Gone != ordered.Gone{}:
			last.Gone = ordered.Join(last.Gone, reset.Gone)
			last.Reason = o.Client.Err.SequencesGone(o.StreamName, last.Gone)
		}
		last.Next = reset.Next
		return
	}
	o.lastReset, o.lastPassed = reset, nil
	o.queue.PushCallbackLocked(func() {
		o.queue.Lock()
		if o.lastReset == reset {
			o.lastReset = nil
		}
		o.queue.Unlock()
		o.onReset(*reset)
	})
}

// markGoneLocked comes ahead of the message at next.
func (o *OrderedPush) markGoneLocked(next uint64) {
	if gone := o.engine.TakeGone(); gone != (ordered.Gone{}) {
		reset := o.engine.ReportGone(gone)
		reset.Next = next
		o.queueResetLocked(&reset)
	}
}

// markPassedLocked queues the call of onPassed, or joins one that is still the newest entry.
func (o *OrderedPush) markPassedLocked() {
	if o.onPassed == nil {
		return
	}
	passed := o.engine.Passed()
	switch {
	case passed <= o.passed:
	case o.lastPassed != nil:
		*o.lastPassed = passed
	default:
		upTo := new(passed)
		o.lastPassed = upTo
		o.queue.PushCallbackLocked(func() {
			o.queue.Lock()
			if o.lastPassed == upTo {
				o.lastPassed = nil
			}
			o.queue.Unlock()
			o.onPassed(*upTo)
		})
	}
	o.passed = passed
}

func (o *OrderedPush) markCaughtUpLocked() {
	if onCaughtUp := o.onCaughtUp; onCaughtUp != nil {
		if progress := o.engine.Progress(); progress != ordered.Behind {
			o.onCaughtUp, o.lastReset = nil, nil
			o.queue.PushCallbackLocked(func() { onCaughtUp(progress) })
		}
	}
}

// announce queues the calls for what the engine has learned without a delivery.
func (o *OrderedPush) announce() {
	o.queue.Lock()
	defer o.queue.Unlock()
	o.announceLocked()
	o.queue.WakeLocked()
}

func (o *OrderedPush) announceLocked() {
	o.markGoneLocked(o.engine.Passed() + 1)
	o.markPassedLocked()
	o.markCaughtUpLocked()
}
