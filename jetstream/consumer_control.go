package jetstream

import (
	"context"
	"time"
)

func (js *client) PauseConsumer(ctx context.Context, stream, name string, pauseUntil time.Time) (*ConsumerPauseResponse, error) {
	return js.setPause(ctx, "PauseConsumer", stream, name, pauseUntil)
}

func (js *client) ResumeConsumer(ctx context.Context, stream, name string) (*ConsumerPauseResponse, error) {
	return js.setPause(ctx, "ResumeConsumer", stream, name, time.Time{})
}

func (js *client) setPause(ctx context.Context, method, stream, name string, until time.Time) (*ConsumerPauseResponse, error) {
	endpoint, err := consumerEndpoint("PAUSE", stream, name)
	if err != nil {
		return nil, err
	}
	if err := js.checkSupported(ctx, requirement{method, release2_11}); err != nil {
		return nil, err
	}
	reply, err := call[ConsumerPauseResponse](ctx, js, endpoint, struct {
		Until time.Time `json:"pause_until,omitzero"`
	}{until})
	return reply, bare(err, ErrConsumerNotFound)
}

func (s *stream) UnpinConsumer(ctx context.Context, name, group string) error {
	endpoint, err := consumerEndpoint("UNPIN", s.name, name)
	if err != nil {
		return err
	}
	if err := s.js.checkSupported(ctx, requirement{"UnpinConsumer", release2_11}); err != nil {
		return err
	}
	_, err = call[struct{}](ctx, s.js, endpoint, struct {
		Group string `json:"group"`
	}{group})
	return bare(err, ErrConsumerNotFound)
}

func (js *client) ResetConsumer(ctx context.Context, stream, name string) (*ConsumerResetResponse, error) {
	return js.ResetConsumerToSequence(ctx, stream, name, 0)
}

func (js *client) ResetConsumerToSequence(ctx context.Context, stream, name string, seq uint64) (*ConsumerResetResponse, error) {
	endpoint, err := consumerEndpoint("RESET", stream, name)
	if err != nil {
		return nil, err
	}
	if err := js.checkSupported(ctx, requirement{"ResetConsumer", release2_14}); err != nil {
		return nil, err
	}
	// The consumer itself answers a reset, so a missing one would mean a timeout.
	if err := js.checkExists(ctx, stream, name); err != nil {
		return nil, err
	}
	reply, err := call[ConsumerResetResponse](ctx, js, endpoint, struct {
		Sequence uint64 `json:"seq,omitempty"`
	}{seq})
	switch {
	case err != nil:
		return nil, bare(err, ErrConsumerInvalidReset)
	case reply.ConsumerInfo == nil:
		return nil, ErrConsumerResetResponseEmpty
	}
	return reply, nil
}

// checkExists fails only if the server says that the consumer is not there.
func (js *client) checkExists(ctx context.Context, stream, name string) error {
	ctx, cancel := js.boundToHalf(ctx)
	defer cancel()
	if _, err := js.consumerInfo(ctx, stream, name); saysGone(err) {
		return err
	}
	return nil
}
