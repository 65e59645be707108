package hawser

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/wire"
)

// ConsumerConfig describes a consumer: a position in a stream that the server keeps,
// with the rules of delivery. Unlike that of package jetstream, the zero value takes no acks.
type ConsumerConfig struct {
	Durable     string `json:"durable_name,omitempty"` // a name that also keeps the consumer while it is unused
	Name        string `json:"name,omitempty"`         // by default Durable, or else a random one
	Description string `json:"description,omitempty"`

	DeliverPolicy DeliverPolicy `json:"deliver_policy"`
	OptStartSeq   uint64        `json:"opt_start_seq,omitempty"`  // for DeliverByStartSequencePolicy
	OptStartTime  *time.Time    `json:"opt_start_time,omitempty"` // for DeliverByStartTimePolicy

	AckPolicy  AckPolicy       `json:"ack_policy"`
	AckWait    time.Duration   `json:"ack_wait,omitempty"`    // until a redelivery; by default 30 s
	MaxDeliver int             `json:"max_deliver,omitempty"` // attempts for one message; by default no limit
	BackOff    []time.Duration `json:"backoff,omitempty"`     // an AckWait for each attempt; the last one repeats

	FilterSubject   string        `json:"filter_subject,omitempty"`  // excludes FilterSubjects
	FilterSubjects  []string      `json:"filter_subjects,omitempty"` // must not overlap
	ReplayPolicy    ReplayPolicy  `json:"replay_policy"`
	RateLimit       uint64        `json:"rate_limit_bps,omitempty"`  // bits a second; push only
	SampleFrequency string        `json:"sample_freq,omitempty"`     // share of acks that raise an advisory, as in "10%"
	MaxWaiting      int           `json:"max_waiting,omitempty"`     // pulls at one time; by default 512
	MaxAckPending   int           `json:"max_ack_pending,omitempty"` // delivery waits there; by default 1000, and -1 for no limit
	FlowControl     bool          `json:"flow_control,omitempty"`    // push only; needs Heartbeat
	Heartbeat       time.Duration `json:"idle_heartbeat,omitempty"`  // push only
	HeadersOnly     bool          `json:"headers_only,omitempty"`    // the header MsgSize stands in for the data

	// The most that one pull may ask for.
	MaxRequestBatch    int           `json:"max_batch,omitempty"`
	MaxRequestExpires  time.Duration `json:"max_expires,omitempty"`
	MaxRequestMaxBytes int           `json:"max_bytes,omitempty"`

	DeliverSubject string `json:"deliver_subject,omitempty"` // makes it a push consumer
	DeliverGroup   string `json:"deliver_group,omitempty"`   // the queue group that shares its messages

	InactiveThreshold time.Duration     `json:"inactive_threshold,omitempty"` // unused this long, it is deleted; by default 5 s, or never if Durable
	Replicas          int               `json:"num_replicas"`                 // zero leaves it to the server
	MemoryStorage     bool              `json:"mem_storage,omitempty"`        // for its state, whatever the stream uses
	Metadata          map[string]string `json:"metadata,omitempty"`           // the server adds keys that start with "_nats."
}

// encode refuses names and a filter that cannot be part of an API subject.
func (cfg *ConsumerConfig) encode() ([]byte, error) {
	switch filter := cfg.FilterSubject; {
	case cfg.Name != "" && !api.IsName(cfg.Name), cfg.Durable != "" && !api.IsName(cfg.Durable):
		return nil, ErrInvalidConsumerName
	case filter != "" && !wire.IsWord(filter):
		return nil, ErrBadSubject
	}
	return json.Marshal(cfg)
}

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
	Words:     []string{"all", "last", "new", "by_start_sequence", "by_start_time", "last_per_subject"},
	ZeroAlias: "undefined",
}

// MarshalJSON writes the server's name for p.
func (p DeliverPolicy) MarshalJSON() ([]byte, error) { return deliverPolicies.Marshal(p) }

// UnmarshalJSON reads the server's name for p.
func (p *DeliverPolicy) UnmarshalJSON(data []byte) error { return deliverPolicies.Unmarshal(data, p) }

// AckPolicy says what settles a delivery, so that it is not repeated.
type AckPolicy int

// The ack policies, which package jetstream numbers differently.
const (
	AckNonePolicy        AckPolicy = iota // being sent
	AckAllPolicy                          // its own ack, or that of a later message
	AckExplicitPolicy                     // its own ack
	AckFlowControlPolicy                  // an answer to flow control; server 2.14
)

var ackPolicies = api.Enum[AckPolicy]{
	Unknown: "Unknown AckPolicy",
	Names:   []string{"AckNone", "AckAll", "AckExplicit", "AckFlowControl"},
	Words:   []string{"none", "all", "explicit", "flow_control"},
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
	Words: []string{"instant", "original"},
}

