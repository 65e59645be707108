package consume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hawser/hawser/internal/core"
	"github.com/hawser/hawser/internal/js/api"
	"github.com/hawser/hawser/internal/js/ordered"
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

	Status *FeedStatus // optional

	// The callbacks are optional, and run in order with the messages.

	// OnReset may be told several resets as one, if no message lies between them.
	OnReset func(ordered.Reset)
	// OnCaughtUp is called once, behind the initial messages.
	OnCaughtUp func(ordered.Progress)
}

// FeedStatus is kept up to date by a feed.
type FeedStatus struct {
	Live    atomic.Bool   // it has a consumer, as far as it knows
	Pending atomic.Uint64 // what the server last said that it has yet to send

	// The stream as it was before its first consumer, and its latest, began to deliver.
	// They are nil if stream info is denied.
	FirstStream, LatestStream atomic.Pointer[ordered.Stream]
}

// A feed fills the queue of a Subscription from the push consumers that its engine
// asks for. What the engine admits is never dropped: the stream may no longer have it.
type feed struct {
	orderedSource
	queue     core.Queue
	onReset   func(ordered.Reset)
	status    *FeedStatus     // may be nil
	ctx       context.Context // ends when the feed is stopped
	cancel    context.CancelFunc
	forgetful atomic.Bool // an interest stream, which forgets what it has delivered
	inOrder   bool        // heartbeats tell where the consumer is; not so while it times a replay
	name      string
	named     bool // a consumer has been given name; owned by the engine

	// Guarded by the queue's lock.
	current    *queueDestination
	latest     *api.ConsumerInfo // of the last consumer that was made
	initial    uint64            // what the first to deliver had pending
	resumed    bool
	deleted    <-chan struct{}        // closed when the last consumer's deletion is over
	room       chan struct{}          // closed when the backlog has fallen to reopenBacklog
	lastReset  *ordered.Reset         // that waits in the queue, with nothing behind it
	onCaughtUp func(ordered.Progress) // nil unless its call has yet to be queued
}

