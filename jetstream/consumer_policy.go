package jetstream

// DeliverPolicy says where in its stream a new consumer starts.
type DeliverPolicy int

// The places to start.
const (
	DeliverAllPolicy             DeliverPolicy = iota // the first message
	DeliverLastPolicy                                 // the last message
	DeliverNewPolicy                                  // after the last message
	DeliverByStartSequencePolicy                      // OptStartSeq
	DeliverByStartTimePolicy                          // OptStartTime
	DeliverLastPerSubjectPolicy                       // the last message of each subject
)

var deliverPolicies = enum[DeliverPolicy]{
	names:     []string{"all", "last", "new", "by_start_sequence", "by_start_time", "last_per_subject"},
	words:     []string{"all", "last", "new", "by_start_sequence", "by_start_time", "last_per_subject"},
	zeroAlias: "undefined",
}

func (p DeliverPolicy) String() string { return deliverPolicies.name(p) }

// MarshalJSON writes the server's word for p.
func (p DeliverPolicy) MarshalJSON() ([]byte, error) { return deliverPolicies.marshal(p) }

// UnmarshalJSON reads the server's word for p.
func (p *DeliverPolicy) UnmarshalJSON(data []byte) error { return deliverPolicies.unmarshal(data, p) }

// AckPolicy says what settles a delivery, so that it is not repeated.
type AckPolicy int

// The ack policies.
const (
	AckExplicitPolicy    AckPolicy = iota // its own ack
	AckAllPolicy                          // its own ack, or that of a later message
	AckNonePolicy                         // being sent
	AckFlowControlPolicy                  // an answer to flow control; for StreamConsumerSource, server 2.14
)

var ackPolicies = enum[AckPolicy]{
	unknown: "Unknown AckPolicy",
	names:   []string{"AckExplicit", "AckAll", "AckNone", "AckFlowControl"},
	words:   []string{"explicit", "all", "none", "flow_control"},
}

func (p AckPolicy) String() string { return ackPolicies.name(p) }

// MarshalJSON writes the server's word for p.
func (p AckPolicy) MarshalJSON() ([]byte, error) { return ackPolicies.marshal(p) }

// UnmarshalJSON reads the server's word for p.
func (p *AckPolicy) UnmarshalJSON(data []byte) error { return ackPolicies.unmarshal(data, p) }

// ReplayPolicy sets the pace at which stored messages are delivered.
type ReplayPolicy int

// The replay policies.
const (
	ReplayInstantPolicy  ReplayPolicy = iota // as fast as they are taken
	ReplayOriginalPolicy                     // as far apart as they were stored
)

var replayPolicies = enum[ReplayPolicy]{
	names: []string{"instant", "original"},
	words: []string{"instant", "original"},
}

func (p ReplayPolicy) String() string { return replayPolicies.name(p) }

// MarshalJSON writes the server's word for p.
func (p ReplayPolicy) MarshalJSON() ([]byte, error) { return replayPolicies.marshal(p) }

// UnmarshalJSON reads the server's word for p.
func (p *ReplayPolicy) UnmarshalJSON(data []byte) error { return replayPolicies.unmarshal(data, p) }

// PriorityPolicy says which of the clients that pull in a priority group is served.
type PriorityPolicy int

// The priority policies.
const (
	PriorityPolicyNone        PriorityPolicy = iota // each in turn
	PriorityPolicyPinned                            // one, while the others stand by
	PriorityPolicyOverflow                          // those whose backlog threshold is reached
	PriorityPolicyPrioritized                       // those with the lowest priority number; server 2.12
)

var priorityPolicies = enum[PriorityPolicy]{
	words:     []string{"", "pinned_client", "overflow", "prioritized"},
	zeroAlias: "none",
}

// MarshalJSON writes the server's word for p.
func (p PriorityPolicy) MarshalJSON() ([]byte, error) { return priorityPolicies.marshal(p) }

// UnmarshalJSON reads the server's word for p.
func (p *PriorityPolicy) UnmarshalJSON(data []byte) error { return priorityPolicies.unmarshal(data, p) }
