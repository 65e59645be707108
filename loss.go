package hawser

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/outbound"
	"github.com/hawser/hawser/internal/wire"
)

// LossError goes to the ErrorHandler when publishes may not have reached the
// server. The messages are in the order of publication and belong to the
// receiver, who can log them or pass them to [Conn.PublishMsg].
//
// Requests never appear here, since their callers get an error of their own.
// [Conn.Shutdown] also returns one for the async JetStream publishes that failed,
// and a [PubAckFuture] may report one. There, Unsent means that no stream has the message.
//
// Confirmed and queued messages keep their order. An unconfirmed one can arrive after newer ones, if a
// busy server reads the old socket after the new one.
type LossError struct {
	Unconfirmed []*Msg // written to a link that then died: may or may not have arrived
	Unsent      []*Msg // certainly did not arrive
	Acks        []*Msg // of JetStream deliveries, which may come again. Do not publish these again
	Err         error  // the cause

	size int // roughly the memory held
}

func (e *LossError) Error() string {
	acks := ""
	if len(e.Acks) > 0 {
		acks = fmt.Sprintf(", %d acks", len(e.Acks))
	}
	return fmt.Sprintf("nats: publishes lost (%d unconfirmed, %d unsent%s): %v", len(e.Unconfirmed), len(e.Unsent), acks, e.Err)
}

// Unwrap returns the cause.
func (e *LossError) Unwrap() error { return e.Err }

func (e *LossError) count() int { return len(e.Unconfirmed) + len(e.Unsent) + len(e.Acks) }

func (e *LossError) add(f *wire.Frame, mayHaveArrived bool) {
	m := &Msg{Subject: string(f.Subject), Reply: string(f.Reply), Data: bytes.Clone(f.Data)}
	if len(f.Header) > 0 {
		m.Header, _, _ = wire.DecodeHeader(string(f.Header)) // our own encoding
	}
	e.size += len(f.Raw) + msgOverhead
	e.put(m, mayHaveArrived)
}

// addFailedPublish adds a copy, since the publisher may reuse m once its future has resolved.
func (e *LossError) addFailedPublish(m *Msg, mayBeStored bool) {
	e.put(&Msg{Subject: m.Subject, Header: maps.Clone(m.Header), Data: bytes.Clone(m.Data)}, mayBeStored)
}

func (e *LossError) put(m *Msg, mayHaveArrived bool) {
	switch {
	case strings.HasPrefix(m.Subject, api.AckPrefix):
		e.Acks = append(e.Acks, m)
	case mayHaveArrived:
		e.Unconfirmed = append(e.Unconfirmed, m)
	default:
		e.Unsent = append(e.Unsent, m)
	}
}

// drainLosses is what was lost during a drain, for Shutdown to return. It is
// guarded by eventQueue.mu, and holds no more than maxQueuedLossBytes.
type drainLosses struct {
	errs    []error
	async   LossError // the JetStream publishes that failed
	size    int
	omitted int
}

func (q *eventQueue) beginKeepingLosses() { q.locked(func() { q.losses = new(drainLosses) }) }

// hasRoom is false on nil, which stands for no drain.
func (d *drainLosses) hasRoom(size int) bool {
	switch {
	case d == nil:
		return false
	case d.size >= maxQueuedLossBytes:
		d.omitted++
		return false
	}
	d.size += size + msgOverhead
	return true
}

func (q *eventQueue) keepLoss(err error, size int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.losses.hasRoom(size) {
		q.losses.errs = append(q.losses.errs, err)
	}
}

func (q *eventQueue) keepFailedPublish(m *Msg, err error, mayBeStored bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.losses.hasRoom(len(m.Subject) + len(m.Data)) {
		return
	}
	loss := &q.losses.async
	loss.Err = cmp.Or(loss.Err, err)
	loss.addFailedPublish(m, mayBeStored)
}

func (q *eventQueue) keptLosses() []error {
	q.mu.Lock()
	defer q.mu.Unlock()
	d := q.losses
	errs := slices.Clone(d.errs)
	if async := d.async; async.count() > 0 {
		async.Unconfirmed, async.Unsent = slices.Clip(async.Unconfirmed), slices.Clip(async.Unsent)
		errs = append(errs, &async)
	}
	if d.omitted > 0 {
		errs = append(errs, fmt.Errorf("nats: %d more losses went only to their handlers", d.omitted))
	}
	return errs
}

// dropped is what a change of link could not carry on. It is an outbound.Dropped.
type dropped struct {
	nc     *Conn
	losses []*LossError
	failed []func() // each gives a request or a route its error
}

// notify must run without locks.
func (d *dropped) notify() {
	for _, fail := range d.failed {
		fail()
	}
}

func (d *dropped) LosePublish(f *wire.Frame, mayHaveArrived bool, err error) {
	i := slices.IndexFunc(d.losses, func(loss *LossError) bool { return loss.Err == err })
	if i < 0 {
		i, d.losses = len(d.losses), append(d.losses, &LossError{Err: err})
	}
	d.losses[i].add(f, mayHaveArrived)
}

func (d *dropped) FailRequest(reply string, err error) {
	id, _ := d.nc.replies.idOf(reply)
	if c := d.nc.replies.removeByID(id); c != nil {
		d.failCall(c, err)
	}
}

func (d *dropped) FailRequests(match func(*outbound.Request) bool, err error) {
	for _, c := range d.nc.replies.removeIf(func(c *call) bool { return match(&c.request) }) {
		d.failCall(c, err)
	}
}

func (d *dropped) failCall(c *call, err error) {
	d.failed = append(d.failed, func() { c.done(core.Msg{}, err) })
}

// EndSub runs under routeTable.mu, which attach and detach hold.
func (d *dropped) EndSub(sid uint64, err error) {
	r := d.nc.routes.bySID[sid]
	d.nc.routes.forgetLocked(r)
	d.failed = append(d.failed, func() { r.to.Ended(err) })
}
