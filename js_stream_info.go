package hawser

import "time"

// StreamInfo is a server's report on a stream.
type StreamInfo struct {
	Config     StreamConfig        `json:"config"` // with defaults filled in
	Created    time.Time           `json:"created"`
	State      StreamState         `json:"state"`
	Cluster    *ClusterInfo        `json:"cluster,omitempty"`
	Mirror     *StreamSourceInfo   `json:"mirror,omitempty"`
	Sources    []*StreamSourceInfo `json:"sources,omitempty"`
	Alternates []*StreamAlternate  `json:"alternates,omitempty"`
}

// StreamState says what a stream holds.
type StreamState struct {
	Msgs        uint64            `json:"messages"`
	Bytes       uint64            `json:"bytes"`
	FirstSeq    uint64            `json:"first_seq"`
	FirstTime   time.Time         `json:"first_ts"`
	LastSeq     uint64            `json:"last_seq"`
	LastTime    time.Time         `json:"last_ts"`
	Consumers   int               `json:"consumer_count"`
	Deleted     []uint64          `json:"deleted"` // the gaps in the sequence, if asked for
	NumDeleted  int               `json:"num_deleted"`
	NumSubjects uint64            `json:"num_subjects"`
	Subjects    map[string]uint64 `json:"subjects"` // messages by subject, if asked for
}

// StreamSourceInfo says how the copying from a mirrored or sourced stream goes.
type StreamSourceInfo struct {
	Name              string                   `json:"name"`
	External          *ExternalStream          `json:"external"`
	Lag               uint64                   `json:"lag"` // messages still to copy
	Seq               uint64                   `json:"seq,omitempty"`
	Active            time.Duration            `json:"active"` // since the last contact; -1 before the first
	Error             *APIError                `json:"error"`
	FilterSubject     string                   `json:"filter_subject,omitempty"`
	SubjectTransforms []SubjectTransformConfig `json:"subject_transforms,omitempty"`
}

// StreamAlternate names a stream with the same messages: an origin or its mirror.
type StreamAlternate struct {
	Name    string `json:"name"`
	Domain  string `json:"domain,omitempty"`
	Cluster string `json:"cluster"`
}

// ClusterInfo says which servers host a stream or a consumer.
type ClusterInfo struct {
	Name        string              `json:"name,omitempty"`
	RaftGroup   string              `json:"raft_group,omitempty"`
	Leader      string              `json:"leader,omitempty"` // a server's name; empty during an election
	LeaderSince *time.Time          `json:"leader_since,omitempty"`
	SystemAcc   bool                `json:"system_account,omitempty"`  // replication runs in the system account
	TrafficAcc  string              `json:"traffic_account,omitempty"` // the account that it runs in
	Replicas    []*PeerInfo         `json:"replicas,omitempty"`        // without the leader
	Desired     *DesiredClusterInfo `json:"desired,omitempty"`         // set during a move or a change of scale
}

// PeerInfo is the leader's view of one replica.
type PeerInfo struct {
	Name    string        `json:"name"`
	Current bool          `json:"current"` // caught up
	Offline bool          `json:"offline,omitempty"`
	Active  time.Duration `json:"active"`        // since the last contact
	Lag     uint64        `json:"lag,omitempty"` // operations behind the leader
	Peer    string        `json:"peer"`          // its id in the Raft group
	Pending bool          `json:"pending,omitempty"`
}

// DesiredClusterInfo is the placement that a migration is heading for.
type DesiredClusterInfo struct {
	Created  time.Time                 `json:"created"`
	Name     string                    `json:"name,omitempty"`
	Replicas []*DesiredPeerInfo        `json:"replicas,omitempty"`
	Origin   *DesiredClusterInfoOrigin `json:"origin,omitempty"`
	Status   *DesiredClusterInfoStatus `json:"status,omitempty"`
}

// DesiredPeerInfo is a server that a migration is heading for.
type DesiredPeerInfo struct {
	Name    string `json:"name"`
	Offline bool   `json:"offline,omitempty"`
	Peer    string `json:"peer"`
}

// DesiredClusterInfoOrigin is the configuration that a migration started from.
type DesiredClusterInfoOrigin struct {
	Replicas  int              `json:"replicas"`
	Placement *Placement       `json:"placement,omitempty"`
	Retention *RetentionPolicy `json:"retention,omitempty"`
}

// DesiredClusterInfoStatus says what a migration is waiting for.
type DesiredClusterInfoStatus struct {
	Description string              `json:"description"`
	Type        MigrationStatusType `json:"type"`
	Err         string              `json:"err,omitempty"`
}

// MigrationStatusType classifies a [DesiredClusterInfoStatus].
type MigrationStatusType string

// The things that a migration can wait for or be held up by.
const (
	MigrationStatusMeta        MigrationStatusType = "meta"       // the cluster's meta group
	MigrationStatusMembership  MigrationStatusType = "membership" // a change of peers
	MigrationStatusSnapshot    MigrationStatusType = "snapshot"
	MigrationStatusCatchup     MigrationStatusType = "catchup" // replicas that lag
	MigrationStatusQuorum      MigrationStatusType = "quorum"  // a majority of peers
	MigrationStatusBlocked     MigrationStatusType = "blocked"
	MigrationStatusUnavailable MigrationStatusType = "unavailable"
)
