package hawser

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/ordered"
	"github.com/hawser/hawser/internal/wait"
)

const (
	defaultOrderedHeartbeat = 5 * time.Second
	minOrderedHeartbeat     = 100 * time.Millisecond
	// apiTimeout bounds a set-up whose context has no deadline, and a clean-up.
	apiTimeout = 5 * time.Second
)

// Reasons for an [OrderedReset], beside [ErrDisconnected] and [SequencesGoneError].
var (
	// ErrSequenceGap says that a delivery was lost on its way. It is sent again.
	ErrSequenceGap = core.ErrSequenceGap
	// ErrMissedHeartbeats says that the consumer on the server is gone.
	ErrMissedHeartbeats = core.ErrMissedHeartbeats
	// ErrStreamReplaced says that the stream was deleted and created anew, or has
	// lost messages that were read and uses their sequences again.
	// Delivery starts over at its first message. The ErrorHandler hears it too.
	ErrStreamReplaced = ordered.ErrStreamReplaced
)

// SequencesGoneError says that a stream's limits or a purge removed messages
// before an ordered subscription could resume at them. Delivery goes on behind
// them. With a filter, the range may have held no message that it wanted.
type SequencesGoneError struct {
	Stream      string
	First, Last uint64 // both included
}

func (e *SequencesGoneError) Error() string {
	return fmt.Sprintf("nats: stream %q no longer has sequences %d to %d", e.Stream, e.First, e.Last)
}

// StartPosition is where an ordered subscription starts. The zero value is the
// first message of the stream.
type StartPosition struct{ at ordered.Position }

// FromNew starts behind the last message that is stored now.
func FromNew() StartPosition { return StartPosition{ordered.Position{Policy: ordered.FromNew}} }

// FromLast starts at the last message that is stored now.
func FromLast() StartPosition { return StartPosition{ordered.Position{Policy: ordered.FromLast}} }

// FromLastPerSubject starts with the last message of each subject, and goes on
// with all later ones.
func FromLastPerSubject() StartPosition {
	return StartPosition{ordered.Position{Policy: ordered.FromLastPerSubject}}
}

// FromSequence starts at stream sequence n, or at the first message if n is 0.
func FromSequence(n uint64) StartPosition {
	if n == 0 {
		return StartPosition{}
	}
	return StartPosition{ordered.Position{Policy: ordered.FromSequence, Sequence: n}}
}

// FromTime starts at the first message stored at or after t, by the server's clock.
func FromTime(t time.Time) StartPosition {
	return StartPosition{ordered.Position{Policy: ordered.FromTime, Time: t}}
}

// OrderedConfig describes an ordered subscription.
type OrderedConfig struct {
	Stream      string   // optional: found from Subjects
	Subjects    []string // filters; optional where Stream is set
	Start       StartPosition
	HeadersOnly bool          // deliver no data, but its size in the header Nats-Msg-Size
	Heartbeat   time.Duration // at least 100 ms; by default 5 s, or 1 s on a replicated stream
	Domain      string        // or APIPrefix
	APIPrefix   string

	// OnReset is called in order with the messages when the consumer on the
	// server has been replaced: by the handler's goroutine, or inside NextMsg.
	// Resets with no message between them may be told as one.
	OnReset func(OrderedReset)
}

// OrderedReset tells of a change of consumer under an ordered subscription.
// Only two reasons ask anything of the program: [ErrStreamReplaced] and a
// [*SequencesGoneError]. After any other, nothing is missed or repeated.
type OrderedReset struct {
	Reason         error
	ResumeSequence uint64 // no later message has a lower stream sequence
}

// SubscribeOrdered calls h with each message of a stream, once and in order,
// through reconnects, server restarts and lost frames. Messages need no ack. A
// slow handler slows the server down, and nothing is dropped.
//
// ctx bounds only the set-up, which otherwise has five seconds beyond the
// time that its requests are queued on a slow link. Trouble after
// that goes to the ErrorHandler and is retried until the subscription is ended.
func (nc *Conn) SubscribeOrdered(ctx context.Context, cfg OrderedConfig, h MsgHandler) (*Subscription, error) {
	if h == nil {
		return nil, ErrBadSubscription
	}
	return nc.subscribeOrdered(ctx, cfg, orderedExtras{}, &Subscription{kind: AsyncSubscription, handler: h})
}

