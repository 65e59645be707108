package hawser

import (
	"context"
	"time"

	"github.com/hawser/hawser/internal/outq"
)

const defaultFlushTimeout = 10 * time.Second

// A roundTrip is the wait for one PONG, shared by all who need it.
type roundTrip struct {
	done chan struct{}
	err  error    // set before done is closed
	then []func() // run afterwards, whatever the outcome
}

// finish needs outbound.mu. It does nothing on nil.
func (t *roundTrip) finish(nc *Conn, err error) {
	if t == nil {
		return
	}
	t.err = err
	close(t.done)
	for _, f := range t.then {
		nc.background(f)
	}
}

// roundTrip returns the wait for a PONG that covers all that is queued now. In
// an outage that PONG comes on the next link. It needs o.mu.
func (o *outbound) roundTrip() *roundTrip {
	slot := &o.parked
	if l := o.link; l != nil {
		if n := l.pings.Len(); n > 0 && l.pinged == o.queue.End() && o.queue.Unsent() > 0 {
			slot = &l.pings.Items()[n-1].trip
		} else {
			slot = &o.ping(l, l.now()).trip
		}
	}
	if *slot == nil {
		*slot = &roundTrip{done: make(chan struct{})}
	}
	return *slot
}

func (o *outbound) startRoundTrip() *roundTrip {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.roundTrip()
}

// confirmation is startRoundTrip, or nil if no publish waits for one.
func (o *outbound) confirmation() *roundTrip {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.link != nil && o.queue.Retained() > 0 {
		return o.roundTrip()
	}
	for f := range o.queue.Frames() {
		if f.Mark != outq.Request { // not worth waiting out an outage for
			return o.roundTrip()
		}
	}
	return nil
}

// afterInbound runs f on a worker once the server has acted on all that is
// queued now and its earlier messages have been handed over, or there is no
// link that could bring any.
func (o *outbound) afterInbound(f func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.link == nil {
		o.nc.background(f)
		return
	}
	trip := o.roundTrip()
	trip.then = append(trip.then, f)
}

// Flush is [Conn.FlushTimeout] with ten seconds.
func (nc *Conn) Flush() error { return nc.FlushTimeout(defaultFlushTimeout) }

// FlushTimeout waits until the server has processed all that the connection
// has queued. That does not mean that a subscriber or a stream has it.
//
// If the link ends meanwhile, it returns [ErrDisconnected] at once. Called in
// an outage, it waits for the next link. Publishes that an earlier link lost
// have gone to the ErrorHandler and do not fail it.
func (nc *Conn) FlushTimeout(timeout time.Duration) error {
	switch {
	case nc == nil:
		return ErrInvalidConnection
	case timeout <= 0:
		return ErrBadTimeout
	}
	timer := nc.startTimer(timeout)
	defer nc.stopTimer(timer)
	return nc.flush(patience{expired: timer.C})
}

// FlushWithContext is [Conn.FlushTimeout] with a context, which must have a deadline.
func (nc *Conn) FlushWithContext(ctx context.Context) error {
	switch {
	case nc == nil:
		return ErrInvalidConnection
	case ctx == nil:
		return ErrInvalidContext
	}
	if _, ok := ctx.Deadline(); !ok {
		return ErrNoDeadlineContext
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return nc.flush(patience{ctx: ctx})
}

func (nc *Conn) flush(wait patience) error {
	if nc.IsClosed() {
		return ErrConnectionClosed
	}
	return nc.await(nc.out.startRoundTrip(), wait)
}

func (nc *Conn) await(trip *roundTrip, wait patience) error {
	select {
	case <-trip.done:
		return trip.err
	case <-nc.life.Done():
		return ErrConnectionClosed
	case <-wait.done():
		return wait.ctx.Err()
	case <-wait.expired:
		return ErrTimeout
	}
}

// flushOnAnyLink is flush that goes on through outages.
func (nc *Conn) flushOnAnyLink(ctx context.Context) error {
	for {
		if err := nc.flush(patience{ctx: ctx}); err != ErrDisconnected {
			return err
		}
	}
}

// RTT measures one round trip to the server.
func (nc *Conn) RTT() (time.Duration, error) {
	if err := nc.usable(); err != nil {
		return 0, err
	}
	if !nc.IsConnected() {
		return 0, ErrDisconnected
	}
	start := time.Now()
	if err := nc.Flush(); err != nil {
		return 0, err
	}
	return time.Since(start), nil
}

// awaitBacklog is a wait.Backlog. In an outage there is no backlog to wait for.
func (nc *Conn) awaitBacklog(ctx context.Context, silence time.Duration) bool {
	o := &nc.out
	o.mu.Lock()
	l := o.link
	if l == nil {
		o.mu.Unlock()
		return ctx.Err() == nil
	}
	// A server is silent while a large message is on its way to it.
	upload := time.Duration(min(o.queue.Retained(), o.limits.payload)) * (time.Second / slowestUplink)
	trip, began := o.roundTrip(), l.now()
	o.mu.Unlock()
	for {
		left := after(max(began, l.lastHeard()), max(silence, upload+silence/5)) - l.now()
		if left <= 0 || ctx.Err() != nil {
			return false
		}
		if nc.awaitUpTo(left, trip.done, ctx.Done()); isClosed(trip.done) {
			return true
		}
	}
}
