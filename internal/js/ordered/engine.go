// Package ordered turns a series of short-lived JetStream consumers into one
// sequence in which each stored message appears once and in order.
//
// The Engine owns the cursor, the gap test, the heartbeat deadline, backoff and
// the identity of the stream. It sees only sequence numbers: a Source makes the
// consumers and keeps the messages, and asks Admit about each one at the point
// after which it cannot be dropped. So a drop anywhere earlier shows as a gap.
//
// Each consumer is made between two looks at the stream, and nothing is admitted before the
// second. The first consumer's creation shares a round trip with the first look where a guess
// allows that, and a few deliveries share one with the second.
//
// # The first consumer
//
// A read's first consumer is a guess, made beside the first look at the stream, and guess.go has the
// conditions for keeping it. A wrong one stays until its successor exists, since deleting the only
// consumer of an interest stream purges that. So a connection's first read of such a stream makes one
// consumer in vain. A guess that the server refuses, or that an outage swallows, is made again after
// the look; only a denial is final. For the guess, a connection remembers the state of up to 256
// streams.
//
// # A reset
//
// Engine.Admit finds a gap in the consumer's sequence. Missed heartbeats and a lost link lead to the
// same steps:
//
//   - Retire unsubscribes and deletes the consumer; on an interest stream, only once the next exists.
//     What was admitted stays with the application.
//   - The engine waits for one of the connection's 128 turns, of which one stream may have 32, and its
//     timeouts start only then. It asks the stream's leader whether it is still the same stream, and
//     what it has removed. Readers of one stream share that question, which they join only before it is
//     sent. It waits until the one before is answered, for at most 100 ms.
//   - Open creates a consumer after the last admitted message, on a replica that is up to date. None is
//     made while more than 32 MiB waits, since each has a flow control window of its own.
//   - Resume queues the call of OnReset and subscribes. An ordered consumer that pulls sends its next
//     request.
//
// A stream is recognised by its last sequence and the timestamps of its first message and of the last
// one delivered. Its creation time decides only when no such message is left: servers before 2.15
// change that time in routine restarts, and a memory stream with one replica starts over without
// changing it.
//
// A cluster puts each consumer on a random replica, which may lag. That is harmless for a start at a
// sequence. For other starts, for watchers and listings, on an interest stream, and for a first
// consumer that may count messages which are gone, consumers are made until one lands on the leader.
//
// # What a reader has missed
//
// The type missed alone decides that, for ordered reads, followers and watchers, and its comment lists
// the proofs. A consume.OrderedPush queues each report ahead of the message that follows the loss. No
// API reply moves the cursor by itself, since on a cluster it can overtake a delivery: its Pass also
// asks how many messages the consumer has sent.
package ordered

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
)

// ReplicatedHeartbeat is the default heartbeat on a stream with followers. There
// a consumer's node can die while the link lives, and only silence shows it.
const ReplicatedHeartbeat = time.Second

// Reasons for a reset.
var (
	ErrStreamReplaced = errors.New("nats: the stream was replaced by another of its name")
)

// GonePolicy says which removed sequences the application is notified of.
type GonePolicy uint8

// The policies for removed sequences.
const (
	ReportAllGone GonePolicy = iota
	ReportNewGone            // once the reader has caught up
	ReportNoneGone
	// EndAtGone leaves the report of a proven loss to a reader that ends with it.
	EndAtGone
)

// State is what a consumer is doing when it says how far it has come.
type State uint8

// The states of a consumer.
const (
	Idle     State = iota // it has nothing to send
	Waiting               // it may have more, which has yet to be asked for
	Delaying              // it may have taken a message that it has not sent, as in a timed replay
)

// Resume describes the earlier read that a start at a sequence continues.
type Resume struct {
	HolesUntil uint64    // as Engine.HolesUntil gave it
	Unread     uint64    // so many messages up to there were left to read, at least
	Time       time.Time // when its last message was stored; optional
}

// Config configures an Engine.
type Config struct {
	Start Position
	// Resume is nil for a new read, which has not missed what was deleted before it began.
	Resume *Resume
	// Unfiltered says that the consumers take every message of the stream.
	Unfiltered bool
	// Heartbeat is the consumer's idle heartbeat. It is 0 if the Source watches
	// heartbeats itself, and calls Break.
	Heartbeat time.Duration
	// ReplicatedHeartbeat, if set, takes its place on a stream with followers.
	ReplicatedHeartbeat time.Duration
	// Gone makes the error for sequences that retention has removed.
	Gone       func(Gone) error
	GonePolicy GonePolicy
	// OnGone is called by Run and Check when TakeGone has something to return.
	OnGone func()
	// OnProgress must be set for Progress. Run calls it when that may have changed
	// without a call of Admit or Heartbeat.
	OnProgress func()
	// Finite says that the read ends with its initial messages.
	Finite bool
	// Verified says that the reader proves by itself that it has the right messages, as by a
	// digest. Then no look follows a consumer's creation.
	Verified bool
	// MaxAttempts makes Recover fail after so many failures in a row, if positive.
	MaxAttempts int
}

