package main

import (
	"context"
	"slices"
	"strings"
	"time"

	nats "github.com/hawser/hawser"
)

// forms has each way to subscribe.
var forms = map[string]func(js nats.JetStreamContext, subject string, opts ...nats.SubOpt) (*nats.Subscription, error){
	"handler": func(js nats.JetStreamContext, subject string, opts ...nats.SubOpt) (*nats.Subscription, error) {
		return js.Subscribe(subject, ignore, opts...)
	},
	"sync": nats.JetStreamContext.SubscribeSync,
	"channel": func(js nats.JetStreamContext, subject string, opts ...nats.SubOpt) (*nats.Subscription, error) {
		return js.ChanSubscribe(subject, make(chan *nats.Msg, 7), opts...)
	},
	"queue": func(js nats.JetStreamContext, subject string, opts ...nats.SubOpt) (*nats.Subscription, error) {
		return js.QueueSubscribe(subject, "Q", ignore, opts...)
	},
	"sync queue": func(js nats.JetStreamContext, subject string, opts ...nats.SubOpt) (*nats.Subscription, error) {
		return js.QueueSubscribeSync(subject, "Q", opts...)
	},
	"channel queue": func(js nats.JetStreamContext, subject string, opts ...nats.SubOpt) (*nats.Subscription, error) {
		return js.ChanQueueSubscribe(subject, "Q", make(chan *nats.Msg, 7), opts...)
	},
	"pull": func(js nats.JetStreamContext, subject string, opts ...nats.SubOpt) (*nats.Subscription, error) {
		return js.PullSubscribe(subject, "", opts...)
	},
	"durable pull": func(js nats.JetStreamContext, subject string, opts ...nats.SubOpt) (*nats.Subscription, error) {
		return js.PullSubscribe(subject, "C", opts...)
	},
	"ordered": func(js nats.JetStreamContext, subject string, opts ...nats.SubOpt) (*nats.Subscription, error) {
		return js.SubscribeSync(subject, append(opts, nats.OrderedConsumer())...)
	},
}

var subOpts = map[string][]nats.SubOpt{
	"nothing": nil, "AckAll": {nats.AckAll()}, "AckExplicit": {nats.AckExplicit()}, "AckNone": {nats.AckNone()}, "AckWait": {nats.AckWait(time.Hour)},
	"BackOff": {nats.BackOff([]time.Duration{time.Hour})}, "ConsumerMemoryStorage": {nats.ConsumerMemoryStorage()}, "ConsumerReplicas": {nats.ConsumerReplicas(1)},
	"DeliverAll": {nats.DeliverAll()}, "DeliverLast": {nats.DeliverLast()}, "DeliverLastPerSubject": {nats.DeliverLastPerSubject()}, "DeliverNew": {nats.DeliverNew()},
	"StartSequence": {nats.StartSequence(2)}, "StartTime": {nats.StartTime(longAgo)}, "DeliverSubject": {nats.DeliverSubject("own")}, "Description": {nats.Description("d")},
	"EnableFlowControl": {nats.EnableFlowControl(), nats.IdleHeartbeat(time.Hour)}, "IdleHeartbeat": {nats.IdleHeartbeat(time.Hour)}, "HeadersOnly": {nats.HeadersOnly()},
	"InactiveThreshold": {nats.InactiveThreshold(time.Hour)}, "ManualAck": {nats.ManualAck()}, "MaxAckPending": {nats.MaxAckPending(5)}, "MaxDeliver": {nats.MaxDeliver(4)},
	"MaxRequestBatch": {nats.MaxRequestBatch(2)}, "MaxRequestExpires": {nats.MaxRequestExpires(time.Hour)}, "MaxRequestMaxBytes": {nats.MaxRequestMaxBytes(9000)},
	"PullMaxWaiting": {nats.PullMaxWaiting(3)}, "RateLimit": {nats.RateLimit(90000)}, "ReplayInstant": {nats.ReplayInstant()}, "ReplayOriginal": {nats.ReplayOriginal()},
}

var namingOpts = map[string][]nats.SubOpt{
	"nothing": nil, "Durable": {nats.Durable("C")}, "ConsumerName": {nats.ConsumerName("C")}, "two names": {nats.Durable("C"), nats.ConsumerName("D")},
	"BindStream": {nats.BindStream("S")}, "missing stream": {nats.BindStream("T")}, "Bind": {nats.Bind("S", "C")}, "Bind to another": {nats.Bind("S", "D"), nats.Durable("C")},
	"SkipConsumerLookup": {nats.Durable("C"), nats.SkipConsumerLookup()}, "Bind without lookup": {nats.Bind("S", "C"), nats.SkipConsumerLookup()},
	"OrderedConsumer": {nats.OrderedConsumer()}, "IdleHeartbeat": {nats.IdleHeartbeat(time.Hour)}, "EnableFlowControl": {nats.EnableFlowControl()},
}

