package jetstream

import "time"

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
