package consume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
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

// maxLookups is for how many subjects the stream is looked up at a time.
const maxLookups = 32

// OrderedPushConfig describes an ordered subscription.
type OrderedPushConfig struct {
	OrderedConfig
	Heartbeat time.Duration // 0 for the default
	Gone      ordered.GonePolicy
	Name      string // of the first consumer, and the start of that of later ones; optional

	// Resumable says that a later read is to continue this one, which an interest stream does not allow.
	Resumable bool
	Resume    *ordered.Resume // of the read that this one continues, if any

	// Finite says that the reader stops once OnCaughtUp has been called.
	Finite bool
	// VerifiedSize is the bytes of all the messages, if the reader knows that and checks them against
	// a digest. The read then leaves it to that check to notice a stream that was replaced during the set-up.
	VerifiedSize uint64
	// OnCreated is called by Subscribe for each consumer that may be the first, with the stream as it was
	// before. The read notices if that is replaced from then on. It is optional.
	OnCreated func(*ordered.Stream)

	// The callbacks are optional, and run in order with the messages.

	// OnReset may get several resets as one, if no message lies between them.
	OnReset func(ordered.Reset)
	// OnCaughtUp is called once, behind the initial messages.
	OnCaughtUp func(ordered.Progress)
	// OnPassed says that no more messages will come up to a sequence, where none has shown that.
	OnPassed func(sequence uint64)
}

