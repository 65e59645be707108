package consume

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/ordered"
)

const (
	// The server removes a consumer that has been unused for so long, as after a
	// crash. An interest stream drops the messages of a consumer that goes.
	pushInactive     = 5 * time.Second // the server's default
	pullInactive     = 30 * time.Second
	interestInactive = 5 * time.Minute

	// interestAckWait never runs out: a lost delivery shows as a gap, and a new consumer repeats it.
	interestAckWait = 365 * 24 * time.Hour
)

var errWorkQueue = errors.New("a work-queue stream cannot be read in order, since its Retention lets only one consumer have a message")

// OrderedConfig describes the consumers of an ordered read, by pull or by push.
type OrderedConfig struct {
	Stream      string
	Subjects    []string
	Start       ordered.Position
	HeadersOnly bool
	Unfiltered  bool   // Subjects cover the stream
	MessageSize uint64 // about the bytes of a message on Subjects; 0 for the stream's mean

	ReplayPolicy json.RawMessage // nil for instant
	Inactive     time.Duration
	Extra        ExtraSettings

	// Only for a pull.
	Metadata    map[string]string
	NamePrefix  string
	MaxAttempts int
}

// ExtraSettings are passed on to the server, which alone acts on them.
type ExtraSettings struct {
	Description        string          `json:"description,omitempty"`
	RateLimit          uint64          `json:"rate_limit_bps,omitempty"`
	BackOff            []time.Duration `json:"backoff,omitempty"`
	MaxWaiting         int             `json:"max_waiting,omitempty"`
	MaxAckPending      int             `json:"max_ack_pending"` // by default -1, or a stream's limit would be inherited and refused
	MaxRequestBatch    int             `json:"max_batch,omitempty"`
	MaxRequestExpires  time.Duration   `json:"max_expires,omitempty"`
	MaxRequestMaxBytes int             `json:"max_bytes,omitempty"`
}

// temporaryConsumer is the configuration of one of them. Without num_replicas the
// server makes one replica, except on an interest stream, which demands its own number.
type temporaryConsumer struct {
	Name           string            `json:"name"`
	DeliverPolicy  string            `json:"deliver_policy"`
	StartSeq       uint64            `json:"opt_start_seq,omitempty"`
	StartTime      *time.Time        `json:"opt_start_time,omitempty"`
	FilterSubject  string            `json:"filter_subject,omitempty"`
	FilterSubjects []string          `json:"filter_subjects,omitempty"`
	HeadersOnly    bool              `json:"headers_only,omitempty"`
	ReplayPolicy   json.RawMessage   `json:"replay_policy,omitempty"`
	Metadata       map[string]string `json:"metadata,omitempty"`
	Inactive       time.Duration     `json:"inactive_threshold,omitempty"`
	Replicas       int               `json:"num_replicas,omitempty"`
	AckPolicy      string            `json:"ack_policy"`
	AckWait        time.Duration     `json:"ack_wait,omitempty"`
	MemoryStorage  bool              `json:"mem_storage"`
	ExtraSettings

	DeliverSubject string        `json:"deliver_subject,omitempty"`
	Heartbeat      time.Duration `json:"idle_heartbeat,omitempty"`
	MaxDeliver     int           `json:"max_deliver,omitempty"`
	FlowControl    bool          `json:"flow_control,omitempty"`
}

var deliverPolicies = [...]string{
	ordered.FromFirst: "all", ordered.FromNew: "new", ordered.FromLast: "last", ordered.FromLastPerSubject: "last_per_subject",
	ordered.FromSequence: "by_start_sequence", ordered.FromTime: "by_start_time",
}

// orderedSource makes and deletes the consumers of an ordered read, one after
// another. Ordered and OrderedPush each add the rest of ordered.Source.
type orderedSource struct {
	ordered.API
	cfg    OrderedConfig
	engine *ordered.Engine
	report func(error) // may be called on the goroutine that reads the socket
	live   atomic.Pointer[liveConsumer]
	// An interest stream keeps a message only for its consumers. So there the one that is
	// retired stays until the next has been made, and so does a wrong guess on any stream.
	interest     atomic.Bool
	retired      atomic.Pointer[liveConsumer]
	made         bool // any consumer; owned by the engine
	deleteDenied atomic.Bool
}

// A liveConsumer exists on the server, or may do so if it is unconfirmed.
type liveConsumer struct {
	name        string
	unconfirmed bool
}

func (src *orderedSource) init(js *api.Client, cfg OrderedConfig, whole ordered.Source, settings ordered.Config) {
	cfg.Subjects, cfg.Metadata = slices.Clone(cfg.Subjects), maps.Clone(cfg.Metadata)
	src.cfg, src.API = cfg, ordered.API{Client: js, StreamName: cfg.Stream, Filters: cfg.Subjects}
	settings.Start, settings.MaxAttempts = cfg.Start, cfg.MaxAttempts
	settings.Unfiltered = cfg.Unfiltered || len(cfg.Subjects) == 0 || slices.Contains(cfg.Subjects, ">")
	settings.Gone = func(gone ordered.Gone) error { return js.Err.SequencesGone(cfg.Stream, gone) }
	src.engine = ordered.New(whole, settings)
}

