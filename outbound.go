package hawser

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/hawser/hawser/internal/outq"
	"github.com/hawser/hawser/internal/wire"
)

// With a link, publishers wait while either bound is reached. One frame may
// overshoot them. SUB, UNSUB and PING never wait.
const (
	maxUnsent   = 1 << 20
	maxRetained = 16 << 20 // unsent and unconfirmed together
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

// patience bounds a wait. Either part may be absent.
type patience struct {
	ctx     context.Context
	expired <-chan time.Time
}

func (p patience) done() <-chan struct{} {
	if p.ctx == nil {
		return nil
	}
	return p.ctx.Done()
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

func (o *outbound) full() bool {
	return o.queue.Unsent() >= maxUnsent || o.queue.Retained() >= maxRetained
}

func (o *outbound) mustWait(c *call) bool {
	return (o.link != nil && o.full() || o.publishHolds > 0 || c != nil && o.requestHolds > 0) && !c.isChore()
}

// hold raises one of the counts of holds until release is called.
func (o *outbound) hold(holds *int) (release func()) {
	change := func(by int) {
		o.mu.Lock()
		defer o.mu.Unlock()
		*holds += by
		o.wakePublishers()
	}
	change(1)
	return func() { change(-1) }
}

// makeRoom returns nil once p may be appended. It releases o.mu while it waits.
func (o *outbound) makeRoom(p *wire.Pub, argsLen int, c *call, wait patience) error {
	if o.mustWait(c) {
		if err := o.awaitRoom(p, argsLen, c, wait); err != nil {
			return err
		}
	}
	if o.link == nil && !o.fitsOutage(p.FrameLen(argsLen)) {
		return ErrReconnectBufExceeded
	}
	return nil
}

func (o *outbound) awaitRoom(p *wire.Pub, argsLen int, c *call, wait patience) (err error) {
	wakeUp, ok := o.wakeUps.Get().(chan struct{})
	if !ok {
		wakeUp = make(chan struct{}, 1)
	}
	defer o.wakeUps.Put(wakeUp)
	limit := o.nc.opts.FlusherTimeout
	if limit <= 0 {
		limit = never
	}
	stuck := o.nc.startTimer(limit)
	defer o.nc.stopTimer(stuck)

	for err == nil && o.mustWait(c) {
		o.waiting = append(o.waiting, wakeUp)
		o.mu.Unlock()
		select {
		case <-wakeUp:
		case <-wait.done():
			err = wait.ctx.Err()
		case <-wait.expired:
			err = ErrTimeout
		case <-stuck.C:
			err = fmt.Errorf("%w: the outbound queue stayed full for %v", ErrTimeout, limit)
		}
		o.mu.Lock()
		if err == nil {
			err = o.admit(p, argsLen, c)
		} else if i := slices.Index(o.waiting, wakeUp); i >= 0 {
			o.waiting = slices.Delete(o.waiting, i, i+1)
		} else {
			<-wakeUp // it came too late, and must not wake the channel's next user
		}
	}
	return err
}

func (o *outbound) fitsOutage(size int) bool {
	limit := o.nc.opts.ReconnectBufSize
	if o.queue.Unsent()+size > limit && o.replay.withdrawn > max(limit/8, 0) {
		o.compact()
	}
	return o.queue.Unsent()+size <= limit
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
		if o.queue.End()+int64(size) > l.pingBy {
			o.pingAhead(l)
		}
		l.wakeFlusher()
	}
	return o.queue.Extend(size)
}

// control queues a SUB, UNSUB or PONG. Without a link it has no meaning.
func (o *outbound) control(frame []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.link != nil {
		o.appendRaw(frame)
	}
}

func (o *outbound) appendRaw(frame []byte) { copy(o.extend(len(frame))[:len(frame)], frame) }

// wakePublishers needs o.mu.
func (o *outbound) wakePublishers() {
	for _, wakeUp := range o.waiting {
		wakeUp <- struct{}{}
	}
	o.waiting = o.waiting[:0]
}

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

func (nc *Conn) startTimer(d time.Duration) *time.Timer {
	if t, ok := nc.timers.Get().(*time.Timer); ok {
		t.Reset(d)
		return t
	}
	return time.NewTimer(d)
}

func (nc *Conn) stopTimer(t *time.Timer) {
	t.Stop()
	nc.timers.Put(t)
}
