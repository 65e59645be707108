package jetstream

import (
	"context"
	"time"
)

// ConsumerManager is the part of [Stream] that manages its consumers. The
// methods without a comment are described at [StreamConsumerManager].
type ConsumerManager interface {
	CreateOrUpdateConsumer(ctx context.Context, cfg ConsumerConfig) (Consumer, error)
	CreateConsumer(ctx context.Context, cfg ConsumerConfig) (Consumer, error)
	UpdateConsumer(ctx context.Context, cfg ConsumerConfig) (Consumer, error)
	OrderedConsumer(ctx context.Context, cfg OrderedConsumerConfig) (Consumer, error)
	Consumer(ctx context.Context, consumer string) (Consumer, error)
	DeleteConsumer(ctx context.Context, consumer string) error
	PauseConsumer(ctx context.Context, consumer string, pauseUntil time.Time) (*ConsumerPauseResponse, error)
	ResumeConsumer(ctx context.Context, consumer string) (*ConsumerPauseResponse, error)
	ResetConsumer(ctx context.Context, consumer string) (*ConsumerResetResponse, error)
	ResetConsumerToSequence(ctx context.Context, consumer string, seq uint64) (*ConsumerResetResponse, error)
	CreateOrUpdatePushConsumer(ctx context.Context, cfg ConsumerConfig) (PushConsumer, error)
	CreatePushConsumer(ctx context.Context, cfg ConsumerConfig) (PushConsumer, error)
	UpdatePushConsumer(ctx context.Context, cfg ConsumerConfig) (PushConsumer, error)
	PushConsumer(ctx context.Context, consumer string) (PushConsumer, error)

	// ListConsumers reports on each consumer.
	ListConsumers(context.Context) ConsumerInfoLister

	// ConsumerNames names each consumer, which costs the server less than ListConsumers.
	ConsumerNames(context.Context) ConsumerNameLister

	// UnpinConsumer takes a priority group's pin from the client that holds it,
	// so that another can get it. Server 2.11.
	UnpinConsumer(ctx context.Context, consumer string, group string) error
}

func (s *stream) CreateOrUpdateConsumer(ctx context.Context, cfg ConsumerConfig) (Consumer, error) {
	return s.js.CreateOrUpdateConsumer(ctx, s.name, cfg)
}

func (s *stream) CreateConsumer(ctx context.Context, cfg ConsumerConfig) (Consumer, error) {
	return s.js.CreateConsumer(ctx, s.name, cfg)
}

func (s *stream) UpdateConsumer(ctx context.Context, cfg ConsumerConfig) (Consumer, error) {
	return s.js.UpdateConsumer(ctx, s.name, cfg)
}

func (s *stream) OrderedConsumer(ctx context.Context, cfg OrderedConsumerConfig) (Consumer, error) {
	return s.js.OrderedConsumer(ctx, s.name, cfg)
}

func (s *stream) Consumer(ctx context.Context, consumer string) (Consumer, error) {
	return s.js.Consumer(ctx, s.name, consumer)
}

func (s *stream) DeleteConsumer(ctx context.Context, consumer string) error {
	return s.js.DeleteConsumer(ctx, s.name, consumer)
}

func (s *stream) PauseConsumer(ctx context.Context, consumer string, pauseUntil time.Time) (*ConsumerPauseResponse, error) {
	return s.js.PauseConsumer(ctx, s.name, consumer, pauseUntil)
}

func (s *stream) ResumeConsumer(ctx context.Context, consumer string) (*ConsumerPauseResponse, error) {
	return s.js.ResumeConsumer(ctx, s.name, consumer)
}

func (s *stream) ResetConsumer(ctx context.Context, consumer string) (*ConsumerResetResponse, error) {
	return s.js.ResetConsumer(ctx, s.name, consumer)
}

func (s *stream) ResetConsumerToSequence(ctx context.Context, consumer string, seq uint64) (*ConsumerResetResponse, error) {
	return s.js.ResetConsumerToSequence(ctx, s.name, consumer, seq)
}

func (s *stream) CreateOrUpdatePushConsumer(ctx context.Context, cfg ConsumerConfig) (PushConsumer, error) {
	return s.js.CreateOrUpdatePushConsumer(ctx, s.name, cfg)
}

func (s *stream) CreatePushConsumer(ctx context.Context, cfg ConsumerConfig) (PushConsumer, error) {
	return s.js.CreatePushConsumer(ctx, s.name, cfg)
}

func (s *stream) UpdatePushConsumer(ctx context.Context, cfg ConsumerConfig) (PushConsumer, error) {
	return s.js.UpdatePushConsumer(ctx, s.name, cfg)
}

func (s *stream) PushConsumer(ctx context.Context, consumer string) (PushConsumer, error) {
	return s.js.PushConsumer(ctx, s.name, consumer)
}
