package hawser

import (
	"cmp"
	"fmt"

	"github.com/hawser/hawser/internal/js/api"
)

func (js *jsContext) AddConsumer(stream string, cfg *ConsumerConfig, opts ...JSOpt) (*ConsumerInfo, error) {
	cfg = cmp.Or(cfg, new(ConsumerConfig))
	name := cmp.Or(cfg.Name, cfg.Durable)
	if name == "" {
		return js.putConsumer(stream, cfg, opts)
	}
	switch info, err := js.ConsumerInfo(stream, name, opts...); {
	case err == ErrConsumerNotFound:
		return js.putConsumer(stream, cfg, opts)
	case err != nil:
		return nil, err
	case cfg.conflicts(&info.Config) != nil:
		return nil, fmt.Errorf("%w: creating consumer %q on stream %q", ErrConsumerNameAlreadyInUse, name, stream)
	default:
		asked := *cfg
		if js.nc.isInbox(asked.DeliverSubject) {
			asked.DeliverSubject = "" // it stands for any subject, and is new at each start
		}
		if err := asked.unapplied(info); err != nil {
			js.nc.reportAdvisory(err)
		}
		return info, nil
	}
}

func (js *jsContext) UpdateConsumer(stream string, cfg *ConsumerConfig, opts ...JSOpt) (*ConsumerInfo, error) {
	switch {
	case cfg == nil:
		return nil, ErrConsumerConfigRequired
	case cfg.Name == "" && cfg.Durable == "":
		return nil, ErrConsumerNameRequired
	}
	return js.putConsumer(stream, cfg, opts)
}

func (js *jsContext) putConsumer(stream string, cfg *ConsumerConfig, opts []JSOpt) (*ConsumerInfo, error) {
	config, err := cfg.encode()
	call, err := js.newCall(opts, checkStreamName(stream), err)
	if err != nil {
		return nil, err
	}
	return consumerInfoOf(call.api.PutConsumer(call.ctx, stream, "", api.CreateOrUpdate, config))
}

func consumerInfoOf(view *api.ConsumerInfo, err error) (*ConsumerInfo, error) {
	if err != nil {
		return nil, orNotEnabled(err)
	}
	return api.Decode[ConsumerInfo](jsErrors, view.JSON)
}

func (js *jsContext) DeleteConsumer(stream, consumer string, opts ...JSOpt) error {
	call, err := js.newCall(opts, checkStreamName(stream), checkConsumerName(consumer))
	if err != nil {
		return err
	}
	return call.api.DeleteConsumer(call.ctx, stream, consumer)
}

func (js *jsContext) ConsumerInfo(stream, name string, opts ...JSOpt) (*ConsumerInfo, error) {
	call, err := js.newCall(opts, checkStreamName(stream), checkConsumerName(name))
	if err != nil {
		return nil, err
	}
	return consumerInfoOf(call.api.ConsumerInfo(call.ctx, stream, name))
}

func (js *jsContext) Consumers(stream string, opts ...JSOpt) <-chan *ConsumerInfo {
	call, err := js.newCall(opts, checkStreamName(stream))
	return listOnChannel(call, err, api.ConsumerInfos(call.ctx, call.stream(stream), func(info *ConsumerInfo) string { return info.Name }))
}

func (js *jsContext) ConsumersInfo(stream string, opts ...JSOpt) <-chan *ConsumerInfo {
	return js.Consumers(stream, opts...)
}

func (js *jsContext) ConsumerNames(stream string, opts ...JSOpt) <-chan string {
	call, err := js.newCall(opts, checkStreamName(stream))
	return listOnChannel(call, err, call.stream(stream).ConsumerNames(call.ctx))
}
