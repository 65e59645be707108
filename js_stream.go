package hawser

import (
	"cmp"
	"encoding/json"
	"fmt"
	"time"

	"github.com/hawser/hawser/internal/js/api"
)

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

func (js *jsContext) AddStream(cfg *StreamConfig, opts ...JSOpt) (*StreamInfo, error) {
	return js.putStream(api.Create, cfg, opts)
}

func (js *jsContext) UpdateStream(cfg *StreamConfig, opts ...JSOpt) (*StreamInfo, error) {
	return js.putStream(api.Update, cfg, opts)
}

func (js *jsContext) putStream(action api.Action, cfg *StreamConfig, opts []JSOpt) (_ *StreamInfo, sourceErr error) {
	if cfg == nil {
		return nil, ErrStreamConfigRequired
	}
	resolved := *cfg
	resolved.Mirror, resolved.Sources, sourceErr = api.ResolveSources(jsErrors, cfg.Mirror, cfg.Sources, StreamSource.resolve)
	config, err := json.Marshal(resolved)
	call, err := js.newCall(opts, checkStreamName(cfg.Name), sourceErr, err)
	if err != nil {
		return nil, err
	}
	return streamInfoOf(call.api.PutStream(call.ctx, action, config))
}

func streamInfoOf(view *api.StreamInfo, err error) (*StreamInfo, error) {
	if err != nil {
		return nil, err
	}
	info, err := api.Decode[StreamInfo](jsErrors, view.JSON)
	if err == nil {
		info.State.Subjects = view.State.Subjects // of all pages
	}
	return info, err
}

func (js *jsContext) DeleteStream(name string, opts ...JSOpt) error {
	call, err := js.newCall(opts, checkStreamName(name))
	if err != nil {
		return err
	}
	return call.api.DeleteStream(call.ctx, name)
}

// StreamInfoRequest is an option of [JetStreamManager.StreamInfo] that asks for details.
type StreamInfoRequest struct {
	DeletedDetails bool   `json:"deleted_details,omitempty"` // fill in State.Deleted
	SubjectsFilter string `json:"subjects_filter,omitempty"` // fill in State.Subjects for those that match
}

func (r *StreamInfoRequest) configureJSContext(o *jsOpts) error {
	if r != nil {
		o.info = api.InfoRequest{DeletedDetails: r.DeletedDetails, SubjectsFilter: r.SubjectsFilter}
	}
	return jsErrors.CheckOptionalFilter(o.info.SubjectsFilter)
}

func (js *jsContext) StreamInfo(stream string, opts ...JSOpt) (*StreamInfo, error) {
	call, err := js.newCall(opts, checkStreamName(stream))
	if err != nil {
		return nil, err
	}
	return streamInfoOf(call.api.StreamInfo(call.ctx, stream, call.info))
}

// StreamPurgeRequest is an option of [JetStreamManager.PurgeStream] that spares
// messages. A field at its zero value spares nothing.
type StreamPurgeRequest struct {
	Sequence uint64 `json:"seq,omitempty"`    // spare this one and all later; excludes Keep
	Subject  string `json:"filter,omitempty"` // spare those that do not match
	Keep     uint64 `json:"keep,omitempty"`   // spare so many of the latest
}

func (r *StreamPurgeRequest) configureJSContext(o *jsOpts) error {
	if r != nil {
		o.purge = api.PurgeRequest(*r)
	}
	if o.purge.Keep != 0 && o.purge.Sequence != 0 {
		return fmt.Errorf("%w: invalid purge request body", ErrBadRequest)
	}
	return nil
}

func (js *jsContext) PurgeStream(name string, opts ...JSOpt) error {
	call, err := js.newCall(opts, checkStreamName(name))
	if err == nil {
		_, err = call.stream(name).Purge(call.ctx, call.purge)
	}
	return err
}

func (c *jsCall) stream(name string) *api.Stream { return &api.Stream{Client: c.api, Name: name} }

// StreamListFilter makes a call list only the streams that store something which subject matches.
func StreamListFilter(subject string) JSOpt {
	return jsOpt(setting(func(o *jsOpts) { o.listSubject = subject }))
}

func (js *jsContext) Streams(opts ...JSOpt) <-chan *StreamInfo {
	call, err := js.newCall(opts)
	return listOnChannel(call, err, api.StreamInfos(call.ctx, call.api, call.listSubject, (*StreamInfo).name))
}

func (js *jsContext) StreamsInfo(opts ...JSOpt) <-chan *StreamInfo { return js.Streams(opts...) }

func (info *StreamInfo) name() string { return info.Config.Name }

func (js *jsContext) StreamNames(opts ...JSOpt) <-chan string {
	call, err := js.newCall(opts)
	return listOnChannel(call, err, call.api.StreamNames(call.ctx, call.listSubject))
}

func (js *jsContext) StreamNameBySubject(subject string, opts ...JSOpt) (string, error) {
	call, err := js.newCall(opts)
	if err != nil {
		return "", err
	}
	name, err := call.api.OnlyStream(call.ctx, subject)
	if err == nil && name == "" {
		return "", ErrNoMatchingStream
	}
	return name, orNotEnabled(err)
}

// RawStreamMsg is a message as its stream holds it.
type RawStreamMsg struct {
	Subject  string
	Sequence uint64
	Header   Header
	Data     []byte
	Time     time.Time // when it was stored
}

// DirectGet lets any replica answer a call of GetMsg or GetLastMsg, even one that
// lags. The stream needs AllowDirect.
func DirectGet() JSOpt { return DirectGetNext("") }

// DirectGetNext is [DirectGet] that makes GetMsg read the first message on subject
// from its sequence on.
func DirectGetNext(subject string) JSOpt {
	return jsOpt(setting(func(o *jsOpts) { o.direct, o.directNextOn = true, cmp.Or(subject, o.directNextOn) }))
}

func (js *jsContext) GetMsg(name string, seq uint64, opts ...JSOpt) (*RawStreamMsg, error) {
	return js.getMsg(name, api.GetRequest{Sequence: seq}, opts)
}

func (js *jsContext) GetLastMsg(name, subject string, opts ...JSOpt) (*RawStreamMsg, error) {
	return js.getMsg(name, api.GetRequest{LastFor: subject}, opts)
}

func (js *jsContext) getMsg(name string, request api.GetRequest, opts []JSOpt) (*RawStreamMsg, error) {
	call, err := js.newCall(opts, checkStreamName(name), jsErrors.CheckOptionalFilter(request.LastFor))
	if err = cmp.Or(err, jsErrors.CheckOptionalFilter(call.directNextOn)); err != nil {
		return nil, err
	}
	get := call.stream(name).GetFromLeader
	if call.direct {
		get, request.NextFor = call.stream(name).GetDirect, call.directNextOn
	}
	m, err := get(call.ctx, request)
	if err != nil {
		return nil, bare(err)
	}
	return &RawStreamMsg{m.Subject, m.Sequence, Header(m.Header), m.Data, m.Time}, nil
}

func (js *jsContext) DeleteMsg(name string, seq uint64, opts ...JSOpt) error {
	return js.deleteMsg(name, seq, false, opts)
}

func (js *jsContext) SecureDeleteMsg(name string, seq uint64, opts ...JSOpt) error {
	return js.deleteMsg(name, seq, true, opts)
}

func (js *jsContext) deleteMsg(name string, seq uint64, erase bool, opts []JSOpt) error {
	call, err := js.newCall(opts, checkStreamName(name))
	if err != nil {
		return err
	}
	return refusalIn(call.stream(name).DeleteMsg(call.ctx, seq, erase))
}
