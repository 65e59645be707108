package jetstream

import (
	"slices"
	"time"

	"github.com/hawser/hawser/internal/js/ordered"
)

// OrderedConsumerConfig describes a consumer that delivers each stored message
// once and in order, and needs no acks. The library replaces it on the server
// whenever a delivery goes missing.
//
// It serves one call at a time, and either fetches or Consume and Messages.
// Each call goes on behind the last message that the one before handed over.
// hawser.ErrStreamReplaced and *hawser.SequencesGoneError are reported like its
// other trouble, and delivery goes on.
//
// Unless InactiveThreshold is set or the stream has interest retention, the
// consumer on the server is deleted after a second without a call, and the next
// call makes another.
type OrderedConsumerConfig struct {
	FilterSubjects    []string      `json:"filter_subjects,omitempty"`
	DeliverPolicy     DeliverPolicy `json:"deliver_policy"`
	OptStartSeq       uint64        `json:"opt_start_seq,omitempty"`  // for DeliverByStartSequencePolicy
	OptStartTime      *time.Time    `json:"opt_start_time,omitempty"` // for DeliverByStartTimePolicy
	ReplayPolicy      ReplayPolicy  `json:"replay_policy"`
	InactiveThreshold time.Duration `json:"inactive_threshold,omitempty"` // see above
	HeadersOnly       bool          `json:"headers_only,omitempty"`

	// MaxResetAttempts ends a call after so many failures in a row to replace the
	// consumer. By default there is no limit.
	MaxResetAttempts int

	Metadata   map[string]string `json:"metadata,omitempty"`
	NamePrefix string            `json:"-"` // names are this, "_" and a count that skips those in use; default a unique id
}

func (cfg *OrderedConsumerConfig) start() (ordered.Position, error) {
	policy := slices.Index(deliverPolicyOf[:], cfg.DeliverPolicy)
	at := ordered.Position{Policy: ordered.Policy(policy), Sequence: cfg.OptStartSeq}
	if cfg.OptStartTime != nil {
		at.Time = *cfg.OptStartTime
	}
	if cfg.DeliverPolicy == DeliverAllPolicy && at.Sequence > 0 {
		at.Policy = ordered.FromSequence // nats.go reads it so
	}
	switch {
	case policy < 0:
		return at, invalidOption("unknown DeliverPolicy")
	case (at.Policy == ordered.FromTime) != (cfg.OptStartTime != nil):
		return at, invalidOption("OptStartTime and DeliverByStartTimePolicy need each other")
	case at.Policy != ordered.FromSequence && at.Sequence > 0:
		return at, invalidOption("OptStartSeq needs DeliverByStartSequencePolicy")
	case at.Policy == ordered.FromSequence && at.Sequence == 0:
		return ordered.Position{}, nil
	}
	return at, nil
}
