package consume

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
)

// Msg is a delivery, with the methods that acknowledge it.
type Msg struct {
	core.Msg
	buffer *Buffer
	acked  atomic.Bool
}

func amountOf(m *core.Msg) Amount { return Amount{Msgs: 1, Bytes: m.Size()} }

// Ack says that the message has been dealt with.
func (m *Msg) Ack() error { return m.ack(api.AckBody) }

// Answer settles the message with one of the bodies of package api.
func (m *Msg) Answer(body []byte) error { return m.ack(body) }

// Nak asks for the message to be delivered again at once.
func (m *Msg) Nak() error { return m.ack(api.NakBody) }

// Term says that the message is never to be delivered again.
func (m *Msg) Term() error { return m.ack(api.TermBody) }

// NakWithDelay is Nak after a delay.
func (m *Msg) NakWithDelay(delay time.Duration) error {
	if delay <= 0 {
		return m.Nak()
	}
	return m.ack(api.DelayedNakBody(delay - m.addedDelay()))
}

// addedDelay is what the server adds to the delay of a nak on a consumer with
// BackOff: it backdates the delivery by the first step, and waits for the present one.
func (m *Msg) addedDelay() time.Duration {
	steps := m.buffer.consumer.CachedInfo().Config.BackOff
	if len(steps) == 0 {
		return 0
	}
	ack, _ := api.ParseAck(m.Reply)
	return steps[min(max(ack.Deliveries, 1), uint64(len(steps)))-1] - steps[0]
}

// TermWithReason is Term with a text for the server's advisory.
func (m *Msg) TermWithReason(reason string) error {
	if reason == "" {
		return m.Term()
	}
	return m.ack(fmt.Appendf(nil, "%s %s", api.TermBody, reason))
}

// InProgress starts the message's AckWait anew.
func (m *Msg) InProgress() error {
	if m.acked.Load() {
		return m.buffer.js.Err.MsgAlreadyAckd
	}
	return m.respond(api.ProgressBody)
}

// DoubleAck is Ack that waits until the consumer has taken note.
func (m *Msg) DoubleAck(ctx context.Context) error { return m.Confirm(ctx, api.AckBody) }

// Confirm settles the message with one of the bodies of package api, and waits for the consumer.
func (m *Msg) Confirm(ctx context.Context, body []byte) error {
	return m.ackWith(func() error {
		ctx, cancel := m.buffer.js.Bound(ctx)
		defer cancel()
		m.buffer.answering(body)
		_, err := m.buffer.js.Conn.Request(ctx, core.Msg{Subject: m.Reply, Data: body}, core.CallOptions{})
		return err
	})
}

func (m *Msg) ack(body []byte) error {
	return m.ackWith(func() error { return m.respond(body) })
}

func (m *Msg) respond(body []byte) error {
	if m.Reply == "" {
		return core.ErrMsgNoReply
	}
	m.buffer.answering(body)
	return m.buffer.js.Conn.Publish(m.Reply, body)
}

// ackWith leaves the message open if send fails, so that it can be tried again.
func (m *Msg) ackWith(send func() error) error {
	if m.acked.Swap(true) {
		return m.buffer.js.Err.MsgAlreadyAckd
	}
	err := send()
	if b := m.buffer; err != nil {
		m.acked.Store(false)
	} else if b.awaitsAcks {
		b.queue.Lock()
		defer b.queue.Unlock()
		if b.unacked == m {
			b.unacked = nil
			b.leaveIfDoneLocked()
		}
	}
	return err
}