// An OrderedPush fills the queue of a Subscription from the push consumers that its engine
// asks for. What the engine admits is never dropped: the stream may no longer have it.
type OrderedPush struct {
	orderedSource
	queue       *pending.Queue
	onReset     func(ordered.Reset)
	onPassed    func(uint64)
	onCreated   func(*ordered.Stream)
	resumable   bool
	sendsAtOnce bool            // its consumers are subscribed to before they are made
	unsent      atomic.Uint64   // what the server last said that it has yet to send
	ctx         context.Context // ends when the source is stopped
	cancel      context.CancelFunc
	inOrder     bool // heartbeats show where the consumer is; not so while it times a replay
	name        string
	named       bool // a consumer has been given name; owned by the engine

	// Guarded by the queue's lock.
	current    *orderedFilter
	latest     *api.ConsumerInfo // of the last consumer that was made
	initial    uint64            // what the first to deliver had pending
	resumed    bool
	began      uint64                 // the sequence before the first that it could deliver
	first      *ordered.Stream        // as it was then
	before     *ordered.Stream        // as it was before that consumer could send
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
func Subscribe(ctx context.Context, js *api.Client, cfg OrderedPushConfig, queue *pending.Queue) (_ *OrderedPush, err error) {
	js = js.Quiet()
	if cfg.Stream == "" {
		if cfg.Stream, err = streamOf(ctx, js, cfg.Subjects); err != nil {
			return nil, err
		}
	}
	o := &OrderedPush{
		queue: queue, name: cfg.Name, inOrder: cfg.ReplayPolicy == nil, resumable: cfg.Resumable,
		onReset: cfg.OnReset, onCaughtUp: cfg.OnCaughtUp, onPassed: cfg.OnPassed, onCreated: cfg.OnCreated,
		sendsAtOnce: cfg.VerifiedSize > 0 && cfg.VerifiedSize <= maxEarlyBytes,
	}
	o.report = queue.Report
	settings := ordered.Config{Heartbeat: cmp.Or(cfg.Heartbeat, defaultHeartbeat), GonePolicy: cfg.Gone, Resume: cfg.Resume, OnGone: o.announce}
	settings.Finite, settings.Verified = cfg.Finite, cfg.VerifiedSize > 0
	if cfg.Heartbeat == 0 {
		settings.ReplicatedHeartbeat = ordered.ReplicatedHeartbeat
	}
	if cfg.OnCaughtUp != nil {
		settings.OnProgress = o.announce
	}
	o.init(js, cfg.OrderedConfig, o, settings)
	o.ctx, o.cancel = context.WithCancel(js.Conn.Context())
	if err := queue.Open(cmp.Or(strings.Join(cfg.Subjects, ","), ">"), o); err != nil {
		o.cancel()
		return nil, err
	}
	if err := queue.SetUp(func() error { return o.start(ctx) }); err != nil {
		return nil, err
	}
	go workers.Guard(func() { o.engine.Run(o.ctx) }, func() {
		queue.Report(workers.ErrGoexit)
		queue.Close(workers.ErrGoexit)
	})
	return o, nil
}

func (o *OrderedPush) start(ctx context.Context) error {
	switch err := o.engine.Start(ctx); {
	case err == nil:
		return nil
	case o.Client.Conn.Context().Err() != nil, errors.Is(err, core.ErrConnectionClosed):
		return core.ErrConnectionClosed
	case o.ctx.Err() != nil && ctx.Err() == nil && errors.Is(err, context.Canceled):
		return core.ErrConnectionDraining
	default:
		return fmt.Errorf("nats: ordered subscription to stream %q: %w", o.StreamName, err)
	}
}

// streamOf finds the one stream that stores the subjects.
func streamOf(ctx context.Context, js *api.Client, subjects []string) (stream string, _ error) {
	for some := range slices.Chunk(subjects, maxLookups) {
		var answers []*api.Answer[[]string]
		for _, subject := range some {
			answer := api.Beside(func() ([]string, error) { return streamsOf(ctx, js, subject) })
			defer answer.Abandon()
			answers = append(answers, answer)
		}
		for i, answer := range answers {
			names, err := answer.Wait()
			if err != nil {
				return "", fmt.Errorf("nats: finding the stream for %q: %w", some[i], err)
			}
			for _, name := range names {
				if stream != "" && name != stream {
					return "", fmt.Errorf("%w: the subjects are in streams %q and %q; set Stream", core.ErrInvalidArg, stream, name)
				}
				stream = name
			}
		}
	}
	return stream, nil
}

// streamsOf returns one or two of the streams that store subject.
func streamsOf(ctx context.Context, js *api.Client, subject string) (names []string, _ error) {
	for name, err := range js.StreamNames(ctx, subject) {
		names = append(names, name)
		if err != nil || len(names) == 2 {
			return names, err
		}
	}
	if len(names) == 0 {
		return nil, js.Err.StreamNotFound
	}
	return names, nil
}

// Report implements ordered.Source.
func (o *OrderedPush) Report(err error) { o.report(err) }

// Sync implements ordered.Source.
func (o *OrderedPush) Sync(ctx context.Context) error {
	o.queue.Lock()
	room := wait.Signal(o.queue.WaitingLocked().Memory <= reopenBacklog, &o.room)
	o.queue.Unlock()
	select {
	case <-room:
		return o.orderedSource.Sync(ctx)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Stream implements ordered.Source.
func (o *OrderedPush) Stream(ctx context.Context) (ordered.Stream, error) {
	stream, err := o.API.Stream(ctx)
	switch {
	case stream.WorkQueue:
		err = errWorkQueue
	case stream.Interest && o.resumable:
		err = errors.New("an interest stream cannot be followed, since its Retention drops what is published while the follower is down")
	}
	return stream, err
}

// Expected implements ordered.Source. A wrong guess would use up the name. And a reader that refuses
// an interest stream must make no consumer there, whose deletion may purge the stream.
func (o *OrderedPush) Expected() *ordered.Stream {
	if o.name != "" || o.resumable {
		return nil
	}
	return o.API.Expected()
}

// Open leaves the inbox unsubscribed. The server sends nothing then, which keeps a flow
// control window of messages from coming ahead of the replies that set the consumer up.
func (o *OrderedPush) Open(ctx context.Context, at ordered.Spec) (ordered.Consumer, error) {
	cfg, conn := o.configAt(at), o.Client.Conn
	cfg.DeliverSubject = conn.NewInbox()
	cfg.Heartbeat = at.Heartbeat
	cfg.FlowControl = true
	// The inbox is subscribed to two round trips later, which a slow link draws out.
	cfg.Inactive = o.cfg.Inactive
	switch stream := at.Stream; {
	case stream == nil || stream.LimitsInactivity:
	case stream.Interest:
		cfg.Inactive = cmp.Or(cfg.Inactive, interestInactive)
	case 10*stream.Latency > cmp.Or(cfg.Inactive, pushInactive):
		cfg.Inactive = 10 * stream.Latency
	}
	d := &orderedFilter{source: o, stream: at.Stream}
	d.push = push{conn: conn, queue: o.queue, filter: d, keepsAll: true, onEnd: d.ended, window: &pushWindow{source: o}}
	if cfg.AckPolicy == "none" {
		cfg.MaxDeliver = 1
	} else {
		d.acks = new(orderedAcks)
	}
	o.queue.Lock()
	err := o.ctx.Err()
	if err == nil {
		err = d.push.subscribeLocked(cfg.DeliverSubject, "", true)
	}
	if err == nil {
		o.current = d
	}
	if err == nil && !o.sendsAtOnce {
		d.push.inbox.Pause() // if it is denied, that shows ahead of the reply to the create
	}
	o.queue.Unlock()
	if err != nil {
		return ordered.Consumer{}, err
	}
	filter := cfg.FilterSubject
	if len(o.cfg.Subjects) == 0 {
		filter = "" // only the start policy has demanded one
	}
	info, err := o.createNamed(ctx, &cfg, filter)
	if err != nil {
		return ordered.Consumer{}, err
	}
	consumer := o.opened(ctx, info)
	o.queue.Lock()
	defer o.queue.Unlock()
	o.latest = info
	return consumer, cmp.Or(d.endErr, o.ctx.Err())
}

// createNamed never takes a consumer over, such as one that an earlier run of the program has left.
func (o *OrderedPush) createNamed(ctx context.Context, cfg *temporaryConsumer, filter string) (*api.ConsumerInfo, error) {
	if o.name != "" && !o.named {
		o.named, cfg.Name = true, o.name
		if info, err := o.create(ctx, cfg, filter, api.Create); !o.Client.Err.IsConsumerTaken(err) {
			return info, err
		}
	}
	cfg.Name = strings.TrimPrefix(o.name+"_"+api.NewConsumerName(), "_")
	return o.create(ctx, cfg, filter, api.CreateOrUpdate)
}

// Resume implements ordered.Source.
func (o *OrderedPush) Resume(reset *ordered.Reset) {
	o.queue.Lock()
	defer o.queue.Unlock()
	if o.ctx.Err() != nil {
		return
	}
	if reset != nil {
		o.queueResetLocked(reset)
	}
	if !o.resumed {
		o.resumed, o.initial = true, o.latest.NumPending
		o.began, o.first = o.engine.Passed(), o.engine.Stream()
	}
	o.unsent.Store(o.latest.NumPending)
	o.current.live = true
	o.current.push.window.askedAt = time.Now()
	o.current.push.inbox.Resume()
	o.markPassedLocked()
	o.markCaughtUpLocked()
	if early := o.current.early.take(); len(early) > 0 {
		o.current.push.takeLocked(early)
		o.current.advanceLocked()
	}
	o.queue.WakeLocked()
}

// Retire implements ordered.Source.
func (o *OrderedPush) Retire() {
	o.queue.Lock()
	defer o.queue.Unlock()
	o.retireLocked()
}

// Withdraw implements ordered.Source.
func (o *OrderedPush) Withdraw() {
	o.queue.Lock()
	defer o.queue.Unlock()
	o.orderedSource.Withdraw()
	o.retireLocked()
}

func (o *OrderedPush) retireLocked() {
	if o.current != nil {
		o.current.push.unsubscribeLocked(true)
		o.current = nil
	}
	if o.ctx.Err() == nil {
		o.orderedSource.Retire()
	} else if deleted := o.removeAll(); deleted != nil {
		o.deleted = deleted
	}
}

// StopLocked implements pending.Source.
func (o *OrderedPush) StopLocked(bool) {
	o.cancel()
	o.retireLocked()
}

// AdvanceLocked implements pending.Source.
func (o *OrderedPush) AdvanceLocked() {
	if o.current != nil {
		o.current.advanceLocked()
	}
	if o.room != nil && o.queue.WaitingLocked().Memory <= reopenBacklog {
		close(o.room)
		o.room = nil
	}
}

// InitialPending implements Subscription.
func (o *OrderedPush) InitialPending() uint64 {
	o.queue.Lock()
	defer o.queue.Unlock()
	return o.initial
}

// Info implements Subscription.
func (o *OrderedPush) Info(ctx context.Context) (*api.ConsumerInfo, error) {
	o.queue.Lock()
	latest, resetting := o.latest, o.ctx.Err() == nil && (o.current == nil || !o.current.live)
	o.queue.Unlock()
	if resetting {
		return nil, o.Client.Err.OrderedConsumerReset
	}
	ctx, cancel := o.Client.Bound(ctx)
	defer cancel()
	return o.Client.ConsumerInfo(ctx, o.StreamName, latest.Name)
}

// Release only waits for the deletion that the stop has begun, and not for a dead server.
func (o *OrderedPush) Release(bool) error {
	const longest = time.Second
	o.queue.Lock()
	deleted := o.deleted
	o.queue.Unlock()
	if deleted != nil && o.Client.Conn.Link().Up {
		ctx, cancel := o.Client.WithReplyTimeout(o.Client.Conn.Context(), longest)
		defer cancel()
		select {
		case <-deleted:
		case <-ctx.Done():
		}
	}
	return nil
}