// outcome describes a new subscription, and what is on the server.
func outcome(sub *nats.Subscription, err error) []any {
	var configs []nats.ConsumerConfig
	var isOrdered bool
	for info := range admin.Consumers("S") {
		if cfg := &info.Config; cfg.FlowControl && cfg.MaxDeliver == 1 { // see the scenario "consumer of an ordered subscription"
			cfg.AckWait = 0
			cfg.MaxAckPending = 0
			cfg.Replicas = 0
			isOrdered = true
		}
		configs = append(configs, info.Config)
	}
	if err != nil {
		return results(err, len(configs))
	}
	msgs, bytes, limitErr := sub.PendingLimits()
	subject := sub.Subject
	if isOrdered {
		subject = ""
	}
	return results(subject, sub.Queue, sub.Type(), configs, results(sub.InitialConsumerPending()), msgs, bytes, limitErr)
}

func subscribing() {
	for form, subscribe := range sorted(forms) {
		for name, opts := range sorted(namingOpts) {
			try(form+" with "+name, func(r *run) []any { return outcome(subscribe(r.js, "s.a", opts...)) })
		}
		try(form+" to odd subjects", func(r *run) []any {
			return results(errOf(subscribe(r.js, "")), errOf(subscribe(r.js, "none")), errOf(subscribe(r.js, "s a", nats.BindStream("S"))), outcome(subscribe(r.js, "", nats.BindStream("S"))))
		})
		try(form+" to several filters", func(r *run) []any {
			filters := nats.ConsumerFilterSubjects("s.a", "s.b")
			return results(errOf(subscribe(r.js, "", filters)), errOf(subscribe(r.js, "s.a", filters)), outcome(subscribe(r.js, "", filters, nats.BindStream("S"))))
		})
	}
	for _, form := range []string{"sync", "pull", "ordered"} {
		for name, opts := range sorted(subOpts) {
			try(form+" option "+name, func(r *run) []any { return outcome(forms[form](r.js, "s.a", opts...)) })
		}
	}
	try("consumer of an ordered subscription", func(r *run) []any {
		sub := must(r.js.SubscribeSync("s.a", nats.OrderedConsumer()))
		return results(sub.Subject, must(sub.ConsumerInfo()).Config.AckWait)
	})
	try("legacy subscriptions", func(r *run) []any {
		js := must(r.nc.JetStream(nats.UseLegacyDurableConsumers()))
		return results(errOf(js.SubscribeSync("s.a")), errOf(js.SubscribeSync("s.a", nats.Durable("C"))), errOf(js.PullSubscribe("s.a", "D")), errOf(js.SubscribeSync("s.a", nats.ConsumerName("E"))))
	})
	try("bad subscription options", func(r *run) (all []any) {
		for _, opts := range [][]nats.SubOpt{
			{nats.Durable("")}, {nats.Durable("a.b")}, {nats.Durable("C"), nats.Durable("D")}, {nats.Durable("C"), nats.Durable("C")}, {nats.Durable("C"), nats.Bind("S", "D")},
			{nats.Bind("", "C")}, {nats.Bind("S", "")}, {nats.Bind("S", "a.b")}, {nats.Bind("a.b", "C")}, {nats.BindStream("S"), nats.BindStream("T")}, {nats.BindStream("T"), nats.Bind("S", "C")},
			{nats.Bind("S", "C"), nats.Bind("S", "D")}, {nats.BindStream("a b")}, {nats.ConsumerName("a.b")}, {nats.ConsumerReplicas(0)}, {nats.InactiveThreshold(-1)}, {cancelled()},
		} {
			all = append(all, errOf(r.js.SubscribeSync("s.a", opts...)))
		}
		return append(all, errOf(r.js.Subscribe("s.a", nil)), errOf(r.js.QueueSubscribe("s.a", "Q", nil)), errOf(r.js.QueueSubscribeSync("s.a", "a.b")),
			errOf(r.js.QueueSubscribeSync("s.a", "a b", nats.Durable("C"))), errOf(r.js.PullSubscribe("s.a", "a.b")), errOf(r.js.ChanSubscribe("s.a", nil)), must(admin.StreamInfo("S")).State.Consumers)
	})
	try("deliveries", func(r *run) (all []any) {
		for _, opts := range [][]nats.SubOpt{nil, {nats.OrderedConsumer()}, {nats.HeadersOnly(), nats.OrderedConsumer()}, {nats.EnableFlowControl(), nats.IdleHeartbeat(short)}} {
			handled, sent := make(chan *nats.Msg, 3), make(chan *nats.Msg, 3)
			must(r.js.Subscribe("s.*", func(m *nats.Msg) { handled <- m }, opts...))
			must(r.js.ChanSubscribe("s.*", sent, opts...))
			sub := must(r.js.SubscribeSync("s.b", opts...))
			m := must(sub.NextMsg(patience))
			all = append(all, take(handled, 3), take(sent, 3), m, m.Sub == sub, results(m.Metadata()), errOf(sub.NextMsg(2*short)), results(sub.Delivered()), must(sub.ConsumerInfo()).Delivered)
		}
		r.forget()
		return all
	})
	try("plain subscription", func(r *run) []any {
		sub := must(r.nc.SubscribeSync("a"))
		return results(errOf(sub.ConsumerInfo()), errOf(sub.InitialConsumerPending()), errOf(sub.Fetch(1)), errOf(sub.FetchBatch(1)))
	})
	try("consumer deleted under a subscription", func(r *run) []any {
		sub := must(r.js.SubscribeSync("s.x", nats.Durable("C"), nats.IdleHeartbeat(short)))
		check(admin.DeleteConsumer("S", "C"))
		return results(take(r.reports, 2), sub.IsValid(), errOf(sub.NextMsg(short)), errOf(sub.ConsumerInfo()), sub.Unsubscribe())
	})
	try("gap in the deliveries", func(r *run) []any {
		sub := must(r.js.SubscribeSync("s.*", nats.Durable("C"), nats.IdleHeartbeat(short), nats.DeliverNew(), nats.DeliverSubject("to")))
		must(admin.Publish("s.a", nil))
		must(sub.NextMsg(patience))
		r.feignsGap.Store(true)
		return take(r.reports, 1)
	})
}

