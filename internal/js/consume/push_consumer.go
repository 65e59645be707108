package consume

import (
	"context"
	"sync/atomic"

	"github.com/hawser/hawser/internal/backoff"
	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
)

// Push is a push consumer that the application manages.
type Push struct {
	handle
	active atomic.Pointer[Handler]
}

// NewPush returns a handle on the consumer that info reports on.
func (js *Client) NewPush(info *api.ConsumerInfo) *Push {
	c := &Push{handle: handle{js: js}}
	c.info.Store(info)
	return c
}

// Consume calls handle with each message. Only one call may be active.
func (c *Push) Consume(handle func(*Msg), onError func(*Handler, error)) (*Handler, error) {
	h := &Handler{onError: onError}
	h.queue.SetHandler(handle)
	h.init(context.Background(), c.js, c, h)
	if old := c.active.Load(); old != nil && old.drainCtx.Err() == nil || !c.active.CompareAndSwap(old, h) {
		h.cancel()
		return nil, c.js.Err.ConsumerAlreadyConsuming
	}
	cfg := &c.CachedInfo().Config
	h.pushEvents = make(chan error, 2) // for one ErrSlowConsumer, and the end of the inbox
	if cfg.FlowControl {
		h.queue.MemoryPerByte = 4 // a whole window of small messages with headers must fit
	}
	l := &pushLoop{b: &h.Buffer, consumer: c}
	l.push = push{conn: c.js.Conn, queue: &h.queue.Queue, monitor: newPushMonitor(&c.handle), extender: &h.extender, standIn: newStandIn(c.js.Client, c.CachedInfo())}
	l.onEnd = func(err error) { h.pushEvents <- err }
	if c.needsAcks() {
		l.reportLoss = h.reportLoss
	}
	return h, h.start(func() func() error {
		h.monitorStalls(&c.handle, nil)
		l.stalls = h.stalls
		if err := l.subscribe(); err != nil {
			return func() error { return err }
		}
		return l.run
	})
}

// pushLoop is the fetch loop of a Push. Its inbox outlives links.
type pushLoop struct {
	push
	b        *Buffer
	consumer *Push
}

func (l *pushLoop) subscribe() error {
	cfg := &l.consumer.CachedInfo().Config
	l.queue.Lock()
	defer l.queue.Unlock()
	if l.b.source != nil && l.b.drainCtx.Err() != nil {
		return nil //nolint:nilerr // the fetch loop ends by itself
	}
	l.monitor.heard()
	err := l.subscribeLocked(cfg.DeliverSubject, cfg.DeliverGroup, false)
	if err == nil {
		l.b.source = &l.push
		l.stalls.subscribeLocked()
	}
	return err
}

func (l *pushLoop) run() error {
	err := l.watch()
	for failures := 1; err == core.ErrMaxSubscriptionsExceeded; failures++ {
		l.b.reader.report(err)
		_ = backoff.Wait(l.b.drainCtx, failures) // subscribe checks that under the lock
		if err = l.subscribe(); err == nil {
			err = l.watch()
		}
	}
	select {
	case <-l.inbox.Drain():
	case <-l.b.stopCtx.Done():
	}
	l.queue.Lock()
	defer l.queue.Unlock()
	if !l.givenUp {
		l.inbox.Close()
	}
	return err
}

// watch returns nil when the buffer wants no more.
func (l *pushLoop) watch() error {
	for errs := l.b.js.Err; ; {
		err := l.monitor.await(l.b.drainCtx, l.b.pushEvents)
		switch {
		case err == core.ErrSlowConsumer, err == errs.NoHeartbeat:
			l.b.reader.report(err)
		case err != errs.ConsumerDeleted || !l.consumer.returns(l.b.drainCtx, l.b.reader.report):
			return err
		}
	}
}
