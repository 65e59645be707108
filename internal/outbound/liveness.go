package outbound

import (
	"math"
	"os"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/wait"
	"github.com/hawser/hawser/internal/wire"
)

// startWatchdogLocked starts the bookkeeping for a new link.
func (w *Writer) startWatchdogLocked(l *Link, fail func(error)) {
	l.pinged, l.pingBy = w.queue.End(), w.queue.End()+w.pingSpacing()
	l.lapFrom, l.periodicAt = w.queue.End(), wait.Never
	if interval := w.config.PingInterval; interval > 0 {
		l.periodicAt = wait.Later(l.Now(), interval)
	}
	l.wakeAt, l.leastRTT = wait.Never, l.Now()
	l.watchdog = time.AfterFunc(wait.Never, func() {
		if err := w.checkLink(l); err != nil {
			fail(err)
		}
	})
}

// scheduleLocked makes the watchdog wake by the next deadline. Deadlines mostly move
// away, so the timer is seldom touched, and wakes early instead.
func (w *Writer) scheduleLocked(l *Link, now time.Duration) {
	next := min(w.confirmationDueLocked(l), w.probeDueLocked(l), w.staleAtLocked(l), w.backlogCheckDueLocked(l), w.writeDeadlineLocked(l), l.periodicAt)
	if next < l.wakeAt && !l.stopped {
		l.wakeAt = next
		l.watchdog.Reset(next - now)
	}
}

// checkLink does what is due on l, and returns an error if l is to be given up.
func (w *Writer) checkLink(l *Link) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if l.stopped {
		return nil
	}
	now := l.Now()
	periodic := now >= l.periodicAt
	switch {
	case now >= w.staleAtLocked(l),
		now >= w.backlogCheckDueLocked(l) && !w.checkBacklogLocked(l),
		periodic && w.config.MaxPingsOut >= 0 && l.unanswered >= w.config.MaxPingsOut && !l.BusySince(l.lastPeriodic):
		return core.ErrStaleConnection
	case now >= w.writeDeadlineLocked(l):
		return os.ErrDeadlineExceeded
	case periodic:
		l.unanswered++
		l.periodicAt, l.lastPeriodic = wait.Later(now, w.config.PingInterval), l.ReadCount()
	}
	if periodic || now >= min(w.confirmationDueLocked(l), w.probeDueLocked(l)) {
		w.pingLocked(l, now)
	}
	l.wakeAt = wait.Never
	w.scheduleLocked(l, now)
	return nil
}

func (w *Writer) confirmationDueLocked(l *Link) time.Duration {
	if w.queue.End() == l.pinged {
		return wait.Never
	}
	return l.lastPing + confirmEvery
}

func (w *Writer) probeDueLocked(l *Link) time.Duration {
	if l.pings.Len() > 0 || w.config.PingInterval <= 0 {
		return wait.Never
	}
	return wait.Later(wait.Later(l.LastHeard(), w.config.LinkTimeout), w.config.LinkTimeout)
}

// staleAtLocked counts from the last inbound byte, because a PONG can be stuck behind
// a long backlog. A successful write proves nothing: the kernel accepts bytes
// for a dead peer.
func (w *Writer) staleAtLocked(l *Link) time.Duration {
	if l.pings.Len() == 0 {
		return wait.Never
	}
	oldest := &l.pings.Items()[0]
	return wait.Later(max(oldest.queued, l.LastHeard()), w.pongTimeout(oldest))
}

// pongTimeout is how long the server may take to receive and answer p.
func (w *Writer) pongTimeout(p *ping) time.Duration {
	return max(w.config.LinkTimeout, uploadTime(p.ahead)+w.config.LinkTimeout/5)
}

func uploadTime(bytes int64) time.Duration {
	return time.Duration(bytes) * (time.Second / SlowestUplink)
}

func (w *Writer) writeDeadlineLocked(l *Link) time.Duration {
	if !l.writing || w.config.FlusherTimeout <= 0 {
		return wait.Never
	}
	return wait.Later(l.writingSince, w.config.FlusherTimeout)
}

// A PONG that is late while other bytes arrive is either behind a backlog, or
// its PING was discarded. A backlog keeps the link busy and has an end, so
// inbound bytes excuse a late PONG only while both hold.
const (
	// backlogRate, in bytes per second, leaves the slowest link room for pauses
	// and for the framing of TLS and WebSocket.
	backlogRate = SlowestUplink / 2
	// maxBacklog is twice a server's default max_pending.
	maxBacklog = wire.DefaultMaxBody

	// The inbound rate is measured over this many LinkTimeouts.
	rateTimeouts = 2
	// While no publish and no caller depends on the PONG, a link that still
	// delivers is worth more than a new one, and gets this many LinkTimeouts.
	receiveOnlyTimeouts = 12
)

// lateness follows the oldest PING once its PONG is late. It is zero before that.
type lateness struct {
	since   ReadCount
	checked ReadCount
}

// backlogCheckDueLocked returns when the oldest PONG is late, and then each time that
// the inbound rate is to be measured.
func (w *Writer) backlogCheckDueLocked(l *Link) time.Duration {
	switch {
	case l.pings.Len() == 0:
		return wait.Never
	case l.late == lateness{}:
		oldest := &l.pings.Items()[0]
		return wait.Later(max(oldest.queued, l.lastPong), w.pongTimeout(oldest))
	}
	return wait.Later(l.late.checked.At, w.linkTimeouts(rateTimeouts))
}

func (w *Writer) linkTimeouts(n int64) time.Duration {
	return time.Duration(min(int64(w.config.LinkTimeout), math.MaxInt64/n) * n)
}

// checkBacklogLocked reports whether the oldest PONG may still be on its way.
func (w *Writer) checkBacklogLocked(l *Link) bool {
	now, late := l.ReadCount(), l.late
	if late == (lateness{}) {
		l.late = lateness{now, now}
		return true
	}
	l.late.checked = now
	if l.BusySince(late.checked) {
		return now.bytes-late.since.bytes <= maxBacklog
	}
	return !w.isAwaitedLocked(l) && now.At-late.since.At < w.linkTimeouts(receiveOnlyTimeouts)
}

// isAwaitedLocked reports whether a publish is unconfirmed or a caller waits for a PONG.
func (w *Writer) isAwaitedLocked(l *Link) bool {
	for _, p := range l.pings.Items() {
		if p.trip != nil {
			return true
		}
	}
	for f := range w.queue.Frames() {
		if f.IsPub {
			return true
		}
	}
	return false
}
