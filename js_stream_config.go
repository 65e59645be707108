package hawser

import "time"

// StreamConfig describes a stream. Only Name is required. A limit of zero
// means none, which the server reports as -1.
type StreamConfig struct {
	Name        string   `json:"name"` // without whitespace or any of . * > / \
	Description string   `json:"description,omitempty"`
	Subjects    []string `json:"subjects,omitempty"` // what it stores; by default its name

	Retention            RetentionPolicy `json:"retention"`
	MaxConsumers         int             `json:"max_consumers"`
	MaxMsgs              int64           `json:"max_msgs"`
	MaxBytes             int64           `json:"max_bytes"`
	Discard              DiscardPolicy   `json:"discard"`
	DiscardNewPerSubject bool            `json:"discard_new_per_subject,omitempty"` // DiscardNew holds for MaxMsgsPerSubject too
	MaxAge               time.Duration   `json:"max_age"`
	MaxMsgsPerSubject    int64           `json:"max_msgs_per_subject"`
	MaxMsgSize           int32           `json:"max_msg_size,omitempty"` // headers and data together

	Storage    StorageType   `json:"storage"`
	Replicas   int           `json:"num_replicas"`               // 1 to 5; by default 1
	NoAck      bool          `json:"no_ack,omitempty"`           // send no PubAck, so Publish times out
	Duplicates time.Duration `json:"duplicate_window,omitempty"` // how long ids are remembered; by default 2 min
	Placement  *Placement    `json:"placement,omitempty"`

	Mirror  *StreamSource   `json:"mirror,omitempty"`  // the one stream that this is a copy of
	Sources []*StreamSource `json:"sources,omitempty"` // streams whose messages are merged in

	Sealed      bool `json:"sealed,omitempty"`      // no change at all; a new stream cannot have it
	DenyDelete  bool `json:"deny_delete,omitempty"` // of single messages
	DenyPurge   bool `json:"deny_purge,omitempty"`
	AllowRollup bool `json:"allow_rollup_hdrs,omitempty"` // obey the MsgRollup header

	Compression      StoreCompression        `json:"compression"`
	FirstSeq         uint64                  `json:"first_seq,omitempty"`         // of the first message; by default 1
	SubjectTransform *SubjectTransformConfig `json:"subject_transform,omitempty"` // applied before storing
	RePublish        *RePublish              `json:"republish,omitempty"`
	AllowDirect      bool                    `json:"allow_direct"`  // any replica may answer a get
	MirrorDirect     bool                    `json:"mirror_direct"` // this mirror may answer its origin's gets
	ConsumerLimits   StreamConsumerLimits    `json:"consumer_limits,omitempty"`
	Metadata         map[string]string       `json:"metadata,omitempty"`       // the server adds keys that start with "_nats."
	Template         string                  `json:"template_owner,omitempty"` // obsolete: servers have dropped templates

	AllowMsgTTL            bool          `json:"allow_msg_ttl"`                       // obey MsgTTL; server 2.11
	SubjectDeleteMarkerTTL time.Duration `json:"subject_delete_marker_ttl,omitempty"` // life of the marker that an expired subject leaves, rounded up to seconds; 2.11
}

// StreamConsumerLimits holds the defaults, and the upper bounds, for the
// consumers of a stream.
type StreamConsumerLimits struct {
	InactiveThreshold time.Duration `json:"inactive_threshold,omitempty"`
	MaxAckPending     int           `json:"max_ack_pending,omitempty"`
}

// Placement restricts the servers that may host a stream.
type Placement struct {
	Cluster string   `json:"cluster"`
	Tags    []string `json:"tags,omitempty"` // a server must have them all
}

// SubjectTransformConfig rewrites subjects that match Source. Destination can
// refer to its wildcards, as in "eu.{{wildcard(1)}}".
type SubjectTransformConfig struct {
	Source      string `json:"src,omitempty"`
	Destination string `json:"dest"`
}

// RePublish makes a stream publish each message again once it is stored.
type RePublish struct {
	Source      string `json:"src,omitempty"` // a filter; by default all
	Destination string `json:"dest"`          // as in SubjectTransformConfig
	HeadersOnly bool   `json:"headers_only,omitempty"`
}

// StreamSource names a stream to copy from, and the part of it to copy.
type StreamSource struct {
	Name              string                   `json:"name"`
	OptStartSeq       uint64                   `json:"opt_start_seq,omitempty"`
	OptStartTime      *time.Time               `json:"opt_start_time,omitempty"`
	FilterSubject     string                   `json:"filter_subject,omitempty"`
	SubjectTransforms []SubjectTransformConfig `json:"subject_transforms,omitempty"` // filter and rewrite; excludes FilterSubject
	External          *ExternalStream          `json:"external,omitempty"`
	Domain            string                   `json:"-"` // short for the External of a JetStream domain
}

// ExternalStream leads to a stream in another account or domain.
type ExternalStream struct {
	APIPrefix     string `json:"api"`
	DeliverPrefix string `json:"deliver,omitempty"`
}

// resolve spells Domain as the External that servers understand.
func (s StreamSource) resolve() (*StreamSource, error) {
	prefix, err := jsErrors.SourcePrefix(s.Name, s.Domain, s.External != nil)
	if prefix != "" {
		s.External = &ExternalStream{APIPrefix: prefix}
	}
	return &s, err
}
