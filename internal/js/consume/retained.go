package consume

import (
	"context"
	"time"

	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/pending"
)

// Retained is a message that is worked on after its handler has returned. It takes
// up room in its buffer, and its AckWait is extended.
type Retained struct{ *Msg }

// Retain fills r. Only the message's handler may call it, and Release must follow.
func (m *Msg) Retain(r *Retained) {
	b := m.buffer
	r.Msg = m
	b.queue.Lock()
	defer b.queue.Unlock()
	b.retained = b.retained.Plus(amountOf(&m.Msg))
	b.queue.HoldLocked()
	b.queue.FinishLocked()
	b.extender.retainLocked(r)
}

// StopExtending sees to it that no extension follows, which would undo the delay of a nak.
func (r *Retained) StopExtending() {
	r.buffer.queue.Lock()
	defer r.buffer.queue.Unlock()
	r.buffer.extender.releaseLocked(r)
}

// HandBack has a message that is not finished delivered again. It follows StopExtending.
func (r *Retained) HandBack() {
	r.buffer.AwaitBacklogRequest()
	r.buffer.handBack([]string{r.Reply})
}

// NoteAnswer precedes an answer that is sent by other means than the message's methods.
func (r *Retained) NoteAnswer(body []byte) { r.buffer.answering(body) }

// NoteGivenUp says that the program has been told that the message will not come again.
func (r *Retained) NoteGivenUp() {
	if info := r.buffer.consumer.CachedInfo(); info.Config.MaxDeliver > 0 {
		ack, _ := api.ParseAck(r.Reply)
		noteReported(r.buffer.js.Conn, info, ack.StreamSeq)
	}
}

// Release gives the message's room back. took is the handler's time, or 0 if it was not called.
func (r *Retained) Release(took time.Duration) {
	b := r.buffer
	b.queue.Lock()
	defer b.queue.Unlock()
	b.extender.releaseLocked(r)
	b.retained = b.retained.Minus(amountOf(&r.Msg.Msg))
	if b.prefetch != nil && took > 0 {
		b.prefetch.finish(took)
	}
	b.queue.AdvanceLocked()
	b.queue.ReleaseLocked()
}

// Stopped ends when the application wants no more messages handled.
func (h *Handler) Stopped() context.Context { return h.stopCtx }

// Draining ends when the buffer is to end after the messages that it has, if not sooner.
func (h *Handler) Draining() context.Context { return h.drainCtx }

// SetAside gives the buffer room for so many more messages.
func (h *Handler) SetAside(n int) {
	h.queue.Lock()
	defer h.queue.Unlock()
	h.aside = n
	h.queue.AdvanceLocked()
}

// ForgetRate has h fetch nothing ahead until a handler has returned.
func (h *Handler) ForgetRate() {
	h.queue.Lock()
	defer h.queue.Unlock()
	if p := h.prefetch; p != nil {
		*p = prefetch{handlers: p.handlers, latency: p.latency}
	}
}

// IsPulling reports whether h has a request waiting at the consumer.
func (h *Handler) IsPulling() bool {
	h.queue.Lock()
	defer h.queue.Unlock()
	p, ok := h.source.(*pull)
	return ok && !p.over && !p.account.isSettled()
}

// Hold keeps h from ending until Release, for work that is not on one of its messages. It fails once h drains.
func (h *Handler) Hold() bool {
	h.queue.Lock()
	defer h.queue.Unlock()
	open := h.queue.StateLocked() == pending.Open
	if open {
		h.queue.HoldLocked()
	}
	return open
}

// Release ends a hold.
func (h *Handler) Release() { h.queue.Release() }
