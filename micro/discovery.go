package micro

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"time"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/handler"
)

// answerDiscovery subscribes to the service's nine control subjects. They bypass
// middleware, which would refuse or trace every tool that lists services.
func (s *service) answerDiscovery() error {
	name := s.config.Name
	for _, verb := range []Verb{PingVerb, StatsVerb, InfoVerb} {
		answer := func(_ context.Context, m *hawser.Msg) error { return s.answer(verb, m) }
		for _, subject := range []string{verb.subject("", ""), verb.subject(name, ""), verb.subject(name, s.id)} {
			if err := s.listen(subject, answer, &observer{Bare: true}); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *service) answer(verb Verb, m *hawser.Msg) error {
	switch verb {
	case PingVerb:
		return respond(m, Ping{s.identity(), PingResponseType})
	case InfoVerb:
		return respond(m, s.Info())
	}
	stats, lacking := s.gatherStats()
	if err := respond(m, stats); err != nil || lacking == nil {
		return err
	}
	return &handler.Answered{Err: lacking}
}

func respond[T Ping | Info | Stats](m *hawser.Msg, answer T) error {
	data, err := json.Marshal(answer)
	if err != nil {
		return err
	}
	return m.Respond(data)
}

func (s *service) identity() ServiceIdentity {
	metadata := make(map[string]string, len(s.config.Metadata)) // {} in JSON, never null
	maps.Copy(metadata, s.config.Metadata)
	return ServiceIdentity{Name: s.config.Name, ID: s.id, Version: s.config.Version, Metadata: metadata}
}

func (s *service) snapshot() (endpoints []*endpoint, started time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.endpoints, s.started
}

func (s *service) Info() Info {
	endpoints, _ := s.snapshot()
	described := make([]EndpointInfo, len(endpoints))
	for i, e := range endpoints {
		described[i] = EndpointInfo{e.name, e.config.Subject, e.config.QueueGroup, maps.Clone(e.config.Metadata)}
	}
	return Info{s.identity(), InfoResponseType, s.config.Description, described}
}

func (s *service) Stats() Stats {
	stats, _ := s.gatherStats() // to report it would never end if the ErrorHandler called Stats
	return stats
}

// gatherStats returns stats even with an error, which says what they lack.
func (s *service) gatherStats() (Stats, error) {
	endpoints, started := s.snapshot()
	counted := make([]*EndpointStats, len(endpoints))
	var lacking error
	for i, e := range endpoints {
		stats := e.tally.read()
		stats.Name = e.name
		stats.Subject, stats.QueueGroup = e.config.Subject, e.config.QueueGroup
		if custom := s.config.StatsHandler; custom != nil {
			var err error
			if stats.Data, err = json.Marshal(custom(&e.public)); err != nil {
				lacking = fmt.Errorf("%w: data of endpoint %s: %w", ErrMarshalResponse, e.name, err)
			}
		}
		counted[i] = stats
	}
	return Stats{s.identity(), StatsResponseType, started, counted}, lacking
}

func (s *service) Reset() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.started = time.Now().UTC()
	for _, e := range s.endpoints {
		e.tally.reset()
	}
}
