package outbound

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// Link is the Writer's view of one socket. It is never reused.
type Link struct {
	born      time.Time
	heard     atomic.Int64 // when a byte last came, as by Now
	bytesRead atomic.Int64

	// Guarded by Writer.mu.
	flusherState
	pingState
	connectLen int // a control line that the server is known to accept
}

// NewLink starts the clock of a socket that has just opened.
func NewLink() *Link { return &Link{born: time.Now()} }

// Now is the link's clock: monotonic, and cheaper to read than time.Now.
func (l *Link) Now() time.Duration { return time.Since(l.born) }

// Received records that a read has brought n bytes.
func (l *Link) Received(n int) {
	l.bytesRead.Add(int64(n))
	l.heard.Store(int64(l.Now()))
}

// LastHeard returns when a byte last came.
func (l *Link) LastHeard() time.Duration { return time.Duration(l.heard.Load()) }

// A ReadCount is how many bytes a link had brought at some time on its clock.
type ReadCount struct {
	At    time.Duration
	bytes int64
}

// ReadCount returns the count so far.
func (l *Link) ReadCount() ReadCount { return ReadCount{l.Now(), l.bytesRead.Load()} }

// BusySince reports whether bytes have come as fast as a backlog would bring them.
func (l *Link) BusySince(from ReadCount) bool {
	to := l.ReadCount()
	return to.bytes > from.bytes && float64(to.bytes-from.bytes) >= (to.At-from.At).Seconds()*backlogRate
}

// A write costs as much as encoding a hundred small messages, so the flusher
// lets busy goroutines add to a small batch first.
const (
	smallBatch = 16 << 10
	maxYields  = 4
)

// flusherState is the part of a link that its flusher shares under Writer.mu.
type flusherState struct {
	work         sync.Cond
	parked       bool // the flusher waits on work
	stopped      bool
	writing      bool
	writingSince time.Duration
	msgsTaken    uint64 // Writer.msgs at the last batch
	crowded      bool   // that batch had several messages
}

func (f *flusherState) wakeFlusherLocked() {
	if f.parked {
		f.parked = false
		f.work.Signal()
	}
}

// NextBatch waits for frames and appends them to batch, where they stay valid until
// Wrote. It returns false when the link has ended.
func (w *Writer) NextBatch(l *Link, batch [][]byte) ([][]byte, bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.queue.Unsent() == 0 && !l.stopped {
		l.parked = true
		l.work.Wait()
	}
	if l.crowded {
		w.gatherLocked()
	}
	l.crowded, l.msgsTaken = *w.config.Msgs-l.msgsTaken > 1, *w.config.Msgs
	if l.stopped {
		return nil, false
	}
	now := l.Now()
	if now >= w.confirmationDueLocked(l) {
		w.pingLocked(l, now)
	}
	batch = w.queue.Take(batch)
	l.writing, l.writingSince = true, now
	w.scheduleLocked(l, now)
	if !w.fullLocked() {
		w.wakePublishersLocked()
	}
	return batch, true
}

// gatherLocked yields for as long as that makes a small batch grow, which saves
// concurrent callers most of their writes. It never sleeps: a timer would delay them all.
func (w *Writer) gatherLocked() {
	for i, end := 0, int64(-1); i < maxYields && end != w.queue.End() && w.queue.Unsent() < smallBatch; i++ {
		end = w.queue.End()
		w.mu.Unlock()
		runtime.Gosched()
		w.mu.Lock()
	}
}

// ExtendWrite gives the rest of a batch a FlusherTimeout of its own.
func (w *Writer) ExtendWrite(l *Link) {
	w.mu.Lock()
	defer w.mu.Unlock()
	l.writingSince = l.Now()
}

// Wrote records that the socket accepted the first n bytes of the batch.
func (w *Writer) Wrote(l *Link, n int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	l.writing = false
	if w.link == l { // Close does not wait for ever on a write that hangs
		w.queue.Wrote(n)
	}
}

// Stop ends the flusher and the watchdog of l.
func (w *Writer) Stop(l *Link) {
	w.mu.Lock()
	defer w.mu.Unlock()
	l.stopped = true
	l.watchdog.Stop()
	l.wakeFlusherLocked()
}
