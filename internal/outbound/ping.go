package outbound

import (
	"time"

	"github.com/hawser/hawser/internal/fifo"
	"github.com/hawser/hawser/internal/outq"
	"github.com/hawser/hawser/internal/wire"
)

const (
	// confirmEvery is the least time between PINGs that only confirm publishes.
	confirmEvery = 100 * time.Millisecond
	// SlowestUplink is the least rate, in bytes per second, that is never taken for a dead link.
	SlowestUplink = 32 << 10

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
	trip   *RoundTrip // nil unless someone waits for it

	sub       uint64 // the sid of the one SUB between the PING before and this one, or 0
	separator bool   // it is there only to keep two SUBs apart
}

// pingState is the part of a link that tracks PINGs, under Writer.mu. Times
// are on the link's clock.
type pingState struct {
	pings      fifo.Queue[ping]
	pinged     int64 // the position after the newest PING
	pingBy     int64 // no frame may reach past this position without a PING before it
	lastPing   time.Duration
	periodicAt time.Duration
	unanswered int  // periodic PINGs since the last PONG
	proven     bool // the link has carried a round trip since its handshake

	unpingedSub  uint64        // the sid of the SUB that follows the newest PING, or 0
	leastRTT     time.Duration // at first, all that the handshake took
	lastPong     time.Duration
	late         lateness
	lastPeriodic ReadCount

	lapFrom   int64 // the confirmed position from which the next fastBytes count
	lapSince  time.Duration
	fastUntil time.Duration

	watchdog *time.Timer
	wakeAt   time.Duration
}

// pingSpacing is what the slowest uplink carries in most of a LinkTimeout. With
// a PING that often, even a slow link is never silent for a whole one.
func (w *Writer) pingSpacing() int64 {
	return int64(min(max(0.8*w.config.LinkTimeout.Seconds()*SlowestUplink, 4<<10), maxUnsent))
}

// pingLocked queues a PING and returns its record, which is valid under this hold of w.mu.
func (w *Writer) pingLocked(l *Link, now time.Duration) *ping {
	ahead := w.queue.End() - l.pinged
	if w.queue.End() <= l.pingBy {
		ahead = min(ahead, w.pingSpacing()) // a fast link gets no more time for its wider gap
	}
	copy(w.queue.Extend(len(wire.Ping))[:len(wire.Ping)], wire.Ping)
	l.pinged, l.lastPing = w.queue.End(), now
	l.pingBy = l.pinged + w.pingSpacing()
	l.pings.Push(ping{end: l.pinged, ahead: ahead, queued: now, sub: l.unpingedSub})
	l.unpingedSub = 0
	l.wakeFlusherLocked()
	w.scheduleLocked(l, now)
	return &l.pings.Items()[l.pings.Len()-1]
}

// pingAheadLocked runs before a frame that would end past pingBy. Even a lone large
// frame gets a PING in front, so that a link that is already dead does not
// enjoy the extra time that such a frame is allowed.
func (w *Writer) pingAheadLocked(l *Link, frameEnd int64) {
	now, widest := l.Now(), l.pinged+min(fastFactor*w.pingSpacing(), maxUnsent)
	switch {
	case now < l.fastUntil && frameEnd <= widest:
		l.pingBy = widest
	case w.queue.End() > l.pinged || l.pings.Len() == 0:
		w.pingLocked(l, now)
	}
}

// noteSpeedLocked records how fast the link confirms.
func (p *pingState) noteSpeedLocked(confirmed int64, now time.Duration) {
	if confirmed-p.lapFrom < fastBytes {
		return
	}
	if now-p.lapSince <= confirmEvery {
		p.fastUntil = now + confirmEvery
	}
	p.lapFrom, p.lapSince = confirmed, now
}

