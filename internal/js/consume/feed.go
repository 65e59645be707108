package consume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/ordered"
	"github.com/hawser/hawser/internal/pending"
	"github.com/hawser/hawser/internal/wait"
	"github.com/hawser/hawser/internal/workers"
)

// Each new consumer has a flow control window of its own, so none is made while
// what the application has left to read takes more memory than this.
const reopenBacklog = 32 << 20

// FeedConfig describes an ordered subscription.
type FeedConfig struct {
	OrderedConfig
	Heartbeat time.Duration // 0 for the default
	Gone      ordered.GonePolicy
	Name      string // of the first consumer, and the start of that of later ones; optional

	// Resumable says that a later read is to continue this one, which an interest stream does not allow.
	Resumable bool
	Resume    *ordered.Resume // of the read that this one continues, if any

	// The callbacks are optional, and run in order with the messages.

	// OnReset may be told several resets as one, if no message lies between them.
	OnReset func(ordered.Reset)
	// OnCaughtUp is called once, behind the initial messages.
	OnCaughtUp func(ordered.Progress)
	// OnPassed says that no more messages will come up to a sequence, where none has shown that.
	OnPassed func(sequence uint64)
}

// A Feed fills the queue of a Subscription from the push consumers that its engine
// asks for. What the engine admits is never dropped: the stream may no longer have it.
type Feed struct {
	orderedSource
	queue     *pending.Queue
	onReset   func(ordered.Reset)
	onPassed  func(uint64)
	resumable bool
	unsent    atomic.Uint64   // what the server last said that it has yet to send
	ctx       context.Context // ends when the feed is stopped
	cancel    context.CancelFunc
	inOrder   bool // heartbeats tell where the consumer is; not so while it times a replay
	name      string
	named     bool // a consumer has been given name; owned by the engine

	// Guarded by the queue's lock.
	current    *orderedFilter
	latest     *api.ConsumerInfo // of the last consumer that was made
	initial    uint64            // what the first to deliver had pending
	resumed    bool
	began      uint64                 // the sequence before the first that it could deliver
	first      *ordered.Stream        // as it was then
	passed     uint64                 // up to which the queue has a message or a call of onPassed
	lastPassed *uint64                // that waits in the queue, with nothing behind it
	lost       ordered.Gone           // the first proven loss
	deleted    <-chan struct{}        // closed when the last consumer's deletion is over
	room       chan struct{}          // closed when the backlog has fallen to reopenBacklog
	lastReset  *ordered.Reset         // that waits in the queue, with nothing behind it
	onCaughtUp func(ordered.Progress) // nil unless its call has yet to be queued
}

// Subscribe fills queue with the messages of a stream, once each and in order,
// until it ends. ctx bounds only the set-up.
func Subscribe(ctx context.Context, js *api.Client, cfg FeedConfig, queue *pending.Queue) (_ *Feed, err error) {
	js = js.Quiet()
	if cfg.Stream == "" {
		if cfg.Stream, err = streamOf(ctx, js, cfg.Subjects); err != nil {
			return nil, err
		}
	}
	f := &Feed{queue: queue, name: cfg.Name, inOrder: cfg.ReplayPolicy == nil, resumable: cfg.Resumable}
	f.onReset, f.onCaughtUp, f.onPassed = cfg.OnReset, cfg.OnCaughtUp, cfg.OnPassed
	f.report = queue.Report
	settings := ordered.Config{Heartbeat: cmp.Or(cfg.Heartbeat, defaultHeartbeat), GonePolicy: cfg.Gone, Resume: cfg.Resume, OnGone: f.announce}
	if cfg.Heartbeat == 0 {
		settings.ReplicatedHeartbeat = ordered.ReplicatedHeartbeat
	}
	if cfg.OnCaughtUp != nil {
		settings.OnProgress = f.announce
	}
	f.init(js, cfg.OrderedConfig, f, settings)
	f.ctx, f.cancel = context.WithCancel(js.Conn.Context())
	if err := queue.Open(cmp.Or(strings.Join(cfg.Subjects, ","), ">"), f); err != nil {
		f.cancel()
		return nil, err
	}
	if err := f.engine.Start(ctx); err != nil {
		stopped := f.ctx.Err() != nil
		queue.Close(nil)
		switch {
		case js.Conn.Context().Err() != nil, errors.Is(err, core.ErrConnectionClosed):
			return nil, core.ErrConnectionClosed
		case stopped && ctx.Err() == nil && errors.Is(err, context.Canceled):
			return nil, core.ErrConnectionDraining
		}
		return nil, fmt.Errorf("nats: ordered subscription to stream %q: %w", cfg.Stream, err)
	}
	go workers.Guard(func() { f.engine.Run(f.ctx) }, func() {
		queue.Report(workers.ErrGoexit)
		queue.Close(workers.ErrGoexit)
	})
	return f, nil
}

