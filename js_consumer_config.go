package hawser

import (
	"encoding/json"
	"time"

	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/wire"
)

// ConsumerConfig describes a consumer: a position in a stream that the server keeps,
// with the rules of delivery. Unlike that of package jetstream, the zero value takes no acks.
type ConsumerConfig struct {
	Durable     string `json:"durable_name,omitempty"` // a name that also keeps the consumer while it is unused
	Name        string `json:"name,omitempty"`         // by default Durable, or else a random one
	Description string `json:"description,omitempty"`

	DeliverPolicy DeliverPolicy `json:"deliver_policy"`
	OptStartSeq   uint64        `json:"opt_start_seq,omitempty"`  // for DeliverByStartSequencePolicy
	OptStartTime  *time.Time    `json:"opt_start_time,omitempty"` // for DeliverByStartTimePolicy

	AckPolicy  AckPolicy       `json:"ack_policy"`
	AckWait    time.Duration   `json:"ack_wait,omitempty"`    // until a redelivery; by default 30 s
	MaxDeliver int             `json:"max_deliver,omitempty"` // attempts for one message; by default no limit
	BackOff    []time.Duration `json:"backoff,omitempty"`     // an AckWait for each attempt; the last one repeats

	FilterSubject   string        `json:"filter_subject,omitempty"`  // excludes FilterSubjects
	FilterSubjects  []string      `json:"filter_subjects,omitempty"` // must not overlap
	ReplayPolicy    ReplayPolicy  `json:"replay_policy"`
	RateLimit       uint64        `json:"rate_limit_bps,omitempty"`  // bits a second; push only
	SampleFrequency string        `json:"sample_freq,omitempty"`     // share of acks that raise an advisory, as in "10%"
	MaxWaiting      int           `json:"max_waiting,omitempty"`     // pulls at one time; by default 512
	MaxAckPending   int           `json:"max_ack_pending,omitempty"` // delivery waits there; by default 1000, and -1 for no limit
	FlowControl     bool          `json:"flow_control,omitempty"`    // push only; needs Heartbeat
	Heartbeat       time.Duration `json:"idle_heartbeat,omitempty"`  // push only
	HeadersOnly     bool          `json:"headers_only,omitempty"`    // the header MsgSize stands in for the data

	// The most that one pull may ask for.
	MaxRequestBatch    int           `json:"max_batch,omitempty"`
	MaxRequestExpires  time.Duration `json:"max_expires,omitempty"`
	MaxRequestMaxBytes int           `json:"max_bytes,omitempty"`

	DeliverSubject string `json:"deliver_subject,omitempty"` // makes it a push consumer
	DeliverGroup   string `json:"deliver_group,omitempty"`   // the queue group that shares its messages

	InactiveThreshold time.Duration     `json:"inactive_threshold,omitempty"` // unused this long, it is deleted; by default 5 s, or never if Durable
	Replicas          int               `json:"num_replicas"`                 // zero leaves it to the server
	MemoryStorage     bool              `json:"mem_storage,omitempty"`        // for its state, whatever the stream uses
	Metadata          map[string]string `json:"metadata,omitempty"`           // the server adds keys that start with "_nats."
}

// ConsumerInfo is a server's report on a consumer.
type ConsumerInfo struct {
	Stream         string         `json:"stream_name"`
	Name           string         `json:"name"`
	Created        time.Time      `json:"created"`
	Config         ConsumerConfig `json:"config"`          // with defaults filled in
	Delivered      SequenceInfo   `json:"delivered"`       // the furthest delivery
	AckFloor       SequenceInfo   `json:"ack_floor"`       // all up to here is acknowledged
	NumAckPending  int            `json:"num_ack_pending"` // delivered, and not yet acknowledged
	NumRedelivered int            `json:"num_redelivered"` // delivered more than once, and not yet acknowledged
	NumWaiting     int            `json:"num_waiting"`     // open pulls
	NumPending     uint64         `json:"num_pending"`     // not yet delivered
	Cluster        *ClusterInfo   `json:"cluster,omitempty"`
	PushBound      bool           `json:"push_bound,omitempty"` // DeliverSubject has a subscriber
}

// SequenceInfo is a position, both in a consumer's deliveries and in its stream.
type SequenceInfo struct {
	Consumer uint64     `json:"consumer_seq"`
	Stream   uint64     `json:"stream_seq"`
	Last     *time.Time `json:"last_active,omitempty"` // when it last moved
}

// encode refuses names and a filter that cannot be part of an API subject.
func (cfg *ConsumerConfig) encode() ([]byte, error) {
	switch filter := cfg.FilterSubject; {
	case cfg.Name != "" && !api.IsName(cfg.Name), cfg.Durable != "" && !api.IsName(cfg.Durable):
		return nil, ErrInvalidConsumerName
	case filter != "" && !wire.IsWord(filter):
		return nil, ErrBadSubject
	}
	return json.Marshal(cfg)
}
