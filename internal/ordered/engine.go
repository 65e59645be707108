// Package ordered turns a series of short-lived JetStream consumers into one
// sequence in which each stored message appears once and in order.
//
// The Engine owns the cursor, the gap test, the heartbeat deadline, backoff and
// the identity of the stream. It sees only sequence numbers: a Source makes the
// consumers and keeps the messages, and asks Admit about each one at the point
// after which it cannot be dropped. So a drop anywhere earlier shows as a gap.
package ordered

import (
	"errors"
	"sync"
	"time"

	"github.com/hawser/hawser/internal/jsapi"
)

// Reasons for a reset.
var (
	ErrGap            = errors.New("nats: a delivery of the ordered consumer went missing")
	ErrSilent         = errors.New("nats: the ordered consumer missed two heartbeats")
	ErrStreamReplaced = errors.New("nats: the stream was replaced by another of its name")
)

// GonePolicy says which removed sequences the application hears of.
type GonePolicy uint8

// The policies for removed sequences.
const (
	ReportAllGone GonePolicy = iota
	ReportNewGone            // those stored since the Engine first saw the stream, once it has caught up
	ReportNoneGone
)

// Config configures an Engine.
type Config struct {
	Start Position
	// Heartbeat is the consumer's idle heartbeat. It is 0 if the Source watches
	// heartbeats itself, and calls Break.
	Heartbeat time.Duration
	// Gone makes the error for sequences that retention has removed.
	Gone       func(Range) error
	GonePolicy GonePolicy
	// TrackProgress must be set for Progress, which may cost extra consumers.
	TrackProgress bool
	// MaxAttempts makes Recover fail after so many failures in a row, if positive.
	MaxAttempts int
}

// Engine keeps one consumer open. Its methods are safe for concurrent use, and
// those for a Source never block.
type Engine struct {
	cfg     Config
	source  Source
	silence jsapi.Silence
	wake    chan struct{} // signals a change of wanted

	// Owned by the goroutine in Open, Run or Recover.
	fruitless int       // attempts since a consumer last worked
	created   time.Time // identity of the stream; zero until known
	firstEnd  uint64    // its last sequence when it was first seen
	made      bool      // the last attempt got as far as a consumer
	warned    bool      // that stream info is denied
	untold    error     // the reason that the next Resume gives

	mu         sync.Mutex
	cursor     cursor
	wanted     bool  // a reset is due
	reason     error // why; nil if the application need not hear of it
	broken     bool  // nothing more from this consumer may be handed over
	progressed bool  // this consumer has brought something new, or has nothing to bring
}

// New returns an Engine. Call Start, and then Run, or Recover whenever it is Due.
func New(source Source, cfg Config) *Engine {
	return &Engine{cfg: cfg, source: source, silence: jsapi.NewSilence(), wake: make(chan struct{}, 1), cursor: newCursor(cfg.Start)}
}

// Admit reports whether a delivery is to be handed over, and if so moves the cursor.
func (e *Engine) Admit(d Delivery) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.broken {
		return false
	}
	v := e.cursor.admit(d)
	e.act(v, v == hand)
	e.recheckEnd()
	return v == hand
}

// Heartbeat takes a heartbeat, in its order among the calls of Admit. idle is
// false if the consumer waits for flow control.
func (e *Engine) Heartbeat(lastConsumer, lastStream uint64, idle bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if !e.broken {
		v := e.cursor.heartbeat(lastConsumer, lastStream, idle)
		e.act(v, v != gap)
	}
}

// recheckEnd asks for a consumer of the rest, if the end of the initial messages
// is in doubt. It needs mu.
func (e *Engine) recheckEnd() {
	if up := &e.cursor.catchUp; e.cfg.TrackProgress && up.inDoubt && up.progress == Behind {
		e.cursor.inSnapshot, e.progressed = false, true
		e.want(nil, false)
	}
}

func (e *Engine) act(v verdict, progress bool) {
	e.progressed = e.progressed || progress || v == reopen
	switch v {
	case gap:
		e.want(ErrGap, true)
	case reopen:
		e.want(nil, true)
	}
}

// Progress tells how far the deliveries so far have come. Like Admit, it may be
// called only between Resume and Retire.
func (e *Engine) Progress() Progress {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.cursor.catchUp.progress
}

// Heard notes that something has arrived from the consumer, read yet or not.
func (e *Engine) Heard() {
	// The extra half keeps a heartbeat that is just on time from counting as missed.
	e.silence.Allow(e.cfg.Heartbeat * 5 / 2)
}

// Break asks for a new consumer. What the old one delivered is still admitted
// until it is retired.
func (e *Engine) Break(reason error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.want(reason, false)
}

func (e *Engine) want(reason error, broken bool) {
	if !e.wanted {
		e.wanted, e.reason = true, reason
	}
	e.broken = e.broken || broken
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
