package main

import (
	"context"
	"fmt"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/synadia-io/orbit.go/jetstreamext"
)

func dialNATS(at endpoint) (*client, error) {
	var opts []nats.Option
	if at.CAFile != "" {
		opts = append(opts, nats.Secure(), nats.RootCAs(at.CAFile))
	}
	nc, err := nats.Connect(at.Addr, opts...)
	if err != nil {
		return nil, err
	}
	return &client{
		conn: nc,
		publisher: func(header map[string][]string, data []byte) func() error {
			msg := &nats.Msg{Subject: subject, Header: header, Data: data}
			return func() error { return nc.PublishMsg(msg) }
		},
		subscribe: func(subject string, handle func(map[string][]string, []byte)) error {
			return errorOf(nc.Subscribe(subject, func(m *nats.Msg) { handle(m.Header, m.Data) }))
		},
		look: func(subject string, handle func(bool, []byte)) error {
			return errorOf(nc.Subscribe(subject, func(m *nats.Msg) { handle(m.Header.Get(traceKey) != "", m.Data) }))
		},
		sample: func(keep func([]byte) bool) (func(), error) {
			var kept shelf[nats.Msg]
			return kept.clear, errorOf(nc.Subscribe(subject, func(m *nats.Msg) { kept.offer(m, m.Data, keep) }))
		},
		listen: func(subject string) error { return errorOf(nc.Subscribe(subject, func(*nats.Msg) {})) },
		echo: func() error {
			return errorOf(nc.Subscribe(subject, func(m *nats.Msg) { _ = m.Respond(m.Data) }))
		},
		request: func(data []byte) ([]byte, error) {
			reply, err := nc.Request(subject, data, patience)
			if err != nil {
				return nil, err
			}
			return reply.Data, nil
		},
		reconnects: func() uint64 { return nc.Stats().Reconnects },
		jetStream:  func() (*streamClient, error) { return natsStreams(nc) },
	}, nil
}

func natsStreams(nc *nats.Conn) (*streamClient, error) {
	js, err := jetstream.New(nc)
	if err != nil {
		return nil, err
	}
	older, err := natsOlder(nc)
	if err != nil {
		return nil, err
	}
	c := &streamClient{
		publishAll: publishInWindow(
			func(data []byte) (jetstream.PubAckFuture, error) { return js.PublishAsync(subject, data) },
			func(ack *jetstream.PubAck) uint64 { return ack.Sequence },
		),
		older: older, subscribeOrdered: older.ordered, viewOrdered: older.ordered, fastIngest: orbitFastIngest(js),
		publish: func(data []byte) error { return errorOf(js.Publish(context.Background(), subject, data)) },
		openKey: func() (func() ([]byte, error), error) {
			kv, err := js.KeyValue(context.Background(), keysBucket)
			return func() ([]byte, error) {
				entry, err := kv.Get(context.Background(), subject)
				if err != nil {
					return nil, err
				}
				return entry.Value(), nil
			}, err
		},
		consumeOrdered: func(ctx context.Context, handle func([]byte)) (func() error, error) {
			consumer, err := js.OrderedConsumer(ctx, stream, jetstream.OrderedConsumerConfig{})
			if err != nil {
				return nil, err
			}
			consuming, err := consumer.Consume(func(m jetstream.Msg) { handle(m.Data()) })
			return func() error {
				consuming.Stop()
				return nil
			}, err
		},
		consumeAndAck: func(ctx context.Context, handle func([]byte)) (func() error, error) {
			consumer, err := js.CreateConsumer(ctx, stream, jetstream.ConsumerConfig{AckPolicy: jetstream.AckExplicitPolicy})
			if err != nil {
				return nil, err
			}
			consuming, err := consumer.Consume(func(m jetstream.Msg) {
				_ = m.Ack() // a failure shows in awaitAcks
				handle(m.Data())
			})
			return func() error {
				consuming.Stop()
				if err := awaitAcks(func() (int, error) {
					info, err := consumer.Info(ctx)
					if err != nil {
						return 0, err
					}
					return info.NumAckPending, nil
				}); err != nil {
					return err
				}
				return js.DeleteConsumer(ctx, stream, consumer.CachedInfo().Name)
			}, err
		},
	}
	c.bulk, c.viewAndAck = c.publishAll, c.consumeAndAck
	return c, nil
}

func orbitFastIngest(js jetstream.JetStream) streamWriter {
	return func(ctx context.Context, next func() []byte) error {
		p, err := jetstreamext.NewFastPublisher(js)
		if err != nil {
			return err
		}
		var sent uint64
		for data := next(); data != nil; data, sent = next(), sent+1 {
			if _, err := p.Add(subject, data); err != nil {
				return err
			}
		}
		ack, err := p.Close(ctx)
		if err == nil && ack.BatchSize != sent {
			err = fmt.Errorf("short count: %d of %d messages were stored", ack.BatchSize, sent)
		}
		return err
	}
}
