package ordered

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/wire"
)

// ErrStreamHidden is wrapped by a Source that may not ask for stream info.
var ErrStreamHidden = errors.New("stream info is denied, so a replaced or trimmed stream will go unnoticed")

// Source makes consumers for an Engine, which calls it without its lock. Only
// AwaitBacklog, Stream, IsAlive and Report may be called while another method runs.
type Source interface {
	// Sync makes a round trip to the server. It first waits for a link, and for
	// room for more messages. It fails only if the Source has ended, or ctx has.
	Sync(ctx context.Context) error
	// AwaitTurn waits until the connection has room for more requests in the background.
	// The caller makes one at a time, and then calls end.
	AwaitTurn(ctx context.Context) (end func(), err error)
	// AwaitBacklog is a wait.Backlog.
	AwaitBacklog(ctx context.Context, silence time.Duration) bool

	// Stream returns the state of the stream, as its leader has it.
	Stream(ctx context.Context) (Stream, error)
	// Expected returns what Stream is likely to find, which is an earlier answer of it unless
	// Created is zero. It returns nil if no consumer may be made until Stream has answered.
	Expected() *Stream
	// IsAlive reports whether the server confirms that the present consumer exists.
	IsAlive(ctx context.Context) bool
	// StoredAt returns the time of a message, or zero if that cannot be had.
	StoredAt(ctx context.Context, sequence uint64) (time.Time, error)
	// Subjects counts the messages of each subject that the consumers take. None
	// of them lies after the sequence that it returns.
	Subjects(ctx context.Context) (counts map[string]uint64, last uint64, err error)

	// Open creates a consumer, which delivers nothing until Resume.
	Open(ctx context.Context, spec Spec) (Consumer, error)
	// Prefetch says that only a look at s is left before Resume. The consumer may send
	// meanwhile, but Admit and Heartbeat have to wait.
	Prefetch(s *Stream, c Consumer)
	// Resume starts the deliveries. reset is nil unless the application should
	// be notified of one first.
	Resume(reset *Reset)
	// Retire deletes the consumer, if there is one, and discards what was not
	// admitted. No call of Admit or Heartbeat for it may follow.
	Retire()
	// Withdraw is Retire for a wrong guess, which does not count as a consumer of the read.
	Withdraw()
	// Report notifies the application of a problem that the Engine deals with.
	Report(err error)
}

// Spec describes a consumer to create.
type Spec struct {
	Position
	Stream    *Stream       // nil if stream info is denied
	Heartbeat time.Duration // 0 if the Source chooses
	Guessed   bool          // Stream is only what is expected
}

// Reset describes a change of consumer.
type Reset struct {
	Reason error
	Gone   Gone   // what Reason describes, if anything
	Next   uint64 // the first stream sequence that can follow; 0 if unknown
}

// Stream is the state of a stream.
type Stream struct {
	Created             time.Time
	CreatedDrifts       bool // its server may change Created in a restart or an update
	First, Last         uint64
	FirstTime, LastTime time.Time // zero if it holds no messages

	Messages, Subjects, Bytes uint64 // how many it holds

	Interest, WorkQueue bool // its retention
	LimitsInactivity    bool // it caps the inactive threshold of its consumers

	MaxAge     time.Duration // 0 for none
	Capped     bool          // it drops its oldest messages at a limit in messages or bytes
	Full       bool          // it is at such a limit
	Expires    bool          // its messages may have a TTL of their own
	Replaces   bool          // a message can remove earlier ones of its subject
	RollsUp    bool          // or any number of them, by a header
	PerSubject uint64        // the most messages that it keeps of one subject; 0 for no limit
	Mirror     bool          // it has the sequences of another stream, and may never have had some

	Clustered bool
	Memory    bool
	Leader    string
	Followers []Follower

	Time    time.Time     // of this answer, by the leader's clock
	Latency time.Duration // of its request
}

// Follower is a replica of a stream, as the leader sees it.
type Follower struct {
	Name   string
	Behind bool
	Silent bool // it may be dead, but is still given consumers
}

// Replicated reports whether a consumer can land on a follower. It is false on nil.
func (s *Stream) Replicated() bool { return s != nil && len(s.Followers) > 0 }

// Trims reports whether the stream's own limits remove messages.
func (s *Stream) Trims() bool { return s.MaxAge > 0 || s.Capped || s.Expires }

// hasHoles reports whether s lacks a sequence after its first message.
func (s *Stream) hasHoles() bool { return s.Messages > 0 && s.Messages <= s.Last-s.First }

// leastHeldFrom returns how many messages s must hold from a sequence on.
func (s *Stream) leastHeldFrom(sequence uint64) uint64 {
	earlier := max(sequence, s.First) - s.First
	return s.Messages - min(s.Messages, earlier)
}

// onlyRollsUp reports whether no message but a rollup replaces others.
func (s *Stream) onlyRollsUp() bool { return s.RollsUp && s.PerSubject == 0 }

// mayHaveDropped reports whether the front of s may have passed a message that a reader
// needed. Acks and replacements move it too, so where they do, it takes another sign.
func (s *Stream) mayHaveDropped(earlier *Stream, aged bool) bool {
	switch {
	case s.Full, aged, !s.Replaces && !s.Interest:
		return true
	case s.Interest:
		return false
	case s.RollsUp:
		return s.Subjects < earlier.Subjects
	}
	return s.Messages < max(earlier.Messages, s.PerSubject)
}

// retention returns about how long the limits of s keep a message, or 0 for no limit so far.
func (s *Stream) retention() time.Duration {
	if !s.Full || s.FirstTime.IsZero() {
		return s.MaxAge
	}
	kept := max(s.LastTime.Sub(s.FirstTime), time.Since(s.FirstTime), 1)
	return min(kept, cmp.Or(s.MaxAge, kept))
}

// volatile reports whether a restart of one node empties the stream, while the
// cluster keeps its creation time and makes its consumers again.
func (s *Stream) volatile() bool { return s != nil && s.Clustered && s.Memory && !s.Replicated() }

// Consumer is the state of a consumer as its creation was answered.
type Consumer struct {
	StreamSeq uint64 // its cursor: the start minus one
	Pending   uint64
	Server    string // where it runs, in a cluster
	Created   time.Time
	// AfterBreak says that an earlier consumer is not known to have lasted until this one was made.
	AfterBreak bool
}

// countsTrimmed reports whether c starts at messages that s no longer has.
func (c Consumer) countsTrimmed(s *Stream) bool { return c.StreamSeq+1 < s.First }

// Delivery places a message in its stream and its consumer.
type Delivery struct {
	StreamSeq, ConsumerSeq, Pending uint64

	UnixNano int64
	Subject  string
	RollsUp  bool // it has removed any number of earlier messages
}

// DeliveryOf returns the place of m, whose reply subject gives ack. s may be nil.
func DeliveryOf(m *core.Msg, ack *api.Ack, s *Stream) Delivery {
	d := Delivery{StreamSeq: ack.StreamSeq, ConsumerSeq: ack.ConsumerSeq, Pending: ack.Pending, UnixNano: int64(ack.UnixNano), Subject: m.Subject}
	if s != nil && s.RollsUp {
		d.RollsUp = m.Header[api.HeaderRollup] != nil || wire.FindHeader(m.RawHeader(), api.HeaderRollup) != nil
	}
	return d
}
