package main

import (
	"context"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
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
	return &streamClient{
		publishAll: publishInWindow(
			func(data []byte) (jetstream.PubAckFuture, error) { return js.PublishAsync(subject, data) },
			func(ack *jetstream.PubAck) uint64 { return ack.Sequence },
		),
		older: older, subscribeOrdered: older.ordered,
		consumeOrdered: func(ctx context.Context, handle func([]byte)) (func() error, error) {
			consumer, err := js.OrderedConsumer(ctx, stream, jetstream.OrderedConsumerConfig{})
			if err != nil {
				return nil, err
			}
			consuming, err := consumer.Consume(func(m jetstream.Msg) { handle(m.Data()) })
			return func() error { consuming.Stop(); return nil }, err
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
	}, nil
}
