package hawser

import (
	"net"
	"sync"
	"time"
)

// flusherState is the part of a link that its flusher shares under outbound.mu.
type flusherState struct {
	work         sync.Cond
	parked       bool // the flusher waits on work
	stopped      bool
	writing      bool
	writingSince time.Duration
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
	var (
		o       = &nc.out
		batch   [][]byte
		buffers net.Buffers // declared once, since WriteTo makes it escape
	)
	for {
		var ok bool
		if batch, ok = o.nextBatch(l, batch[:0]); !ok {
			return
		}
		buffers = batch
		n, err := buffers.WriteTo(l.conn)
		o.wrote(l, n)
		if err != nil {
			l.failWrite(err)
			return
		}
	}
}

// nextBatch waits for frames. It returns false when the link has ended.
func (o *outbound) nextBatch(l *link, batch [][]byte) ([][]byte, bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for o.queue.Unsent() == 0 && !l.stopped {
		l.parked = true
		l.work.Wait()
	}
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
