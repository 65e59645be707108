package hawser

import (
	"os"
	"time"

	"github.com/hawser/hawser/internal/fifo"
	"github.com/hawser/hawser/internal/wire"
)

const (
	// confirmEvery is the least time between PINGs that only confirm publishes.
	confirmEvery = 100 * time.Millisecond
	// slowestUplink, in bytes per second, is never taken for a dead link.
	slowestUplink = 32 << 10

	// A link that has just confirmed fastBytes within confirmEvery is trusted to
	// stay fastFactor times as fast as the slowest. That spares it most PINGs,
	// whose PONGs would cost a server at full load a tenth of its rate.
	fastBytes  = 8 << 20
	fastFactor = 4
)

// A ping is a PING whose PONG is owed. PONGs carry no id and come in order.
type ping struct {
	end    int64 // the queue position that its PONG confirms
	ahead  int64 // bytes since the PING before, for which it is allowed time
	queued time.Duration
	trip   *roundTrip // nil unless someone waits for it

	sub       *route // whose SUB lies between the PING before and this one; there is at most one
	separator bool   // it is there only to keep two SUBs apart
}

// pingState is the part of a link that tracks PINGs, under outbound.mu. Times
// are on the link's clock.
type pingState struct {
	pings      fifo.Queue[ping]
	pinged     int64 // the position behind the newest PING
	pingBy     int64 // no frame may reach past this position without a PING before it
	lastPing   time.Duration
	periodicAt time.Duration
	unanswered int  // periodic PINGs since the last PONG
	proven     bool // the link has carried a round trip since its handshake

	unpingedSub  *route        // whose SUB follows the newest PING
	leastRTT     time.Duration // at first, all that the handshake took
	lastPong     time.Duration
	late         lateness
	lastPeriodic readCount

	lapFrom   int64 // the confirmed position from which the next fastBytes count
	lapSince  time.Duration
	fastUntil time.Duration

	watchdog *time.Timer
	wakeAt   time.Duration
}

// watch starts the bookkeeping for a new link. It needs o.mu.
func (o *outbound) watch(l *link) {
	l.pinged, l.pingBy = o.queue.End(), o.queue.End()+o.pingSpacing()
	l.lapFrom, l.periodicAt = o.queue.End(), never
	if interval := o.nc.opts.PingInterval; interval > 0 {
		l.periodicAt = after(l.now(), interval)
	}
	l.wakeAt, l.leastRTT = never, l.now()
	l.watchdog = time.AfterFunc(never, func() {
		if err := o.inspect(l); err != nil {
			l.fail(err)
		}
	})
}

// pingSpacing is what the slowest uplink carries in most of a LinkTimeout. With
// a PING that often, even a slow link is never silent for a whole one.
func (o *outbound) pingSpacing() int64 {
	return int64(min(max(0.8*o.nc.opts.LinkTimeout.Seconds()*slowestUplink, 4<<10), maxUnsent))
}

// ping queues a PING and returns its record, which is valid under this hold of o.mu.
func (o *outbound) ping(l *link, now time.Duration) *ping {
	ahead := o.queue.End() - l.pinged
	if o.queue.End() <= l.pingBy {
		ahead = min(ahead, o.pingSpacing()) // a fast link gets no more time for its wider gap
	}
	copy(o.queue.Extend(len(wire.Ping))[:len(wire.Ping)], wire.Ping)
	l.pinged, l.lastPing = o.queue.End(), now
	l.pingBy = l.pinged + o.pingSpacing()
	l.pings.Push(ping{end: l.pinged, ahead: ahead, queued: now, sub: l.unpingedSub})
	l.unpingedSub = nil
	l.wakeFlusher()
	o.schedule(l, now)
	return &l.pings.Items()[l.pings.Len()-1]
}

// pingAhead runs before a frame that would end past pingBy. Even a lone large
// frame gets a PING in front, so that a link that is already dead does not
// enjoy the extra time that such a frame is allowed.
func (o *outbound) pingAhead(l *link, frameEnd int64) {
	now, widest := l.now(), l.pinged+min(fastFactor*o.pingSpacing(), maxUnsent)
	switch {
	case now < l.fastUntil && frameEnd <= widest:
		l.pingBy = widest
	case o.queue.End() > l.pinged || l.pings.Len() == 0:
		o.ping(l, now)
	}
}

