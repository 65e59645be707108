package main

import (
	"context"
	"errors"

	"github.com/hawser/hawser"
)

// hawserOlder measures the API of nc.JetStream.
func hawserOlder(nc *hawser.Conn) (*olderClient, error) {
	js, err := nc.JetStream(hawser.MaxWait(patience))
	if err != nil {
		return nil, err
	}
	stopAfterAcks := func(sub *hawser.Subscription) error {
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
			func(data []byte) (hawser.PubAckFuture, error) { return js.PublishAsync(subject, data) },
			func(ack *hawser.PubAck) uint64 { return ack.Sequence },
		),
		ordered: func(_ context.Context, handle func([]byte)) (func() error, error) {
			sub, err := js.Subscribe(subject, func(m *hawser.Msg) { handle(m.Data) }, hawser.BindStream(stream), hawser.OrderedConsumer())
			return sub.Unsubscribe, err
		},
		push: func(_ context.Context, handle func([]byte)) (func() error, error) {
			sub, err := js.Subscribe(subject, func(m *hawser.Msg) { handle(m.Data) }, hawser.BindStream(stream))
			return func() error { return stopAfterAcks(sub) }, err
		},
		fetch: func(batch int) streamReader {
			return func(_ context.Context, handle func([]byte)) (func() error, error) {
				sub, err := js.PullSubscribe(subject, "", hawser.BindStream(stream))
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
