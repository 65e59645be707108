package consume

import (
	"context"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/view"
	"github.com/hawser/hawser/internal/wire"
)

// ConsumeViews is Consume that lends handle its messages.
func ConsumeViews(c Puller, plan Plan, handle func(*view.Msg), onError func(*Handler, error)) (*Handler, error) {
	h := &Handler{handleView: handle, onError: onError}
	h.views, h.reused = new(view.Queue), new(Msg)
	return h, begin(context.Background(), c, &h.Buffer, h, plan)
}

func (h *Handler) deliverViews() {
	for m := h.nextView(); m != nil; m = h.nextView() {
		m.Lend((*viewOrigin)(&h.Buffer), h.handleView)
	}
}

func (h *Handler) nextView() (m *view.Msg) {
	h.mu.Lock()
	if !h.stopped {
		m, _ = h.views.Pop()
	}
	if m != nil {
		h.handOverLocked(Amount{1, m.Size()})
	} else {
		h.handOverLocked(Amount{})
		h.running = false
		h.endIfDoneLocked()
	}
	h.mu.Unlock()
	return m
}

// keepViewsLocked moves the views that were not handed over to the queue.
func (b *Buffer) keepViewsLocked() {
	for !b.views.IsEmpty() {
		v, _ := b.views.Pop()
		b.queue.Push(b.keep(v))
	}
}

// adopt returns a message that an earlier Buffer has left, in the form that b takes.
func (b *Buffer) adopt(m *Msg) *Msg {
	if b.views == nil {
		m.buffer = b
		return m
	}
	header := wire.RestoreHeader(m.Header)
	raw := core.Msg{Subject: m.Subject, Reply: m.Reply, Data: append(header, m.Data...), HeaderLen: int32(len(header))}
	raw.BodyLen = int32(len(raw.Data))
	return b.newMsgLocked(&raw)
}

func (b *Buffer) keep(v *view.Msg) *Msg {
	kept, ok := v.Copy()
	if !ok {
		b.report(core.ErrBadHeaderMsg)
	}
	m := &Msg{Msg: kept, buffer: b, size: int32(kept.Size())}
	m.acked.Store(*v.Settled())
	return m
}

// viewOrigin is a Buffer as the view.Origin of its messages.
type viewOrigin Buffer

func (*viewOrigin) Lends() {}

func bufferOf(v *view.Msg) *Buffer { return (*Buffer)(v.From().(*viewOrigin)) }

// Keep returns a copy of a view that ConsumeViews has lent.
func Keep(v *view.Msg) *Msg { return bufferOf(v).keep(v) }

// AckView sends one of the bodies of package api.
func AckView(v *view.Msg, body []byte, settles bool) error {
	b, settled := bufferOf(v), v.Settled()
	if *settled {
		return b.js.Err.MsgAlreadyAckd
	}
	err := b.js.Conn.Respond(v.Reply(), body)
	*settled = settles && err == nil
	return err
}
