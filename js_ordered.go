package hawser

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/consume"
	"github.com/hawser/hawser/internal/js/ordered"
)

// Reasons for an [OrderedReset], beside [ErrDisconnected] and [SequencesGoneError].
var (
	// ErrSequenceGap says that a delivery was lost on its way. It is sent again.
	ErrSequenceGap = core.ErrSequenceGap
	// ErrMissedHeartbeats says that the consumer on the server is gone.
	ErrMissedHeartbeats = core.ErrMissedHeartbeats
	// ErrStreamReplaced says that the stream was deleted and created anew, or has
	// lost messages that were read and uses their sequences again.
	// Delivery starts over at its first message. The ErrorHandler receives it too.
	ErrStreamReplaced = ordered.ErrStreamReplaced
)

// SequencesGoneError says that a stream removed messages before an ordered read came to
// them, by its limits, a purge or a deletion. Delivery goes on with those that remain.
// The messages lie in the range, which can also hold others.
type SequencesGoneError struct {
	Stream      string
	First, Last uint64 // both included

	// Uncertain says that the reader may have missed nothing: none of the removed
	// messages need have matched its filter, or later ones may have replaced them all.
	Uncertain bool
}

func (e *SequencesGoneError) Error() string {
	text := fmt.Sprintf("nats: stream %q no longer has sequences %d to %d", e.Stream, e.First, e.Last)
	if e.Uncertain {
		text += ", and the reader may have missed messages among them"
	}
	return text
}

// StartPosition is where an ordered subscription starts. The zero value is the
// first message of the stream.
type StartPosition struct{ at ordered.Position }

// FromNew starts after the last message that is stored now.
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
	// Back-to-back resets may cause one call, with the most serious reason.
	OnReset func(OrderedReset)
}

// OrderedReset describes a change of consumer under an ordered subscription.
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
// time that its requests are queued on a slow link. An error after
// that goes to the ErrorHandler and is retried until the subscription is ended.
// A server's refusal wraps an [APIError].
func (nc *Conn) SubscribeOrdered(ctx context.Context, cfg OrderedConfig, h MsgHandler) (*Subscription, error) {
	if h == nil {
		return nil, ErrBadSubscription
	}
	s := nc.newSubscription("", "", AsyncSubscription)
	s.queue.SetHandler(h)
	return nc.subscribeOrdered(ctx, cfg, s)
}

// SubscribeOrderedSync is [Conn.SubscribeOrdered] for reading with
// [Subscription.NextMsg] or [Subscription.Msgs].
func (nc *Conn) SubscribeOrderedSync(ctx context.Context, cfg OrderedConfig) (*Subscription, error) {
	return nc.subscribeOrdered(ctx, cfg, nc.newSubscription("", "", SyncSubscription))
}

func (nc *Conn) subscribeOrdered(ctx context.Context, cfg OrderedConfig, s *Subscription) (*Subscription, error) {
	if err := nc.usable(); err != nil {
		return nil, err
	}
	if ctx == nil {
		return nil, ErrInvalidContext
	}
	prefix, err := cfg.check()
	if err != nil {
		return nil, err
	}
	if cfg.Domain == "" && cfg.APIPrefix == "" {
		prefix = nc.apiPrefix()
	}
	read := consume.OrderedPushConfig{
		OrderedConfig: consume.OrderedConfig{Stream: cfg.Stream, Subjects: cfg.Subjects, Start: cfg.Start.at, HeadersOnly: cfg.HeadersOnly},
		Heartbeat:     cfg.Heartbeat,
	}
	if cfg.OnReset != nil {
		read.OnReset = func(r ordered.Reset) { cfg.OnReset(OrderedReset{Reason: r.Reason, ResumeSequence: r.Next}) }
	}
	js := api.New(coreConn{nc}, prefix, jsErrors)
	ctx, cancel := js.Bound(ctx)
	defer cancel()
	if _, err := consume.Subscribe(ctx, js, read, &s.queue.Queue); err != nil {
		return nil, err
	}
	return s, nil
}

// check returns the API prefix that cfg names.
func (cfg *OrderedConfig) check() (string, error) {
	prefix, err := api.Prefix(cfg.Domain, cfg.APIPrefix)
	switch {
	case err != nil:
	case slices.ContainsFunc(cfg.Subjects, func(s string) bool { return !api.IsFilter(s) }):
		return "", ErrBadSubject
	case cfg.Stream == "" && len(cfg.Subjects) == 0:
		err = errors.New("an ordered subscription needs a Stream or Subjects")
	case cfg.Stream != "" && !api.IsName(cfg.Stream):
		err = fmt.Errorf("%q is not a stream name", cfg.Stream)
	case cfg.Heartbeat != 0 && cfg.Heartbeat < consume.MinHeartbeat:
		err = fmt.Errorf("a Heartbeat must be at least %v", consume.MinHeartbeat)
	}
	if err != nil {
		return "", fmt.Errorf("%w: %w", ErrInvalidArg, err)
	}
	return prefix, nil
}