// SubscribeOrderedSync is [Conn.SubscribeOrdered] for reading with
// [Subscription.NextMsg] or [Subscription.Msgs].
func (nc *Conn) SubscribeOrderedSync(ctx context.Context, cfg OrderedConfig) (*Subscription, error) {
	return nc.subscribeOrdered(ctx, cfg, orderedExtras{}, &Subscription{kind: SyncSubscription})
}

func (nc *Conn) subscribeOrdered(ctx context.Context, cfg OrderedConfig, extras orderedExtras, s *Subscription) (*Subscription, error) {
	if err := nc.usable(); err != nil {
		return nil, err
	}
	if ctx == nil {
		return nil, ErrInvalidContext
	}
	if _, ok := ctx.Deadline(); !ok && !wait.HasReplyTimeout(ctx) {
		var cancel context.CancelFunc
		ctx, cancel = wait.WithReplyTimeout(ctx, apiTimeout, nc.awaitBacklog)
		defer cancel()
	}
	sa, err := cfg.complete(nc)
	if err != nil {
		return nil, err
	}
	if cfg.Stream == "" {
		if cfg.Stream, err = sa.streamOf(ctx, cfg.Subjects); err != nil {
			return nil, err
		}
	}

	life, cancel := context.WithCancel(nc.life)
	src := &orderedSource{sub: s, api: sa, cfg: cfg, life: life, cancel: cancel, caughtUp: extras.caughtUp}
	src.API = ordered.API{
		StreamName: cfg.Stream, Filters: cfg.Subjects, Request: sa.request, IsDenied: deniesPublishing, RoundTrip: nc.flushOnAnyLink,
	}
	engine := ordered.Config{
		Start: cfg.Start.at, Heartbeat: cmp.Or(cfg.Heartbeat, defaultOrderedHeartbeat), GonePolicy: extras.gone,
		Gone: func(r ordered.Range) error { return &SequencesGoneError{cfg.Stream, r.First, r.Last} },
	}
	if cfg.Heartbeat == 0 {
		engine.ReplicatedHeartbeat = ordered.ReplicatedHeartbeat
	}
	if extras.caughtUp != nil {
		engine.OnProgress = src.progressed
	}
	src.engine = ordered.New(src, engine)
	s.Subject, s.source = cmp.Or(strings.Join(cfg.Subjects, ","), ">"), src
	s.init(nc)
	if err := nc.routes.enrol(s); err != nil {
		cancel()
		return nil, err
	}
	if err := src.engine.Start(ctx); err != nil {
		s.abort(nil)
		if nc.IsClosed() {
			return nil, ErrConnectionClosed
		}
		if nc.IsDraining() && ctx.Err() == nil && errors.Is(err, context.Canceled) {
			return nil, ErrConnectionDraining
		}
		return nil, fmt.Errorf("nats: ordered subscription to stream %q: %w", cfg.Stream, err)
	}
	go src.engine.Run(life)
	return s, nil
}

// complete checks cfg, and returns the API that it names.
func (cfg *OrderedConfig) complete(nc *Conn) (streamAPI, error) {
	cfg.Subjects = slices.Clone(cfg.Subjects)
	prefix, err := api.Prefix(cfg.Domain, cfg.APIPrefix)
	switch {
	case err != nil:
	case slices.ContainsFunc(cfg.Subjects, func(s string) bool { return !api.IsFilter(s) }):
		return streamAPI{}, ErrBadSubject
	case cfg.Stream == "" && len(cfg.Subjects) == 0:
		err = errors.New("an ordered subscription needs a Stream or Subjects")
	case cfg.Stream != "" && !api.IsName(cfg.Stream):
		err = fmt.Errorf("%q is not a stream name", cfg.Stream)
	case cfg.Heartbeat != 0 && cfg.Heartbeat < minOrderedHeartbeat:
		err = fmt.Errorf("a Heartbeat must be at least %v", minOrderedHeartbeat)
	}
	if err != nil {
		return streamAPI{}, fmt.Errorf("%w: %w", ErrInvalidArg, err)
	}
	return streamAPI{nc, prefix}, nil
}
