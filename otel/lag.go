package otel

import (
	"context"
	"fmt"
	"sync"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	semconv "go.opentelemetry.io/otel/semconv/v1.44.0"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/jetstream"
)

// lagTimeout keeps a cluster without a leader from holding up the other metrics.
const lagTimeout = 2 * time.Second

type lagSource struct {
	attrs []attribute.KeyValue
	read  func(context.Context) (uint64, error)
}

// WithConsumerLag has [Metrics] ask at each collection how many messages a consumer has yet to deliver
// or to get an ack for. Without an answer within 2 s there is no value.
func WithConsumerLag(consumer jetstream.Consumer) MetricsOption {
	return func(c *metricsConfig) error {
		if consumer == nil {
			return fmt.Errorf("%w: otel: WithConsumerLag was given nil", hawser.ErrInvalidArg)
		}
		known := consumer.CachedInfo()
		c.lags = append(c.lags, lagSource{
			[]attribute.KeyValue{streamKey.String(known.Stream), semconv.MessagingConsumerGroupName(known.Name)},
			func(ctx context.Context) (uint64, error) {
				info, err := consumer.Info(ctx)
				if err != nil {
					return 0, err
				}
				return info.NumPending + uint64(info.NumAckPending), nil
			},
		})
		return nil
	}
}

// WithFollowerLag has [Metrics] report the Lag of a follower under a name, until it ends.
func WithFollowerLag(name string, f *jetstream.Follower) MetricsOption {
	return func(c *metricsConfig) error {
		if f == nil {
			return fmt.Errorf("%w: otel: WithFollowerLag was given nil", hawser.ErrInvalidArg)
		}
		c.lags = append(c.lags, lagSource{
			[]attribute.KeyValue{streamKey.String(f.Checkpoint().Stream), semconv.MessagingConsumerGroupName(name)},
			func(context.Context) (uint64, error) { return f.Lag(), f.Err() },
		})
		return nil
	}
}

func observeLags(ctx context.Context, sources []lagSource, observe func(lagSource, uint64)) {
	ctx, cancel := context.WithTimeout(ctx, lagTimeout)
	defer cancel()
	lags, errs := make([]uint64, len(sources)), make([]error, len(sources))
	var asking sync.WaitGroup
	for i, source := range sources {
		asking.Go(func() { lags[i], errs[i] = source.read(ctx) })
	}
	asking.Wait()
	for i, source := range sources {
		if errs[i] == nil {
			observe(source, lags[i])
		} else {
			otel.Handle(fmt.Errorf("hawser: no consumer lag: %w", errs[i])) // returning it would discard the collection
		}
	}
}
