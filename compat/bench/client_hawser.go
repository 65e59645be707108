package main

import (
	"context"
	"errors"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/jetstream"
)

func dialHawser(at endpoint) (*client, error) {
	var opts []hawser.Option
	if at.CAFile != "" {
		opts = append(opts, hawser.Secure(), hawser.RootCAs(at.CAFile))
	}
	nc, err := hawser.Connect(at.Addr, opts...)
	if err != nil {
		return nil, err
	}
	return &client{
		conn: nc,
		publisher: func(header map[string][]string, data []byte) func() error {
			msg := &hawser.Msg{Subject: subject, Header: header, Data: data}
			return func() error { return nc.PublishMsg(msg) }
		},
		subscribe: func(subject string, handle func(map[string][]string, []byte)) error {
			return errorOf(nc.Subscribe(subject, func(m *hawser.Msg) { handle(m.Header, m.Data) }))
		},
		look: func(subject string, handle func(bool, []byte)) error {
			return errorOf(nc.SubscribeView(subject, func(v *hawser.MsgView) { handle(v.Header(traceKey) != nil, v.Data()) }))
		},
		sample: func(keep func([]byte) bool) (func(), error) {
			var kept shelf[hawser.Msg]
			return kept.clear, errorOf(nc.Subscribe(subject, func(m *hawser.Msg) { kept.offer(m, m.Data, keep) }))
		},
		listen: func(subject string) error { return errorOf(nc.Subscribe(subject, func(*hawser.Msg) {})) },
		echo: func() error {
			return errorOf(nc.Subscribe(subject, func(m *hawser.Msg) { _ = m.Respond(m.Data) }))
		},
		request: func(data []byte) ([]byte, error) {
			reply, err := nc.Request(subject, data, patience)
			if err != nil {
				return nil, err
			}
			return reply.Data, nil
		},
		reconnects: func() uint64 { return nc.Stats().Reconnects },
		jetStream:  func() (*streamClient, error) { return hawserStreams(nc) },
	}, nil
}

func hawserStreams(nc *hawser.Conn) (*streamClient, error) {
	js, err := jetstream.New(nc)
	if err != nil {
		return nil, err
	}
	older, err := hawserOlder(nc)
	if err != nil {
		return nil, err
	}
	return &streamClient{
		older: older,
		publishAll: publishInWindow(
			func(data []byte) (jetstream.PubAckFuture, error) { return js.PublishAsync(subject, data) },
			func(ack *jetstream.PubAck) uint64 { return ack.Sequence },
		),
		subscribeOrdered: func(ctx context.Context, handle func([]byte)) (func() error, error) {
			sub, err := nc.SubscribeOrdered(ctx, hawser.OrderedConfig{Stream: stream}, func(m *hawser.Msg) { handle(m.Data) })
			return sub.Unsubscribe, err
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
		bulk: hawserBulk(js), fastIngest: hawserBulk(js),
		viewOrdered: func(ctx context.Context, handle func([]byte)) (func() error, error) {
			sub, err := nc.SubscribeOrderedView(ctx, hawser.OrderedConfig{Stream: stream}, func(v *hawser.MsgView) { handle(v.Data()) })
			return sub.Unsubscribe, err
		},
		// A failed ack shows in awaitAcks.
		consumeAndAck: hawserAcking(js, func(c jetstream.Consumer, handle func([]byte)) (jetstream.ConsumeContext, error) {
			return c.Consume(func(m jetstream.Msg) {
				_ = m.Ack()
				handle(m.Data())
			})
		}),
		viewAndAck: hawserAcking(js, func(c jetstream.Consumer, handle func([]byte)) (jetstream.ConsumeContext, error) {
			return jetstream.ConsumeView(c, func(v *jetstream.MsgView) {
				_ = v.Ack()
				handle(v.Data())
			})
		}),
	}, nil
}

func hawserAcking(js jetstream.JetStream, start func(jetstream.Consumer, func([]byte)) (jetstream.ConsumeContext, error)) streamReader {
	return func(ctx context.Context, handle func([]byte)) (func() error, error) {
		consumer, err := js.CreateConsumer(ctx, stream, jetstream.ConsumerConfig{AckPolicy: jetstream.AckExplicitPolicy})
		if err != nil {
			return nil, err
		}
		consuming, err := start(consumer, handle)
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
	}
}

func hawserBulk(js jetstream.JetStream) streamWriter {
	return func(ctx context.Context, next func() []byte) error {
		p, err := jetstream.NewBulkPublisher(ctx, js, stream)
		if err != nil {
			return err
		}
		for data := next(); data != nil && err == nil; data = next() {
			err = p.Publish(ctx, subject, data)
		}
		return errors.Join(err, p.Close(ctx))
	}
}
