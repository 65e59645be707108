package jetstream

import (
	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/consume"
	"github.com/hawser/hawser/internal/view"
)

// ConsumeView is [Consumer.Consume] without an allocation per message. In return, handler
// must not keep its [MsgView], nor any slice from it, once it has returned. The consumer
// may be an ordered one. For a type of your own, see "Wrappers and mocks" in docs/jetstream.md.
func ConsumeView(c Consumer, handler func(*MsgView), opts ...PullConsumeOpt) (ConsumeContext, error) {
	if handler == nil {
		return nil, ErrHandlerRequired
	}
	consumer, ours := c.(*pullConsumer)
	if !ours {
		return consumeWrapped(c, handler, opts)
	}
	o, err := newConsumeOpts(opts, PullConsumeOpt.configureConsume)
	if err != nil {
		return nil, err
	}
	return orNil[ConsumeContext](consume.ConsumeViews(consumer.puller, o.Plan, func(m *view.Msg) { handler((*MsgView)(m)) }, o.onError))
}

func consumeWrapped(c Consumer, handler func(*MsgView), opts []PullConsumeOpt) (ConsumeContext, error) {
	if c == nil {
		return nil, errs.Option("ConsumeView needs a consumer")
	}
	return c.Consume(func(m Msg) {
		v := view.Of(&core.Msg{Subject: m.Subject(), Reply: m.Reply(), Header: core.Header(m.Headers()), Data: m.Data()})
		v.Lend(wrappedMsg{m}, func(v *view.Msg) { handler((*MsgView)(v)) })
	}, opts...)
}

// wrappedMsg is the origin of a view that a user's Consumer has delivered.
type wrappedMsg struct{ Msg }

func (wrappedMsg) Lends() {}

// MsgView is a delivery that a handler may look at and acknowledge, but not keep. It is
// valid for as long as a [hawser.MsgView] is, and is not safe for concurrent use.
// For anything else that a [Msg] can do, or to acknowledge later, call [MsgView.Msg].
type MsgView view.Msg

func (v *MsgView) inner() *view.Msg { return (*view.Msg)(v) }

// Subject returns the subject under which the message was stored.
func (v *MsgView) Subject() []byte { return v.inner().Subject() }

// Data returns the payload.
func (v *MsgView) Data() []byte { return v.inner().Data() }

// Header returns the first value of key, or nil if there is none.
func (v *MsgView) Header(key string) []byte { return v.inner().Header(key) }

// Metadata returns the message's place in its stream and consumer. It allocates.
func (v *MsgView) Metadata() (*MsgMetadata, error) {
	if wrapped, ok := v.inner().From().(wrappedMsg); ok {
		return wrapped.Metadata()
	}
	return metadataOf(string(v.inner().Reply()))
}

// Ack says that the message has been dealt with.
func (v *MsgView) Ack() error { return v.ack(api.AckBody, true, Msg.Ack) }

// Nak asks for the message to be delivered again at once.
func (v *MsgView) Nak() error { return v.ack(api.NakBody, true, Msg.Nak) }

// Term says that the message is never to be delivered again.
func (v *MsgView) Term() error { return v.ack(api.TermBody, true, Msg.Term) }

// InProgress starts the message's AckWait anew.
func (v *MsgView) InProgress() error { return v.ack(api.ProgressBody, false, Msg.InProgress) }

func (v *MsgView) ack(body []byte, settles bool, method func(Msg) error) error {
	if wrapped, ok := v.inner().From().(wrappedMsg); ok {
		return method(wrapped.Msg)
	}
	return consume.AckView(v.inner(), body, settles)
}

// Msg returns a copy of the message, which the caller may keep. Acknowledge either the
// view or the copy.
func (v *MsgView) Msg() Msg {
	if wrapped, ok := v.inner().From().(wrappedMsg); ok {
		return wrapped.Msg
	}
	return message{consume.Keep(v.inner())}
}
