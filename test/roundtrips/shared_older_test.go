package roundtrips

import (
	"time"

	nats "github.com/hawser/hawser"
)

func init() {
	on("older.JetStreamContext", olderOf((*rig).empty), map[string]func(*rig, nats.JetStreamContext) error{
		"AccountInfo": func(_ *rig, js nats.JetStreamContext) error { return errorOf(js.AccountInfo()) },
		"AddStream":   func(_ *rig, js nats.JetStreamContext) error { return errorOf(js.AddStream(olderS())) },
	})

	on("older.JetStreamContext", olderOf((*rig).withStream), map[string]func(*rig, nats.JetStreamContext) error{
		"UpdateStream":        func(_ *rig, js nats.JetStreamContext) error { return errorOf(js.UpdateStream(olderS())) },
		"DeleteStream":        func(_ *rig, js nats.JetStreamContext) error { return js.DeleteStream("S") },
		"StreamInfo":          func(_ *rig, js nats.JetStreamContext) error { return errorOf(js.StreamInfo("S")) },
		"PurgeStream":         func(_ *rig, js nats.JetStreamContext) error { return js.PurgeStream("S") },
		"Streams":             func(r *rig, js nats.JetStreamContext) error { return readAll(r, js.Streams()) },
		"StreamsInfo":         func(r *rig, js nats.JetStreamContext) error { return readAll(r, js.StreamsInfo()) },
		"StreamNames":         func(r *rig, js nats.JetStreamContext) error { return readAll(r, js.StreamNames()) },
		"StreamNameBySubject": func(_ *rig, js nats.JetStreamContext) error { return errorOf(js.StreamNameBySubject("s.a")) },
		"GetMsg":              func(_ *rig, js nats.JetStreamContext) error { return errorOf(js.GetMsg("S", 1)) },
		"GetLastMsg":          func(_ *rig, js nats.JetStreamContext) error { return errorOf(js.GetLastMsg("S", "s.a")) },
		"DeleteMsg":           func(_ *rig, js nats.JetStreamContext) error { return js.DeleteMsg("S", 1) },
		"SecureDeleteMsg":     func(_ *rig, js nats.JetStreamContext) error { return js.SecureDeleteMsg("S", 1) },
		"AddConsumer":         func(_ *rig, js nats.JetStreamContext) error { return errorOf(js.AddConsumer("S", olderC())) },
		"Publish":             func(_ *rig, js nats.JetStreamContext) error { return errorOf(js.Publish("s.a", small)) },
		"PublishMsg":          func(_ *rig, js nats.JetStreamContext) error { return errorOf(js.PublishMsg(nats.NewMsg("s.a"))) },
		"PublishAsync, to its ack": func(r *rig, js nats.JetStreamContext) error {
			receive(r, must(js.PublishAsync("s.a", small)).Ok())
			return nil
		},
		"PublishMsgAsync, to its ack": func(r *rig, js nats.JetStreamContext) error {
			receive(r, must(js.PublishMsgAsync(nats.NewMsg("s.a"))).Ok())
			return nil
		},
		"PublishAsyncComplete, after ten": func(r *rig, js nats.JetStreamContext) error {
			for range 10 {
				must(js.PublishAsync("s.a", small))
			}
			receive(r, js.PublishAsyncComplete())
			return nil
		},
		"CleanupPublisher": func(_ *rig, js nats.JetStreamContext) error {
			must(js.PublishAsync("s.a", small))
			return just(js.CleanupPublisher)
		},
		"Subscribe, to the first message": func(r *rig, js nats.JetStreamContext) error {
			handle, first := signal[*nats.Msg]()
			must(js.Subscribe("s.a", handle))
			receive(r, first)
			return nil
		},
		"QueueSubscribe, to the first message": func(r *rig, js nats.JetStreamContext) error {
			handle, first := signal[*nats.Msg]()
			must(js.QueueSubscribe("s.a", "q", handle))
			receive(r, first)
			return nil
		},
		"SubscribeSync, to the first message": func(_ *rig, js nats.JetStreamContext) error {
			return errorOf(must(js.SubscribeSync("s.a")).NextMsg(patience))
		},
		"SubscribeSync, ordered, to the first message": func(_ *rig, js nats.JetStreamContext) error {
			return errorOf(must(js.SubscribeSync("s.a", nats.OrderedConsumer())).NextMsg(patience))
		},
		"QueueSubscribeSync, to the first message": func(_ *rig, js nats.JetStreamContext) error {
			return errorOf(must(js.QueueSubscribeSync("s.a", "q")).NextMsg(patience))
		},
		"ChanSubscribe, to the first message": func(r *rig, js nats.JetStreamContext) error {
			ch := make(chan *nats.Msg, 3)
			must(js.ChanSubscribe("s.a", ch))
			receive(r, ch)
			return nil
		},
		"ChanQueueSubscribe, to the first message": func(r *rig, js nats.JetStreamContext) error {
			ch := make(chan *nats.Msg, 3)
			must(js.ChanQueueSubscribe("s.a", "q", ch))
			receive(r, ch)
			return nil
		},
		"PullSubscribe": func(_ *rig, js nats.JetStreamContext) error { return errorOf(js.PullSubscribe("s.a", "C")) },
	})

	on("older.JetStreamContext", olderOf((*rig).withPull), map[string]func(*rig, nats.JetStreamContext) error{
		"UpdateConsumer": func(_ *rig, js nats.JetStreamContext) error { return errorOf(js.UpdateConsumer("S", olderC())) },
		"DeleteConsumer": func(_ *rig, js nats.JetStreamContext) error { return js.DeleteConsumer("S", "C") },
		"ConsumerInfo":   func(_ *rig, js nats.JetStreamContext) error { return errorOf(js.ConsumerInfo("S", "C")) },
		"Consumers":      func(r *rig, js nats.JetStreamContext) error { return readAll(r, js.Consumers("S")) },
		"ConsumersInfo":  func(r *rig, js nats.JetStreamContext) error { return readAll(r, js.ConsumersInfo("S")) },
		"ConsumerNames":  func(r *rig, js nats.JetStreamContext) error { return readAll(r, js.ConsumerNames("S")) },
		"PullSubscribe, bound": func(_ *rig, js nats.JetStreamContext) error {
			return errorOf(js.PullSubscribe("", "", nats.Bind("S", "C")))
		},
	})

	on("older.JetStreamContext", olderOf((*rig).withPush), map[string]func(*rig, nats.JetStreamContext) error{
		"SubscribeSync, bound, to the first message": func(_ *rig, js nats.JetStreamContext) error {
			return errorOf(must(js.SubscribeSync("", nats.Bind("S", "C"))).NextMsg(patience))
		},
	})

	on("older.Subscription", pullSubscription, map[string]func(*rig, *nats.Subscription) error{
		"Fetch":        func(_ *rig, s *nats.Subscription) error { return errorOf(s.Fetch(3)) },
		"FetchBatch":   func(r *rig, s *nats.Subscription) error { return readAll(r, must(s.FetchBatch(3)).Messages()) },
		"ConsumerInfo": func(_ *rig, s *nats.Subscription) error { return errorOf(s.ConsumerInfo()) },
		"Unsubscribe":  func(_ *rig, s *nats.Subscription) error { return s.Unsubscribe() },
		"Drain":        func(_ *rig, s *nats.Subscription) error { return s.Drain() },
	})

	on("older.Msg", func(r *rig) *nats.Msg { return must(pullSubscription(r).Fetch(1))[0] }, map[string]func(*rig, *nats.Msg) error{
		"Ack":          func(_ *rig, m *nats.Msg) error { return m.Ack() },
		"AckSync":      func(_ *rig, m *nats.Msg) error { return m.AckSync() },
		"Nak":          func(_ *rig, m *nats.Msg) error { return m.Nak() },
		"NakWithDelay": func(_ *rig, m *nats.Msg) error { return m.NakWithDelay(time.Second) },
		"InProgress":   func(_ *rig, m *nats.Msg) error { return m.InProgress() },
		"Term":         func(_ *rig, m *nats.Msg) error { return m.Term() },
	})
}

func olderOf(fill func(*rig) *rig) func(*rig) nats.JetStreamContext {
	return func(r *rig) nats.JetStreamContext { return fill(r).older }
}

func olderS() *nats.StreamConfig {
	return &nats.StreamConfig{Name: "S", Subjects: streamS.Subjects, Storage: nats.MemoryStorage}
}

func olderC() *nats.ConsumerConfig {
	return &nats.ConsumerConfig{Durable: "C", AckPolicy: nats.AckExplicitPolicy}
}

func pullSubscription(r *rig) *nats.Subscription {
	return must(r.withStream().older.PullSubscribe("s.a", "C"))
}
