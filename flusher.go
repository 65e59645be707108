package hawser

import (
	"math"
	"net"
	"runtime"
	"sync"
	"time"
)

// A write costs as much as encoding a hundred small messages, so the flusher
// lets busy goroutines add to a small batch first.
const (
	smallBatch = 16 << 10
	maxYields  = 4
)

// flusherState is the part of a link that its flusher shares under outbound.mu.
type flusherState struct {
	work         sync.Cond
	parked       bool // the flusher waits on work
	stopped      bool
	writing      bool
	writingSince time.Duration
	msgsTaken    uint64 // outbound.msgs at the last batch
	crowded      bool   // that batch had several messages
}

func (f *flusherState) wakeFlusher() {
	if f.parked {
		f.parked = false
		f.work.Signal()
	}
}

// flusher writes the queue to one link. Whatever gathers during a write makes
// up the next, so the load sets the size of a batch.
func (nc *Conn) flusher(l *link) {
	defer close(l.flushed)
	o, w := &nc.out, &batchWriter{out: &nc.out, link: l, slice: math.MaxInt}
	if limit := nc.opts.FlusherTimeout; limit > 0 {
		w.slice = int(min(max(limit.Seconds(), 1)*slowestUplink, math.MaxInt32))
	}
	var batch [][]byte
	for {
		var ok bool
		if batch, ok = o.nextBatch(l, batch[:0]); !ok {
			return
		}
		n, err := w.write(batch)
		clear(batch)
		o.wrote(l, n)
		if err != nil {
			l.failWrite(err)
			return
		}
	}
}

// batchWriter writes a batch in slices, each with a FlusherTimeout of its own,
// so that a large message on a slow link does not time out on every link.
type batchWriter struct {
	out     *outbound
	link    *link
	slice   int
	parts   [][]byte
	buffers net.Buffers // a field, since WriteTo would make a variable escape
}

func (w *batchWriter) write(batch [][]byte) (written int64, err error) {
	for len(batch) > 0 && err == nil {
		if written > 0 {
			w.out.mu.Lock()
			w.link.writingSince = w.link.now()
			w.out.mu.Unlock()
		}
		w.parts = w.parts[:0]
		for room := w.slice; room > 0 && len(batch) > 0; {
			n := min(room, len(batch[0]))
			w.parts, room = append(w.parts, batch[0][:n]), room-n
			if batch[0] = batch[0][n:]; len(batch[0]) == 0 {
				batch = batch[1:]
			}
		}
		var n int64
		w.buffers = w.parts
		n, err = w.buffers.WriteTo(w.link.conn)
		written += n
	}
	return written, err
}

// nextBatch waits for frames. It returns false when the link has ended.
func (o *outbound) nextBatch(l *link, batch [][]byte) ([][]byte, bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for o.queue.Unsent() == 0 && !l.stopped {
		l.parked = true
		l.work.Wait()
	}
	if l.crowded {
		o.gather()
	}
	l.crowded, l.msgsTaken = o.msgs-l.msgsTaken > 1, o.msgs
	if l.stopped {
		return nil, false
	}
	now := l.now()
	if now >= o.confirmationDue(l) {
		o.ping(l, now)
	}
	batch = o.queue.Take(batch)
	l.writing, l.writingSince = true, now
	o.schedule(l, now)
	if !o.full() {
		o.wakePublishers()
	}
	return batch, true
}

// gather yields for as long as that makes a small batch grow. It never sleeps.
func (o *outbound) gather() {
	for i, end := 0, int64(-1); i < maxYields && end != o.queue.End() && o.queue.Unsent() < smallBatch; i++ {
		end = o.queue.End()
		o.mu.Unlock()
		runtime.Gosched()
		o.mu.Lock()
	}
}

func (o *outbound) wrote(l *link, n int64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	l.writing = false
	if o.link == l { // Close does not wait for ever on a write that hangs
		o.queue.Wrote(n)
	}
}

// stop ends the flusher and the watchdog of l.
func (o *outbound) stop(l *link) {
	o.mu.Lock()
	defer o.mu.Unlock()
	l.stopped = true
	l.watchdog.Stop()
	l.wakeFlusher()
}
