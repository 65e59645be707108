package hawsertest

import "slices"

// A drop is a call to DropNext that has yet to match.
type drop struct {
	ways    []Direction
	match   func(Frame) bool
	dropped chan Frame
}

// Filter shows keep each whole frame sent in the given direction, on present and
// future connections, and drops the frame if keep returns false. It replaces the
// earlier filter for that direction; nil removes it.
//
// A frame that began before the call is not shown. Swallowed frames are. From
// the first bytes that are not the NATS protocol, such as TLS or WebSocket, or
// the first line over 1 MiB or message over 64 MiB, the rest of that direction of
// the connection passes unseen.
//
// Calls for one direction of one connection come in order, each after the frame
// before has been passed on; other calls are concurrent. keep may call any
// method but Close, and while it blocks so does its traffic.
func (p *Proxy) Filter(dir Direction, keep func(Frame) bool) {
	p.eachRules(dir, func(r *rules) { r.filter = keep })
}

// DropNext drops the next frame in the given direction that match accepts, on
// any connection, and sends it on the returned channel. The channel is closed
// after that, or when the proxy is.
//
// match is called as a [Proxy.Filter] is, with the frames that the filter keeps.
// Each call to DropNext drops a frame of its own.
func (p *Proxy) DropNext(dir Direction, match func(Frame) bool) <-chan Frame {
	if match == nil {
		panic("hawsertest: DropNext needs a match function")
	}
	d := &drop{dir.ways(), match, make(chan Frame, 1)}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		close(d.dropped)
	} else {
		p.drops = append(p.drops, d)
	}
	return d.dropped
}

// watching reports whether anyone wants to see the frames in pp.
func (p *Proxy) watching(pp *pipe) bool {
	filter, drops := p.watchers(pp)
	return filter != nil || len(drops) > 0
}

func (p *Proxy) watchers(pp *pipe) (filter func(Frame) bool, drops []*drop) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if pp.closed { // its remaining frames must not use up a drop meant for a later connection
		return nil, nil
	}
	for _, d := range p.drops {
		if slices.Contains(d.ways, pp.way) {
			drops = append(drops, d)
		}
	}
	return p.rules[pp.way].filter, drops
}

// keeps shows f to the watchers and reports whether it is to be passed on.
func (p *Proxy) keeps(pp *pipe, f Frame) bool {
	filter, drops := p.watchers(pp)
	if filter != nil && !filter(f) {
		return false
	}
	for _, d := range drops {
		if d.match(f) && p.claim(d) {
			d.dropped <- f
			close(d.dropped)
			return false
		}
	}
	return true
}

// claim succeeds once for each drop, however many frames match it at a time.
func (p *Proxy) claim(d *drop) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.Index(p.drops, d)
	if i >= 0 {
		p.drops = slices.Delete(p.drops, i, i+1)
	}
	return i >= 0
}