// MarshalJSON writes the server's name for p.
func (p ReplayPolicy) MarshalJSON() ([]byte, error) { return replayPolicies.Marshal(p) }

// UnmarshalJSON reads the server's name for p.
func (p *ReplayPolicy) UnmarshalJSON(data []byte) error { return replayPolicies.Unmarshal(data, p) }

// ConsumerInfo is a server's report on a consumer.
type ConsumerInfo struct {
	Stream         string         `json:"stream_name"`
	Name           string         `json:"name"`
	Created        time.Time      `json:"created"`
	Config         ConsumerConfig `json:"config"`          // with defaults filled in
	Delivered      SequenceInfo   `json:"delivered"`       // the furthest delivery
	AckFloor       SequenceInfo   `json:"ack_floor"`       // all up to here is acknowledged
	NumAckPending  int            `json:"num_ack_pending"` // delivered, and not yet acknowledged
	NumRedelivered int            `json:"num_redelivered"` // delivered more than once, and not yet acknowledged
	NumWaiting     int            `json:"num_waiting"`     // open pulls
	NumPending     uint64         `json:"num_pending"`     // not yet delivered
	Cluster        *ClusterInfo   `json:"cluster,omitempty"`
	PushBound      bool           `json:"push_bound,omitempty"` // DeliverSubject has a subscriber
}

// SequenceInfo is a position, both in a consumer's deliveries and in its stream.
type SequenceInfo struct {
	Consumer uint64     `json:"consumer_seq"`
	Stream   uint64     `json:"stream_seq"`
	Last     *time.Time `json:"last_active,omitempty"` // when it last moved
}

func (js *jsContext) AddConsumer(stream string, cfg *ConsumerConfig, opts ...JSOpt) (*ConsumerInfo, error) {
	cfg = cmp.Or(cfg, new(ConsumerConfig))
	name := cmp.Or(cfg.Name, cfg.Durable)
	if name == "" {
		return js.putConsumer(stream, cfg, opts)
	}
	switch info, err := js.ConsumerInfo(stream, name, opts...); {
	case err == ErrConsumerNotFound:
		return js.putConsumer(stream, cfg, opts)
	case err != nil:
		return nil, err
	case cfg.conflicts(&info.Config) != nil:
		return nil, fmt.Errorf("%w: creating consumer %q on stream %q", ErrConsumerNameAlreadyInUse, name, stream)
	default:
		asked := *cfg
		if js.nc.isInbox(asked.DeliverSubject) {
			asked.DeliverSubject = "" // it stands for any subject, and is new at each start
		}
		if err := asked.unapplied(info); err != nil {
			js.nc.reportAdvisory(err)
		}
		return info, nil
	}
}

func (js *jsContext) UpdateConsumer(stream string, cfg *ConsumerConfig, opts ...JSOpt) (*ConsumerInfo, error) {
	switch {
	case cfg == nil:
		return nil, ErrConsumerConfigRequired
	case cfg.Name == "" && cfg.Durable == "":
		return nil, ErrConsumerNameRequired
	}
	return js.putConsumer(stream, cfg, opts)
}

func (js *jsContext) putConsumer(stream string, cfg *ConsumerConfig, opts []JSOpt) (*ConsumerInfo, error) {
	config, err := cfg.encode()
	call, err := js.newCall(opts, checkStreamName(stream), err)
	if err != nil {
		return nil, err
	}
	return consumerInfoOf(call.api.PutConsumer(call.ctx, stream, "", api.CreateOrUpdate, config))
}

func consumerInfoOf(view *api.ConsumerInfo, err error) (*ConsumerInfo, error) {
	if err != nil {
		return nil, orNotEnabled(err)
	}
	return api.Decode[ConsumerInfo](jsErrors, view.JSON)
}

func (js *jsContext) DeleteConsumer(stream, consumer string, opts ...JSOpt) error {
	call, err := js.newCall(opts, checkStreamName(stream), checkConsumerName(consumer))
	if err != nil {
		return err
	}
	return call.api.DeleteConsumer(call.ctx, stream, consumer)
}

func (js *jsContext) ConsumerInfo(stream, name string, opts ...JSOpt) (*ConsumerInfo, error) {
	call, err := js.newCall(opts, checkStreamName(stream), checkConsumerName(name))
	if err != nil {
		return nil, err
	}
	return consumerInfoOf(call.api.ConsumerInfo(call.ctx, stream, name))
}

func (js *jsContext) Consumers(stream string, opts ...JSOpt) <-chan *ConsumerInfo {
	call, err := js.newCall(opts, checkStreamName(stream))
	return listOnChannel(call, err, api.ConsumerInfos(call.ctx, call.stream(stream), func(info *ConsumerInfo) string { return info.Name }))
}

func (js *jsContext) ConsumersInfo(stream string, opts ...JSOpt) <-chan *ConsumerInfo {
	return js.Consumers(stream, opts...)
}

