package jetstream_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/testkit"
	"github.com/hawser/hawser/jetstream"
)

// A mockJetStream that embeds nil panics in any method but these two.
type mockJetStream struct {
	jetstream.JetStream
	conn    *hawser.Conn
	options jetstream.JetStreamOptions
}

func (m mockJetStream) Conn() *hawser.Conn                  { return m.conn }
func (m mockJetStream) Options() jetstream.JetStreamOptions { return m.options }

func TestAMockJetStreamIsUsedThroughConnAndOptions(t *testing.T) {
	for name, call := range map[string]func(*bench, jetstream.JetStream) error{
		"Follow": func(b *bench, js jetstream.JetStream) error {
			return failure(jetstream.Follow(b.ctx, js, "ORDERS", failWith(nil)))
		},
		"Lead": func(b *bench, js jetstream.JetStream) error {
			must(b.admin.CreateOrUpdateKeyValue(b.ctx, jetstream.KeyValueConfig{Bucket: "LEASES"}))
			return jetstream.Lead(b.ctx, js, "LEASES", "job", time.Minute, func(context.Context, uint64) error { return nil })
		},
		"NewBulkPublisher": func(b *bench, js jetstream.JetStream) error {
			return failure(jetstream.NewBulkPublisher(b.ctx, js, "ORDERS"))
		},
		"PublishBatch": func(b *bench, js jetstream.JetStream) error {
			// The stream allows no batches, so only a server can have given these answers.
			_, err := jetstream.PublishBatch(b.ctx, js, []*hawser.Msg{{Subject: "orders.a"}})
			tooOld := !b.server.AtLeast("2.12") && errors.Is(err, errors.ErrUnsupported) && js.Conn() != nil
			if tooOld || errors.Is(err, jetstream.ErrAtomicPublishDisabled) {
				return nil
			}
			return err
		},
		"Redrive": func(b *bench, js jetstream.JetStream) error {
			return failure(jetstream.Redrive(b.ctx, js, "ORDERS", ""))
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			var traced testkit.Log[string]
			trace := &jetstream.ClientTrace{RequestSent: func(subject string, _ []byte) { traced.Add(subject) }}
			require.NoError(t, call(b, mockJetStream{conn: b.Conn, options: jetstream.JetStreamOptions{ClientTrace: trace}}))
			require.NotEmpty(t, traced.All(), "its options apply")

			err := call(b, mockJetStream{JetStream: b.js})
			require.ErrorIs(t, err, errors.ErrUnsupported)
			require.ErrorIs(t, err, hawser.ErrInvalidConnection)
			require.ErrorContains(t, err, "mockJetStream")
		})
	}
}

// A mockConsumer delivers one message of its own choice.
type mockConsumer struct {
	jetstream.Consumer
	msg jetstream.Msg
}

func (m mockConsumer) Consume(h jetstream.MessageHandler, _ ...jetstream.PullConsumeOpt) (jetstream.ConsumeContext, error) {
	h(m.msg)
	return nil, errJob
}

func TestAMockConsumerIsUsedThroughConsume(t *testing.T) {
	b := newBench(t)
	b.store(7, 8, 0)
	consumer := b.consumer(jetstream.ConsumerConfig{})
	mock := mockConsumer{consumer, must(consumer.Next())}

	var got []int
	_, err := jetstream.ConsumeView(mock, func(v *jetstream.MsgView) { got = append(got, numberInView(v)) })
	require.Equal(t, errJob, err)
	require.Equal(t, []int{7}, got)

	_, err = jetstream.Work(mock, failWith(nil))
	require.ErrorIs(t, err, errors.ErrUnsupported)
	require.ErrorIs(t, err, jetstream.ErrInvalidOption)
	require.ErrorContains(t, err, "mockConsumer")
}

func TestAWrappedBucketCannotBeLinked(t *testing.T) {
	b := newBench(t)
	store := must(b.js.CreateObjectStore(b.ctx, jetstream.ObjectStoreConfig{Bucket: "B"}))
	_, err := store.AddBucketLink(b.ctx, "link", struct{ jetstream.ObjectStore }{store})
	require.Equal(t, jetstream.ErrBucketMalformed, err)
}
