package jetstream

import "github.com/hawser/hawser/internal/js/api"

// RetentionPolicy says when a stream may remove a message that is within its limits.
type RetentionPolicy int

// The retention policies.
const (
	LimitsPolicy    RetentionPolicy = iota // never
	InterestPolicy                         // once every consumer has acknowledged it
	WorkQueuePolicy                        // once one consumer has acknowledged it
)

var retentionPolicies = api.Enum[RetentionPolicy]{
	Unknown: "Unknown Retention Policy",
	Names:   []string{"Limits", "Interest", "WorkQueue"},
	Words:   []string{"limits", "interest", "workqueue"},
}

func (p RetentionPolicy) String() string { return retentionPolicies.Name(p) }

// MarshalJSON writes the server's name for p.
func (p RetentionPolicy) MarshalJSON() ([]byte, error) { return retentionPolicies.Marshal(p) }

// UnmarshalJSON reads the server's name for p.
func (p *RetentionPolicy) UnmarshalJSON(data []byte) error {
	return retentionPolicies.Unmarshal(data, p)
}

// DiscardPolicy says what gives way when a stream is full.
type DiscardPolicy int

// The discard policies.
const (
	DiscardOld DiscardPolicy = iota // the oldest messages are removed
	DiscardNew                      // the publish is refused
)

var discardPolicies = api.Enum[DiscardPolicy]{
	Unknown: "Unknown Discard Policy",
	Names:   []string{"DiscardOld", "DiscardNew"},
	Words:   []string{"old", "new"},
}

func (p DiscardPolicy) String() string { return discardPolicies.Name(p) }

// MarshalJSON writes the server's name for p.
func (p DiscardPolicy) MarshalJSON() ([]byte, error) { return discardPolicies.Marshal(p) }

// UnmarshalJSON reads the server's name for p.
func (p *DiscardPolicy) UnmarshalJSON(data []byte) error { return discardPolicies.Unmarshal(data, p) }

// StorageType says where a stream keeps its messages.
type StorageType int

// The types of storage.
const (
	FileStorage   StorageType = iota // outlasts a restart
	MemoryStorage                    // does not
)

var storageTypes = api.Enum[StorageType]{
	Unknown: "Unknown Storage Type",
	Names:   []string{"File", "Memory"},
	Words:   []string{"file", "memory"},
}

func (t StorageType) String() string { return storageTypes.Name(t) }

// MarshalJSON writes the server's name for t.
func (t StorageType) MarshalJSON() ([]byte, error) { return storageTypes.Marshal(t) }

// UnmarshalJSON reads the server's name for t.
func (t *StorageType) UnmarshalJSON(data []byte) error { return storageTypes.Unmarshal(data, t) }

// StoreCompression says how a stream's files are compressed.
type StoreCompression uint8

// The kinds of compression.
const (
	NoCompression StoreCompression = iota
	S2Compression
)

var compressions = api.Enum[StoreCompression]{
	Unknown: "Unknown StoreCompression",
	Names:   []string{"None", "S2"},
	Words:   []string{"none", "s2"},
}

func (c StoreCompression) String() string { return compressions.Name(c) }

// MarshalJSON writes the server's name for c.
func (c StoreCompression) MarshalJSON() ([]byte, error) { return compressions.Marshal(c) }

// UnmarshalJSON reads the server's name for c.
func (c *StoreCompression) UnmarshalJSON(data []byte) error { return compressions.Unmarshal(data, c) }

// PersistModeType says whether a message is written before it is acknowledged.
type PersistModeType int

// The persist modes.
const (
	DefaultPersistMode PersistModeType = iota // written first, though not yet synced
	AsyncPersistMode                          // faster, but a crash can lose acknowledged messages
)

var persistModes = api.Enum[PersistModeType]{
	Unknown: "Unknown Persist Mode",
	Names:   []string{"Default", "Async"},
	Words:   []string{"default", "async"},
}

func (m PersistModeType) String() string { return persistModes.Name(m) }

