package jetstream

import (
	"context"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/js/api"
)

// StreamConsumerManager is the part of [JetStream] that manages consumers. It
// names the stream in each call, and so needs no right to look that up.
//
// A setting or a call that the server is too old for is an error, as described
// at [StreamManager].
type StreamConsumerManager interface {
	// CreateOrUpdateConsumer updates a consumer, or creates it if there is none.
	CreateOrUpdateConsumer(ctx context.Context, stream string, cfg ConsumerConfig) (Consumer, error)

	// CreateConsumer creates a consumer. If one of that name exists with another
	// configuration, the error matches ErrConsumerExists.
	CreateConsumer(ctx context.Context, stream string, cfg ConsumerConfig) (Consumer, error)

	// UpdateConsumer replaces a consumer's whole configuration. If there is
	// none, the error matches ErrConsumerDoesNotExist.
	UpdateConsumer(ctx context.Context, stream string, cfg ConsumerConfig) (Consumer, error)

	// OrderedConsumer reads a stream once and in order, without acks, through
	// consumers that it creates and replaces as needed.
	OrderedConsumer(ctx context.Context, stream string, cfg OrderedConsumerConfig) (Consumer, error)

	// Consumer looks a pull consumer up, or returns ErrConsumerNotFound or
	// ErrNotPullConsumer.
	Consumer(ctx context.Context, stream string, consumer string) (Consumer, error)

	// DeleteConsumer removes a consumer, or returns ErrConsumerNotFound.
	DeleteConsumer(ctx context.Context, stream string, consumer string) error

	// PauseConsumer holds deliveries back until the given time. Server 2.11.
	PauseConsumer(ctx context.Context, stream string, consumer string, pauseUntil time.Time) (*ConsumerPauseResponse, error)

	// ResumeConsumer ends a pause. Server 2.11.
	ResumeConsumer(ctx context.Context, stream string, consumer string) (*ConsumerPauseResponse, error)

	// ResetConsumer forgets the deliveries after the ack floor, and starts again
	// from there. Server 2.14.
	ResetConsumer(ctx context.Context, stream, consumer string) (*ConsumerResetResponse, error)

	// ResetConsumerToSequence starts delivery again at a stream sequence. If the
	// DeliverPolicy rules that out, it returns ErrConsumerInvalidReset. Server 2.14.
	ResetConsumerToSequence(ctx context.Context, stream, consumer string, seq uint64) (*ConsumerResetResponse, error)

	// CreateOrUpdatePushConsumer is CreateOrUpdateConsumer for a push consumer.
	// Like the next three, it returns ErrNotPushConsumer without a DeliverSubject.
	CreateOrUpdatePushConsumer(ctx context.Context, stream string, cfg ConsumerConfig) (PushConsumer, error)

	// CreatePushConsumer is CreateConsumer for a push consumer.
	CreatePushConsumer(ctx context.Context, stream string, cfg ConsumerConfig) (PushConsumer, error)

	// UpdatePushConsumer is UpdateConsumer for a push consumer.
	UpdatePushConsumer(ctx context.Context, stream string, cfg ConsumerConfig) (PushConsumer, error)

	// PushConsumer looks a push consumer up, or returns ErrConsumerNotFound.
	PushConsumer(ctx context.Context, stream string, consumer string) (PushConsumer, error)
}

func (js *client) CreateOrUpdateConsumer(ctx context.Context, stream string, cfg ConsumerConfig) (Consumer, error) {
	return js.putPullConsumer(ctx, stream, cfg, api.CreateOrUpdate)
}

func (js *client) CreateConsumer(ctx context.Context, stream string, cfg ConsumerConfig) (Consumer, error) {
	return js.putPullConsumer(ctx, stream, cfg, api.Create)
}

func (js *client) UpdateConsumer(ctx context.Context, stream string, cfg ConsumerConfig) (Consumer, error) {
	return js.putPullConsumer(ctx, stream, cfg, api.Update)
}

