// Package ordered turns a series of short-lived JetStream consumers into one
// sequence in which each stored message appears once and in order.
//
// The Engine owns the cursor, the gap test, the heartbeat deadline, backoff and
// the identity of the stream. It sees only sequence numbers: a Source makes the
// consumers and keeps the messages, and asks Admit about each one at the point
// after which it cannot be dropped. So a drop anywhere earlier shows as a gap.
package ordered

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser/internal/backoff"
)

// Reasons for a reset.
var (
	ErrGap            = errors.New("nats: a delivery of the ordered consumer went missing")
	ErrSilent         = errors.New("nats: the ordered consumer missed two heartbeats")
	ErrStreamReplaced = errors.New("nats: the stream was replaced by another of its name")
)

// A Source wraps these errors to tell the Engine what a failure means.
var (
	ErrStreamHidden = errors.New("stream info is denied, so a replaced or trimmed stream will go unnoticed")
	ErrLinkLost     = errors.New("the link was lost")
)

// errUnsettled does not match ErrStreamReplaced, which the next attempt reports.
var errUnsettled = errors.New("the stream was replaced while its consumer was being made")

const (
	// An attempt's time doubles whenever it runs out, to suit a slow link.
	minAttempt = 2 * time.Second
	maxAttempt = 30 * time.Second
)

// Source makes consumers for an Engine, which calls it from one goroutine at a
// time and without its lock.
type Source interface {
	// Sync makes a round trip to the server. It first waits for a link, and for
	// room for more messages. It fails only if the Source has ended, or ctx has.
	Sync(ctx context.Context) error
	// Stream returns the state of the stream.
	Stream(ctx context.Context) (Stream, error)
	// Open creates a consumer, and holds its deliveries back until Resume.
	Open(ctx context.Context, at Position) (Consumer, error)
	// Resume starts handing deliveries over. reset is nil unless the
	// application should hear of one first.
	Resume(reset *Reset)
	// Retire deletes the consumer, if there is one, and discards what was not
	// admitted. No call of Admit or Heartbeat for it may follow.
	Retire()
	// Report tells the application of a problem that the Engine deals with.
	Report(err error)
}

// Reset describes a change of consumer.
type Reset struct {
	Reason error
	Next   uint64 // the first stream sequence that can follow; 0 if unknown
}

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
	cfg    Config
	source Source
	born   time.Time
	heard  atomic.Int64  // when the consumer last sent anything, since born
	wake   chan struct{} // signals a change of wanted

	// Owned by the goroutine in Open, Run or Recover.
	fruitless int       // attempts since a consumer last worked
	created   time.Time // identity of the stream; zero until known
	firstEnd  uint64    // its last sequence when it was first seen
	warned    bool      // that stream info is denied
	untold    error     // the reason that the next Resume gives

	mu         sync.Mutex
	cursor     cursor
	wanted     bool  // a reset is due
	reason     error // why; nil if the application need not hear of it
	broken     bool  // nothing more from this consumer may be handed over
	progressed bool  // this consumer has brought something new, or has nothing to bring
}

// New returns an Engine. Call Open, and then Run, or Recover whenever it is Due.
func New(source Source, cfg Config) *Engine {
	return &Engine{cfg: cfg, source: source, born: time.Now(), wake: make(chan struct{}, 1), cursor: newCursor(cfg.Start)}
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
func (e *Engine) Heard() { e.heard.Store(int64(time.Since(e.born))) }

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

// Run replaces the consumer whenever that is needed, until ctx ends.
func (e *Engine) Run(ctx context.Context) {
	for e.awaitTrouble(ctx) && e.Recover(ctx) == nil {
	}
}

// Recover replaces the consumer. If it fails, that stays due.
func (e *Engine) Recover(ctx context.Context) error {
	e.mu.Lock()
	if e.progressed || errors.Is(e.reason, ErrLinkLost) {
		e.fruitless = 0
	}
	if e.untold == nil {
		e.untold = e.reason
	}
	broken := e.broken
	e.mu.Unlock()
	if broken {
		// All that it sent during the waits below would be thrown away, and
		// an interest stream would not have it again.
		e.source.Retire()
	}
	err := e.retry(ctx)
	if err != nil {
		e.Break(nil)
	}
	return err
}

func (e *Engine) retry(ctx context.Context) error {
	for limit, failures := minAttempt, 0; ; {
		if err := backoff.Wait(ctx, e.fruitless); err != nil {
			return err
		}
		if err := e.source.Sync(ctx); err != nil {
			return err
		}
		attempt, cancel := context.WithTimeout(ctx, limit)
		err := e.Open(attempt)
		cancel()
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case errors.Is(err, ErrLinkLost):
			e.fruitless = 0 // the connection has a backoff of its own
			continue
		}
		if e.fruitless++; err == nil {
			return nil
		}
		if failures++; failures == e.cfg.MaxAttempts {
			return fmt.Errorf("nats: recreating the ordered consumer failed %d times: %w", failures, err)
		}
		e.source.Report(fmt.Errorf("nats: recreating the ordered consumer failed and will be retried: %w", err))
		if errors.Is(err, context.DeadlineExceeded) {
			limit = min(2*limit, maxAttempt)
		}
	}
}

