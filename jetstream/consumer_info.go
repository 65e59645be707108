package jetstream

import "time"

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
