package jetstream

import (
	"cmp"
	"context"
	"time"

	"github.com/nats-io/nuid"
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

// The actions of putConsumer.
const (
	actionCreate         = "create"
	actionUpdate         = "update"
	actionCreateOrUpdate = ""
)

func (js *client) CreateOrUpdateConsumer(ctx context.Context, stream string, cfg ConsumerConfig) (Consumer, error) {
	return js.putPullConsumer(ctx, stream, cfg, actionCreateOrUpdate)
}

func (js *client) CreateConsumer(ctx context.Context, stream string, cfg ConsumerConfig) (Consumer, error) {
	return js.putPullConsumer(ctx, stream, cfg, actionCreate)
}

func (js *client) UpdateConsumer(ctx context.Context, stream string, cfg ConsumerConfig) (Consumer, error) {
	return js.putPullConsumer(ctx, stream, cfg, actionUpdate)
}

func (js *client) CreateOrUpdatePushConsumer(ctx context.Context, stream string, cfg ConsumerConfig) (PushConsumer, error) {
	return js.putPushConsumer(ctx, stream, cfg, actionCreateOrUpdate)
}

func (js *client) CreatePushConsumer(ctx context.Context, stream string, cfg ConsumerConfig) (PushConsumer, error) {
	return js.putPushConsumer(ctx, stream, cfg, actionCreate)
}

func (js *client) UpdatePushConsumer(ctx context.Context, stream string, cfg ConsumerConfig) (PushConsumer, error) {
	return js.putPushConsumer(ctx, stream, cfg, actionUpdate)
}

// putPullConsumer lets a DeliverSubject pass, as nats.go does: programs create
// push consumers this way for others to read.
func (js *client) putPullConsumer(ctx context.Context, stream string, cfg ConsumerConfig, action string) (Consumer, error) {
	info, err := js.putConsumer(ctx, stream, cfg, action)
	if err != nil {
		return nil, err
	}
	return js.newConsumer(info), nil
}

func (js *client) putPushConsumer(ctx context.Context, stream string, cfg ConsumerConfig, action string) (PushConsumer, error) {
	if cfg.DeliverSubject == "" {
		return nil, ErrNotPushConsumer
	}
	info, err := js.putConsumer(ctx, stream, cfg, action)
	if err != nil {
		return nil, err
	}
	return js.newPushConsumer(info), nil
}

// putConsumer creates or updates a consumer, as action allows.
func (js *client) putConsumer(ctx context.Context, stream string, cfg ConsumerConfig, action string) (*ConsumerInfo, error) {
	endpoint, err := consumerEndpoint("CREATE", stream, cmp.Or(cfg.Name, cfg.Durable, nuid.Next()))
	if err = cmp.Or(err, cfg.checkNames()); err != nil {
		return nil, err
	}
	if cfg.FilterSubject != "" && len(cfg.FilterSubjects) == 0 {
		endpoint += "." + cfg.FilterSubject // where permissions can see it
	}
	if err := js.checkSupported(ctx, inUse(consumerFeatures(&cfg, &cfg))...); err != nil {
		return nil, err
	}
	info, err := call[ConsumerInfo](ctx, js, endpoint, struct {
		Stream string         `json:"stream_name"`
		Config ConsumerConfig `json:"config"`
		Action string         `json:"action,omitempty"`
	}{stream, cfg, action})
	switch {
	case err != nil:
		return nil, bare(err, ErrStreamNotFound)
	case info.Name == "":
		return nil, ErrConsumerCreationResponseEmpty
	}
	if err := checkKept("consumer", info.Name, consumerFeatures(&cfg, &info.Config)); err != nil {
		return nil, err
	}
	return info, nil
}

func (js *client) Consumer(ctx context.Context, stream, name string) (Consumer, error) {
	info, err := js.consumerInfo(ctx, stream, name)
	switch {
	case err != nil:
		return nil, err
	case info.Config.DeliverSubject != "":
		return nil, ErrNotPullConsumer
	}
	return js.newConsumer(info), nil
}

func (js *client) PushConsumer(ctx context.Context, stream, name string) (PushConsumer, error) {
	info, err := js.consumerInfo(ctx, stream, name)
	switch {
	case err != nil:
		return nil, err
	case info.Config.DeliverSubject == "":
		return nil, ErrNotPushConsumer
	}
	return js.newPushConsumer(info), nil
}

func (js *client) consumerInfo(ctx context.Context, stream, name string) (*ConsumerInfo, error) {
	endpoint, err := consumerEndpoint("INFO", stream, name)
	if err != nil {
		return nil, err
	}
	info, err := ask[ConsumerInfo](ctx, js, endpoint)
	switch {
	case err != nil:
		return nil, bare(err, ErrConsumerNotFound, ErrStreamNotFound)
	case info.Name == "":
		return nil, ErrInvalidJetStreamResponse
	}
	return info, nil
}

func (js *client) DeleteConsumer(ctx context.Context, stream, name string) error {
	endpoint, err := consumerEndpoint("DELETE", stream, name)
	if err != nil {
		return err
	}
	return bare(succeeded(ask[outcome](ctx, js, endpoint)), ErrConsumerNotFound)
}