// awaitTrouble returns true when a reset is due, and false when ctx ends.
func (e *Engine) awaitTrouble(ctx context.Context) bool {
	// The extra half keeps a heartbeat that is just on time from counting as missed.
	patience := e.cfg.Heartbeat * 5 / 2
	left := func() time.Duration { return time.Duration(e.heard.Load()) + patience - time.Since(e.born) }
	for ctx.Err() == nil {
		if e.Due() {
			return true
		}
		var silence <-chan time.Time
		if patience > 0 {
			silence = time.After(left())
		}
		select {
		case <-ctx.Done():
		case <-e.wake:
		case <-silence:
			// The round trip lets a backlog on the link arrive first.
			if left() <= 0 && e.source.Sync(ctx) == nil && left() <= 0 {
				e.Break(ErrSilent)
			}
		}
	}
	return false
}

// Open makes one attempt to replace the consumer, or to create the first.
func (e *Engine) Open(ctx context.Context) error {
	e.source.Retire()
	if err := ctx.Err(); err != nil {
		return err
	}
	e.mu.Lock()
	e.wanted, e.broken, e.progressed = false, false, false
	e.mu.Unlock()

	reset, err := e.open(ctx)
	if err != nil {
		e.source.Retire()
		return err
	}
	e.mu.Lock()
	e.recheckEnd()
	e.mu.Unlock()
	e.Heard()
	e.source.Resume(reset)
	return nil
}

func (e *Engine) open(ctx context.Context) (*Reset, error) {
	before, err := e.stream(ctx)
	if err != nil {
		return nil, err
	}
	// No consumer is live, so nothing else touches the cursor.
	if before != nil {
		if !e.created.IsZero() && !before.Created.Equal(e.created) {
			e.cursor, e.untold = newCursor(Position{}), ErrStreamReplaced
			e.source.Report(ErrStreamReplaced)
		}
		if !before.Created.Equal(e.created) {
			e.created, e.firstEnd = before.Created, before.Last
		}
	}
	if err := e.findEnd(ctx, before); err != nil {
		return nil, err
	}
	consumer, err := e.source.Open(ctx, e.cursor.position())
	if err != nil {
		return nil, err
	}
	// Only a second look proves which stream the consumer was made on.
	var after *Stream
	if before != nil {
		if after, err = e.stream(ctx); err != nil {
			return nil, err
		}
	}
	if after == nil {
		before = nil
	} else if !after.Created.Equal(before.Created) {
		return nil, errUnsettled
	}

	initial := e.cfg.TrackProgress && e.cursor.catchUp.progress == Behind
	if gone := e.worthTelling(e.cursor.opened(consumer, before, after), initial); gone != (Range{}) {
		e.untold = e.cfg.Gone(gone)
		e.source.Report(e.untold)
	}
	if e.untold == nil {
		return nil, nil
	}
	reset := &Reset{Reason: e.untold, Next: e.cursor.next}
	e.untold = nil
	return reset, nil
}

// worthTelling applies the GonePolicy. initial says that the reader had not caught up.
func (e *Engine) worthTelling(gone Range, initial bool) Range {
	switch policy := e.cfg.GonePolicy; {
	case policy == ReportAllGone:
		return gone
	case policy == ReportNewGone && !initial && gone.Last > e.firstEnd:
		return Range{max(gone.First, e.firstEnd+1), gone.Last}
	}
	return Range{}
}

// findEnd tells the cursor where the stream ends, if its start depends on that.
// Without stream info, a consumer of new messages tells.
func (e *Engine) findEnd(ctx context.Context, s *Stream) error {
	switch {
	case !e.cursor.needsEnd():
	case s != nil:
		e.cursor.fixEnd(s.Last)
	default:
		probe, err := e.source.Open(ctx, Position{Policy: FromNew})
		e.source.Retire()
		if err != nil {
			return err
		}
		e.cursor.fixEnd(probe.StreamSeq)
	}
	return nil
}

// stream returns nil if stream info is denied.
func (e *Engine) stream(ctx context.Context) (*Stream, error) {
	s, err := e.source.Stream(ctx)
	if !errors.Is(err, ErrStreamHidden) {
		return &s, err
	}
	if !e.warned {
		e.warned = true
		e.source.Report(err)
	}
	return nil, nil
}
