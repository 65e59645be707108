package main

import (
	"context"

	nats "github.com/hawser/hawser"
	"github.com/hawser/hawser/jetstream"
	"github.com/hawser/hawser/micro"
)

var (
	fromNow        = jetstream.ConsumerConfig{DeliverPolicy: jetstream.DeliverNewPolicy}
	orderedFromNow = jetstream.OrderedConsumerConfig{DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: 4}
)

var subjects = map[string]func(*sequence) subject{
	"connection": connection,
	"async":      func(q *sequence) subject { return subscription(q, must(q.nc.Subscribe(q.name+".a", q.onMsg))) },
	"sync":       func(q *sequence) subject { return subscription(q, must(q.nc.SubscribeSync(q.name+".a"))) },
	"channel": func(q *sequence) subject {
		ch := make(chan *nats.Msg, 2)
		s := subscription(q, must(q.nc.ChanSubscribe(q.name+".a", ch)))
		s.calls["receive"] = func() []any { return results(len(ready(ch))) }
		return s
	},
	"older push": func(q *sequence) subject {
		return olderSubscription(q, must(q.older().Subscribe(q.name+".a", q.onMsg, nats.DeliverNew(), nats.Durable("C"))))
	},
	"older pull": func(q *sequence) subject {
		return olderSubscription(q, must(q.older().PullSubscribe(q.name+".a", "C", nats.DeliverNew())))
	},
	"consume":         func(q *sequence) subject { return pullConsume(q, q.consumer(fromNow)) },
	"ordered consume": func(q *sequence) subject { return pullConsume(q, q.ordered(orderedFromNow)) },
	"push consume": func(q *sequence) subject {
		c := must(q.js.CreatePushConsumer(background, q.name, jetstream.ConsumerConfig{Durable: "C", DeliverPolicy: jetstream.DeliverNewPolicy, DeliverSubject: q.name}))
		return consume(q, must(c.Consume(q.onStored, q.onError())), c.Info)
	},
	"messages":         func(q *sequence) subject { return messages(q, q.consumer(fromNow)) },
	"ordered messages": func(q *sequence) subject { return messages(q, q.ordered(orderedFromNow)) },
	"fetch":            func(q *sequence) subject { return fetches(q, q.consumer(fromNow)) },
	"watcher":          watcher,
	"service":          service,
}

func (q *sequence) onMsg(m *nats.Msg)        { q.handle(m.Data) }
func (q *sequence) onStored(m jetstream.Msg) { q.handle(m.Data()) }

func (q *sequence) onError() jetstream.ConsumeErrHandler {
	return func(_ jetstream.ConsumeContext, err error) { q.note("error", err) }
}

// soon returns a context for a call that may run out of time.
func (q *sequence) soon() context.Context {
	ctx, cancel := context.WithTimeout(background, q.short)
	context.AfterFunc(ctx, cancel)
	return ctx
}

// ready returns what ch holds, and "closed" after it if ch is.
func ready[T any](ch <-chan T) (all []any) {
	for {
		select {
		case v, open := <-ch:
			if !open {
				return append(all, "closed")
			}
			all = append(all, v)
		default:
			return all
		}
	}
}

