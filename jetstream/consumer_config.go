package jetstream

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/hawser/hawser"
	"github.com/hawser/hawser/internal/js/consume"
	"github.com/hawser/hawser/internal/js/ordered"
	"github.com/hawser/hawser/internal/wire"
)

// ConsumerConfig describes a consumer: a position in a stream that the server
// keeps, with the rules of delivery. The zero value reads the whole stream by
// pulling, and wants each message acknowledged.
type ConsumerConfig struct {
	Name        string `json:"name,omitempty"`         // by default Durable, or else a random one
	Durable     string `json:"durable_name,omitempty"` // a name that also keeps the consumer while it is unused
	Description string `json:"description,omitempty"`

	DeliverPolicy DeliverPolicy `json:"deliver_policy"`
	OptStartSeq   uint64        `json:"opt_start_seq,omitempty"`  // for DeliverByStartSequencePolicy
	OptStartTime  *time.Time    `json:"opt_start_time,omitempty"` // for DeliverByStartTimePolicy

	AckPolicy  AckPolicy       `json:"ack_policy"`
	AckWait    time.Duration   `json:"ack_wait,omitempty"`    // until a redelivery; by default 30 s
	MaxDeliver int             `json:"max_deliver,omitempty"` // attempts for one message; by default no limit
	BackOff    []time.Duration `json:"backoff,omitempty"`     // an AckWait for each attempt; the last one repeats

	FilterSubject   string       `json:"filter_subject,omitempty"` // excludes FilterSubjects
	ReplayPolicy    ReplayPolicy `json:"replay_policy"`
	RateLimit       uint64       `json:"rate_limit_bps,omitempty"`  // bits a second; push only
	SampleFrequency string       `json:"sample_freq,omitempty"`     // share of acks that raise an advisory, as in "10%"
	MaxWaiting      int          `json:"max_waiting,omitempty"`     // pulls at one time; by default 512
	MaxAckPending   int          `json:"max_ack_pending,omitempty"` // delivery waits there; by default 1000, and -1 for no limit
	HeadersOnly     bool         `json:"headers_only,omitempty"`    // a Nats-Msg-Size header stands in for the data

	// The most that one pull may ask for.
	MaxRequestBatch    int           `json:"max_batch,omitempty"`
	MaxRequestExpires  time.Duration `json:"max_expires,omitempty"`
	MaxRequestMaxBytes int           `json:"max_bytes,omitempty"`

	InactiveThreshold time.Duration     `json:"inactive_threshold,omitempty"` // unused this long, it is deleted; by default 5 s, or never if Durable
	Replicas          int               `json:"num_replicas"`                 // zero leaves it to the server
	MemoryStorage     bool              `json:"mem_storage,omitempty"`        // for its state, whatever the stream uses
	FilterSubjects    []string          `json:"filter_subjects,omitempty"`    // must not overlap
	Metadata          map[string]string `json:"metadata,omitempty"`           // the server adds keys that start with "_nats."

	PauseUntil     *time.Time     `json:"pause_until,omitempty"`      // on creation only, later use PauseConsumer; server 2.11
	PriorityPolicy PriorityPolicy `json:"priority_policy,omitempty"`  // 2.11
	PinnedTTL      time.Duration  `json:"priority_timeout,omitempty"` // a pin lapses after this long without a pull; 2.11
	PriorityGroups []string       `json:"priority_groups,omitempty"`  // each pull must name one; 2.11

	DeliverSubject string        `json:"deliver_subject,omitempty"` // makes it a push consumer, which the rest are for
	DeliverGroup   string        `json:"deliver_group,omitempty"`   // the queue group that shares the messages
	FlowControl    bool          `json:"flow_control,omitempty"`    // needs IdleHeartbeat
	IdleHeartbeat  time.Duration `json:"idle_heartbeat,omitempty"`
}

// encode refuses the names that JSON would turn into others.
func (cfg *ConsumerConfig) encode() ([]byte, error) {
	if name := cmp.Or(cfg.Name, cfg.Durable); !utf8.ValidString(name) {
		return nil, fmt.Errorf("%w: %q", ErrInvalidConsumerName, name)
	}
	if group := cfg.DeliverGroup; group != "" && (!wire.IsWord(group) || !utf8.ValidString(group)) {
		return nil, fmt.Errorf("%w: DeliverGroup %q", hawser.ErrBadQueueName, group)
	}
	config, err := json.Marshal(cfg)
	return config, cmp.Or(errs.CheckOptionalFilter(cfg.FilterSubject), err)
}

// OrderedConsumerConfig describes a consumer that delivers each stored message
// once and in order, and needs no acks. The library replaces it on the server
// whenever a delivery goes missing.
//
// It serves one call at a time, and either fetches or Consume and Messages.
// Each call goes on after the last message that the one before delivered.
// hawser.ErrStreamReplaced and *hawser.SequencesGoneError are reported like its
// other errors, and delivery goes on.
//
// The consumer on the server is deleted after a second without a call, or when more than 64 of one
// [JetStream] are idle, and the next call makes another. It is kept if InactiveThreshold is set, the
// stream has interest retention, or its info is denied.
type OrderedConsumerConfig struct {
	FilterSubjects    []string      `json:"filter_subjects,omitempty"`
	DeliverPolicy     DeliverPolicy `json:"deliver_policy"`
	OptStartSeq       uint64        `json:"opt_start_seq,omitempty"`  // only for DeliverByStartSequencePolicy and DeliverAllPolicy
	OptStartTime      *time.Time    `json:"opt_start_time,omitempty"` // only for DeliverByStartTimePolicy
	ReplayPolicy      ReplayPolicy  `json:"replay_policy"`
	InactiveThreshold time.Duration `json:"inactive_threshold,omitempty"` // see above
	HeadersOnly       bool          `json:"headers_only,omitempty"`

	// MaxResetAttempts ends a call after so many failures in a row to replace the
	// consumer. By default there is no limit.
	MaxResetAttempts int

	Metadata   map[string]string `json:"metadata,omitempty"`
	NamePrefix string            `json:"-"` // names are this, "_" and a count that skips those in use; default a unique id
}

