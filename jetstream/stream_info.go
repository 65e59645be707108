package jetstream

import "time"

// StreamInfo is a server's report on a stream.
type StreamInfo struct {
	Config     StreamConfig        `json:"config"` // with defaults filled in
	Created    time.Time           `json:"created"`
	State      StreamState         `json:"state"`
	Domain     string              `json:"domain,omitempty"`
	Cluster    *ClusterInfo        `json:"cluster,omitempty"`
	Mirror     *StreamSourceInfo   `json:"mirror,omitempty"`
	Sources    []*StreamSourceInfo `json:"sources,omitempty"`
	Alternates []StreamAlternate   `json:"alternates,omitempty"`
	TimeStamp  time.Time           `json:"ts"` // of this report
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
	Lost        *LostStreamData   `json:"lost,omitempty"`
}

// LostStreamData lists what a server found damaged in a stream's files.
type LostStreamData struct {
	Msgs  []uint64 `json:"msgs"` // their sequences
	Bytes uint64   `json:"bytes"`
}

// StreamSourceInfo says how the copying from a mirrored or sourced stream goes.
type StreamSourceInfo struct {
	Name              string                   `json:"name"`
	External          *ExternalStream          `json:"external,omitempty"`
	Lag               uint64                   `json:"lag"` // messages still to copy
	Seq               uint64                   `json:"seq,omitempty"`
	Active            time.Duration            `json:"active"` // since the last contact; -1 before the first
	Error             *APIError                `json:"error,omitempty"`
	FilterSubject     string                   `json:"filter_subject,omitempty"`
	SubjectTransforms []SubjectTransformConfig `json:"subject_transforms,omitempty"`
}

// StreamAlternate names a stream with the same messages: an origin or its mirror.
type StreamAlternate struct {
	Name    string `json:"name"`
	Domain  string `json:"domain,omitempty"`
	Cluster string `json:"cluster"`
}
