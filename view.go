package hawser

import (
	"context"

	"github.com/hawser/hawser/internal/view"
)

// SubscribeView is [Conn.Subscribe] without an allocation per message. In return, h
// must not keep its [MsgView], nor any slice from it, once it has returned.
//
// Pending limits, drops, [Subscription.Drain] and [Conn.Shutdown] work as for any subscription. Pending
// views wait in pooled blocks of 64 KiB, of which an idle subscription holds none. A larger message has
// its own block.
func (nc *Conn) SubscribeView(subj string, h func(*MsgView)) (*Subscription, error) {
	return nc.QueueSubscribeView(subj, "", h)
}

// QueueSubscribeView is [Conn.SubscribeView] in a queue group.
func (nc *Conn) QueueSubscribeView(subj, queue string, h func(*MsgView)) (*Subscription, error) {
	return nc.newViewSubscription(subj, queue, h).subscribe(h != nil)
}

// SubscribeOrderedView is [Conn.SubscribeOrdered] for a handler like that of
// [Conn.SubscribeView].
func (nc *Conn) SubscribeOrderedView(ctx context.Context, cfg OrderedConfig, h func(*MsgView)) (*Subscription, error) {
	if h == nil {
		return nil, ErrBadSubscription
	}
	return nc.subscribeOrdered(ctx, cfg, nc.newViewSubscription("", "", h))
}

func (nc *Conn) newViewSubscription(subject, group string, h func(*MsgView)) *Subscription {
	s := nc.newSubscription(subject, group, AsyncSubscription)
	s.queue.SetViewHandler((*subscriber)(s), func(m *view.Msg) { h((*MsgView)(m)) })
	return s
}

// MsgView is a message that a handler may look at but not keep; see [Conn.SubscribeView].
//
// The view and every slice from it are valid until the handler returns. Then their
// memory holds other messages. Under the race detector, a slice that is kept is
// overwritten at once and its use is reported as a race, and a view that is kept panics.
//
// A call that copies its argument, such as [Conn.Publish] or JetStream's PublishAsync, may
// be given a slice of the view.
type MsgView view.Msg

func (v *MsgView) inner() *view.Msg { return (*view.Msg)(v) }

func (v *MsgView) sub() *Subscription { return (*Subscription)(v.inner().From().(*subscriber)) }

// Subject returns the subject that the message was published to.
func (v *MsgView) Subject() []byte { return v.inner().Subject() }

// Reply returns the reply subject, which may be empty.
func (v *MsgView) Reply() []byte { return v.inner().Reply() }

// Data returns the payload.
func (v *MsgView) Data() []byte { return v.inner().Data() }

// Header returns the first value of key, or nil if there is none. Each call searches
// the headers as they were received. Keys are case-sensitive. It does not check the
// other fields; [MsgView.Msg] reports a malformed header.
func (v *MsgView) Header(key string) []byte { return v.inner().Header(key) }

// Metadata is [Msg.Metadata], for a view from [Conn.SubscribeOrderedView]. It allocates.
func (v *MsgView) Metadata() (*MsgMetadata, error) {
	return (&Msg{Sub: v.sub(), Reply: string(v.Reply())}).Metadata()
}

// Respond publishes data to the message's reply subject.
func (v *MsgView) Respond(data []byte) error { return v.inner().Respond(v.sub().nc, data) }

// Msg returns a copy of the message, which the caller may keep.
func (v *MsgView) Msg() *Msg {
	s := v.sub()
	kept, ok := v.inner().Copy()
	if !ok {
		s.nc.report(s, ErrBadHeaderMsg)
	}
	return new(Msg).fill(&kept, s)
}