// Subscribe fills queue with the messages of a stream, once each and in order,
// until it ends. ctx bounds only the set-up.
func Subscribe(ctx context.Context, js *api.Client, cfg FeedConfig, queue core.Queue) (err error) {
	js = js.Quiet()
	if cfg.Stream == "" {
		if cfg.Stream, err = streamOf(ctx, js, cfg.Subjects); err != nil {
			return err
		}
	}
	f := &feed{queue: queue, onReset: cfg.OnReset, status: cfg.Status, onCaughtUp: cfg.OnCaughtUp, name: cfg.Name, inOrder: cfg.ReplayPolicy == nil}
	f.report = queue.Report
	settings := ordered.Config{Heartbeat: cmp.Or(cfg.Heartbeat, defaultHeartbeat), GonePolicy: cfg.Gone}
	if cfg.Heartbeat == 0 {
		settings.ReplicatedHeartbeat = ordered.ReplicatedHeartbeat
	}
	if cfg.OnCaughtUp != nil {
		settings.OnProgress = f.progressed
	}
	f.init(js, cfg.OrderedConfig, f, settings)
	f.ctx, f.cancel = context.WithCancel(js.Conn.Context())
	if err := queue.Open(cmp.Or(strings.Join(cfg.Subjects, ","), ">"), f); err != nil {
		f.cancel()
		return err
	}
	// A ClientTrace or a middleware may end the goroutine.
	workers.Guard(func() { err = f.engine.Start(ctx) }, func() { queue.Close(workers.ErrGoexit) })
	if err != nil {
		stopped := f.ctx.Err() != nil
		queue.Close(nil)
		switch {
		case js.Conn.Context().Err() != nil, errors.Is(err, core.ErrConnectionClosed):
			return core.ErrConnectionClosed
		case stopped && ctx.Err() == nil && errors.Is(err, context.Canceled):
			return core.ErrConnectionDraining
		}
		return fmt.Errorf("nats: ordered subscription to stream %q: %w", cfg.Stream, err)
	}
	go workers.Guard(func() { f.engine.Run(f.ctx) }, func() {
		queue.Report(workers.ErrGoexit)
		queue.Close(workers.ErrGoexit)
	})
	return nil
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

// The exported methods implement ordered.Source and core.Source.
func (f *feed) Report(err error) { f.report(err) }

func (f *feed) Sync(ctx context.Context) error {
	f.queue.Lock()
	room := wait.Signal(f.queue.BacklogLocked().Memory <= reopenBacklog, &f.room)
	f.queue.Unlock()
	select {
	case <-room:
		return f.orderedSource.Sync(ctx)
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (f *feed) Stream(ctx context.Context) (ordered.Stream, error) {
	stream, err := f.API.Stream(ctx)
	if stream.Interest {
		f.forgetful.Store(true)
	}
	if stream.WorkQueue {
		err = errors.New("a work-queue stream cannot be read in order, since its messages must be acknowledged")
	}
	return stream, err
}

// Open leaves the inbox unsubscribed. The server sends nothing then, which keeps a flow
// control window of messages from coming ahead of the replies that set the consumer up.
func (f *feed) Open(ctx context.Context, at ordered.Spec) (ordered.Consumer, error) {
	cfg, conn := f.configAt(at), f.Client.Conn
	cfg.DeliverSubject, cfg.Heartbeat, cfg.MaxDeliver, cfg.FlowControl = conn.NewInbox(), at.Heartbeat, 1, true
	// The inbox is subscribed to two round trips later, which a slow link draws out.
	cfg.Inactive = f.cfg.Inactive
	if stream := at.Stream; stream != nil && !stream.LimitsInactivity && 10*stream.Latency > cmp.Or(cfg.Inactive, pushInactive) {
		cfg.Inactive = 10 * stream.Latency
	}
	d := &queueDestination{Locker: f.queue, feed: f}
	d.push = push{conn: conn, to: d, copies: f.queue.Copies()}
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
	f.queue.Lock()
	defer f.queue.Unlock()
	f.latest = info
	return stateOf(info), cmp.Or(d.endErr, f.ctx.Err())
}

// createNamed never takes a consumer over, such as one that an earlier run of the program has left.
func (f *feed) createNamed(ctx context.Context, cfg *temporaryConsumer, filter string) (*api.ConsumerInfo, error) {
	if f.name != "" && !f.named {
		f.named, cfg.Name = true, f.name
		if info, err := f.create(ctx, cfg, filter, api.Create); !f.Client.Err.IsConsumerTaken(err) {
			return info, err
		}
	}
	cfg.Name = strings.TrimPrefix(f.name+"_"+api.NewConsumerName(), "_")
	return f.create(ctx, cfg, filter, api.CreateOrUpdate)
}

func (f *feed) Resume(reset *ordered.Reset) {
	f.queue.Lock()
	defer f.queue.Unlock()
	if f.ctx.Err() != nil {
		return
	}
	if reset != nil && f.onReset != nil {
		f.announceLocked(reset)
	}
	if !f.resumed {
		f.resumed, f.initial = true, f.latest.NumPending
	}
	if f.status != nil {
		f.status.Pending.Store(f.latest.NumPending)
		f.status.Live.Store(true)
		f.status.FirstStream.CompareAndSwap(nil, f.engine.Stream())
		f.status.LatestStream.Store(f.engine.Stream())
	}
	f.current.live = true
	f.current.push.inbox.Resume()
	f.markCaughtUpLocked()
	f.queue.WakeLocked()
}

// announceLocked queues the call of onReset, or joins one that is still the newest entry.
func (f *feed) announceLocked(reset *ordered.Reset) {
	if last := f.lastReset; last != nil {
		switch {
		case last.Reason == ordered.ErrStreamReplaced || reset.Reason == ordered.ErrStreamReplaced:
			*last = ordered.Reset{Reason: ordered.ErrStreamReplaced}
		case last.Gone == ordered.Range{}:
			*last = *reset
		case reset.Gone != ordered.Range{}:
			last.Gone.Last = reset.Gone.Last
			last.Reason = f.Client.Err.SequencesGone(f.StreamName, api.Gone{First: last.Gone.First, Last: last.Gone.Last})
		}
		last.Next = reset.Next
		return
	}
	f.lastReset = reset
	f.queue.PushCallbackLocked(func() {
		f.queue.Lock()
		if f.lastReset == reset {
			f.lastReset = nil
		}
		f.queue.Unlock()
		f.onReset(*reset)
	})
}

func (f *feed) markCaughtUpLocked() {
	if tell := f.onCaughtUp; tell != nil {
		if progress := f.engine.Progress(); progress != ordered.Behind {
			f.onCaughtUp, f.lastReset = nil, nil
			f.queue.PushCallbackLocked(func() { tell(progress) })
		}
	}
}

func (f *feed) progressed() {
	f.queue.Lock()
	defer f.queue.Unlock()
	f.markCaughtUpLocked()
	f.queue.WakeLocked()
}

func (f *feed) Retire() {
	f.queue.Lock()
	defer f.queue.Unlock()
	f.retireLocked()
}

func (f *feed) retireLocked() {
	if f.status != nil {
		f.status.Live.Store(false)
	}
	if f.current != nil {
		f.current.push.unsubscribeLocked(true)
		f.current = nil
	}
	if deleted := f.deleteLive(); deleted != nil {
		f.deleted = deleted
	}
}

func (f *feed) StopLocked(bool) {
	f.cancel()
	f.retireLocked()
}

func (f *feed) AdvanceLocked() {
	if f.current != nil {
		f.current.push.advanceLocked()
	}
	if f.room != nil && f.queue.BacklogLocked().Memory <= reopenBacklog {
		close(f.room)
		f.room = nil
	}
}

// The methods of Subscription.

func (f *feed) InitialPending() uint64 {
	f.queue.Lock()
	defer f.queue.Unlock()
	return f.initial
}

func (f *feed) Info(ctx context.Context) (*api.ConsumerInfo, error) {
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
func (f *feed) Release(bool) error {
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

// queueDestination takes the messages of one of a feed's consumers.
type queueDestination struct {
	sync.Locker
	push push
	feed *feed

	// Guarded by the lock.
	live   bool  // its inbox is subscribed to
	endErr error // why that has ended
}

// acceptsLocked bounds the backlog in memory, and what it refuses shows as a gap. Flow
// control does not bound it, since a server counts neither subjects nor decoded headers.
func (d *queueDestination) acceptsLocked(msgs []core.Msg) bool {
	f := d.feed
	if f.current != d || !d.live {
		return false
	}
	f.engine.Heard()
	least := core.PendingBytesLimit // less would not fit the server's window
	if f.forgetful.Load() {
		least *= 2 // a drop is a loss, so a window of small messages with headers must fit too
	}
	backlog := f.queue.BacklogLocked()
	for i := range msgs {
		backlog.Memory += int(msgs[i].Memory)
	}
	return backlog.Msgs == 0 || backlog.Memory/2 <= max(backlog.BytesLimit, least)
}

func (d *queueDestination) deliverLocked(m *core.Msg) {
	f := d.feed
	if ack, stored := api.ParseAck(m.Reply); stored && f.engine.Admit(ordered.DeliveryOf(m.Subject, ack)) {
		f.queue.PushLocked(m)
		if f.lastReset = nil; f.status != nil {
			f.status.Pending.Store(ack.Pending)
		}
	}
	f.markCaughtUpLocked()
}

func (d *queueDestination) heartbeatLocked(beat api.Heartbeat) {
	d.feed.engine.Heartbeat(beat.LastConsumer, beat.LastStream, d.feed.inOrder && beat.Stalled == "")
	d.feed.markCaughtUpLocked()
}

func (d *queueDestination) wakeLocked()                 { d.feed.queue.WakeLocked() }
func (d *queueDestination) backlogLocked() core.Backlog { return d.feed.queue.BacklogLocked() }

func (d *queueDestination) ended(err error) {
	d.Lock()
	defer d.Unlock()
	if d.feed.current != d {
		return
	}
	if errors.Is(err, core.ErrDisconnected) {
		err = core.ErrDisconnected
	} else if d.live {
		d.feed.report(err) // the set-up has succeeded, and cannot tell of it
	}
	if d.endErr = err; d.feed.status != nil {
		d.feed.status.Live.Store(false)
	}
	d.feed.engine.Break(err)
}
