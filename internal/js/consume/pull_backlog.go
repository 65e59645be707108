package consume

import "time"

// backlogExpiry ends a request for a backlog that other instances have taken first.
const backlogExpiry = 500 * time.Millisecond

// A backlogRequest is a request of an application with Plan.Handlers, for messages that the consumer has ready.
//
// It is left to end by itself. If its inbox went in mid-batch, the server would put the rest ahead of what is
// handed back, or on a replicated consumer keep it for an AckWait. And while it is open, it would get that again.
type backlogRequest struct {
	settled  chan struct{}
	deadline time.Time // by which it is settled, unless the link has stalled
}

func (p *pull) openBacklogRequestLocked(now time.Time) {
	wait := backlogExpiry + expiryGrace + 2*p.b.js.Conn.Link().RTT
	p.b.backlogRequest = &backlogRequest{settled: make(chan struct{}), deadline: now.Add(wait)}
}

// closeBacklogRequestLocked follows each change that may have settled the account.
func (p *pull) closeBacklogRequestLocked() {
	if r := p.b.backlogRequest; r != nil && p.account.isSettled() {
		close(r.settled)
		p.b.backlogRequest = nil
	}
}

// AwaitBacklogRequest returns once the server is done with the present request for a backlog, if there is one.
func (b *Buffer) AwaitBacklogRequest() {
	b.queue.Lock()
	r := b.backlogRequest
	b.queue.Unlock()
	if r == nil {
		return
	}
	select {
	case <-r.settled:
	case <-time.After(time.Until(r.deadline)):
	case <-b.stopCtx.Done():
	}
}

// StopAfterBacklog is Stop once the messages of such a request have been passed to the handler. It then calls stopped.
func (h *Handler) StopAfterBacklog(stopped func()) {
	h.Drain()
	go func() {
		h.AwaitBacklogRequest()
		h.queue.Lock()
		defer h.queue.Unlock()
		h.queue.PushCallbackLocked(func() {
			h.Stop()
			stopped()
		})
		h.queue.WakeLocked()
	}()
}