// Pong confirms everything up to the oldest PING.
func (w *Writer) Pong(l *Link) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.link != l || l.pings.Len() == 0 || l.pings.Items()[0].end > w.queue.Taken() {
		return // nobody asked for it
	}
	p, now := l.pings.Pop(), l.Now()
	w.queue.Confirm(p.end)
	l.noteSpeedLocked(p.end, now)
	w.rtt, l.lastPong = now-p.queued, now
	l.unanswered, l.late = 0, lateness{}
	l.leastRTT = min(l.leastRTT, w.rtt)
	l.proven = l.proven || !p.separator // the rest of the replay may still end the link
	p.trip.finishLocked(w, nil)
	w.scheduleLocked(l, now)
	if !w.fullLocked() {
		w.wakePublishersLocked()
	}
}

// AnswerPing queues a PONG, unless a peer that never reads has piled them up.
func (w *Writer) AnswerPing(l *Link) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.link == l && w.queue.Retained()-w.config.ReconnectBufSize < 2*maxRetained {
		w.appendRawLocked([]byte(wire.Pong))
	}
}

// LeastRTT returns the quickest round trip on l.
func (w *Writer) LeastRTT(l *Link) time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	return l.leastRTT
}

// Proven reports whether l has taken what was replayed on it.
func (w *Writer) Proven(l *Link) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return l.proven
}

// A RoundTrip is the wait for one PONG, shared by all who need it.
type RoundTrip struct {
	done chan struct{}
	err  error    // set before done is closed
	then []func() // run afterwards, whatever the outcome
}

// Done is closed when the PONG has come, or its link has ended.
func (t *RoundTrip) Done() <-chan struct{} { return t.done }

// Err returns nil if the PONG came. It is valid once Done is closed.
func (t *RoundTrip) Err() error { return t.err }

// finishLocked does nothing on nil.
func (t *RoundTrip) finishLocked(w *Writer, err error) {
	if t == nil {
		return
	}
	t.err = err
	close(t.done)
	for _, f := range t.then {
		w.config.Go(f)
	}
}

// RoundTrip returns the wait for a PONG that covers all that is queued now. In
// an outage that PONG comes on the next link.
func (w *Writer) RoundTrip() *RoundTrip {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.roundTripLocked()
}

func (w *Writer) roundTripLocked() *RoundTrip {
	slot := &w.parked
	if l := w.link; l != nil {
		if n := l.pings.Len(); n > 0 && l.pinged == w.queue.End() && w.queue.Unsent() > 0 {
			slot = &l.pings.Items()[n-1].trip
		} else {
			slot = &w.pingLocked(l, l.Now()).trip
		}
	}
	if *slot == nil {
		*slot = &RoundTrip{done: make(chan struct{})}
	}
	return *slot
}

// RoundTripOn is RoundTrip, or nil if l is no longer the link.
func (w *Writer) RoundTripOn(l *Link) *RoundTrip {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.link != l {
		return nil
	}
	return w.roundTripLocked()
}

// Confirmation is RoundTrip, or nil if no publish waits for one.
func (w *Writer) Confirmation() *RoundTrip {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.link != nil && w.queue.Retained() > 0 {
		return w.roundTripLocked()
	}
	for f := range w.queue.Frames() {
		if f.Mark != outq.Request { // not worth waiting out an outage for
			return w.roundTripLocked()
		}
	}
	return nil
}

// Backlog is RoundTrip on the present link, or nil in an outage. A server is silent
// while a large message is on its way to it, which may take as long as upload.
func (w *Writer) Backlog() (trip *RoundTrip, l *Link, upload time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.link == nil {
		return nil, nil, 0
	}
	upload = uploadTime(int64(min(w.queue.Retained(), w.limits.payload)))
	return w.roundTripLocked(), w.link, upload
}

// AfterInbound runs f on a worker once the server has acted on all that is
// queued now and its earlier messages have been handed over, or there is no
// link that could bring any.
func (w *Writer) AfterInbound(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.link == nil {
		w.config.Go(f)
		return
	}
	trip := w.roundTripLocked()
	trip.then = append(trip.then, f)
}
