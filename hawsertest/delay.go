package hawsertest

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"time"
)

// maxDelayed is how much one direction of a connection holds before it stops reading.
const maxDelayed = 16 << 20

// A chunk is the result of one read, which waits for the delay to pass.
type chunk struct {
	data    []byte
	err     error
	arrived time.Time
}

// Delay holds back everything sent in the given direction for d, a close
// included, on present and future connections. With Both, a round trip takes
// twice d. Unlike [Proxy.Throttle] it does not limit the rate, as long as at most
// 16 MiB are on their way. A cut loses what is on its way.
//
// Zero ends the delay. It panics if d is negative.
func (p *Proxy) Delay(dir Direction, d time.Duration) {
	if d < 0 {
		panic(fmt.Sprintf("hawsertest: Delay was given the negative duration %v", d))
	}
	p.eachRules(dir, func(r *rules) { r.delay = d })
	p.eachPipe(dir, func(pp *pipe) { pp.readUntil(time.Now()) })
}

// receive returns the next chunk whose delay has passed. It goes on reading
// while it waits, so that the delays of successive chunks overlap.
func (p *pipe) receive(buf []byte) chunk {
	p.proxy.mu.Lock()
	defer p.proxy.mu.Unlock()
	for {
		waiting := p.delayed.Items()
		if len(waiting) == 0 {
			p.read(buf, time.Time{})
			continue
		}
		due := waiting[0].arrived.Add(p.proxy.rules[p.way].delay)
		switch {
		case p.closed || !due.After(time.Now()):
			c := p.delayed.Pop()
			p.delayedBytes -= len(c.data)
			return c
		case waiting[len(waiting)-1].err != nil || p.delayedBytes >= maxDelayed:
			p.awaitChange(time.After(time.Until(due)))
		default:
			p.read(buf, due)
		}
	}
}

// read queues a chunk, unless the deadline comes first. It needs Proxy.mu, and
// lets go of it meanwhile.
func (p *pipe) read(buf []byte, deadline time.Time) {
	p.readUntil(deadline)
	p.proxy.mu.Unlock()
	defer p.proxy.mu.Lock()
	n, err := p.src.Read(buf)
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		p.delayed.Push(chunk{data: bytes.Clone(buf[:n]), err: err, arrived: time.Now()})
		p.delayedBytes += n
	}
}

func (p *pipe) readUntil(deadline time.Time) {
	_ = p.src.SetReadDeadline(deadline) // fails only if it is closed, which the read reports
}
