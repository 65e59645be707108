package consume

import (
	"cmp"
	"encoding/json"
	"time"

	"github.com/hawser/hawser/internal/wire"
)

const (
	defaultPinnedTTL = 2 * time.Minute // the server's
	// ticksPerPinnedTTL leaves a quarter of it to spare after a request that has waited for half.
	ticksPerPinnedTTL = 4
)

// keepPin renews the pin while retained messages keep the pull from asking for more. Like
// their extension, that goes on through a drain, and ends with the buffer.
func (p *pull) keepPin() {
	b := p.b
	for asked := 0; ; {
		ttl := cmp.Or(b.consumer.CachedInfo().Config.PinnedTTL, defaultPinnedTTL)
		select {
		case <-b.done:
			return
		case <-b.js.Conn.Context().Done():
			return
		case <-time.After(max(ttl/ticksPerPinnedTTL, time.Millisecond)):
		}
		b.queue.Lock()
		if b.retained.Msgs > 0 && p.account.asked == asked && (p.account.isSettled() || p.over) {
			p.renewPinLocked()
		}
		asked = p.account.asked
		b.queue.Unlock()
	}
}

// renewPinLocked sends a request that no message fits, and that has expired before it is served.
// The server renews the pin as it reads it. Its number is 0, so its status counts as stale.
func (p *pull) renewPinLocked() {
	id := p.pin.Load()
	if id == nil {
		return
	}
	body, _ := json.Marshal(nextRequest{Batch: 1, MaxBytes: 1, Expires: time.Nanosecond, PinID: *id, Priority: p.effective.Priority})
	_ = p.b.js.Conn.Send(wire.Pub{Subject: p.subject, Reply: p.inbox + "0", Data: body}) // the connection reports a lost link
}
