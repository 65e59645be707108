package jetstream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hawser/hawser/internal/jsapi"
)

// StreamManager is the part of [JetStream] that manages streams.
type StreamManager interface {
	// CreateStream creates a stream. If one of that name exists, it succeeds
	// when the configurations agree, and else returns ErrStreamNameAlreadyInUse.
	// Without JetStream on the server, it returns hawser.ErrNoResponders.
	//
	// Servers before 2.12 drop the settings that they do not know. The stream
	// then exists without them, and the error names them and matches
	// errors.ErrUnsupported.
	CreateStream(ctx context.Context, cfg StreamConfig) (Stream, error)
}

// Stream is a handle on one stream.
type Stream interface {
	// CachedInfo returns the server's latest report, without asking for another.
	CachedInfo() *StreamInfo
}

type stream struct {
	info *StreamInfo
}

func (s *stream) CachedInfo() *StreamInfo { return s.info }

func (js *client) CreateStream(ctx context.Context, cfg StreamConfig) (Stream, error) {
	if err := checkStreamName(cfg.Name); err != nil {
		return nil, err
	}
	cfg, err := resolveDomains(cfg)
	if err != nil {
		return nil, err
	}
	info, err := call[StreamInfo](ctx, js, "STREAM.CREATE."+cfg.Name, cfg)
	switch {
	case errors.Is(err, ErrStreamNameAlreadyInUse):
		return nil, ErrStreamNameAlreadyInUse
	case err != nil:
		return nil, err
	case info.Config.Name == "":
		return nil, ErrInvalidJetStreamResponse
	}
	if err := checkHonored(&cfg, &info.Config); err != nil {
		return nil, err
	}
	return &stream{info: info}, nil
}

func checkStreamName(name string) error {
	switch {
	case name == "":
		return ErrStreamNameRequired
	case !jsapi.IsName(name):
		return fmt.Errorf("%w: %q", ErrInvalidStreamName, name)
	}
	return nil
}

// resolveDomains returns cfg with the Domain of each source spelt as the
// External that servers understand. What cfg points to is left alone.
func resolveDomains(cfg StreamConfig) (_ StreamConfig, err error) {
	if cfg.Mirror, err = resolveDomain(cfg.Mirror); err != nil {
		return cfg, err
	}
	cfg.Sources = slices.Clone(cfg.Sources)
	for i, source := range cfg.Sources {
		if source == nil {
			return cfg, invalidOption(fmt.Sprintf("source %d is nil", i))
		}
		if cfg.Sources[i], err = resolveDomain(source); err != nil {
			return cfg, err
		}
	}
	return cfg, nil
}

func resolveDomain(source *StreamSource) (*StreamSource, error) {
	if source == nil || source.Domain == "" {
		return source, nil
	}
	if source.External != nil {
		return nil, errors.New("nats: domain and external are both set")
	}
	prefix, err := jsapi.Prefix(source.Domain, "")
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalidOption, err)
	}
	resolved := *source
	resolved.External = &ExternalStream{APIPrefix: strings.TrimSuffix(prefix, ".")}
	return &resolved, nil
}

// checkHonored fails if the server dropped a setting that is newer than 2.10.
func checkHonored(asked, got *StreamConfig) error {
	var dropped []string
	check := func(field string, asked, got bool) {
		if asked && !got {
			dropped = append(dropped, field)
		}
	}
	check("AllowMsgTTL", asked.AllowMsgTTL, got.AllowMsgTTL)
	check("SubjectDeleteMarkerTTL", asked.SubjectDeleteMarkerTTL > 0, got.SubjectDeleteMarkerTTL > 0)
	check("AllowMsgCounter", asked.AllowMsgCounter, got.AllowMsgCounter)
	check("AllowAtomicPublish", asked.AllowAtomicPublish, got.AllowAtomicPublish)
	check("AllowMsgSchedules", asked.AllowMsgSchedules, got.AllowMsgSchedules)
	check("PersistMode", asked.PersistMode != DefaultPersistMode, got.PersistMode != DefaultPersistMode)
	check("AllowBatchPublish", asked.AllowBatchPublish, got.AllowBatchPublish)
	check("StreamSource.Consumer", asked.copiesThroughConsumer(), got.copiesThroughConsumer())
	if dropped == nil {
		return nil
	}
	return fmt.Errorf("nats: %w: stream %q exists, but its server ignored %s",
		errors.ErrUnsupported, asked.Name, strings.Join(dropped, ", "))
}

func (cfg *StreamConfig) copiesThroughConsumer() bool {
	named := func(source *StreamSource) bool { return source != nil && source.Consumer != nil }
	return named(cfg.Mirror) || slices.ContainsFunc(cfg.Sources, named)
}