func connection(q *sequence) subject {
	nc, statuses := q.nc, q.nc.StatusChanged()
	must(nc.Subscribe(q.name+".a", q.onMsg))
	must(q.admin.Conn().Subscribe(q.name, func(m *nats.Msg) { _ = m.Respond(m.Data) })) // not all are requests
	nc.SetDisconnectErrHandler(func(_ *nats.Conn, err error) { q.note("disconnected", err != nil) })
	nc.SetReconnectHandler(func(*nats.Conn) { q.note("reconnected") })
	nc.SetClosedHandler(func(*nats.Conn) { q.note("closed") })
	return subject{calls: calls{
		"Publish":        func() []any { return results(nc.Publish(q.name, []byte("p"))) },
		"Request":        func() []any { return results(nc.Request(q.name, []byte("r"), q.short)) },
		"RequestNobody":  func() []any { return results(nc.RequestWithContext(q.soon(), "nobody", nil)) },
		"Flush":          func() []any { return results(nc.FlushTimeout(q.short)) },
		"FlushContext":   func() []any { return results(nc.FlushWithContext(q.soon())) },
		"RTT":            func() []any { return results(errOf(nc.RTT())) },
		"Subscribe":      func() []any { return results(errOf(nc.Subscribe("other", q.onMsg))) },
		"Barrier":        func() []any { return results(nc.Barrier(func() { q.note("barrier") })) },
		"ForceReconnect": func() []any { return results(nc.ForceReconnect()) },
		"SetServerPool":  func() []any { return results(nc.SetServerPool(nc.Servers())) },
	}, facts: calls{
		"Status":           func() []any { return results(nc.Status()) },
		"IsConnected":      func() []any { return results(nc.IsConnected()) },
		"IsReconnecting":   func() []any { return results(nc.IsReconnecting()) },
		"IsDraining":       func() []any { return results(nc.IsDraining(), nc.IsClosed()) },
		"Stats":            func() []any { return results(nc.Stats()) },
		"NumSubscriptions": func() []any { return results(nc.NumSubscriptions()) },
		"LastError":        func() []any { return results(nc.LastError() != nil) },
		"statuses":         func() []any { return ready(statuses) },
		"Buffered":         func() []any { return results(errOf(nc.Buffered())) },
		"client": func() []any {
			return results(errOf(nc.GetClientID()), errOf(nc.GetClientIP()), errOf(nc.TLSConnectionState()))
		},
		"server": func() []any {
			return results(nc.ConnectedUrl() != "", nc.ConnectedAddr() != "", nc.LocalAddr() != "", nc.ConnectedServerId() != "",
				nc.ConnectedServerVersion(), nc.MaxPayload(), nc.HeadersSupported(), nc.AuthRequired(), len(nc.Servers()))
		},
	}}
}

func subscription(q *sequence, sub *nats.Subscription) subject {
	statuses := sub.StatusChanged()
	sub.SetClosedHandler(func(string) { q.note("closed") })
	data := func(m *nats.Msg, err error) []any { return results(m != nil, err) }
	return subject{drain: "Drain", stop: "Unsubscribe", calls: calls{
		"Unsubscribe":        func() []any { return results(sub.Unsubscribe()) },
		"Drain":              func() []any { return results(sub.Drain()) },
		"AutoUnsubscribe(1)": func() []any { return results(sub.AutoUnsubscribe(1)) },
		"AutoUnsubscribe(3)": func() []any { return results(sub.AutoUnsubscribe(3)) },
		"NextMsg":            func() []any { return data(sub.NextMsg(q.short)) },
		"NextMsgWithContext": func() []any { return data(sub.NextMsgWithContext(q.soon())) },
		"SetPendingLimits":   func() []any { return results(sub.SetPendingLimits(1, -1)) },
		"ClearMaxPending":    func() []any { return results(sub.ClearMaxPending()) },
		"StatusChanged":      func() []any { return ready(sub.StatusChanged()) },
	}, facts: calls{
		"IsValid":          func() []any { return results(sub.IsValid()) },
		"IsDraining":       func() []any { return results(sub.IsDraining()) },
		"Type":             func() []any { return results(sub.Type()) },
		"Pending":          func() []any { return results(sub.Pending()) },
		"MaxPending":       func() []any { return results(sub.MaxPending()) },
		"Delivered":        func() []any { return results(sub.Delivered()) },
		"Dropped":          func() []any { return results(sub.Dropped()) },
		"statuses":         func() []any { return ready(statuses) },
		"NumSubscriptions": func() []any { return results(q.nc.NumSubscriptions()) },
		"nc.IsClosed":      func() []any { return results(q.nc.IsClosed()) },
	}}
}

func olderSubscription(q *sequence, sub *nats.Subscription) subject {
	s := subscription(q, sub)
	s.calls["Fetch"] = func() []any {
		msgs, err := sub.Fetch(1, nats.MaxWait(q.short))
		return results(len(msgs), err)
	}
	s.facts["consumer"] = func() []any { return results(must(q.admin.Stream(background, q.name)).CachedInfo().State.Consumers) }
	return s
}

type infoFunc func(context.Context) (*jetstream.ConsumerInfo, error)

