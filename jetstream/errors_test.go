package jetstream_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/jetstream"
)

func TestErrorsMatchByCode(t *testing.T) {
	refusal := &jetstream.APIError{Code: 500, ErrorCode: jetstream.JSErrCodeStreamNotFound, Description: "other words"}
	require.ErrorIs(t, fmt.Errorf("wrapped: %w", refusal), jetstream.ErrStreamNotFound)
	require.ErrorIs(t, jetstream.ErrStreamNotFound, refusal)
	require.NotErrorIs(t, refusal, jetstream.ErrConsumerNotFound)
	require.NotErrorIs(t, &jetstream.APIError{}, jetstream.ErrNoMessages)
	require.NotErrorIs(t, jetstream.ErrNoHeartbeat, jetstream.ErrNoMessages)
	require.Nil(t, jetstream.ErrNoMessages.APIError())
}

func TestOrderedSubscriptionErrorsMatchSentinels(t *testing.T) {
	js, _ := start(t)
	_, err := js.Conn().SubscribeOrderedSync(t.Context(), hawser.OrderedConfig{Stream: "MISSING"})
	require.ErrorIs(t, err, jetstream.ErrStreamNotFound)
	require.NotErrorIs(t, err, jetstream.ErrConsumerNotFound)
	require.NotErrorIs(t, err, jetstream.ErrNoMessages)
}

func TestRetryableCoversThisPackage(t *testing.T) {
	for err, want := range map[error]bool{
		jetstream.ErrNoStreamResponse:                    true,
		jetstream.ErrConsumerLeadershipChanged:           true,
		&jetstream.APIError{Code: 503, ErrorCode: 10008}: true,
		&jetstream.APIError{Code: 503, ErrorCode: 10077}: false,
		jetstream.ErrJetStreamNotEnabled:                 false,
		jetstream.ErrKeyExists:                           false,
		jetstream.ErrInvalidOption:                       false,
	} {
		require.Equal(t, want, hawser.Retryable(fmt.Errorf("wrapped: %w", err)), err)
	}
}

func TestFullStreamIsRetryable(t *testing.T) {
	t.Parallel()
	js, _ := start(t)
	ctx, data := t.Context(), make([]byte, 600)
	for _, cfg := range []jetstream.StreamConfig{
		{Name: "messages", MaxMsgs: 1}, {Name: "bytes", MaxBytes: 1000}, {Name: "subject", MaxMsgsPerSubject: 1, DiscardNewPerSubject: true},
	} {
		cfg.Retention, cfg.Discard = jetstream.WorkQueuePolicy, jetstream.DiscardNew
		s := must(js.CreateStream(ctx, cfg))
		must(js.Publish(ctx, cfg.Name, data))
		err := errorOf(js.Publish(ctx, cfg.Name, data))
		require.True(t, hawser.Retryable(err), err)

		require.NoError(t, s.Purge(ctx))
		must(js.Publish(ctx, cfg.Name, data))
	}
}