// MarshalJSON writes the server's name for m.
func (m PersistModeType) MarshalJSON() ([]byte, error) { return persistModes.Marshal(m) }

// UnmarshalJSON reads the server's name for m.
func (m *PersistModeType) UnmarshalJSON(data []byte) error { return persistModes.Unmarshal(data, m) }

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

var deliverPolicies = api.Enum[DeliverPolicy]{
	Names:     []string{"all", "last", "new", "by_start_sequence", "by_start_time", "last_per_subject"},
	Words:     []string{"all", "last", "new", "by_start_sequence", "by_start_time", "last_per_subject"},
	ZeroAlias: "undefined",
}

func (p DeliverPolicy) String() string { return deliverPolicies.Name(p) }

// MarshalJSON writes the server's name for p.
func (p DeliverPolicy) MarshalJSON() ([]byte, error) { return deliverPolicies.Marshal(p) }

// UnmarshalJSON reads the server's name for p.
func (p *DeliverPolicy) UnmarshalJSON(data []byte) error { return deliverPolicies.Unmarshal(data, p) }

// AckPolicy says what settles a delivery, so that it is not repeated.
type AckPolicy int

// The ack policies.
const (
	AckExplicitPolicy    AckPolicy = iota // its own ack
	AckAllPolicy                          // its own ack, or that of a later message
	AckNonePolicy                         // being sent
	AckFlowControlPolicy                  // an answer to flow control; for StreamConsumerSource, server 2.14
)

var ackPolicies = api.Enum[AckPolicy]{
	Unknown: "Unknown AckPolicy",
	Names:   []string{"AckExplicit", "AckAll", "AckNone", "AckFlowControl"},
	Words:   []string{"explicit", "all", "none", "flow_control"},
}

func (p AckPolicy) String() string { return ackPolicies.Name(p) }

// MarshalJSON writes the server's name for p.
func (p AckPolicy) MarshalJSON() ([]byte, error) { return ackPolicies.Marshal(p) }

// UnmarshalJSON reads the server's name for p.
func (p *AckPolicy) UnmarshalJSON(data []byte) error { return ackPolicies.Unmarshal(data, p) }

// ReplayPolicy sets the rate at which stored messages are delivered.
type ReplayPolicy int

// The replay policies.
const (
	ReplayInstantPolicy  ReplayPolicy = iota // as fast as they are taken
	ReplayOriginalPolicy                     // as far apart as they were stored
)

var replayPolicies = api.Enum[ReplayPolicy]{
	Names: []string{"instant", "original"},
	Words: []string{"instant", "original"},
}

func (p ReplayPolicy) String() string { return replayPolicies.Name(p) }

// MarshalJSON writes the server's name for p.
func (p ReplayPolicy) MarshalJSON() ([]byte, error) { return replayPolicies.Marshal(p) }

// UnmarshalJSON reads the server's name for p.
func (p *ReplayPolicy) UnmarshalJSON(data []byte) error { return replayPolicies.Unmarshal(data, p) }

// PriorityPolicy says which of the clients that pull in a priority group is served.
type PriorityPolicy int

// The priority policies.
const (
	PriorityPolicyNone        PriorityPolicy = iota // each in turn
	PriorityPolicyPinned                            // one, while the others stand by
	PriorityPolicyOverflow                          // those whose backlog threshold is reached
	PriorityPolicyPrioritized                       // those with the lowest priority number; server 2.12
)

var priorityPolicies = api.Enum[PriorityPolicy]{
	Words:     []string{"", "pinned_client", "overflow", "prioritized"},
	ZeroAlias: "none",
}

// MarshalJSON writes the server's name for p.
func (p PriorityPolicy) MarshalJSON() ([]byte, error) { return priorityPolicies.Marshal(p) }

// UnmarshalJSON reads the server's name for p.
func (p *PriorityPolicy) UnmarshalJSON(data []byte) error { return priorityPolicies.Unmarshal(data, p) }
