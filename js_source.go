package hawser

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/nats-io/nuid"

	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/ordered"
	"github.com/hawser/hawser/internal/wait"
)

// Each new consumer has a flow control window of its own, so none is made while
// what the application has left to read takes more memory than this.
const reopenBacklog = 32 << 20

var errLinkLost = fmt.Errorf("%w: %w", ErrDisconnected, ordered.ErrLinkLost)

// orderedSource feeds one Subscription from the push consumers that its engine
// asks for, one after another. What the engine admits joins the pending
// messages, and is never dropped from there: the stream may no longer have it.
type orderedSource struct {
	ordered.API
	sub          *Subscription
	api          streamAPI
	cfg          OrderedConfig
	engine       *ordered.Engine
	life         context.Context // ends when the source is stopped
	cancel       context.CancelFunc
	deleteDenied atomic.Bool
	interest     atomic.Bool // the stream forgets what it has delivered

	// Guarded by sub.mu.
	current *pushConsumer
	room    chan struct{} // closed when the backlog has fallen to reopenBacklog
	notice  *Msg          // the latest note that calls OnReset
	untold  *OrderedReset // what it tells

	caughtUp func(ordered.Progress) // nil unless its call has yet to be queued
}

// The exported methods implement ordered.Source.

func (src *orderedSource) AwaitBacklog(ctx context.Context, silence time.Duration) bool {
	return src.api.nc.awaitBacklog(ctx, silence)
}

func (src *orderedSource) Sync(ctx context.Context) error {
	src.sub.mu.Lock()
	room := wait.Signal(src.sub.pending.footprint <= reopenBacklog, &src.room)
	src.sub.mu.Unlock()
	if !closesBefore(room, ctx.Done()) {
		return ctx.Err()
	}
	return src.api.nc.flushOnAnyLink(ctx)
}

func (src *orderedSource) Stream(ctx context.Context) (ordered.Stream, error) {
	s, err := src.API.Stream(ctx)
	if s.Interest {
		src.interest.Store(true)
	}
	if s.WorkQueue {
		err = errors.New("a work-queue stream cannot be read in order, since its messages must be acknowledged")
	}
	return s, err
}

// maxBacklog returns the memory beyond which deliveries are dropped, which shows
// as a gap. Flow control does not bound it, since a server counts neither subjects
// nor decoded headers. It needs sub.mu.
func (src *orderedSource) maxBacklog() int {
	least := DefaultSubPendingBytesLimit // less would not fit the server's window
	if src.interest.Load() {
		least *= 2 // a drop is a loss, so a window of small messages with headers must fit too
	}
	return memoryLimit(max(src.sub.limit.bytes, least))
}

func (src *orderedSource) Report(err error) { src.api.nc.report(src.sub, err) }

func (src *orderedSource) Open(ctx context.Context, spec ordered.Spec) (ordered.Consumer, error) {
	s, c := src.sub, &pushConsumer{source: src, name: nuid.Next()}
	c.route.subject, c.route.sub, c.route.to, c.route.linkBound = s.nc.NewInbox(), s, c, true
	s.mu.Lock()
	err := src.life.Err()
	if err == nil {
		err = s.nc.routes.listen(&c.route)
	}
	if err == nil {
		// If the inbox is denied, that shows ahead of the reply to the create.
		s.nc.routes.mute(&c.route)
		src.current = c
	}
	s.mu.Unlock()
	if err != nil {
		return ordered.Consumer{}, err
	}

	consumer, err := src.api.createConsumer(ctx, &src.cfg, c.name, c.route.subject, spec)
	s.mu.Lock()
	defer s.mu.Unlock()
	c.created = err == nil
	if _, refused := errors.AsType[*api.Error](err); refused || errors.Is(err, ErrPermissionViolation) {
		c.deleted = true // it never existed
	}
	if err == nil {
		err = c.endErr
	}
	return consumer, err
}

func (src *orderedSource) Resume(reset *ordered.Reset) {
	s := src.sub
	s.mu.Lock()
	defer s.mu.Unlock()
	c := src.current
	if src.life.Err() != nil {
		return
	}
	if reset != nil && src.cfg.OnReset != nil {
		src.announce(reset)
	}
	c.live = true
	s.nc.routes.unmute(&c.route)
	src.markCaughtUp()
	s.arrived()
}

// announce queues the call of OnReset. If that of the last reset is still the
// newest entry, this reset joins it, and the graver reason stays.
func (src *orderedSource) announce(reset *ordered.Reset) {
	s, reason := src.sub, reset.Reason
	if reason == errLinkLost {
		reason = ErrDisconnected
	}
	if src.notice != nil && s.pending.tail == src.notice {
		*src.untold = OrderedReset{Reason: graver(src.untold.Reason, reason), ResumeSequence: reset.Next}
		return
	}
	untold := &OrderedReset{Reason: reason, ResumeSequence: reset.Next}
	src.untold, src.notice = untold, newNote(func() {
		if s.IsValid() {
			src.cfg.OnReset(*untold)
		}
	})
	s.pending.push(src.notice)
}

func graver(earlier, later error) error {
	first, wasGone := errors.AsType[*SequencesGoneError](earlier)
	second, isGone := errors.AsType[*SequencesGoneError](later)
	switch {
	case earlier == ErrStreamReplaced || later == ErrStreamReplaced:
		return ErrStreamReplaced
	case wasGone && isGone:
		return &SequencesGoneError{first.Stream, first.First, second.Last}
	case wasGone:
		return earlier
	}
	return later
}

func (src *orderedSource) Retire() {
	s := src.sub
	s.mu.Lock()
	defer s.mu.Unlock()
	if c := src.current; c != nil {
		c.discard()
		src.current = nil
	}
}

func (src *orderedSource) stop() {
	src.cancel()
	if c := src.current; c != nil {
		c.discard()
	}
}

func (src *orderedSource) advance() {
	if c := src.current; c != nil {
		c.answerFlowControl()
	}
	if src.room != nil && src.sub.pending.footprint <= reopenBacklog {
		close(src.room)
		src.room = nil
	}
}
