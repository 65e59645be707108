package hawser

import (
	"context"
	"time"

	"github.com/hawser/hawser/internal/outbound"
	"github.com/hawser/hawser/internal/wait"
	"github.com/hawser/hawser/internal/wire"
)

// headerScratch is the size up to which a header is encoded on the stack.
const headerScratch = 512

// Publish queues a copy of data for subj. A nil error means that the message
// will be confirmed by the server, or else be reported in a [LossError].
//
// With a link, Publish waits while the queue is full, for at most
// [FlusherTimeout]. In an outage it queues up to [ReconnectBufSize].
func (nc *Conn) Publish(subj string, data []byte) error {
	if nc != nil && nc.out.TryPublish(subj, data) {
		return nil
	}
	return nc.publish(&wire.Pub{Subject: subj, Data: data}, wait.Limit{})
}

// PublishRequest is [Conn.Publish] with a reply subject. It does not wait for
// a reply; [Conn.Request] does.
func (nc *Conn) PublishRequest(subj, reply string, data []byte) error {
	return nc.publish(&wire.Pub{Subject: subj, Reply: reply, Data: data}, wait.Limit{})
}

// PublishMsg is [Conn.Publish] for the subject, reply, header and data of m.
func (nc *Conn) PublishMsg(m *Msg) error { return nc.publishMsg(m, wait.Limit{}) }

func (nc *Conn) publishMsg(m *Msg, limit wait.Limit) error {
	if m == nil {
		return ErrInvalidMsg
	}
	header, ok := wire.AppendHeader(make([]byte, 0, headerScratch), m.Header)
	if !ok {
		return ErrBadHeaderMsg
	}
	return nc.publish(&wire.Pub{Subject: m.Subject, Reply: m.Reply, Header: header, Data: m.Data}, limit)
}

func (nc *Conn) publish(p *wire.Pub, limit wait.Limit) error {
	if nc == nil {
		return ErrInvalidConnection
	}
	if !nc.canPublishTo(p.Subject) || p.Reply != "" && !wire.IsWord(p.Reply) {
		return ErrBadSubject
	}
	return nc.out.Publish(p, limit)
}

func (nc *Conn) canPublishTo(subject string) bool {
	return wire.IsSubject(subject) || nc.opts.SkipSubjectValidation && wire.IsWord(subject)
}

const defaultFlushTimeout = 10 * time.Second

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
	timer := nc.timers.Start(timeout)
	defer nc.timers.Stop(timer)
	return nc.flush(wait.Limit{Expired: timer.C})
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
	return nc.flush(wait.Limit{Ctx: ctx})
}

func (nc *Conn) flush(limit wait.Limit) error {
	if nc.IsClosed() {
		return ErrConnectionClosed
	}
	return nc.await(nc.out.RoundTrip(), limit)
}

func (nc *Conn) await(trip *outbound.RoundTrip, limit wait.Limit) error {
	select {
	case <-trip.Done():
		return trip.Err()
	case <-nc.ctx.Done():
		return ErrConnectionClosed
	case <-limit.Done():
		return limit.Ctx.Err()
	case <-limit.Expired:
		return ErrTimeout
	}
}

// flushOnAnyLink is flush that goes on through outages.
func (nc *Conn) flushOnAnyLink(ctx context.Context) error {
	for {
		if err := nc.flush(wait.Limit{Ctx: ctx}); err != ErrDisconnected {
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
	trip, l, upload := nc.out.Backlog()
	if trip == nil {
		return ctx.Err() == nil
	}
	began := l.Now()
	allowed := wait.Later(nc.out.LeastRTT(l), max(silence, upload+silence/5))
	for {
		left := wait.Later(max(began, l.LastHeard()), allowed) - l.Now()
		if left <= 0 || ctx.Err() != nil {
			return false
		}
		nc.awaitUpTo(left, trip.Done(), ctx.Done())
		if wait.IsClosed(trip.Done()) {
			return true
		}
	}
}

// awaitUpTo returns when either channel is closed or the limit has passed.
func (nc *Conn) awaitUpTo(limit time.Duration, one, other <-chan struct{}) {
	timer := nc.timers.Start(limit)
	defer nc.timers.Stop(timer)
	select {
	case <-one:
	case <-other:
	case <-timer.C:
	}
}

// closesBefore waits for either channel, and prefers the first.
func closesBefore(wanted, other <-chan struct{}) bool {
	select {
	case <-wanted:
		return true
	case <-other:
		return wait.IsClosed(wanted)
	}
}

// offer sends v if that does not block.
func offer[T any](ch chan<- T, v T) bool {
	select {
	case ch <- v:
		return true
	default:
		return false
	}
}