func pullConsume(q *sequence, c jetstream.Consumer) subject {
	return consume(q, must(c.Consume(q.onStored, q.onError())), c.Info)
}

func consume(q *sequence, c jetstream.ConsumeContext, info infoFunc) subject {
	closed := c.Closed()
	return subject{drain: "Drain", stop: "Stop", calls: calls{
		"Stop": func() []any {
			c.Stop()
			return nil
		},
		"Drain": func() []any {
			c.Drain()
			return nil
		},
		"Info": func() []any { return results(errOf(info(q.soon()))) },
	}, facts: calls{
		"Closed":      func() []any { return ready(closed) },
		"nc.IsClosed": func() []any { return results(q.nc.IsClosed()) },
	}}
}

func messages(q *sequence, c jetstream.Consumer) subject {
	it := must(c.Messages())
	next := func() []any {
		m, err := it.Next(jetstream.NextMaxWait(q.short))
		if err != nil {
			return results(err)
		}
		return results(string(m.Data()), m.Ack())
	}
	next() // which makes it pull
	return subject{drain: "Drain", stop: "Stop", calls: calls{
		"Stop": func() []any {
			it.Stop()
			return nil
		},
		"Drain": func() []any {
			it.Drain()
			return nil
		},
		"Next": next,
		"Info": func() []any { return results(errOf(c.Info(q.soon()))) },
	}, facts: calls{"nc.IsClosed": func() []any { return results(q.nc.IsClosed()) }}}
}

func fetches(q *sequence, c jetstream.Consumer) subject {
	return subject{calls: calls{
		"Fetch":        func() []any { return contents(c.Fetch(2, jetstream.FetchMaxWait(q.short))) },
		"Next":         func() []any { return results(errOf(c.Next(jetstream.FetchMaxWait(q.short)))) },
		"Info":         func() []any { return results(errOf(c.Info(q.soon()))) },
		"Publish":      func() []any { return results(errOf(q.js.Publish(q.soon(), q.name+".b", nil))) },
		"PublishAsync": func() []any { return results(errOf(q.js.PublishAsync(q.name+".b", nil))) },
	}, facts: calls{
		"PublishAsyncPending": func() []any { return results(q.js.PublishAsyncPending()) },
		"nc.IsClosed":         func() []any { return results(q.nc.IsClosed()) },
	}}
}

func watcher(q *sequence) subject {
	ctx, cancel := context.WithCancel(background)
	kv := q.bucket(jetstream.KeyValueConfig{})
	w, writer := must(kv.WatchAll(ctx)), must(q.admin.KeyValue(background, q.name))
	return subject{drain: "cancel", stop: "Stop", calls: calls{
		"Stop": func() []any { return results(w.Stop()) },
		"cancel": func() []any {
			cancel()
			return nil
		},
		"Put": func() []any { return results(writer.Put(background, "k", nil)) },
		"Get": func() []any { return results(errOf(kv.Get(q.soon(), "k")) == nil) },
	}, facts: calls{
		"updates": func() (all []any) {
			for _, update := range ready(w.Updates()) {
				if entry, ok := update.(jetstream.KeyValueEntry); ok {
					update = entry.Revision()
				}
				all = append(all, update)
			}
			return all
		},
		"nc.IsClosed": func() []any { return results(q.nc.IsClosed()) },
	}}
}

func service(q *sequence) subject {
	svc := must(micro.AddService(q.nc, micro.Config{
		Name: q.name, Version: "1.0.0", DoneHandler: func(micro.Service) { q.note("done") },
		Endpoint: &micro.EndpointConfig{Subject: q.name, Handler: micro.HandlerFunc(func(req micro.Request) {
			q.handle(req.Data())
			_ = req.Respond(nil) // the caller sees whether it came
		})},
	}))
	return subject{stop: "Stop", calls: calls{
		"Stop": func() []any { return results(svc.Stop()) },
		"Reset": func() []any {
			svc.Reset()
			return nil
		},
		"request": func() []any { return results(errOf(q.admin.Conn().Request(q.name, nil, q.short))) },
	}, facts: calls{
		"Stopped":     func() []any { return results(svc.Stopped()) },
		"nc.IsClosed": func() []any { return results(q.nc.IsClosed()) },
	}}
}
