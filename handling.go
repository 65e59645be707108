package hawser

import (
	"cmp"
	"context"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/handler"
	"github.com/hawser/hawser/internal/pending"
	"github.com/hawser/hawser/internal/wire"
	"github.com/hawser/hawser/internal/workers"
)

// handling is a subscription of Conn.Handle: it admits requests, runs them, and keeps an observer
// informed. A message counts as pending until its handler starts, so the limits bound all that waits.
type handling struct {
	*subscriber
	handler  handler.Handler[*Msg]
	observer *observer                  // nil unless a service follows the subscription
	pool     *workers.Keyed[dispatched] // nil if the delivery loop calls the handler itself
	maxQueue *int                       // requests that may wait; nil for any number
	places   int                        // handlers that may run at once
	running  atomic.Int64
}

type dispatched struct {
	msg  *Msg
	size pending.Size
}

func (nc *Conn) newHandling(subject string, ready handler.Handler[*Msg], settings handleSettings) *handling {
	s := nc.newSubscription(subject, settings.Queue, AsyncSubscription)
	h := &handling{subscriber: (*subscriber)(s), handler: ready, observer: settings.Observer, maxQueue: settings.MaxQueue, places: max(settings.Concurrency, 1)}
	s.route.to = h
	s.queue.Init(h, h)
	s.queue.SetHandler(h.dispatch)
	s.queue.Dispatch = h.dispatchCallback
	if h.places > 1 || ready.Key != nil {
		h.pool = workers.NewKeyed(h.places, nc.workers.Go, func(d dispatched) {
			h.guard(func() { h.run(d, h.handle) })
		})
	}
	if o := h.observer; o != nil {
		s.queue.Limit = pending.Amount{Msgs: cmp.Or(o.MsgLimit, s.queue.Limit.Msgs), Bytes: cmp.Or(o.BytesLimit, s.queue.Limit.Bytes)}
		o.Fail = func(m *Msg, err error) {
			countFailure(o, err)
			s.fail(s.callerOf(m), err)
		}
		o.Unsent = func(m *Msg, err error) { _ = m.caller.responded(err) }
	}
	return h
}

func (h *handling) sub() *Subscription { return (*Subscription)(h.subscriber) }

// Receive refuses the requests that MaxQueue has no room for.
func (h *handling) Receive(msgs []core.Msg) {
	h.queue.Lock()
	defer h.queue.Unlock()
	for i := range msgs {
		if h.isOverloadedLocked() && h.nc.answerOverloaded(msgs[i].Reply) {
			h.queue.CountDeliveredLocked(1)
			h.skip(&h.nc.rejected, errOverloaded)
		} else {
			h.queue.OfferLocked(&msgs[i])
		}
	}
	h.endReadLocked()
}

func (h *handling) isOverloadedLocked() bool {
	return h.maxQueue != nil && h.status != SubscriptionClosed && h.queue.WaitingLocked().Msgs+int(h.running.Load())-h.places >= *h.maxQueue
}

var (
	errOverloaded = &ServiceError{Code: http.StatusServiceUnavailable, Description: "overloaded"}
	errExpired    = &ServiceError{Code: http.StatusGatewayTimeout, Description: "expired in the queue"}
)

// maxRefusalBacklog bounds the unsent bytes after which a refusal is queued, since it cannot wait for room.
const maxRefusalBacklog = 8 << 20

// answerOverloaded reports whether it has queued the answer.
func (nc *Conn) answerOverloaded(reply string) bool {
	if !isRequest(reply) || !wire.IsSubject(reply) || nc.out.Stats().Unsent >= maxRefusalBacklog {
		return false
	}
	header, _ := wire.AppendHeader(nil, errOverloaded.replyTo(reply).Header) // our own, and valid
	return nc.out.PublishOnLink(&wire.Pub{Subject: reply, Header: header}) == nil
}

func (h *handling) skip(count *atomic.Uint64, reason error) {
	count.Add(1)
	if h.observer != nil {
		countFailure(h.observer, reason)
	}
}

// Build starts a request's time when it arrives.
func (h *handling) Build(m *Msg, from *core.Msg) {
	h.subscriber.Build(m, from)
	if h.nc.opts.PropagateDeadlines {
		h.sub().takeDeadline(m)
	}
}

func (h *handling) dispatch(m *Msg) {
	d := dispatched{m, h.queue.CurrentSize()}
	switch {
	case h.pool == nil:
		h.run(d, h.handle)
	case h.handler.Key == nil:
		h.pool.Add(d)
	default:
		h.dispatchByKey(d)
	}
}

func (h *handling) dispatchByKey(d dispatched) {
	var key string
	var err error
	workers.Guard(func() { key, err = h.handler.Key(d.msg) }, func() {
		h.run(d, func(m *Msg) { h.sub().callerOf(m).refuse(workers.ErrGoexit) })
	})
	if err != nil {
		h.run(d, func(m *Msg) { h.sub().fail(h.sub().callerOf(m), err) })
		return
	}
	h.pool.AddKeyed(key, d)
}

func (h *handling) dispatchCallback(callback func()) {
	if h.pool == nil {
		defer h.queue.Release()
		callback()
		return
	}
	h.pool.After(func() {
		defer h.queue.Release()
		h.guard(callback)
	})
}

// run ends the wait of a message, and calls f with it if it is still to be handled.
func (h *handling) run(d dispatched, f func(*Msg)) {
	defer h.queue.Release()
	if h.queue.Begin(d.size) {
		f(d.msg)
	}
}

func (h *handling) handle(m *Msg) {
	asker := h.sub().callerOf(m) // now, since the handler may change m
	workers.Guard(func() {
		if err := h.callInTime(m); err != nil {
			h.sub().fail(asker, err)
		}
		asker.handlerReturned()
	}, func() { asker.refuse(workers.ErrGoexit) })
}

// callInTime calls the handler within the caller's deadline, unless that has passed.
func (h *handling) callInTime(m *Msg) error {
	h.running.Add(1)
	defer h.running.Add(-1)
	if m.caller == nil || m.caller.deadline.IsZero() {
		return h.handler.Run(h.handler.Context, m)
	}
	if time.Until(m.caller.deadline) <= 0 {
		h.skip(&h.nc.expired, errExpired)
		return nil
	}
	ctx, cancel := context.WithDeadline(h.handler.Context, m.caller.deadline)
	defer cancel()
	return h.handler.Run(ctx, m)
}

func (h *handling) Ended(err error) {
	h.countArrivalFailure(err)
	h.subscriber.Ended(err)
}

func (h *handling) DroppedLocked(first bool) {
	if first {
		h.countArrivalFailure(ErrSlowConsumer)
	}
	h.subscriber.DroppedLocked(first)
}

func (h *handling) countArrivalFailure(err error) {
	if h.observer != nil && h.observer.Failed != nil {
		h.observer.Failed(err.Error())
	}
}

func (h *handling) FinishedLocked() {
	if h.observer == nil {
		h.finishLocked(nil)
	} else {
		h.finishLocked(h.observer.Ended)
	}
}
