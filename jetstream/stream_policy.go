package jetstream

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