// clock notes how fast the link confirms.
func (p *pingState) clock(confirmed int64, now time.Duration) {
	if confirmed-p.lapFrom < fastBytes {
		return
	}
	if now-p.lapSince <= confirmEvery {
		p.fastUntil = now + confirmEvery
	}
	p.lapFrom, p.lapSince = confirmed, now
}

// pong confirms everything up to the oldest PING.
func (o *outbound) pong(l *link) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.link != l || l.pings.Len() == 0 || l.pings.Items()[0].end > o.queue.Taken() {
		return // nobody asked for it
	}
	p, now := l.pings.Pop(), l.now()
	o.queue.Confirm(p.end)
	l.clock(p.end, now)
	o.rtt, l.unanswered, l.lastPong, l.late = now-p.queued, 0, now, lateness{}
	l.leastRTT = min(l.leastRTT, o.rtt)
	l.proven = l.proven || !p.separator // the rest of the replay may still end the link
	p.trip.finish(o.nc, nil)
	o.schedule(l, now)
	if !o.full() {
		o.wakePublishers()
	}
}

// answerPing queues a PONG, unless a peer that never reads has piled them up.
func (o *outbound) answerPing(l *link) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.link == l && o.queue.Retained()-o.nc.opts.ReconnectBufSize < 2*maxRetained {
		o.appendRaw([]byte(wire.Pong))
	}
}

func (o *outbound) confirmationDue(l *link) time.Duration {
	if o.queue.End() == l.pinged {
		return never
	}
	return l.lastPing + confirmEvery
}

func (o *outbound) probeDue(l *link) time.Duration {
	if l.pings.Len() > 0 || o.nc.opts.PingInterval <= 0 {
		return never
	}
	return after(after(l.lastHeard(), o.nc.opts.LinkTimeout), o.nc.opts.LinkTimeout)
}

// staleAt counts from the last inbound byte, because a PONG can be stuck behind
// a long backlog. A successful write proves nothing: the kernel accepts bytes
// for a dead peer.
func (o *outbound) staleAt(l *link) time.Duration {
	if l.pings.Len() == 0 {
		return never
	}
	oldest := &l.pings.Items()[0]
	return after(max(oldest.queued, l.lastHeard()), o.allowance(oldest))
}

// allowance is how long the server may take to receive and answer p.
func (o *outbound) allowance(p *ping) time.Duration {
	timeout, upload := o.nc.opts.LinkTimeout, time.Duration(p.ahead)*(time.Second/slowestUplink)
	return max(timeout, upload+timeout/5)
}

func (o *outbound) writeDeadline(l *link) time.Duration {
	if !l.writing || o.nc.opts.FlusherTimeout <= 0 {
		return never
	}
	return after(l.writingSince, o.nc.opts.FlusherTimeout)
}

// schedule makes the watchdog wake by the next deadline. Deadlines mostly move
// away, so the timer is seldom touched, and wakes early instead.
func (o *outbound) schedule(l *link, now time.Duration) {
	next := min(o.confirmationDue(l), o.probeDue(l), o.staleAt(l), o.backlogCheckDue(l), o.writeDeadline(l), l.periodicAt)
	if next < l.wakeAt && !l.stopped {
		l.wakeAt = next
		l.watchdog.Reset(next - now)
	}
}

// inspect does what is due on l, and returns an error if l is to be given up.
func (o *outbound) inspect(l *link) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if l.stopped {
		return nil
	}
	now := l.now()
	periodic := now >= l.periodicAt
	switch {
	case now >= o.staleAt(l),
		now >= o.backlogCheckDue(l) && !o.checkBacklog(l),
		periodic && l.unanswered >= o.nc.opts.MaxPingsOut && !l.busySince(l.lastPeriodic):
		return ErrStaleConnection
	case now >= o.writeDeadline(l):
		return l.transportError("write", os.ErrDeadlineExceeded)
	case periodic:
		l.unanswered++
		l.periodicAt, l.lastPeriodic = after(now, o.nc.opts.PingInterval), l.readCount()
	}
	if periodic || now >= min(o.confirmationDue(l), o.probeDue(l)) {
		o.ping(l, now)
	}
	l.wakeAt = never
	o.schedule(l, now)
	return nil
}
