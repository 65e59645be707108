package roundtrips

import (
	"time"

	"github.com/hawser/hawser/jetstream"
)

func init() {
	on("jetstream.Consumer", pullConsumer, map[string]func(*rig, jetstream.Consumer) error{
		"Fetch": func(r *rig, c jetstream.Consumer) error { return readAll(r, must(c.Fetch(3)).Messages()) },
		"FetchBytes": func(r *rig, c jetstream.Consumer) error {
			return readAll(r, must(c.FetchBytes(2*len(small))).Messages())
		},
		"FetchNoWait": func(r *rig, c jetstream.Consumer) error { return readAll(r, must(c.FetchNoWait(3)).Messages()) },
		"Next":        func(_ *rig, c jetstream.Consumer) error { return errorOf(c.Next()) },
		"Consume, to the first message": func(r *rig, c jetstream.Consumer) error {
			consume(r, c)
			return nil
		},
		"Messages, to the first message": func(r *rig, c jetstream.Consumer) error {
			messages := must(c.Messages())
			r.later(messages.Stop)
			return errorOf(messages.Next())
		},
		"Info": func(r *rig, c jetstream.Consumer) error { return errorOf(c.Info(r.ctx)) },
		"Consume, to the third message": func(r *rig, c jetstream.Consumer) error {
			handled := make(chan jetstream.Msg, 3)
			r.later(must(c.Consume(func(m jetstream.Msg) { handled <- m })).Stop)
			for range 3 {
				receive(r, handled)
			}
			return nil
		},
	})

	on("jetstream.JetStream", jsOf((*rig).withStream), map[string]func(*rig, jetstream.JetStream) error{
		"OrderedConsumer, to the first message": func(r *rig, js jetstream.JetStream) error {
			consume(r, must(js.OrderedConsumer(r.ctx, "S", jetstream.OrderedConsumerConfig{})))
			return nil
		},
	})

	on("jetstream.Consumer", orderedConsumer, map[string]func(*rig, jetstream.Consumer) error{
		"Fetch, ordered": func(r *rig, c jetstream.Consumer) error { return readAll(r, must(c.Fetch(3)).Messages()) },
		"FetchBytes, ordered": func(r *rig, c jetstream.Consumer) error {
			return readAll(r, must(c.FetchBytes(2*len(small))).Messages())
		},
		"FetchNoWait, ordered": func(r *rig, c jetstream.Consumer) error { return readAll(r, must(c.FetchNoWait(3)).Messages()) },
		"Next, ordered":        func(_ *rig, c jetstream.Consumer) error { return errorOf(c.Next()) },
		"Consume, ordered, to the first message": func(r *rig, c jetstream.Consumer) error {
			consume(r, c)
			return nil
		},
		"Messages, ordered, to the first message": func(r *rig, c jetstream.Consumer) error {
			messages := must(c.Messages())
			r.later(messages.Stop)
			return errorOf(messages.Next())
		},
	})

	on("jetstream.PushConsumer", pushConsumer, map[string]func(*rig, jetstream.PushConsumer) error{
		"Info": func(r *rig, c jetstream.PushConsumer) error { return errorOf(c.Info(r.ctx)) },
		"Consume, to the first message": func(r *rig, c jetstream.PushConsumer) error {
			handle, first := signal[jetstream.Msg]()
			r.later(must(c.Consume(handle)).Stop)
			receive(r, first)
			return nil
		},
	})

	on("jetstream.ConsumeContext", consuming, map[string]func(*rig, jetstream.ConsumeContext) error{
		"Stop":  func(_ *rig, c jetstream.ConsumeContext) error { return just(c.Stop) },
		"Drain": func(_ *rig, c jetstream.ConsumeContext) error { return just(c.Drain) },
		"Closed, after Drain": func(r *rig, c jetstream.ConsumeContext) error {
			closed := c.Closed()
			c.Drain()
			receive(r, closed)
			return nil
		},
	})

	on("jetstream.MessagesContext", messages, map[string]func(*rig, jetstream.MessagesContext) error{
		"Next": func(r *rig, m jetstream.MessagesContext) error {
			r.later(m.Stop)
			return errorOf(m.Next())
		},
		"Stop":  func(_ *rig, m jetstream.MessagesContext) error { return just(m.Stop) },
		"Drain": func(_ *rig, m jetstream.MessagesContext) error { return just(m.Drain) },
	})

	on("jetstream.Msg", func(r *rig) jetstream.Msg { return must(pullConsumer(r).Next()) }, map[string]func(*rig, jetstream.Msg) error{
		"Ack":            func(_ *rig, m jetstream.Msg) error { return m.Ack() },
		"DoubleAck":      func(r *rig, m jetstream.Msg) error { return m.DoubleAck(r.ctx) },
		"Nak":            func(_ *rig, m jetstream.Msg) error { return m.Nak() },
		"NakWithDelay":   func(_ *rig, m jetstream.Msg) error { return m.NakWithDelay(time.Second) },
		"InProgress":     func(_ *rig, m jetstream.Msg) error { return m.InProgress() },
		"Term":           func(_ *rig, m jetstream.Msg) error { return m.Term() },
		"TermWithReason": func(_ *rig, m jetstream.Msg) error { return m.TermWithReason("why") },
	})
}

func pullConsumer(r *rig) jetstream.Consumer { return must(r.withPull().js.Consumer(r.ctx, "S", "C")) }

func pushConsumer(r *rig) jetstream.PushConsumer {
	return must(r.withPush().js.PushConsumer(r.ctx, "S", "C"))
}

func orderedConsumer(r *rig) jetstream.Consumer {
	return must(r.withStream().js.OrderedConsumer(r.ctx, "S", jetstream.OrderedConsumerConfig{}))
}

// consume returns with the first message.
func consume(r *rig, c jetstream.Consumer) jetstream.ConsumeContext {
	handle, first := signal[jetstream.Msg]()
	running := must(c.Consume(handle))
	r.later(running.Stop)
	receive(r, first)
	return running
}

func consuming(r *rig) jetstream.ConsumeContext { return consume(r, pullConsumer(r)) }

func messages(r *rig) jetstream.MessagesContext { return must(pullConsumer(r).Messages()) }