// Engine keeps one consumer open. Its methods are safe for concurrent use, and
// those for a Source never block.
type Engine struct {
	cfg     Config
	source  Source
	silence api.Silence
	beat    atomic.Int64  // the present consumer's heartbeat
	wake    chan struct{} // signals that a reset or a check is due
	hasGone atomic.Bool

	// Owned by the goroutine in Start, Run, Recover or Check.
	begun        bool      // an attempt has been made
	failures     int       // attempts since a consumer last worked
	shorterSince time.Time // when its leader first lacked messages that were read
	afterBreak   bool      // of any consumer since the last that was kept
	warned       bool      // that stream info is denied
	unreported   Reset     // what the next Resume gives, if it has a Reason

	mu         sync.Mutex
	cursor     cursor
	identity   identity
	stream     *Stream   // as it was when the consumer was made; nil if unknown
	openedAt   time.Time // of the consumer
	checkDue   bool      // the stream may have started over under the consumer
	wanted     bool      // a reset is due
	reason     error     // why; nil if the application need not know of it
	broken     bool      // nothing more from this consumer may be handed over
	progressed bool      // this consumer has brought something new, or has nothing to bring

	startedOver      bool
	gone             Gone      // that TakeGone has yet to return
	lookAt, lookedAt time.Time // lookAt is zero if no look is planned
	lookIsUrgent     bool
	lookTimer        *time.Timer
}

// New returns an Engine. Call Start, and then Run, or else Check and Recover
// before each request for messages.
func New(source Source, cfg Config) *Engine {
	e := &Engine{
		cfg: cfg, source: source, silence: api.NewSilence(), wake: make(chan struct{}, 1),
		cursor: newCursor(cfg.Start, cfg.OnProgress != nil),
	}
	e.cursor.resumes, e.cursor.missed.unfiltered = cfg.Resume, cfg.Unfiltered
	return e
}

// Admit reports whether a delivery is to be handed over, and if so moves the cursor.
func (e *Engine) Admit(d Delivery) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.broken {
		return false
	}
	e.checkDue = e.checkDue || e.mayHaveStartedOverLocked()
	e.cursor.lapped = e.cursor.lapped || e.mayHaveNewSnapshotLocked()
	v := e.cursor.admit(d)
	if v == hand {
		e.identity.handed = mark{d.StreamSeq, d.UnixNano}
	}
	e.actLocked(v, v == hand)
	return v == hand
}

// Heartbeat takes a heartbeat, in its order among the calls of Admit.
func (e *Engine) Heartbeat(lastConsumer, lastStream uint64, state State) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.broken {
		e.checkDue = e.checkDue || e.mayHaveStartedOverLocked()
		v := e.cursor.heartbeat(lastConsumer, lastStream, state)
		e.actLocked(v, v != gap)
	}
}

// Pass takes the word that a consumer has no message up to lastStream, beyond the sent ones
// that it has counted since. That holds only if those have all arrived.
func (e *Engine) Pass(sent, pending, lastStream uint64) {
	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case e.broken || sent != e.cursor.received:
	case e.cursor.missed.fallsTo(pending, e.cursor.next):
		e.actLocked(reopen, true)
	default:
		e.actLocked(e.cursor.heartbeat(sent, lastStream, Waiting), false)
	}
}

// Passed returns the sequence up to which all is admitted, left out or gone.
func (e *Engine) Passed() uint64 {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.cursor.passed()
}

// HolesUntil returns up to where the stream lacked messages when the read began, if a
// reader that continues this one needs to know. Otherwise it returns 0.
func (e *Engine) HolesUntil() uint64 {
	e.mu.Lock()
	defer e.mu.Unlock()
	if m := &e.cursor.missed; m.stream != nil && m.isDense() {
		return m.holesUntil
	}
	return 0
}

// Wake signals that Check or Recover may be due, to a Source that does not use Run.
func (e *Engine) Wake() <-chan struct{} { return e.wake }

func (e *Engine) actLocked(v verdict, progress bool) {
	if e.cursor.gone.First > 0 {
		e.noteGoneLocked(e.cursor.gone)
		e.cursor.gone = Gone{}
	}
	if m := &e.cursor.missed; m.pending > 0 || m.suspect.First > 0 || !e.lookAt.IsZero() {
		e.planLookLocked()
	}
	e.progressed = e.progressed || progress || v == reopen
	switch v {
	case gap:
		e.wantResetLocked(core.ErrSequenceGap, true)
	case reopen:
		e.wantResetLocked(nil, true)
	}
	if e.checkDue || e.cursor.catchUp.checkDue {
		e.signal()
	}
}

// Progress returns how far the deliveries so far have come. Like Admit, it may be
// called only between Resume and Retire.
func (e *Engine) Progress() Progress {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.cursor.catchUp.progress
}

// Heard notes that something has arrived from the consumer, read yet or not.
func (e *Engine) Heard() {
	e.silence.Allow(api.HeartbeatTimeout(time.Duration(e.beat.Load())))
}

// Break asks for a new consumer. What the old one delivered is still admitted
// until it is retired.
func (e *Engine) Break(reason error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.wantResetLocked(reason, false)
}

func (e *Engine) wantResetLocked(reason error, broken bool) {
	if !e.wanted {
		e.wanted, e.reason = true, reason
	}
	e.broken = e.broken || broken
	e.cursor.catchUp.abandonCheck()
	e.signal()
}

func (e *Engine) signal() {
	select {
	case e.wake <- struct{}{}:
	default:
	}
}

// Due reports whether the consumer has to be replaced.
func (e *Engine) Due() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.wanted
}

// Stream returns the stream's state when the consumer was made, or nil if that is unknown.
func (e *Engine) Stream() *Stream {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.stream
}

// OnList reports whether the consumer is working through its list of a snapshot's messages.
func (e *Engine) OnList() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.cursor.onList > 0
}

// Unfilled says that a pull request has ended before it was filled. A server that has
// just taken an entry off its list then drops that, and no sequence shows it.
func (e *Engine) Unfilled() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.cursor.onList > 0 && !e.broken {
		e.actLocked(reopen, true)
	}
}

// InSnapshot reports whether a new consumer would have to send the last message
// of some subjects again.
func (e *Engine) InSnapshot() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.cursor.inSnapshot && e.identity.handed.sequence > 0
}