func existing() {
	for name, opts := range sorted(subOpts) {
		for form, deliverTo := range sorted(map[string]string{"sync": "to", "pull": ""}) {
			try(form+" to an existing consumer with "+name, func(r *run) []any {
				must(admin.AddConsumer("S", &nats.ConsumerConfig{Durable: "C", AckPolicy: nats.AckExplicitPolicy, DeliverSubject: deliverTo}))
				sub, err := forms[form](r.js, "s.a", append(slices.Clone(opts), nats.Durable("C"))...)
				if err != nil {
					return results(err)
				}
				return results(sub.Subject, results(sub.InitialConsumerPending()), sub.Unsubscribe(), errOf(admin.ConsumerInfo("S", "C")))
			})
		}
	}
	for name, cfg := range sorted(map[string]nats.ConsumerConfig{
		"pull": {}, "push": {DeliverSubject: "to"}, "group": {DeliverSubject: "to", DeliverGroup: "Q"}, "other group": {DeliverSubject: "to", DeliverGroup: "R"},
		"other filter": {DeliverSubject: "to", FilterSubject: "s.b"}, "wider filter": {FilterSubject: "s.*"}, "filters": {FilterSubjects: []string{"s.b", "s.c"}},
		"beating group": {DeliverSubject: "to", DeliverGroup: "Q", Heartbeat: time.Hour}, "late": {DeliverSubject: "to", DeliverPolicy: nats.DeliverByStartTimePolicy, OptStartTime: &longAgo},
	}) {
		for _, form := range []string{"sync", "sync queue", "pull"} {
			try(form+" bound twice to a consumer: "+name, func(r *run) []any {
				cfg.Durable = "C"
				must(admin.AddConsumer("S", &cfg))
				_, first := forms[form](r.js, "s.a", nats.Bind("S", "C"))
				check(r.nc.Flush())
				if first == nil && cfg.DeliverSubject != "" {
					until(func() bool { return must(admin.ConsumerInfo("S", "C")).PushBound })
				}
				return results(first, errOf(forms[form](r.js, "", nats.Bind("S", "C"))))
			})
		}
	}
	try("existing consumer with another start", func(r *run) []any {
		must(admin.AddConsumer("S", &nats.ConsumerConfig{Durable: "C", DeliverPolicy: nats.DeliverByStartSequencePolicy, OptStartSeq: 2}))
		must(admin.AddConsumer("S", &nats.ConsumerConfig{Durable: "D", DeliverPolicy: nats.DeliverByStartTimePolicy, OptStartTime: &longAgo}))
		return results(errOf(r.js.PullSubscribe("s.a", "C", nats.StartSequence(3))), errOf(r.js.PullSubscribe("s.a", "C", nats.StartSequence(2))),
			errOf(r.js.PullSubscribe("s.a", "D", nats.StartTime(longAgo.Add(time.Hour)))), errOf(r.js.PullSubscribe("s.a", "D", nats.StartTime(longAgo.Local()))))
	})
	try("loser of a race", func(r *run) []any {
		winner := func(subject string, _ []byte) {
			if strings.Contains(subject, "CREATE") {
				must(admin.QueueSubscribeSync("s.x", "Q"))
			}
		}
		sub := must(must(r.nc.JetStream(nats.ClientTrace{RequestSent: winner})).QueueSubscribeSync("s.x", "Q"))
		return results(sub.Subject == must(admin.ConsumerInfo("S", "Q")).Config.DeliverSubject, sub.Unsubscribe(), errOf(admin.ConsumerInfo("S", "Q")))
	})
	for _, form := range []string{"sync", "pull"} {
		try(form+" without lookup of another's consumer", func(r *run) []any {
			must(admin.AddConsumer("S", &nats.ConsumerConfig{Durable: "C", AckPolicy: nats.AckExplicitPolicy, FilterSubject: "s.a", DeliverSubject: map[string]string{"sync": "to"}[form]}))
			sub, err := forms[form](r.js, "s.a", nats.Durable("C"), nats.SkipConsumerLookup())
			if err != nil {
				return results(err)
			}
			return results(outcome(sub, nil), sub.Unsubscribe(), errOf(admin.ConsumerInfo("S", "C")))
		})
	}
	try("push bound without lookup", func(r *run) []any {
		must(admin.AddConsumer("S", &nats.ConsumerConfig{Durable: "C", AckPolicy: nats.AckExplicitPolicy, DeliverSubject: "to"}))
		sub := must(r.js.SubscribeSync("", nats.Bind("S", "C"), nats.SkipConsumerLookup(), nats.DeliverSubject("to")))
		return results(sub.Subject, results(sub.NextMsg(patience)), sub.Unsubscribe(), errOf(admin.ConsumerInfo("S", "C")))
	})
}

