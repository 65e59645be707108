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
	// ErrStreamReplaced says that the stream was deleted and created anew, or has lost messages that
	// were read and uses their sequences again. Delivery starts over at its first message. The
	// ErrorHandler receives it too.
	//
	// A stream also counts as replaced if its creation time has changed and none of its earlier
	// messages is left; nothing comes twice then. So does a memory stream with one replica after a
	// restart. If the reader had received nothing yet, the first few new messages can come both before
	// and after that report.
	ErrStreamReplaced = ordered.ErrStreamReplaced
)

// SequencesGoneError says that a stream removed messages before an ordered read came to
// them, by its limits, a purge or a deletion. Delivery goes on with those that remain.
// The messages lie in the range, which can also hold others.
//
// Two things are no loss: what was removed before the read began, and a message that a later one of its
// subject has replaced, by MaxMsgsPerSubject or a rollup. If either of those is turned on under a
// running reader, it takes a replaced message for a lost one until its next reset. A read from the
// start of a stream with limits begins at its first delivery.
//
// Without a filter, First to Last are usually exactly the lost messages. With a filter, or where the
// stream had holes already, the range may hold messages that the reader has had or will get.
//
// A report is Uncertain if the stream's front has passed the reader while it was slow or had no
// consumer, and nothing shows whether those messages matched its filter, were replaced, or were ever in
// a mirror. So is one of more removals just after a reported loss, which may all lie in its range, and
// one of messages that may have expired on a follower while the leader still has them. A reader that
// keeps up gets no such report, unless the stream's limits turn over within an outage and the two
// heartbeats before it.
//
// The server leaves no trace of a few cases:
//
//   - A filtered reader, or that of a mirror, misses a deletion from the middle of the stream if new
//     messages hide it from the pending count, and the message was stored after the reader last
//     counted. With a filter the count is that of the consumer's replica, which can be a moment behind
//     the stream's leader.
//   - It also misses what one burst both stores and pushes out of a small stream, while the reader is
//     not holding its consumer back.
//   - With MaxMsgsPerSubject, a deletion or purge looks like a replacement if as many later messages
//     follow as were removed, or if it takes only messages that were stored after the consumer was
//     made.
//   - On a stream that only allows rollups, a loss shows once the reader has caught up without seeing
//     one.
//
// To count what is ahead of it, a reader asks for stream info after 100 ms of lag, and at least 250 ms
// apart. A filtered reader of a stream with limits shortens its heartbeat to an eighth of the time that
// the stream keeps a message, but not below 100 ms. Before it reports what only the pending count shows,
// it makes a new consumer and looks at the stream.
//
// A replicated stream with holes or message TTLs is first read from its leader, since another replica may
// still count what is gone. Each consumer of an interest stream begins there, since a replica that learns
// of a consumer late has dropped its messages. With three replicas, that takes three consumers on average.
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
//
// If the consumer is made again before the first message, delivery still begins where this first
// pointed. On a cluster, [FromLast], [FromLastPerSubject] and [FromTime] include every write that was
// acknowledged before the call, as far as the node that answers as leader has it. If all deliveries so
// far were lost and that node restarts, "last" may be taken again then.
type StartPosition struct{ at ordered.Position }

// FromNew starts after the last message that is stored now.
func FromNew() StartPosition { return StartPosition{ordered.Position{Policy: ordered.FromNew}} }

// FromLast starts at the last matching message that is stored now.
func FromLast() StartPosition { return StartPosition{ordered.Position{Policy: ordered.FromLast}} }

// FromLastPerSubject starts with the last message of each subject, and goes on with all later ones.
// After a reset amid those, a value that was superseded meanwhile is left out, and all its updates
// follow.
func FromLastPerSubject() StartPosition {
	return StartPosition{ordered.Position{Policy: ordered.FromLastPerSubject}}
}

// FromSequence starts at stream sequence n, or at the first message if n is 0. It waits for that
// sequence if need be, and reports a [SequencesGoneError] if the stream starts after it.
func FromSequence(n uint64) StartPosition {
	if n == 0 {
		return StartPosition{}
	}
	return StartPosition{ordered.Position{Policy: ordered.FromSequence, Sequence: n}}
}

// FromTime starts at the first message stored at or after t, by the server's clock. A time in the
// future acts as [FromNew].
func FromTime(t time.Time) StartPosition {
	return StartPosition{ordered.Position{Policy: ordered.FromTime, Time: t}}
}

// OrderedConfig describes an ordered subscription. Its Subjects must not overlap. A consumer that
// vanishes is noticed after about twice the Heartbeat. In a cluster, a connection's first read of a
// stream may have the default of a replicated one, since it makes its consumer before it knows.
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

// OrderedReset describes a change of consumer under an ordered subscription. Only two reasons ask
// anything of the program: [ErrStreamReplaced] and a [*SequencesGoneError]. After any other, nothing is
// missed or repeated. A SequencesGoneError can also come without a new consumer.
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
//
// The pending limits do not cap the subscription's memory. The server's flow control does, and beyond a
// bound of the client's own, messages are discarded and fetched again. On a slow link, only about a
// second's worth is sent ahead, or 2 MiB if that is more, so that the replies to other calls are not
// held up. For that the consumer is changed now and then, without a report. The initial values of a
// watcher or a listing cannot be read that way, and up to 32 MiB of them may be on their way.
//
// The consumer is deleted when the subscription ends, or by the server soon after a crash. Delivery
// waits while its replica is cut off from the other nodes but not from the client. It can take up to a
// second longer to start if the stream is in another cluster of a supercluster.
//
// On an interest stream, each message is acknowledged after h has returned, or when it is taken. A
// reset makes the new consumer before it deletes the old one, which outlasts an outage of five minutes
// and a restart of the server. So nothing is lost while the subscription runs. What is published before
// or after that is kept only for other consumers.
//
// The reader subscribes to its inboxes, and publishes to these subjects, where Domain or APIPrefix
// changes $JS.API. If one is denied:
//
//   - $JS.API.CONSUMER.CREATE.<stream>.>: the call fails. The subject ends in a random name, and then
//     the filter if there is just one.
//   - $JS.FC.>: delivery stops when the first window is full, and the ErrorHandler gets the denial.
//   - $JS.API.STREAM.NAMES: the call fails unless Stream is set.
//   - $JS.API.STREAM.INFO.<stream>: that is reported once. A replaced stream, removed sequences and a
//     lagging replica go unnoticed.
//   - $JS.API.STREAM.MSG.GET.<stream>: a stream that lost its last messages and has grown again goes
//     unnoticed.
//   - $JS.ACK.<stream>.>, only for an interest stream: the ErrorHandler gets the denial, and messages
//     stay until the subscription ends.
//   - $JS.API.CONSUMER.INFO.<stream>.*: a filtered reader of an interest stream reports an uncertain
//     loss after a reset, and a follower's CatchUp may wait for a heartbeat.
//   - $JS.API.CONSUMER.DELETE.<stream>.*: that is reported once. The server removes old consumers when
//     they have been inactive.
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