func (js *jsContext) ConsumerNames(stream string, opts ...JSOpt) <-chan string {
	call, err := js.newCall(opts, checkStreamName(stream))
	return listOnChannel(call, err, call.stream(stream).ConsumerNames(call.ctx))
}

// A difference is a setting that was asked for, and that a consumer does not have.
type difference struct {
	setting    string
	asked, has string
}

// compare appends a difference if the setting is asked for.
func compare[T any](found []difference, setting string, isAsked bool, asked, has T) []difference {
	if d := (difference{setting, fmt.Sprint(asked), fmt.Sprint(has)}); isAsked && d.asked != d.has {
		return append(found, d)
	}
	return found
}

// conflicts returns the differences for which an existing consumer is refused.
func (cfg *ConsumerConfig) conflicts(has *ConsumerConfig) (d []difference) {
	inUTC := func(t *time.Time) time.Time { return cmp.Or(t, new(time.Time)).UTC() }
	d = compare(d, "description", cfg.Description != "", cfg.Description, has.Description)
	d = compare(d, "deliver policy", true, cfg.DeliverPolicy, has.DeliverPolicy)
	d = compare(d, "optional start sequence", cfg.OptStartSeq > 0, cfg.OptStartSeq, has.OptStartSeq)
	d = compare(d, "optional start time", !inUTC(cfg.OptStartTime).IsZero(), inUTC(cfg.OptStartTime), inUTC(has.OptStartTime))
	d = compare(d, "ack policy", true, cfg.AckPolicy, has.AckPolicy)
	d = compare(d, "ack wait", cfg.AckWait > 0, cfg.AckWait, has.AckWait)
	d = compare(d, "max deliver", cfg.MaxDeliver > 0, cfg.MaxDeliver, has.MaxDeliver)
	d = compare(d, "replay policy", true, cfg.ReplayPolicy, has.ReplayPolicy)
	d = compare(d, "rate limit", cfg.RateLimit > 0, cfg.RateLimit, has.RateLimit)
	d = compare(d, "sample frequency", cfg.SampleFrequency != "", cfg.SampleFrequency, has.SampleFrequency)
	d = compare(d, "max waiting", cfg.MaxWaiting > 0, cfg.MaxWaiting, has.MaxWaiting)
	d = compare(d, "max ack pending", cfg.MaxAckPending > 0, cfg.MaxAckPending, has.MaxAckPending)
	d = compare(d, "flow control", cfg.FlowControl, true, has.FlowControl)
	d = compare(d, "heartbeat", cfg.Heartbeat > 0, cfg.Heartbeat, has.Heartbeat)
	d = compare(d, "replicas", cfg.Replicas > 0, cfg.Replicas, has.Replicas)
	return compare(d, "memory storage", cfg.MemoryStorage, true, has.MemoryStorage)
}

// unapplied returns an error that names the other differences in delivery, or nil.
// nats.go accepts a consumer in spite of them, and programs rely on that.
func (cfg *ConsumerConfig) unapplied(info *ConsumerInfo) error {
	has := &info.Config
	filters := func(c *ConsumerConfig) []string {
		return slices.Sorted(slices.Values(strings.Fields(c.FilterSubject + " " + strings.Join(c.FilterSubjects, " "))))
	}
	d := compare(nil, "filters", len(filters(cfg)) > 0, filters(cfg), filters(has))
	d = compare(d, "backoff", len(cfg.BackOff) > 0, cfg.BackOff, has.BackOff)
	d = compare(d, "headers only", cfg.HeadersOnly, true, has.HeadersOnly)
	d = compare(d, "max request batch", cfg.MaxRequestBatch > 0, cfg.MaxRequestBatch, has.MaxRequestBatch)
	d = compare(d, "max request expires", cfg.MaxRequestExpires > 0, cfg.MaxRequestExpires, has.MaxRequestExpires)
	d = compare(d, "max request bytes", cfg.MaxRequestMaxBytes > 0, cfg.MaxRequestMaxBytes, has.MaxRequestMaxBytes)
	d = compare(d, "deliver subject", cfg.DeliverSubject != "", cfg.DeliverSubject, has.DeliverSubject)
	d = compare(d, "deliver group", cfg.DeliverGroup != "", cfg.DeliverGroup, has.DeliverGroup)
	d = compare(d, "inactive threshold", cfg.InactiveThreshold > 0, cfg.InactiveThreshold, has.InactiveThreshold)
	var lines []string
	for _, d := range d {
		lines = append(lines, fmt.Sprintf("%s %q, not %q", d.setting, d.has, d.asked))
	}
	if lines == nil {
		return nil
	}
	return fmt.Errorf("nats: consumer %q of stream %q exists, and keeps its %s", info.Name, info.Stream, strings.Join(lines, "; "))
}