func endings() {
	isGone := func() bool { return must(admin.StreamInfo("S")).State.Consumers == 0 }
	for _, form := range []string{"handler", "sync", "channel", "queue", "durable pull", "ordered"} {
		subscribe := func(r *run, opts ...nats.SubOpt) *nats.Subscription {
			defer r.forget()
			return must(forms[form](r.js, "s.x", opts...))
		}
		try(form+" unsubscribed", func(r *run) []any {
			sub := subscribe(r)
			return results(sub.Unsubscribe(), until(isGone), sub.IsValid(), sub.Unsubscribe(), errOf(sub.ConsumerInfo()), results(sub.InitialConsumerPending()), errOf(sub.Fetch(1)), errOf(sub.FetchBatch(1)))
		})
		try(form+" drained", func(r *run) []any {
			sub := subscribe(r)
			return results(sub.Drain(), until(isGone), until(func() bool { return !sub.IsValid() }))
		})
		try(form+" in a connection's drain", func(r *run) []any {
			subscribe(r)
			if form == "queue" || form == "durable pull" { // Hawser keeps these, so its calls differ too
				defer r.forget()
			}
			return results(r.nc.Drain(), until(r.nc.IsClosed), until(isGone))
		})
		try(form+" whose context ends", func(r *run) []any {
			ctx, cancel := context.WithCancel(context.Background())
			sub := subscribe(r, nats.Context(ctx))
			cancel()
			return results(until(isGone), sub.IsValid())
		})
	}
	try("durable in a Close", func(r *run) []any {
		must(r.js.SubscribeSync("s.a", nats.Durable("C")))
		r.nc.Close()
		return results(isGone())
	})
	for name, opt := range sorted(map[string]nats.SubOpt{"durable": nats.Durable("C"), "ordered": nats.OrderedConsumer()}) {
		try(name+" with a quota", func(r *run) []any {
			sub := must(r.js.SubscribeSync("s.x", opt))
			check(sub.AutoUnsubscribe(1))
			must(admin.Publish("s.x", nil))
			must(admin.Publish("s.x", nil))
			defer r.forget()
			defer until(func() bool { return name == "durable" || isGone() })
			return results(results(sub.NextMsg(patience)), errOf(sub.NextMsg(short)), sub.IsValid(), sub.Unsubscribe(), errOf(admin.ConsumerInfo("S", "C")))
		})
	}
}