// streamOf finds the one stream that stores the subjects.
func streamOf(ctx context.Context, js *api.Client, subjects []string) (stream string, _ error) {
	for _, subject := range subjects {
		failure := js.Err.StreamNotFound
		for name, err := range js.StreamNames(ctx, subject) {
			if failure = err; err != nil {
				break
			}
			if stream != "" && name != stream {
				return "", fmt.Errorf("%w: the subjects are in streams %q and %q; set Stream", core.ErrInvalidArg, stream, name)
			}
			stream = name
		}
		if failure != nil {
			return "", fmt.Errorf("nats: finding the stream for %q: %w", subject, failure)
		}
	}
	return stream, nil
}

// Report implements ordered.Source.
func (f *Feed) Report(err error) { f.report(err) }

// Sync implements ordered.Source.
func (f *Feed) Sync(ctx context.Context) error {
	f.queue.Lock()
	room := wait.Signal(f.queue.WaitingLocked().Memory <= reopenBacklog, &f.room)
	f.queue.Unlock()
	select {
	case <-room:
		return f.orderedSource.Sync(ctx)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Stream implements ordered.Source.
func (f *Feed) Stream(ctx context.Context) (ordered.Stream, error) {
	stream, err := f.API.Stream(ctx)
	switch {
	case stream.WorkQueue:
		err = errWorkQueue
	case stream.Interest && f.resumable:
		err = errors.New("an interest stream cannot be followed, since its Retention drops what is published while the follower is down")
	}
	return stream, err
}

// Open leaves the inbox unsubscribed. The server sends nothing then, which keeps a flow
// control window of messages from coming ahead of the replies that set the consumer up.
func (f *Feed) Open(ctx context.Context, at ordered.Spec) (ordered.Consumer, error) {
	cfg, conn := f.configAt(at), f.Client.Conn
	cfg.DeliverSubject, cfg.Heartbeat, cfg.FlowControl = conn.NewInbox(), at.Heartbeat, true
	// The inbox is subscribed to two round trips later, which a slow link draws out.
	cfg.Inactive = f.cfg.Inactive
	switch stream := at.Stream; {
	case stream == nil || stream.LimitsInactivity:
	case stream.Interest:
		cfg.Inactive = cmp.Or(cfg.Inactive, interestInactive)
	case 10*stream.Latency > cmp.Or(cfg.Inactive, pushInactive):
		cfg.Inactive = 10 * stream.Latency
	}
	d := &orderedFilter{feed: f, stream: at.Stream}
	d.push = push{conn: conn, queue: f.queue, filter: d, keepsAll: true, onEnd: d.ended, held: f.engine.Held}
	if cfg.AckPolicy == "none" {
		cfg.MaxDeliver = 1
	} else {
		d.acks = new(orderedAcks)
	}
	f.queue.Lock()
	err := f.ctx.Err()
	if err == nil {
		err = d.push.subscribeLocked(cfg.DeliverSubject, "", true)
	}
	if err == nil {
		d.push.inbox.Pause() // if it is denied, that shows ahead of the reply to the create
		f.current = d
	}
	f.queue.Unlock()
	if err != nil {
		return ordered.Consumer{}, err
	}
	filter := cfg.FilterSubject
	if len(f.cfg.Subjects) == 0 {
		filter = "" // only the start policy has demanded one
	}
	info, err := f.createNamed(ctx, &cfg, filter)
	if err != nil {
		return ordered.Consumer{}, err
	}
	consumer := f.opened(ctx, info)
	f.queue.Lock()
	defer f.queue.Unlock()
	f.latest = info
	return consumer, cmp.Or(d.endErr, f.ctx.Err())
}

// createNamed never takes a consumer over, such as one that an earlier run of the program has left.
func (f *Feed) createNamed(ctx context.Context, cfg *temporaryConsumer, filter string) (*api.ConsumerInfo, error) {
	if f.name != "" && !f.named {
		f.named, cfg.Name = true, f.name
		if info, err := f.create(ctx, cfg, filter, api.Create); !f.Client.Err.IsConsumerTaken(err) {
			return info, err
		}
	}
	cfg.Name = strings.TrimPrefix(f.name+"_"+api.NewConsumerName(), "_")
	return f.create(ctx, cfg, filter, api.CreateOrUpdate)
}

// Resume implements ordered.Source.
func (f *Feed) Resume(reset *ordered.Reset) {
	f.queue.Lock()
	defer f.queue.Unlock()
	if f.ctx.Err() != nil {
		return
	}
	if reset != nil {
		f.queueResetLocked(reset)
	}
	if !f.resumed {
		f.resumed, f.initial = true, f.latest.NumPending
		f.began, f.first = f.engine.Passed(), f.engine.Stream()
	}
	f.unsent.Store(f.latest.NumPending)
	f.current.live = true
	f.current.push.inbox.Resume()
	f.markPassedLocked()
	f.markCaughtUpLocked()
	f.queue.WakeLocked()
}

// Retire implements ordered.Source.
func (f *Feed) Retire() {
	f.queue.Lock()
	defer f.queue.Unlock()
	f.retireLocked()
}

func (f *Feed) retireLocked() {
	if f.current != nil {
		f.current.push.unsubscribeLocked(true)
		f.current = nil
	}
	if f.ctx.Err() == nil {
		f.orderedSource.Retire()
	} else if deleted := f.removeAll(); deleted != nil {
		f.deleted = deleted
	}
}

// StopLocked implements pending.Source.
func (f *Feed) StopLocked(bool) {
	f.cancel()
	f.retireLocked()
}

// AdvanceLocked implements pending.Source.
func (f *Feed) AdvanceLocked() {
	if f.current != nil {
		f.current.advanceLocked()
	}
	if f.room != nil && f.queue.WaitingLocked().Memory <= reopenBacklog {
		close(f.room)
		f.room = nil
	}
}

// InitialPending implements Subscription.
func (f *Feed) InitialPending() uint64 {
	f.queue.Lock()
	defer f.queue.Unlock()
	return f.initial
}

// Info implements Subscription.
func (f *Feed) Info(ctx context.Context) (*api.ConsumerInfo, error) {
	f.queue.Lock()
	latest, resetting := f.latest, f.ctx.Err() == nil && (f.current == nil || !f.current.live)
	f.queue.Unlock()
	if resetting {
		return nil, f.Client.Err.OrderedConsumerReset
	}
	ctx, cancel := f.Client.Bound(ctx)
	defer cancel()
	return f.Client.ConsumerInfo(ctx, f.StreamName, latest.Name)
}

// Release only waits for the deletion that the stop has begun, and not for a dead server.
func (f *Feed) Release(bool) error {
	const longest = time.Second
	f.queue.Lock()
	deleted := f.deleted
	f.queue.Unlock()
	if deleted != nil && f.Client.Conn.Link().Up {
		select {
		case <-deleted:
		case <-time.After(longest):
		}
	}
	return nil
}
