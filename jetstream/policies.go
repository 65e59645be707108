package jetstream

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// RetentionPolicy says when a stream may remove a message that is within its limits.
type RetentionPolicy int

// The retention policies.
const (
	LimitsPolicy    RetentionPolicy = iota // never
	InterestPolicy                         // once every consumer has acknowledged it
	WorkQueuePolicy                        // once one consumer has acknowledged it
)

var retentionPolicies = enum[RetentionPolicy]{
	unknown: "Unknown Retention Policy",
	names:   []string{"Limits", "Interest", "WorkQueue"},
	words:   []string{"limits", "interest", "workqueue"},
}

func (p RetentionPolicy) String() string { return retentionPolicies.name(p) }

// MarshalJSON writes the server's word for p.
func (p RetentionPolicy) MarshalJSON() ([]byte, error) { return retentionPolicies.marshal(p) }

// UnmarshalJSON reads the server's word for p.
func (p *RetentionPolicy) UnmarshalJSON(data []byte) error {
	return retentionPolicies.unmarshal(data, p)
}

// DiscardPolicy says what gives way when a stream is full.
type DiscardPolicy int

// The discard policies.
const (
	DiscardOld DiscardPolicy = iota // the oldest messages are removed
	DiscardNew                      // the publish is refused
)

var discardPolicies = enum[DiscardPolicy]{
	unknown: "Unknown Discard Policy",
	names:   []string{"DiscardOld", "DiscardNew"},
	words:   []string{"old", "new"},
}

func (p DiscardPolicy) String() string { return discardPolicies.name(p) }

// MarshalJSON writes the server's word for p.
func (p DiscardPolicy) MarshalJSON() ([]byte, error) { return discardPolicies.marshal(p) }

// UnmarshalJSON reads the server's word for p.
func (p *DiscardPolicy) UnmarshalJSON(data []byte) error { return discardPolicies.unmarshal(data, p) }

// StorageType says where a stream keeps its messages.
type StorageType int

// The types of storage.
const (
	FileStorage   StorageType = iota // outlasts a restart
	MemoryStorage                    // does not
)

var storageTypes = enum[StorageType]{
	unknown: "Unknown Storage Type",
	names:   []string{"File", "Memory"},
	words:   []string{"file", "memory"},
}

func (t StorageType) String() string { return storageTypes.name(t) }

// MarshalJSON writes the server's word for t.
func (t StorageType) MarshalJSON() ([]byte, error) { return storageTypes.marshal(t) }

// UnmarshalJSON reads the server's word for t.
func (t *StorageType) UnmarshalJSON(data []byte) error { return storageTypes.unmarshal(data, t) }

// StoreCompression says how a stream's files are compressed.
type StoreCompression uint8

// The kinds of compression.
const (
	NoCompression StoreCompression = iota
	S2Compression
)

var compressions = enum[StoreCompression]{
	unknown: "Unknown StoreCompression",
	names:   []string{"None", "S2"},
	words:   []string{"none", "s2"},
}

func (c StoreCompression) String() string { return compressions.name(c) }

// MarshalJSON writes the server's word for c.
func (c StoreCompression) MarshalJSON() ([]byte, error) { return compressions.marshal(c) }

// UnmarshalJSON reads the server's word for c.
func (c *StoreCompression) UnmarshalJSON(data []byte) error { return compressions.unmarshal(data, c) }

// PersistModeType says whether a message is written before it is acknowledged.
type PersistModeType int

// The persist modes.
const (
	DefaultPersistMode PersistModeType = iota // written first, though not yet synced
	AsyncPersistMode                          // faster, but a crash can lose acknowledged messages
)

var persistModes = enum[PersistModeType]{
	unknown: "Unknown Persist Mode",
	names:   []string{"Default", "Async"},
	words:   []string{"default", "async"},
}

func (m PersistModeType) String() string { return persistModes.name(m) }

// MarshalJSON writes the server's word for m.
func (m PersistModeType) MarshalJSON() ([]byte, error) { return persistModes.marshal(m) }

// UnmarshalJSON reads the server's word for m.
func (m *PersistModeType) UnmarshalJSON(data []byte) error { return persistModes.unmarshal(data, m) }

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

// An enum spells the values of E, which count up from zero.
type enum[E ~int | ~uint8] struct {
	unknown string   // what String gives for any other value
	names   []string // for String
	words   []string // in JSON

	zeroAlias string // another word for the zero value, read but never written
}

func (e *enum[E]) has(v E) bool { return v >= 0 && int(v) < len(e.words) }

func (e *enum[E]) name(v E) string {
	if !e.has(v) {
		return e.unknown
	}
	return e.names[v]
}

func (e *enum[E]) marshal(v E) ([]byte, error) {
	if !e.has(v) {
		return nil, fmt.Errorf("nats: %d is not a valid %T", v, v)
	}
	return json.Marshal(e.words[v])
}

func (e *enum[E]) unmarshal(data []byte, v *E) error {
	var word string
	err := json.Unmarshal(data, &word)
	i := slices.Index(e.words, strings.ToLower(word))
	if e.zeroAlias != "" && word == e.zeroAlias {
		i = 0
	}
	if err != nil || i < 0 {
		return fmt.Errorf("nats: %.64s is not a valid %T; want one of %q", data, *v, e.words)
	}
	*v = E(i)
	return nil
}