func (js *client) CreateOrUpdatePushConsumer(ctx context.Context, stream string, cfg ConsumerConfig) (PushConsumer, error) {
	return js.putPushConsumer(ctx, stream, cfg, api.CreateOrUpdate)
}

func (js *client) CreatePushConsumer(ctx context.Context, stream string, cfg ConsumerConfig) (PushConsumer, error) {
	return js.putPushConsumer(ctx, stream, cfg, api.Create)
}

func (js *client) UpdatePushConsumer(ctx context.Context, stream string, cfg ConsumerConfig) (PushConsumer, error) {
	return js.putPushConsumer(ctx, stream, cfg, api.Update)
}

// putPullConsumer lets a DeliverSubject pass, as nats.go does: programs create
// push consumers this way for others to read.
func (js *client) putPullConsumer(ctx context.Context, stream string, cfg ConsumerConfig, action api.Action) (Consumer, error) {
	return js.newConsumer(js.putConsumer(ctx, stream, &cfg, action))
}

func (js *client) putPushConsumer(ctx context.Context, stream string, cfg ConsumerConfig, action api.Action) (PushConsumer, error) {
	if cfg.DeliverSubject == "" {
		return nil, ErrNotPushConsumer
	}
	return js.newPushConsumer(js.putConsumer(ctx, stream, &cfg, action))
}

func (js *client) putConsumer(ctx context.Context, stream string, cfg *ConsumerConfig, action api.Action) (*api.ConsumerInfo, error) {
	config, err := cfg.encode()
	if err != nil {
		return nil, err
	}
	return js.api.PutConsumer(ctx, stream, api.NewConsumerName(), action, config)
}

func (js *client) Consumer(ctx context.Context, stream, name string) (Consumer, error) {
	info, err := js.api.ConsumerInfo(ctx, stream, name)
	if err == nil && info.Config.DeliverSubject != "" {
		return nil, ErrNotPullConsumer
	}
	return js.newConsumer(info, err)
}

func (js *client) PushConsumer(ctx context.Context, stream, name string) (PushConsumer, error) {
	info, err := js.api.ConsumerInfo(ctx, stream, name)
	if err == nil && info.Config.DeliverSubject == "" {
		return nil, ErrNotPushConsumer
	}
	return js.newPushConsumer(info, err)
}

func (js *client) OrderedConsumer(ctx context.Context, stream string, cfg OrderedConsumerConfig) (Consumer, error) {
	if ctx == nil {
		return nil, hawser.ErrInvalidContext
	}
	config, err := cfg.forEngine(stream)
	if err != nil {
		return nil, err
	}
	c, err := js.consumers.NewOrdered(ctx, config)
	if err != nil {
		return nil, err
	}
	return js.pullFrom(c)
}

func (js *client) DeleteConsumer(ctx context.Context, stream, name string) error {
	return js.api.DeleteConsumer(ctx, stream, name)
}

func (js *client) PauseConsumer(ctx context.Context, stream, name string, pauseUntil time.Time) (*ConsumerPauseResponse, error) {
	return api.PauseConsumer[ConsumerPauseResponse](ctx, js.api, "PauseConsumer", stream, name, pauseUntil)
}

func (js *client) ResumeConsumer(ctx context.Context, stream, name string) (*ConsumerPauseResponse, error) {
	return api.PauseConsumer[ConsumerPauseResponse](ctx, js.api, "ResumeConsumer", stream, name, time.Time{})
}

func (js *client) ResetConsumer(ctx context.Context, stream, name string) (*ConsumerResetResponse, error) {
	return js.ResetConsumerToSequence(ctx, stream, name, 0)
}

func (js *client) ResetConsumerToSequence(ctx context.Context, stream, name string, seq uint64) (*ConsumerResetResponse, error) {
	return api.ResetConsumer[ConsumerResetResponse](ctx, js.api, stream, name, seq)
}
