package main

import (
	"sync/atomic"
	"time"

	nats "github.com/hawser/hawser"
)

func await(f nats.PubAckFuture, err error) []any {
	if err != nil {
		return results("at once", err)
	}
	select {
	case ack := <-f.Ok():
		return results(ack, f.Msg())
	case err := <-f.Err():
		return results(err, f.Msg())
	}
}

func publishing() {
	for name, opts := range sorted(map[string][]nats.PubOpt{
		"nothing": nil, "id": {nats.MsgId("b")}, "known id": {nats.MsgId("a")}, "stream": {nats.ExpectStream("S")}, "other stream": {nats.ExpectStream("T")},
		"sequence": {nats.ExpectLastSequence(4)}, "sequence 0": {nats.ExpectLastSequence(0)}, "subject's sequence": {nats.ExpectLastSequencePerSubject(3)},
		"subject's sequence 0": {nats.ExpectLastSequencePerSubject(0)}, "last id": {nats.ExpectLastMsgId("a")}, "other last id": {nats.ExpectLastMsgId("x")},
		"TTL": {nats.MsgTTL(time.Hour)}, "no TTL": {nats.MsgTTL(0), nats.MsgId("")}, "ack wait": {nats.AckWait(patience)}, "context": {within(time.Hour)}, "ended context": {cancelled()},
		"two limits": {within(time.Hour), nats.AckWait(patience)}, "stall wait": {nats.StallWait(time.Second)}, "stall wait 0": {nats.StallWait(0)},
		"retries": {nats.RetryAttempts(1), nats.RetryWait(0)}, "endless retries": {nats.RetryAttempts(-1)}, "endless retries and a limit": {nats.RetryAttempts(-1), nats.AckWait(patience)},
	}) {
		prepare := func() {
			must(admin.UpdateStream(&nats.StreamConfig{Name: "S", Subjects: []string{"s.>"}, Storage: nats.MemoryStorage, AllowMsgTTL: true}))
			must(admin.Publish("s.b", nil, nats.MsgId("a")))
		}
		try("publish with "+name, func(r *run) []any {
			prepare()
			return results(results(r.js.Publish("s.a", []byte("x"), opts...)), results(admin.GetMsg("S", 5)))
		})
		try("async publish with "+name, func(r *run) []any {
			prepare()
			return results(await(r.js.PublishAsync("s.a", []byte("x"), opts...)), results(admin.GetMsg("S", 5)))
		})
	}
	try("publish of a Msg", func(r *run) []any {
		msg := func(reply string) *nats.Msg {
			return &nats.Msg{Subject: "s.a", Reply: reply, Header: nats.Header{"K": {"v"}}}
		}
		m := msg("")
		f := must(r.js.PublishMsgAsync(m))
		return results(await(f, nil), f.Msg() == m, m.Reply, results(r.js.PublishMsg(msg("r"))), await(r.js.PublishMsgAsync(msg("r"))), results(admin.GetMsg("S", 4)))
	})
	try("publish option with a header", func(r *run) []any {
		m := &nats.Msg{Subject: "s.a"}
		must(r.js.PublishMsg(m, nats.MsgId("a")))
		return results(m)
	})
	try("publish that cannot be sent", func(r *run) []any {
		huge := make([]byte, r.nc.MaxPayload()+1)
		return results(errOf(r.js.Publish("", nil)), errOf(r.js.PublishAsync("", nil)), errOf(r.js.Publish("s.a", huge)), errOf(r.js.PublishAsync("s.a", huge)), r.js.PublishAsyncPending())
	})
	for name, opts := range sorted(map[string][]nats.PubOpt{"default": nil, "none": {nats.RetryAttempts(0)}, "three": {nats.RetryAttempts(3), nats.RetryWait(time.Millisecond)}}) {
		try("retries without a stream: "+name, func(r *run) []any {
			sync, sent := errOf(r.js.Publish("none", nil, opts...)), r.nc.Stats().OutMsgs
			return results(sync, sent, await(r.js.PublishAsync("none", nil, opts...)), r.nc.Stats().OutMsgs-sent)
		})
	}
	try("endless retries", func(r *run) []any {
		return results(errOf(r.js.Publish("none", nil, nats.RetryAttempts(-1), nats.RetryWait(time.Millisecond), nats.AckWait(short))),
			errOf(r.js.Publish("none", nil, nats.RetryAttempts(-1), nats.RetryWait(time.Millisecond), within(short))))
	})
	try("publish without an ack", func(r *run) []any {
		must(r.nc.Subscribe("silent", ignore))
		must(r.nc.Subscribe("wrong", func(m *nats.Msg) { check(m.Respond(m.Data)) }))
		js := must(r.nc.JetStream(nats.MaxWait(short), nats.PublishAsyncTimeout(short)))
		return results(errOf(js.Publish("silent", nil)), errOf(r.js.Publish("silent", nil, nats.AckWait(short))), errOf(r.js.Publish("silent", nil, within(short))),
			await(js.PublishAsync("silent", nil)), errOf(r.js.Publish("wrong", []byte("?"))), errOf(r.js.Publish("wrong", []byte("{}"))), await(r.js.PublishAsync("wrong", []byte("?"))))
	})
	try("full window", func(r *run) []any {
		must(r.nc.Subscribe("silent", ignore))
		var failed atomic.Int32
		js := must(r.nc.JetStream(nats.PublishAsyncMaxPending(3), nats.PublishAsyncErrHandler(func(nats.JetStream, *nats.Msg, error) { failed.Add(1) })))
		first, accepted := must(js.PublishAsync("silent", nil)), 1
		var err error
		for ; err == nil; accepted++ {
			_, err = js.PublishAsync("silent", nil, nats.StallWait(short/5))
		}
		pending := js.PublishAsyncPending()
		js.CleanupPublisher()
		<-js.PublishAsyncComplete()
		return results(accepted, err, pending, await(first, nil), until(func() bool { return int(failed.Load()) == pending }), await(js.PublishAsync("s.a", nil)))
	})
	try("async error handler", func(r *run) []any {
		reported := make(chan []any, 1)
		js := must(r.nc.JetStream(nats.PublishAsyncErrHandler(func(js nats.JetStream, m *nats.Msg, err error) { reported <- results(js != nil, m, err) })))
		must(js.PublishAsync("s.a", []byte("x"), nats.ExpectLastSequence(1)))
		return <-reported
	})
	try("async publish whose link ends", func(r *run) []any {
		arrived := must(r.nc.SubscribeSync("silent"))
		f := must(r.js.PublishAsync("silent", nil))
		must(arrived.NextMsg(patience))
		r.cut()
		return await(f, nil)
	})
}