func (src *orderedSource) Sync(ctx context.Context) error { return src.Client.Conn.RoundTrip(ctx) }

func (src *orderedSource) AwaitBacklog(ctx context.Context, silence time.Duration) bool {
	return src.Client.Conn.AwaitBacklog(ctx, silence)
}

func (src *orderedSource) configAt(at ordered.Spec) temporaryConsumer {
	cfg := temporaryConsumer{
		DeliverPolicy: deliverPolicies[at.Policy], StartSeq: at.Sequence, StartTime: at.StartTime(),
		HeadersOnly: src.cfg.HeadersOnly, ReplayPolicy: src.cfg.ReplayPolicy, Metadata: src.cfg.Metadata,
		AckPolicy: "none", MemoryStorage: true, ExtraSettings: src.cfg.Extra,
	}
	cfg.MaxAckPending = cmp.Or(cfg.MaxAckPending, -1)
	cfg.FilterSubject, cfg.FilterSubjects = at.Filters(src.cfg.Subjects)
	if at.Guessed {
		cfg.Replicas = 1 // which an interest stream with more refuses
	}
	if at.Stream != nil && at.Stream.Interest {
		src.interest.Store(true)
		cfg.AckPolicy, cfg.AckWait = "all", interestAckWait
		cfg.MaxAckPending, cfg.BackOff = -1, nil
		cfg.MemoryStorage = false // or a restart of the server would end its interest
	}
	return cfg
}

// create makes cfg the live consumer before it asks, so that a Retire meanwhile deletes it.
func (src *orderedSource) create(ctx context.Context, cfg *temporaryConsumer, filter string, action api.Action) (*api.ConsumerInfo, error) {
	asked := &liveConsumer{cfg.Name, true}
	src.live.Store(asked)
	deleting := src.Client.Deleting(src.StreamName) // as of the read before this one
	info, err := api.SendConsumer(ctx, src.Client, src.StreamName, cfg.Name, filter, action, cfg)
	switch {
	case err == nil:
		src.live.CompareAndSwap(asked, &liveConsumer{name: cfg.Name})
	case err != core.ErrDisconnected && err != core.ErrMaxSubscriptionsExceeded && ctx.Err() == nil: // only after these may it exist all the same
		src.live.CompareAndSwap(asked, nil)
	}
	if !src.Client.Err.HasCode(err, api.CodeTooManyConsumers) {
		return info, err
	}
	deleted := cmp.Or(src.remove(src.retired.Swap(nil)), deleting) // which may leave room
	if deleted == nil || src.made {                                // then there is a next attempt
		return nil, err
	}
	select {
	case <-deleted:
		return src.create(ctx, cfg, filter, action)
	case <-ctx.Done():
		return nil, err
	}
}

// stateOf returns what a consumer's heartbeat or report says of it.
func stateOf(inOrder, idle bool) ordered.State {
	switch {
	case !inOrder:
		return ordered.Delaying
	case idle:
		return ordered.Idle
	}
	return ordered.Waiting
}

// opened follows the creation of the consumer that is to be read.
func (src *orderedSource) opened(ctx context.Context, info *api.ConsumerInfo) ordered.Consumer {
	c := ordered.Consumer{StreamSeq: info.Delivered.Stream, Pending: info.NumPending, Server: info.Cluster.Leader, Created: info.Created, AfterBreak: src.made}
	retired := src.retired.Swap(nil)
	if retired != nil && src.made {
		_, err := src.infoOf(ctx, retired)
		c.AfterBreak = err != nil
	}
	src.remove(retired)
	src.made = true
	return c
}

func (src *orderedSource) infoOf(ctx context.Context, c *liveConsumer) (*api.ConsumerInfo, error) {
	if c == nil {
		return nil, src.Client.Err.OrderedConsumerReset
	}
	ctx, cancel := src.Client.Bound(ctx)
	defer cancel()
	return src.Client.ConsumerInfo(ctx, src.StreamName, c.name)
}

func (src *orderedSource) IsAlive(ctx context.Context) bool {
	_, err := src.infoOf(ctx, src.live.Load())
	return err == nil
}

func (src *orderedSource) Retire() {
	c := src.live.Swap(nil)
	if c != nil && !c.unconfirmed && src.interest.Load() {
		c = src.retired.Swap(c)
	}
	src.remove(c)
}

// Withdraw keeps the consumer for now. If it were the only one of an interest stream, the
// server would answer its deletion by purging the stream.
func (src *orderedSource) Withdraw() {
	src.retired.Store(src.live.Swap(nil))
	src.made = false
}

// removeAll is Retire for a read that has ended. It returns what remove does.
func (src *orderedSource) removeAll() <-chan struct{} {
	retired := src.remove(src.retired.Swap(nil))
	return cmp.Or(src.remove(src.live.Swap(nil)), retired)
}

// remove deletes c. It returns a channel that is closed when that is over, or nil if there is nothing to do.
func (src *orderedSource) remove(c *liveConsumer) <-chan struct{} {
	if c == nil || src.deleteDenied.Load() {
		return nil
	}
	return src.Client.DeleteInBackground(src.StreamName, c.name, c.unconfirmed, func(err error) {
		if !src.deleteDenied.Swap(true) {
			src.report(err)
		}
	})
}