var deliverPolicyOf = [...]DeliverPolicy{
	ordered.FromFirst: DeliverAllPolicy, ordered.FromNew: DeliverNewPolicy, ordered.FromLast: DeliverLastPolicy,
	ordered.FromLastPerSubject: DeliverLastPerSubjectPolicy, ordered.FromSequence: DeliverByStartSequencePolicy,
	ordered.FromTime: DeliverByStartTimePolicy,
}

func (cfg *OrderedConsumerConfig) start() (ordered.Position, error) {
	switch policy := slices.Index(deliverPolicyOf[:], cfg.DeliverPolicy); {
	case policy < 0:
		return ordered.Position{}, errs.Option("unknown DeliverPolicy")
	case cfg.DeliverPolicy == DeliverByStartTimePolicy && cfg.OptStartTime == nil:
		return ordered.Position{}, errs.Option("DeliverByStartTimePolicy needs OptStartTime")
	case cfg.DeliverPolicy == DeliverByStartTimePolicy:
		return ordered.Position{Policy: ordered.FromTime, Time: *cfg.OptStartTime}, nil
	case cfg.DeliverPolicy != DeliverAllPolicy && cfg.DeliverPolicy != DeliverByStartSequencePolicy:
		return ordered.Position{Policy: ordered.Policy(policy)}, nil
	case cfg.OptStartSeq > 0:
		return ordered.Position{Policy: ordered.FromSequence, Sequence: cfg.OptStartSeq}, nil
	}
	return ordered.Position{}, nil
}

func (cfg *OrderedConsumerConfig) forEngine(stream string) (consume.OrderedConfig, error) {
	start, startErr := cfg.start()
	replay, replayErr := cfg.ReplayPolicy.MarshalJSON()
	single, several := start.Filters(cfg.FilterSubjects)
	return consume.OrderedConfig{
		Stream: stream, Subjects: cfg.FilterSubjects, Start: start, HeadersOnly: cfg.HeadersOnly, ReplayPolicy: replay,
		Inactive: cfg.InactiveThreshold, Metadata: cfg.Metadata, NamePrefix: cfg.NamePrefix, MaxAttempts: cfg.MaxResetAttempts,
	}, cmp.Or(errs.CheckStreamName(stream), startErr, errs.CheckOptionalFilter(single), errs.CheckUTF8(several...), replayErr)
}

// ConsumerInfo is a server's report on a consumer.
type ConsumerInfo struct {
	Stream         string               `json:"stream_name"`
	Name           string               `json:"name"`
	Created        time.Time            `json:"created"`
	Config         ConsumerConfig       `json:"config"`          // with defaults filled in
	Delivered      SequenceInfo         `json:"delivered"`       // the furthest delivery
	AckFloor       SequenceInfo         `json:"ack_floor"`       // all up to here is acknowledged
	NumAckPending  int                  `json:"num_ack_pending"` // delivered, and not yet acknowledged
	NumRedelivered int                  `json:"num_redelivered"` // delivered more than once, and not yet acknowledged
	NumWaiting     int                  `json:"num_waiting"`     // open pulls
	NumPending     uint64               `json:"num_pending"`     // not yet delivered
	Cluster        *ClusterInfo         `json:"cluster,omitempty"`
	PushBound      bool                 `json:"push_bound,omitempty"` // DeliverSubject has a subscriber
	TimeStamp      time.Time            `json:"ts"`                   // of this report
	PriorityGroups []PriorityGroupState `json:"priority_groups,omitempty"`
	Paused         bool                 `json:"paused,omitempty"`
	PauseRemaining time.Duration        `json:"pause_remaining,omitempty"`
}

// SequenceInfo is a position, both in a consumer's deliveries and in its stream.
type SequenceInfo struct {
	Consumer uint64     `json:"consumer_seq"`
	Stream   uint64     `json:"stream_seq"`
	Last     *time.Time `json:"last_active,omitempty"` // when it last moved
}

// PriorityGroupState says which client, if any, holds the pin of a group.
type PriorityGroupState struct {
	Group          string    `json:"group"`
	PinnedClientID string    `json:"pinned_client_id,omitempty"`
	PinnedTS       time.Time `json:"pinned_ts,omitempty"` // when it got the pin
}

// ConsumerPauseResponse is the state of a consumer after a pause or a resume.
type ConsumerPauseResponse struct {
	Paused         bool          `json:"paused"`
	PauseUntil     time.Time     `json:"pause_until"`
	PauseRemaining time.Duration `json:"pause_remaining,omitempty"`
}

// ConsumerResetResponse is the state of a consumer after a reset.
type ConsumerResetResponse struct {
	*ConsumerInfo
	ResetSeq uint64 `json:"reset_seq"` // the stream sequence where delivery starts again
}
