package consume

import (
	"bytes"
	"context"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
)

// ticksPerStall is how often a stallMonitor wakes in the time that makes a stall.
const ticksPerStall = 4

// StallErrors makes a face's reports of messages that do not come.
type StallErrors struct {
	// Stalled describes a consumer that is paused, or else at its MaxAckPending.
	Stalled func(*api.ConsumerInfo) error
	// MaxDeliver describes so many messages that the server has given up, and some of their sequences.
	MaxDeliver func(stream, consumer string, count int, sequences []uint64) error
}

// A stallMonitor reports why a Handler or an Iterator does not get messages. Its reports go to the
// connection, as ones that are recovered from: an error handler of the reader itself may stop it.
type stallMonitor struct {
	b        *Buffer
	consumer *handle
	pin      *atomic.Pointer[string] // nil for a push consumer
	freed    atomic.Bool             // as in readerState

	// Guarded by the lock of b.
	progress  progress
	pauses    advisories
	exhausted advisories
	givenUp   givenUpMsgs
	timer     *time.Timer
	denied    bool // it may not ask about the consumer
}

// monitorStalls runs until b asks for no more. It precedes the first request.
func (b *Buffer) monitorStalls(consumer *handle, pin *atomic.Pointer[string]) {
	m := &stallMonitor{b: b, consumer: consumer, pin: pin, progress: newProgress(consumer.CachedInfo())}
	m.pauses = advisories{monitor: m, kind: "PAUSE", takeLocked: func(a *advisory) { m.progress.pause(a.PauseUntil) }}
	m.exhausted = advisories{monitor: m, kind: "MAX_DELIVERIES", group: maxDeliverGroup, takeLocked: m.addGivenUpLocked}
	b.queue.Lock()
	defer b.queue.Unlock()
	b.stalls = m
	m.timer = time.AfterFunc(m.periodLocked(), m.tick)
	context.AfterFunc(b.drainCtx, m.stop)
}

func (m *stallMonitor) periodLocked() time.Duration {
	return stallTimeOf(&m.progress.known.Config) / ticksPerStall
}

func (m *stallMonitor) stop() {
	m.b.queue.Lock()
	defer m.b.queue.Unlock()
	m.timer.Stop()
	m.unsubscribeLocked()
	m.reportGivenUpLocked()
}

// subscribeLocked follows the reader's own subscription, which so comes first under a limit on those.
func (m *stallMonitor) subscribeLocked() {
	info := m.consumer.CachedInfo()
	if m.b.drainCtx.Err() != nil {
		return
	}
	if info.Config.MaxDeliver > 0 && m.consumer.needsAcks() {
		m.exhausted.subscribeLocked(info)
	}
	if info.CanPause() {
		m.pauses.subscribeLocked(info)
	}
}

func (m *stallMonitor) unsubscribeLocked() {
	m.exhausted.unsubscribeLocked()
	m.pauses.unsubscribeLocked()
}

func (m *stallMonitor) readLocked(msgs []core.Msg) {
	if m.progress.read(msgs, time.Now) && m.freed.Load() {
		m.freed.Store(false)
	}
}

// answering precedes an answer to a delivery, since the next may follow that at once.
func (b *Buffer) answering(body []byte) {
	m := b.stalls
	if m != nil && !m.freed.Load() && (bytes.Equal(body, api.AckBody) || bytes.HasPrefix(body, api.TermBody)) {
		m.freed.Store(true)
	}
}

func (m *stallMonitor) readerLocked() readerState {
	r := readerState{busy: m.b.heldLocked().Msgs > 0, failing: m.b.aside > 0, freed: m.freed.Load()}
	if m.pin == nil {
		return r
	}
	if id := m.pin.Load(); id != nil {
		r.pin = *id
	}
	return r
}

func (m *stallMonitor) tick() {
	b := m.b
	b.queue.Lock()
	now := time.Now()
	if !now.Before(m.givenUp.nextReport) {
		m.reportGivenUpLocked()
	}
	due := !m.denied && !b.dormant && m.progress.isCheckDue(m.readerLocked(), now)
	b.queue.Unlock()
	if due {
		m.check()
	}
	b.queue.Lock()
	defer b.queue.Unlock()
	if b.drainCtx.Err() == nil {
		m.timer.Reset(m.periodLocked())
	}
}

// check leaves it to the reader to report a consumer that does not answer.
func (m *stallMonitor) check() {
	b := m.b
	info, err := m.consumer.refresh(b.drainCtx, b.js.Unreported())
	b.queue.Lock()
	defer b.queue.Unlock()
	m.denied = b.js.Conn.IsDeniedPublish(err)
	if err == nil && b.drainCtx.Err() == nil && m.progress.judge(info, m.readerLocked(), time.Now()) != notStalled {
		m.report(b.js.Stalls.Stalled(info))
	}
}

func (m *stallMonitor) report(err error) { m.b.js.Conn.Report(core.RecoveringError{Err: err}) }
