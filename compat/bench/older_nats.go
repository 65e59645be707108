package main

import (
	"context"
	"errors"

	"github.com/nats-io/nats.go"
)

// natsOlder measures the API of nc.JetStream.
func natsOlder(nc *nats.Conn) (*olderClient, error) {
	js, err := nc.JetStream(nats.MaxWait(patience))
	if err != nil {
		return nil, err
	}
	stopAfterAcks := func(sub *nats.Subscription) error {
		return errors.Join(awaitAcks(func() (int, error) {
			info, err := sub.ConsumerInfo()
			if err != nil {
				return 0, err
			}
			return info.NumAckPending, nil
		}), sub.Unsubscribe())
	}
	return &olderClient{
		publishAll: publishInWindow(
			func(data []byte) (nats.PubAckFuture, error) { return js.PublishAsync(subject, data) },
			func(ack *nats.PubAck) uint64 { return ack.Sequence },
		),
		ordered: func(_ context.Context, handle func([]byte)) (func() error, error) {
			sub, err := js.Subscribe(subject, func(m *nats.Msg) { handle(m.Data) }, nats.BindStream(stream), nats.OrderedConsumer())
			return sub.Unsubscribe, err
		},
		push: func(_ context.Context, handle func([]byte)) (func() error, error) {
			sub, err := js.Subscribe(subject, func(m *nats.Msg) { handle(m.Data) }, nats.BindStream(stream))
			return func() error { return stopAfterAcks(sub) }, err
		},
		fetch: func(batch int) streamReader {
			return func(_ context.Context, handle func([]byte)) (func() error, error) {
				sub, err := js.PullSubscribe(subject, "", nats.BindStream(stream))
				if err != nil {
					return nil, err
				}
				for left, _ := sub.InitialConsumerPending(); left > 0; {
					msgs, err := sub.Fetch(batch)
					if err != nil {
						return nil, err
					}
					for _, m := range msgs {
						_ = m.Ack() // a failure shows in awaitAcks
						handle(m.Data)
					}
					left -= uint64(len(msgs))
				}
				return func() error { return stopAfterAcks(sub) }, nil
			}
		},
	}, nil
}