// acks returns what each way to acknowledge sends, and what a second ack then gives.
func acks(r *run, receive func() *nats.Msg) (all []any) {
	acks := must(r.nc.SubscribeSync("$JS.ACK.>"))
	for _, ack := range []func(*nats.Msg, ...nats.AckOpt) error{
		(*nats.Msg).Ack, (*nats.Msg).AckSync, (*nats.Msg).Nak, (*nats.Msg).Term, (*nats.Msg).InProgress,
		func(m *nats.Msg, opts ...nats.AckOpt) error { return m.NakWithDelay(time.Hour, opts...) },
		func(m *nats.Msg, opts ...nats.AckOpt) error { return m.NakWithDelay(0, opts...) },
	} {
		for _, opts := range [][]nats.AckOpt{nil, {nats.AckWait(patience)}, {within(patience)}, {within(patience), nats.AckWait(patience)}} {
			m := receive()
			all = append(all, ack(m, opts...), m.InProgress(), m.Ack())
			check(r.nc.Flush())
			for n, _, _ := acks.Pending(); n > 0; n-- {
				sent := must(acks.NextMsg(patience))
				all = append(all, strings.ReplaceAll(string(sent.Data), ": ", ":"), sent.Reply != "")
			}
		}
	}
	return all
}

func acking() {
	fill := func() {
		for range 30 {
			must(admin.Publish("s.x", nil))
		}
	}
	try("acks", func(r *run) []any {
		fill()
		sub := must(r.js.SubscribeSync("s.x"))
		return acks(r, func() *nats.Msg { return must(sub.NextMsg(patience)) })
	})
	try("acks of a reply", func(r *run) []any {
		fill()
		must(admin.AddConsumer("S", &nats.ConsumerConfig{Durable: "C", AckPolicy: nats.AckExplicitPolicy, FilterSubject: "s.x"}))
		sub := must(r.nc.SubscribeSync("to"))
		return acks(r, func() *nats.Msg {
			check(r.nc.PublishRequest("$JS.API.CONSUMER.MSG.NEXT.S.C", "to", nil))
			return must(sub.NextMsg(patience))
		})
	})
	try("acks that cannot be sent", func(r *run) []any {
		var none *nats.Msg
		plain, unacked := must(r.nc.SubscribeSync("a")), must(must(r.js.SubscribeSync("s.a", nats.AckNone())).NextMsg(patience))
		ordered, sub := must(must(r.js.SubscribeSync("s.a", nats.OrderedConsumer())).NextMsg(patience)), must(r.js.SubscribeSync("s.a"))
		check(r.nc.Publish("a", nil))
		check(r.nc.PublishRequest("a", "a", nil))
		check(r.nc.PublishRequest("a", "nobody", nil))
		bare, silent, unheard := must(plain.NextMsg(patience)), must(plain.NextMsg(patience)), must(plain.NextMsg(patience))
		first, second := must(sub.NextMsg(patience)), must(sub.NextMsg(patience))
		all := results(none.Ack(), new(nats.Msg).Ack(), bare.Ack(), errOf(silent.Metadata()), silent.AckSync(nats.AckWait(short)), silent.Ack(within(short)), silent.Ack(cancelled()), silent.Ack(),
			unheard.AckSync(), unacked.Ack(), unacked.InProgress(), ordered.Ack(), sub.Unsubscribe(), first.Ack())
		r.nc.Close()
		r.forget()
		return append(all, second.Ack(), second.Ack())
	})
	for name, opts := range sorted(map[string][]nats.SubOpt{"nothing": nil, "ManualAck": {nats.ManualAck()}, "AckAll": {nats.AckAll()}, "AckNone": {nats.AckNone()}, "a bound AckNone": {nats.Bind("S", "C")}}) {
		try("automatic ack with "+name, func(r *run) []any {
			must(admin.AddConsumer("S", &nats.ConsumerConfig{Durable: "C", DeliverSubject: "to"}))
			acks, handled := must(r.nc.SubscribeSync("$JS.ACK.>")), make(chan error, 3)
			must(r.js.Subscribe("s.*", func(m *nats.Msg) {
				if m.Subject == "s.b" {
					handled <- m.Term()
				} else {
					handled <- nil
				}
			}, opts...))
			all, done := take(handled, 3), make(chan struct{})
			check(r.nc.Barrier(func() { close(done) }))
			<-done
			check(r.nc.Flush())
			return append(all, results(acks.Pending()))
		})
	}
}
