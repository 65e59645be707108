package publish

import (
	"time"

	"github.com/hawser/hawser/internal/core"
)

const (
	// A Bulk that makes no progress is looked at each tick. A tick lasts for minTick and a
	// round trip to the stream, so time without a link, or behind a backlog, does not count.
	minTick      = 250 * time.Millisecond
	ticksPerEnd  = 4  // between requests to end a run
	ticksForAcks = 20 // until single acks are given up
	ticksInAll   = 60 // until all is, which is longer than an election

	// maxDistance bounds what a slow answer adds to the waits, since it may be an exception.
	maxDistance = time.Second
	// minLinger is how long the latest message waits for another on a near link.
	minLinger = 25 * time.Millisecond
)

// lingerLocked makes the latest message due unless another follows soon. The further the
// stream is, the more it costs to end a batch and begin the next.
func (b *Bulk) lingerLocked() {
	if b.lingerTo == 0 {
		b.lingerTo = b.tail
		b.linger.Reset(minLinger + min(b.answerTime, maxDistance)/4)
	}
}

func (b *Bulk) endLinger() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.dueTo, b.lingerTo = max(b.dueTo, b.lingerTo), 0
	b.sendLocked()
}

// watch runs while there are entries, and acts when they stand still.
func (b *Bulk) watch(seen uint64) {
	for stalled, watched := 0, true; watched; {
		b.awaitTick(seen)
		b.mu.Lock()
		if b.progress == seen {
			stalled++
			b.silent++
			b.onStallLocked(stalled)
		} else {
			stalled = 0
		}
		seen = b.progress // what has just been given up is no sign of life
		b.watched = b.head < b.tail || b.state != idle && b.ctx.Err() == nil && b.js.Conn.Context().Err() == nil
		watched = b.watched
		b.mu.Unlock()
	}
}

// awaitTick spares the round trip if there is progress.
func (b *Bulk) awaitTick(seen uint64) {
	rtt := b.js.Conn.Link().RTT
	b.mu.Lock()
	beyondLink := min(max(b.answerTime-rtt, 0), maxDistance) // as over a leaf node or a gateway
	b.mu.Unlock()
	_ = b.js.Sleep(b.ctx, minTick+beyondLink) // both fail only once all has been given up
	b.mu.Lock()
	stalled := b.progress == seen && b.head < b.tail
	b.mu.Unlock()
	if stalled {
		_ = b.js.Conn.RoundTrip(b.ctx)
	}
}

// onStallLocked follows so many ticks without progress. The first silent tick may have
// begun before the latest reply, so only the second proves that a round trip has passed.
func (b *Bulk) onStallLocked(ticks int) {
	b.dueTo = b.tail // or a trickle would wait for a whole flow
	relinked := b.link != b.js.Conn.Reconnects()
	switch {
	case b.head == b.tail:
		b.state = idle
	case ticks >= ticksInAll:
		b.giveUpLocked(b.js.Err.NoStreamResponse)
	case b.state < opening:
		if b.denials == nil || b.silent > 1 {
			b.state = idle
		}
	case b.fast && b.failure != nil:
		if b.silent > 1 {
			b.closeRunLocked(b.head, b.failure)
		}
	case b.fast:
		if relinked || b.silent%ticksPerEnd == 0 || b.broken && b.silent == 2 {
			b.endRunLocked()
		}
	case relinked && b.silent > 1:
		b.closeRunLocked(b.head, core.ErrDisconnected)
	case b.silent >= ticksForAcks:
		b.closeRunLocked(b.head, b.js.Err.AsyncPublishTimeout)
	}
	b.sendLocked()
}
