package roundtrips

import (
	"time"

	nats "github.com/hawser/hawser"
	"github.com/hawser/hawser/jetstream"
)

func init() {
	on("jetstream.JetStream", jsOf((*rig).empty), map[string]func(*rig, jetstream.JetStream) error{
		"AccountInfo":  func(r *rig, js jetstream.JetStream) error { return errorOf(js.AccountInfo(r.ctx)) },
		"CreateStream": func(r *rig, js jetstream.JetStream) error { return errorOf(js.CreateStream(r.ctx, streamS)) },
		"CreateStream, a setting of 2.11": func(r *rig, js jetstream.JetStream) error {
			r.needs("2.11")
			cfg := streamS
			cfg.AllowMsgTTL = true
			return errorOf(js.CreateStream(r.ctx, cfg))
		},
		"CreateOrUpdateStream, new": func(r *rig, js jetstream.JetStream) error { return errorOf(js.CreateOrUpdateStream(r.ctx, streamS)) },
	})

	on("jetstream.JetStream", jsOf((*rig).withStream), map[string]func(*rig, jetstream.JetStream) error{
		"CreateOrUpdateStream": func(r *rig, js jetstream.JetStream) error { return errorOf(js.CreateOrUpdateStream(r.ctx, streamS)) },
		"UpdateStream":         func(r *rig, js jetstream.JetStream) error { return errorOf(js.UpdateStream(r.ctx, streamS)) },
		"Stream":               func(r *rig, js jetstream.JetStream) error { return errorOf(js.Stream(r.ctx, "S")) },
		"StreamNameBySubject":  func(r *rig, js jetstream.JetStream) error { return errorOf(js.StreamNameBySubject(r.ctx, "s.a")) },
		"DeleteStream":         func(r *rig, js jetstream.JetStream) error { return js.DeleteStream(r.ctx, "S") },
		"ListStreams":          func(r *rig, js jetstream.JetStream) error { return readAll(r, js.ListStreams(r.ctx).Info()) },
		"StreamNames":          func(r *rig, js jetstream.JetStream) error { return readAll(r, js.StreamNames(r.ctx).Name()) },
		"Publish":              func(r *rig, js jetstream.JetStream) error { return errorOf(js.Publish(r.ctx, "s.a", small)) },
		"Publish, with an id": func(r *rig, js jetstream.JetStream) error {
			return errorOf(js.Publish(r.ctx, "s.a", small, jetstream.WithMsgID("id")))
		},
		"PublishMsg": func(r *rig, js jetstream.JetStream) error { return errorOf(js.PublishMsg(r.ctx, nats.NewMsg("s.a"))) },
		"PublishAsync, to its ack": func(r *rig, js jetstream.JetStream) error {
			receive(r, must(js.PublishAsync("s.a", small)).Ok())
			return nil
		},
		"PublishMsgAsync, to its ack": func(r *rig, js jetstream.JetStream) error {
			receive(r, must(js.PublishMsgAsync(nats.NewMsg("s.a"))).Ok())
			return nil
		},
		"PublishAsyncComplete, after ten": func(r *rig, js jetstream.JetStream) error {
			for range 10 {
				must(js.PublishAsync("s.a", small))
			}
			receive(r, js.PublishAsyncComplete())
			return nil
		},
		"CleanupPublisher": func(_ *rig, js jetstream.JetStream) error {
			must(js.PublishAsync("s.a", small))
			return just(js.CleanupPublisher)
		},
	})

	on("jetstream.JetStream", jsOf((*rig).withTTLs), map[string]func(*rig, jetstream.JetStream) error{
		"Publish, with a TTL": func(r *rig, js jetstream.JetStream) error {
			return errorOf(js.Publish(r.ctx, "s.a", small, jetstream.WithMsgTTL(time.Hour)))
		},
	})

	on("jetstream.JetStream", jsOf((*rig).withStream), map[string]func(*rig, jetstream.JetStream) error{
		"CreateConsumer": func(r *rig, js jetstream.JetStream) error { return errorOf(js.CreateConsumer(r.ctx, "S", pullC)) },
		"CreateOrUpdateConsumer": func(r *rig, js jetstream.JetStream) error {
			return errorOf(js.CreateOrUpdateConsumer(r.ctx, "S", pullC))
		},
		"CreatePushConsumer": func(r *rig, js jetstream.JetStream) error { return errorOf(js.CreatePushConsumer(r.ctx, "S", pushC)) },
		"CreateOrUpdatePushConsumer": func(r *rig, js jetstream.JetStream) error {
			return errorOf(js.CreateOrUpdatePushConsumer(r.ctx, "S", pushC))
		},
		"OrderedConsumer": func(r *rig, js jetstream.JetStream) error {
			return errorOf(js.OrderedConsumer(r.ctx, "S", jetstream.OrderedConsumerConfig{}))
		},
	})

	on("jetstream.JetStream", jsOf((*rig).withPull), map[string]func(*rig, jetstream.JetStream) error{
		"Consumer":       func(r *rig, js jetstream.JetStream) error { return errorOf(js.Consumer(r.ctx, "S", "C")) },
		"UpdateConsumer": func(r *rig, js jetstream.JetStream) error { return errorOf(js.UpdateConsumer(r.ctx, "S", pullC)) },
		"DeleteConsumer": func(r *rig, js jetstream.JetStream) error { return js.DeleteConsumer(r.ctx, "S", "C") },
		"PauseConsumer": func(r *rig, js jetstream.JetStream) error {
			r.needs("2.11")
			return errorOf(js.PauseConsumer(r.ctx, "S", "C", time.Now().Add(time.Hour)))
		},
		"ResumeConsumer": func(r *rig, js jetstream.JetStream) error {
			r.needs("2.11")
			return errorOf(js.ResumeConsumer(r.ctx, "S", "C"))
		},
		"ResetConsumer": func(r *rig, js jetstream.JetStream) error {
			r.needs("2.14")
			return errorOf(js.ResetConsumer(r.ctx, "S", "C"))
		},
		"ResetConsumerToSequence": func(r *rig, js jetstream.JetStream) error {
			r.needs("2.14")
			return errorOf(js.ResetConsumerToSequence(r.ctx, "S", "C", 2))
		},
	})

	on("jetstream.JetStream", jsOf((*rig).withPush), map[string]func(*rig, jetstream.JetStream) error{
		"PushConsumer":       func(r *rig, js jetstream.JetStream) error { return errorOf(js.PushConsumer(r.ctx, "S", "C")) },
		"UpdatePushConsumer": func(r *rig, js jetstream.JetStream) error { return errorOf(js.UpdatePushConsumer(r.ctx, "S", pushC)) },
	})

	on("jetstream.Stream", streamOf((*rig).withPull), map[string]func(*rig, jetstream.Stream) error{
		"Info":                 func(r *rig, s jetstream.Stream) error { return errorOf(s.Info(r.ctx)) },
		"Purge":                func(r *rig, s jetstream.Stream) error { return s.Purge(r.ctx) },
		"GetMsg":               func(r *rig, s jetstream.Stream) error { return errorOf(s.GetMsg(r.ctx, 1)) },
		"GetLastMsgForSubject": func(r *rig, s jetstream.Stream) error { return errorOf(s.GetLastMsgForSubject(r.ctx, "s.a")) },
		"DeleteMsg":            func(r *rig, s jetstream.Stream) error { return s.DeleteMsg(r.ctx, 1) },
		"SecureDeleteMsg":      func(r *rig, s jetstream.Stream) error { return s.SecureDeleteMsg(r.ctx, 1) },
		"ListConsumers":        func(r *rig, s jetstream.Stream) error { return readAll(r, s.ListConsumers(r.ctx).Info()) },
		"ConsumerNames":        func(r *rig, s jetstream.Stream) error { return readAll(r, s.ConsumerNames(r.ctx).Name()) },
	})

	on("jetstream.Stream", streamOf((*rig).withPinned), map[string]func(*rig, jetstream.Stream) error{
		"UnpinConsumer": func(r *rig, s jetstream.Stream) error { return s.UnpinConsumer(r.ctx, "C", "g") },
	})

	on("jetstream.Stream", streamOf((*rig).withStream), map[string]func(*rig, jetstream.Stream) error{
		"CreateConsumer":             func(r *rig, s jetstream.Stream) error { return errorOf(s.CreateConsumer(r.ctx, pullC)) },
		"CreateOrUpdateConsumer":     func(r *rig, s jetstream.Stream) error { return errorOf(s.CreateOrUpdateConsumer(r.ctx, pullC)) },
		"CreatePushConsumer":         func(r *rig, s jetstream.Stream) error { return errorOf(s.CreatePushConsumer(r.ctx, pushC)) },
		"CreateOrUpdatePushConsumer": func(r *rig, s jetstream.Stream) error { return errorOf(s.CreateOrUpdatePushConsumer(r.ctx, pushC)) },
		"OrderedConsumer": func(r *rig, s jetstream.Stream) error {
			return errorOf(s.OrderedConsumer(r.ctx, jetstream.OrderedConsumerConfig{}))
		},
	})

	on("jetstream.Stream", streamOf((*rig).withPull), map[string]func(*rig, jetstream.Stream) error{
		"Consumer":       func(r *rig, s jetstream.Stream) error { return errorOf(s.Consumer(r.ctx, "C")) },
		"UpdateConsumer": func(r *rig, s jetstream.Stream) error { return errorOf(s.UpdateConsumer(r.ctx, pullC)) },
		"DeleteConsumer": func(r *rig, s jetstream.Stream) error { return s.DeleteConsumer(r.ctx, "C") },
		"PauseConsumer": func(r *rig, s jetstream.Stream) error {
			r.needs("2.11")
			return errorOf(s.PauseConsumer(r.ctx, "C", time.Now().Add(time.Hour)))
		},
		"ResumeConsumer": func(r *rig, s jetstream.Stream) error {
			r.needs("2.11")
			return errorOf(s.ResumeConsumer(r.ctx, "C"))
		},
		"ResetConsumer": func(r *rig, s jetstream.Stream) error {
			r.needs("2.14")
			return errorOf(s.ResetConsumer(r.ctx, "C"))
		},
		"ResetConsumerToSequence": func(r *rig, s jetstream.Stream) error {
			r.needs("2.14")
			return errorOf(s.ResetConsumerToSequence(r.ctx, "C", 2))
		},
	})

	on("jetstream.Stream", streamOf((*rig).withPush), map[string]func(*rig, jetstream.Stream) error{
		"PushConsumer":       func(r *rig, s jetstream.Stream) error { return errorOf(s.PushConsumer(r.ctx, "C")) },
		"UpdatePushConsumer": func(r *rig, s jetstream.Stream) error { return errorOf(s.UpdatePushConsumer(r.ctx, pushC)) },
	})
}

func jsOf(fill func(*rig) *rig) func(*rig) jetstream.JetStream {
	return func(r *rig) jetstream.JetStream { return fill(r).js }
}

func streamOf(fill func(*rig) *rig) func(*rig) jetstream.Stream {
	return func(r *rig) jetstream.Stream { return must(fill(r).js.Stream(r.ctx, "S")) }
}
