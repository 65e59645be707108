package hawser

import (
	"math"
	"time"

	"github.com/hawser/hawser/internal/wire"
)

// A PONG that is late while other bytes arrive is either behind a backlog, or
// its PING was discarded. A backlog keeps the link busy and has an end, so
// inbound bytes excuse a late PONG only while both hold.
const (
	// backlogRate, in bytes per second, leaves the slowest link room for pauses
	// and for the framing of TLS and WebSocket.
	backlogRate = slowestUplink / 2
	// maxBacklog is twice a server's default max_pending.
	maxBacklog = wire.DefaultMaxBody

	// The inbound rate is measured over this many LinkTimeouts.
	rateTimeouts = 2
	// While no publish and no caller depends on the PONG, a link that still
	// delivers is worth more than a new one, and gets this many LinkTimeouts.
	receiveOnlyTimeouts = 12
)

// A readCount is how many bytes a link had brought at some time on its clock.
type readCount struct {
	at    time.Duration
	bytes int64
}

func (l *link) readCount() readCount { return readCount{l.now(), l.bytesRead.Load()} }

// busySince reports whether bytes have come as fast as a backlog would bring them.
func (l *link) busySince(from readCount) bool {
	to := l.readCount()
	return to.bytes > from.bytes && float64(to.bytes-from.bytes) >= (to.at-from.at).Seconds()*backlogRate
}

// lateness follows the oldest PING once its PONG is late. It is zero before that.
type lateness struct {
	since   readCount
	checked readCount
}

// backlogCheckDue returns when the oldest PONG is late, and then each time that
// the inbound rate is to be measured.
func (o *outbound) backlogCheckDue(l *link) time.Duration {
	switch {
	case l.pings.Len() == 0:
		return never
	case l.late == lateness{}:
		oldest := &l.pings.Items()[0]
		return after(max(oldest.queued, l.lastPong), o.allowance(oldest))
	}
	return after(l.late.checked.at, o.linkTimeouts(rateTimeouts))
}

func (o *outbound) linkTimeouts(n int64) time.Duration {
	return time.Duration(min(int64(o.nc.opts.LinkTimeout), math.MaxInt64/n) * n)
}

// checkBacklog reports whether the oldest PONG may still be on its way.
func (o *outbound) checkBacklog(l *link) bool {
	now, late := l.readCount(), l.late
	if late == (lateness{}) {
		l.late = lateness{now, now}
		return true
	}
	l.late.checked = now
	if l.busySince(late.checked) {
		return now.bytes-late.since.bytes <= maxBacklog
	}
	return !o.isAwaited(l) && now.at-late.since.at < o.linkTimeouts(receiveOnlyTimeouts)
}

// isAwaited reports whether a publish is unconfirmed or a caller waits for a PONG.
func (o *outbound) isAwaited(l *link) bool {
	for _, p := range l.pings.Items() {
		if p.trip != nil {
			return true
		}
	}
	for f := range o.queue.Frames() {
		if f.IsPub {
			return true
		}
	}
	return false
}
