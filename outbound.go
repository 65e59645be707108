package hawser

import (
	"math"
	"sync"
	"time"

	"github.com/hawser/hawser/internal/outq"
	"github.com/hawser/hawser/internal/wire"
)

// outbound is the buffered writer. It belongs to the Conn and outlives links.
type outbound struct {
	nc      *Conn
	wakeUps sync.Pool // of chan struct{}, for waiting

	mu      sync.Mutex
	queue   outq.Queue
	link    *link // nil in an outage
	limits  frameLimits
	refusal error           // why publishes are no longer accepted
	sealed  bool            // nor are chores
	waiting []chan struct{} // publishers that wait for room
	parked  *roundTrip      // flushes that wait for the next link
	replay  replayState

	// While these are positive, requests or all publishes wait as if the queue were full.
	requestHolds, publishHolds int

	msgs, bytes uint64
	rtt         time.Duration
}

// frameLimits says what a server accepts. It answers anything else by hanging up.
type frameLimits struct {
	payload, line int
	headers       bool
}

func (lim frameLimits) check(argsLen, payloadLen int, hasHeader bool) error {
	switch {
	case payloadLen > lim.payload:
		return ErrMaxPayload
	case argsLen > lim.line:
		return ErrMaxControlLine
	case hasHeader && !lim.headers:
		return ErrHeadersNotSupported
	}
	return nil
}

func (o *outbound) init(nc *Conn) {
	o.nc = nc
	// Until a server tells its limits, the first replay does the checking.
	o.limits = frameLimits{payload: math.MaxInt32, line: nc.opts.MaxControlLine, headers: true}
}

// adopt takes over a server's limits. It needs o.mu.
func (o *outbound) adopt(info *ServerInfo) {
	o.limits.headers, o.limits.payload = info.Headers, math.MaxInt32
	if info.MaxPayload > 0 {
		o.limits.payload = int(min(info.MaxPayload, math.MaxInt32))
	}
}

// publish queues a message. With a call, the message is that call's request,
// and the call is registered in the same step, so that a link that ends always
// finds both or neither.
func (o *outbound) publish(p *wire.Pub, c *call, wait patience) error {
	argsLen := p.ArgsLen()
	size := p.FrameLen(argsLen)

	o.mu.Lock()
	err := o.admit(p, argsLen, c)
	if err == nil && (o.link == nil || o.mustWait(c)) {
		err = o.makeRoom(p, argsLen, c, wait)
	}
	if err == nil {
		o.append(p, size)
		if c != nil {
			c.span = o.queue.MarkNewest(size, outq.Request)
			o.nc.replies.add(c)
		}
	}
	o.mu.Unlock()
	return err
}

// publishOwn queues a small message of the library's own for the present link.
// It never waits, and if the link ends the message is forgotten.
func (o *outbound) publishOwn(p *wire.Pub) error {
	argsLen := p.ArgsLen()
	size := p.FrameLen(argsLen)
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.link == nil {
		return ErrDisconnected
	}
	if err := o.limits.check(argsLen, p.PayloadLen(), false); err != nil {
		return err
	}
	o.append(p, size)
	o.queue.MarkNewest(size, outq.LinkBound)
	return nil
}

func (o *outbound) admit(p *wire.Pub, argsLen int, c *call) error {
	if o.refusal != nil && (o.sealed || !c.isChore()) {
		return o.refusal
	}
	return o.limits.check(argsLen, p.PayloadLen(), len(p.Header) > 0)
}

func (o *outbound) append(p *wire.Pub, size int) {
	p.Append(o.extend(size))
	o.msgs++
	o.bytes += uint64(p.PayloadLen())
}

// extend makes room for one frame, which the caller must append before it
// releases o.mu.
func (o *outbound) extend(size int) []byte {
	if l := o.link; l != nil {
		if end := o.queue.End() + int64(size); end > l.pingBy {
			o.pingAhead(l, end)
		}
		l.wakeFlusher()
	}
	return o.queue.Extend(size)
}

// control queues an UNSUB. Without a link it has no meaning.
func (o *outbound) control(frame []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.link != nil {
		o.appendRaw(frame)
	}
}

func (o *outbound) appendRaw(frame []byte) { copy(o.extend(len(frame))[:len(frame)], frame) }

// refuse makes publishing fail from now on.
func (o *outbound) refuse(reason error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.refusal = reason
	o.wakePublishers()
}

func (o *outbound) seal() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.sealed = true
}
