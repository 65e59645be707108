package hawsertest

import (
	"net"
	"time"

	"github.com/hawser/hawser/internal/fifo"
)

const (
	readSize  = 32 << 10
	unlimited = -1

	// A throttled pipe writes in steps of this long, and makes up for as much
	// when its timer is late.
	throttleStep = 10 * time.Millisecond

	// linger is how long the receiver of a CutAfter has to see its EOF and hang
	// up, before its socket is closed regardless.
	linger = 2 * time.Second
)

// A pipe carries one direction of a link, on a goroutine of its own.
type pipe struct {
	*link
	way      Direction
	src, dst *net.TCPConn
	reverse  *pipe
	changed  chan struct{} // says that the faults may have changed

	// Owned by the goroutine.
	delayed      fifo.Queue[chunk]
	delayedBytes int
	scanner      frameScanner
	held         []byte // the start of a frame that is to be shown whole

	// Guarded by Proxy.mu.
	stalled     bool
	swallowing  bool
	allowance   int       // bytes until the cut, or unlimited
	due         time.Time // when the throttle lets the next write go
	readEnded   bool
	writeClosed bool
	writeFailed bool
}

func newPipe(l *link, way Direction, src, dst *net.TCPConn) *pipe {
	return &pipe{link: l, way: way, src: src, dst: dst, changed: make(chan struct{}, 1), allowance: unlimited}
}

func (p *pipe) run() {
	buf := make([]byte, readSize)
	for {
		c := p.receive(buf)
		p.proxy.mu.Lock()
		p.awaitResume()
		p.proxy.mu.Unlock()
		p.relay(c.data)
		if c.err != nil {
			break
		}
	}
	p.forward(p.held)

	p.proxy.mu.Lock()
	defer p.proxy.mu.Unlock()
	if !p.swallowing {
		p.closeWrite()
	}
	p.readEnded = true
	p.closeIfSpent()
}

// relay passes data on. While someone is watching, it goes frame by frame;
// otherwise the scanner merely keeps its place for a later watcher.
func (p *pipe) relay(data []byte) {
	for len(data) > 0 {
		if p.held == nil && !p.proxy.watching(p) {
			p.scanner.skip(data)
			p.forward(data)
			return
		}
		fromStart := p.held != nil || p.scanner.betweenFrames()
		n := p.scanner.scan(data)
		if fromStart {
			p.hold(data[:n])
		} else {
			p.forward(data[:n])
		}
		data = data[n:]
	}
}

// hold gathers the pieces of a frame until its fate can be decided.
func (p *pipe) hold(piece []byte) {
	p.held = append(p.held, piece...)
	if !p.scanner.lost && !p.scanner.betweenFrames() {
		return
	}
	if p.scanner.lost || p.proxy.keeps(p, decodeFrame(p.held)) {
		p.forward(p.held)
	}
	p.held = nil
}

// forward writes as much of data as the faults let through.
func (p *pipe) forward(data []byte) {
	p.proxy.mu.Lock()
	defer p.proxy.mu.Unlock()
	for len(data) > 0 {
		n := p.admit(len(data))
		if n == 0 {
			return
		}
		p.proxy.mu.Unlock()
		_, err := p.dst.Write(data[:n])
		p.proxy.mu.Lock()
		data = data[n:]

		if p.allowance == 0 {
			p.cut()
		} else if err != nil {
			p.writeFailed = true
			p.closeIfSpent()
		}
	}
}

// The methods below need Proxy.mu. Those that wait let go of it meanwhile.

// admit waits until some of n bytes may be written, and returns how many. Zero
// means that they are to be discarded.
func (p *pipe) admit(n int) int {
	for {
		p.awaitResume()
		if p.closed || p.swallowing || p.writeClosed || p.writeFailed {
			return 0
		}
		wait := time.Until(p.due)
		if wait <= 0 {
			break
		}
		p.awaitChange(time.After(wait))
	}
	if rate := p.proxy.rules[p.way].bytesPerSecond; rate > 0 {
		n = min(n, max(1, rate/int(time.Second/throttleStep)))
		credit := min(time.Since(p.due), throttleStep)
		p.due = time.Now().Add(time.Duration(n)*time.Second/time.Duration(rate) - credit)
	}
	if p.allowance != unlimited {
		n = min(n, p.allowance)
		p.allowance -= n
	}
	return n
}

func (p *pipe) awaitResume() {
	for p.stalled && !p.closed {
		p.awaitChange(nil)
	}
}

func (p *pipe) awaitChange(timeout <-chan time.Time) {
	p.proxy.mu.Unlock()
	defer p.proxy.mu.Lock()
	select {
	case <-p.changed:
	case <-timeout:
	}
}

func (p *pipe) wake() {
	select {
	case p.changed <- struct{}{}:
	default:
	}
}

func (p *pipe) swallow() {
	p.swallowing, p.stalled = true, false
	p.wake()
}

func (p *pipe) closeWrite() {
	p.writeClosed = true
	_ = p.dst.CloseWrite() // fails only if the receiver is gone
}

// cut ends the link without losing what p has written. To close a socket that
// has unread input would reset it, and discard output that is still queued.
func (p *pipe) cut() {
	p.src.Close()
	p.closeWrite()
	p.swallow()
	p.reverse.swallow()
	time.AfterFunc(linger, func() { p.dst.Close() })
}

// spent reports whether p's sender is done, or is writing to a receiver that it
// knows to be gone. A swallowing pipe reads all that its sender writes.
func (p *pipe) spent() bool {
	return p.readEnded || p.writeFailed && p.reverse.writeClosed && !p.swallowing
}
