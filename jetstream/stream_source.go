package jetstream

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hawser/hawser/internal/js/api"
)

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
	prefix, err := api.Prefix(source.Domain, "")
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalidOption, err)
	}
	resolved := *source
	resolved.External = &ExternalStream{APIPrefix: strings.TrimSuffix(prefix, ".")}
	return &resolved, nil
}

func (cfg *StreamConfig) copiesThroughConsumer() bool {
	named := func(source *StreamSource) bool { return source != nil && source.Consumer != nil }
	return named(cfg.Mirror) || slices.ContainsFunc(cfg.Sources, named)
}
