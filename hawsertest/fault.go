package hawsertest

import (
	"fmt"
	"time"
)

// A Direction is the way that bytes travel through a [Proxy]. Methods panic on
// any value but these three.
type Direction int

// The directions that a fault can apply to.
const (
	ToServer Direction = 1 << iota
	ToClient
	Both = ToServer | ToClient
)

// ways returns the single directions that make up d.
func (d Direction) ways() []Direction {
	switch d {
	case ToServer, ToClient:
		return []Direction{d}
	case Both:
		return []Direction{ToServer, ToClient}
	}
	panic(fmt.Sprintf("hawsertest: direction %d is not ToServer, ToClient or Both", d))
}

// rules are the faults that apply to future connections too, in one direction.
type rules struct {
	bytesPerSecond int // 0 for no limit
	delay          time.Duration
	filter         func(Frame) bool
}

// Cut closes the present connections. New ones are accepted.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l := range p.links {
		l.close()
	}
}

// CutAfter cuts each present connection once it has passed on exactly n more
// bytes in the given direction, even in mid-frame. With Both, each direction
// counts for itself and the first to reach n cuts. It panics if n is negative.
func (p *Proxy) CutAfter(dir Direction, n int) {
	mustNotBeNegative("CutAfter", n)
	p.eachPipe(dir, func(pp *pipe) {
		pp.allowance = n
		if n == 0 {
			pp.cut()
		}
	})
}

// Swallow makes the present connections half-open: what is sent in the given
// direction is read and discarded, and so is a close. New connections are healthy.
func (p *Proxy) Swallow(dir Direction) {
	p.eachPipe(dir, (*pipe).swallow)
}

// Stall stops reading from the present connections in the given direction until
// [Proxy.Resume]. Nothing is lost, and a sender blocks once its socket is full.
func (p *Proxy) Stall(dir Direction) {
	p.eachPipe(dir, func(pp *pipe) { pp.stalled = true })
}

// Resume ends every [Proxy.Stall].
func (p *Proxy) Resume() {
	p.eachPipe(Both, func(pp *pipe) { pp.stalled = false })
}

// HalfClose ends one direction of the present connections: its receiver reads
// EOF, and what its sender writes is discarded. The other direction goes on.
func (p *Proxy) HalfClose(dir Direction) {
	p.eachPipe(dir, (*pipe).closeWrite)
}

// Throttle limits each present and future connection to bytesPerSecond in the
// given direction. Zero lifts the limit. It panics if the rate is negative.
func (p *Proxy) Throttle(dir Direction, bytesPerSecond int) {
	mustNotBeNegative("Throttle", bytesPerSecond)
	p.eachRules(dir, func(r *rules) { r.bytesPerSecond = bytesPerSecond })
	p.eachPipe(dir, func(pp *pipe) { pp.due = time.Time{} })
}

// Refuse sets whether new connections are closed as soon as they are accepted.
// The present ones go on.
func (p *Proxy) Refuse(refuse bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.refusing = refuse
}

// eachPipe changes the present connections, and has them take notice.
func (p *Proxy) eachPipe(dir Direction, change func(*pipe)) {
	ways := dir.ways()
	p.mu.Lock()
	defer p.mu.Unlock()
	for l := range p.links {
		for _, way := range ways {
			change(l.pipes[way])
			l.pipes[way].wake()
		}
	}
}

func (p *Proxy) eachRules(dir Direction, change func(*rules)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, way := range dir.ways() {
		change(p.rules[way])
	}
}

func mustNotBeNegative(method string, n int) {
	if n < 0 {
		panic(fmt.Sprintf("hawsertest: %s was given the negative amount %d", method, n))
	}
}
