package consume

import (
	"context"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/view"
	"github.com/hawser/hawser/internal/wire"
)

// ConsumeViews is Consume that lends handle its messages.
func ConsumeViews(c Puller, plan Plan, handle func(*view.Msg), onError func(*Handler, error)) (*Handler, error) {
	h := &Handler{onError: onError}
	h.queue.SetViewHandler((*bufferOwner)(&h.Buffer), handle)
	return h, begin(context.Background(), c, &h.Buffer, h, plan)
}

// adoptLocked takes a message that an earlier Buffer has left, in the form that the queue needs.
func (b *Buffer) adoptLocked(m *core.Msg) {
	if b.queue.Copies() {
		header := wire.RestoreHeader(m.Header)
		m = &core.Msg{Subject: m.Subject, Reply: m.Reply, Data: append(header, m.Data...), HeaderLen: int32(len(header))}
		m.BodyLen = int32(len(m.Data))
		m.Memory = int32(view.Footprint(m))
	}
	b.reader.putLocked(m)
}

func bufferOf(v *view.Msg) *Buffer { return (*Buffer)(v.From().(*bufferOwner)) }

// Keep returns a copy of a view that ConsumeViews has lent.
func Keep(v *view.Msg) *Msg {
	kept, ok := v.Copy()
	m := &Msg{Msg: kept, buffer: bufferOf(v)}
	if !ok {
		m.buffer.report(core.ErrBadHeaderMsg)
	}
	m.acked.Store(*v.Settled())
	return m
}

// AckView sends one of the bodies of package api.
func AckView(v *view.Msg, body []byte, settles bool) error {
	b, settled := bufferOf(v), v.Settled()
	if *settled {
		return b.js.Err.MsgAlreadyAckd
	}
	b.answering(body)
	err := v.Respond(b.js.Conn, body)
	*settled = settles && err == nil
	return err
}
